"""Users' own ops and kernels, from registering them to standing in for a model's."""

import numpy as np
import pytest

import fusescope as fs
from fusescope.errors import KernelError, OptionError, ShapeError, UnsupportedError
from fusescope.extensions.functions import register_kernel, register_op, registry
from fusescope.frontends import registry as table
from fusescope.ir.builder import Builder
from fusescope.ir.evaluator import evaluate

X = np.random.default_rng(0).standard_normal((6, 40), dtype=np.float32)
SCALED_ROWS = """\
extern "C" __global__ void scale_rows(const float* x, float* out, int* positive) {
  int count = 0;
  for (int i = blockIdx.x * x_columns; i < (blockIdx.x + 1) * x_columns; ++i) {
    out[i] = x[i] * factor;
    count += x[i] > 0;
  }
  positive[blockIdx.x] = count;
}
"""


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(table, "REGISTERED", {})


def register_leaky():
    return register_op(
        "leaky",
        "{0} > 0 ? {0} : {slope} * {0} - {1}",
        lambda x, y, slope: np.where(x > 0, x, slope * x - y),
        attributes={"slope": 0.25},
    )


def register_rows(source=SCALED_ROWS, **changes):
    declaration = {
        "inputs": ["x"],
        "outputs": {"out": None, "positive": "int32"},
        "attributes": {"factor": 2.0},
        "shapes": lambda x, factor: (x.shape, x.shape[:-1]),
        "launch": lambda x, factor: (x.shape[0], 1),
        "reference": lambda x, factor: (x * factor, (x > 0).sum(-1)),
    }
    return register_kernel("scale_rows", source, **declaration | changes)


def test_an_op_fuses_with_its_neighbours(compile_here):
    leaky = register_leaky()

    def function(x):
        return leaky(leaky(x + 1, x[0]), -3, slope=-0.5).max(-1)

    inner = np.where(X + 1 > 0, X + 1, 0.25 * (X + 1) - X[0])
    expected = np.where(inner > 0, inner, -0.5 * inner + 3).max(-1)
    program = compile_here(function, X)
    (kernel,) = program.kernels
    np.testing.assert_array_equal(program(X), expected, strict=True)
    np.testing.assert_array_equal(function(X), expected, strict=True)
    ours = {node.name for node in program.graph.nodes if node.op == "leaky"}
    assert len(ours) == 2
    assert ours <= {step.node for step in kernel.steps if step.lines}


def test_an_op_on_halves_rounds_once_and_is_checked_against_its_reference():
    x = X.astype(np.float16)
    cube = register_op("cube", "{0} * {0} * {0}", lambda x: x * x * x)
    wide = x.astype(np.float32)
    program = fs.compile(cube, x)
    np.testing.assert_array_equal(program(x), (wide * wide * wide).astype(np.float16), strict=True)
    np.testing.assert_array_equal(cube(x), program(x), strict=True)
    assert program.check().ok
    assert program.kernels[0].inspect().registers > 0
    assert not fs.compile(register_op("cube", "{0} * {0} * {0}", np.square), x).check().ok


