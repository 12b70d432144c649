"""Sorting, and statistics of ranks. NaN is the largest value, and ties keep their order."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fusescope.errors import ShapeError
from fusescope.frontends.composites.indexing import take
from fusescope.frontends.composites.movement import distinct_axes, slice_axis
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import BOOL, FLOAT64, INT64, DType, accumulator_of, is_float
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis
from fusescope.ir.sizes import at_most, is_dynamic, same


def ranked(
    builder: Builder,
    x: Node,
    axis: int,
    descending: bool = False,
    ranks: "range | slice | None" = None,
) -> list[Node]:
    """The values at those ranks along the axis, and their positions. A slice may hold sizes."""
    if not x.shape:
        return [x, builder.constant(0, INT64)]
    size = x.shape[axis := normal_axis(axis, len(x.shape))]
    ranks = slice(0, size) if ranks is None else ranks
    if not 0 <= ranks.start <= ranks.stop <= size:
        raise ShapeError(f"An axis of size {size} has no top {ranks.stop}.")
    if at_most(size, 1) or same(x.size, 0) or same(ranks.start, ranks.stop):
        values = slice_axis(builder, x, axis, slice(ranks.stop - ranks.start))
        return [values, builder.full(values.shape, 0, INT64)]
    return [builder.sort(op, [x], axis, descending, ranks) for op in ("sort", "argsort")]


def along_one_axis(builder: Builder, x: Node, axes: Sequence[int]) -> Node:
    """With those axes as one, which is the last."""
    axes = distinct_axes(axes, len(x.shape))
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = [*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)]
    return builder.reshape(builder.transpose(x, [*kept, *axes]), shape)


def between(
    builder: Builder,
    x: Node,
    axes: Sequence[int],
    keepdims: bool,
    share: float,
    blend: Callable[[Node, Node, Any], Node],
) -> Node:
    """`blend` takes the two ranks around that share of the way, and how far between them it lies.
    That is a float, or a float64 node if the size is dynamic. A row that has a NaN gives NaN."""
    rows, axes = along_one_axis(builder, x, axes), distinct_axes(axes, len(x.shape))
    if (last := rows.shape[-1] - 1) < 0:
        raise ShapeError("An axis of size 0 has no median or quantile.")
    values, place = ranked(builder, rows, -1)[0], float(share) * last
    if is_dynamic(place):
        at = builder.reshape(builder.constant(place, FLOAT64), [1])
        below, above = (builder.elementwise(op, at) for op in ("floor", "ceil"))
        lower, upper = (take(builder, values, builder.cast(k, INT64), -1) for k in (below, above))
        weight: Any = builder.elementwise("sub", at, below)
    else:
        ranks, weight = (math.floor(place), math.ceil(place)), place % 1
        lower, upper = (slice_axis(builder, values, -1, slice(k, k + 1)) for k in ranks)
    largest = slice_axis(builder, values, -1, slice(last, last + 1))
    result = blend(lower, upper, weight)
    if is_float(x.dtype):
        has_nan, nan = (
            builder.elementwise("isnan", largest),
            builder.constant(math.nan, result.dtype),
        )
        result = builder.elementwise("where", has_nan, nan, result)
    ones = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return builder.reshape(result, ones if keepdims else rows.shape[:-1])


def median(builder: Builder, x: Node, axes: Sequence[int], keepdims: bool, dtype: DType) -> Node:
    """Of an even number, it is the mean of the middle two."""

    def mean(lower: Node, upper: Node, weight: Node | float) -> Node:
        if not weight:
            return builder.cast(lower, dtype)
        wide = accumulator_of(dtype)
        total = builder.elementwise("add", builder.cast(lower, wide), builder.cast(upper, wide))
        middle = builder.cast(builder.elementwise("div", total, builder.constant(2, wide)), dtype)
        if not isinstance(weight, Node):
            return middle
        is_even = builder.cast(weight, BOOL)
        return builder.elementwise("where", is_even, middle, builder.cast(lower, dtype))

    return between(builder, x, axes, keepdims, 0.5, mean)
