"""Elementwise ops. Operands are cast to the dtype that PyTorch promotes them to."""

from typing import Any

import numpy as np
import torch

from fusescope.frontends.composites.arithmetic import round_to_decimals
from fusescope.frontends.torch.rules.table import Op, Operand, lowers
from fusescope.frontends.torch.tensors import dtype_of
from fusescope.ir.dtypes import BOOL, accumulator_of, is_float, is_half
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic, same


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


DIRECT = {
    **_same("abs neg sqrt rsqrt exp exp2 expm1 log log2 log10 log1p erf erfc sigmoid"),
    **_same("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"),
    **_same("maximum minimum atan2 hypot logaddexp copysign fmod"),
    **{f"bitwise_{name}": name for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), "shift_left"),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), "shift_right"),
    "remainder": "mod",
}
"""Ops that are one row of the IR's table."""

FOR_FLOATS = {
    **{name: (name, "copy") for name in ("floor", "ceil", "trunc")},
    "round.default": ("rint", "copy"),
    "fmax": ("fmax", "maximum"),
    "fmin": ("fmin", "minimum"),
}
"""Ops that are one row for floats, and another for the other dtypes."""

POWERS = {
    0.5: lambda op, x: op.apply("sqrt", x),
    -0.5: lambda op, x: op.apply("rsqrt", x),
    -1: lambda op, x: op.apply("div", op.value(1, x.dtype), x),
    -2: lambda op, x: op.apply("div", op.value(1, x.dtype), op.apply("mul", x, x)),
    2: lambda op, x: op.apply("mul", x, x),
    3: lambda op, x: op.apply("mul", op.apply("mul", x, x), x),
}
"""The exponents for which PyTorch does not call pow."""


def _direct(name: str, row: str, other_row: str) -> None:
    @lowers(name)
    def lower(op: Op, *operands: Operand) -> Node:
        return op.apply(row if is_float(op.dtype) else other_row, *map(op.value, operands))


def _comparison(name: str) -> None:
    @lowers(name)
    def lower(op: Op, a: Operand, b: Operand) -> Node:
        return op.apply(name, op.value(a, dtype_of(torch.result_type(*op.given))), b)


def _logical(name: str) -> None:
    @lowers(f"logical_{name}")
    def lower(op: Op, *operands: Node) -> Node:
        return op.apply(name, *(op.value(x, BOOL) for x in operands))


def _predicate(name: str) -> None:
    @lowers(name)
    def lower(op: Op, x: Node) -> Node:
        if is_float(x.dtype):
            return op.apply(name, x)
        return op.apply("lt", x, 0) if name == "signbit" else op.builder.full(x.shape, False, BOOL)


for _name, _row in DIRECT.items():
    _direct(_name, _row, _row)
for _name, _rows in FOR_FLOATS.items():
    _direct(_name, *_rows)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _comparison(_name)
for _name in ("and", "or", "xor", "not"):
    _logical(_name)
for _name in ("isnan", "isinf", "signbit"):
    _predicate(_name)


def _with_scalar(op: Op, row: str, a: Operand, b: Operand) -> Node:
    """Beside a half tensor, a number or a wider 0-d tensor `b` keeps float32's precision."""
    if isinstance(b, Node):
        loses = not b.shape and b.dtype != op.dtype
    elif is_dynamic(b):
        loses = True
    else:
        with np.errstate(all="ignore"):
            loses = is_half(op.dtype) and float(np.asarray(b).astype(op.dtype)) != b
    if loses and is_half(op.dtype):
        return op.apply(row, op.wide(a), b)
    return op.apply(row, op.value(a), b)


def _sum(op: Op, row: str, a: Operand, b: Operand, alpha: float) -> Node:
    if not same(alpha, 1):
        return op.apply(row, op.wide(a), op.apply("mul", op.wide(b), alpha))
    # On the CPU, and only there, PyTorch rounds a scalar to half before adding it.
    return _with_scalar(op, row, a, b) if op.on_gpu else op.apply(row, op.value(a), b)