def test_each_class_of_dtype_has_its_own_expression():
    half = register_op("halve", {"signed": "{0} >> 1", "double": "{0} / 2"}, lambda x: x // 2)
    whole = np.arange(-3, 4, dtype=np.int8)
    np.testing.assert_array_equal(fs.compile(half, whole)(whole), whole // 2, strict=True)
    with pytest.raises(UnsupportedError, match=r'no CUDA expression for float32.*"float"'):
        fs.compile(half, X)


def test_registering_again_changes_no_program_and_no_name():
    first = register_op("shift", "{0} + 1", lambda x: x + 1)
    old = fs.compile(lambda x: first(x), X)
    second = register_op("shift", "{0} + 2", lambda x: x + 2)
    new = fs.compile(lambda x: second(x), X)
    assert [node.name for node in old.graph.nodes] == [node.name for node in new.graph.nodes]
    for program, amount in ((old, 1), (old.with_options(target="cpu"), 1), (new, 2)):
        np.testing.assert_array_equal(program(X), X + amount)
        np.testing.assert_array_equal(evaluate(program.graph, [X])[0], X + amount)
    both = fs.compile(lambda x: first(x) * second(x), X)
    np.testing.assert_array_equal(both(X), (X + 1) * (X + 2))
    assert list(registry().name).count("shift") == 1


@pytest.mark.parametrize("name", ["exp", "sum", "reshape", "matmul", "input"])
def test_a_built_in_op_cannot_be_replaced(name):
    with pytest.raises(OptionError, match="built in"):
        register_op(name, "{0}", np.positive)


@pytest.mark.parametrize(
    ("cuda", "problem"),
    [
        ("x * x", "uses x, which is not defined"),
        ("{0} * v", "uses v, which is not defined"),
        ("expf({0}", "parentheses"),
        ("{0}) + ({0}", "parentheses"),
        ("{0}, 1", "comma"),
        ("{0};", "has ';'"),
        ("{0} // half", "has '//'"),
        ("{0} = 1", "has '='"),
        ("{0} * {alpha}", "neither an operand nor an attribute"),
        ("{} + 1", "neither an operand nor an attribute"),
        ("{0", "matching braces"),
        (None, "not text"),
        ("1.0f", "uses no operand"),
        ("{0} + {1}", "function of 2 arrays"),
        ({"float32": "{0}"}, "keyed by float, double"),
    ],
)
def test_a_malformed_expression_is_refused_at_once(cuda, problem):
    with pytest.raises(OptionError, match=problem):
        register_op("broken", cuda, np.exp)
    assert not table.is_registered("broken")


def test_what_only_a_compiler_finds_shows_the_line():
    op = register_op("typo", "static_cast<float>(exqf({0} * 1e-3f))", np.exp)
    program = fs.compile(op, X)
    for action in (lambda: program(X), program.kernels[0].inspect):
        with pytest.raises(KernelError, match=r"(?s)exqf.*1e-3f.*correct its CUDA expression"):
            action()


def test_calls_of_an_op_are_validated():
    leaky = register_leaky()
    for run in (lambda call: call(X), lambda call: fs.compile(call, X)):
        with pytest.raises(ShapeError, match="takes 2 arrays, not 1"):
            run(lambda x: leaky(x))
        with pytest.raises(OptionError, match=r"no attribute 'slop'\. It has slope"):
            run(lambda x: leaky(x, x, slop=1))
        with pytest.raises(OptionError, match="must be a constant float"):
            run(lambda x: leaky(x, x, slope="steep"))
    with pytest.raises(ShapeError, match="not elementwise"):
        register_op("total", "{0}", np.sum)(X)


def test_a_kernel_runs_between_generated_ones(compile_here):
    scale_rows = register_rows("\ufeff" + SCALED_ROWS.replace("\n", "\r\n"))

    def function(x):
        scaled, positive = scale_rows(x.T + 1, factor=3)
        return scaled - 1, positive

    program = compile_here(function, X)
    assert "registered" in [kernel.kind for kernel in program.kernels]
    for scaled, positive in (program(X), function(X)):
        np.testing.assert_array_equal(scaled, (X.T + 1) * 3 - 1, strict=True)
        np.testing.assert_array_equal(positive, (X + 1 > 0).sum(0, dtype=np.int32), strict=True)


def test_a_kernel_is_checked_inspected_and_exported(tmp_path):
    program = fs.compile(register_rows(), X)
    wrong = fs.compile(register_rows(SCALED_ROWS.replace("i < ", "i <= ")), X)
    assert program.check().ok
    assert program.kernels[0].inspect().registers > 0
    texts = [path.read_bytes() for path in program.export(tmp_path / "out")]
    assert any(b"x[i] * factor" in text for text in texts)
    with pytest.raises(KernelError, match="Out of bounds"):
        wrong(X)


def test_a_key_chooses_the_kernel_and_a_missing_one_lists_them():
    def tagged(tag, **key):
        return register_rows(reference=lambda x, factor: (x * 0 + tag, x[:, 0]), **key)

    scale_rows = tagged(1, layout="NCHW")
    tagged(2, layout="NHWC")
    tagged(3, dtype="float64")
    assert scale_rows(X, layout="NCHW")[0][0, 0] == 1
    assert scale_rows(X, layout="NHWC")[0][0, 0] == 2
    assert scale_rows(X.astype(float), layout="NHWC")[0][0, 0] == 3
    keys = r"\(cuda, NCHW, float32\), \(cuda, NHWC, float32\), \(cuda, any, float64\)"
    for x in (X, X.astype(np.float16)):
        with pytest.raises(UnsupportedError, match=rf"test_registry.py:\d+.*It has {keys}"):
            fs.compile(lambda x: scale_rows(x), x)
    rows = registry().query("kind == 'kernel'")
    assert list(rows.layout) == ["NCHW", "NHWC", "any"]
    assert set(rows.outputs) == {"out, positive"}


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"source": "void f() {}"}, "defines one"),
        ({"source": SCALED_ROWS.replace("positive)", "positive, int n)")}, "exactly these"),
        ({"backend": "metal"}, "no backend 'metal'"),
        ({"inputs": "x"}, "list of names"),
        ({"inputs": ["out"]}, "different names"),
        ({"attributes": {"factor": None}}, "default or a type"),
        ({"shapes": lambda x: x.shape}, "function of 1 array, factor="),
        ({"attributes": {"factor": float}}, "needs the attribute factor"),
        ({"shapes": lambda x, factor: x.shape[:1]}, "a shape for each of out, positive"),
        ({"shapes": lambda x, factor: x.shape[2]}, r"refuses \(float32\[6, 40\]\)"),
        ({"launch": lambda x, factor: (x.size / 2, 1)}, r"must return \(grid, block\)"),
        ({"reference": lambda x, factor: x}, "Make the two agree"),
    ],
)
def test_a_declaration_that_does_not_fit_is_refused(changes, problem):
    with pytest.raises(fs.FusescopeError, match=problem):
        register_rows(**changes)(X)


def test_calls_of_a_kernel_are_validated():
    scale_rows = register_rows()
    with pytest.raises(ShapeError, match=r"takes \(x: float32\), not"):
        fs.compile(lambda x: scale_rows(x, x), X)
    with pytest.raises(OptionError, match="by position"):
        fs.compile(lambda x: scale_rows(x, factor=x), X)


def test_both_kinds_stand_in_for_a_models_ops():
    register_leaky()
    register_rows()
    builder = Builder("model")
    x = builder.input("x", X.shape, X.dtype)
    (y,) = table.stand_in(builder, "pd_op.leaky", [x, x], {"slope": 3, "stop_gradient": [True]})
    results = table.stand_in(builder, "library::scale_rows", [y], {"data_format": "NCHW"})
    scaled, _ = evaluate(builder.finish(results), [X])
    np.testing.assert_array_equal(scaled, 2 * np.where(X > 0, X, 3 * X - X))
    assert not table.is_registered("pd_op.other")
