"""Calls of ufuncs. NumPy picks the loop's dtypes, and the operands are cast to them."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites.arithmetic import apply
from fusescope.frontends.composites.contractions import matmul
from fusescope.frontends.numpy.rules.contractions import vecdot
from fusescope.frontends.numpy.rules.operands import is_weak, operand, require
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import BOOL, DType, accumulator_of, as_dtype, is_float, is_integer
from fusescope.ir.graph import Node
from fusescope.ir.ops import ELEMENTWISE
from fusescope.ir.shapes import broadcast_shapes
from fusescope.ir.sizes import Size

Lowering = Callable[..., Node]
"""Takes a Builder and operands of the loop's dtypes."""

_supported = functools.cache(as_dtype)  # Naming a dtype is slow, and every op has several.

_NEGATIVE_POWER = "Integers cannot be raised to negative powers. Cast the base to a float."
_COMPARISONS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}


def _row(op: str) -> Lowering:
    return lambda builder, *operands: builder.elementwise(op, *operands)


def _for_floats(op: str, otherwise: Lowering) -> Lowering:
    return lambda b, *xs: b.elementwise(op, *xs) if is_float(xs[0].dtype) else otherwise(b, *xs)


def _same(builder: Builder, x: Node) -> Node:
    return x


def _always(answer: bool) -> Lowering:
    return lambda builder, x: builder.full(x.shape, answer, BOOL)


def _logical(op: str) -> Lowering:
    return lambda builder, *xs: builder.elementwise(op, *(builder.cast(x, BOOL) for x in xs))


def _scaled(numerator: float, denominator: float) -> Lowering:
    def lower(builder: Builder, x: Node) -> Node:
        wide = builder.cast(x, accumulator_of(x.dtype))
        factor = builder.constant(wide.dtype.type(numerator) / wide.dtype.type(denominator))
        return builder.cast(builder.elementwise("mul", wide, factor), x.dtype)

    return lower


def _reciprocal(builder: Builder, x: Node) -> Node:
    if not is_float(x.dtype):
        raise UnsupportedError("np.reciprocal of integers is not supported. Write 1 / x.")
    return builder.elementwise("div", builder.constant(1, x.dtype), x)


def _power(builder: Builder, base: Node, exponent: Node) -> Node:
    if exponent.op == "constant" and is_integer(base.dtype) and (exponent.attrs["value"] < 0).any():
        raise ShapeError(_NEGATIVE_POWER)
    number = exponent.attrs["value"] if exponent.is_literal and not exponent.shape else None
    if number == 2:
        return builder.elementwise("mul", base, base)
    if number == -1:
        return _reciprocal(builder, base)
    if number == 0.5 and _takes_square_root(base.dtype):
        return builder.elementwise("sqrt", base)
    return builder.elementwise("pow", base, exponent)


def _takes_square_root(dtype: DType) -> bool:
    """Whether this NumPy has a shortcut for the exponent 0.5. It shows at -inf."""
    with np.errstate(invalid="ignore"):
        return bool(np.isnan(np.power(np.full(2, -np.inf, dtype), dtype.type(0.5))[0]))


def _heaviside(builder: Builder, x: Node, at_zero: Node) -> Node:
    zero = builder.constant(0, x.dtype)
    step = builder.elementwise("maximum", builder.elementwise("sign", x), zero)
    return builder.elementwise("where", builder.elementwise("eq", x, zero), at_zero, step)


def _ndtr(builder: Builder, x: Node) -> Node:
    """By erfc, which stays accurate far into the left tail."""
    tail = apply(builder, "erfc", apply(builder, "mul", x, -math.sqrt(0.5)))
    return apply(builder, "mul", tail, 0.5)


LOWERINGS: dict[Any, Lowering] = {
    **{row.numpy: _row(op) for op, row in ELEMENTWISE.items() if type(row.numpy) is np.ufunc},
    **{getattr(np, op): _for_floats(op, _same) for op in ("floor", "ceil", "trunc")},
    np.isnan: _for_floats("isnan", _always(False)),
    np.isinf: _for_floats("isinf", _always(False)),
    np.isfinite: _for_floats("isfinite", _always(True)),
    np.fmax: _for_floats("fmax", _row("maximum")),
    np.fmin: _for_floats("fmin", _row("minimum")),
    np.logical_and: _logical("and"),
    np.logical_or: _logical("or"),
    np.logical_xor: _logical("xor"),
    np.logical_not: _logical("not"),
    np.positive: _same,
    np.conjugate: _same,
    np.fabs: _row("abs"),
    np.square: lambda builder, x: builder.elementwise("mul", x, x),
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.float_power: _row("pow"),
    np.heaviside: _heaviside,
    np.deg2rad: _scaled(math.pi, 180),
    np.radians: _scaled(math.pi, 180),
    np.rad2deg: _scaled(180, math.pi),
    np.degrees: _scaled(180, math.pi),
    np.matmul: matmul,
}
_SCIPY = {"erf": _row("erf"), "erfc": _row("erfc"), "expit": _row("sigmoid"), "ndtr": _ndtr}


