"""Where NumPy would put each value in memory, which decides whether a reshape copies.

Run-time sizes are compared only with `==` and `!=`. So under `proving` each counts as a long axis,
and what is a view then is one at every size.
"""

import math
from dataclasses import dataclass

from fusescope.ir.dtypes import Shape
from fusescope.ir.graph import Node
from fusescope.ir.sizes import at_most, grown, proving

UNKNOWN = 1
"""The assumption that can never be checked: that NumPy laid some result out in C order."""
SIZES = 2
"""The assumption that run-time sizes are like the example's: with an axis of 1, more is a view."""


def contiguous_argument(position: int) -> int:
    """The assumption that one array argument is C-contiguous. Assumptions combine with `|`."""
    return 4 << position


@dataclass(frozen=True, slots=True)
class Layout:
    """Strides in elements, and the assumptions under which they are NumPy's."""

    shape: Shape
    strides: Shape
    assumes: int

    @property
    def is_contiguous(self) -> bool:
        packed = contiguous(self.shape, 0).strides
        return all(
            a == b or n in (0, 1) for a, b, n in zip(self.strides, packed, self.shape, strict=True)
        )

    @property
    def passed_on(self) -> int:
        """The assumptions under which a result computed from this value is in C order."""
        pairs = zip(self.strides, self.shape, strict=True)
        strides = [abs(grown(stride)) for stride, size in pairs if not at_most(size, 1)]
        descending = all(a > b for a, b in zip(strides, [*strides[1:], 0], strict=False))
        return self.assumes if descending else UNKNOWN


def contiguous(shape: Shape, assumes: int) -> Layout:
    return Layout(shape, tuple(math.prod(shape[k + 1 :]) for k in range(len(shape))), assumes)


def merges_axes(old: Shape, new: Shape) -> bool:
    """A reshape that only splits axes is a view in any layout."""
    with proving():
        return 0 not in old and not _boundaries(old) <= _boundaries(new)


def viewed(layout: Layout, view: Node) -> Layout | None:
    """The layout after a view; None if it is a reshape that has to copy."""
    if view.op == "bitcast":
        return layout
    if view.op == "transpose":
        strides = [layout.strides[axis] for axis in view.attrs["axes"]]
    elif view.op == "slice":
        strides = [s * step for s, step in zip(layout.strides, view.attrs["steps"], strict=True)]
    elif view.op == "reshape" and view.size:
        return _reshaped(layout, view.shape)
    else:
        return contiguous(view.shape, UNKNOWN)
    return Layout(view.shape, tuple(strides), layout.assumes)


def _boundaries(shape: Shape) -> set[int]:
    return {math.prod(shape[axis:]) for axis in range(len(shape) + 1)}


def _reshaped(layout: Layout, shape: Shape) -> Layout | None:
    old = [pair for pair in zip(layout.shape, layout.strides, strict=True) if pair[0] != 1]
    strides: list[int] = []
    # From the last axis backwards: `elements` evenly spaced elements are left to hand out.
    elements, stride = 1, 1
    for size in reversed(shape):
        while elements % size:
            if not old:  # only a guard says that the size divides
                return contiguous(shape, layout.assumes) if layout.is_contiguous else None
            next_size, next_stride = old.pop()
            if elements == 1:
                stride = next_stride
            elif next_stride != elements * stride:
                return None
            elements *= next_size
        strides.append(stride)
        elements, stride = elements // size, stride * size
    return Layout(shape, tuple(reversed(strides)), layout.assumes)
