"""Profiles the launches of a plan, each distinct one once."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from fusescope.build import Build
from fusescope.errors import FusescopeError, KernelError, MissingToolError, OptionError
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import FLOAT64
from fusescope.plan import BufferArgument, Launch, Plan
from fusescope.runtime.compilers.compiled import Compiled
from fusescope.runtime.compilers.inspection import inspect
from fusescope.runtime.compilers.ptx import Ptx, compile_for_gpu, ptx_of
from fusescope.runtime.compilers.sass import sass_of
from fusescope.runtime.compilers.toolchain import find_compiler
from fusescope.runtime.faults import check_launch, check_parameters, kernel_error
from fusescope.runtime.progress import compile_all
from fusescope.simulator.ptx.assembler import lower
from fusescope.simulator.ptx.counting import CountingKernel, Values
from fusescope.simulator.ptx.kernels import reading_ptx
from fusescope.simulator.ptx.native import interpreter
from fusescope.simulator.ptx.slicing import Slicer, kind_of
from fusescope.simulator.runners import kernel_of
from fusescope.timing.profiler.advice import Advice, advice_for
from fusescope.timing.profiler.limiters import (
    Limiters,
    estimate_ms,
    limiters_at_peak,
    limiters_of,
    limiters_of_library,
    spread_of,
)
from fusescope.timing.profiler.residence import Residence
from fusescope.timing.profiler.sampling import Counted, Effort, count_launch
from fusescope.timing.profiler.values import Data
from fusescope.timing.profiler.work import Listing, Work, total_of, work_of
from fusescope.verify.progress import Reporter, reporting

Poll = Callable[[], object]

REMEMBERED = 512
LIBRARY = "A library call has no source to count. It is estimated at a fixed share of the peak."
LOWER_BOUND = "Nothing was counted, so this is the roofline, a lower bound. {}"
DRAWN = "Its addresses or branches depend on {}, whose values were drawn from a fixed seed."


class Request(NamedTuple):
    """The most wasteful request that one load, store or atomic made."""

    line: int
    opcode: str  # of the PTX
    kind: Literal["load", "store", "atomic"]
    space: Literal["global", "shared"]
    memory: int | str  # the position of a buffer among the launch's arguments, or a variable's name
    size: int  # the bytes of each lane
    offsets: tuple[int | None, ...]  # each lane's first byte in that memory; None if it is inactive
    cost: int  # sectors or wavefronts
    ideal: int


@dataclass(frozen=True, eq=False)
class LaunchProfile:
    """Launches that do the same share one, so it has none of their names."""

    basis: Literal["counted", "library", "lower_bound"]
    limiters: Limiters
    lines: Mapping[int, Work] = field(default_factory=dict)
    advice: Sequence[Advice] = ()
    requests: Sequence[Request] = ()
    occupancy: float = math.nan
    is_sampled: bool = False
    note: str = ""

    @functools.cached_property
    def total(self) -> Work:
        return total_of(self.lines.values())

    @property
    def estimated_ms(self) -> float:
        return estimate_ms(self.limiters)

    @property
    def limiter(self) -> str:
        """Latency includes a block's time in its busiest unit, so a near tie is that unit's."""
        times = self.limiters
        return max(times, key=lambda name: times[name] * (0.95 if name == "latency" else 1))


Remembered = dict[Hashable, tuple[LaunchProfile, frozenset[int]]]
"""Profiles, each with the arguments whose values it needed."""

_profiles: Remembered = {}  # those for which all such values were drawn


def data_of(build: Build) -> Data:
    if not build.plan.target.is_gpu:
        raise OptionError(
            'A profile is of a GPU. Choose one, as in program.with_options(target="h100").'
        )
    inputs = dict(zip(build.plan.inputs, build.capture.inputs(build.call), strict=True))
    return Data(build.plan, build.compilation.graph, inputs)


def profiles_of(
    data: Data,
    launches: Sequence[Launch] | None = None,
    sample: bool = True,
    forgiving: bool = True,
    progress: Reporter | None = None,
) -> list[LaunchProfile]:
    """Of these launches of the plan, or all. If `forgiving`, a kernel that does not compile or that
    faults gets a lower bound and a note, as every kernel does where a compiler is missing."""
    plan, found, own = data.plan, list[LaunchProfile](), Remembered()
    launches = plan.launches if launches is None else launches
    keys = {launch: _key(data, launch, sample) for launch in launches if launch.code}
    compile_ahead([(plan, launch) for launch, key in keys.items() if key not in _profiles])
    with reporting(progress, "Profiling") as report:
        for launch in launches:
            poll = functools.partial(report, len(found), len(launches), f"Profiling {launch.name}")
            poll()
            try:
                found.append(_profile(data, launch, keys.get(launch), sample, poll, own))
            except FusescopeError as error:
                if not forgiving and not isinstance(error, MissingToolError):
                    raise
                note = LOWER_BOUND.format(str(error).partition("\n")[0])
                found.append(
                    LaunchProfile("lower_bound", limiters_at_peak(plan, launch), note=note)
                )
    return found


def compile_ahead(launches: Sequence[tuple[Plan, Launch]]) -> None:
    """Fills the cache on all cores. Whatever fails is reported when its turn comes."""

    def disassemble(plan: Plan, launch: Launch) -> None:
        sass_of(compile_for_gpu(launch, plan.target.architecture), plan.target.architecture, "")

    def attempt(job: Callable[[], object]) -> None:
        with suppress(FusescopeError):
            job()

    distinct = {kernel_of(job[1]): functools.partial(disassemble, *job) for job in launches[::-1]}
    # The simulator's own build is the longest job, and is worth it only beside several compiles.
    jobs: list[Callable[[], object]] = [*distinct.values()]
    compile_all(attempt, [interpreter, *jobs] if len(jobs) > 2 else jobs)


def _key(data: Data, launch: Launch, sample: bool) -> Hashable:
    numbers: dict[str, int] = {}

    def described(argument: BufferArgument | Scalar) -> Hashable:
        if isinstance(argument, Scalar):
            return argument.raw
        name, buffer = argument.buffer, data.plan.buffers[argument.buffer]
        number = numbers.setdefault(name, len(numbers))
        return number, buffer.nbytes, buffer.dtype, argument.access, data.limits.get(name)

    geometry = launch.grid, launch.block, launch.shared_bytes
    return kernel_of(launch), geometry, *map(described, launch.arguments), data.plan.target, sample


def _profile(
    data: Data, launch: Launch, key: Hashable, sample: bool, poll: Poll, own: Remembered
) -> LaunchProfile:
    """`own` has the profiles that depend on this plan's values."""
    plan = data.plan
    if launch.code is None:
        return LaunchProfile("library", limiters_of_library(plan, launch), note=LIBRARY)
    profile, reads = _profiles.get(key, (None, frozenset()))
    if profile is None:
        reads = _listing(plan, launch)[1].whole.reads
    arguments = [launch.arguments[k] for k in sorted(reads)]
    names = dict.fromkeys(x.buffer for x in arguments if isinstance(x, BufferArgument))
    origins = [data.origin(launch, name) for name in names]
    doubtful = [each.name for each in origins if each.is_doubtful]
    note, remembered = DRAWN.format(", ".join(doubtful)) if doubtful else "", _profiles
    if known := tuple((k, x) for k, x in enumerate(origins) if x.writers is not None):
        remembered, key = own, (key, known)
        profile = own.get(key, (None,))[0]
    if profile is None:
        effort: Effort = (
            "all" if not sample else "more" if known and launch.is_handwritten else "least"
        )
        try:
            profile = _counted(
                plan, launch, {x.name: data.values(x) for x in origins}, effort, poll
            )
        except KernelError as error:
            if not note:
                raise
            finding = error.args[0]
            message = f"{finding.message} {note} Pass real arrays, if it needs particular values."
            raise KernelError(replace(finding, message=message)) from None
        remembered[key] = profile, reads
        for old in [*remembered][:-REMEMBERED]:
            remembered.pop(old, None)
    return replace(profile, note=note) if note else profile


