"""Functions that look values up in a table, or count them into bins."""

import operator
from typing import Any

import numpy as np

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites.searching import search_sorted
from fusescope.frontends.numpy.rules.operands import common_dtype, integer, operand, require, sample
from fusescope.frontends.numpy.trace import Rule, Trace, holds_tracers
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.dtypes import FLOAT64, INT64, is_float
from fusescope.ir.sizes import at_most

MOST_COMPARED = 64
"""np.isin searches a constant set that is larger."""


def raising_unless(trace: Trace, holds: Any, x: Any, error: str) -> Any:
    """`x`. For values on which NumPy would raise an error, an index goes out of range."""
    operands = [
        trace.builder.reshape(trace.node(x), (1, *x.shape)),
        trace.node(np.where(holds, 0, 1)),
    ]
    follows = (None, *range(x.ndim))
    node = trace.builder.add("gather", operands, x.shape, x.dtype, follows=follows, error=error)
    return trace.new(node, is_scalar=not node.shape)


def _vector(trace: Trace, name: str, value: Any) -> Any:
    array = trace.array(value)
    if array.ndim != 1:
        raise ShapeError(f"{name} must be a vector, and has the shape {array.shape}.")
    return array


def _searchsorted(trace: Trace, a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    require("side", side, "left", "right")
    a, v = _vector(trace, "The sorted array", a), trace.array(v)
    dtype = common_dtype([a, v])
    table = trace.node(a if sorter is None else a[sorter], dtype)
    found = search_sorted(trace.builder, table, trace.node(v, dtype), side == "right")
    return trace.new_in_c_order(found, is_scalar=not found.shape)


def _digitize(trace: Trace, x: Any, bins: Any, right: bool = False) -> Any:
    side: Any = "left" if right else "right"
    bins = operand(trace, bins)
    rising = np.searchsorted(trace.array(bins), x, side)
    if at_most(bins.size, 1) or (type(bins) is not Tracer and bins[0] <= bins[-1]):
        return rising
    falling = bins.size - np.searchsorted(trace.array(bins[::-1]), x, side)
    return np.where(bins[0] <= bins[-1], rising, falling)[()]


def _isin(
    trace: Trace,
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    x = trace.array(element)
    if not holds_tracers(test_elements) and np.size(test_elements) > MOST_COMPARED:
        table = trace.array(np.sort(test_elements, axis=None))
        found = table[np.minimum(np.searchsorted(table, x), len(table) - 1)] == x
    else:
        found = (x[..., None] == trace.array(test_elements).flatten()).any(-1)
    return (~found if invert else found)[...]


def _interp(trace: Trace, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x = trace.array(x).astype(FLOAT64)
    xp, fp = (_vector(trace, name, v).astype(FLOAT64) for name, v in (("xp", xp), ("fp", fp)))
    if xp.size != fp.size or not xp.size:
        raise ShapeError(f"np.interp has {xp.size} points and {fp.size} values.")
    y = fp[-1]
    if xp.size > 1:
        k = np.searchsorted(xp[1:-1], x, "right")
        x0, x1, y0, y1 = xp[k], xp[k + 1], fp[k], fp[k + 1]
        slope = (y1 - y0) / (x1 - x0)
        # An infinite value spoils the line from one end, but maybe not from the other.
        y = slope * (x - x0) + y0
        y = np.where(np.isnan(y), slope * (x - x1) + y1, y)
        y = np.where((x == x0) | np.isnan(y) & (y0 == y1), y0, y)
        y = np.where(np.isnan(x), x, np.where(x == xp[-1], fp[-1], y))
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return np.where(x > xp[-1], fp[-1] if right is None else right, y)[()]


def _counted(trace: Trace, bins: Any, size: int, weights: Any) -> Any:
    dtype = INT64 if weights is None else FLOAT64
    totals = trace.new(trace.builder.full([size], 0, dtype))
    np.add.at(totals, bins, 1 if weights is None else weights.astype(FLOAT64))
    return totals


def _weights_of(trace: Trace, x: Any, weights: Any) -> Any:
    weights = None if weights is None else trace.array(weights)
    if type(x) is type(weights) is Tracer and x.shape != weights.shape:
        raise ShapeError(f"Weights of shape {weights.shape} do not fit the shape {x.shape}.")
    return weights


def _bincount(trace: Trace, x: Any, weights: Any = None, minlength: int = 0) -> Any:
    size = integer(minlength)
    if not holds_tracers(x):
        size = len(np.bincount(x, minlength=size))
    elif size < 1:
        raise UnsupportedError(
            "The length of np.bincount depends on an array's values, which are not known while "
            "tracing. Give minlength=, larger than every value."
        )
    x = _vector(trace, "What np.bincount counts", x).astype(INT64, casting="same_kind")
    return _counted(trace, np.where(x < 0, size, x), size, _weights_of(trace, x, weights))


def _edges(trace: Trace, a: Any, bins: Any, limits: Any) -> Any:
    if isinstance(bins, str):
        raise UnsupportedError(
            f"The number of bins for bins={bins!r} depends on an array's values. Give a number."
        )
    if holds_tracers(bins) and trace.array(bins).ndim:
        return _vector(trace, "bins", bins)
    if np.iterable(bins) or not (limits is None or holds_tracers(limits)):
        return trace.array(np.histogram_bin_edges(sample(a), bins, limits))
    if operator.index(bins) < 1:
        raise ShapeError(f"A histogram cannot have {bins} bins.")
    low, high = (a.min(), a.max()) if limits is None else (operand(trace, x) for x in limits)
    dtype = common_dtype([low, high, a])
    dtype, margin = dtype if is_float(dtype) else FLOAT64, np.where(low == high, 0.5, 0)
    ends = np.stack([low - margin, high + margin]).astype(dtype)
    is_valid = np.isfinite(ends).all() & (low <= high)
    ends = raising_unless(trace, is_valid, ends, "A histogram's range is not a finite interval")
    return np.linspace(ends[0], ends[1], bins + 1)


def _histogram(
    trace: Trace,
    a: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    a = trace.array(a)
    a = a.astype(np.uint8) if a.dtype.kind == "b" else a
    edges, weights = _edges(trace, a, bins, range), _weights_of(trace, a, weights)
    size = edges.size - 1
    inside = (a >= edges[0]) & (a <= edges[-1])  # one more bin takes the rest
    found = np.where(inside, np.searchsorted(edges[1:-1], a, "right"), size)
    counts = _counted(trace, found, size + 1, weights)[:-1]
    counts = counts.astype(INT64 if weights is None else weights.dtype)
    return counts / np.diff(edges).astype(FLOAT64) / counts.sum() if density else counts, edges


RULES: dict[Any, Rule] = {
    np.searchsorted: _searchsorted,
    np.digitize: _digitize,
    np.isin: _isin,
    np.interp: _interp,
    np.bincount: _bincount,
    np.histogram: _histogram,
}
