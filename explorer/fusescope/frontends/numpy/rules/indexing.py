"""Subscripts, read and written, and the functions that index."""

import functools
import math
import operator
from typing import Any

import numpy as np

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import indexing
from fusescope.frontends.numpy.rules import selections
from fusescope.frontends.numpy.rules.operands import integers, operand, require, sample, strong
from fusescope.frontends.numpy.rules.searching import raising_unless
from fusescope.frontends.numpy.rules.subscripts import Subscript, index_array, parse
from fusescope.frontends.numpy.rules.ufuncs import loop_dtypes
from fusescope.frontends.numpy.selected import UNKNOWN_LENGTH, Selected
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.dtypes import BOOL, INT64, Shape, is_float
from fusescope.ir.graph import Node
from fusescope.ir.shapes import broadcast_shapes, normal_axis
from fusescope.ir.sizes import proving, same

_COMBINES = {
    np.add: "sum",
    np.subtract: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
}


def _basic_view(trace: Trace, array: Any, subscript: Subscript) -> Any:
    sliced = trace.builder.slice(trace.node(array), subscript.slices)
    return trace.view(array, trace.builder.reshape(sliced, subscript.shape))


def _selection(trace: Trace, subscript: Subscript) -> indexing.Selection:
    if subscript.mask is not None:
        raise UnsupportedError(UNKNOWN_LENGTH)
    indices = {axis: trace.node(index) for axis, index in subscript.arrays.items()}
    return indexing.select(trace.builder, subscript.shape, indices, subscript.position)


def _getitem(trace: Trace, array: Any, key: Any) -> Any:
    subscript = parse(trace, array.shape, key)
    view = _basic_view(trace, array, subscript)
    if subscript.is_basic:
        if subscript.gives_scalar:
            return trace.node(view)
        if array.is_scalar:
            return trace.new(trace.node(view))
        view.selected_by = (array.memory, subscript.slices, subscript.shape)
        return view
    if subscript.mask is not None:
        return selections.through_mask(trace, view, subscript)
    node = indexing.gather(trace.builder, trace.node(view), _selection(trace, subscript))
    if node.shape and all(getattr(i, "is_scalar", False) for i in subscript.arrays.values()):
        return trace.view(view, node)
    if subscript.position:
        trace.lose_layout()  # NumPy keeps the indexed axes outermost in memory.
    return trace.new(node, is_scalar=subscript.gives_scalar and not node.shape)


def _fitted(trace: Trace, value: Any, array: Any, shape: Shape) -> Node:
    """An assigned value has the array's dtype, and may have spare leading axes of size 1."""
    node = trace.node(value, array.dtype)
    spare = max(0, len(node.shape) - len(shape))
    if all(size == 1 for size in node.shape[:spare]):
        return trace.builder.reshape(node, node.shape[spare:])
    return node


def _setitem(trace: Trace, array: Any, key: Any, value: Any) -> None:
    subscript = parse(trace, trace.target(array).shape, key)
    place = (array.memory, subscript.slices, subscript.shape)
    with proving():
        if subscript.is_basic and getattr(value, "selected_by", None) == place:
            return  # Python ends `x[1:] += y` by assigning the view to itself.
    builder, view = trace.builder, _basic_view(trace, array, subscript)
    if subscript.is_basic:
        result = _fitted(trace, value, array, view.shape)
    elif subscript.mask is not None and (
        type(value) is Selected or not same(strong(trace, value).size, 1)
    ):
        result = trace.node(selections.assigned_through_mask(trace, view, subscript, value))
    elif subscript.mask is not None:
        fill = builder.reshape(trace.node(value, array.dtype), ())
        result = builder.elementwise("where", trace.node(subscript.mask), fill, trace.node(view))
    else:
        selection = _selection(trace, subscript)
        values = _fitted(trace, value, array, selection.shape)
        result = indexing.scatter(builder, trace.node(view), selection, values, "set")
    trace.write(view, result)


def _at(trace: Trace, ufunc: np.ufunc, array: Any, key: Any, values: Any = None) -> None:
    if ufunc not in _COMBINES:
        raise UnsupportedError(
            f"{ufunc.__name__}.at is not supported. "
            f"It works for {', '.join(supported.__name__ for supported in _COMBINES)}."
        )
    subscript = parse(trace, trace.target(array).shape, key)
    values = strong(trace, values)
    dtype = loop_dtypes(ufunc, [array, values])[-1]
    # NumPy narrows after each element. Narrowing the values first is alike only within one kind.
    wraps_alike = _COMBINES[ufunc] in ("sum", "prod") and {dtype.kind, array.dtype.kind} <= {*"iu"}
    if dtype != array.dtype and not wraps_alike and not is_float(array.dtype):
        raise UnsupportedError(
            f"{ufunc.__name__}.at would narrow {dtype.name} to {array.dtype.name} after every "
            "element. Cast the values with .astype() first."
        )
    view = _basic_view(trace, array, subscript)
    if subscript.is_basic:
        ufunc(view, values, out=view, casting="unsafe")
        return
    node = trace.node(values, array.dtype)
    if ufunc is np.subtract:
        node = trace.builder.elementwise("neg", node)
    selection, base = _selection(trace, subscript), trace.node(view)
    trace.write(view, indexing.scatter(trace.builder, base, selection, node, _COMBINES[ufunc]))


