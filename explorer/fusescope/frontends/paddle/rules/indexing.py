"""Reading and writing at indices that are values."""

from fusescope.frontends.composites import indexing, movement
from fusescope.frontends.composites.arithmetic import apply
from fusescope.frontends.paddle.rows import Rule
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT32, DType
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis


def gather(builder: Builder, x: Node, index: Node, axis: int = 0) -> Node:
    """A column of indices counts as a vector."""
    if len(index.shape) == 2 and index.shape[1] == 1:
        index = builder.reshape(index, index.shape[:1])
    return indexing.take(builder, x, index, axis)


def gather_nd(builder: Builder, x: Node, index: Node) -> Node:
    """The last axis of `index` holds positions on the leading axes of `x`."""
    indices = dict(enumerate(movement.unstack(builder, index, -1)))
    return indexing.gather(builder, x, indexing.select(builder, x.shape, indices, 0))


def take_along_axis(builder: Builder, x: Node, index: Node, *, axis: int) -> Node:
    return indexing.take_along_axis(builder, x, index, axis)


def scatter(combine: str) -> Rule:
    def rule(builder: Builder, x: Node, index: Node, y: Node, *, axis: int = 0) -> Node:
        axis = normal_axis(axis, len(x.shape))
        selection = indexing.select(builder, x.shape, {axis: index}, axis)
        return indexing.scatter(builder, x, selection, y, combine)

    return rule


def embedding(builder: Builder, ids: Node, weight: Node, *, padding_idx: int = -1) -> Node:
    rows = indexing.take(builder, weight, ids, 0)
    if padding_idx == -1:
        return rows
    is_padding = apply(builder, "eq", movement.expand_dims(builder, ids, [-1]), padding_idx)
    return builder.elementwise("where", is_padding, builder.constant(0, rows.dtype), rows)


def lookup_table(builder: Builder, ids: Node, weight: Node, *, padding_idx: int = -1) -> Node:
    """Paddle 1 gives the ids a last axis of size 1."""
    return embedding(builder, movement.squeeze(builder, ids, [-1]), weight, padding_idx=padding_idx)


def one_hot(builder: Builder, x: Node, depth: int, *, dtype: DType | None = None) -> Node:
    classes = builder.iota(depth, x.dtype)
    matches = builder.elementwise("eq", movement.expand_dims(builder, x, [-1]), classes)
    return builder.cast(matches, dtype or FLOAT32)