@lowers("add")
def add(op: Op, a: Operand, b: Operand, alpha: float = 1) -> Node:
    return _sum(op, "add", a, b, alpha)


@lowers("sub")
def sub(op: Op, a: Operand, b: Operand, alpha: float = 1) -> Node:
    return _sum(op, "sub", a, b, alpha)


@lowers("rsub")
def rsub(op: Op, a: Operand, b: Operand, alpha: float = 1) -> Node:
    return _sum(op, "sub", op.wide(b) if op.on_gpu else b, a, alpha)


@lowers("mul")
def mul(op: Op, a: Operand, b: Operand) -> Node:
    return _with_scalar(op, "mul", a, b)


@lowers("div")
def div(op: Op, a: Operand, b: Operand, rounding_mode: str | None = None) -> Node:
    if rounding_mode == "floor":
        return floor_divide(op, a, b)
    if is_float(op.dtype):
        quotient = _with_scalar(op, "div", a, b)
        return op.apply("trunc", quotient) if rounding_mode else quotient
    x = op.value(a)
    return op.apply("floor_div", op.apply("sub", x, op.apply("fmod", x, b)), b)


@lowers("floor_divide")
def floor_divide(op: Op, a: Operand, b: Operand) -> Node:
    return _with_scalar(op, "floor_div", a, b)


@lowers("prims::fma")
def multiply_add(op: Op, a: Operand, b: Operand, c: Operand) -> Node:
    """Dynamo writes it for `addcmul_`, which does not promise to round only once."""
    return op.apply("add", op.apply("mul", op.wide(a), b), c)


@lowers("reciprocal")
def reciprocal(op: Op, x: Node) -> Node:
    return op.apply("div", op.value(1), x)


@lowers("pow")
def power(op: Op, base: Operand, exponent: Operand) -> Any:
    is_fixed = not (isinstance(exponent, Node) or is_dynamic(exponent))
    if is_fixed and exponent in POWERS and is_float(op.dtype):
        return POWERS[exponent](op, op.wide(base))
    return op.apply("pow", op.value(base), exponent)


@lowers("sign", "sgn")
def sign(op: Op, x: Node) -> Node:
    """PyTorch gives 0 for NaN."""
    if x.dtype == BOOL:
        return x
    return op.apply("sub", op.value(op.apply("gt", x, 0)), op.apply("lt", x, 0))


@lowers("round.decimals")
def round_decimals(op: Op, x: Node, decimals: int) -> Node:
    return round_to_decimals(op.builder, x, decimals) if is_float(x.dtype) else x


@lowers("where")
def where(op: Op, condition: Node, a: Operand, b: Operand) -> Node:
    return op.where(op.value(condition, BOOL), a, b)


@lowers("masked_fill")
def masked_fill(op: Op, x: Node, mask: Node, value: Operand) -> Node:
    return op.where(mask, value, x)


@lowers("clamp", "hardtanh", "clamp_min")
def clamp(op: Op, x: Node, low: Operand | None, high: Operand | None = None) -> Node:
    x = op.value(x)
    x = x if low is None else op.apply("maximum", x, low)
    return x if high is None else op.apply("minimum", x, high)


@lowers("clamp_max")
def clamp_max(op: Op, x: Node, high: Operand) -> Node:
    return clamp(op, x, None, high)


@lowers("lerp")
def lerp(op: Op, start: Node, end: Node, weight: Operand) -> Node:
    """From the nearer end, so that a weight of 0 or 1 gives that end exactly."""
    start, end, weight = op.wide(start), op.wide(end), op.wide(weight)
    wide, near = accumulator_of(op.dtype), op.apply("lt", op.apply("abs", weight), 0.5)
    share = op.where(near, weight, op.apply("sub", weight, 1), wide)
    step = op.apply("mul", share, op.apply("sub", end, start))
    return op.apply("add", op.where(near, start, end, wide), step)
