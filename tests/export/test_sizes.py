"""Exports of programs whose sizes are given at run time."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import fusescope as fs
from fusescope.errors import OptionError, UnsupportedError
from fusescope.export.contents import contents_of
from fusescope.export.formulas import PYTHON, C, Formulas
from fusescope.export.sizes import sizes_of
from fusescope.export.trials import trial_sizes
from fusescope.frontends.dynamic import SizedCapture
from fusescope.ir.sizes import named
from fusescope.plan.general import chosen

AXES = {"x": {0: "batch", 1: "length"}, "y": {0: "length"}}
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def scores(x, y):
    """A guard, a factor, a temporary, and a GEMM whose K is a size."""
    if x.shape[1] > 100:
        return x
    scaled = (x - x.sum(axis=1, keepdims=True)) * x.shape[1] ** -0.5
    return scaled @ y, x - y[:, 1]


def arguments(batch, length):
    random = np.random.default_rng(0)
    return [random.standard_normal(x, np.float32) for x in ((batch, length), (length, 3))]


@pytest.fixture(scope="module")
def program():
    return fs.compile(scores, *arguments(4, 16), dynamic=AXES, target="h100", matmul="library")


def run(command, folder, environment=None):
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_launcher_takes_sizes_and_refuses_those_that_fail_a_guard(program, driver, tmp_path):
    program.export(folder := tmp_path / "out")
    assert "length <= 100 (" in (folder / "scores_kernels.h").read_text()
    assert "- `length <= 100` (" in (folder / "README.md").read_text()
    names = [path.stem for path in (folder / "src").iterdir()]
    assert {"scores_0", "scores_0_general", "scores_0_wide"} <= set(names)
    # In the place of what nvcc makes of each kernel: a function, and its registration.
    registers = "".join(f'__cudaRegisterFunction(0, {x}, 0, "{x}");' for x in names)
    (folder / "stubs.c").write_text(
        "void __cudaRegisterFunction(void*, void*, void*, const char*);"
        + "".join(f"void {x}(void) {{}}" for x in names)
        + f"__attribute__((constructor)) static void start(void) {{ {registers} }}"
    )
    caller = Path(__file__).with_name("stand_ins") / "sizes.c"
    run(["gcc", "-c", *WARNINGS, *driver.include, "-I.", "stubs.c", caller], folder)
    compiler = ["g++", "-std=c++17", *WARNINGS, *driver.include]
    run([*compiler, "-c", "-xc++", "launcher.cu", "check.cu"], folder)
    for main in ("check", "sizes"):
        run(["g++", f"{main}.o", "launcher.o", "stubs.o", driver.library, "-o", main], folder)
    environment = driver.environment(program, folder)

    printed = run(["./check"], folder, environment)
    tried = re.findall(r"With batch = (\d+), length = (\d+)", printed)
    assert {("1", "1"), ("0", "1"), ("1", "0"), ("4", "16")} < set(tried)
    assert printed.endswith("PASSED\n")
    negative, guarded, huge, empty, counts = run(["./sizes"], folder, environment).splitlines()
    assert negative == "-10 -10 A size is negative."
    assert guarded.startswith("-11 -11 The sizes must satisfy length <= 100 (")
    assert huge.startswith("-5 -5 The sizes are too large")
    assert empty == "0 0 no error"
    assert counts == f"{2**30 * 99 * 4} 512"


def test_the_cupy_module_reads_the_sizes_from_the_arrays(program, stand_in, imported, tmp_path):
    import cupy

    program.export(tmp_path, "cupy")
    kernels = imported(tmp_path / "kernels.py")
    for sizes in [(3, 8), (5, 7), (1, 1), (0, 4), (2, 12), (3, 0)]:
        given = arguments(*sizes)
        want = scores(*given) if sizes[1] else (np.zeros((3, 3)), np.zeros((3, 0)))
        for got, right in zip(kernels.run(*map(cupy.asarray, given)), want, strict=True):
            np.testing.assert_allclose(cupy.asnumpy(got), right, rtol=1e-5, atol=1e-6)
    assert [x.name for x in stand_in.launches][:2] == ["scores_0", "scores_0_general"]
    assert len(stand_in.compiled_with) == len({x.name for x in stand_in.launches})

    stand_in.calls.clear()
    for call in kernels.run, program:  # cuBLAS is never given a GEMM with no terms
        assert not cupy.asnumpy(call(*map(cupy.asarray, arguments(3, 0)))[0]).any()
    assert "gemm" not in stand_in.calls

    x, y = map(cupy.asarray, arguments(2, 101))
    for given, message in [
        ((x, y), r"with length <= 100 \(.*test_sizes.py.*, and these have batch = 2, length = 101"),
        ((x, y[:5]), "The size length is 101 on axis 1 of x, but 5 on axis 0 of y"),
        ((x[0], y), r"x must be float32\[batch, length\], not float32\[101\]"),
        (
            (x[:1, :2], x[:1, :2].reshape(2, 1)),
            r"y must be float32\[length, 3\], not float32\[2, 1",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            kernels.run(*given)


def gated(x, weight):
    """The second result has an infinite derivative at 0."""
    return x * weight, x.sqrt()


def test_the_torch_op_trains_at_any_size_with_one_compile(imported, monkeypatch, tmp_path, capsys):
    import cupy
    from torch._dynamo.testing import CompileCounterWithBackend

    def tensors(batch):
        x = torch.arange(batch * 3.0).reshape(batch, 3).clone()
        return x.requires_grad_(), torch.linspace(1, 2, 3)

    options = {"dynamic": {"x": {0: "batch"}}, "backward": True, "target": "h100"}
    fs.compile(gated, *tensors(5), **options).export(tmp_path, "torch")
    kernels = imported(tmp_path / "kernels.py")

    def gradient(run, batch):
        x, weight = tensors(batch)
        y = run(x, weight)
        return y, *torch.autograd.grad(y.sin().sum(), x)

    counter = CompileCounterWithBackend("aot_eager")
    both = torch.compile(
        lambda x, w: torch.add(*kernels.run(x + 1, w)),
        backend=counter,
        dynamic=True,
        fullgraph=True,
    )
    for batch in (7, 2, 40):
        want = gradient(lambda x, w: torch.add(*gated(x + 1, w)), batch)
        torch.testing.assert_close(gradient(both, batch), want)
    assert counter.frame_count == 1
    for batch in (0, 1, 6):
        want = gradient(lambda *given: gated(*given)[0], batch)
        torch.testing.assert_close(gradient(lambda *given: kernels.run(*given)[0], batch), want)

    monkeypatch.setattr(torch.cuda, "Event", cupy.cuda.Event)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "the emulator")
    assert imported(tmp_path / "check.py").main() == 0
    assert "With batch = 2:\ngrad_x: 0 of 6 sampled" in capsys.readouterr().out


def test_an_op_with_many_results_refuses_a_gradient_that_lacks_one(imported, tmp_path):
    x = torch.ones(2, requires_grad=True)
    program = fs.compile(lambda x: [x * k for k in range(2, 7)], x, backward=True, target="h100")
    program.export(tmp_path, "torch")
    with pytest.raises(RuntimeError, match="needs one for each of its results"):
        imported(tmp_path / "kernels.py").run(x)[0].sum().backward()


def test_trials_pass_the_guards_and_reach_each_variant_with_narrow_offsets():
    def paired(x, y):
        assert x.shape[1] == 2 * len(y) + 30 and len(x) % 3 == 0
        return x.max(axis=1), y + 1

    axes = {"x": {0: "rows", 1: "columns"}, "y": {0: "n"}}
    build = fs.compile(paired, fs.spec((12, 64)), fs.spec(17), dynamic=axes, target="h100")._build
    sizes = sizes_of(build)
    trials = trial_sizes(sizes, build.capture.named_graph)
    assert all(x["columns"] == 2 * x["n"] + 30 and x["rows"] % 3 == 0 for x in trials)
    reached = {chosen(each, x).launch.name for each in sizes.variants for x in trials}
    assert reached == {x.name for x in sizes.launches if not x.name.endswith("_wide")}
    assert any(name.endswith("_general") for name in reached)


def test_an_export_is_refused_where_the_framework_disagrees(program, monkeypatch):
    assert all(
        case.is_confirmed
        for case in contents_of(program._build).cases[1:]
        if 0 not in case.sizes.values()
    )
    real = SizedCapture.reference
    monkeypatch.setattr(SizedCapture, "reference", lambda *x: [y + 1 for y in real(*x)])
    with pytest.raises(UnsupportedError, match="With batch = 1, length = 1, matmul would be"):
        contents_of(program._build)


def test_an_edit_serves_the_sizes_of_its_variant_and_no_others(program, tmp_path):
    kernel = program.kernels[0]
    program.edit(kernel.name, source := f"// mine\n{kernel.source}").export(tmp_path)
    assert [path.read_text() for path in (tmp_path / "src").glob("scores_0*")] == [source]
    assert "length % 4 == 0 (scores_0 was edited" in (tmp_path / "scores_kernels.h").read_text()
    with pytest.raises(OptionError, match="edited with a grid for the example's sizes"):
        program.edit(kernel.name, source, grid=2).export(tmp_path)


def test_a_size_that_the_example_fixes_is_refused(tmp_path):
    def if_empty(x):
        return x + 1 if len(x) == 0 else x

    program = fs.compile(if_empty, fs.spec(0), dynamic={"x": {0: "n"}}, target="h100")
    with pytest.raises(OptionError, match="compiled for the example's n alone"):
        program.export(tmp_path)


def test_sizes_get_names_that_c_and_python_allow():
    axes = {"x": dict(enumerate(["lambda", "stream", "x", "batch"]))}
    program = fs.compile(lambda x: x + 1, fs.spec((2, 3, 5, 7)), dynamic=axes, target="h100")
    contents = contents_of(program._build)
    assert list(contents.parameters.values()) == ["lambda_size", "stream_1", "x", "batch"]
    assert contents.places["x"].name == "x_1"


def test_formulas_mean_the_same_in_each_language():
    n, m = named("n", 7), named("m", 3)
    formulas = [(n + 1) // 2 * m, n // m, 1 / n, (n - m) ** -0.5 * 2]
    in_c, in_python = (Formulas({"n": "n", "m": "m"}, x) for x in (C, PYTHON))
    assert list(map(in_c, formulas)) == [
        "m * ((n + 1) / 2)",
        "quotient(n, m)",
        "1.0 / double(n)",
        "std::pow(double(n - m), -0.5) * 2.0",
    ]
    scope = {"np": np, "_quotient": lambda a, b: a // b if b else 0}
    for sizes in ({"n": 0, "m": 0}, {"n": 9, "m": 2}, {"n": 1, "m": 2}):
        with np.errstate(all="ignore"):
            found = [eval(in_python(x), scope, sizes) for x in formulas]
        np.testing.assert_equal(found, [x.at(sizes) for x in formulas])
