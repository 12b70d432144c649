"""Functions that assemble a new array from the elements of others."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import indexing, movement
from fusescope.frontends.numpy.rules.operands import (
    common_dtype,
    integer,
    integers,
    operand,
    require,
    strong,
)
from fusescope.frontends.numpy.trace import Rule, Trace, holds_tracers
from fusescope.ir.dtypes import BOOL, as_dtype
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis
from fusescope.ir.sizes import is_dynamic


def _parts(trace: Trace, arrays: Any, dtype: Any, casting: Any) -> list[Node]:
    values = [strong(trace, value) for value in arrays]
    dtype = common_dtype(values) if dtype is None else as_dtype(dtype)
    for source in dict.fromkeys(value.dtype for value in values):
        if not np.can_cast(source, dtype, casting):
            raise ShapeError(f"{source.name} cannot be cast to {dtype.name} under {casting=}.")
    return [trace.node(value, dtype) for value in values]


def _concatenate(
    trace: Trace, arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Node:
    parts = _parts(trace, arrays, dtype, casting)
    if axis is None:
        parts = [trace.builder.reshape(part, [part.size]) for part in parts]
    return trace.builder.concat(parts, axis or 0)


def _stack(
    trace: Trace, arrays: Any, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Node:
    return movement.stack(trace.builder, _parts(trace, arrays, dtype, casting), axis)


def _stacked(raise_rank: Callable[[Any], Any], axis: int) -> Rule:
    def rule(trace: Trace, tup: Any, **options: Any) -> Node:
        arrays = [raise_rank(trace.array(array)) for array in tup]
        return _concatenate(trace, arrays, min(axis, arrays[0].ndim - 1), **options)

    return rule


def _as_column(array: Any) -> Any:
    return array.reshape(array.size, 1) if array.ndim < 2 else array


def _append(trace: Trace, arr: Any, values: Any, axis: Any = None) -> Node:
    return _concatenate(trace, [arr, values], axis)


def _along(trace: Trace, arr: Any, obj: Any, axis: Any) -> tuple[Any, int]:
    if holds_tracers(obj):
        raise UnsupportedError(
            "These positions depend on an array's values, which are not known while tracing. "
            "Index with an array of the positions that stay."
        )
    arr = trace.array(arr)
    return (arr.ravel(), 0) if axis is None else (arr, normal_axis(axis, arr.ndim))


def _delete(trace: Trace, arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = _along(trace, arr, obj, axis)
    trace.lose_layout()
    return trace.node(np.take(arr, np.delete(np.arange(arr.shape[axis]), obj), axis))


def _insert(trace: Trace, arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    """The values join at the end. NumPy's own function orders the positions."""
    arr, axis = _along(trace, arr, obj, axis)
    size, values = arr.shape[axis], trace.new(trace.node(values, arr.dtype))
    values = values[(None,) * (arr.ndim - values.ndim) + (...,)]
    count = len(np.insert(np.arange(size), obj, 0)) - size
    if count == 1:  # any number of values may go to one place
        values = np.moveaxis(values, 0, axis) if np.ndim(obj) == 0 else values
        count = values.shape[axis]
    values = np.broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    order = np.insert(np.arange(size), obj, np.arange(size, size + count))
    trace.lose_layout()
    return trace.node(np.take(np.concatenate([arr, values], axis), order, axis))


def _joined(raise_rank: Callable[[Any], Any], axis: int, trace: Trace, items: Any) -> Node:
    """np.r_[...] or np.c_[...], in which Python's numbers take the arrays' dtype."""
    if any(isinstance(item, str | slice) for item in items):
        raise UnsupportedError("Beside a traced value, np.r_ and np.c_ take arrays and numbers.")
    dtype = common_dtype([operand(trace, item) for item in items])
    return _concatenate(trace, [raise_rank(trace.new(trace.node(x, dtype))) for x in items], axis)


def _pairs(widths: Any, rank: int) -> list[tuple[int, int]]:
    """No array holds a run-time size, so their places in a list are broadcast instead."""
    found: list[int] = []

    def places(value: Any) -> Any:
        if np.iterable(value):
            return [*map(places, value)]
        found.append(integer(value))
        return len(found) - 1

    return [(found[a], found[b]) for a, b in np.broadcast_to(places(widths), (rank, 2))]


