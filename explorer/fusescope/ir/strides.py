"""Recognises views that are an offset and strides, as BLAS reads them and updates write them."""

from collections.abc import Container, Mapping, Sequence
from itertools import pairwise

from fusescope.ir.access import MAX_INDEX_COMPLEXITY, Point, Strided, view_point
from fusescope.ir.graph import VIEWS, Graph, Node
from fusescope.ir.index import Expr, Variable, flatten, variable
from fusescope.ir.sizes import at_most, proving


def strides_of(
    nodes: Mapping[str, Node], node: Node, stored: Container[str]
) -> tuple[Node, int, tuple[int, ...]] | None:
    """The node behind a chain of views, and the offset and strides at which `node` reads it.

    The chain ends early at a view that is `stored`. An axis of size 1 gets a stride of 0.
    """
    views = []
    while node.op in VIEWS and node.name not in stored:
        views.append(node)
        node = nodes[node.inputs[0]]
    found = strided_view(node, views[::-1])
    if (
        found is None
        or not all(at_most(0, x) for x in found.strides)
        or node.op in ("iota", "size")
    ):
        return None
    return node, found.offset, found.strides


def behind_views(graph: Graph, node: Node, point: Point) -> Point:
    """The point at which `node` reads what it is a view of, short of any cut."""
    while (
        node.op in VIEWS
        and node.name not in graph.cuts
        and point.complexity <= MAX_INDEX_COMPLEXITY
    ):
        operand = graph[node.inputs[0]]
        node, point = operand, view_point(node, operand, point)
    return point


@proving()
def strided_view(source: Node, views: Sequence[Node]) -> Strided | None:
    """What is left of `source` after these views, in order."""
    chain = [source, *views]
    names = [f"axis {axis}" for axis in range(len(chain[-1].shape))]
    point = Point(tuple(map(variable, names, chain[-1].shape)))
    for operand, view in reversed([*pairwise(chain)]):
        if (point := view_point(view, operand, point)).complexity > MAX_INDEX_COMPLEXITY:
            return None
    offset: Expr = flatten(point.index, source.shape)
    found = {a.name: k for a, k in offset.terms if isinstance(a, Variable)}
    if len(found) < len(offset.terms):
        return None
    return Strided(chain[-1].shape, offset.constant, tuple(found.get(name, 0) for name in names))


def blas_strides(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...] | None:
    """The strides with a valid leading dimension, or None if BLAS cannot read such matrices."""
    (rows, columns), (*batch, row_stride, column_stride) = shape[-2:], strides
    if (columns == 1 or column_stride == 1) and (rows == 1 or at_most(columns, row_stride)):
        return (*batch, columns if rows == 1 else row_stride, 1)
    if (rows == 1 or row_stride == 1) and (columns == 1 or at_most(rows, column_stride)):
        return (*batch, 1, rows if columns == 1 else column_stride)
    return None
