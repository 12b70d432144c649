"""A GPU that is there and goes unused is never passed over in silence."""

import sys

import numpy as np
import pytest

import fusescope as fs
from fusescope.errors import FusescopeWarning, MissingToolError
from fusescope.machine import load, survey
from fusescope.runtime.compilers import inspection, nvrtc
from support.kernels import kernel, plan_of

pytestmark = pytest.mark.filterwarnings("error::fusescope.errors.FusescopeWarning")

X = np.float32([1])


def emulated(warning, **launch):
    """It warns once, and the answer is still right. Returns the device's name."""
    plan = plan_of(kernel("*out = *x + 1;"), X, **launch)
    with pytest.warns(FusescopeWarning, match=f"emulated on the CPU.*{warning}"):
        load(plan)
    executable = load(plan)
    assert (executable.kind, executable([X])[0]) == ("emulator", 2)
    return executable.device


def doctor():
    return next(tool for tool in survey() if tool.name == "GPU")


@pytest.mark.parametrize(
    ("version", "cure"),
    [(12_040, r"fusescope\[cuda12\]'`, or update the driver to 580"), (11_080, "driver to 525")],
)
def test_an_old_driver(version, cure, stand_in):
    stand_in.driver_version = version
    assert f"driver runs CUDA up to {version // 1000}." in emulated(cure)
    assert not doctor().found and "driver runs CUDA up to" in doctor().detail


@pytest.mark.parametrize(("version", "extra"), [(12_080, 12), (13_000, 13), (14_000, 13)])
def test_no_cupy_beside_a_gpu(version, extra, stand_in, monkeypatch):
    stand_in.driver_version = version
    monkeypatch.setitem(sys.modules, "cupy", None)
    emulated(rf"CuPy is not installed. Run `pip install 'fusescope\[cuda{extra}\]'`")


def test_a_driver_that_does_not_start(stand_in):
    stand_in.init_error = 803
    emulated("cudaErrorSystemDriverMismatch.*restart the machine")


def test_a_gpu_that_this_nvrtc_dropped(stand_in):
    stand_in.become("p100", "P100")
    assert "cannot compile for the P100" in emulated(r"Only CUDA 12 has it.*fusescope\[cuda12\]")
    assert not doctor().found


def test_a_gpu_newer_than_nvrtc(stand_in):
    stand_in.properties[75] = 99
    emulated("pip install --upgrade nvidia-cuda-nvrtc`")


def test_a_kernel_that_the_gpu_cannot_run(stand_in):
    name = emulated("Leave out target=", architecture=80)
    assert name == "emulator (k uses instructions that the Stand-in lacks)"
    name = emulated("Leave out target=", shared_bytes=100_000)
    assert name == "emulator (k needs more shared memory than the Stand-in has)"
    plan = plan_of(kernel("*out = *x + 1;"), X, shared_bytes=100_000)
    (out,) = load(plan)([sys.modules["cupy"].asarray(X)])
    assert (type(out).__module__, out.get()) == ("cupy", 2)


def test_no_device_or_a_wish_to_emulate_needs_no_warning(stand_in, monkeypatch):
    plan = plan_of(kernel("*out = *x;"), X, architecture=80)
    stand_in.init_error = 100
    assert load(plan).device == "emulator"
    stand_in.init_error = 0
    monkeypatch.setenv("FUSESCOPE_EMULATE", "1")
    assert load(plan).device == "emulator"


def test_an_nvdisasm_that_refuses_gives_way_to_the_next(monkeypatch):
    real, *_ = nvrtc.find_nvdisasms()
    compiled = fs.compile(np.exp, X, target="t4").kernels[0].inspect()._compiled
    monkeypatch.setattr(inspection, "find_nvdisasms", lambda: ["false", real])
    assert "MUFU.EX2" in inspection.disassemble(compiled, 75)
    monkeypatch.setattr(inspection, "find_nvdisasms", lambda: ["false"])
    with pytest.raises(MissingToolError, match="dropped sm_60, so it needs an older nvdisasm"):
        inspection.disassemble(compiled, 60)
