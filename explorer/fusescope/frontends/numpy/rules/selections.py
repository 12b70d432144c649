"""Subscripts with a traced mask, or with indices that one has selected."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.numpy.rules.operands import at_least
from fusescope.frontends.numpy.rules.subscripts import Subscript, parse
from fusescope.frontends.numpy.selected import UNKNOWN_LENGTH, Selected
from fusescope.frontends.numpy.trace import Trace, holds_tracers
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.dtypes import BOOL, INT64
from fusescope.ir.sizes import same

_TWO_MASKS = (
    "These selections come from different masks, and whether their lengths agree is not known "
    "while tracing. Compute the mask once, or keep the shape with np.where(mask, a, b)."
)
_ANY_LENGTH = 2**61
"""Stands for the selected axis in a shape."""


def values_of(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(values_of, value))
    return value.values if type(value) is Selected else value


def spread_mask(trace: Trace, selected: Selected) -> Any:
    """It broadcasts against the values."""
    shape = (selected.mask.size, *[1] * (selected.rank_from_axis - 1))
    return trace.new(trace.builder.reshape(selected.mask, shape))


def filled(trace: Trace, selected: Selected, fill: Any) -> Any:
    return np.where(spread_mask(trace, selected), selected.values, selected.dtype.type(fill))


def require_one_mask(trace: Trace, selections: Sequence[Selected]) -> None:
    masks = {each.mask for each in selections}
    if len(masks) > 1 and len({trace.value_numbers.of(trace.builder, mask) for mask in masks}) > 1:
        raise UnsupportedError(_TWO_MASKS)


def aligned(trace: Trace, operands: Sequence[Any]) -> Selected:
    """The first selection among operands that must broadcast whatever its length is."""
    selections = [each for each in operands if type(each) is Selected]
    if len({each.rank_from_axis for each in selections}) != 1:
        raise UnsupportedError(UNKNOWN_LENGTH)
    require_one_mask(trace, selections)
    rank = selections[0].rank_from_axis
    for each in operands:
        if type(each) is not Selected and isinstance(each, np.ndarray | list | tuple | range):
            shape = (trace.array(each) if holds_tracers(each) else np.asarray(each)).shape
            if len(shape) >= rank and shape[-rank] != 1:
                raise UnsupportedError(UNKNOWN_LENGTH)
    return selections[0]


def nonzero(trace: Trace, a: Any) -> tuple[Selected, ...]:
    builder, mask = trace.builder, trace.node(a, BOOL)
    flat, rank = builder.reshape(mask, [mask.size]), len(mask.shape)
    along = (
        builder.reshape(builder.iota(size), (size, *[1] * (rank - axis - 1)))
        for axis, size in enumerate(mask.shape)
    )
    grids = (builder.reshape(builder.broadcast(x, mask.shape), flat.shape) for x in along)
    return tuple(Selected(trace.new(grid), flat, 0) for grid in grids)


# A mask in the key


def through_mask(trace: Trace, view: Any, subscript: Subscript) -> Selected:
    builder, axes = trace.builder, subscript.masked_axes
    mask = builder.reshape(trace.node(subscript.mask), [subscript.mask.size])
    shape = (*view.shape[: axes.start], mask.size, *view.shape[axes.stop :])
    values = trace.new(builder.reshape(trace.node(view), shape))
    return Selected(np.moveaxis(values, axes.start, subscript.position), mask, subscript.position)


def assigned_through_mask(trace: Trace, view: Any, subscript: Subscript, value: Any) -> Any:
    """The new value of the view."""
    old = through_mask(trace, view, subscript)
    aligned(trace, [old, value])
    new = old.values.copy()
    new[...] = values_of(value)
    new = np.where(spread_mask(trace, old), new, old.values)
    return np.moveaxis(new, old.axis, subscript.masked_axes.start).reshape(view.shape)


# Selections in the key


def _items(trace: Trace, key: Any) -> list[Any]:
    """Beside selected indices, a mask is the indices that it selects."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else [key]:
        is_mask = type(item) is Tracer and item.dtype == BOOL
        items += nonzero(trace, item) if is_mask else [item]
    return items


