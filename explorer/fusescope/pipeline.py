"""The whole compiler on one page: a graph and options in, a launch plan out."""

import difflib
import gc
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from fusescope.codegen.calls import library_call, written_call
from fusescope.codegen.identifiers import identifier
from fusescope.codegen.launches import generated_launch
from fusescope.codegen.writer import Memory
from fusescope.errors import OptionError
from fusescope.fusion.dataflow import dataflow
from fusescope.fusion.decisions import Decision, decisions
from fusescope.fusion.group import Group
from fusescope.fusion.grouping import fuse
from fusescope.fusion.in_place import overwritten, still_needed, without_copies
from fusescope.fusion.online import with_online_sums
from fusescope.ir.graph import Graph
from fusescope.ir.naming import Names
from fusescope.ir.resizing import at_sizes
from fusescope.ir.sizes import evaluated
from fusescope.options import Options
from fusescope.passes import PASSES
from fusescope.plan import Launch, Plan
from fusescope.plan.general import GeneralPlan
from fusescope.plan.memory_planning import allocate
from fusescope.schedule import schedule


class Pass(NamedTuple):
    """A pass's name, and the graph after it."""

    name: str
    graph: Graph


@dataclass(frozen=True, eq=False)
class Compilation:
    """With run-time sizes it holds the named graphs and the plan for all sizes. `passes`, `graph`,
    `decisions` and `plan` are always at `sizes`, so that most readers need not know."""

    options: Options
    named_passes: tuple[Pass, ...]
    named_decisions: tuple[Decision, ...]
    general: "Plan | GeneralPlan"
    sizes: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        distinct = {id(graph): graph for _, graph in self.named_passes}
        graphs = {key: at_sizes(graph, self.sizes) for key, graph in distinct.items()}
        return tuple(Pass(name, graphs[id(graph)]) for name, graph in self.named_passes)

    @cached_property
    def graph(self) -> Graph:
        return at_sizes(self.named_passes[-1].graph, self.sizes)

    @cached_property
    def decisions(self) -> tuple[Decision, ...]:
        return evaluated(self.named_decisions, self.sizes) if self.sizes else self.named_decisions  # type: ignore[no-any-return]

    @cached_property
    def plan(self) -> Plan:
        return self.general if isinstance(self.general, Plan) else self.general.at(self.sizes)

    def at(self, sizes: Mapping[str, int]) -> "Compilation | None":
        """None if these sizes fail a guard."""
        serves = isinstance(self.general, GeneralPlan) and self.general.failed(sizes) is None
        return replace(self, sizes=sizes) if serves else None


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Python's collector would walk the growing graphs again and again, and free almost nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def compile_graph(
    graph: Graph, options: Options, sizes: Mapping[str, int] | None = None
) -> Compilation:
    passes = [Pass("imported", _with_cuts(graph, options))]
    for name, rewrite in PASSES.items():
        passes.append(Pass(name, _with_cuts(rewrite(passes[-1].graph, options), options)))
    _refuse_unknown("cuts", "node", options.cuts, {n for p in passes for n in p.graph.by_name})
    graph = passes[-1].graph

    fusion = fuse(graph, options)
    groups, successors = without_copies(graph, fusion.groups)
    names = [f"{identifier(graph.name)}_{k}" for k in range(len(groups))]
    _refuse_unknown("schedule", "kernel", options.schedule, names)

    bases = {node.updates: node.name for node in graph.nodes if node.updates}
    memory = Memory(Names(graph.by_name).fresh("status"), bases, successors)
    late, pairs = still_needed(graph, groups), zip(names, groups, strict=True)
    launches = [_launch(name, group, options, memory, late) for name, group in pairs]

    launches, buffers, workspace_bytes = allocate(graph, launches, memory.status, successors)
    plan = Plan(
        name=graph.name,
        target=options.target,
        buffers=buffers,
        inputs=graph.inputs,
        outputs=graph.outputs,
        launches=tuple(launches),
        workspace_bytes=workspace_bytes,
        index_errors=memory.index_errors,
    )
    return Compilation(
        options, tuple(passes), tuple(decisions(graph, fusion)), plan.with_copies_counted()
    )


def _launch(name: str, group: Group, options: Options, memory: Memory, late: set[str]) -> Launch:
    if launch := library_call(name, group, options) or written_call(name, group, options):
        if options.schedule.get(name):
            raise OptionError(f"{name} is a {launch.kind} kernel, which has no schedule to change.")
        return launch
    flow = dataflow(group)
    chosen = schedule(flow, options, name)
    if chosen.rereads and (online := with_online_sums(group, options.fast)):
        flow, chosen = online, schedule(online, options, name)
    return generated_launch(name, flow, chosen, options, memory, dict(overwritten(flow, late)))


def _with_cuts(graph: Graph, options: Options) -> Graph:
    """A cut may name a node that only a pass brings into being."""
    new = {name for name in options.cuts if name in graph.by_name} - graph.cuts
    return replace(graph, cuts=graph.cuts | new) if new else graph


def _refuse_unknown(option: str, noun: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(str(name), sorted(known)[:2000], n=5, cutoff=0)
            raise OptionError(
                f"{option} names {name!r}, but the program has no such {noun}. "
                f"The nearest are: {', '.join(nearest) or 'none'}."
            )
