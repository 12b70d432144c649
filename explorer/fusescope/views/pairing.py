"""Which of one program's distinct kernels do the work of which of another's."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from fusescope.build import Build
from fusescope.plan import Launch
from fusescope.plan.titles import module_of, title_of
from fusescope.views import repeats

LEAST_LIKENESS = 0.25
LEAST_CONTAINED = 0.5

Share = dict[int, list[int]]
"""Positions in the plan, by that of their distinct kernel."""
Place = tuple[int, int]
"""A side, and a position in its plan."""


@dataclass(frozen=True, eq=False)
class Distinct:
    """A kernel with all its launches, and their positions in the plan."""

    launches: Sequence[Launch]
    positions: Sequence[int]
    title: str
    module: str
    traits: Set[Hashable]  # what it does, in terms that hold for any program

    @property
    def digest(self) -> str | None:
        return code.digest if (code := self.launches[0].code) else None


class Pair(NamedTuple):
    """Launches of both programs that do the same work. The first kernels are the most alike."""

    a: Share
    b: Share


Kernels = Sequence[Sequence[Distinct]]


def distinct_kernels(build: Build) -> list[Distinct]:
    graph, plan = build.compilation.graph, build.plan
    kernels = []
    for places in repeats.alike(plan):
        launches = [plan.launches[k] for k in places]
        first, module = launches[0], module_of(graph, launches)
        ops = [graph[name] for name in first.nodes if graph[name].computes and not first.loaded]
        traits: set[Hashable] = {("op", node.op) for node in ops}
        traits |= {("op", node.op, node.size) for node in ops}
        traits |= {("module", each) for each in module.split(", ") if each}
        traits |= {
            (access == "read", math.prod(plan.buffers[name].shape))
            for name, access in first.accesses.items()
        }
        kernels.append(Distinct(launches, places, title_of(graph, first), module, traits))
    return kernels


def pairs_of(builds: Sequence[Build], kernels: Kernels) -> list[Pair]:
    """Each launch is in one pair, so the pairs' figures add up to the programs'."""
    first, second = ([(x.name, x.op) for x in each.capture.graph.nodes] for each in builds)
    pairs = _by_ops(builds, kernels) if first == second else _by_likeness(kernels)
    counts = [len(each.plan.launches) for each in builds]

    def start(pair: Pair) -> float:
        return min(min(x) / n for own, n in zip(pair, counts, strict=True) for x in own.values())

    return sorted((_most_alike_first(pair, kernels) for pair in pairs), key=start)


def _by_ops(builds: Sequence[Build], kernels: Kernels) -> list[Pair]:
    """One graph under two sets of options: a launch goes with the one that has most of its ops.

    The groups that this makes are then joined where they have the same kernels, as layers do.
    """
    groups = {
        (side, k): [(side, k)]
        for side, build in enumerate(builds)
        for k in range(len(build.plan.launches))
    }

    def join(x: Place, y: Place) -> None:
        if (own := groups[x]) is not (other := groups[y]):
            other += own
            groups.update(dict.fromkeys(own, other))

    ops = list(map(_ops_of_launches, builds))
    for side, build in enumerate(builds):
        homes = defaultdict(list)
        for k, own in enumerate(ops[1 - side]):
            for op in own:
                homes[op].append(k)
        strays = []
        for k, own in enumerate(ops[side]):
            if shared := Counter(home for op in own for home in homes[op]):
                ranks = ((n, -len(ops[1 - side][home]), -home) for home, n in shared.items())
                join((side, k), (1 - side, -max(ranks)[2]))
            else:
                strays.append(k)
        for k, companion in _companions(build, strays):
            join((side, k), (side, companion))

    owners = [{k: n for n, each in enumerate(own) for k in each.positions} for own in kernels]
    pairs: dict[Hashable, Pair] = {}
    for group in {id(each): each for each in groups.values()}.values():
        pair = pairs.setdefault(frozenset((s, owners[s][k]) for s, k in group), Pair({}, {}))
        for side, k in sorted(group):
            pair[side].setdefault(owners[side][k], []).append(k)
    return list(pairs.values())


def _ops_of_launches(build: Build) -> list[set[str]]:
    """By names in the captured graph. A node that a pass made stands for the op that it is of."""
    captured, graph = build.capture.graph, build.compilation.graph
    last = {node.origin.call: node.name for node in captured.nodes}
    found = []
    for launch in build.plan.launches:
        nodes = [graph[name] for name in launch.nodes]
        found.append(
            {
                node.name
                if node.name in captured.by_name
                else last.get(node.origin.call, node.name)
                for node in [each for each in nodes if each.computes] or nodes
            }
        )
    return found


def _companions(build: Build, strays: Sequence[int]) -> Iterable[tuple[int, int]]:
    """For launches whose ops a pass rewrote in the other program. A matmul may have been joined
    with one of the same input, and any other op goes with the first launch to read its result."""
    launches, alone = build.plan.launches, set(strays)
    readers = defaultdict(list)
    for k, launch in enumerate(launches):
        for name in (name for name, access in launch.accesses.items() if access != "write"):
            readers[name].append(k)
    for k in strays:
        launch, siblings, followers = launches[k], list[int](), list[int]()
        for name, access in launch.accesses.items():
            if access != "read":
                followers += [j for j in readers[name] if j > k]
            elif launch.kind in ("matmul", "library"):
                alike = (j for j in readers[name] if launches[j].kind == launch.kind)
                siblings += [j for j in alike if j not in alone]
        if siblings or followers:
            yield k, min(siblings or followers)


def _by_likeness(kernels: Kernels) -> list[Pair]:
    """The most alike are paired first. One that is left joins the kernel that has most of its
    work, as the parts of a fused kernel do, or else stands alone."""
    a, b = kernels
    ranked = sorted(
        (-_likeness(x, y), abs(i / len(a) - j / len(b)), i, j)
        for i, x in enumerate(a)
        for j, y in enumerate(b)
    )
    is_whole = min(len(a), len(b)) == 1  # one kernel does all that the other program does
    pairs: list[Pair] = []
    homes: tuple[dict[int, Pair], dict[int, Pair]] = {}, {}
    for score, _, i, j in ranked:
        if i not in homes[0] and j not in homes[1] and (is_whole or -score >= LEAST_LIKENESS):
            pairs.append(Pair({i: [*a[i].positions]}, {j: [*b[j].positions]}))
            homes[0][i] = homes[1][j] = pairs[-1]
    for side, (own, other) in enumerate([(a, b), (b, a)]):
        for k in sorted(set(range(len(own))) - homes[side].keys()):
            traits = own[k].traits
            shares = {j: len(traits & other[j].traits) for j in homes[1 - side]}
            best = max(shares, key=shares.__getitem__, default=None)
            if best is not None and (is_whole or shares[best] >= LEAST_CONTAINED * len(traits)):
                home = homes[1 - side][best]
            else:
                pairs.append(home := Pair({}, {}))
            home[side][k] = [*own[k].positions]
    return pairs


def _likeness(x: Distinct, y: Distinct) -> float:
    shared = len(x.traits & y.traits) / max(len(x.traits | y.traits), 1)
    is_same = x.digest is not None and x.digest == y.digest
    return shared + is_same + (len(x.launches) == len(y.launches)) / 100


def _most_alike_first(pair: Pair, kernels: Kernels) -> Pair:
    """A matmul is more telling than the small ops around it."""

    def rank(choice: tuple[int, int]) -> tuple[bool, float]:
        x, y = kernels[0][choice[0]], kernels[1][choice[1]]
        return ("op", "matmul") in x.traits & y.traits, _likeness(x, y)

    if not pair.a or not pair.b:
        return pair
    i, j = max(((i, j) for i in pair.a for j in pair.b), key=rank)
    return Pair({i: pair.a[i]} | pair.a, {j: pair.b[j]} | pair.b)