def _listing(plan: Plan, launch: Launch) -> tuple[Ptx, Listing]:
    check_launch(launch)
    architecture = plan.target.architecture
    compiled, ptx = compile_for_gpu(launch, architecture), ptx_of(launch, architecture)
    check_parameters(launch, ptx.text, ptx.entry)
    find_compiler()
    pointers = tuple(k for k, x in enumerate(launch.arguments) if isinstance(x, BufferArgument))
    with reading_ptx(launch):
        return ptx, _read(ptx, compiled, architecture, pointers)


@functools.lru_cache(maxsize=16)
def _read(ptx: Ptx, compiled: Compiled, architecture: int, pointers: tuple[int, ...]) -> Listing:
    sass = sass_of(compiled, architecture, ptx.text)
    slicer = Slicer(lowered := lower(ptx), pointers)
    branching = {each.ptx_line for each in sass if each.name in ("BRA", "BRX", "EXIT")}
    return Listing(lowered, slicer, slicer.whole(branching), sass)


def _counted(
    plan: Plan, launch: Launch, values: Mapping[str, Values], effort: Effort, poll: Poll
) -> LaunchProfile:
    (ptx, listing), inspection = _listing(plan, launch), inspect(launch, plan.target)
    kernel = CountingKernel(plan, launch, ptx, listing.whole, values, poll)
    resources = inspection.registers, inspection.shared_bytes, inspection.local_bytes
    residence = Residence(plan.target, math.prod(launch.grid), math.prod(launch.block), *resources)
    if not residence.fitting:
        resource = min(residence.room, key=residence.room.__getitem__)
        raise kernel_error(launch, f"A multiprocessor has too little {resource} for one block.")

    def for_waves() -> CountingKernel:
        return CountingKernel(plan, launch, ptx, listing.of_global_memory, values, poll)

    counted = count_launch(kernel, for_waves, residence, listing.prepare, effort)
    lines = work_of(listing, counted, residence)
    spread = spread_of(residence, counted.busiest_warps, counted.longest_warp, counted.instructions)
    has_float64 = any(plan.buffers[name].dtype == FLOAT64 for name in launch.accesses)
    return LaunchProfile(
        "counted",
        limiters_of(total_of(lines.values()), residence, spread),
        lines,
        advice_for(lines, residence, spread, has_float64),
        list(_requests(kernel, listing, counted)),
        residence.occupancy,
        counted.is_sampled,
    )


def _requests(kernel: CountingKernel, listing: Listing, counted: Counted) -> Iterator[Request]:
    """Of the copies that unrolling makes of an access, the worst stands for all."""
    worst: dict[Hashable, Request] = {}
    buffers = [getattr(each, "buffer", None) for each in kernel.launch.arguments]
    for op, site in zip(listing.whole.ops, counted.sites, strict=True):
        lanes, addresses = int(site["lanes"]), site["addresses"].tolist()
        if not lanes:
            continue
        place = kernel.place_of(addresses[lanes.bit_length() - 1])
        request = Request(
            listing.source_lines[op.instruction.line],
            op.instruction.opcode,
            kind_of(op),
            place.space,
            buffers.index(place.buffer) if place.buffer else place.variable,
            int(site["size"]),
            tuple(x - place.start if lanes >> k & 1 else None for k, x in enumerate(addresses)),
            int(site["count"]),
            int(site["ideal"]),
        )
        is_gone = listing.is_merged_away(op)
        other = worst.get(key := request[:6], request)
        if not is_gone and (other is request or request.cost > other.cost):
            worst[key] = request
    yield from worst.values()
