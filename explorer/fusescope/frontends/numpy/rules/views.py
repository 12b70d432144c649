"""Functions whose result shares memory with their operand."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fusescope.errors import ShapeError
from fusescope.frontends.composites import bits, movement
from fusescope.frontends.numpy.rules.operands import axes_of, integer, integers, require
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import as_dtype
from fusescope.ir.graph import Node
from fusescope.ir.shapes import broadcast_shapes, normal_axis


def _view(lower: Callable[..., Any]) -> Rule:
    """A rule from a function of a Builder and a node, which returns one view of it or several."""

    def rule(trace: Trace, array: Any, /, *args: Any, **options: Any) -> Any:
        array = trace.array(array)
        result = lower(trace.builder, trace.node(array), *args, **options)
        if type(result) is Node:
            return trace.view(array, result)
        return type(result)(trace.view(array, node) for node in result)

    return rule


def _reshaped(builder: Builder, x: Node, shape: Any, order: str = "C") -> Node:
    require("order", order, "C", "F")
    if order == "C":
        return builder.reshape(x, integers(shape))
    return _transpose(builder, builder.reshape(_transpose(builder, x), integers(shape)[::-1]))


def _ravel(trace: Trace, a: Any, order: str = "C") -> Any:
    """Unlike reshape(-1), this copies whatever is not contiguous."""
    require("order", order, "C", "F")
    a = a.T if order == "F" else a
    flat = trace.builder.reshape(trace.node(a), [a.size])
    return trace.view(trace.contiguous(a), flat)


def _flatten(trace: Trace, a: Any, order: str = "C") -> Node:
    return _reshaped(trace.builder, trace.node(a), a.size, order)


def _transpose(builder: Builder, x: Node, axes: Any = None) -> Node:
    return builder.transpose(x, range(len(x.shape))[::-1] if axes is None else integers(axes))


def _squeeze(builder: Builder, x: Node, axis: Any = None) -> Node:
    ones = (axis for axis, size in enumerate(x.shape) if size == 1)
    return movement.squeeze(builder, x, list(ones) if axis is None else integers(axis))


def _moveaxis(builder: Builder, x: Node, source: Any, destination: Any) -> Node:
    return movement.move_axes(builder, x, integers(source), integers(destination))


def _at_least(rank: int, trace: Trace, *arrays: Any) -> Any:
    def raised(array: Any) -> Any:
        if array.ndim >= rank:
            return array
        shape = (1,) * (min(rank, 2) - array.ndim) + array.shape
        return array.reshape(shape + (1,) * (rank - len(shape)))

    results = tuple(raised(trace.array(array)) for array in arrays)
    return results[0] if len(results) == 1 else results


def _broadcast_arrays(trace: Trace, *values: Any) -> Any:
    arrays = [trace.array(value) for value in values]
    shape = broadcast_shapes("broadcast_arrays", [array.shape for array in arrays])
    return tuple(np.broadcast_to(array, shape) for array in arrays)


def _array_split(builder: Builder, x: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    if np.iterable(indices_or_sections):
        return movement.split(builder, x, axis, integers(indices_or_sections))
    if indices_or_sections < 1:
        raise ShapeError(f"An array cannot be split into {indices_or_sections} parts.")
    movement.check_part_count(indices_or_sections)
    size, count = x.shape[normal_axis(axis, len(x.shape))], integer(indices_or_sections)
    sizes = [(size + count - 1 - k) // count for k in range(count - 1)]
    return movement.split(builder, x, axis, list(accumulate(sizes)))


def _split(builder: Builder, x: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    if np.iterable(count := indices_or_sections) or count < 1:
        return _array_split(builder, x, count, axis)
    movement.check_part_count(count)
    size, count = x.shape[normal_axis(axis, len(x.shape))], int(count)
    if size % count:
        raise ShapeError(
            f"An axis of size {size} does not split into {count} equal parts. Use np.array_split."
        )
    edges = pairwise(size // count * k for k in range(count + 1))
    return [movement.slice_axis(builder, x, axis, slice(*pair)) for pair in edges]


def _hsplit(builder: Builder, x: Node, indices_or_sections: Any) -> list[Node]:
    return _split(builder, x, indices_or_sections, min(1, len(x.shape) - 1))


def _unstack(trace: Trace, x: Any, *, axis: int = 0) -> Any:
    movement.check_part_count(x.shape[normal_axis(axis, x.ndim)])
    return tuple(np.moveaxis(x, axis, 0))


def _windows(builder: Builder, x: Node, window_shape: Any, axis: Any = None) -> Node:
    sizes, axes = integers(window_shape), axes_of(axis, len(x.shape))
    if len(sizes) != len(axes):
        raise ShapeError(f"The window {sizes} needs one size for each of the axes {axes}.")
    return builder.window(x, axes, sizes)


def _diagonal(trace: Trace, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return trace.read_only_view(
        a, movement.diagonal(trace.builder, trace.node(a), axis1, axis2, integer(offset))
    )


def _trace(trace: Trace, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return _diagonal(trace, a, offset, axis1, axis2).sum(axis=-1)


def _rot90(trace: Trace, m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = movement.distinct_axes(integers(axes), m.ndim)
    flipped = [(), (second,), (first, second), (first,)][k % 4]
    return np.flip(m, flipped).swapaxes(first, second if k % 2 else first)


def _as_dtype(trace: Trace, a: Any, dtype: Any = None, type: Any = None) -> Any:
    if dtype == np.ndarray:
        dtype, type = None, dtype
    require("type", type, None, np.ndarray)
    x, dtype = trace.node(a), a.dtype if dtype is None else as_dtype(dtype)
    if dtype.itemsize == a.itemsize:
        return trace.view(a, bits.bitcast(trace.builder, x, dtype))
    return trace.read_only_view(a, bits.regrouped(trace.builder, x, dtype))


def _size(trace: Trace, a: Any, axis: Any = None) -> int:
    return math.prod(a.shape[normal_axis(k, a.ndim)] for k in axes_of(axis, a.ndim))


RULES: dict[Any, Rule] = {
    np.reshape: _view(_reshaped),
    np.ravel: _ravel,
    np.ndarray.flatten: _flatten,
    np.transpose: _view(_transpose),
    np.matrix_transpose: _view(lambda b, x: movement.swap_axes(b, x, -1, -2)),
    np.swapaxes: _view(lambda b, x, axis1, axis2: movement.swap_axes(b, x, axis1, axis2)),
    np.moveaxis: _view(_moveaxis),
    np.squeeze: _view(_squeeze),
    np.expand_dims: _view(lambda b, x, axis: movement.expand_dims(b, x, integers(axis))),
    np.atleast_1d: partial(_at_least, 1),
    np.atleast_2d: partial(_at_least, 2),
    np.atleast_3d: partial(_at_least, 3),
    np.broadcast_to: _view(lambda b, x, shape: b.broadcast(x, integers(shape))),
    np.broadcast_arrays: _broadcast_arrays,
    np.flip: _view(lambda b, x, axis=None: movement.flip(b, x, axes_of(axis, len(x.shape)))),
    np.flipud: _view(lambda b, x: movement.flip(b, x, [0])),
    np.fliplr: _view(lambda b, x: movement.flip(b, x, [1])),
    np.split: _view(_split),
    np.array_split: _view(_array_split),
    np.hsplit: _view(_hsplit),
    np.vsplit: _view(partial(_split, axis=0)),
    np.lib.stride_tricks.sliding_window_view: _view(_windows),
    np.diagonal: _diagonal,
    np.trace: _trace,
    np.rot90: _rot90,
    np.ndarray.view: _as_dtype,
    np.shape: lambda trace, a: a.shape,
    np.ndim: lambda trace, a: a.ndim,
    np.size: _size,
}
if hasattr(np, "unstack"):  # NumPy 2.1 added it.
    RULES[np.unstack] = _unstack