def _take(trace: Trace, a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    require("mode", mode, "raise", "clip", "wrap")
    x, index = trace.node(a), index_array(trace, indices)
    if axis is None:
        x, axis = trace.builder.reshape(x, [x.size]), 0
    size = x.shape[normal_axis(axis, len(x.shape))]
    if mode != "raise" or index.dtype == BOOL:
        index = index.astype(INT64)
    if mode != "raise":
        index = np.clip(index, 0, size - 1) if mode == "clip" else index % size
    result = indexing.take(trace.builder, x, trace.node(index), axis)
    return trace.new_in_c_order(result, is_scalar=not result.shape)


def _spread(trace: Trace, shape: Shape, index: Node, axis: int) -> tuple[Shape, Node]:
    """The array's shape and the index, broadcast against each other on the other axes."""
    axis = normal_axis(axis, len(shape))
    if len(index.shape) != len(shape):
        raise ShapeError(f"Indices of shape {index.shape} need the rank of the shape {shape}.")

    def with_size(sizes: Shape, size: int) -> Shape:
        return (*sizes[:axis], size, *sizes[axis + 1 :])

    common = broadcast_shapes("indexing", [with_size(shape, 1), with_size(index.shape, 1)])
    index = trace.builder.broadcast(index, with_size(common, index.shape[axis]))
    return with_size(common, shape[axis]), index


def _take_along_axis(trace: Trace, arr: Any, indices: Any, axis: Any = -1) -> Node:
    builder, x = trace.builder, trace.node(arr)
    if axis is None:
        x, axis = builder.reshape(x, [x.size]), 0
    shape, index = _spread(trace, x.shape, trace.node(indices), axis)
    return indexing.take_along_axis(builder, builder.broadcast(x, shape), index, axis)


def _put_along_axis(trace: Trace, arr: Any, indices: Any, values: Any, axis: int) -> None:
    x = trace.node(trace.target(arr))
    _, index = _spread(trace, x.shape, trace.node(indices), axis)
    selection = indexing.select_along_axis(x.shape, index, axis)
    node = _fitted(trace, values, arr, selection.shape)
    trace.write(arr, indexing.scatter(trace.builder, x, selection, node, "set"))


def _unravel_index(trace: Trace, indices: Any, shape: Any) -> tuple[Any, ...]:
    sizes, flat = integers(shape), index_array(trace, indices).astype(INT64)
    is_inside = ((flat >= 0) & (flat < math.prod(sizes))).all()
    flat = raising_unless(trace, is_inside, flat, f"An index is outside the shape {sizes}")
    return tuple(flat // math.prod(sizes[k + 1 :]) % size for k, size in enumerate(sizes))


def _fill_diagonal(trace: Trace, a: Any, val: Any, wrap: bool = False) -> None:
    """Too few values are repeated."""
    shape = trace.target(a).shape
    if len(shape) < 2 or (len(shape) > 2 and any(n != shape[0] for n in shape)):
        raise ShapeError(f"np.fill_diagonal takes a matrix or a cube, not the shape {shape}.")
    require("wrap", wrap and shape[0] > shape[1] + 1, False)
    values = trace.new(trace.node(val, a.dtype)).flatten()
    first, *others = np.meshgrid(
        *(trace.new(trace.builder.iota(size)) for size in shape), indexing="ij", sparse=True
    )
    on_diagonal = functools.reduce(operator.and_, (first == other for other in others))
    if values.size:
        repeated = np.tile(values, -(-shape[0] // values.size))[: shape[0]]
        a[...] = np.where(on_diagonal, repeated.reshape(first.shape), a)


def _copyto(
    trace: Trace, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True
) -> None:
    src = operand(trace, src)
    np.copyto(np.empty(1, trace.target(dst).dtype), sample(src), casting)
    node = _fitted(trace, src, dst, dst.shape)
    if where is not True:
        node = trace.builder.elementwise("where", trace.node(where), node, trace.node(dst))
    trace.write(dst, node)


RULES: dict[Any, Rule] = {
    operator.getitem: _getitem,
    operator.setitem: _setitem,
    np.ufunc.at: _at,
    np.take: _take,
    np.take_along_axis: _take_along_axis,
    np.put_along_axis: _put_along_axis,
    np.unravel_index: _unravel_index,
    np.copyto: _copyto,
    np.fill_diagonal: _fill_diagonal,
    np.nonzero: selections.nonzero,
    np.flatnonzero: lambda trace, a: selections.nonzero(trace, a.flatten())[0],
}
