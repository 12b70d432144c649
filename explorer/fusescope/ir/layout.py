"""What an offset says about memory: the direction it is contiguous in, and whether it is onto."""

import math
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from fusescope.ir.access import (
    COLUMN,
    MAX_INDEX_COMPLEXITY,
    ROW,
    Point,
    along_rows,
    lookups_in,
    operand_points,
    whole,
)
from fusescope.ir.graph import Graph, Node
from fusescope.ir.index import Digit, Expr, Integer, Variable, flatten, variable
from fusescope.ir.sizes import grown, magnitude, typical

SEARCH_LIMIT = 64
"""How many producers `reads_across_rows` looks at, so that it takes constant time."""


class Run(NamedTuple):
    """`variable // stride % extent`, which an offset multiplies by `weight`."""

    variable: str
    stride: int
    extent: int
    weight: int


def run_of(atom: Integer, weight: int) -> Run | None:
    if isinstance(atom, Variable):
        return Run(atom.name, 1, atom.high + 1, weight)
    if isinstance(atom, Digit) and isinstance(inner := atom.of.atom, Variable):
        return Run(inner.name, atom.stride, atom.high + 1, weight)
    return None


def runs_of(offset: Expr) -> list[Run] | None:
    """The offset as whole digits of variables, smallest weight first; None if it is more."""
    runs = [run_of(atom, weight) for atom, weight in reversed(offset.terms)]
    return None if None in runs else [run for run in runs if run]


def _is_mixed_radix(places: Iterable[tuple[int, int]], size: int) -> bool:
    """Whether (stride, extent) pairs count from 0 to `size`, hitting each number once."""
    expected = 1
    for stride, extent in sorted(places, key=lambda place: [*map(grown, place)]):
        if stride != expected:
            return False
        expected *= extent
    return expected == size


def visits_each_once(offset: Expr, size: int, extents: Mapping[str, int]) -> bool:
    """Whether the offset takes each of `size` values once as the variables run over `extents`."""
    runs = runs_of(offset)
    if runs is None or offset.low != 0 or not offset.variables <= extents.keys():
        return False
    return _is_mixed_radix(((magnitude(run.weight), run.extent) for run in runs), size) and all(
        _is_mixed_radix(((r.stride, r.extent) for r in runs if r.variable == name), extent)
        for name, extent in extents.items()
    )


def fastest_variables(offset: Expr) -> frozenset[str]:
    """The variables whose steps move the offset least."""
    return offset.terms[-1][0].variables if offset.terms else frozenset()


def mostly_across_rows(accesses: Iterable[tuple[Expr, int]], along: str = COLUMN) -> bool:
    """Whether more of the bytes, given with their offsets, are adjacent across rows than along."""
    votes = 0
    for offset, nbytes in accesses:
        if {ROW, along} <= offset.variables:
            votes += typical(nbytes) * (-1 if along in fastest_variables(offset) else 1)
    return votes > 0


def reads_across_rows(graph: Graph, node: Node, stored: Container[str] = ()) -> bool:
    """Whether a reduction or scan runs down the columns of memory, whatever views lie between."""
    return mostly_across_rows(_leaves(graph, node, stored))


def reads_both_ways(graph: Graph, node: Node) -> bool:
    """Whether some of the arrays that it reads in full lie along its rows, and others across."""
    size = graph[node.inputs[0]].size
    return (
        len({mostly_across_rows([x]) for x in _leaves(graph, node) if grown(x[1]) >= grown(size)})
        > 1
    )


def _leaves(graph: Graph, node: Node, stored: Container[str] = ()) -> list[tuple[Expr, int]]:
    """The offset and the size of each array that a reduction or scan reads."""
    pending = [(graph[node.inputs[0]], operand_points(graph, node, along_rows(graph, node))[0])]
    leaves = []
    for count, (producer, point) in enumerate(pending):
        if point is None:
            continue
        if (
            producer.record.pointwise
            and producer.name not in stored
            and count < SEARCH_LIMIT
            and point.complexity < MAX_INDEX_COMPLEXITY
        ):
            points = operand_points(graph, producer, point)
            pending += zip(graph.operands(producer), points, strict=True)
        else:
            leaves.append((flatten(point.index, producer.shape), math.prod(producer.shape)))
    return leaves


def independent_axes(graph: Graph, node: Node) -> tuple[set[int], list[dict[int, int]]]:
    """The axes along which element i needs only element i of each operand that has the axis.

    For each operand, the second result maps such an axis to the operand's own.
    """
    record, operands = node.record, graph.operands(node)
    if node.op in ("input", "constant"):
        return set(range(len(node.shape))), []
    if record.index_map is whole or node.updates or not all(x.size for x in (node, *operands)):
        return set(), [{} for _ in operands]  # no index map says what it reads
    index = tuple(variable(f"axis {axis}", size) for axis, size in enumerate(node.shape))
    mixed = set(index[node.attrs["axis"]].variables) if record.kind in ("scan", "sort") else set()
    matches: list[dict[int, int]] = []
    for operand, point in zip(operands, operand_points(graph, node, Point(index)), strict=True):
        if point is None:
            return set(), [{} for _ in operands]
        matches.append({})
        for own, expr in enumerate(point.expressions):  # those of its guard come last
            if expr in index and operand.shape[own : own + 1] == (expr.high + 1,):
                matches[-1][index.index(expr)] = own
            elif not lookups_in([expr]):  # an index array is an operand, and speaks for itself
                mixed |= expr.variables
    return {axis for axis, expr in enumerate(index) if not expr.variables & mixed}, matches
