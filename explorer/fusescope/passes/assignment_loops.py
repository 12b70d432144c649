"""Rewrites a loop of slice assignments, each of which would make a whole new array."""

import bisect
import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from fusescope.ir.builder import Builder
from fusescope.ir.graph import Graph, Node
from fusescope.ir.sizes import holds_sizes, typical
from fusescope.options import Options
from fusescope.passes.common_subexpressions import common_subexpressions
from fusescope.passes.dead_code import dead_code
from fusescope.passes.rewrite import rewrite
from fusescope.passes.simplify import simplify_ops
from fusescope.passes.stacking import stacked

SHORTEST_LOOP = 32
"""Fewer assignments fuse well as they are, and stay as the user wrote them."""
FEWEST_STACKED = 8
WIDEST_READ = 4
"""A read of more than so many assignments' worth of the array needs the array itself."""


def assignment_loops(graph: Graph, options: Options) -> Graph:
    """Joins the assigned rows once, at the end. A read in between takes its row from where that
    was computed. Rows that are the same ops on evenly spaced slices are computed together."""
    if not options.fuse or sum(node.op == "update" for node in graph.nodes) < SHORTEST_LOOP:
        return graph
    plain = simplify_ops(graph, options, ("reshape", "transpose"))  # for assignments through views
    live = dead_code(common_subexpressions(plain, options), options)
    loops = {name: loop for loop in _loops(live) for name in loop.updates}
    if not loops:
        return graph

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if loop := loops.get(node.name):
            rows = loop.rows = loop.rows or _Rows(operands[0], loop.axis)
            rows.assign(builder, node, operands[1])
            return rows.joined(builder) if node.name == loop.updates[-1] else None
        source = live[node.name].inputs[0] if node.op == "slice" else ""
        if (loop := loops.get(source)) and loop.rows and source != loop.updates[-1]:
            return loop.rows.read(builder, node)
        return None

    return rewrite(live, rule)


@dataclass
class _Loop:
    """Updates, each of the one before. Nothing needs any but the last as a whole."""

    axis: int
    updates: list[str]
    rows: "_Rows | None" = None


def _loops(graph: Graph) -> list[_Loop]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for name in node.inputs:
            readers[name].append(node)
    pinned = {*graph.outputs, *graph.cuts}

    def continues(loop: _Loop, node: Node) -> bool:
        base, axis = graph[node.inputs[0]], loop.axis
        widest = WIDEST_READ * graph[base.inputs[1]].shape[axis]
        others = [reader for reader in readers[base.name] if reader is not node]
        return (
            base.name not in pinned
            and all(_is_fixed(graph, each, axis) for each in (node, *others))
            and node.inputs[1] != base.name
            and node.attrs["steps"][axis] == 1
            and graph[node.inputs[1]].shape[axis] < node.shape[axis]
            and all(
                reader.op == "slice"
                and reader.size
                and graph.position[reader.name] < graph.position[node.name]
                and _span(reader, axis)[1] - _span(reader, axis)[0] <= widest
                for reader in others
            )
        )

    by_last: dict[str, _Loop] = {}
    for node in graph.nodes:
        if node.op != "update" or not (values := graph[node.inputs[1]]).size:
            continue
        if (loop := by_last.get(node.inputs[0])) and continues(loop, node):
            by_last[node.name] = by_last.pop(node.inputs[0])
            loop.updates.append(node.name)
            continue
        axis = min(
            range(len(node.shape)), key=lambda a: typical(values.shape[a]) / typical(node.shape[a])
        )
        if node.attrs["steps"][axis] == 1 and _is_fixed(graph, node, axis):
            by_last[node.name] = _Loop(axis, [node.name])
    return [loop for loop in by_last.values() if len(loop.updates) >= SHORTEST_LOOP]


