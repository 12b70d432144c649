"""Sorting, and the ops that pick ranks."""

from fusescope.frontends.composites import sorting
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT32, is_float
from fusescope.ir.graph import Node


def argsort(
    builder: Builder, x: Node, *, axis: int = -1, descending: bool = False
) -> tuple[Node, ...]:
    return tuple(sorting.ranked(builder, x, axis, descending))


def top_k(
    builder: Builder, x: Node, k: int = 1, *, axis: int = -1, largest: bool = True
) -> tuple[Node, ...]:
    return tuple(sorting.ranked(builder, x, axis, largest, slice(0, k)))


def kth_value(
    builder: Builder, x: Node, *, k: int = 1, axis: int = -1, keepdim: bool = False
) -> tuple[Node, ...]:
    found, shape = sorting.ranked(builder, x, axis, ranks=slice(k - 1, k)), list(x.shape)
    if shape:
        del shape[axis]
    return tuple(each if keepdim else builder.reshape(each, shape) for each in found)


def median(
    builder: Builder, x: Node, *, axis: list[int], keepdim: bool = False, mode: str = "avg"
) -> Node:
    axes = axis or range(len(x.shape))
    if mode == "min":
        return sorting.between(builder, x, axes, keepdim, 0.5, lambda lower, *_: lower)
    return sorting.median(builder, x, axes, keepdim, x.dtype if is_float(x.dtype) else FLOAT32)
