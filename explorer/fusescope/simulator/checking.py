"""Runs a plan's launches under checks, and settles by further runs what one leaves in doubt."""

import ctypes
import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fusescope.ir.dtypes import Array, is_float
from fusescope.plan import Buffer, Launch, Plan
from fusescope.runtime.arrays import BYTE
from fusescope.runtime.cpu.device import POISON, aligned_array
from fusescope.runtime.executable import slots_of
from fusescope.runtime.faults import Finding
from fusescope.simulator.report import (
    CAUSES,
    CERTAIN,
    Conditions,
    Report,
    Watcher,
    other_poisons,
    regions_of,
)
from fusescope.simulator.unset_variables import suspected_variable

MARGIN_BYTES = 4096
STAMPS = 3  # for each element, as `History` in native/races.h has them


@dataclass(frozen=True)
class Watched:
    """One launch with its buffers, to be run several ways from the same starting values."""

    plan: Plan
    kernel: Watcher
    memory: dict[str, Array]
    table: Any
    limit: float
    written: dict[str, Array] = field(default_factory=dict)  # of buffers that may lack values
    touched: dict[str, Array] = field(default_factory=dict)  # by buffer: a flag for each byte

    def run(self, **conditions: Any) -> Report:
        how, stamps = Conditions(self.limit, **conditions), []
        regions = regions_of(self.plan, self.kernel.launch, lambda x: self.memory[x].ctypes.data)
        for name, region in regions.items():
            if name in self.touched:
                region.touched = self.touched[name].ctypes.data
            is_followed = name in self.written or not region.read_only
            if how.tracing and is_followed and self.plan.buffers[name].role != "status":
                stamps.append(np.zeros(STAMPS * (region.size >> region.item_shift) + 1, np.uint64))
                region.stamps = stamps[-1].ctypes.data
                region.written = self.written[name].ctypes.data if name in self.written else None
        return self.kernel.watch(self.table, regions, how)

    def findings(self, report: Report, fields: Sequence[str]) -> list[Finding]:
        faults = [getattr(report, name) for name in fields]
        return [self.kernel.locate(fault) for fault in faults if fault.message]

    def examine(self) -> tuple[list[Finding], bool]:
        """The findings, and whether the launch ran to its end."""
        launch = self.kernel.launch
        changed = [name for name, access in launch.accesses.items() if access != "read"]
        updated = {x: self.memory[x] for x in changed if launch.accesses[x] == "update"}
        before = {name: x.copy() for name, x in (updated | dict(self.kernel.variables)).items()}
        self.written.update(
            (name, np.zeros(math.prod(self.plan.buffers[name].shape), bool))
            for name in changed
            if name not in updated and self.plan.buffers[name].role != "status"
        )
        began = time.process_time()
        report = self.run(tracing=True)
        certain = self.findings(report, CERTAIN)
        if report.fatal.message:
            return certain + self.findings(report, CAUSES), False
        if not _may_leave_unwritten(launch):
            masks = {name: self.written.pop(name) for name in changed if name in self.written}
            certain += _unwritten(launch, masks)
        if certain:
            return certain, True
        compared = [name for name in changed if self.plan.buffers[name].role != "status"]
        after = {x: self.all_memory[x].copy() for x in (*changed, *self.kernel.variables)}
        limit = min(self.limit, 1 + 2 * (time.process_time() - began))
        return _Reruns(replace(self, limit=limit), before, after, compared).findings(report), True

    @property
    def all_memory(self) -> dict[str, Array]:
        return self.memory | dict(self.kernel.variables)


def _may_leave_unwritten(launch: Launch) -> bool:
    """A loaded kernel promises to fill nothing. What matters is what is read or returned."""
    return launch.code is not None and launch.code.author == "loaded"


def _unwritten(launch: Launch, written: dict[str, Array]) -> list[Finding]:
    for each in launch.pointers:
        if each.access != "read" and each.buffer in written and not written[each.buffer].all():
            mask, name = written[each.buffer], each.name
            message = (
                f"Unwritten output: no thread writes {mask.size - np.count_nonzero(mask)} of the "
                f"{mask.size} elements of {name}, the first being {name}[{mask.argmin()}]."
            )
            return [Finding(launch.name, None, message, "unwritten_output")]
    return []


def _identical(a: Array, b: Array) -> bool:
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


def _agree(a: Array, b: Array) -> bool:
    """In half of the digits of the largest element, since sums may be added in another order."""
    if _identical(a, b) or not is_float(a.dtype):
        return _identical(a, b)
    with np.errstate(all="ignore"):
        scale = float(np.abs(b).max(initial=0, where=np.isfinite(b)))
        close = np.abs(a - b) <= math.sqrt(np.spacing(np.ones((), a.dtype))) * scale
    return bool((close | (a == b) | ((a != a) & (b != b))).all())


