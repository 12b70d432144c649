"""A launch of a plan, as the PTX interpreter runs it."""

import contextlib
import functools
import hashlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fusescope.errors import FusescopeError, KernelError, UnsupportedError
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import Array
from fusescope.plan import Launch, Plan
from fusescope.runtime.arrays import BYTE
from fusescope.runtime.compilers.ptx import Ptx, ptx_of
from fusescope.runtime.cpu.device import aligned_array
from fusescope.runtime.faults import (
    KERNEL_FILE,
    POINTER_BYTES,
    Fault,
    Finding,
    check_parameters,
    check_shared_memory,
    code_of,
    kernel_error,
)
from fusescope.runtime.worker import timeout_seconds
from fusescope.simulator.ptx import native
from fusescope.simulator.ptx.assembler import Assembly, assemble
from fusescope.simulator.ptx.layout import SPACES, Area, global_address, window_of
from fusescope.simulator.ptx.printing import Console
from fusescope.simulator.ptx.running import core_count, run_launch
from fusescope.simulator.ptx.syntax import NotSimulatedError, PtxError, TooLargeError, Variable
from fusescope.simulator.report import (
    Conditions,
    Region,
    Report,
    Rerun,
    finding_at,
    other_poisons,
    regions_of,
)
from fusescope.simulator.unset_variables import suspected_variable, unset_variable
from fusescope.targets import DEFAULT_TARGET, Target

SERIALS = 2**22  # as in ../native/races.h
DEBUGGED_OPS, DEBUGGED_SECONDS = 5000, 0.5

Variables = dict[tuple[bytes, int, str], Array]
"""The memory of `__device__` variables, by their module's digest and their place in it."""

_UNSET = re.compile(rf'{KERNEL_FILE}\((\d+)\): warning #549-D: variable "(\w+)"')


def gpu_of(plan: Plan) -> Target:
    """A user's kernel is for a GPU even in a plan for the CPU."""
    return plan.target if plan.target.is_gpu else DEFAULT_TARGET


@contextlib.contextmanager
def reading_ptx(launch: Launch) -> Iterator[None]:
    """Turns what is wrong with its PTX into the error that the user sees."""
    try:
        yield
    except TooLargeError as error:
        raise kernel_error(launch, str(error), error.line or None, "crash") from None
    except NotSimulatedError as error:
        place = f"{launch.name}, line {error.line}" if error.line else launch.name
        raise UnsupportedError(f"{place}: The simulator does not have {error}.") from None
    except PtxError as error:
        message = f"Compile error: {error}"
        raise kernel_error(launch, message, error.line or None, "compile_error") from None


