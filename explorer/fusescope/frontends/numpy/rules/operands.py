"""Reads the arguments that many NumPy functions share."""

import operator
from typing import Any

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.numpy.trace import Trace, holds_tracers, real_array
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.dtypes import DType, as_dtype


def is_weak(value: Any) -> bool:
    """A Python int or float takes its dtype from the arrays beside it."""
    return type(value) in (int, float)


def operand(trace: Trace, value: Any) -> Any:
    """A weak number, or something with a dtype. Nothing is added to the graph for a constant."""
    if type(value) is Tracer or is_weak(value):
        return value
    return trace.array(value) if holds_tracers(value) else real_array(value)


def sample(value: Any) -> Any:
    """A real stand-in for an operand, on which NumPy can be asked for a result's dtype."""
    return value if value is None or is_weak(value) else np.ones(1, value.dtype)


def common_dtype(values: list[Any]) -> DType:
    return as_dtype(np.result_type(*(v if is_weak(v) else v.dtype for v in values)))


def integers(value: Any) -> tuple[int, ...]:
    """One integer or several."""
    return tuple(map(operator.index, value)) if np.iterable(value) else (operator.index(value),)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else integers(axis)


def require(name: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        raise UnsupportedError(f"{name}={value!r} is not supported. Use {name}={supported[0]!r}.")
