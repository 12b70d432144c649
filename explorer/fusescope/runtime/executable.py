"""A plan on a device: gives its buffers memory and launches its kernels in order."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, Protocol

import numpy as np

from fusescope.errors import IndexRangeError, ShapeError, UnsupportedError
from fusescope.frontends.base import is_cupy
from fusescope.ir.derived import Derived
from fusescope.ir.dtypes import DType, Shape, describe
from fusescope.plan import ALIGNMENT, Buffer, Plan
from fusescope.runtime.arrays import BYTE, bits_of, to_cupy, to_numpy
from fusescope.runtime.gpu import driver
from fusescope.runtime.memory import SMALL_BYTES, check_memory, out_of_memory

Kind = Literal["gpu", "emulator", "cpu"]
Kernel = Callable[[Any], None]

NO_WRITES: Mapping[int, int] = MappingProxyType({})

FRAGMENT_ALIGNMENT = 32
"""What wmma needs. An array that is copied to a GPU has it, and NumPy's own may not."""


class Device(Protocol):
    """All that differs between the host and a GPU. Its arrays are NumPy's or CuPy's."""

    @property
    def identity(self) -> Hashable:
        """Equal for devices that can use each other's arrays."""

    def compile(self, plan: Plan) -> Sequence[Kernel]:
        """For each launch, a function that takes a `table`."""

    def free_memory(self) -> int: ...

    def is_capturing(self) -> bool:
        """Whether work is being recorded as a CUDA graph, to run later."""

    def allocate(self, shape: Shape, dtype: DType) -> tuple[Any, int]:
        """A new, aligned array, and its address."""

    def adopt(self, array: Any) -> tuple[Any, int]:
        """A NumPy or CuPy array as one of this device's, copied only if it must be, and its
        address."""

    def table(self, addresses: Sequence[int]) -> Any:
        """The addresses of the plan's buffers, in order, in the form that kernels take.

        An int can be assigned to any of its places.
        """


def slots_of(plan: Plan) -> dict[str, int]:
    """Each buffer's place in a table of addresses."""
    return {name: slot for slot, name in enumerate(plan.buffers)}


def check_inputs(plan: Plan, inputs: Sequence[Any]) -> list[Any]:
    """The inputs as arrays. Kernels trust their sizes, so nothing else may get through."""
    if len(inputs) != len(plan.inputs):
        raise ShapeError(f"{plan.name} takes {len(plan.inputs)} arrays, not {len(inputs)}.")
    arrays = list(inputs)
    for position, name in enumerate(plan.inputs):
        array, buffer = arrays[position], plan.buffers[name]
        if type(array) is not np.ndarray and not is_cupy(array):
            array = arrays[position] = np.asarray(array)
        same_dtype = array.dtype == buffer.dtype or array.dtype.name == buffer.dtype.name
        if array.shape != buffer.shape or not same_dtype:
            raise ShapeError(
                f"{plan.name} was compiled for {name} of {describe(buffer.shape, buffer.dtype)}, "
                f"not {describe(array.shape, array.dtype)}."
            )
    return arrays


@dataclass(eq=False)
class _Weight:
    """A constant on a device. Every executable that has the constant shares it."""

    array: Any
    address: int


_WEIGHTS: Derived[_Weight] = Derived()


@dataclass(eq=False, slots=True)
class _Workspace:
    """Memory for the temporaries, and a table that holds their addresses and the constants'."""

    memory: Any
    table: Any