def lowering_of(ufunc: np.ufunc) -> Lowering:
    name = ufunc.__name__
    if ufunc in LOWERINGS:
        return LOWERINGS[ufunc]
    if name in _SCIPY and getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        return _SCIPY[name]
    raise UnsupportedError(
        f"The ufunc {name} is not supported. Write it in terms of those in docs/numpy.md, or "
        "compute it outside the function and pass the result in."
    )


def loop_dtypes(ufunc: np.ufunc, values: list[Any], out: Any = None, **options: Any) -> list[DType]:
    """The dtypes in which NumPy would compute: one for each operand, then the result's."""
    given = [value.__class__ if is_weak(value) else value.dtype for value in values]
    resolved = ufunc.resolve_dtypes((*given, None if out is None else out.dtype), **options)
    return list(map(_supported, resolved))


def _call(trace: Trace, ufunc: np.ufunc, *inputs: Any, out: Any = None, **options: Any) -> Any:
    if ufunc is np.divmod and out is None:
        return np.floor_divide(*inputs, **options), np.remainder(*inputs, **options)
    if ufunc is np.vecdot and out is None and options.keys() <= {"axis", "keepdims"}:
        return vecdot(trace, *inputs, **options)
    lowering_of(ufunc)
    target = None if out is None else trace.target(out[0])
    where, dtype = options.pop("where", True), options.pop("dtype", None)
    resolution = {"casting": options.pop("casting", "same_kind")}
    if dtype is not None:
        resolution["signature"] = (*[None] * ufunc.nin, as_dtype(dtype))
    if options:
        raise UnsupportedError(f"{ufunc.__name__} is not supported with {next(iter(options))}=.")
    values = [operand(trace, value) for value in inputs]
    if ufunc in _COMPARISONS and Size in map(type, values):
        values = _compared_exactly(trace, values)
    result = _compute(trace, ufunc, values, loop_dtypes(ufunc, values, target, **resolution))
    if where is not True:
        if target is None:
            raise UnsupportedError(
                "Without out=, where= leaves the other elements undefined. "
                "Pass out=np.zeros_like(x), or use np.where."
            )
        result = trace.builder.cast(result, target.dtype)
        result = trace.builder.elementwise("where", trace.node(where), result, trace.node(target))
    if target is None:
        return result
    trace.write(target, result)
    return target


def _compute(trace: Trace, ufunc: np.ufunc, values: list[Any], loop: list[DType]) -> Node:
    builder, dtypes = trace.builder, loop[:-1]
    if ufunc in _COMPARISONS and (answer := _beyond_range(ufunc, values)) is not None:
        shapes = [() if is_weak(value) else value.shape for value in values]
        return builder.full(broadcast_shapes(ufunc.__name__, shapes), answer, BOOL)
    if ufunc is np.power and type(values[1]) is Size and is_integer(dtypes[1]) and values[1] < 0:
        raise ShapeError(_NEGATIVE_POWER)
    nodes = [trace.node(value, dtype) for value, dtype in zip(values, dtypes, strict=True)]
    if ufunc in _COMPARISONS and dtypes[0] != dtypes[1]:
        return _compare_signed_with_unsigned(builder, ufunc, *nodes)
    return builder.cast(lowering_of(ufunc)(builder, *nodes), loop[-1])


def _compared_exactly(trace: Trace, values: list[Any]) -> list[Any]:
    """A size need not fit the dtype of the integers that it is compared with."""
    if any(not is_weak(value) and value.dtype.kind not in "iu" for value in values):
        return values
    return [trace.array(value) if type(value) is Size else value for value in values]


def _beyond_range(ufunc: np.ufunc, values: list[Any]) -> bool | None:
    """A comparison with a Python int that the array's dtype cannot hold has only one answer."""
    for number, array in (values, values[::-1]):
        if type(number) is int and not is_weak(array) and array.dtype.kind in "iu":
            limits = np.iinfo(array.dtype)
            if not limits.min <= number <= limits.max:
                return bool(_COMPARISONS[ufunc](*(v if v is number else 0 for v in values)))
    return None


def _compare_signed_with_unsigned(builder: Builder, ufunc: np.ufunc, a: Node, b: Node) -> Node:
    """No dtype holds both int64 and uint64, so negative values are answered separately."""
    signed, unsigned = (a, b) if a.dtype.kind == "i" else (b, a)
    if_negative = _COMPARISONS[ufunc](*(-1 if x is signed else 0 for x in (a, b)))
    negative = builder.elementwise("lt", signed, builder.constant(0, signed.dtype))
    otherwise = LOWERINGS[ufunc](builder, *(builder.cast(x, unsigned.dtype) for x in (a, b)))
    return builder.elementwise("where", negative, builder.constant(if_negative, BOOL), otherwise)


def _outer(trace: Trace, ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    require("signature", ufunc.signature, None)
    a, b = trace.array(a), trace.array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)


RULES: dict[Any, Rule] = {np.ufunc.__call__: _call, np.ufunc.outer: _outer}
