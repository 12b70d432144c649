"""Splits what stands between square brackets into a view, and index arrays that apply to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fusescope.errors import IndexRangeError, ShapeError, UnsupportedError
from fusescope.frontends.composites.indexing import check_index
from fusescope.frontends.numpy.rules.operands import integer, number, strong
from fusescope.frontends.numpy.trace import Trace
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.dtypes import BOOL, INT64, Shape
from fusescope.ir.shapes import elements_of
from fusescope.ir.sizes import Size, same


@dataclass(frozen=True)
class Subscript:
    slices: tuple[slice, ...]  # one for each axis of the array
    shape: Shape  # of the view: integers have dropped their axes, and None has added its own
    arrays: dict[int, Any]  # the integer arrays, by axis of the view
    position: int  # where their axes go among the view's other axes
    mask: Any  # a traced boolean array that broadcasts against the view, or None
    masked_axes: range  # of the view
    gives_scalar: bool

    @property
    def is_basic(self) -> bool:
        return not self.arrays and self.mask is None


def index_array(trace: Trace, value: Any) -> Any:
    array = strong(trace, value)
    if isinstance(value, list | tuple) and same(array.size, 0):
        return array.astype(INT64)
    if array.dtype.kind not in "biu":
        raise ShapeError(f"An index must be an integer, not {array.dtype.name}. Use .astype(int).")
    return array


def parse(trace: Trace, shape: Shape, key: Any) -> Subscript:
    items = [_item(trace, item) for item in (key if isinstance(key, tuple) else [key])]
    spare = len(shape) - sum(map(_axes_taken, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexRangeError(f"There are too many indices for the shape {shape}.")

    slices: list[slice] = []
    sizes: list[int] = []
    arrays: dict[int, Any] = {}
    masks: dict[int, Any] = {}
    advanced: dict[int, int] = {}  # for each integer or array in the key, the view's axes before it
    for place, item in enumerate(items if ellipses else [*items, Ellipsis]):
        axis = len(slices)
        covered = shape[axis : axis + (spare if item is Ellipsis else _axes_taken(item))]
        if item is None:
            sizes.append(1)
        elif type(item) is slice:
            slices.append(item)
            sizes.append(elements_of(item, shape[axis])[2])
        elif isinstance(item, int):
            check_index(item, axis, shape[axis])
            advanced[place] = len(sizes)
            first = item if item >= 0 else item + shape[axis]
            slices.append(slice(first, first + 1))
        else:
            if item is not Ellipsis:
                advanced[place] = len(sizes)
                if item.dtype != BOOL:
                    arrays[len(sizes)] = item
                elif item.shape != covered:
                    raise ShapeError(f"A mask of shape {item.shape} does not fit axes {covered}.")
                elif type(item) is Tracer:
                    masks[len(sizes)] = item
                else:
                    arrays |= enumerate(np.nonzero(item), len(sizes))
            slices += [slice(None)] * len(covered)
            sizes += covered

    # Index arrays that stand side by side keep their place. Otherwise their axes come first.
    adjacent = advanced and max(advanced) - min(advanced) < len(advanced)
    position = min(advanced.values()) if adjacent else 0
    mask = _aligned_mask(masks, arrays, len(sizes))
    gives_scalar = not ellipses and len(sizes) == len(arrays)
    masked = next((range(axis, axis + each.ndim) for axis, each in masks.items()), range(0))
    return Subscript(tuple(slices), tuple(sizes), arrays, position, mask, masked, gives_scalar)


def _item(trace: Trace, item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) in (int, Size):
        return item
    if type(item) is slice:
        bounds = (item.start, item.stop, item.step)
        if any(type(number(bound)) is Tracer for bound in bounds):
            raise UnsupportedError(
                "A slice's bounds depend on an array's values, which are not known while tracing. "
                "For x[start : start + n], write x[start + np.arange(n)]."
            )
        return slice(*(None if bound is None else integer(bound) for bound in bounds))
    if type(item) is not Tracer and isinstance(item, np.integer):
        return int(item)
    array = index_array(trace, item)
    if type(array) is not Tracer and array.dtype == BOOL and not array.shape:
        raise UnsupportedError("True and False are not supported as indices. Use None or an int.")
    return array


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return len(item.shape) if getattr(item, "dtype", INT64) == BOOL else 1


def _aligned_mask(masks: dict[int, Any], arrays: dict[int, Any], rank: int) -> Any:
    if not masks:
        return None
    if len(masks) > 1 or arrays:
        raise UnsupportedError(
            "A mask beside another index array is not supported. Use np.where(mask, a, b)."
        )
    [(axis, mask)] = masks.items()
    return mask.reshape(mask.shape + (1,) * (rank - axis - mask.ndim))
