"""Models whose sizes are given at run time, against onnx's evaluator at several sizes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import fusescope as fs
from frontends.onnx.building import parse, random
from fusescope.errors import OptionError, ShapeError, SizeNeededError
from fusescope.frontends import open_source
from fusescope.frontends.base import Call
from fusescope.frontends.dynamic import capture_with_sizes, passes
from fusescope.ir.evaluator import evaluate

NUMBERS = {
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "four": np.array(4),
    "first": np.array([0]),
    "second": np.array([1]),
    "rest": np.array([-1]),
    "end": np.array([2**63 - 1]),
    "half": np.array(0.5, np.float32),
    "third": np.array(1 / 3, np.float32),
    "doubled": np.array([1, 2], np.float32),
    "shrunk": np.array([1, 0.7], np.float32),
}


def on_a_matrix(body, opset=18):
    """`body` computes `y` from `x`, its shape `s`, and the sizes `r` and `c`."""
    sizes = "s = Shape(x) r = Gather(s, zero) c = Gather(s, one)"
    return parse(f"f (float[rows, columns] x) => (y) {{ {sizes} {body} }}", opset, **NUMBERS)


def captured(model, *examples, dynamic=True):
    return capture_with_sizes(open_source(model), Call(examples, are_examples=True), dynamic)


def guards(capture):
    return [str(guard) for guard in capture.named_graph.guards]


def expected(model, *arrays):
    evaluator = ReferenceEvaluator(model)
    names = [each.name for each in model.graph.input]
    return evaluator.run(None, dict(zip(names, arrays, strict=True)))


def serves(capture, model, *arrays):
    """Whether the guards let the arrays through. If they do, the results must be onnx's."""
    other = capture.resized(Call(arrays))
    if not passes(capture.named_graph.guards, other.sizes):
        return False
    results = evaluate(other.graph, other.inputs(Call(arrays)))
    for result, wanted in zip(results, expected(model, *arrays), strict=True):
        np.testing.assert_allclose(result, wanted, 1e-5, 1e-6, strict=True)
    return True


FILLED = "k = Unsqueeze(n, first) y = ConstantOfShape(k)"
AS_FLOAT = "f = Cast<to=1>(c)"
TO_SIZES = "k = Slice(s, first, second) m = Mul(k, two) t = Concat<axis=0>(k, m)"
ARITHMETIC = {
    "flattened": ("n = ReduceProd(s) y = Reshape<allowzero=1>(x, n)", []),
    "swapped": ("t = Slice(s, rest, rest, first, rest) u = Gather(s, first) y = Expand(u, t)", []),
    "quotient": (f"a = Add(c, r) n = Div(a, two) {FILLED}", []),
    "truncated": (f"a = Sub(r, c) b = Div(a, two) n = Add(b, c) {FILLED}", ["columns >= rows + 1"]),
    "padded to a multiple": (
        f"a = Mod(c, four) b = Sub(four, a) d = Mod(b, four) n = Add(c, d) {FILLED}",
        [],
    ),
    "running total": (f"t = CumSum(s, zero) n = Gather(t, one) {FILLED}", []),
    "proven maximum": (f"a = Add(c, r) n = Max(a, r) {FILLED}", []),
    "minimum": (f"n = Min(c, four) {FILLED}", ["columns >= 5"]),
    "floor": (
        f"{AS_FLOAT} g = Mul(f, half) h = Floor(g) n = Cast<to=7>(h) {FILLED}",
        ["columns <= 16777215"],
    ),
    "ceiling": (
        f"{AS_FLOAT} d = Cast<to=1>(four) g = Div(f, d) h = Ceil(g) n = Cast<to=7>(h) {FILLED}",
        ["columns <= 16777215"],
    ),
    "expand as PyTorch spells it": (
        "t = Concat<axis=0>(s, rest) e = Equal(t, rest) u = Where(e, second, t) "
        "z = Unsqueeze(x, rest) y = Expand(z, u)",
        [],
    ),
    "positions after a past": ("n = Add(r, c) y = Range(r, n, one)", []),
    "causal mask": ("z = ConstantOfShape<value=float[1] {1}>(s) k = Sub(c, r) y = Trilu(z, k)", []),
    "scale": (f"{AS_FLOAT} q = Sqrt(f) y = Div(x, q)", []),
    "shape as a result": ("y = Mul(s, two)", []),
    "comparison as data": ("b = Greater(c, r) n = Neg(x) y = Where(b, x, n)", []),
    "reversed": ("a = Neg(end) y = Slice(x, rest, a, second, rest)", []),
    "all but the first": ("y = Slice(x, second, end, second)", ["columns >= 1"]),
    "a zero would copy": (
        "k = Gather(s, second) t = Concat<axis=0>(k, rest) y = Reshape(x, t)",
        ["columns >= 1"],
    ),
    "branch": (
        "b = Equal(r, one) y = If(b) <then_branch = t () => (a) { a = Neg(x) }, "
        "else_branch = e () => (a) { a = Abs(x) }>",
        ["rows != 1"],
    ),
}
SHAPES = [(3, 5), (1, 1), (5, 3), (2, 8), (1, 13), (4, 7), (0, 4), (2, 0)]


