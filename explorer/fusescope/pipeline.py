"""The whole compiler on one page: a graph and options in, a launch plan out."""

import difflib
import gc
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from fusescope.codegen.identifiers import identifier
from fusescope.codegen.variants import Generator
from fusescope.codegen.writer import Memory
from fusescope.errors import OptionError
from fusescope.fusion.decisions import Decision, decisions
from fusescope.fusion.grouping import Unproven, fuse
from fusescope.fusion.in_place import still_needed, without_copies
from fusescope.ir.graph import Graph
from fusescope.ir.naming import Names
from fusescope.ir.resizing import at_sizes, strongest
from fusescope.ir.sizes import Guards, SizeGuard, evaluated, named, recording
from fusescope.options import Options
from fusescope.passes import PASSES
from fusescope.plan import Plan
from fusescope.plan.general import GeneralPlan
from fusescope.plan.memory_planning import allocate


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

    @property
    def retyped(self) -> Graph:
        """The imported graph under the `dtype` option, before any pass that optimises it."""
        return dict(self.passes)["retype"]

    @cached_property
    def graph(self) -> Graph:
        return at_sizes(self.named_passes[-1].graph, self.sizes)

    @cached_property
    def decisions(self) -> tuple[Decision, ...]:
        return evaluated(self.named_decisions, self.sizes) if self.sizes else self.named_decisions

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
    """`sizes` are those of the call, for a graph that has run-time ones."""
    with recording(Guards(place=lambda: "the compiler relies on it")) as guards:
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
        generator = Generator(graph, options, memory, still_needed(graph, groups))
        variants = [generator.variants(*pair) for pair in zip(names, groups, strict=True)]

    every = [variant.launch for each in variants for variant in each]
    launches, buffers, workspace_bytes = allocate(graph, every, memory.status, successors)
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
    explained = tuple(decisions(graph, fusion))
    if sizes is None:
        return Compilation(options, tuple(passes), explained, plan.with_copies_counted())
    general = GeneralPlan.of(plan, variants, strongest([*graph.guards, *guards]))
    return Compilation(options, tuple(passes), explained, general, sizes)


def compile_for_sizes(graph: Graph, options: Options, sizes: Mapping[str, int]) -> Compilation:
    """For all that pass its guards. If these would not, or a proof fails, the guards fix them."""
    with suppress(Unproven):
        if compilation := compile_graph(graph, options, sizes).at(sizes):
            return compilation
    why = "the kernels could not be shown to be right at other sizes"
    fixed = tuple(SizeGuard(named(name, size), "==", size, why) for name, size in sizes.items())
    return compile_graph(replace(at_sizes(graph, sizes), guards=fixed), options, sizes)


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
