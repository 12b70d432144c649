"""The structural ops in NumPy, which is the definition of what each means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fusescope.errors import IndexRangeError
from fusescope.ir.access import indexed_place
from fusescope.ir.dtypes import Array, Shape, accumulator_of
from fusescope.ir.ops import COMBINERS, ELEMENTWISE

if TYPE_CHECKING:
    from fusescope.ir.graph import Node


def index_error(node: Node, size: int, is_repeated: bool = False) -> str:
    """The message for an index that misses an axis of `size` elements."""
    place = f" ({node.origin})" if node.origin.file else ""
    if "error" in node.attrs and not is_repeated:
        return f"{node.attrs['error']}{place}."
    place = " or another result of its line" * is_repeated + place
    lowest = f"-({size})" if " " in f"{size}" else f"-{size}" if size else 0
    return (
        f"An index in {node.name}{place} is out of range for an axis of size {size}. "
        f"Indices must lie between {lowest} and {size - 1}, and some ops take no negative ones."
    )


def _region(node: Node, shape: Shape) -> tuple[slice, ...]:
    region = []
    for start, step, size in zip(node.attrs["starts"], node.attrs["steps"], shape, strict=True):
        stop = start + step * size
        region.append(slice(start, stop if stop >= 0 else None, step) if size else slice(0))
    return tuple(region)


def sliced(node: Node, x: Array) -> Array:
    return x[_region(node, node.shape)]


def window(node: Node, x: Array) -> Array:
    strides, elements = list(x.strides), []
    attrs = node.attrs
    for axis, step, dilation in zip(attrs["axes"], attrs["steps"], attrs["dilations"], strict=True):
        elements.append(x.strides[axis] * dilation)
        strides[axis] *= step
    # NumPy cannot restride bfloat16, so restride its bits.
    bits = x.view(f"u{x.itemsize}")
    return np.lib.stride_tricks.as_strided(bits, node.shape, strides + elements).view(x.dtype)


def pad(node: Node, x: Array, fill: Array) -> Array:
    result = np.full(node.shape, fill, x.dtype)
    result[tuple(slice(b, b + n) for b, n in zip(node.attrs["before"], x.shape, strict=True))] = x
    return result


def update(node: Node, base: Array, values: Array) -> Array:
    result = base.copy()
    result[_region(node, values.shape)] = values
    return result


def _ufunc(op: str) -> Any:
    return ELEMENTWISE[COMBINERS[op].elementwise].numpy


def reduce(node: Node, x: Array) -> Any:
    wide = x.astype(accumulator_of(x.dtype), copy=False)
    if not x.size:
        return np.full(node.shape, COMBINERS[node.op].identity(wide.dtype), wide.dtype)
    return _ufunc(node.op).reduce(wide, node.attrs["axes"], wide.dtype).reshape(node.shape)


def arg_reduce(node: Node, x: Array) -> Any:
    axes = node.attrs["axes"]
    if node.size == 0:
        return np.empty(node.shape)
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(node.size, -1)
    return getattr(rows.astype(accumulator_of(x.dtype)), node.op)(axis=1).reshape(node.shape)


def scan(node: Node, x: Array) -> Any:
    wide = x.astype(accumulator_of(x.dtype), copy=False)
    return _ufunc(node.op).accumulate(wide, node.attrs["axis"], wide.dtype)


def sort(node: Node, x: Array, positions: Array | None = None) -> Any:
    axis, first, sign = node.attrs["axis"], node.attrs["first"], 1 - 2 * node.attrs["descending"]
    wide = x.astype(accumulator_of(x.dtype), copy=False)
    along = np.indices(x.shape, sparse=True)[axis] if positions is None else positions
    along = np.broadcast_to(along, x.shape)
    order = np.lexsort([along * sign, wide], axis)
    order = (order if sign > 0 else np.flip(order, axis)).take(
        range(first, first + node.shape[axis]), axis
    )
    return np.take_along_axis(x if node.op == "sort" else along, order, axis)


def _positions(node: Node, data: Array, indices: Sequence[Array], shape: Shape) -> Any:
    remaining, grid = iter(indices), np.indices(shape, sparse=True)
    positions = []
    for size, followed in zip(data.shape, node.attrs["follows"], strict=True):
        position = np.broadcast_to(next(remaining) if followed is None else grid[followed], shape)
        if position.size and not (-size <= int(position.min()) and int(position.max()) < size):
            raise IndexRangeError(index_error(node, size))
        positions.append(position.astype(np.int64))
    return tuple(positions)


def gather(node: Node, data: Array, *indices: Array) -> Any:
    return data[_positions(node, data, indices, node.shape)]


def scatter(node: Node, base: Array, values: Array, *indices: Array) -> Array:
    result = base.astype(accumulator_of(base.dtype), order="C")
    shape, offset, strides = indexed_place(node, base.shape)
    steps = [stride * result.itemsize for stride in strides]
    place = np.lib.stride_tricks.as_strided(result.reshape(-1)[offset:], shape, steps)
    positions = _positions(node, place, indices, values.shape)
    if node.attrs["combine"] != "set":
        _ufunc(node.attrs["combine"]).at(place, positions, values.astype(result.dtype))
    else:
        place[tuple(position.ravel() for position in positions)] = (
            values.ravel() if shape else values
        )
    return result


def assign(node: Node, base: Array, values: Array, counts: Array, *indices: Array) -> Array:
    """NumPy lets the last value win by itself."""
    return scatter(node, base, values, *indices)


def matmul(node: Node, a: Array, b: Array) -> Any:
    return np.matmul(*(x.astype(accumulator_of(x.dtype)) for x in (a, b)))


def softmax(scores: Array, zeroes: str | None) -> Any:
    largest = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - largest)
    weights /= weights.sum(-1, keepdims=True)
    is_zero = np.isnan(weights) if zeroes == "nan" else largest == -np.inf
    return np.where(is_zero, 0, weights) if zeroes else weights


def softmax_matmul(node: Node, *operands: Array) -> Any:
    scores, values = (x.astype(accumulator_of(x.dtype)) for x in operands)
    return with_statistics(node, softmax(scores, node.attrs["zeroes"]) @ values, scores)


def with_statistics(node: Node, result: Array, scores: Array) -> Any:
    if not (more := node.shape[-1] - result.shape[-1]):
        return result
    largest = scores.max(-1, keepdims=True, initial=-np.inf)
    total = np.exp(scores - np.where(largest == -np.inf, 0, largest)).sum(-1, keepdims=True)
    pair = (np.broadcast_to(x, (*result.shape[:-1], 1)) for x in (largest, total))
    return np.concatenate([result, *[*pair] * (more // 2)], -1)


def call(node: Node, *operands: Array) -> Any:
    return node.attrs["kernel"].reference(*(x.copy() for x in operands))
