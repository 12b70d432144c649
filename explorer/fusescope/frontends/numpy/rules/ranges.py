"""Arrays that are made from sizes alone: ranges, grids of indices and triangles of ones."""

import math
from typing import Any

import numpy as np

from fusescope.errors import ShapeError
from fusescope.frontends.composites.arithmetic import apply
from fusescope.frontends.numpy.rules.operands import (
    at_least,
    common_dtype,
    integer,
    integers,
    number,
    operand,
    require,
    sample,
)
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.dtypes import INT64, as_dtype, is_float
from fusescope.ir.sizes import at_most, is_dynamic, length_of, maximum, same


def _iota(trace: Trace, size: int) -> Any:
    return trace.new(trace.builder.iota(size))


def _arange(trace: Trace, *args: Any, **options: Any) -> Any:
    if is_dynamic(*map(number, (*args, *options.values()))):
        return _dynamic_range(trace, *args, **options)
    values = np.arange(*args, **options)
    if values.dtype == INT64 and np.array_equal(values, np.arange(values.size)):
        return trace.builder.iota(values.size)
    return trace.node(values)


def _dynamic_range(
    trace: Trace, start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None
) -> Any:
    bounds = (*((0, start) if stop is None else (start, stop)), 1 if step is None else step)
    if dtype is None:
        dtype = np.result_type(INT64, *(sample(operand(trace, x)) for x in bounds))
    builder, dtype = trace.builder, as_dtype(dtype)
    start, stop, step = map(_simplest, bounds)
    if step == 0:
        raise ShapeError("np.arange has a step of zero.")
    if all(isinstance(x, int) for x in (start, stop, step)):
        values = builder.iota(length_of(start, stop, step))
    else:
        if not is_float(dtype):
            raise ShapeError(f"A range of {dtype.name} needs whole numbers. Cast the result.")
        count = maximum(math.ceil((stop - start) / step), 0)
        values = builder.iota(count, dtype)
        # NumPy's step is the difference between its first two elements.
        first, second = (builder.constant(x, dtype) for x in (start, start + step))
        step = apply(builder, "sub", second, first)
    values = values if same(step, 1) else apply(builder, "mul", values, step)
    return builder.cast(values if same(start, 0) else apply(builder, "add", values, start), dtype)


def _simplest(value: Any) -> Any:
    value = number(value)
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if type(value) is float and value.is_integer() else value


def _linspace(
    trace: Trace,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    ends, num = [operand(trace, start), operand(trace, stop)], integer(num)
    working = common_dtype([*ends, 1.0])
    start, stop = np.broadcast_arrays(*(trace.new(trace.node(end, working)) for end in ends))
    intervals = num - endpoint
    position = _iota(trace, num).reshape(num, *[1] * start.ndim)
    step = (stop - start) / at_least(trace, intervals, 1, working)
    y = position.astype(working) * step + start
    if endpoint and not at_most(num, 1):
        y = np.where(position == at_least(trace, num - 1, 1, INT64), stop, y)
    if dtype is not None:
        y = (np.floor(y) if np.issubdtype(dtype, np.integer) else y).astype(dtype)
    return (y, step if intervals > 0 else np.nan) if retstep else y


def _logspace(
    trace: Trace,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
) -> Any:
    y = np.power(float(base), _linspace(trace, start, stop, num, endpoint))
    return y if dtype is None else y.astype(dtype)


def _indices(trace: Trace, dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    axes = [_iota(trace, size).astype(dtype) for size in integers(dimensions)]
    grids = np.meshgrid(*axes, indexing="ij", sparse=sparse, copy=sparse)
    return tuple(grids) if sparse else np.stack(grids)


def _by_diagonal(
    compare: np.ufunc, trace: Trace, rows: Any, columns: Any, k: Any, dtype: Any
) -> Any:
    rows, columns = integers([rows, rows if columns is None else columns])
    mask = compare(_iota(trace, columns), _iota(trace, rows)[:, None] + integer(k))
    return trace.new_in_c_order(trace.node(mask, as_dtype(dtype)))


def _eye(
    trace: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C"
) -> Any:
    if not is_dynamic(*map(number, (N, M, k))):
        return trace.node(np.eye(N, M, k, dtype, order))
    require("order", order, "C")
    return _by_diagonal(np.equal, trace, N, M, k, np.dtype(dtype))


def _tri(trace: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return _by_diagonal(np.less_equal, trace, N, M, k, np.dtype(dtype))


RULES: dict[Any, Rule] = {
    np.arange: _arange,
    np.linspace: _linspace,
    np.logspace: _logspace,
    np.indices: _indices,
    np.eye: _eye,
    np.identity: lambda trace, n, dtype=None: _eye(trace, n, dtype=dtype),
    np.tri: _tri,
}