@pytest.mark.parametrize("name", ARITHMETIC)
def test_shape_arithmetic_holds_at_every_size_that_passes_its_guards(name):
    body, needed = ARITHMETIC[name]
    model = on_a_matrix(body)
    capture = captured(model, random(3, 5))
    assert guards(capture) == needed
    assert sum(serves(capture, model, random(*shape)) for shape in SHAPES) >= 4


RESIZES = {
    "repeated": "y = Resize(x, , doubled)",
    "nearest": "y = Resize(x, , shrunk)",
    "linear": 'y = Resize<mode="linear">(x, , doubled)',
    "cubic": f'{TO_SIZES} y = Resize<mode="cubic">(x, , , t)',
    **{
        mode: f'{TO_SIZES} y = Resize<mode="linear", coordinate_transformation_mode="{mode}">'
        "(x, , , t)"
        for mode in ("align_corners", "pytorch_half_pixel")
    },
}


@pytest.mark.parametrize("name", RESIZES)
def test_one_trace_resizes_every_image(name):
    model = on_a_matrix(RESIZES[name])
    capture = captured(model, random(3, 5))
    assert guards(capture) == []
    assert all(serves(capture, model, random(*shape)) for shape in [(3, 5), (1, 2), (4, 11)])


def test_sizes_that_are_used_as_data_are_computed_on_the_host():
    model = on_a_matrix("n = Mul(r, c) f = Cast<to=1>(n) q = Sqrt(f) y = Div(x, q)")
    _, size, quotient = captured(model, random(3, 5)).named_graph.nodes
    assert (str(size.attrs["formula"]), quotient.op) == ("(columns * rows) ** 0.5", "div")


def test_a_fixed_axis_of_an_open_shape_is_a_constant():
    model = on_a_matrix(f"{AS_FLOAT} q = Sqrt(f) y = Div(x, q)")
    capture = captured(model, random(3, 4), dynamic={"x": {0: "n"}})
    assert "size" not in [node.op for node in capture.named_graph.nodes]
    assert serves(capture, model, random(1, 4))


def test_a_range_of_opset_9():
    body = "k = Gather(s, second) t = ConstantOfShape<value=int64[1] {1}>(k) y = NonZero(t)"
    capture = captured(model := on_a_matrix(body, 9), random(3, 5))
    assert all(serves(capture, model, random(*shape)) for shape in SHAPES)