def _by_selected_indices(trace: Trace, shape: Any, items: list[Any]) -> tuple[Any, Selected]:
    """A key that reads element 0 for what is not selected, and a selection of the result's form."""
    if any(type(item) is Selected and item.dtype == BOOL for item in items):
        raise UnsupportedError(UNKNOWN_LENGTH)
    first = aligned(trace, items)
    key = tuple(filled(trace, item, 0) if type(item) is Selected else item for item in items)
    subscript = parse(trace, shape, key)
    after = len(subscript.shape) - len(subscript.arrays) - subscript.position
    form = trace.new(trace.builder.full([1] * (first.rank_from_axis + after), 0, BOOL))
    return key, Selected(form, first.mask, 0)


def _narrowed(trace: Trace, array: Selected, key: Any) -> Any:
    """The key into a selection's values for `v[v > 0]`; None for any other key."""
    if type(key) is not Selected or key.dtype != BOOL:
        return None
    if key.axis != array.axis:
        raise UnsupportedError(UNKNOWN_LENGTH)
    require_one_mask(trace, [array, key])
    return filled(trace, key, False)


def _axis_after(trace: Trace, array: Selected, key: Any) -> int:
    """Where the selected axis is after a key that leaves it whole."""
    shape = [_ANY_LENGTH if k == array.axis else n for k, n in enumerate(array.values.shape)]
    subscript = parse(trace, tuple(shape), key)
    if not subscript.is_basic or subscript.slices[array.axis] != slice(None):
        raise UnsupportedError(UNKNOWN_LENGTH)
    return [same(size, _ANY_LENGTH) for size in subscript.shape].index(True)


def _place_of(trace: Trace, array: Selected, index: Any) -> Any:
    """Of the selected element with this number. It is past the end if there is none."""
    counts, index = np.cumsum(trace.new(array.mask)), trace.array(index).astype(INT64)
    index = np.where(index < 0, index + counts[-1], index)
    return np.where(index < 0, counts.size, np.searchsorted(counts, index, "right"))[()]


def getitem(trace: Trace, function: Any, array: Any, key: Any) -> Any:
    if type(array) is not Selected:
        key, form = _by_selected_indices(trace, array.shape, _items(trace, key))
        return form.like(array[key])
    if (mask := _narrowed(trace, array, key)) is not None:
        return array.values[mask]
    is_number = isinstance(key, int | np.integer) and type(key) is not bool
    if is_number and array.axis == 0:
        return array.values[_place_of(trace, array, key)]
    axis = _axis_after(trace, array, key)
    return Selected(array.values[key], array.mask, axis)


def setitem(trace: Trace, function: Any, array: Any, key: Any, value: Any) -> None:
    items = key if isinstance(key, tuple) else [key]
    if type(array) is Selected:
        if (mask := _narrowed(trace, array, key)) is not None:
            array.values[mask] = value
        else:
            aligned(
                trace,
                [Selected(array.values[key], array.mask, _axis_after(trace, array, key)), value],
            )
            array.values[key] = values_of(value)
    elif Selected in map(type, items):
        _scatter(trace, function, array, key, value)
    elif parse(trace, trace.target(array).shape, key).mask is None:
        raise UnsupportedError(UNKNOWN_LENGTH)
    else:
        trace.rules[function](trace, array, key, value)


def at(
    trace: Trace, function: Any, ufunc: np.ufunc, array: Any, key: Any, value: Any = None
) -> None:
    _scatter(trace, ufunc.at, array, key, value)


def _scatter(trace: Trace, write: Callable[..., Any], array: Any, key: Any, value: Any) -> None:
    """What is not selected goes to a spare place at the end of one axis."""
    items = _items(trace, key)
    safe, form = _by_selected_indices(trace, trace.target(array).shape, items)
    aligned(trace, [form, value])
    axis = list(map(type, items)).index(Selected)
    if any(item is None or item is Ellipsis for item in items[:axis]):
        raise UnsupportedError(UNKNOWN_LENGTH)
    size, index = array.shape[axis], items[axis].values.astype(INT64)
    index = np.where(
        (index < -size) | (index >= size), size + 1, index % at_least(trace, size, 1, INT64)
    )
    index = np.where(spread_mask(trace, items[axis]), index, size)
    padded = np.pad(array, [(0, int(k == axis)) for k in range(array.ndim)])
    write(padded, (*safe[:axis], index, *safe[axis + 1 :]), values_of(value))
    array[...] = padded[*[slice(None)] * axis, :-1]
