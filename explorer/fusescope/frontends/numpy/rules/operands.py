"""Reads the arguments that many NumPy functions share."""

from typing import Any

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.numpy.trace import Trace, holds_tracers, real_array
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.dtypes import DType, as_dtype, is_integer
from fusescope.ir.sizes import Real, Size, is_dynamic, whole


def is_weak(value: Any) -> bool:
    """A Python int or float takes its dtype from the arrays beside it. So does a run-time size."""
    return type(value) in (int, float, Size, Real)


def operand(trace: Trace, value: Any) -> Any:
    """A weak number, or something with a dtype. Nothing is added to the graph for a constant."""
    if type(value) is Tracer or is_weak(value):
        return value
    return trace.array(value) if holds_tracers(value) else real_array(value)


def strong(trace: Trace, value: Any) -> Any:
    """An operand, where a number counts as an array."""
    if is_weak(value):
        return trace.array(value) if is_dynamic(value) else np.asarray(value)
    return operand(trace, value)


def sample(value: Any) -> Any:
    """A real stand-in for an operand, on which NumPy can be asked for a result's dtype."""
    if is_dynamic(value):
        return value.__class__(1)
    return value if value is None or is_weak(value) else np.ones(1, value.dtype)


def common_dtype(values: list[Any]) -> DType:
    return as_dtype(np.result_type(*(sample(v) if is_weak(v) else v.dtype for v in values)))


def number(value: Any) -> Any:
    """The formula in the place of a NumPy scalar that follows from sizes alone."""
    formula = value.formula() if type(value) is Tracer else None
    return value if formula is None else formula


def integer(value: Any) -> int:
    """`operator.index`, which takes run-time sizes too."""
    return whole(number(value) if type(value) is Tracer and is_integer(value.dtype) else value)


def at_least(trace: Trace, size: Any, least: int, dtype: DType) -> Any:
    """`max`, as a value and so with no guard."""
    if not is_dynamic(size):
        return max(size, least)
    return np.maximum(trace.new(trace.node(size, dtype)), least)


def integers(value: Any) -> tuple[int, ...]:
    """One integer or several."""
    return tuple(map(integer, value)) if np.iterable(value) else (integer(value),)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else integers(axis)


def require(name: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        raise UnsupportedError(f"{name}={value!r} is not supported. Use {name}={supported[0]!r}.")
