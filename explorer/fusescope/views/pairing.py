"""Which of one program's distinct kernels do the work of which of another's."""

import math
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from fusescope.build import Build
from fusescope.plan import Launch
from fusescope.plan.titles import module_of, title_of
from fusescope.timing.profiler.tables import _distinct

LEAST_LIKENESS = 0.25
LEAST_CONTAINED = 0.5


@dataclass(frozen=True, eq=False)
class Distinct:
    """A kernel with all its launches, and their positions in the plan."""

    launches: Sequence[Launch]
    positions: Sequence[int]
    title: str
    module: str
    nodes: Set[str]  # those that compute
    traits: Set[Hashable]  # what it does, in terms that hold for any program

    @property
    def digest(self) -> str | None:
        return code.digest if (code := self.launches[0].code) else None


class Pair(NamedTuple):
    """Positions among each side's distinct kernels. The first two are the most alike."""

    a: list[int]
    b: list[int]


def distinct_kernels(build: Build) -> list[Distinct]:
    graph, plan = build.compilation.graph, build.plan
    positions = {launch: k for k, launch in enumerate(plan.launches)}
    kernels = []
    for launches in _distinct(build):
        first, module = launches[0], module_of(graph, launches)
        ops = [graph[name] for name in first.nodes if graph[name].computes and not first.loaded]
        traits: set[Hashable] = {("op", node.op) for node in ops}
        traits |= {("op", node.op, node.size) for node in ops}
        traits |= {("module", each) for each in module.split(", ") if each}
        traits |= {
            (access == "read", math.prod(plan.buffers[name].shape))
            for name, access in first.accesses.items()
        }
        nodes = {name for each in launches for name in each.nodes if graph[name].computes}
        places = [positions[each] for each in launches]
        kernels.append(Distinct(launches, places, title_of(graph, first), module, nodes, traits))
    return kernels


def are_related(a: Build, b: Build) -> bool:
    """Whether a node's name means the same in both, as under other options or another target."""
    first, second = ([(x.name, x.op) for x in each.capture.graph.nodes] for each in (a, b))
    return first == second


def pairs_of(a: Sequence[Distinct], b: Sequence[Distinct], related: bool) -> list[Pair]:
    """Each kernel is in one pair, so the pairs' figures add up to the programs'.

    The most alike are paired first. One that is left joins the kernel that has most of its work,
    as the parts of a fused kernel do, or else stands alone.
    """

    def likeness(x: Distinct, y: Distinct) -> float:
        own = _overlap(x.traits, y.traits) + (x.digest is not None and x.digest == y.digest)
        if related:  # a pass may have replaced all of a kernel's nodes
            shared = _overlap(x.nodes, y.nodes)
            return 2 + shared + own / 4 if shared else own / 2
        return own + (len(x.launches) == len(y.launches)) / 100

    def contained(x: Distinct, y: Distinct) -> float:
        if related and (shared := len(x.nodes & y.nodes)):
            return 1 + shared / len(x.nodes)
        return len(x.traits & y.traits) / max(len(x.traits), 1)

    ranked = sorted(
        (-likeness(x, y), abs(i / len(a) - j / len(b)), i, j)
        for i, x in enumerate(a)
        for j, y in enumerate(b)
    )
    is_whole = min(len(a), len(b)) == 1  # one kernel does all that the other program does
    pairs: list[Pair] = []
    homes: tuple[dict[int, Pair], dict[int, Pair]] = {}, {}
    for score, _, i, j in ranked:
        if i not in homes[0] and j not in homes[1] and (is_whole or -score >= LEAST_LIKENESS):
            # A part of a kernel that is paired already belongs there, not with a stranger.
            if related and -score < 2 and _has_a_home(a[i], b) | _has_a_home(b[j], a):
                continue
            pairs.append(Pair([i], [j]))
            homes[0][i] = homes[1][j] = pairs[-1]
    for side, (own, other) in enumerate([(a, b), (b, a)]):
        for k, kernel in enumerate(own):
            if k in homes[side]:
                continue
            shares = {j: contained(kernel, other[j]) for j in homes[1 - side]}
            best = max(shares, key=shares.__getitem__, default=None)
            if best is not None and (is_whole or shares[best] >= LEAST_CONTAINED):
                homes[1 - side][best][side].append(k)
            else:
                pairs.append(Pair([], [k]) if side else Pair([k], []))
    return sorted(pairs, key=lambda pair: pair.a[0] / len(a) if pair.a else pair.b[0] / len(b))


def _has_a_home(kernel: Distinct, others: Sequence[Distinct]) -> bool:
    return any(not kernel.nodes.isdisjoint(each.nodes) for each in others)


def _overlap(x: Set[Hashable], y: Set[Hashable]) -> float:
    return len(x & y) / max(len(x | y), 1)
