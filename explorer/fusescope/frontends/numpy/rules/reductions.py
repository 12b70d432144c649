"""Reductions, scans and statistics."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import statistics
from fusescope.frontends.composites.movement import distinct_axes
from fusescope.frontends.numpy.rules.operands import axes_of, sample
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.dtypes import BOOL, FLOAT64, INT64, DType, accumulator_of, as_dtype, is_float
from fusescope.ir.graph import Node
from fusescope.ir.ops import COMBINERS
from fusescope.ir.sizes import Size, same

REDUCTION_OF: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}
_SCAN_OF: dict[np.ufunc, str] = {
    np.add: "cumsum",
    np.multiply: "cumprod",
    np.maximum: "cummax",
    np.minimum: "cummin",
}


def _reduce(
    ufunc: np.ufunc,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    if ufunc not in REDUCTION_OF:
        raise UnsupportedError(
            f"{ufunc.__name__}.reduce is not supported. "
            f"The ufuncs that reduce are {', '.join(u.__name__ for u in REDUCTION_OF)}."
        )
    builder, op, a = trace.builder, REDUCTION_OF[ufunc], trace.array(a)
    dtype = as_dtype(ufunc.reduce(sample(a), dtype=dtype).dtype)
    x = trace.node(a, dtype)
    axes = distinct_axes(() if not x.shape and axis in (0, -1) else axes_of(axis, a.ndim), a.ndim)
    identity = COMBINERS[op].identity(dtype)
    if where is not True:
        if op in ("max", "min") and initial is None:
            raise ShapeError(f"{op} with where= needs initial= too.")
        mask = builder.broadcast(trace.node(where), x.shape)
        x = builder.elementwise("where", mask, x, builder.constant(identity, dtype))
    if initial is None:
        # Even a sum over no axes starts from 0.0, which turns -0.0 into 0.0.
        return builder.reduce(op, x, axes, keepdims) if axes or op == "sum" else x
    start = builder.reshape(trace.node(initial, dtype), ())
    if any(same(x.shape[axis], 0) for axis in axes):
        shape = [1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes]
        return builder.broadcast(start, shape)
    total = builder.reduce(op, x, axes, keepdims, may_be_empty=True) if axes else x
    return builder.elementwise(COMBINERS[op].elementwise, start, total)


def _prod(trace: Trace, a: Any, *args: Any, **options: Any) -> Node:
    """The host works out `np.prod(x.shape)`."""
    if type(a) in (tuple, list) and {*map(type, a)} <= {int, Size} and not (args or options):
        return trace.node(math.prod(a), INT64)
    return _reduce(np.multiply, trace, a, *args, **options)


def _without_dtype(ufunc: np.ufunc) -> Rule:
    """The third parameter of these functions is `out`."""
    return lambda trace, a, axis=None, **options: _reduce(ufunc, trace, a, axis, **options)


def _ufunc_reduce(trace: Trace, ufunc: np.ufunc, a: Any, axis: Any = 0, **options: Any) -> Node:
    return _reduce(ufunc, trace, a, axis, **options)


def _arg_reduce(op: str, trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = trace.node(a)
    if not x.shape:
        return trace.builder.constant(0, INT64)
    result = trace.builder.reduce(op, x, range(a.ndim) if axis is None else [axis], keepdims)
    return trace.new_in_c_order(result, is_scalar=not result.shape)


def _scan(ufunc: np.ufunc, trace: Trace, a: Any, axis: Any = None, dtype: Any = None) -> Node:
    if ufunc not in _SCAN_OF:
        raise UnsupportedError(
            f"{ufunc.__name__}.accumulate is not supported. "
            f"The ufuncs that accumulate are {', '.join(u.__name__ for u in _SCAN_OF)}."
        )
    a = trace.array(a)
    x = trace.node(a, as_dtype(ufunc.accumulate(sample(a), dtype=dtype).dtype))
    if axis is None or not x.shape:
        x = trace.builder.reshape(x, [x.size])
    return trace.builder.scan(_SCAN_OF[ufunc], x, axis or 0)


def _accumulate(trace: Trace, ufunc: np.ufunc, a: Any, axis: int = 0, dtype: Any = None) -> Node:
    return _scan(ufunc, trace, a, axis, dtype)


def _statistic_dtype(a: Any, dtype: Any) -> DType:
    if dtype is None:
        return as_dtype(a.dtype if is_float(a.dtype) else FLOAT64)
    if not is_float(as_dtype(dtype)):
        raise UnsupportedError("A mean or variance needs a float dtype=. Cast the result instead.")
    return as_dtype(dtype)


def _mean(
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Node:
    dtype = _statistic_dtype(a, dtype)
    if where is True:
        return statistics.mean(trace.builder, trace.node(a, dtype), axes_of(axis, a.ndim), keepdims)
    wide = accumulator_of(dtype)
    total = _reduce(np.add, trace, a, axis, wide, keepdims=keepdims, where=where)
    mask = np.broadcast_to(trace.array(where), a.shape)
    count = trace.builder.cast(_reduce(np.add, trace, mask, axis, keepdims=keepdims), wide)
    return trace.builder.cast(trace.builder.elementwise("div", total, count), dtype)


def _spread(
    composite: Callable[..., Node],
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
    where: Any = True,
) -> Node:
    if ddof and correction:
        raise ShapeError("ddof= and correction= mean the same. Give one of them.")
    x = trace.node(a, _statistic_dtype(a, dtype))
    if where is True:
        return composite(trace.builder, x, axes_of(axis, a.ndim), keepdims, ddof or correction)
    wide = trace.new(x).astype(accumulator_of(x.dtype))
    centred = wide - wide.mean(axis, keepdims=True, where=where)
    count = np.broadcast_to(trace.array(where), a.shape).sum(axis, keepdims=keepdims)
    count = np.maximum(count - (ddof or correction), 0).astype(wide.dtype)
    variance = (centred * centred).sum(axis, keepdims=keepdims, where=where) / count
    return trace.node(variance if composite is statistics.variance else np.sqrt(variance), x.dtype)


def _average(
    trace: Trace, a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False
) -> Any:
    a = trace.array(a)
    if weights is None:
        return _mean(trace, a, axis, keepdims=keepdims)
    weights = trace.array(weights)
    dtype = np.average(sample(a), weights=sample(weights)).dtype
    if weights.ndim != a.ndim or weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise ShapeError(f"Weights of shape {weights.shape} do not fit {a.shape} on {axis=}.")
        weights = weights.reshape([n if k == axis % a.ndim else 1 for k, n in enumerate(a.shape)])
    total = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims)
    return total / weights.sum(axis, dtype, keepdims=keepdims)


def _vector_norm(
    trace: Trace, x: Any, *, axis: Any = None, keepdims: bool = False, ord: float = 2
) -> Node:
    # NumPy does not count bfloat16 as a float here.
    node = trace.node(x, x.dtype if x.dtype.kind == "f" else FLOAT64)
    return statistics.vector_norm(trace.builder, node, axes_of(axis, x.ndim), keepdims, ord)


def _norm(trace: Trace, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    count = len(axes_of(axis, x.ndim))
    if ord is None or (count == 2 and ord == "fro"):
        ord = 2
    elif count != 1 or isinstance(ord, str):
        raise UnsupportedError(
            f"The norm ord={ord!r} over {count} axes is not supported. "
            "Use a number with one axis, or ord='fro' with two."
        )
    return _vector_norm(trace, x, axis=axis, keepdims=keepdims, ord=ord)


def _skipping_nan(function: Callable[..., Any]) -> Rule:
    def rule(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return function(a, axis, keepdims=keepdims, where=~np.isnan(a))

    return rule


def _nan_spread(function: Callable[..., Any]) -> Rule:
    def rule(
        trace: Trace, a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Any:
        if not is_float(a.dtype):
            return function(a, axis, ddof=ddof, keepdims=keepdims)
        present = ~np.isnan(a)
        spread = function(a, axis, ddof=ddof, keepdims=keepdims, where=present)
        is_defined = present.sum(axis, keepdims=keepdims) > ddof
        return trace.node(np.where(is_defined, spread, math.nan), a.dtype)

    return rule


def _nan_extreme(function: Callable[..., Any], worst: float) -> Rule:
    def rule(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        if not is_float(a.dtype):
            return function(a, axis, keepdims=keepdims)
        missing = np.isnan(a)
        best = function(np.where(missing, a.dtype.type(worst), a), axis, keepdims=keepdims)
        return trace.node(np.where(missing.all(axis, keepdims=keepdims), math.nan, best), a.dtype)

    return rule


def _count_nonzero(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(BOOL).sum(axis, keepdims=keepdims)


def _ptp(trace: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


RULES: dict[Any, Rule] = {
    np.sum: partial(_reduce, np.add),
    np.prod: _prod,
    np.max: _without_dtype(np.maximum),
    np.amax: _without_dtype(np.maximum),
    np.min: _without_dtype(np.minimum),
    np.amin: _without_dtype(np.minimum),
    np.any: _without_dtype(np.logical_or),
    np.all: _without_dtype(np.logical_and),
    np.argmax: partial(_arg_reduce, "argmax"),
    np.argmin: partial(_arg_reduce, "argmin"),
    np.cumsum: partial(_scan, np.add),
    np.cumprod: partial(_scan, np.multiply),
    np.ufunc.reduce: _ufunc_reduce,
    np.ufunc.accumulate: _accumulate,
    np.mean: _mean,
    np.var: partial(_spread, statistics.variance),
    np.std: partial(_spread, statistics.standard_deviation),
    np.average: _average,
    np.linalg.norm: _norm,
    np.linalg.vector_norm: _vector_norm,
    np.nansum: _skipping_nan(np.sum),
    np.nanmean: _skipping_nan(np.mean),
    np.nanvar: _nan_spread(np.var),
    np.nanstd: _nan_spread(np.std),
    np.nanmax: _nan_extreme(np.max, -math.inf),
    np.nanmin: _nan_extreme(np.min, math.inf),
    np.count_nonzero: _count_nonzero,
    np.ptp: _ptp,
}