@dataclass(eq=False, slots=True)
class Bound:
    """A plan with memory for every buffer, to run again and again. On a GPU, launches queue."""

    _plan: Plan
    _kernels: Sequence[Kernel]
    _workspace: _Workspace
    _arrays: dict[str, Any]
    _status: Any
    _copies: Sequence[tuple[Any, Any]]  # each output that starts as a copy, and its input
    _deliver: Callable[[Any], Any]

    def reset(self) -> None:
        """Gives the buffers that kernels update their first values."""
        if self._status is not None:
            self._status.fill(0)
        for output, start in self._copies:
            bits_of(output)[...] = bits_of(start)

    def run(self) -> None:
        self.reset()
        table = self._workspace.table
        try:
            for kernel in self._kernels:
                kernel(table)
        except MemoryError as error:  # BLAS widens halves
            raise out_of_memory(self._plan, error) from None

    def copy_back(self) -> None:
        """What a call does last, to the arguments that were not updated in place."""
        for output, argument in self._plan.copied_back.items():
            bits_of(self._arrays[argument])[...] = bits_of(self._arrays[output])

    def launch(self, index: int) -> None:
        """One kernel, on whatever the buffers hold. Call `reset` before the first."""
        self._kernels[index](self._workspace.table)

    def outputs(self) -> list[Any]:
        """The results of the last run. The next run may overwrite them."""
        if self._status is not None and (code := int(self._status.item())):
            errors = self._plan.index_errors
            known = 0 < code <= len(errors)
            raise IndexRangeError(errors[code - 1] if known else "An index is out of range.")
        try:
            return [self._deliver(self._arrays[name]) for name in self._plan.outputs]
        except MemoryError as error:
            raise out_of_memory(self._plan, error) from None


