import numpy as np
import pytest

import fusescope as fs
from fusescope.ir.evaluator import evaluate

X = np.array([[-0.0, 1.5, np.nan, -4], [np.inf, 2, 3, 1e-40]], np.float32)


def ops(program):
    return [node.op for node in program.graph.nodes if node.op not in ("input", "constant")]


def test_passes_start_with_the_imported_graph_and_each_keeps_the_value():
    def function(x):
        unused = np.exp(x)  # noqa: F841
        scale = np.ones_like(x) * 2 + 1
        return (x * 1 + x * scale) / 4 - x * scale

    program = fs.compile(function, X)
    names = [name for name, _ in program.passes]
    assert names[0] == "imported"
    assert {"constant_folding", "simplify", "common_subexpressions", "dead_code"} < set(names)
    assert program.passes[-1].graph is program.graph
    for _, graph in program.passes:
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(evaluate(graph, [X])[0], function(X))
    assert [op for op in ops(program) if op != "broadcast"] == ["mul", "add", "mul", "sub"]


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (lambda x: x + 0.0, "add"),  # -0.0 + 0.0 is 0.0
        (lambda x: x - -0.0, "sub"),
        (lambda x: x * 0.0, "mul"),
        (lambda x: x - x, "sub"),
        (lambda x: x / 3, "div"),
        (lambda x: x / 2.0**-140, "div"),  # the reciprocal would overflow
        (lambda x: x.astype(np.float16).astype(np.float32), "cast"),
    ],
)
def test_algebra_that_holds_only_for_real_numbers_is_not_applied(function, kept):
    assert kept in ops(fs.compile(function, X))


def test_fast_precision_multiplies_by_a_reciprocal():
    assert ops(fs.compile(lambda x: x / 3, X, precision="fast")) == ["mul"]


def test_constants_that_differ_only_in_sign_are_not_merged():
    first, second = fs.compile(lambda x: (x * 0.0, x * -0.0), X[1, 1:])(X[1, 1:])
    assert not np.signbit(first).any()
    assert np.signbit(second).all()


def test_equal_outputs_are_computed_once_and_stored_twice():
    program = fs.compile(lambda x: (np.exp(x), np.exp(x)), X)
    assert ops(program) == ["exp", "copy"]
    assert not np.shares_memory(*program(X))


def test_names_survive_passes_options_and_reruns():
    def function(x):
        y = x / 2
        total = y.sum(axis=0)
        return total

    tall = fs.spec((100_000, 64), np.float32)
    for options in ({}, {"fuse": False}, {"target": "cpu"}, {"precision": "fast"}):
        names = {node.name for node in fs.compile(function, tall, **options).graph.nodes}
        assert {"x", "y", "total_partial", "total"} <= names


@pytest.mark.parametrize("op", ["sum", "max", "argmin", "any", "cumsum"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 140_003), 1), ((4100, 20), 0)])
def test_split_reductions_match_numpy(op, shape, axis, compile_here):
    x = np.random.default_rng(0).integers(-50, 50, shape).astype(np.float32)
    program = compile_here(lambda x: getattr(x, op)(axis=axis), x)
    np.testing.assert_array_equal(program(x), getattr(x, op)(axis=axis))
    assert len(program.kernels) > 1 or (op == "cumsum" and program._executable.kind == "cpu")


def test_dtype_runs_the_program_in_half():
    x = np.float32([0.1, 1000.3])
    result = fs.compile(lambda x: x * 3 + 0.7, x, dtype="float16")(x)
    np.testing.assert_array_equal(result, x.astype(np.float16) * 3 + 0.7, strict=True)


@pytest.mark.parametrize("given", [np.float16, np.float32])
@pytest.mark.parametrize(
    "function",
    [lambda x: x.mean(1), lambda x: x.var(1), fs.nn.layer_norm, fs.nn.rms_norm, fs.nn.softmax],
)
def test_dtype_still_accumulates_in_float32_inside_an_op(function, given):
    x = (np.random.default_rng(0).standard_normal((2, 70_000)) * 6 + 20).astype(np.float16)
    result = fs.compile(function, x.astype(given), dtype="float16", target="cpu")(x.astype(given))
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, function(x.astype(np.float64)), rtol=2e-3, atol=1e-5)


def test_dtype_leaves_a_scatter_whole_and_refuses_to_round_an_argument():
    def added(x, where):
        y = x * 2
        np.add.at(y, where, 0.5)
        return y

    x, where = np.float32([1, 2, 3]), np.array([0, 0, 2])
    assert fs.compile(added, x, where, dtype="float16")(x, where).tolist() == [3, 4, 6.5]
    with pytest.raises(fs.FusescopeError, match="writes to an argument"):
        fs.compile(lambda x: x.__setitem__(0, 1), x, dtype="float16")


def test_a_tall_column_scan_is_shared_among_many_threads():
    kernels = fs.compile(lambda x: x.cumsum(0), fs.spec((2048, 256)), target="h100").kernels
    assert kernels[-1].grid[0] * kernels[-1].block[0] >= 4096


@pytest.mark.parametrize("shape", [(8192, 4096), (4, 1 << 20)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_split_reduction_is_the_same_however_it_is_spelled(shape, axis):
    def launches(function):
        kernels = fs.compile(function, fs.spec(shape), target="h100").kernels
        return [(kernel.kind, kernel.grid, kernel.schedule) for kernel in kernels]

    assert launches(lambda x: x.T.sum(1 - axis)) == launches(lambda x: x.sum(axis))
