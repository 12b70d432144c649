"""A plan on a device: gives its buffers memory and launches its kernels in order."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from fusescope.errors import IndexRangeError, LimitError, ShapeError
from fusescope.ir.dtypes import Array, describe
from fusescope.plan import ALIGNMENT, Buffer, Plan

Kind = Literal["gpu", "emulator", "cpu"]
Kernel = Callable[[Any], None]

FRAGMENT_ALIGNMENT = 32
"""What wmma needs. An array that is copied to a GPU has it, and NumPy's own may not."""

SMALL_BYTES = 64 * 1024**2
"""Below this, asking how much memory is free would cost more than it could save."""


class Device(Protocol):
    """All that differs between the host and a GPU. Its arrays are NumPy's or CuPy's."""

    def compile(self, plan: Plan) -> Sequence[Kernel]:
        """For each launch, a function that takes a `table`."""

    def free_memory(self) -> int: ...

    def allocate(self, count: int) -> Any:
        """An aligned array of bytes."""

    def adopt(self, array: Any) -> Any:
        """A NumPy or CuPy array as one of this device's, copied only if it must be."""

    def address(self, array: Any) -> int: ...

    def table(self, addresses: Sequence[int]) -> Any:
        """The addresses of the plan's buffers, in order, in the form that kernels take."""


def slots_of(plan: Plan) -> dict[str, int]:
    """Each buffer's place in a table of addresses."""
    return {name: slot for slot, name in enumerate(plan.buffers)}


def is_cupy(array: object) -> bool:
    return type(array).__module__ == "cupy"


def to_numpy(array: Any) -> Array:
    return np.asarray(array.get() if is_cupy(array) else array)


def check_inputs(plan: Plan, inputs: Sequence[Any]) -> list[Any]:
    """The inputs as arrays. Kernels trust their sizes, so nothing else may get through."""
    if len(inputs) != len(plan.inputs):
        raise ShapeError(f"{plan.name} takes {len(plan.inputs)} arrays, not {len(inputs)}.")
    arrays = [array if is_cupy(array) else np.asarray(array) for array in inputs]
    for name, array in zip(plan.inputs, arrays, strict=True):
        buffer = plan.buffers[name]
        same_dtype = array.dtype == buffer.dtype or array.dtype.name == buffer.dtype.name
        if array.shape != buffer.shape or not same_dtype:
            raise ShapeError(
                f"{plan.name} was compiled for {name} of {describe(buffer.shape, buffer.dtype)}, "
                f"not {describe(array.shape, array.dtype)}."
            )
    return arrays


def check_memory(plan: Plan, needed: int, free_memory: Callable[[], int]) -> None:
    if needed > SMALL_BYTES and needed > (free := free_memory()):
        raise LimitError(
            f"Running {plan.name} needs {needed / 1e9:,.2f} GB of memory, and {free / 1e9:,.2f} GB "
            "is free. Use smaller shapes; viewing and exporting the code need no memory."
        )


@dataclass(frozen=True, eq=False)
class Bound:
    """A plan with memory for every buffer, to run again and again. On a GPU, launches queue."""

    _plan: Plan
    _kernels: Sequence[Kernel]
    _table: Any
    _arrays: dict[str, Any]
    _workspace: Any
    _status: Any
    _deliver: Callable[[Any], Any]

    def run(self) -> None:
        if self._status is not None:
            self._status.fill(0)
        for kernel in self._kernels:
            kernel(self._table)

    def launch(self, index: int) -> None:
        """One kernel, on whatever the workspace holds."""
        self._kernels[index](self._table)

    def outputs(self) -> list[Any]:
        """The results of the last run. The next run may overwrite them."""
        if self._status is not None and (code := int(self._status.item())):
            errors = self._plan.index_errors
            known = 0 < code <= len(errors)
            raise IndexRangeError(errors[code - 1] if known else "An index is out of range.")
        return [self._deliver(self._arrays[name]) for name in self._plan.outputs]


