"""Resizing one axis at a time. Each framework has its own rule for where the samples lie.

Positions and weights are tables: see `tables`. They are `Computed` if a size is given at run time.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusescope.errors import LimitError
from fusescope.frontends.composites import tables
from fusescope.frontends.composites.arithmetic import apply, widen
from fusescope.frontends.composites.indexing import take
from fusescope.frontends.composites.movement import repeat
from fusescope.frontends.composites.tables import Computed, Table
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import INT32, INT64
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis
from fusescope.ir.sizes import is_dynamic, typical

MOST_SAMPLES = 1 << 24

POSITIONS: dict[str, Callable[[Table, int, int], Table]] = {
    "half_pixel": lambda i, n, o: (i + 0.5) * n / o - 0.5,
    "align_corners": lambda i, n, o: i * (n - 1) / np.maximum(0 * i + o - 1, 1),
    "asymmetric": lambda i, n, o: i * n / o,
}
"""Where sample i of o lies among n elements."""


def samples(
    count: int, dtype: Any = np.int64, builder: Builder | None = None, using: Sequence[Any] = ()
) -> Table:
    """0 to `count` - 1. The samples' positions become a table, so there is a limit.

    With a builder, `count` and the sizes that the positions will be `using` may be dynamic.
    """
    if builder and is_dynamic(count, *using):
        return tables.arange(builder, count, dtype, using=using)
    if typical(count) > MOST_SAMPLES:
        raise LimitError(f"An axis can be resized to {MOST_SAMPLES:,} elements, not {count:,}.")
    return np.arange(operator.index(count), dtype=dtype)


def positions(rule: str, size: int, new_size: int, builder: Builder | None = None) -> Table:
    return POSITIONS[rule](samples(new_size, np.int64, builder, [size]), size, new_size)


def pick(builder: Builder, x: Node, axis: int, indices: Table) -> Node:
    """The given elements of an axis, clamped to it: nearest-neighbour resizing."""
    axis = normal_axis(axis, len(x.shape))
    size = x.shape[axis]
    if type(indices) is Computed or is_dynamic(size):
        last = builder.constant(size - 1, INT64)
        inside = apply(builder, "maximum", tables.as_node(builder, indices, INT64), 0)
        return take(builder, x, apply(builder, "minimum", inside, last), axis)
    indices = np.clip(indices, 0, size - 1)
    repeats = len(indices) // max(size, 1)
    if len(indices) < size or not np.array_equal(indices, np.arange(size).repeat(repeats)):
        return take(builder, x, builder.constant(indices, INT32), axis)
    return x if repeats == 1 else repeat(builder, x, axis, repeats)


def blend(builder: Builder, x: Node, axis: int, indices: Table, weights: Table) -> Node:
    """Sample i is the sum over t of `weights[i, t] * x[indices[i, t]]`. Halves come out widened."""
    axis = normal_axis(axis, len(x.shape))
    wide = widen(builder, x)
    count, taps = indices.shape
    shape = (count, *[1] * (len(x.shape) - axis - 1))
    total, *terms = (
        builder.elementwise(
            "mul",
            pick(builder, wide, axis, indices[:, tap]),
            tables.as_node(builder, weights[:, tap].reshape(*shape), wide.dtype),
        )
        for tap in range(taps)
    )
    for term in terms:
        total = builder.elementwise("add", total, term)
    return total


def linear(builder: Builder, x: Node, places: dict[int, Table]) -> Node:
    """Linear interpolation at the given positions of each axis, which are clamped to it."""
    result = x
    for axis, where in places.items():
        if is_dynamic(size := x.shape[axis]):
            where = Computed(builder, tables.as_node(builder, where))
        where = np.clip(where, 0, size - 1)
        if (
            type(where) is Computed
            or len(where) != size
            or not np.array_equal(where, np.arange(size))
        ):
            lower = np.floor(where)
            indices = np.stack([lower, lower + 1], axis=1).astype(np.int64)
            weights = np.stack([1 - (where - lower), where - lower], axis=1)
            result = blend(builder, result, axis, indices, weights)
    return builder.cast(result, x.dtype)
