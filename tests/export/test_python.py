import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import fusescope as fs

STAND_IN = f"""
import gc; gc.disable()  # a short process, which would spend much of its imports collecting
import sys; sys.path[1:1] = {[str(Path(each).parents[1]) for each in (__file__, fs.__file__)]}
from support.stand_in import install_without_fusescope
stand_in = install_without_fusescope()
"""

PRELUDE = """
import pickle, cupy, numpy as np, pytest, kernels
arguments, expected = pickle.load(open("../case", "rb"))

def assert_right(results):
    for got, want in zip(results, expected, strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=2e-3, atol=1e-5)
"""

CUPY = """
arrays = [cupy.asarray(x) for x in arguments]
results = kernels.run(*arrays)
assert results[2] is arrays[0]
assert [x.dtype for x in results] == [x.dtype for x in expected[:-1]]
assert_right([cupy.asnumpy(x) for x in (*results, arrays[2])])

def with_table(table):
    return kernels.run(arrays[0], table, *arrays[2:])

shifted = cupy.asarray(np.append(np.float32(0), arguments[1]))[1:].reshape(7, 24)
assert (cupy.asnumpy(with_table(shifted)[0]) == cupy.asnumpy(results[0])).all()
for table, message in [
    (arrays[1][:6], r"table must be float32\\[7, 24\\], not float32\\[6, 24\\]"),
    (cupy.asarray(arguments[1].astype(float)), "not float64"),
    (cupy.asarray(arguments[1].T.copy()).T, "contiguous"),
    (arguments[1], "must be a CuPy array"),
]:
    with pytest.raises(ValueError, match=message):
        with_table(table)
with pytest.raises(TypeError, match="takes 5 arrays"):
    kernels.run(*arrays[:2])
with pytest.raises(ValueError, match="overlap"):
    kernels.run(*arrays[:2], arrays[3].ravel()[:24].view(arrays[2].dtype), *arrays[3:])
with pytest.raises(IndexError, match="between -7 and 6"):
    kernels.run(cupy.asarray(np.full(5, 7, np.int32)), *arrays[1:])
"""

TORCH = """
import torch

def tensors():
    return [
        torch.tensor(x.astype(float)).to(kernels.DEVICE_TYPE, getattr(torch, x.dtype.name))
        for x in arguments
    ]

for run in (kernels.run, torch.compile(kernels.run, fullgraph=True, backend="aot_eager")):
    arrays = tensors()
    assert_right([x.cpu().double().numpy() for x in (*run(*arrays), arrays[2])])
torch.library.opcheck(kernels.operator, (tensors(),))

for table, message in [
    (arrays[1][:6], r"not float32\\[6, 24\\]"),
    (arrays[1].double(), "not float64"),
    (arrays[1].T.contiguous().T, "contiguous"),
    (arrays[1].to("meta"), "different devices"),
    (arguments[1], "must be a dense tensor"),
]:
    with pytest.raises(ValueError, match=message):
        kernels.run(arrays[0], table, *arrays[2:])
with pytest.raises(IndexError, match="between -7 and 6"):
    kernels.run(arrays[0] + 9, *arrays[1:])
"""