def test_an_input_that_is_specialised_on_keeps_its_own_size():
    model = parse("f (float[n, 6] x, int64[rank] to) => (y) { t = Abs(to) y = Expand(x, t) }")
    capture = captured(model, random(3, 6), to := np.array([2, 1, 1]))
    assert guards(capture) == ["rank == 3"]
    assert serves(capture, model, random(1, 6), to)


def test_declared_names_become_identifiers_and_stay_apart():
    model = parse("f (float[N, n, a, b, c, d, e, f, 3] x, float[?, N] y) => (z) { z = Neg(y) }")
    names = ["a b", "a_b", "past + 1", "2*s0", "?", "?"]
    for size, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], names, strict=False):
        size.dim_param = name
    x = ["N", "n", "a_b_1", "a_b", "past_plus_1", "size_2_times_s0", "x_6", "x_7"]
    assert open_source(model).declared_axes() == {"x": dict(enumerate(x)), "y": {0: "y_0", 1: "N"}}


def test_naming_an_axis_that_the_model_fixes_is_refused():
    model = parse("f (float[n, 6] x) => (y) { y = Neg(x) }")
    with pytest.raises(OptionError, match="axis 1 of x, but the ONNX model fixes it at 6"):
        captured(model, random(1, 6), dynamic={"x": {0: "n", -1: "width"}})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "y = Loop(c, , x) <body = b (i, go, a) => (go, b) { b = Neg(a) }>",
            r"Loop \(op 4 .* `columns` trips",
        ),
        ("t = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(t, zero)", "`columns` arrays"),
        (f"{AS_FLOAT} g = Mul(f, third) n = Cast<to=7>(g) {FILLED}", "rounding from `columns"),
        (f"{AS_FLOAT} g = Sqrt(f) n = Cast<to=7>(g) {FILLED}", "rounding from `columns"),
        (f"t = Range(zero, c, one) n = ReduceSum<keepdims=0>(t) {FILLED}", "by `columns`"),
    ],
)
def test_a_need_for_the_value_is_refused_with_the_sizes_that_may_stay(body, message):
    model, cure = on_a_matrix(body), {"x": {0: "rows"}}
    with pytest.raises(SizeNeededError, match=message) as refusal:
        captured(model, random(3, 6))
    assert str(refusal.value).endswith(f"as in dynamic={cure}.")
    assert serves(captured(model, random(3, 6), dynamic=cure), model, random(1, 6))


DECODER = """
decoder (float[batch, 2, length, 8] x, float[batch, 2, past, 8] cache, bool[batch, total] mask)
    => (y, keys) {
    visible = Unsqueeze(mask, middle)
    y, keys, values = Attention(x, x, x, visible, cache, cache)
}"""


def decoder():
    model = parse(DECODER, 23, middle=np.array([1, 2]))
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "past + 1"
    return model


def tokens(batch, length, past):
    mask = random(batch, past + length) > -1
    return random(batch, 2, length, 8), random(batch, 2, past, 8), mask


def test_a_name_that_reads_as_a_sum_takes_any_value():
    capture = captured(model := decoder(), *tokens(2, 3, 4))
    for sizes in [(2, 3, 4), (1, 1, 0), (1, 5, 0), (3, 1, 9)]:
        assert serves(capture, model, *tokens(*sizes))


def test_one_compile_serves_a_prompt_and_the_tokens_after_it():
    program = fs.compile(model := decoder(), *tokens(2, 3, 4), dynamic=True, target="cpu")
    for arrays in (tokens(1, 5, 0), tokens(1, 1, 5), tokens(3, 2, 1)):
        for result, wanted in zip(program(*arrays), expected(model, *arrays), strict=True):
            np.testing.assert_allclose(result, wanted, 1e-5, 1e-5, strict=True)
        assert (
            program._build_for(arrays, {}).compilation.general is program._build.compilation.general
        )
    with pytest.raises(ShapeError, match="batch is 2 on axis 0 of x, but 1 on axis 0 of cache"):
        program(tokens(2, 3, 4)[0], *tokens(1, 3, 4)[1:])
