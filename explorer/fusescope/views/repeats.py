"""What repeats in a program: the launches of one kernel, and the ops in the same place in each."""

import re
from collections.abc import Hashable, Iterable

from fusescope.build import Build
from fusescope.ir.graph import Graph
from fusescope.plan import Launch, Plan
from fusescope.plan.titles import distinct_key

Place = tuple[int, int, str]
"""Of an op: the first launch of its kernel, its position among that kernel's ops, and its op."""


def alike(plan: Plan) -> list[list[int]]:
    """The positions of the launches of each distinct kernel. Another grid makes another kernel,
    since it has another profile and could not share an edit's grid."""
    return _grouped((_kernel(plan, x), x.grid, x.block, x.shared_bytes) for x in plan.launches)


def siblings(build: Build, kernel: str) -> list[str]:
    """The names of all the launches that the compiler gave this kernel, edited since or not."""
    plan = build.compilation.plan
    position = plan.launches.index(build.generated(kernel))
    return next([plan.launches[k].name for k in each] for each in alike(plan) if position in each)


def renamed(source: str, old: str, new: str) -> str:
    """A kernel's text for another of its launches. Parameters go by position, so they can stay."""
    return re.sub(rf"\b{re.escape(old)}\b", new, source)


def places(graph: Graph, plan: Plan) -> dict[str, Place]:
    """An op that two kernels compute has its place in the first."""
    firsts = {k: each[0] for each in alike(plan) for k in each}
    found: dict[str, Place] = {}
    for k, launch in enumerate(plan.launches):
        ops = (graph[name] for name in launch.nodes if graph[name].computes)
        for position, node in enumerate(ops):
            found.setdefault(node.name, (firsts[k], position, node.op))
    return found


def counterparts(build: Build, name: str) -> list[str]:
    """An op, and those in its place in the other launches of its kernel."""
    found = places(build.compilation.graph, build.compilation.plan)
    return [each for each, place in found.items() if place == found.get(name)] or [name]


def _kernel(plan: Plan, launch: Launch) -> Hashable:
    if launch.edited and not launch.loaded:
        sizes = (plan.buffers[each.buffer].nbytes for each in launch.pointers)
        return renamed(str(launch.source), launch.name, "kernel"), *sizes
    return distinct_key(plan, launch)


def _grouped(keys: Iterable[Hashable]) -> list[list[int]]:
    found: dict[Hashable, list[int]] = {}
    for position, key in enumerate(keys):
        found.setdefault(key, []).append(position)
    return list(found.values())
