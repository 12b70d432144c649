"""The GPU present, through CuPy: its description, its memory, and launching on it."""

import functools
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from fusescope.errors import OptionError
from fusescope.frontends.base import is_cupy
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import Array, DType, Shape
from fusescope.plan import Launch, Plan
from fusescope.runtime.arrays import bits_of, is_bfloat16
from fusescope.runtime.executable import Kernel, slots_of
from fusescope.runtime.faults import check_launch, check_parameters, kernel_error
from fusescope.runtime.gpu import driver
from fusescope.runtime.progress import compile_all
from fusescope.targets import TARGETS, Target, flops_per_clock


def present_target() -> Target | None:
    """CuPy's current device, described from its own properties."""
    if driver.libcuda() is None:
        return None
    try:
        import cupy

        runtime = cupy.cuda.runtime
        return _describe(runtime, runtime.getDevice()) if runtime.getDeviceCount() else None
    except (ImportError, RuntimeError):  # obstacles.py tells which, and the cure
        return None


@functools.cache
def _describe(runtime: Any, device: int) -> Target:
    def attribute(name: str) -> int:
        return int(runtime.deviceGetAttribute(getattr(runtime, f"cudaDevAttr{name}"), device))

    properties = runtime.getDeviceProperties(device)
    name, architecture = properties["name"].decode(), 10 * properties["major"] + properties["minor"]
    clocks = attribute("MultiProcessorCount") * attribute("ClockRate") * 1e3
    float32_flops, tensor_flops = (rate * clocks for rate in flops_per_clock(name, architecture))
    nearest = min(TARGETS.values(), key=lambda target: abs(target.architecture - architecture))
    return Target(
        name,
        architecture,
        attribute("MultiProcessorCount"),
        2 * attribute("MemoryClockRate") * 1e3 * attribute("GlobalMemoryBusWidth") / 8
        or nearest.bandwidth,
        float32_flops,
        float32_flops / attribute("SingleToDoublePrecisionPerfRatio"),
        tensor_flops,
        attribute("L2CacheSize"),
        attribute("MaxThreadsPerMultiProcessor"),
        attribute("MaxBlocksPerMultiprocessor"),
        attribute("MaxSharedMemoryPerMultiprocessor"),
    )


class Gpu:
    """Work goes to CuPy's current stream."""

    def __init__(self, target: Target) -> None:
        import cupy

        self._cupy = cupy
        self._target = target
        self._number = cupy.cuda.runtime.getDevice()
        self.identity = "gpu", self._number

    def compile(self, plan: Plan) -> list[Kernel]:
        # Imported here, because a machine without a GPU imports this module to learn that.
        from fusescope.runtime.compilers.ptx import compile_for_gpu
        from fusescope.runtime.gpu.cublas import CublasGemm

        self._check_current()
        slots, architecture = slots_of(plan), self._target.architecture
        gemms = [launch for launch in plan.launches if launch.code is None]
        kernels: dict[Launch, Kernel] = {each: CublasGemm(plan, each, slots) for each in gemms}
        distinct = list(plan.kernels.values())
        for launch in chain.from_iterable(distinct):
            check_launch(launch)
        results = compile_all(lambda each: compile_for_gpu(each[0], architecture), distinct)
        for launches, compiled in zip(distinct, results, strict=True):
            first = launches[0]
            for launch in launches:
                check_parameters(launch, compiled.ptx, compiled.entry)
            # From source, CuPy would add -ftz=true and so flush subnormals.
            module = self._cupy.RawModule(path=str(compiled.cubin_path()))
            try:
                function = module.get_function(compiled.entry)
                if shared_bytes := max(launch.shared_bytes for launch in launches):
                    function.max_dynamic_shared_size_bytes = shared_bytes
            except self._cupy.cuda.driver.CUDADriverError as error:
                raise kernel_error(first, f"The GPU refused to load it: {error}") from None
            for launch in launches:
                places = [
                    x.value if isinstance(x, Scalar) else slots[x.buffer] for x in launch.arguments
                ]
                kernels[launch] = functools.partial(self._launch, launch, function, places)
        return [kernels[launch] for launch in plan.launches]

    def _launch(self, launch: Launch, function: Any, places: list[int | Array], table: Any) -> None:
        """An argument is a slot of the table, or a NumPy array, which CuPy passes by value."""
        if 0 in launch.grid:  # CuPy would run one block
            return
        arguments = tuple([table[x] if isinstance(x, int) else x for x in places])
        try:
            function(launch.grid, launch.block, arguments, shared_mem=launch.shared_bytes)
        except self._cupy.cuda.driver.CUDADriverError as error:
            raise kernel_error(launch, f"The GPU refused the launch: {error}") from None

    def free_memory(self) -> int:
        pooled = self._cupy.get_default_memory_pool().free_bytes()
        return int(self._cupy.cuda.runtime.memGetInfo()[0] + pooled)

    def is_capturing(self) -> bool:
        """The default stream cannot be captured, and asking it during a capture is an error."""
        stream = self._cupy.cuda.get_current_stream()
        return bool(stream.ptr and stream.is_capturing())

    def allocate(self, shape: Shape, dtype: DType) -> tuple[Any, int]:
        self._check_current()
        if is_bfloat16(dtype):  # see `bits_of`
            array = self._cupy.empty(shape, np.uint16).view(dtype)
        else:
            array = self._cupy.empty(shape, dtype)
        return array, array.data.ptr

    def adopt(self, array: Any) -> tuple[Any, int]:
        """A copy from the host ends here, because a constant may next be read on any stream."""
        if is_cupy(array) and array.data.device_id == self._number:
            return array, array.data.ptr
        self._check_current()
        bits = bits_of(array)
        # CuPy would fill an array of no axes by value, and take -0.0 for 0.0.
        copy = self._cupy.asarray(bits if bits.ndim else bits.reshape(1), order="C", blocking=True)
        return copy.reshape(array.shape).view(array.dtype), copy.data.ptr

    def _check_current(self) -> None:
        if (current := self._cupy.cuda.runtime.getDevice()) != self._number:
            raise OptionError(
                f"This program was loaded on GPU {self._number}, but CuPy's current device is "
                f"{current}. Compile it again on that device."
            )

    def table(self, addresses: Sequence[int]) -> Any:
        return np.array(addresses, np.uint64)  # CuPy passes each of its scalars as 8 bytes