def _is_fixed(graph: Graph, node: Node, axis: int) -> bool:
    """Whether the rows that a slice reads, or an update assigns, are the same at all sizes."""
    if node.op not in ("slice", "update"):
        return False
    sizes = [each.shape[axis] for each in (node, *graph.operands(node))]
    return not holds_sizes((sizes, node.attrs["starts"]))


def _span(read: Node, axis: int) -> tuple[int, int]:
    first = read.attrs["starts"][axis]
    last = first + (read.shape[axis] - 1) * read.attrs["steps"][axis]
    return min(first, last), max(first, last) + 1


class _Piece(NamedTuple):
    """Rows `start` to `stop` of the array are those of `value`, whose first row is `origin`."""

    start: int
    stop: int
    value: Node
    origin: int


class _Rows:
    """An array as consecutive pieces along one axis."""

    def __init__(self, base: Node, axis: int) -> None:
        self._axis, self._shape = axis, base.shape
        self._pieces = [_Piece(0, base.shape[axis], base, 0)]

    def assign(self, builder: Builder, update: Node, values: Node) -> None:
        axis, starts, steps = self._axis, update.attrs["starts"], update.attrs["steps"]
        start, stop = starts[axis], starts[axis] + values.shape[axis]
        if values.shape != _with(self._shape, axis, stop - start) or set(steps) != {1}:
            rows = self._between(builder, start, stop)  # only a part of them is assigned
            attrs = {"starts": _with(starts, axis, 0), "steps": steps}
            values = builder.add("update", [rows, values], rows.shape, rows.dtype, **attrs)
        first, last = self._touched(start, stop)
        before = self._pieces[first]._replace(stop=start)
        after = self._pieces[last - 1]._replace(start=stop)
        pieces = before, _Piece(start, stop, values, start), after
        self._pieces[first:last] = [piece for piece in pieces if piece.start < piece.stop]

    def read(self, builder: Builder, read: Node) -> Node:
        axis, starts, steps = self._axis, read.attrs["starts"], read.attrs["steps"]
        start, stop = _span(read, axis)
        first, last = self._touched(start, stop)
        if last - first == 1:
            rows, start = self._pieces[first].value, self._pieces[first].origin
        else:
            rows = self._between(builder, start, stop)
        if rows.shape == read.shape and set(steps) == {1}:
            return rows
        starts = _with(starts, axis, starts[axis] - start)
        return builder.add("slice", [rows], read.shape, read.dtype, starts=starts, steps=steps)

    def joined(self, builder: Builder) -> Node:
        parts, axis = [], self._axis
        for _, alike in itertools.groupby(self._pieces, _look):
            run = [self._cut(builder, piece, piece.start, piece.stop) for piece in alike]
            if len(run) >= FEWEST_STACKED and (stack := stacked(builder, run)):
                order = [*range(1, axis + 1), 0, *range(axis + 1, len(stack.shape))]
                shape = _with(run[0].shape, axis, len(run) * run[0].shape[axis])
                run = [builder.reshape(builder.transpose(stack, order), shape)]
            parts += run
        return builder.concat(parts, axis)

    def _touched(self, start: int, stop: int) -> tuple[int, int]:
        first = bisect.bisect_right(self._pieces, start, key=lambda piece: piece.stop)
        return first, bisect.bisect_left(self._pieces, stop, key=lambda piece: piece.start)

    def _between(self, builder: Builder, start: int, stop: int) -> Node:
        pieces = self._pieces[slice(*self._touched(start, stop))]
        return builder.concat([self._cut(builder, x, start, stop) for x in pieces], self._axis)

    def _cut(self, builder: Builder, piece: _Piece, start: int, stop: int) -> Node:
        rows = slice(max(start, piece.start) - piece.origin, min(stop, piece.stop) - piece.origin)
        return builder.slice(piece.value, [*[slice(None)] * self._axis, rows])


def _look(piece: _Piece) -> object:
    """Equal for the pieces that one statement of a loop assigned."""
    value = piece.value
    return piece.stop - piece.start, value.op, value.shape, value.origin.file, value.origin.line


def _with(sizes: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])
