"""Indexing by integer arrays, as the IR's gather and scatter."""

from collections.abc import Mapping
from dataclasses import dataclass

from fusescope.errors import IndexRangeError, ShapeError
from fusescope.ir.builder import Builder, Follows
from fusescope.ir.dtypes import Shape, is_integer
from fusescope.ir.graph import Node
from fusescope.ir.shapes import broadcast_shapes, normal_axis


@dataclass(frozen=True)
class Selection:
    """The places that some indices pick, in the terms of `Builder.gather`."""

    indices: tuple[Node, ...]
    follows: Follows
    shape: Shape


def select(builder: Builder, shape: Shape, indices: Mapping[int, Node], position: int) -> Selection:
    """`indices`, by axis, broadcast together. Their axes go at `position` among the other axes."""
    common = broadcast_shapes("indexing", [index.shape for index in indices.values()])
    others = [axis for axis in range(len(shape)) if axis not in indices]
    before, after = others[:position], others[position:]
    places = {axis: k for k, axis in enumerate(before)}
    places |= {axis: k for k, axis in enumerate(after, len(before) + len(common))}
    aligned = []
    for axis, index in sorted(indices.items()):
        _check_constant(index, axis, shape[axis])
        trailing = [1] * len(after) if index.shape else []
        aligned.append(builder.reshape(index, [*index.shape, *trailing]))
    return Selection(
        tuple(aligned),
        tuple(places.get(axis) for axis in range(len(shape))),
        (*(shape[axis] for axis in before), *common, *(shape[axis] for axis in after)),
    )


def select_along_axis(shape: Shape, index: Node, axis: int) -> Selection:
    """`index` has the array's rank, and picks along `axis` at its own position on the others."""
    if len(index.shape) != len(shape):
        raise ShapeError(f"Indices of shape {index.shape} need the rank of the shape {shape}.")
    axis = normal_axis(axis, len(shape))
    _check_constant(index, axis, shape[axis])
    follows = tuple(None if other == axis else other for other in range(len(shape)))
    return Selection((index,), follows, index.shape)


def gather(builder: Builder, data: Node, selection: Selection) -> Node:
    return builder.gather(data, selection.indices, selection.follows, selection.shape)


def scatter(builder: Builder, base: Node, selection: Selection, values: Node, combine: str) -> Node:
    values = builder.broadcast(builder.cast(values, base.dtype), selection.shape)
    return builder.scatter(base, selection.indices, selection.follows, values, combine)


def take(builder: Builder, data: Node, index: Node, axis: int) -> Node:
    axis = normal_axis(axis, len(data.shape))
    return gather(builder, data, select(builder, data.shape, {axis: index}, axis))


def take_along_axis(builder: Builder, data: Node, index: Node, axis: int) -> Node:
    return gather(builder, data, select_along_axis(data.shape, index, axis))


def check_index(index: int, axis: int, size: int) -> None:
    if not -size <= index < size:
        raise IndexRangeError(f"Index {index} is out of range for axis {axis} of size {size}.")


def _check_constant(index: Node, axis: int, size: int) -> None:
    if index.op == "constant" and index.size and is_integer(index.dtype):
        check_index(int(index.attrs["value"].min()), axis, size)
        check_index(int(index.attrs["value"].max()), axis, size)
