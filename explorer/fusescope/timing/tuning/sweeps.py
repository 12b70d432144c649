"""Writes each distinct kernel under each schedule to try, in a small program of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fusescope import schedule
from fusescope.build import Build
from fusescope.errors import LimitError, OptionError
from fusescope.ir.graph import Graph
from fusescope.options import Options
from fusescope.pipeline import compile_graph
from fusescope.plan import Launch, Plan, portable
from fusescope.timing.trials import fingerprint
from fusescope.timing.tuning.rows import Settings
from fusescope.verify.subprograms import options_for_part, part_of


class Entry(NamedTuple):
    settings: Settings
    plan: Plan
    launch: Launch  # the kernel that is tuned, among the plan's launches
    is_default: bool  # whether the compiler would choose these settings unasked


@dataclass(frozen=True)
class Sweep:
    """A small program that holds one kernel, and its plan under each schedule to try."""

    kernel: str
    twins: Sequence[str]  # the later launches of the same kernel
    graph: Graph
    entries: Sequence[Entry]  # the schedule in place first

    @property
    def is_alone(self) -> bool:
        return len(self.entries[0].plan.launches) == 1


def sweeps_of(build: Build, poll: Callable[[], object]) -> list[Sweep]:
    """For each generated kernel that has more than one schedule."""
    alike: dict[str, list[Launch]] = {}
    for launch in build.plan.launches:
        if launch.source and not launch.is_handwritten:
            key = fingerprint(replace(build.plan, launches=(launch,)))
            alike.setdefault(key, []).append(launch)
    sweeps = (_sweep(build, launches, poll) for launches in alike.values())
    return [sweep for sweep in sweeps if len(sweep.entries) > 1]


def _sweep(build: Build, launches: Sequence[Launch], poll: Callable[[], object]) -> Sweep:
    launch, *twins = launches
    graph, options, name = _smallest_program_with(build, launch)
    entries: dict[str, Entry] = {}
    for settings in [dict(launch.schedule), {}, *schedule.candidates(launch.kind, options.target)]:
        poll()
        try:
            plan = compile_graph(graph, _scheduled(options, {name: settings})).plan
        except (OptionError, LimitError):
            continue
        place = [each.name for each in plan.launches].index(name)
        written, plan = dict(plan.launches[place].schedule), portable(plan)
        entry = Entry(written, plan, plan.launches[place], is_default=not settings)
        entries.setdefault(fingerprint(plan), entry)
    return Sweep(launch.name, [each.name for each in twins], graph, list(entries.values()))


def _smallest_program_with(build: Build, launch: Launch) -> tuple[Graph, Options, str]:
    """The smallest graph that compiles to this kernel, its options, and the kernel's name in it."""
    if (part := part_of(build.compilation, launch)) is not None:
        options = options_for_part(build.options)
        launches = compile_graph(part, options).plan.launches
        if [(each.kind, each.nodes) for each in launches] == [(launch.kind, launch.nodes)]:
            return part, options, launches[0].name
    return build.compilation.retyped, build.options, launch.name


def _scheduled(options: Options, settings: Mapping[str, Settings]) -> Options:
    return options.changed({"schedule": {**options.schedule, **settings}})