def _pad(
    trace: Trace,
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
    reflect_type: str = "even",
) -> Any:
    require("reflect_type", reflect_type, "even")
    builder, x = trace.builder, trace.node(array)
    rank = len(x.shape)
    if isinstance(pad_width, dict):
        by_axis = {normal_axis(axis, rank): width for axis, width in pad_width.items()}
        pad_width = [_pairs(by_axis.get(axis, 0), 1)[0] for axis in range(rank)]
    widths = _pairs(pad_width, rank)
    if mode != "constant":
        return trace.new(movement.pad_from_inside(builder, x, widths, mode))
    if is_dynamic(constant_values) or np.size(constant_values) == 1:
        return trace.new(builder.pad(x, widths, trace.node(constant_values, x.dtype)))
    # Later axes own the corners.
    for axis, fills in enumerate(np.broadcast_to(np.asarray(constant_values), (rank, 2))):
        before, after = widths[axis]
        for side, fill in zip(((before, 0), (0, after)), fills, strict=True):
            one_side = [side if other == axis else (0, 0) for other in range(rank)]
            x = builder.pad(x, one_side, trace.node(fill, x.dtype))
    return trace.new(x)


def _roll(trace: Trace, a: Any, shift: Any, axis: Any = None) -> Any:
    builder, x = trace.builder, trace.node(a)
    if axis is None:
        x, axis = builder.reshape(x, [x.size]), 0
    shifts = integers(shift)
    for k, along in np.broadcast(np.arange(len(shifts)), integers(axis)):
        x = movement.roll(builder, x, int(along), shifts[k])
    return trace.new(builder.reshape(x, a.shape))


def _tile(trace: Trace, A: Any, reps: Any) -> Any:
    return trace.new(movement.tile(trace.builder, trace.node(A), integers(reps)))


def _repeat(trace: Trace, a: Any, repeats: Any, axis: Any = None) -> Any:
    builder, x, counts = trace.builder, trace.node(a), integers(repeats)
    if axis is None or not x.shape:
        x, axis = builder.reshape(x, [x.size]), axis or 0
    if len(counts) == 1:
        return trace.new_in_c_order(movement.repeat(builder, x, axis, counts[0]))
    if (size := x.shape[normal_axis(axis, len(x.shape))]) != len(counts):
        raise ShapeError(f"{len(counts)} counts do not fit an axis of size {size}.")
    sources = np.repeat(np.arange(len(counts)), counts)
    return trace.new_in_c_order(indexing.take(builder, x, builder.constant(sources), axis))


def _triangle(upper: bool, trace: Trace, m: Any, k: int = 0) -> Node:
    x = trace.node(m)
    if not x.shape:
        raise ShapeError("A value of rank 0 has no triangle.")
    square = trace.builder.broadcast(x, x.shape * 2) if len(x.shape) == 1 else x
    return movement.triangle(trace.builder, square, integer(k), upper)


def _diag(trace: Trace, v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(f"np.diag takes a vector or a matrix, not the shape {v.shape}.")
    columns = np.pad(v, (k, 0) if k > 0 else (0, -k))
    position = trace.new(trace.builder.iota(columns.size))
    return np.where(position == position[:, None] + k, columns, v.dtype.type(0))


def _diff(
    trace: Trace, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    if n < 0:
        raise ShapeError(f"The order of a difference cannot be {n}.")
    if n == 0:
        return a
    a = trace.array(a)
    axis = normal_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [trace.array(part) for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    leading = (slice(None),) * axis
    for _ in range(n):
        later, earlier = a[*leading, 1:], a[*leading, :-1]
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


RULES: dict[Any, Rule] = {
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.hstack: _stacked(np.atleast_1d, 1),
    np.vstack: _stacked(np.atleast_2d, 0),
    np.dstack: _stacked(np.atleast_3d, 2),
    np.column_stack: _stacked(_as_column, 1),
    np.append: _append,
    np.insert: _insert,
    np.delete: _delete,
    type(np.r_): partial(_joined, np.atleast_1d, 0),
    type(np.c_): partial(_joined, _as_column, -1),
    np.pad: _pad,
    np.roll: _roll,
    np.tile: _tile,
    np.repeat: _repeat,
    np.tril: partial(_triangle, False),
    np.triu: partial(_triangle, True),
    np.diag: _diag,
    np.diff: _diff,
}
