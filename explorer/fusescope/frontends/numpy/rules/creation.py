"""Functions that make, copy or cast arrays. Some arrive only by `like=` or a substitute."""

from functools import partial, update_wrapper
from typing import Any

import numpy as np

from fusescope.errors import ShapeError
from fusescope.frontends.numpy.memory import READ_ONLY
from fusescope.frontends.numpy.rules.operands import integers, is_weak, require, sample
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.dtypes import as_dtype, is_half
from fusescope.ir.graph import Node


def _in_order(trace: Trace, node: Node, order: str, is_scalar: bool = False) -> Any:
    require("order", order, "C", "K")
    return (trace.new_in_c_order if order == "C" else trace.new)(node, is_scalar)


def _astype(
    trace: Trace,
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    *,
    copy: bool = True,
) -> Any:
    dtype = as_dtype(dtype)
    if not np.can_cast(x.dtype, dtype, casting):
        raise ShapeError(f"{x.dtype.name} cannot be cast to {dtype.name} under {casting=}.")
    if not copy and dtype == x.dtype and order in ("C", "K"):
        return x if order == "K" else trace.contiguous(x)
    value = trace.node(x, dtype)
    if dtype == x.dtype and is_half(dtype):  # under precision="fast", this is where it rounds
        value = trace.builder.add("cast", [value], value.shape, dtype)
    return _in_order(trace, value, order, x.is_scalar)


def _array(
    trace: Trace,
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = None,
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    if copy:
        node = trace.node(object, None if dtype is None else as_dtype(dtype))
        array = _in_order(trace, node, order or "K")
    else:
        array = _asarray(trace, object, dtype, order)
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


def _asarray(
    trace: Trace,
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    copy: bool | None = None,
    device: Any = None,
) -> Any:
    require("device", device, "cpu", None)
    if copy:
        return _array(trace, a, dtype, order=order)
    if type(a) is not Tracer or a.is_scalar:
        array = _array(trace, a, dtype, order=order)
        # NumPy would hand back the real array, which no traced write can reach.
        if type(a) is np.ndarray and a.dtype == array.dtype:
            array.memory.read_only = READ_ONLY
        return array
    return _astype(trace, a, a.dtype if dtype is None else dtype, order or "K", copy=False)


def _full(
    trace: Trace,
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
) -> Any:
    require("device", device, "cpu", None)
    fill = trace.node(fill_value, None if dtype is None else as_dtype(dtype))
    return _in_order(trace, trace.builder.broadcast(fill, integers(shape)), order)


def _filled(fill_value: int, trace: Trace, shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return _full(trace, shape, fill_value, np.dtype(dtype), order)


def _full_like(
    trace: Trace, a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Any:
    trace.node(a)  # The result is laid out like `a`.
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    return _full(trace, shape, fill_value, dtype, order)


def _filled_like(fill_value: int) -> Rule:
    return lambda trace, a, *args, **options: _full_like(trace, a, fill_value, *args, **options)


def _blank(rule: Rule) -> Rule:
    def empty(trace: Trace, *args: Any, **options: Any) -> Any:
        array = rule(trace, *args, **options)
        array.memory.storage.is_blank = True
        return array

    return update_wrapper(empty, rule)


def _result_type(trace: Trace, *values: Any) -> Any:
    return np.result_type(*(sample(x) if type(x) is Tracer or is_weak(x) else x for x in values))


RULES: dict[Any, Rule] = {
    np.ndarray.astype: _astype,
    np.astype: _astype,
    np.ndarray.copy: lambda trace, a, order: _in_order(trace, trace.node(a), order, a.is_scalar),
    np.copy: lambda trace, a, order="K": _in_order(trace, trace.node(a), order),
    np.array: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: lambda trace, a, dtype=None: np.atleast_1d(
        _asarray(trace, a, dtype, "C")
    ),
    np.full: _full,
    np.zeros: partial(_filled, 0),
    np.empty: _blank(partial(_filled, 0)),
    np.ones: partial(_filled, 1),
    np.full_like: _full_like,
    np.zeros_like: _filled_like(0),
    np.empty_like: _blank(_filled_like(0)),
    np.ones_like: _filled_like(1),
    np.result_type: _result_type,
    np.iscomplexobj: lambda trace, x: False,
    np.isrealobj: lambda trace, x: True,
}
