"""Chooses the sizes that a self-check tries besides the example's: small, and in every variant."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence

from fusescope.export.sizes import Sizes
from fusescope.ir.graph import Graph
from fusescope.ir.sizes import evaluated, is_dynamic
from fusescope.plan.general import Variant, chosen

Values = dict[str, int]

SMALL = (0, 1, 2, 3, 4, 5, 7, 8, 16, 17, 32, 33, 64, 67)
RANDOM_MIXTURES = 200
MOST_TRIALS = 12
MOST_ELEMENTS = 1 << 20
"""Of the arrays whose shapes follow the sizes."""


def trial_sizes(sizes: Sizes, graph: Graph) -> list[Values]:
    """`graph` has named shapes, with what its guards say of the sizes built in."""
    shapes = [x.shape for x in sizes.plan.buffers.values() if is_dynamic(*x.shape)]
    total = sum(map(math.prod, shapes))
    distinct = {(*x.values(),): x for x in _candidates(sizes, graph) if x != sizes.example}
    usable = [
        values
        for values in distinct.values()
        if all(guard.holds(values) for guard in sizes.guards)
        and evaluated(total, values) <= MOST_ELEMENTS
    ]
    usable.sort(key=lambda values: (evaluated(total, values), sum(values.values())))
    # Sizes that are equal, 0 or 1 would hide one that is taken for another.
    telling = [x for x in usable if len({0, 1, *x.values()}) == len(x) + 2]
    found = [x for x in usable if min(x.values()) > 0][:1] + telling[:1]
    for name in sizes.example:
        found += [x for x in usable if not x[name] and sum(map(bool, x.values())) == len(x) - 1][:1]
    launches = {repr([(x.guards, x.launch.grid) for x in each]): each for each in sizes.variants}
    reached = {pair for values in found for pair in _reached(values, [*launches.values()])}
    for values in (*telling, *usable):
        if new := _reached(values, [*launches.values()]) - reached:
            found.append(values)
            reached |= new
    return list({(*x.values(),): x for x in found}.values())[:MOST_TRIALS]


def _reached(values: Values, launches: Sequence[Sequence[Variant]]) -> set[tuple[int, str]]:
    """With no size of 0 or 1, which leaves most of a kernel unused."""
    taken = [chosen(variants, values).launch for variants in launches]
    is_telling = min(values.values()) > 1
    return {
        (k, launch.name)
        for k, launch in enumerate(taken)
        if is_telling and 0 not in evaluated(launch.grid, values)
    }


def _candidates(sizes: Sizes, graph: Graph) -> Iterator[Values]:
    guards = sizes.comparisons
    limits = {x for g in guards for x in (g.left, g.right) if type(x) is int and x < MOST_ELEMENTS}
    near = {n + step for n in (*limits, *sizes.example.values()) for step in (-1, 0, 1, 8)}
    pool = sorted(n for n in {*SMALL, *near} if n >= 0)
    names, draws = list(sizes.example), random.Random(0)
    starts = [sizes.example, *({name: n + k for k, name in enumerate(names)} for n in (2, 7))]
    tried = [dict.fromkeys(names, n) for n in pool]
    tried += [{**start, name: n} for start in starts for name in names for n in pool]
    for choices in (pool, SMALL):
        tried += [{x: draws.choice(choices) for x in names} for _ in range(RANDOM_MIXTURES)]
    return (_made_to_fit(values, sizes, graph) for values in tried)


def _made_to_fit(values: Mapping[str, int], sizes: Sizes, graph: Graph) -> Values:
    """A size that must equal another, or be a multiple of a number, is made so."""
    found = dict(values)
    for ours, theirs in zip(sizes.plan.inputs, graph.inputs, strict=True):
        for named, known in zip(sizes.plan.buffers[ours].shape, graph[theirs].shape, strict=True):
            if is_dynamic(named) and (name := str(named)) in found:
                found[name] = max(0, evaluated(known, values))
    return found
