"""Indexing by tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.composites import indexing
from fusescope.frontends.composites.indexing import Selection
from fusescope.frontends.torch.rules.table import Op, Operand, lowers
from fusescope.ir.dtypes import BOOL, INT64, accumulator_of, is_float
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis
from fusescope.ir.sizes import same

COMBINES = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min", "mean": "sum"}
"""PyTorch's names for the ways to scatter, where they differ from the IR's."""


def _unwrapped(op: Op, index: Node, size: int) -> Node:
    """Most ops reject a negative index, which the IR counts from the end. `size` is rejected."""
    if index.op == "iota" or (index.op == "constant" and index.attrs["value"].min(initial=0) >= 0):
        return index
    return op.where(op.apply("lt", index, 0), size, index, index.dtype)


def _with_an_axis(op: Op, x: Node) -> Node:
    return x if x.shape else op.builder.reshape(x, [1])


def _whole_slices(op: Op, x: Node, axis: int, index: Node) -> Selection:
    axis = normal_axis(axis, len(x.shape))
    return indexing.select(op.builder, x.shape, {axis: _unwrapped(op, index, x.shape[axis])}, axis)


def _elements(op: Op, x: Node, axis: int, index: Node) -> Selection:
    index = _unwrapped(op, _with_an_axis(op, index), x.shape[axis])
    return indexing.select_along_axis(x.shape, index, axis)


def _subscript(op: Op, x: Node, indices: Sequence[Node | None]) -> Selection:
    """As in NumPy, adjacent indices stay in their place and separated ones go first."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    adjacent = max(given) - min(given) < len(given)
    return indexing.select(op.builder, x.shape, given, min(given) if adjacent else 0)


@lowers("embedding")
def embedding(op: Op, table: Node, ids: Node, *_: Any) -> Node:
    return indexing.gather(op.builder, table, _whole_slices(op, table, 0, ids))


@lowers("index_select")
def index_select(op: Op, x: Node, axis: int, index: Node) -> Node:
    x = _with_an_axis(op, x)
    picked = indexing.gather(op.builder, x, _whole_slices(op, x, axis, index))
    return op.builder.reshape(picked, op.shape)


@lowers("gather")
def gather(op: Op, x: Node, axis: int, index: Node, sparse_grad: bool) -> Node:
    if same(index.size, 0):
        return op.builder.full(op.shape, 0, op.dtype)
    x = _with_an_axis(op, x)
    picked = indexing.gather(op.builder, x, _elements(op, x, axis, index))
    return op.builder.reshape(picked, op.shape)


@lowers("take")
def take(op: Op, x: Node, index: Node) -> Node:
    return indexing.take(op.builder, op.builder.reshape(x, [x.size]), index, 0)


@lowers("index", "_unsafe_index")
def index(op: Op, x: Node, indices: Sequence[Node | None]) -> Node:
    return indexing.gather(op.builder, x, _subscript(op, x, indices))


@lowers("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(
    op: Op, x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool, *_: Any
) -> Node:
    given = [each for each in indices if each is not None]
    if all(each.dtype not in (BOOL, np.uint8) for each in given):
        selection = _subscript(op, x, indices)
        extra = max(0, len(values.shape) - len(selection.shape))
        values = op.builder.reshape(values, values.shape[extra:])
        return indexing.scatter(op.builder, x, selection, values, "sum" if accumulate else "set")
    if len(given) > 1 or values.size > 1:
        raise UnsupportedError(
            "Through a mask, only one number can be assigned. Use torch.where(mask, values, x)."
        )
    mask, value = op.value(given[0], BOOL), op.builder.reshape(values, ())
    trailing = len(x.shape) - indices.index(given[0]) - len(mask.shape)
    mask = op.builder.reshape(mask, [*mask.shape, *[1] * trailing])
    return op.where(mask, op.apply("add", x, value) if accumulate else value, x)


@lowers("index_add")
def index_add(op: Op, x: Node, axis: int, index: Node, values: Node, alpha: float) -> Node:
    x, values = _with_an_axis(op, x), values if alpha == 1 else op.apply("mul", values, alpha)
    selection = _whole_slices(op, x, axis, _with_an_axis(op, index))
    return op.builder.reshape(indexing.scatter(op.builder, x, selection, values, "sum"), op.shape)


@lowers("scatter")
def scatter(op: Op, x: Node, axis: int, index: Node, values: Operand, reduce: str = "set") -> Node:
    if same(index.size, 0):
        return x
    base = _with_an_axis(op, x)
    selection, values = _elements(op, base, axis, index), op.value(values, x.dtype)
    if values.shape:
        values = op.builder.slice(values, [slice(size) for size in selection.shape])
    result = indexing.scatter(op.builder, base, selection, values, COMBINES.get(reduce, reduce))
    return op.builder.reshape(result, x.shape)


@lowers("scatter_add")
def scatter_add(op: Op, x: Node, axis: int, index: Node, values: Node) -> Node:
    return scatter(op, x, axis, index, values, "sum")


@lowers("scatter_reduce")
def scatter_reduce(
    op: Op, x: Node, axis: int, index: Node, values: Node, reduce: str, include_self: bool
) -> Node:
    if not include_self:
        # Any value that lands on a place is a fair start for its maximum or minimum.
        start = {"sum": 0, "mean": 0, "prod": 1}.get(reduce)
        x = scatter(op, x, axis, index, values if start is None else start)
    if reduce != "mean":
        return scatter(op, x, axis, index, values, reduce)
    totals = scatter(op, op.value(x, accumulator_of(x.dtype)), axis, index, values, "sum")
    counts = scatter(op, op.builder.full(x.shape, include_self, INT64), axis, index, 1, "sum")
    divide = "div" if is_float(x.dtype) else "floor_div"
    return op.apply(divide, totals, op.apply("maximum", counts, 1))
