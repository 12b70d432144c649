"""Programs whose sizes are given at run time, against Paddle's outputs and static imports."""

import numpy as np
import pytest

import fusescope as fs
from fusescope.errors import SizeNeededError
from fusescope.frontends import open_source
from fusescope.frontends.base import Call, Spec
from fusescope.frontends.dynamic import capture_with_sizes, passes
from fusescope.ir.evaluator import evaluate

from .paddle_files import assert_matches, evaluated, load_case, write_program_desc


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def captured(source, *examples):
    return capture_with_sizes(open_source(source), Call(examples, are_examples=True), True)


def run(capture, *arrays):
    other = capture.resized(call := Call(arrays))
    assert passes(capture.named_graph.guards, other.sizes)
    return other.run(lambda inputs: evaluate(other.graph, inputs), call)


def assert_close(results, wanted):
    pairs = zip(*(x if isinstance(x, tuple) else (x,) for x in (results, wanted)), strict=True)
    for result, each in pairs:
        np.testing.assert_allclose(result, each, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "guards"),
    [
        ("legacy_linear_relu", []),
        ("legacy_mobilenet", []),
        ("pir_dynamic_batch", []),
        ("pir_dynamic_shape_ops", []),
        ("legacy_fluid_v1_ops", ["image_0 <= 2796202", "image_0 >= 1"]),
    ],
)
def test_a_trace_at_other_sizes_gives_paddles_outputs(name, guards):
    case = load_case(name)
    (x,), source = case.inputs.values(), open_source(case.folder)
    (axes,) = source.declared_axes().values()
    single = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    capture = captured(case.folder, single)
    assert [str(guard) for guard in capture.named_graph.guards] == guards
    assert_matches(run(capture, x), case)
    assert_close(run(capture, single), evaluated(case.folder, single))


def test_one_compile_detects_in_any_number_of_images():
    case = load_case("legacy_fluid_v1_ops")
    (images,) = case.inputs.values()
    program = fs.compile(case.folder, images[:1], dynamic=True, target="cpu")
    assert_matches(program(images), case)
    general = program._build.compilation.general
    assert program._build_for((images,), {}).compilation.general is general


def with_open_axes(folder, ops, shape):
    return write_program_desc(folder, ops, {"x": Spec(shape, np.dtype(np.float32))}, ["y"])


def resize(kind, **settings):
    return [(f"{kind}_interp_v2", {"X": "x"}, {"Out": "y"}, {"align_corners": False, **settings})]


POOL = {"ksize": [3, 3], "strides": [2, 2], "pooling_type": "avg", "exclusive": False}
SHAPE = ("shape", {"Input": "x"}, {"Out": "s"}, {})
IMAGE_OPS = {
    "repeated": resize("nearest", scale=[2.0, 2.0]),
    "nearest": resize("nearest", scale=[1.5, 2.5]),
    "half pixel": resize("bilinear", scale=[2.0, 3.0], align_mode=0),
    "corners": resize("bilinear", out_h=5, out_w=1, align_corners=True),
    "to its own shape, turned": [
        SHAPE,
        ("slice", {"Input": "s"}, {"Out": "t"}, {"axes": [0], "starts": [2], "ends": [4]}),
        ("flip", {"X": "t"}, {"Out": "u"}, {"axis": [0]}),
        ("bilinear_interp_v2", {"X": "x", "OutSize": "u"}, {"Out": "y"}, {"align_mode": 0}),
    ],
    "uneven pool": [("pool2d", {"X": "x"}, {"Out": "y"}, {**POOL, "paddings": [1, 2, 2, 1]})],
    "scaled by its height": [
        SHAPE,
        ("slice", {"Input": "s"}, {"Out": "t"}, {"axes": [0], "starts": [2], "ends": [3]}),
        ("cast", {"X": "t"}, {"Out": "f"}, {"out_dtype": 5}),
        ("rsqrt", {"X": "f"}, {"Out": "r"}, {}),
        ("scale", {"X": "x", "ScaleTensor": "r"}, {"Out": "y"}, {}),
    ],
}


@pytest.mark.parametrize("name", IMAGE_OPS)
def test_one_trace_serves_every_image(name, tmp_path):
    folder = with_open_axes(tmp_path, IMAGE_OPS[name], (-1, 2, -1, -1))
    capture = captured(folder, random(2, 2, 4, 6))
    for x in (random(2, 2, 4, 6), random(1, 2, 1, 1), random(3, 2, 7, 2)):
        assert_close(run(capture, x), evaluated(folder, x))


def test_a_scale_whose_rounding_decides_the_size_is_refused(tmp_path):
    folder = with_open_axes(tmp_path, resize("nearest", scale=[0.7, 2.0]), (-1, 2, -1, 4))
    with pytest.raises(SizeNeededError, match=r"`x_2 \* 0.69.*dynamic=\{'x': \{0: 'x_0'\}\}"):
        captured(folder, random(2, 2, 10, 4))


def test_generated_shapes_follow_the_sizes():
    text = """
    (%1) = "cinn_op.generate_shape" (%0) {output_dim_exprs:[["Mul","S0","S1",["Reciprocal",1]],["Div",["Add","S1",["Negative","S1"],8],2]],symbol_bindings:[["ShapeSymbolBinding","S0",0,0],["ShapeSymbolBinding","S1",0,1]]} : (tensor<-1x-1x4xf32>) -> tensor<2xi64>
    (%2) = "pd_op.reshape" (%0, %1) {} : (tensor<-1x-1x4xf32>, tensor<2xi64>) -> tensor<-1x4xf32>
    """  # noqa: E501
    capture = captured(text, random(2, 3, 4))
    for x in (random(1, 1, 4), random(5, 2, 4)):
        assert_close(run(capture, x), x.reshape(-1, 4))
