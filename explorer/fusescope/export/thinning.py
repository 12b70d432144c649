"""Shrinks a graph to one that computes a sample of its outputs, such as a few rows.

A thinned axis keeps evenly spaced cells. Thinning passes from an op to its operands along every
axis that the op does not mix, so the test vector of a huge program costs next to nothing.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from fusescope.ir.dtypes import Shape
from fusescope.ir.graph import REDUCTIONS, SCANS, Graph, Node
from fusescope.ir.naming import Names
from fusescope.ir.ops import ELEMENTWISE

CELLS = 9

Axes = frozenset[int]


@dataclass(frozen=True)
class Thinned:
    """`cells[name]` lists, for each axis of an input or output, the cells that remain."""

    graph: Graph
    cells: dict[str, list[range]]


def thinned(graph: Graph, most: int) -> Thinned:
    """Each output is thinned, axis by axis, until it has at most `most` elements."""
    axes = _thinned_axes(graph, most)
    names = Names(graph.by_name)
    nodes = []
    for node in graph.nodes:
        if node.name not in axes:
            continue
        inputs = []
        for operand, sources in zip(graph.operands(node), _sources(graph, node), strict=True):
            extra = {sources[a] for a in axes[node.name] if a in sources} - axes[operand.name]
            if extra:
                shape = _shape(operand.shape, axes[operand.name])
                nodes.append(_slice(names.fresh(operand.name), operand, shape, extra))
            inputs.append(nodes[-1].name if extra else operand.name)
        attrs = node.attrs
        if node.op == "constant":
            kept = tuple(
                slice(r.start, r.stop, r.step) for r in _cells(node.shape, axes[node.name])
            )
            attrs = {"value": attrs["value"][(*kept, ...)]}
        shape = _shape(node.shape, axes[node.name])
        nodes.append(replace(node, inputs=tuple(inputs), shape=shape, attrs=attrs))
    ends = [name for name in (*graph.inputs, *graph.outputs) if name in axes]
    cells = {name: _cells(graph[name].shape, axes[name]) for name in ends}
    return Thinned(Graph(graph.name, tuple(nodes), graph.outputs), cells)


def _thinned_axes(graph: Graph, most: int) -> dict[str, Axes]:
    """For each node that is needed, the axes that all of its readers can do with thinned."""
    axes: dict[str, Axes] = {}
    for name in graph.outputs:
        shape, chosen = graph[name].shape, set[int]()
        for axis, size in enumerate(shape):
            if size > CELLS and math.prod(_shape(shape, chosen)) > most:
                chosen.add(axis)
        axes[name] = frozenset(chosen)
    for node in reversed(graph.nodes):
        if node.name in axes:
            axes[node.name] &= _free_axes(graph, node)
            for name, sources in zip(node.inputs, _sources(graph, node), strict=True):
                wanted = frozenset(sources[a] for a in axes[node.name] if a in sources)
                axes[name] = axes.get(name, wanted) & wanted
    return axes


def _free_axes(graph: Graph, node: Node) -> Axes:
    """The axes along which a cell needs only the same cell of each operand that has that axis."""
    everything, attrs = frozenset(range(len(node.shape))), node.attrs
    if node.op in ELEMENTWISE or node.op in ("input", "constant", "broadcast", "matmul"):
        return everything
    if node.op == "gather":
        data = graph[node.inputs[0]].shape
        followed = zip(data, attrs["follows"], strict=True)
        return everything - {a for size, a in followed if a is not None and node.shape[a] != size}
    return everything.intersection(*_sources(graph, node)[:1]) if node.inputs else frozenset()


def _sources(graph: Graph, node: Node) -> list[dict[int, int]]:
    """For each operand, the axis that each of the node's axes comes from, cell for cell."""
    shapes = [operand.shape for operand in graph.operands(node)]
    if node.op in ELEMENTWISE or node.op == "broadcast":
        return [_aligned(node.shape, shape) for shape in shapes]
    if node.op == "matmul":
        rank, (a, b) = len(node.shape), (_aligned(node.shape, shape) for shape in shapes)
        return [_without(a, [rank - 1]), _without(b, [rank - 2])]
    if node.op == "gather":
        follows = {a: axis for axis, a in enumerate(node.attrs["follows"]) if a is not None}
        return [follows, *(_aligned(node.shape, shape) for shape in shapes[1:])]
    if node.op in ("concat", "update", "pad", "slice", "window"):
        steps = node.attrs.get("steps", ()) if node.op != "window" else ()
        same = {
            axis: axis
            for axis, size in enumerate(shapes[0])
            if all(shape[axis] == size for shape in (node.shape, *shapes) if shape)
            and axis not in node.attrs.get("axes", ())
            and (not steps or steps[axis] == 1)
        }
        return [same if shape else {} for shape in shapes]
    return [_unary_sources(node, shape) for shape in shapes]


def _unary_sources(node: Node, shape: Shape) -> dict[int, int]:
    attrs = node.attrs
    if node.op == "transpose":
        return dict(enumerate(attrs["axes"]))
    if node.op in SCANS:
        return _without(_aligned(shape, shape), [attrs["axis"]])
    if node.op in REDUCTIONS:
        kept = [axis for axis in range(len(shape)) if axis not in attrs["axes"]]
        return {axis: axis for axis in kept} if attrs["keepdims"] else dict(enumerate(kept))
    if node.op == "reshape":
        before = {(math.prod(shape[:axis]), size): axis for axis, size in enumerate(shape)}
        places = [(math.prod(node.shape[:axis]), size) for axis, size in enumerate(node.shape)]
        return {axis: before[place] for axis, place in enumerate(places) if place in before}
    return {}


def _aligned(result: Shape, operand: Shape) -> dict[int, int]:
    skipped = len(result) - len(operand)
    return {a + skipped: a for a, size in enumerate(operand) if size == result[a + skipped]}


def _without(sources: dict[int, int], axes: Collection[int]) -> dict[int, int]:
    return {axis: source for axis, source in sources.items() if axis not in axes}


def _cells(shape: Shape, axes: Collection[int]) -> list[range]:
    """A thinned axis ends on its last cell, where a kernel's guards are."""
    cells = [range(size) for size in shape]
    for axis in axes:
        step = (shape[axis] - 1) // (CELLS - 1)
        cells[axis] = range(shape[axis] - 1 - step * (CELLS - 1), shape[axis], step)
    return cells


def _shape(shape: Shape, axes: Collection[int]) -> Shape:
    return tuple(CELLS if axis in axes else size for axis, size in enumerate(shape))


def _slice(name: str, operand: Node, shape: Shape, axes: Collection[int]) -> Node:
    cells = _cells(shape, axes)
    attrs = {"starts": [r.start for r in cells], "steps": [r.step for r in cells]}
    return Node(name, "slice", (operand.name,), _shape(shape, axes), operand.dtype, attrs)
