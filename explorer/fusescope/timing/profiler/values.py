"""The values of the few buffers that decide a kernel's addresses and branches."""

import ctypes
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fusescope.frontends.base import Spec
from fusescope.ir.dtypes import Array, is_float
from fusescope.ir.graph import Graph
from fusescope.plan import Launch, Plan
from fusescope.runtime.arrays import to_numpy
from fusescope.runtime.cpu.device import aligned_array
from fusescope.simulator.emulator.kernels import runner_of
from fusescope.simulator.ptx.counting import Values
from fusescope.simulator.runners import load_kernels, ptx_to_run
from fusescope.targets import MIB
from fusescope.verify.examples import draw, index_limits, wanted_positive

DRAWN_BYTES = 8 * MIB  # a larger buffer repeats them. So many indices reach more than L2 holds
MOST_BYTES, MOST_BYTES_FROM_SPECS, MOST_FLOPS = 256 * MIB, 16 * MIB, 2**31
"""Of the launches that are run to learn a buffer's values."""


class Origin(NamedTuple):
    name: str
    writers: tuple[Launch, ...] | None  # those that lead to its values; None if they are drawn
    is_doubtful: bool  # the counts may depend on values that are made up


class Data:
    """An argument that is a real array gives its own values. Those of an intermediate buffer come
    from running the launches that lead to it, if that is quick. Any others are drawn."""

    def __init__(self, plan: Plan, graph: Graph, inputs: Mapping[str, Any]) -> None:
        self.plan, self._graph = plan, graph
        self._real = {name: x for name, x in inputs.items() if not isinstance(x, Spec)}

    def _matters(self, launch: Launch, name: str) -> bool:
        """In a generated kernel, other floats decide only the branches of the math library."""
        is_index = name in self.limits or not is_float(self.plan.buffers[name].dtype)
        return launch.is_handwritten or is_index

    def origin(self, launch: Launch, name: str) -> Origin:
        """Where a buffer's values come from, as they are when the launch starts."""
        earlier = self.plan.launches[: self.plan.launches.index(launch)]
        writers, matters = _leading_to(name, earlier), self._matters(launch, name)
        buffers = [self.plan.buffers[x] for x in {name}.union(*(x.accesses for x in writers))]
        starts = {each.starts_as or each.name for each in buffers}
        is_true = starts.isdisjoint(self.plan.inputs - self._real.keys())
        if not writers:
            is_fresh = self.plan.buffers[starts.pop()].role not in ("input", "constant")
            is_at_hand = is_true and not (is_fresh and buffers[0].nbytes > MOST_BYTES)
            is_used = is_at_hand and (matters or name in self._real)
        else:
            moved = max(sum(x.nbytes for x in buffers), sum(x.bytes for x in writers))
            is_quick = moved <= (MOST_BYTES if is_true else MOST_BYTES_FROM_SPECS)
            is_used = matters and is_quick and sum(x.flops for x in writers) <= MOST_FLOPS
        is_doubtful = matters and not (is_used and is_true)
        return Origin(name, tuple(writers) if is_used else None, is_doubtful)

    def values(self, origin: Origin) -> Values:
        name, buffer = origin.name, self.plan.buffers[origin.name]
        if origin.writers is not None:
            return Values(
                self._replayed(name, origin.writers) if origin.writers else self._first(name)
            )
        size = min(buffer.nbytes, DRAWN_BYTES) // buffer.dtype.itemsize
        return Values(self._draw(name, size), buffer.nbytes > DRAWN_BYTES)

    @cached_property
    def limits(self) -> dict[str, int]:
        return index_limits(self._graph)

    @cached_property
    def _positive(self) -> set[str]:
        return wanted_positive(self._graph)

    def _draw(self, name: str, size: int) -> Array:
        buffer = self.plan.buffers[name]
        start = buffer.starts_as or name
        seed = self.plan.inputs.index(start) if start in self.plan.inputs else len(self.plan.inputs)
        limit = self.limits.get(name, self.limits.get(start))
        return draw(Spec((size,), buffer.dtype), seed, limit, name in self._positive)

    def _first(self, name: str) -> Array:
        """Before any launch."""
        buffer = self.plan.buffers[self.plan.buffers[name].starts_as or name]
        if buffer.name in self._real:
            return to_numpy(self._real[buffer.name])
        if buffer.role == "input":
            return self._draw(name, math.prod(buffer.shape))
        if buffer.role == "constant":
            return np.asarray(buffer.value, buffer.dtype)
        return np.zeros(buffer.shape, buffer.dtype)

    def _replayed(self, name: str, launches: Sequence[Launch]) -> Array:
        buffers = {x: self.plan.buffers[x] for launch in launches for x in launch.accesses}
        arrays = {x: aligned_array(buffer.shape, buffer.dtype) for x, buffer in buffers.items()}
        for each, (array, _) in arrays.items():
            array[...] = self._first(each).reshape(array.shape)
        plan = replace(self.plan, buffers=buffers, launches=tuple(launches))
        table = (ctypes.c_void_p * len(arrays))(*(address for _, address in arrays.values()))
        for kernel in load_kernels(plan, ptx_to_run(plan, True), partial(runner_of, plan), {}):
            kernel(table)
        return arrays[name][0]


def _leading_to(name: str, launches: Iterable[Launch]) -> list[Launch]:
    wanted, found = {name}, []
    for launch in reversed([*launches]):
        accesses = launch.accesses
        if any(access != "read" and each in wanted for each, access in accesses.items()):
            wanted |= {each for each, access in accesses.items() if access != "write"}
            found.append(launch)
    return found[::-1]
