"""The GPU present, through CuPy: its description, its memory, and launching on it."""

import ctypes
import enum
import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusescope.errors import OptionError
from fusescope.ir.dtypes import DType, Shape
from fusescope.plan import Launch, Plan
from fusescope.runtime.executable import Kernel, slots_of
from fusescope.runtime.faults import check_launch, check_parameter_count, kernel_error
from fusescope.runtime.progress import compile_all
from fusescope.targets import TARGETS, Target


class Attribute(enum.IntEnum):
    """CUDA's numbers for a device's properties."""

    CLOCK_KHZ = 13
    MULTIPROCESSORS = 16
    MEMORY_CLOCK_KHZ = 36
    MEMORY_BUS_BITS = 37
    L2_BYTES = 38
    THREADS_PER_MULTIPROCESSOR = 39
    MAJOR = 75
    MINOR = 76
    SHARED_BYTES_PER_MULTIPROCESSOR = 81
    FLOAT32_TO_FLOAT64_RATIO = 87
    BLOCKS_PER_MULTIPROCESSOR = 106


@functools.cache
def has_driver() -> bool:
    """Asked first, because importing CuPy takes half a second."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def present_target() -> Target | None:
    """CuPy's current device, described from its own properties."""
    if not has_driver():
        return None
    try:
        import cupy

        runtime = cupy.cuda.runtime
        return _describe(runtime, runtime.getDevice()) if runtime.getDeviceCount() else None
    except (ImportError, RuntimeError):  # no CuPy, no device, or a driver too old for this CuPy
        return None


@functools.cache
def _describe(runtime: Any, device: int) -> Target:
    has = {which: int(runtime.deviceGetAttribute(int(which), device)) for which in Attribute}
    architecture = 10 * has[Attribute.MAJOR] + has[Attribute.MINOR]
    lanes = 64 if architecture <= 80 else 128  # float32 units in a multiprocessor
    float32_flops = 2 * lanes * has[Attribute.MULTIPROCESSORS] * has[Attribute.CLOCK_KHZ] * 1e3
    # No property gives the tensor cores' rate, so it is scaled from the nearest known GPU.
    known = min(TARGETS.values(), key=lambda target: abs(target.architecture - architecture))
    return Target(
        runtime.getDeviceProperties(device)["name"].decode(),
        architecture,
        has[Attribute.MULTIPROCESSORS],
        2 * has[Attribute.MEMORY_CLOCK_KHZ] * 1e3 * has[Attribute.MEMORY_BUS_BITS] / 8
        or known.bandwidth,
        float32_flops,
        float32_flops / has[Attribute.FLOAT32_TO_FLOAT64_RATIO],
        float32_flops * known.tensor_flops / known.float32_flops,
        has[Attribute.L2_BYTES],
        has[Attribute.THREADS_PER_MULTIPROCESSOR],
        has[Attribute.BLOCKS_PER_MULTIPROCESSOR],
        has[Attribute.SHARED_BYTES_PER_MULTIPROCESSOR],
    )


class Gpu:
    """Work goes to CuPy's current stream."""

    def __init__(self, target: Target) -> None:
        import cupy

        self._cupy = cupy
        self._target = target
        self._number = cupy.cuda.runtime.getDevice()

    def compile(self, plan: Plan) -> list[Kernel]:
        # Imported here, because a machine without a GPU imports this module to learn that.
        from fusescope.runtime.cublas import GpuProduct
        from fusescope.runtime.nvrtc import compile_cuda

        slots, architecture = slots_of(plan), self._target.architecture
        written = [launch for launch in plan.launches if launch.source is not None]
        products = [launch for launch in plan.launches if launch.source is None]
        kernels: dict[Launch, Kernel] = {each: GpuProduct(plan, each, slots) for each in products}
        for launch in written:
            check_launch(launch)
        results = compile_all(lambda launch: compile_cuda(launch, architecture), written)
        for launch, compiled in zip(written, results, strict=True):
            check_parameter_count(launch, compiled.ptx)
            # From source, CuPy would add -ftz=true and so flush subnormals.
            module = self._cupy.RawModule(path=str(compiled.cubin_path()))
            function = module.get_function(launch.name)
            if launch.shared_bytes:
                function.max_dynamic_shared_size_bytes = launch.shared_bytes
            places = [slots[argument.buffer] for argument in launch.arguments]
            kernels[launch] = functools.partial(self._launch, launch, function, places)
        return [kernels[launch] for launch in plan.launches]

    def _launch(self, launch: Launch, function: Any, places: list[int], table: Any) -> None:
        if 0 in launch.grid:  # CuPy would run one block
            return
        pointers = tuple([table[place] for place in places])
        try:
            function(launch.grid, launch.block, pointers, shared_mem=launch.shared_bytes)
        except self._cupy.cuda.driver.CUDADriverError as error:
            raise kernel_error(launch, f"The GPU refused the launch: {error}") from None

    def free_memory(self) -> int:
        pooled = self._cupy.get_default_memory_pool().free_bytes()
        return int(self._cupy.cuda.runtime.memGetInfo()[0] + pooled)

    def allocate(self, shape: Shape, dtype: DType) -> tuple[Any, int]:
        if (current := self._cupy.cuda.runtime.getDevice()) != self._number:
            raise OptionError(
                f"This program was loaded on GPU {self._number}, but CuPy's current device is "
                f"{current}. Compile it again on that device."
            )
        array = self._cupy.empty(shape, dtype)
        return array, array.data.ptr

    def adopt(self, array: Any) -> tuple[Any, int]:
        """A copy from the host ends here, because a constant may next be read on any stream."""
        if array.ndim:
            array = self._cupy.asarray(array, blocking=True)
        else:  # CuPy would fill it by value, and take -0.0 for 0.0
            array = self._cupy.asarray(array.reshape(1), blocking=True).reshape(())
        return array, array.data.ptr

    def table(self, addresses: Sequence[int]) -> Any:
        return np.array(addresses, np.uint64)  # CuPy passes each of its scalars as 8 bytes
