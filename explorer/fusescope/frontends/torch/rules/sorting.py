"""Sorting, and the ops that pick ranks. Ties keep their order, as `stable=True` has it."""

import math

from fusescope.frontends.composites import sorting
from fusescope.frontends.torch.rules.table import Op, lowers
from fusescope.ir.dtypes import INT64, is_float
from fusescope.ir.graph import Node


@lowers("sort")
def sort(
    op: Op, x: Node, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Node]:
    return sorting.ranked(op.builder, x, dim, descending)


@lowers("topk")
def topk(op: Op, x: Node, k: int, axis: int, largest: bool, _: bool) -> list[Node]:
    return sorting.ranked(op.builder, x, axis, largest, slice(0, k))


@lowers("kthvalue")
def kthvalue(op: Op, x: Node, k: int, axis: int, keepdim: bool) -> list[Node]:
    found = sorting.ranked(op.builder, x, axis, ranks=slice(k - 1, k))
    return [op.builder.reshape(each, op.shape) for each in found]


def _lower_middle(op: Op, x: Node, axes: list[int]) -> Node:
    middle = sorting.between(op.builder, x, axes, False, 0.5, lambda lower, *_: lower)
    return op.builder.reshape(middle, op.shape)


@lowers("median")
def median(op: Op, x: Node) -> Node:
    return _lower_middle(op, x, [*range(len(x.shape))]) if x.size else op.value(math.nan)


@lowers("median.dim")
def median_along(op: Op, x: Node, axis: int, keepdim: bool) -> list[Node]:
    """A row that has a NaN gives its first one."""
    if not x.shape:
        return sorting.ranked(op.builder, x, axis)
    value = _lower_middle(op, x, [axis])
    _, position = kthvalue(op, x, (x.shape[axis] + 1) // 2, axis, keepdim)
    if is_float(x.dtype):
        first_nan = op.builder.reduce("argmax", x, [axis], keepdim)
        position = op.where(op.apply("isnan", value), first_nan, position, INT64)
    return [value, position]
