"""The GPU path: on a real GPU where there is one, and its bookkeeping against a stand-in."""

import dataclasses
import sys

import numpy as np
import pytest

import fusescope as fs
from fusescope.errors import IndexRangeError, KernelError, UnsupportedError
from fusescope.ir.dtypes import BFLOAT16
from fusescope.machine import load, present_target
from fusescope.runtime.arrays import to_numpy
from fusescope.runtime.gpu import driver
from fusescope.targets import TARGETS
from fusescope.timing.stopwatch import time_call
from support.kernels import SOFTMAX, gather_plan, kernel, plan_of, rows, softmax

PICKS = np.arange(64, dtype=np.int32) % 5


def on_device(array):
    return sys.modules["cupy"].asarray(array)


@pytest.fixture
def cupy():
    if present_target() is None:
        pytest.skip("needs a GPU")
    return sys.modules["cupy"]


@pytest.mark.gpu
def test_softmax_runs_and_is_timed_on_the_device(cupy):
    x = rows(4096)
    executable = load(plan_of(SOFTMAX, x, grid=4096, block=256))
    assert (executable.kind, executable.device) == ("gpu", present_target().name)
    np.testing.assert_allclose(executable([x])[0], softmax(x), rtol=1e-5)
    (out,) = executable([cupy.asarray(x.T.copy()).T])
    assert isinstance(out, cupy.ndarray)
    np.testing.assert_allclose(out.get(), softmax(x), rtol=1e-5)
    assert time_call(executable.bind([x]).run, "gpu").median_ms > 0


@pytest.mark.gpu
def test_the_status_word_and_subnormals_on_the_device(cupy):
    executable = load(gather_plan("h100"))
    assert executable.kind == "gpu"
    with pytest.raises(IndexRangeError):
        executable([PICKS + 1])
    np.testing.assert_array_equal(executable([PICKS])[0], 10 * PICKS + 1)
    x = np.float32([1e-40])
    assert load(plan_of(kernel("*out = *x * 2.0f;"), x))([x])[0] == x * 2


@pytest.mark.gpu
@pytest.mark.usefixtures("no_nvrtc")  # or the simulator would stop it first
def test_a_crashing_edit_leaves_the_device_usable(cupy):
    x = np.float32([1])
    with pytest.raises(KernelError, match="Crash"):
        load(plan_of(kernel("out[1ll << 40] = 0;"), x, edited=True))([x])
    executable = load(plan_of(kernel("*out = *x + 1;"), x, edited=True))
    assert (executable.kind, executable([x])[0]) == ("gpu", 2)


@pytest.mark.parametrize(
    ("model", "name"),
    [("t4", "Tesla T4"), ("a100", "A100"), ("l4", "L4"), ("rtx4090", "GeForce RTX 4090")],
)
def test_a_gpu_is_described_from_its_properties(model, name, stand_in):
    stand_in.become(model, name)
    described, data_sheet = (
        dataclasses.astuple(t)[1:-1] for t in (present_target(), TARGETS[model])
    )
    assert described == pytest.approx(data_sheet, rel=0.02)


@pytest.mark.parametrize(
    ("model", "name", "float32", "tensor"),
    [
        ("rtx5090", "NVIDIA GeForce RTX 5090", 104.8, 209.5),
        ("v100", "Tesla V100-SXM2-16GB", 15.7, 125),
        ("p100", "Tesla P100-PCIE-16GB", 9.5, 9.5),
    ],
)
def test_a_gpu_outside_the_table_gets_its_architecture_s_rates(
    model, name, float32, tensor, stand_in
):
    stand_in.become(model, name)
    rates = present_target().float32_flops, present_target().tensor_flops
    assert rates == pytest.approx((float32 * 1e12, tensor * 1e12), rel=0.01)


def test_halves_go_to_tensor_cores_only_where_there_are_some(stand_in):
    halves = fs.spec((64, 64), "float16")
    for model in ("p100", "v100"):
        stand_in.become(model)
        (product,) = fs.compile(np.matmul, halves, halves).kernels
        assert ("wmma" in product.source) == (model == "v100")
        assert not any("architecture" in flag for flag in product.flags)


@pytest.fixture(params=["stand_in", pytest.param("gpu", marks=pytest.mark.gpu)])
def either(request, monkeypatch):
    """CuPy on either GPU. The stand-in's refuses bfloat16, as CuPy does before NumPy 2.1.2."""
    import cupy

    def without_bfloat16(self, shape, dtype=float, memptr=None, *rest, **options):
        if np.dtype(dtype) == BFLOAT16 and memptr is None:
            raise ValueError("Unsupported dtype bfloat16")
        return cupy.ndarray.__base__._init(self, shape, dtype, memptr, *rest, **options)

    if request.param == "stand_in":
        request.getfixturevalue("stand_in")
        monkeypatch.setattr(cupy.ndarray, "_init", without_bfloat16, raising=False)
    return cupy