class Executable:
    """Compiles on first need. Several threads may call it at once.

    A small kernel takes 2 µs, so whatever can be worked out before a call is.
    """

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
        self._constants: dict[str, _Weight] = {}
        self._captured: list[Bound] = []
        self._spare_workspaces: deque[_Workspace] = deque(maxlen=1)
        self._alignment = FRAGMENT_ALIGNMENT if kind == "emulator" else ALIGNMENT
        slots, buffers = slots_of(plan), plan.buffers.values()
        self._inputs = [(slots[name], plan.buffers[name]) for name in plan.inputs]
        self._fresh = [(slots[b.name], b) for b in buffers if b.role in ("output", "status")]
        self._fresh_bytes = sum(buffer.nbytes for _, buffer in self._fresh)
        copies = sum(buffer.nbytes for _, buffer in self._inputs)
        self._is_small = self._fresh_bytes + plan.workspace_bytes + copies <= SMALL_BYTES
        self._started = [(b.name, b.starts_as) for b in buffers if b.starts_as is not None]

    @property
    def device(self) -> str:
        return self._name()

    def __call__(self, inputs: Sequence[Any], writes: Mapping[int, int] = NO_WRITES) -> list[Any]:
        """An array for each output: CuPy's if any input is, else NumPy's.

        Each is new and the inputs stay as they are, except for `writes`. That maps the position of
        an input to that of the output which the caller will overwrite it with, and such an output
        may be that input, updated in place. The caller vouches that it overlaps no other input.
        """
        if self._device.is_capturing():
            return self._capture(inputs, writes)
        bound = self.bind(inputs, writes)
        bound.run()
        outputs = bound.outputs()
        # The emulator poisons a new workspace, and on a GPU CuPy's pool does the reusing.
        if self.kind == "cpu":
            self._spare_workspaces.append(bound._workspace)
        return outputs

    def _capture(self, inputs: Sequence[Any], writes: Mapping[int, int]) -> list[Any]:
        """The graph that is being captured holds only addresses, so its memory is kept here."""
        if cause := self._why_not_captured(inputs):
            raise UnsupportedError(f"{self.plan.name} cannot be captured in a CUDA graph: {cause}")
        with driver.relaxed_capture():
            bound = self.bind(inputs, writes)
            bound.run()
        self._captured.append(bound)
        return bound.outputs()

    def _why_not_captured(self, inputs: Sequence[Any]) -> str | None:
        """Nothing may wait for the GPU during a capture."""
        if not inputs or not all(map(is_cupy, inputs)):
            return "its arrays are on the host. Pass CuPy arrays or CUDA tensors."
        if len(self._fresh) > len(self.plan.outputs):
            return "it waits for the GPU to check its indices. Call it outside the capture."
        if self.plan.calls_library:
            return 'CuPy keeps cuBLAS out of graphs. Use matmul="generated".'
        if self._kernels is None and (self._vet or self._missing_weights()):
            return "it has not run yet. Call it once before the capture."
        return None

    def bind(self, inputs: Sequence[Any], writes: Mapping[int, int] = NO_WRITES) -> Bound:
        try:
            return self._bind(inputs, writes)
        except MemoryError as error:  # CuPy's OutOfMemoryError is one
            raise out_of_memory(self.plan, error) from None

    def _bind(self, inputs: Sequence[Any], writes: Mapping[int, int]) -> Bound:
        given = check_inputs(self.plan, inputs)
        in_place = self._in_place(writes) if writes and self.plan.in_place else {}
        try:
            workspace = self._spare_workspaces.pop()
        except IndexError:
            workspace = None
        if not self._is_small or self._kernels is None:
            weights = self._missing_weights() if self._kernels is None else 0
            needed = self._fresh_bytes + (self.plan.workspace_bytes if workspace is None else 0)
            needed -= sum(self.plan.buffers[name].nbytes for name in in_place)
            needed += weights + sum(array.nbytes for array in given if self._needs_copy(array))
            memory = "GPU memory" if self.kind == "gpu" else "memory"
            check_memory(self.plan, needed, self._device.free_memory, weights, memory)
        if self._vet is not None:
            self._vet(given)
        kernels = self._kernels or self._prepare()
        workspace = workspace or self._new_workspace()

        table, arrays, status = workspace.table, {}, None
        deliver = to_numpy if self.kind == "gpu" else np.asarray
        for position, array in enumerate(given):
            slot, buffer = self._inputs[position]
            arrays[buffer.name], table[slot] = self._place(buffer, array)
            if type(array) is not np.ndarray:
                deliver = to_cupy
        for slot, buffer in self._fresh:
            if buffer.name in in_place:
                start = in_place[buffer.name]
                arrays[buffer.name], table[slot] = self._device.adopt(arrays[start])
                continue
            arrays[buffer.name], table[slot] = self._device.allocate(buffer.shape, buffer.dtype)
            if buffer.role == "status":
                status = arrays[buffer.name]
        copies = [(arrays[a], arrays[b]) for a, b in self._started if a not in in_place]
        return Bound(self.plan, kernels, workspace, arrays, status, copies, deliver)

    def _in_place(self, writes: Mapping[int, int]) -> dict[str, str]:
        """The outputs of this call that have an input's memory, each with that input."""
        plan = self.plan
        wanted = {plan.outputs[output]: plan.inputs[k] for k, output in writes.items()}
        return dict(wanted.items() & plan.in_place.items())

    def _prepare(self) -> Sequence[Kernel]:
        with self._lock:
            if self._kernels is None:
                constants = {each.name: self._weight(each) for each in _constants_of(self.plan)}
                kernels = self._device.compile(self.plan)
                self._constants, self._kernels = constants, kernels
            return self._kernels

    def _weight(self, buffer: Buffer) -> _Weight:
        value = np.asarray(buffer.value, buffer.dtype)
        identity = self._device.identity
        return _WEIGHTS.get([value], identity, lambda: _Weight(*self._place(buffer, value)))

    def _missing_weights(self) -> int:
        """The bytes of the constants that have yet to be copied to the device."""
        values = [np.asarray(each.value, each.dtype) for each in _constants_of(self.plan)]
        return sum(
            value.nbytes
            for value in {id(value): value for value in values}.values()
            if self._needs_copy(value) and not _WEIGHTS.find([value], self._device.identity)
        )

    def _new_workspace(self) -> _Workspace:
        memory, base = self._device.allocate((self.plan.workspace_bytes,), BYTE)
        addresses = [
            self._constants[name].address if buffer.role == "constant" else base + buffer.offset
            for name, buffer in self.plan.buffers.items()
        ]
        # A Bound may outlive its Executable, so it holds the constants too.
        return _Workspace((memory, self._constants), self._device.table(addresses))

    def _needs_copy(self, array: Any) -> bool:
        if is_cupy(array) != (self.kind == "gpu") or not array.flags.c_contiguous:
            return True
        return bool((array.data.ptr if is_cupy(array) else array.ctypes.data) % self._alignment)

    def _place(self, buffer: Buffer, array: Any) -> tuple[Any, int]:
        """The array as kernels assume it: on the device, contiguous, aligned, in native order."""
        native = array if array.dtype.isnative else array.astype(buffer.dtype)
        array, address = self._device.adopt(native)
        if array.flags.c_contiguous and address % self._alignment == 0:
            return array, address
        copy, address = self._device.allocate(buffer.shape, buffer.dtype)
        bits_of(copy)[...] = bits_of(array)
        return copy, address


def _constants_of(plan: Plan) -> list[Buffer]:
    return [buffer for buffer in plan.buffers.values() if buffer.role == "constant"]