def python(script, folder, first=STAND_IN):
    command = [sys.executable, "-c", first + textwrap.dedent(script)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def exported(program, format, tmp_path, case=((), ())):
    program.export(tmp_path / format, format)
    (tmp_path / "case").write_bytes(pickle.dumps(case))
    return tmp_path / format


def test_the_cupy_module_runs_without_fusescope(whole_model, tmp_path):
    program, *case = whole_model
    folder = exported(program, "cupy", tmp_path, case)
    script = f"""{PRELUDE}{CUPY}
stand_in.calls.clear()
_, status = kernels.enqueue(cupy.asarray(np.full(5, 7, np.int32)), *arrays[1:])
assert "gemm" in stand_in.calls and "wait" not in stand_in.calls
with pytest.raises(IndexError, match="between -7 and 6"):
    kernels.raise_for(status)
stand_in.capturing, stand_in.capture_mode = stand_in.stream, 2
with pytest.raises(RuntimeError, match="CuPy keeps cuBLAS out of CUDA graphs"):
    kernels.enqueue(*arrays)
stand_in.capturing = None
import check; check.main()
"""
    printed = python(script, folder)
    assert "CuPy keeps cuBLAS out of graphs" in (folder / "README.md").read_text()
    assert "0 of 120 sampled values are wrong" in printed and printed.endswith("PASSED\n")


def test_the_torch_op_runs_compiles_and_passes_opcheck(whole_model, tmp_path):
    program, *case = whole_model
    folder = exported(program, "torch", tmp_path, case)
    script = f"""{PRELUDE}
import torch
with pytest.raises(ValueError, match="must be on a CUDA device"):
    kernels.run(*[torch.ones(x.shape, dtype=getattr(torch, x.dtype)) for x in kernels.INPUTS])
kernels.DEVICE_TYPE, kernels._current_stream = "cpu", lambda device: cupy.cuda.Stream()
stand_in.holds = lambda address: True  # CPU tensors play CUDA ones
{TORCH}
torch.cuda.Event, torch.cuda.get_device_name = cupy.cuda.Event, lambda: "the emulator"
import check; check.main()
"""
    assert python(script, folder).endswith("PASSED\n")


def test_the_cupy_module_passes_scalars_and_updates_arrays_in_place(launches, tmp_path):
    program, *case = launches
    script = f"""{PRELUDE}
for shift in (0, 1):  # a misaligned array is copied, and copied back
    arrays = [cupy.asarray(np.append(x[:shift], x))[shift:] for x in arguments]
    stand_in.launches.clear()
    results = kernels.run(*arrays)
    assert_right([cupy.asnumpy(x) for x in (*results, *arrays)])
    used = {{address for launch in stand_in.launches for address in launch.addresses}}
    assert (arrays[2].data.ptr in used) == (shift == 0)
import check; check.main()
"""
    assert python(script, exported(program, "cupy", tmp_path, case)).endswith("PASSED\n")


def test_the_torch_op_passes_scalars_and_updates_tensors(launches, imported, tmp_path):
    import torch

    program, arguments, expected = launches
    kernels = imported(exported(program, "torch", tmp_path) / "kernels.py")
    arrays = [torch.tensor(x) for x in arguments]
    torch.library.opcheck(kernels.operator, (arrays,), test_utils="test_schema")
    for got, want in zip((*kernels.run(*arrays), *arrays), expected, strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got.double(), want.astype(float), rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("format", "first", "cause"),
    [
        ("cupy", "", "runs on an NVIDIA GPU, and none can be used here: cudaError"),
        ("torch", "", "runs on an NVIDIA GPU, and none can be used here: cudaError"),
        ("cupy", "import sys; sys.modules['cupy'] = None; ", "README.md lists what this export"),
    ],
)
def test_the_check_says_in_one_line_what_the_machine_lacks(format, first, cause, tmp_path):
    folder = exported(fs.compile(np.exp, fs.spec(8), target="h100"), format, tmp_path)
    command = [sys.executable, "-c", f"{first}import check; check.main()"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=folder, env=hidden, capture_output=True, text=True)
    assert result.returncode == 2 and cause in result.stderr and "Traceback" not in result.stderr


def test_an_edit_is_what_runs_with_its_flags_and_nothing_waits(tmp_path):
    program = fs.compile(lambda x: np.exp(x), fs.spec(300), target="h100")
    (kernel,) = program.kernels
    program = program.edit(kernel.name, kernel.source.replace("expf(", "exp2f("))
    folder = exported(program, "cupy", tmp_path)
    script = f"""
        import cupy, numpy as np, kernels, check
        result = kernels.run(cupy.asarray(np.full(300, 3, np.float32)))
        assert "wait" not in stand_in.calls and (cupy.asnumpy(result) == 8).all()
        (options,) = stand_in.compiled_with
        assert [x for x in options if not x.startswith("-I")] == [*{kernel.flags}, "-arch=sm_90"]
        assert check.main() == 1
    """
    assert python(script, folder).endswith("FAILED\n")


def test_ops_of_different_programs_have_different_names(tmp_path):
    def operator_of(scale):
        program = fs.compile(lambda x: x * scale, fs.spec(4), target="h100")
        program.export(tmp_path / str(scale), "torch")
        return (tmp_path / str(scale) / "kernels.py").read_text().split('"exported::')[1][:15]

    assert operator_of(2) != operator_of(3)


def test_a_torch_op_needs_a_tensor(tmp_path):
    with pytest.raises(fs.FusescopeError, match="takes no array"):
        fs.compile(lambda: np.arange(3), target="h100").export(tmp_path, "torch")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("format", "script"), [("cupy", CUPY), ("torch", TORCH)], ids=["cupy", "torch"]
)
def test_the_modules_run_on_a_gpu(format, script, whole_model, tmp_path):
    program, *case = whole_model
    folder = exported(program.with_options(target=None), format, tmp_path, case)
    first = f"import sys; sys.modules['fusescope'] = None\n{PRELUDE}"
    assert python(f"{script}\nimport check; check.main()", folder, first).endswith("PASSED\n")


def test_a_torch_function_returns_and_writes_what_it_did(tmp_path):
    import torch

    def step(x, total):
        total += x.sum(dim=0)
        return x, x @ x.T

    examples = torch.ones(32, 32, dtype=torch.float16), torch.zeros(32, dtype=torch.float16)
    program = fs.compile(step, *examples, target="h100")
    folder = exported(program, "cupy", tmp_path)
    script = """
        import cupy, numpy as np, kernels, check
        x = cupy.asarray(np.full((32, 32), 2, "float16"))
        total = cupy.asarray(np.ones(32, "float16"))
        same, product = kernels.run(x, total)
        assert same is x and (cupy.asnumpy(product) == 128).all()
        assert (cupy.asnumpy(total) == 65).all() and check.main() == 0
    """
    assert python(script, folder).endswith("PASSED\n")


def test_a_models_buffers_and_its_random_key_are_arguments(tmp_path):
    import torch

    model = torch.nn.Sequential(torch.nn.BatchNorm1d(8), torch.nn.Dropout())
    folder = exported(fs.compile(model, torch.randn(16, 8), target="h100"), "cupy", tmp_path)
    readme = (folder / "README.md").read_text()
    assert "`layer_0_running_var` is `0.running_var`" in readme and "`random_key` decides" in readme
    script = """
        import cupy, numpy as np, kernels, check
        x = np.arange(128, dtype="float32").reshape(16, 8)
        state = [cupy.asarray(each) for each in (np.array(0), x[0] * 0, x[0] * 0 + 1)]
        keys = [cupy.asarray(np.array(key)) for key in (1, 2, 1)]
        a, b, c = (cupy.asnumpy(kernels.run(cupy.asarray(x), *state, key)) for key in keys)
        assert (a == c).all() and (a != b).any() and cupy.asnumpy(state[0]) == 3
        np.testing.assert_allclose(cupy.asnumpy(state[1]), x.mean(0) * (1 - 0.9**3), rtol=1e-5)
        assert check.main() == 0
    """
    assert python(script, folder).endswith("PASSED\n")