def test_bfloat16_travels_as_its_bits(either):
    x, weight = np.arange(12).reshape(3, 4).astype(BFLOAT16), np.arange(4).astype(BFLOAT16)
    program = fs.compile(lambda x: (x * weight, x[0, 0] - 1), x)
    assert program._executable.kind == "gpu"
    np.testing.assert_array_equal(program(x)[0], x * weight, strict=True)
    strided = either.asarray(x.T.copy().view(np.uint16)).view(BFLOAT16).T
    product, scalar = program._executable([strided])
    np.testing.assert_array_equal(to_numpy(product), x * weight, strict=True)
    assert to_numpy(scalar) == -1


def test_a_captured_call_waits_for_nothing_and_keeps_its_memory(stand_in):
    x, weight = on_device(np.ones((4, 64), np.float32)), np.arange(64, dtype=np.float32)
    programs = {
        "has not run yet": fs.compile(lambda x: fs.cut(x * weight).sum(0), x),
        "check its indices": fs.compile(lambda x: x[x[0].astype(np.int32)], x),
        "cuBLAS": fs.compile(lambda x: x.T @ x, x, matmul="library"),
    }
    with sys.modules["cupy"].cuda.Stream() as stream:
        stand_in.capturing = stream.ptr
        for cause, program in programs.items():
            with pytest.raises(UnsupportedError, match=f"cannot be captured.*{cause}"):
                program._executable([x])
        stand_in.capturing = None
        executable = programs["has not run yet"]._executable
        executable([x])
        stand_in.capturing, stand_in.launches[:] = stream.ptr, []
        executable([x])
    assert [launch.stream for launch in stand_in.launches] == [stream.ptr] * 2
    assert all(stand_in.holds(at) for launch in stand_in.launches for at in launch.addresses)
    assert stand_in.capture_mode == 0


@pytest.mark.gpu
def test_a_call_is_captured_and_replayed_on_the_device(cupy):
    x, weight = cupy.ones((4, 64), np.float32), np.arange(64, dtype=np.float32)
    program = fs.compile(lambda x: fs.cut(x * weight).sum(0), x)
    program(x)
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        out = program(x)
        graph = stream.end_capture()
        x *= 2
        graph.launch()
        np.testing.assert_array_equal(out.get(), 8 * weight)


@pytest.mark.gpu
def test_the_device_s_rates_are_plausible_and_its_driver_answers(cupy):
    target = present_target()
    assert 1 <= target.tensor_flops / target.float32_flops <= 32
    major, minor = driver.cuda_version()
    assert driver.has_gpu() and 1000 * major + 10 * minor == cupy.cuda.runtime.driverGetVersion()


def test_launches_get_their_geometry_and_pointers(stand_in):
    executable = load(gather_plan("h100"))
    assert (executable.kind, executable.device) == ("gpu", "Stand-in")
    (out,) = executable([on_device(PICKS.repeat(2))[::2]])
    first, second = stand_in.launches
    assert (first.grid, first.block) == ((64, 1, 1), (1, 1, 1))
    assert out.data.ptr == second.addresses[-1]
    np.testing.assert_array_equal(out.get(), 10 * PICKS + 1)
    assert type(executable([PICKS])[0]) is np.ndarray


def test_a_scalar_reaches_the_gpu_with_its_sign(stand_in):
    x = np.array(-0.0, np.float32)
    assert np.signbit(load(plan_of(kernel("*out = *x;"), x))([x])[0])


def test_constants_have_arrived_before_another_stream_can_read_them(stand_in):
    load(gather_plan("h100")).bind([PICKS])
    assert stand_in.unfinished_copies == 0


@pytest.mark.usefixtures("no_nvrtc")  # or the simulator would stop it first
def test_an_edit_is_tried_in_a_process_of_its_own_first(stand_in):
    x = np.float32([1])
    with pytest.raises(KernelError, match="Crash"):
        load(plan_of(kernel("out[1ll << 40] = 0;"), x, edited=True))([x])
    assert stand_in.launches == []
    assert load(plan_of(kernel("*out = *x + 1;"), x, edited=True))([x])[0] == 2


def test_empty_grids_and_wrong_parameters_never_reach_the_gpu(stand_in):
    x = np.ones(0, np.float32)
    load(plan_of(kernel(""), x, grid=0))([x])
    with pytest.raises(KernelError, match="exactly these pointers"):
        load(plan_of(kernel("", "const float* x, float* out, int n"), x))([x])
    assert stand_in.launches == []


def test_each_timed_run_lies_between_events_after_a_flush(stand_in):
    calls = stand_in.calls
    timing = time_call(lambda: calls.append("run"), "gpu", seconds=0)
    assert (timing.median_ms, timing.iqr_ms) == (0.25, 0)
    assert " ".join(calls).count("fill event run event") == timing.repeats