@dataclass(frozen=True)
class _Reruns:
    """Changes only what a right kernel cannot depend on: the values that CUDA leaves undefined,
    and the order of its threads."""

    watched: Watched
    before: dict[str, Array]  # of the memory that is updated in place
    after: dict[str, Array]
    compared: Sequence[str]

    def findings(self, first: Report) -> list[Finding]:
        watched, kernel = self.watched, self.watched.kernel
        # Reading an undefined value is harmless if the kernel then discards it.
        for cause in CAUSES:
            if getattr(first, cause).message and self._depends_on(cause):
                named = suspected_variable(kernel.launch) if cause == "unset_variable" else None
                return [named] if named else watched.findings(first, [cause])
        if unset := kernel.unset_variable(functools.partial(self._rerun, same=_agree)):
            return [unset]
        if possible := watched.findings(first, ["possible_race"]):
            return possible if self._differs(same=_agree, backwards=True) else []
        if first.used_atomics:
            unfenced = [] if first.fenced else watched.findings(first, ["handshake"])
            return [replace(finding, is_note=True) for finding in unfenced]
        if not self._differs(backwards=True):
            return []
        message = "Race: the results change when threads and blocks run in the opposite order."
        race = Finding(kernel.launch.name, None, message, "order_dependence")
        return [suspected_variable(kernel.launch) or race]

    def _depends_on(self, cause: str) -> bool:
        return any(self._differs(poisons=each) for each in other_poisons(cause))

    def _differs(self, **how: Any) -> bool:
        return self._rerun(self.watched.kernel, **how)[1]

    def _rerun(
        self, kernel: Watcher, same: Callable[[Array, Array], bool] = _identical, **how: Any
    ) -> tuple[Report, bool]:
        memory, buffers = self.watched.all_memory, self.watched.plan.buffers
        for name in self.after:
            memory[name][:] = self.before.get(name, POISON)
        report = replace(self.watched, kernel=kernel).run(**how)
        different = not all(
            same(*(x[name].view(buffers[name].dtype) for x in (memory, self.after)))
            for name in self.compared
        )
        for name, first in self.after.items():
            memory[name][:] = first
        if report.fatal.message:
            # A block that waits for an earlier one has ordered itself, as in a chained scan.
            different = not (report.fatal.kind == "hang" and how.get("backwards"))
        return report, different


def watch(
    plan: Plan,
    kernels: Sequence[Any],
    inputs: Sequence[Array],
    limit: float,
    begin: Callable[[int], None],
    thorough: bool,
) -> list[Finding]:
    """Runs the plan until a kernel cannot go on. Those that are no `Watcher` run unchecked. Unless
    thorough, it looks only for what would harm a process that ran the kernels unchecked."""
    slots = slots_of(plan)
    given = dict(zip(plan.inputs, inputs, strict=True))
    last_use = {name: k for k, launch in enumerate(plan.launches) for name in launch.accesses}
    table = (ctypes.c_void_p * len(slots))()
    memory: dict[str, Array] = {}
    written: dict[str, Array] = {}
    findings: list[Finding] = []
    for index, kernel in enumerate(kernels):
        begin(index)
        for name in kernel.launch.accesses.keys() - memory.keys():
            buffer = plan.buffers[name]
            memory[name] = _isolate(buffer, given.get(buffer.starts_as or name))
            table[slots[name]] = memory[name].ctypes.data
        watched = Watched(plan, kernel, memory, table, limit, written)
        if not hasattr(kernel, "watch"):
            kernel(table)
        elif thorough:
            found, finished = watched.examine()
            findings += found
            if not finished:
                return findings
        elif fatal := watched.findings(watched.run(), ["fatal"]):
            return fatal
        memory = {name: array for name, array in memory.items() if last_use[name] > index}
    returned = {name: written[name] for name in plan.outputs if name in written}
    unfilled = [x for launch in plan.launches[::-1] for x in _unwritten(launch, returned)]
    return findings + unfilled[:1]


def _isolate(buffer: Buffer, given: Array | None) -> Array:
    """A buffer's bytes between wide untouched margins, so that an overrun lands in no other."""
    margin = (buffer.nbytes // MARGIN_BYTES + 2) * MARGIN_BYTES
    whole, _ = aligned_array((buffer.nbytes + 2 * margin,), BYTE)
    memory = whole[margin : margin + buffer.nbytes]
    contents = buffer.value if given is None else given
    if contents is None:
        memory.fill(0 if buffer.role == "status" else POISON)
    else:
        memory.view(buffer.dtype).reshape(buffer.shape)[...] = contents
    return memory