class PtxKernel:
    """No kernel can harm the process that it runs in, since every address is checked."""

    def __init__(
        self,
        plan: Plan,
        launch: Launch,
        slots: dict[str, int],
        ptx: Ptx,
        variables: Variables,
        assembly: Assembly | None = None,
    ) -> None:
        self.launch, self.executed = launch, 0
        self._plan, self._slots, self._ptx = plan, slots, ptx
        with reading_ptx(launch):
            self._assembly = assembly = assembly or assemble(ptx)
        self.is_serial, self._assertion = assembly.is_serial, ""
        check_parameters(launch, ptx.text, ptx.entry)
        check_shared_memory(launch, gpu_of(plan), assembly.layout.static_shared_bytes)
        self._check_block()
        areas = assembly.layout.areas
        self._memory = {x: self._filled(x) for x in areas if x.space in ("param", "const")}
        module = hashlib.sha256(ptx.text.encode()).digest()
        for variable, area in assembly.layout.placed.items():
            if area.space == "global":
                key = module, variable.line, variable.name
                self._memory[area] = variables.setdefault(key, self._filled(area))
        first = sum(area.space == "global" for area in areas)
        self._addresses = {x: global_address(first + k) for k, x in enumerate(launch.accesses)}
        self._pass_arguments()

    def _check_block(self) -> None:
        directives, block = self._assembly.entry.directives, self.launch.block
        required = tuple([*directives.get(".reqntid", block), 1, 1][:3])
        most = math.prod(directives.get(".maxntid", block))
        if required != block:
            raise kernel_error(
                self.launch, f"It is compiled for a block of {required}, not {block}."
            )
        if math.prod(block) > most:
            message = (
                f"The block has {math.prod(block)} threads, but __launch_bounds__ allows {most}."
            )
            raise kernel_error(self.launch, message)
        if math.prod(directives.get(".reqnctapercluster", ())) > 1:
            raise UnsupportedError(f"{self.launch.name}: The simulator does not have clusters.")

    def _filled(self, area: Area) -> Array:
        memory, contents = aligned_array((area.size,), BYTE)[0], self._assembly.contents.get(area)
        memory[:] = 0
        memory[: len(contents or b"")] = np.frombuffer(contents or b"", BYTE)
        return memory

    def _pass_arguments(self) -> None:
        assembly, launch = self._assembly, self.launch
        passed = {}
        for parameter, argument in zip(assembly.entry.parameters, launch.arguments, strict=True):
            assert isinstance(parameter, Variable)
            passed[assembly.layout.placed[parameter]] = (
                argument.raw
                if isinstance(argument, Scalar)
                else self._addresses[argument.buffer].to_bytes(POINTER_BYTES, "little")
            )
        if assembly.dynamic_shared_size:
            passed[assembly.dynamic_shared_size] = launch.shared_bytes.to_bytes(4, "little")
        for area, value in passed.items():
            self._memory[area][:] = np.frombuffer(value, BYTE)

    @property
    def variables(self) -> Mapping[str, Array]:
        return {f"{x.address}": memory for x, memory in self._memory.items() if x.space == "global"}

    def __call__(self, table: Any) -> None:
        self.run(table)

    def run(self, table: Any, backwards: bool = False, seconds: float = math.inf) -> bool:
        """Says whether it ended within `seconds`. A run that has such a limit prints nothing."""
        regions = regions_of(self._plan, self.launch, lambda name: table[self._slots[name]])
        report, ended = self._run(regions, Conditions(timeout_seconds(), seconds, False, backwards))
        if report.fatal.message:
            raise KernelError(self.locate(report.fatal))
        # A GPU goes on with some value, and Triton counts on that in the lanes that a mask hides.
        if report.zero_division.message and code_of(self.launch).author != "loaded":
            raise KernelError(self.locate(report.zero_division))
        return ended

    def watch(self, table: Any, regions: Mapping[str, Region], conditions: Conditions) -> Report:
        return self._run(regions, conditions, prints=False)[0]

    def _run(
        self, regions: Mapping[str, Region], conditions: Conditions, prints: bool = True
    ) -> tuple[Report, bool]:
        console, kept = Console(), list[Array]()
        job = self._job(regions, conditions, console, kept)
        threads = 1 if self.is_serial else core_count()
        show = console.show if prints and conditions.seconds == math.inf else console.printed.clear
        report = run_launch(job, self.launch.name, threads, show, conditions.seconds)
        self._assertion, self.executed = console.assertion, job.executed
        return report, not job.cancelled

    def _job(
        self,
        regions: Mapping[str, Region],
        conditions: Conditions,
        console: Console,
        kept: list[Array],
    ) -> native.Launch:
        """`kept` gets the arrays that it points to."""
        assembly, launch = self._assembly, self.launch
        layout, rows, target = assembly.layout, assembly.rows, gpu_of(self._plan)

        def zeros(count: int) -> int | None:
            kept.append(np.zeros(count + 1, np.uint64))
            return int(kept[-1].ctypes.data) if conditions.tracing else None

        mappings = [self._mapping(area, zeros) for area in layout.areas]
        in_global = SPACES.index("global")
        mappings += [
            native.Mapping(self._addresses[x], in_global, 0, regions[x], True) for x in regions
        ]
        mappings = sorted(mappings, key=lambda x: x.base) or [native.Mapping()]
        arrays = assembly.ops, assembly.operands, assembly.tables, assembly.constants
        resident = target.threads_per_multiprocessor // math.prod(launch.block)
        is_loaded = code_of(launch).author == "loaded"
        return native.Launch(
            *(array.ctypes.data for array in arrays),
            mappings=(native.Mapping * len(mappings))(*mappings),
            mapping_count=len(mappings),
            call_host=native.CallHost(console),
            releases=zeros(min(SERIALS, math.prod(launch.grid))) if is_loaded else None,
            limit=conditions.limit,
            op_count=len(assembly.ops),
            entry=assembly.start,
            constant_rows=rows.constants,
            variable_rows=rows.variables,
            rows=rows.count,
            grid=tuple(launch.grid),
            block=tuple(launch.block),
            shared_bytes=layout.used["shared"] + launch.shared_bytes,
            local_bytes=layout.used["local"],
            stamp_shift=assembly.smallest_shared_access.bit_length() - 1,
            most_resident=target.multiprocessors * min(target.blocks_per_multiprocessor, resident),
            tracing=conditions.tracing,
            backwards=conditions.backwards,
            poisons=conditions.poisons,
        )

    def _mapping(self, area: Area, zeros: Callable[[int], int | None]) -> native.Mapping:
        is_dynamic = area is self._assembly.layout.dynamic_shared
        size = self.launch.shared_bytes if is_dynamic else area.size
        region = Region(None, size, area.item_bytes.bit_length() - 1, name=area.name.encode())
        if area in self._memory:
            region.start, region.read_only = self._memory[area].ctypes.data, area.space != "global"
            region.stamps = None if region.read_only else zeros(3 * size // area.item_bytes)
        base = window_of(area.space) + area.address
        return native.Mapping(base, SPACES.index(area.space), area.offset, region)

    def locate(self, fault: Fault) -> Finding:
        op = self._assembly.ops[fault.code - 1]
        line, inner_line = (int(op["line"]), int(op["inner_line"])) if fault.code else (0, 0)
        more = self._assertion if fault.kind == "failed_assert" else ""
        return finding_at(self.launch, fault, line, inner_line, more)

    def unset_variable(self, rerun: Rerun) -> Finding | None:
        """The optimiser takes an unset variable for whatever suits it, and leaves no trace. So the
        first blocks run again as compiled with -G. Even that folds a read that no assignment can
        precede, but the compiler warns of those."""
        launch, code = self.launch, code_of(self.launch)
        if not launch.is_users or len(self._assembly.ops) > DEBUGGED_OPS:
            return None
        debugged = replace(launch, code=replace(code, flags=(*code.flags, "-G")))
        try:
            ptx = ptx_of(debugged, gpu_of(self._plan).architecture)
            build = functools.partial(PtxKernel, self._plan, debugged, self._slots, ptx)
            kernel = build({})
        except FusescopeError:  # the kernel as it really is has been checked
            return None
        if ptx == self._ptx:  # its source is PTX or Triton
            return None
        for line, name in _UNSET.findall(ptx.log):
            if int(line) in kernel._assembly.ops["inner_line"]:
                return suspected_variable(launch) or unset_variable(launch, name, int(line))
        fault = rerun(kernel, tracing=True, seconds=DEBUGGED_SECONDS)[0].unset_variable
        reruns = (rerun(build({}), poisons=each) for each in other_poisons("unset_variable"))
        if fault.message and any(
            differs and report.fatal.kind != "hang" for report, differs in reruns
        ):
            return suspected_variable(launch) or kernel.locate(fault)
        return None
