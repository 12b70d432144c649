"""Sorting, medians and quantiles. Every sort is stable, which any `kind` allows."""

from functools import partial
from typing import Any

import numpy as np

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import sorting
from fusescope.frontends.composites.movement import distinct_axes
from fusescope.frontends.composites.searching import bits_for
from fusescope.frontends.numpy.rules.operands import axes_of, integers, require, sample
from fusescope.frontends.numpy.trace import Rule, Trace, holds_tracers
from fusescope.ir.dtypes import as_dtype
from fusescope.ir.graph import Node


def _sort(
    gives_positions: bool,
    trace: Trace,
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
) -> Any:
    x = trace.node(a)
    if axis is None or (gives_positions and not x.shape):
        x, axis = trace.builder.reshape(x, [x.size]), 0
    if not x.shape:
        raise ShapeError("An array with no axes cannot be sorted.")
    result = sorting.ranked(trace.builder, x, axis)[gives_positions]
    return trace.new_in_c_order(result) if gives_positions else result


def _partition(sort: Any, trace: Trace, a: Any, kth: Any, axis: int | None = -1) -> Any:
    """A sorted row is partitioned around every rank."""
    result = sort(trace.array(a), axis)
    size = result.shape[axis or 0]
    if not all(-size <= rank < size for rank in integers(kth)) and result.size:
        raise ShapeError(f"An axis of size {size} has no rank {kth}.")
    return result


def _median(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    x = trace.node(a)
    dtype = as_dtype(np.mean(sample(x)).dtype)
    return sorting.median(trace.builder, x, axes_of(axis, len(x.shape)), keepdims, dtype)


def _shares(function: Any, q: Any, method: str) -> Any:
    require("method", method, "linear")
    if holds_tracers(q):
        raise UnsupportedError("q must be known while tracing. Pass it as a Python number.")
    if not np.size(q):
        raise ShapeError("q has no elements.")
    return np.asarray(q, float) / (100 if function in (np.percentile, np.nanpercentile) else 1)


def _quantile(
    function: Any,
    trace: Trace,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    shares = _shares(function, q, method)
    builder, x, apply = trace.builder, trace.node(a), trace.builder.elementwise
    dtype = as_dtype(function(sample(x), q).dtype)

    def blend(lower: Node, upper: Node, weight: Node | float) -> Node:
        """From the nearer end, as NumPy does."""
        lower, upper = builder.cast(lower, dtype), builder.cast(upper, dtype)
        if isinstance(weight, Node):
            is_late = apply("ge", weight, builder.constant(0.5))
            start = apply("where", is_late, upper, lower)
            share = builder.cast(apply("sub", weight, builder.cast(is_late, weight.dtype)), dtype)
        else:
            start, weight = (upper, weight - 1) if weight >= 0.5 else (lower, weight)
            share = builder.constant(weight, dtype)
        return apply("add", start, apply("mul", apply("sub", upper, lower), share))

    axes = axes_of(axis, len(x.shape))
    found = [sorting.between(builder, x, axes, keepdims, share, blend) for share in shares.flat]
    stacked = builder.concat([builder.reshape(each, [1, *each.shape]) for each in found], 0)
    return builder.reshape(stacked, [*shares.shape, *found[0].shape])


def _around(trace: Trace, a: Any, axis: Any, keepdims: bool, shares: Any) -> list[Any]:
    """Of the values that are not NaN, which sort first: the two around each share of the way, and
    how far between them it lies. Ranks are found in integers, which the dtype option leaves."""
    x = trace.node(a)
    axes = distinct_axes(axes_of(axis, len(x.shape)), len(x.shape))
    rows = trace.new(sorting.along_one_axis(trace.builder, x, axes))
    if not rows.shape[-1]:
        raise ShapeError("An axis of size 0 has no median or quantile.")
    bits = 62 - bits_for(rows.shape[-1])  # after the binary point
    last = np.maximum((~np.isnan(rows)).sum(-1, keepdims=True) - 1, 0)
    place = last * np.rint(np.ldexp(shares.ravel(), bits)).astype(np.int64)
    rank, rest, values = place >> bits, place % (1 << bits), np.sort(rows)
    found = [np.take_along_axis(values, k, -1) for k in (rank, rank + (rest > 0))]
    found.append(rest / float(1 << bits))
    kept = [1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes]
    return [np.moveaxis(each, -1, 0).reshape((*shares.shape, *kept)) for each in found]


def _nanmedian(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    lower, upper, weight = _around(trace, a, axis, keepdims, np.asarray(0.5))
    return np.where(weight > 0, np.mean(np.stack([lower, upper]), 0), lower)[()]


def _nanquantile(
    function: Any,
    trace: Trace,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    shares, a = _shares(function, q, method), trace.array(a)
    dtype = function(sample(a), q).dtype
    lower, upper, weight = (x.astype(dtype) for x in _around(trace, a, axis, keepdims, shares))
    step = upper - lower
    return np.where(weight < 0.5, lower + step * weight, upper - step * (1 - weight))[()]


RULES: dict[Any, Rule] = {
    np.sort: partial(_sort, False),
    np.argsort: partial(_sort, True),
    np.partition: partial(_partition, np.sort),
    np.argpartition: partial(_partition, np.argsort),
    np.median: _median,
    np.nanmedian: _nanmedian,
    np.nanquantile: partial(_nanquantile, np.nanquantile),
    np.nanpercentile: partial(_nanquantile, np.nanpercentile),
    np.quantile: partial(_quantile, np.quantile),
    np.percentile: partial(_quantile, np.percentile),
}