class Executable:
    """Compiles on first need. Several threads may call it at once."""

    def __init__(
        self,
        plan: Plan,
        kind: Kind,
        device: Device,
        name: Callable[[], str],
        vet: Callable[[Sequence[Any]], None] | None = None,
    ) -> None:
        self.plan = plan
        self.kind: Kind = kind
        self._device = device
        self._name = name
        self._vet = vet
        self._lock = threading.Lock()
        self._kernels: Sequence[Kernel] | None = None
        self._constants: dict[str, Any] = {}
        self._spare_workspaces: list[Any] = []
        buffers = plan.buffers.values()
        self._fresh = [buffer for buffer in buffers if buffer.role in ("output", "status")]
        self._fresh_bytes = sum(buffer.nbytes for buffer in self._fresh)

    @property
    def device(self) -> str:
        return self._name()

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """A new array for each output: CuPy's if any input is, else NumPy's."""
        bound = self.bind(inputs)
        bound.run()
        outputs = bound.outputs()
        # The emulator poisons a new workspace, and on a GPU CuPy's pool does the reusing.
        if self.kind == "cpu" and not self._spare_workspaces:
            self._spare_workspaces.append(bound._workspace)
        return outputs

    def bind(self, inputs: Sequence[Any]) -> Bound:
        plan, device = self.plan, self._device
        given = dict(zip(plan.inputs, check_inputs(plan, inputs), strict=True))
        with self._lock:
            workspace = self._spare_workspaces.pop() if self._spare_workspaces else None
        needed = self._fresh_bytes + (plan.workspace_bytes if workspace is None else 0)
        needed += sum(array.nbytes for array in given.values() if self._needs_copy(array))
        check_memory(plan, needed, device.free_memory)
        if self._vet is not None:
            self._vet(list(given.values()))
        kernels = self._prepare()

        arrays = {name: self._place(plan.buffers[name], array) for name, array in given.items()}
        arrays |= self._constants
        status = None
        for buffer in self._fresh:
            arrays[buffer.name] = self._allocate(buffer)
            if buffer.role == "status":
                status = arrays[buffer.name]
                status.fill(0)
        if workspace is None:
            workspace = device.allocate(plan.workspace_bytes)
        base = device.address(workspace)
        addresses = [
            base + buffer.offset if buffer.role == "temporary" else device.address(arrays[name])
            for name, buffer in plan.buffers.items()
        ]
        deliver = _to_cupy if any(map(is_cupy, given.values())) else to_numpy
        return Bound(plan, kernels, device.table(addresses), arrays, workspace, status, deliver)

    def _prepare(self) -> Sequence[Kernel]:
        with self._lock:
            if self._kernels is None:
                self._constants = {
                    name: self._place(buffer, np.asarray(buffer.value, buffer.dtype))
                    for name, buffer in self.plan.buffers.items()
                    if buffer.role == "constant"
                }
                self._kernels = self._device.compile(self.plan)
            return self._kernels

    def _needs_copy(self, array: Any) -> bool:
        return is_cupy(array) != (self.kind == "gpu") or not array.flags.c_contiguous

    def _allocate(self, buffer: Buffer) -> Any:
        return self._device.allocate(buffer.nbytes).view(buffer.dtype).reshape(buffer.shape)

    def _place(self, buffer: Buffer, array: Any) -> Any:
        """The array as kernels assume it: on the device, contiguous, aligned, in native order."""
        array = self._device.adopt(array if array.dtype.isnative else array.astype(buffer.dtype))
        alignment = FRAGMENT_ALIGNMENT if self.kind == "emulator" else ALIGNMENT
        if array.flags.c_contiguous and self._device.address(array) % alignment == 0:
            return array
        copy = self._allocate(buffer)
        copy[...] = array
        return copy


def _to_cupy(array: Any) -> Any:
    import cupy

    return cupy.asarray(array)
