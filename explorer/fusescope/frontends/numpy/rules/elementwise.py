"""Elementwise functions that are not ufuncs."""

import operator
from typing import Any

import numpy as np

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.numpy import extras
from fusescope.frontends.numpy.rules.operands import is_weak, operand, sample
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.dtypes import BOOL, FLOAT64, as_dtype, is_float, is_integer
from fusescope.ir.graph import Node


def _where(trace: Trace, condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ShapeError("np.where takes a condition and two choices.")
    values = [operand(trace, choice) for choice in choices]
    dtype = as_dtype(np.where(True, *map(sample, values)).dtype)
    nodes = [trace.node(condition, BOOL), *(trace.node(value, dtype) for value in values)]
    return trace.new(trace.builder.elementwise("where", *nodes))


def _data_dependent_shape(trace: Trace, *args: Any, **options: Any) -> None:
    raise UnsupportedError(
        "The shape of this result depends on an array's values, which are not known while "
        "tracing. Keep the shape with np.where(condition, a, b)."
    )


def _clip(
    trace: Trace, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    a = trace.array(a)
    low, high = (
        None if bound is None else operand(trace, bound)
        for bound in (min if a_min is None else a_min, max if a_max is None else a_max)
    )
    dtype = as_dtype(np.clip(sample(a), sample(low), sample(high)).dtype)
    if is_integer(a.dtype):
        # A Python int beyond the dtype's range bounds nothing.
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    x = trace.node(a, dtype)
    for op, bound in (("maximum", low), ("minimum", high)):
        if bound is not None:
            x = trace.builder.elementwise(op, x, trace.node(bound, dtype))
    return x


def _round(trace: Trace, a: Any, decimals: int = 0) -> Any:
    """NumPy scales, rounds and scales back, each step in the array's own dtype."""
    a, decimals = trace.array(a), operator.index(decimals)
    dtype = as_dtype(np.round(sample(a), decimals).dtype)
    if is_integer(a.dtype) and decimals >= 0:
        # Some versions of NumPy hand back the array itself.
        return a if np.round(real := sample(a)) is real else trace.node(a)
    if decimals == 0:
        return np.rint(a)
    scale, x = 10.0 ** abs(decimals), a.astype(FLOAT64) if is_integer(a.dtype) else a
    rounded = np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return trace.node(rounded, dtype)


def _nan_to_num(
    trace: Trace, x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    builder, node = trace.builder, trace.node(x)
    result = node
    if node.dtype.kind == "f":
        limits = np.finfo(node.dtype)
        for test, replacement in (
            (builder.elementwise("isnan", node), nan),
            (trace.node(x == np.inf), limits.max if posinf is None else posinf),
            (trace.node(x == -np.inf), limits.min if neginf is None else neginf),
        ):
            result = builder.elementwise("where", test, trace.node(replacement, node.dtype), result)
    if copy or x.is_scalar:
        return result
    trace.write(x, result)
    return x


def _isclose(
    trace: Trace, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    a, b = operand(trace, a), operand(trace, b)
    b = b * 1.0 if is_weak(b) else b.astype(np.result_type(b.dtype, 1.0))
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


def _sinc(trace: Trace, x: Any) -> Any:
    angle = np.pi * trace.array(x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)[()]


def _select(trace: Trace, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choices = [operand(trace, choice) for choice in [*choicelist, default]]
    conditions = [trace.node(condition) for condition in condlist]
    if len(conditions) != len(choices) - 1:
        raise ShapeError("np.select needs one choice for each condition.")
    samples = [sample(choice) for choice in choices]
    dtype = as_dtype(np.select([np.True_] * len(conditions), samples[:-1], samples[-1]).dtype)
    result = trace.node(choices.pop(), dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = trace.builder.elementwise("where", condition, trace.node(choice, dtype), result)
    return trace.new(result)


def _in_floats(op: str) -> Rule:
    return lambda trace, x: trace.builder.elementwise(
        op, trace.node(x, extras.float_dtype(x.dtype))
    )


def _is_infinity(sign: int) -> Rule:
    return lambda trace, x: x == sign * np.inf if is_float(x.dtype) else np.isinf(x)


RULES: dict[Any, Rule] = {
    np.where: _where,
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.nan_to_num: _nan_to_num,
    np.isclose: _isclose,
    np.allclose: lambda trace, *args, **options: np.isclose(*args, **options).all(),
    np.sinc: _sinc,
    np.select: _select,
    np.isposinf: _is_infinity(1),
    np.isneginf: _is_infinity(-1),
    np.real: lambda trace, val: val,
    extras.erf: _in_floats("erf"),
    extras.rsqrt: _in_floats("rsqrt"),
    extras.cut: lambda trace, x: trace.builder.cut(trace.node(x)),
    **dict.fromkeys(
        (np.argwhere, np.unique, np.compress, np.extract),
        _data_dependent_shape,
    ),
}
