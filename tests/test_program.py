import subprocess
import sys

import numpy as np
import pytest

import fusescope as fs
from fusescope.examples.workloads import softmax

X = np.random.default_rng(0).standard_normal((6, 64), dtype=np.float32)


def scaled(x, factor):
    return x * factor


def test_other_shapes_dtypes_and_scalars_specialise_again_once():
    traces = []

    def counted(x, factor):
        traces.append(x.shape)
        return x * factor

    program = fs.compile(counted, X, 2.0)
    for _ in range(2):
        for x, factor in [(X, 2.0), (X[:3], 2.0), (X.astype(np.float64), 2.0), (X, 3.0)]:
            np.testing.assert_array_equal(program(x, factor), x * factor, strict=True)
    assert len(traces) == 4


def test_a_schedule_holds_only_for_the_shapes_that_it_was_given_for():
    program = fs.compile(softmax, X, schedule={"softmax_0": {"vector": 8}}, cuts=["e"])
    np.testing.assert_allclose(program(X[:, :7]), softmax(X[:, :7]), rtol=1e-5)


def test_a_spec_compiles_without_data_and_cannot_be_run():
    program = fs.compile(softmax, fs.spec(X.shape, "float32"))
    np.testing.assert_allclose(program(X), softmax(X), rtol=1e-5)
    with pytest.raises(fs.FusescopeError, match="no data"):
        program(fs.spec(X.shape, "float32"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "v100"}, "t4, a100"),
        ({"precision": "sloppy"}, "'exact' or 'fast'"),
        ({"fuse": "no"}, "True or False"),
        ({"cuts": [3]}, "names of nodes"),
        ({"schedule": {"threads": 64}}, "by kernel name"),
        ({"dtype": "int32"}, "floating-point"),
        ({"fusion": False}, "no option 'fusion'"),
    ],
)
def test_a_bad_option_is_refused_with_the_good_ones(options, message):
    with pytest.raises(fs.FusescopeError, match=message):
        fs.compile(softmax, X, **options)


def test_fast_precision_keeps_halves_in_float32_but_respects_casts():
    big, small = np.float16([2048]), np.float16([0.75])
    assert fs.compile(lambda a, b: a + b - a, big, small, precision="fast")(big, small) == 0.75
    square = fs.compile(lambda h: (h * h).astype(h.dtype).astype(np.float32), big, precision="fast")
    assert square(big) == np.inf
    rounded = fs.compile(lambda x: x.astype(np.float16).astype(np.float32), X, precision="fast")
    np.testing.assert_array_equal(rounded(X), X.astype(np.float16))


@pytest.fixture
def edited():
    program = fs.compile(scaled, X, 2.0)
    source = program.kernels[0].source.replace("2.0f", "3.0f")
    return program, program.edit("scaled_0", "\ufeff" + source.replace("\n", "\r\n")), source


def test_an_edit_runs_in_a_new_program_and_keeps_the_other_lines_steps(edited):
    original, program, source = edited
    np.testing.assert_array_equal(program(X, 2.0), X * 3)
    np.testing.assert_array_equal(original(X, 2.0), X * 2)
    (kernel,) = program.kernels
    assert kernel.source == source
    assert [source.splitlines()[k - 1].count("3.0f") for k in kernel.steps[-1].lines] == [1]
    assert "Load x" in [step.title for step in kernel.steps]


def test_an_edit_is_never_dropped_silently(edited):
    _, program, source = edited
    assert program.with_options(target="a100").kernels[0].source == source
    with pytest.raises(fs.FusescopeError, match="which you have edited"):
        program.with_options(precision="fast")
    with pytest.raises(fs.FusescopeError, match="was edited for the shapes"):
        program(X[:2], 2.0)


@pytest.mark.parametrize("geometry", [{"block": 2048}, {"block": (64, 64)}, {"grid": (1, 70_000)}])
def test_an_edit_that_no_gpu_could_launch_is_refused(geometry, edited):
    with pytest.raises(fs.FusescopeError, match=r"1024|65535"):
        edited[0].edit("scaled_0", edited[2], **geometry)


def test_compiling_and_running_import_no_heavy_package():
    script = """
import sys, numpy as np, fusescope as fs
x = np.ones(4)
assert fs.compile(lambda x: x + 1, x, target="cpu")(x).sum() == 8
heavy = {"cupy", "torch", "pandas", "IPython", "anywidget", "graphviz", "pygraphviz", "scipy"}
heavy |= {"ml_dtypes", "onnx", "multiprocessing"}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
