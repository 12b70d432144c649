"""Pooling over the trailing axes, as a reduction over a view of the windows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fusescope.errors import ShapeError
from fusescope.frontends.composites import tables
from fusescope.frontends.composites.arithmetic import widen
from fusescope.frontends.composites.convolution import Pads, pad_space
from fusescope.frontends.composites.indexing import take
from fusescope.frontends.composites.statistics import mean
from fusescope.frontends.composites.tables import Table
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import BOOL, INT32
from fusescope.ir.graph import Node
from fusescope.ir.ops import COMBINERS
from fusescope.ir.sizes import at_most, divides, is_dynamic, same


@dataclass(frozen=True)
class Windows:
    """With `ceil_mode` a last window may overhang, if it starts before the input ends."""

    kernel: Sequence[int]
    strides: Sequence[int]
    pads: Pads
    dilations: Sequence[int] | None = None
    ceil_mode: bool = False

    def overhangs(self, space: Sequence[int]) -> list[int]:
        """For each axis, how far the last window reaches beyond the padding."""
        dilations = self.dilations or [1] * len(self.kernel)
        settings = (space, self.kernel, self.strides, self.pads, dilations)
        if len({len(setting) for setting in settings}) > 1 or min(self.strides, default=1) < 1:
            raise ShapeError(f"{self} does not fit {len(space)} spatial axes.")
        overhangs = []
        for size, elements, stride, (before, after), dilation in zip(*settings, strict=True):
            room = before + size + after - dilation * (elements - 1) - 1
            overhang = -room % stride if self.ceil_mode else 0
            is_kept = same(overhang, 0) or room + overhang < before + size
            overhangs.append(overhang if is_kept else 0)
        return overhangs

    def view(self, builder: Builder, x: Node, fill: float) -> Node:
        """`x` as (..., *windows, *elements)."""
        rank = len(self.kernel)
        overhangs = self.overhangs(x.shape[-rank:])
        pads = [(b, a + more) for (b, a), more in zip(self.pads, overhangs, strict=True)]
        padded = pad_space(builder, x, pads, fill)
        return builder.window(padded, range(-rank, 0), self.kernel, self.strides, self.dilations)


def max_pool(builder: Builder, x: Node, windows: Windows) -> Node:
    elements = windows.view(builder, x, COMBINERS["max"].identity(x.dtype))
    return builder.reduce("max", elements, range(-len(windows.kernel), 0))


def sum_pool(builder: Builder, x: Node, windows: Windows) -> Node:
    return builder.reduce("sum", windows.view(builder, x, 0), range(-len(windows.kernel), 0))


def average_pool(builder: Builder, x: Node, windows: Windows, count_padding: bool) -> Node:
    """The overhang of `ceil_mode` never counts towards the divisor."""
    rank = len(windows.kernel)
    sums = sum_pool(builder, widen(builder, x), windows)
    table: Table = 1
    for axis, (size, (before, after)) in enumerate(zip(x.shape[-rank:], windows.pads, strict=True)):
        count, stride, kernel = sums.shape[axis - rank], windows.strides[axis], windows.kernel[axis]
        dilation = windows.dilations[axis] if windows.dilations else 1
        low, high = (0, before + size + after) if count_padding else (before, before + size)
        inside: Table = kernel
        if not (same(low, 0) and at_most((count - 1) * stride + (kernel - 1) * dilation + 1, high)):
            starts = tables.arange(builder, count, using=(low, high, kernel)) * stride
            first, stop = ((edge + dilation - 1 - starts) // dilation for edge in (low, high))
            inside = np.clip(stop, 0, kernel) - np.clip(first, 0, kernel)
            inside = inside.reshape(count, *[1] * (rank - 1 - axis))
        table = inside * table
    if type(table) is np.ndarray:
        is_even = np.unique(table).size == 1
        if not is_even and not is_dynamic(*sums.shape[-rank:]):
            table = np.broadcast_to(table, sums.shape[-rank:]).copy()
        table = table.flat[0] if is_even else table
    divisor = tables.as_node(builder, table, sums.dtype)
    return builder.cast(builder.elementwise("div", sums, divisor), x.dtype)


def adaptive_pool(builder: Builder, x: Node, sizes: Sequence[int], op: str) -> Node:
    """`op` is "max" or "mean". Window i of o over n elements is floor(i·n/o) to ceil((i+1)·n/o)."""
    leading, space = x.shape[: -len(sizes)], x.shape[-len(sizes) :]
    if len(space) != len(sizes) or any(n < 1 for n in (*sizes, *space)):
        raise ShapeError(f"An array of shape {x.shape} cannot be pooled to {tuple(sizes)}.")
    axes = range(len(leading) + 1, len(leading) + 2 * len(sizes), 2)
    if all(divides(o, n) for n, o in zip(space, sizes, strict=True)):
        split = [size for n, o in zip(space, sizes, strict=True) for size in (o, n // o)]
        elements = builder.reshape(x, [*leading, *split])
        return (
            builder.reduce("max", elements, axes) if op == "max" else mean(builder, elements, axes)
        )

    # Windows differ in length, so the shorter ones repeat their last element, with no weight.
    elements, masks, lengths = widen(builder, x), [], []
    for axis, n, o in zip(axes, space, sizes, strict=True):
        steps = tables.arange(builder, o, using=[n])[:, None]
        starts, ends = steps * n // o, ((steps + 1) * n + o - 1) // o
        longest = (n + o - 1) // o + 1 if is_dynamic(n, o) else (ends - starts).max()
        positions = starts + tables.arange(builder, longest)
        masks.append(positions < ends)
        lengths.append(ends - starts)
        index = tables.as_node(builder, np.minimum(positions, ends - 1), INT32)
        elements = take(builder, elements, index, axis - 1)
    if op == "max":
        return builder.cast(builder.reduce("max", elements, axes), x.dtype)
    zero = builder.constant(0, elements.dtype)
    inside = tables.as_node(builder, functools.reduce(_outer, masks))
    sums = builder.reduce("sum", builder.elementwise("where", inside, elements, zero), axes)
    counts = tables.as_node(builder, functools.reduce(_outer, lengths).reshape(*sizes), sums.dtype)
    return builder.cast(builder.elementwise("div", sums, counts), x.dtype)


def _outer(a: Table, b: Table) -> Table:
    a = a.reshape(*a.shape, *[1] * len(b.shape))
    return a & b if a.dtype == BOOL else a * b
