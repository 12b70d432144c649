"""Arithmetic, comparisons, casts and activations."""

import functools
from collections.abc import Sequence

from fusescope.errors import UnsupportedError
from fusescope.frontends.composites import layers
from fusescope.frontends.composites.arithmetic import widen
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.frontends.onnx.tensors import dtype_of
from fusescope.ir.dtypes import BOOL, FLOAT64, INT64, accumulator_of, is_float, kind_of
from fusescope.ir.graph import Node

_SAME_NAME = (
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log "
    "Log1p Mul Neg Not Or Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where Xor"
)
ROWS = {name: name.lower() for name in _SAME_NAME.split()} | {
    "BitwiseAnd": "and",
    "BitwiseNot": "not",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
    "Round": "rint",
}
"""The ops that are one row of the IR's elementwise table."""


def _row(name: str) -> Rule:
    return lambda op, *operands: op.builder.elementwise(name, *operands)


def fold(op: Op, name: str, parts: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(op.builder.elementwise, name), parts)


def divide(op: Op, a: Node, b: Node) -> Node:
    """Integers are truncated towards zero."""
    if kind_of(a.dtype) == "signed":
        a = op.apply("sub", a, op.builder.elementwise("fmod", a, b))
    return op.builder.elementwise("div" if is_float(a.dtype) else "floor_div", a, b)


def _power(op: Op, base: Node, exponent: Node) -> Node:
    """The result has the base's dtype, whatever the exponent's."""
    if exponent.is_literal and not exponent.shape and op.number(exponent) in (2, 3):
        factors = [widen(op.builder, base)] * int(op.number(exponent))
        return op.builder.cast(fold(op, "mul", factors), base.dtype)
    if base.dtype == exponent.dtype:
        return op.apply("pow", base, exponent)
    if is_float(base.dtype) and exponent.dtype != FLOAT64:
        dtype = accumulator_of(base.dtype)
    else:
        dtype = FLOAT64 if is_float(exponent.dtype) else INT64
    return op.builder.cast(op.apply("pow", op.builder.cast(base, dtype), exponent), base.dtype)


def _mean(op: Op, *parts: Node) -> Node:
    total = fold(op, "add", [widen(op.builder, part) for part in parts])
    return op.builder.cast(op.apply("div", total, len(parts)), parts[0].dtype)


def _is_infinite(op: Op, x: Node) -> Node:
    signs = [sign for sign, name in ((-1, "negative"), (1, "positive")) if op[f"detect_{name}"]]
    if len(signs) == 1:
        return op.apply("eq", x, signs[0] * float("inf"))
    return op.apply("isinf", x) if signs else op.builder.full(x.shape, False, BOOL)


def _clip(op: Op, x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    for name, bound in (("maximum", low or op["min"]), ("minimum", high or op["max"])):
        x = x if bound is None else op.apply(name, x, bound)
    return x


def _dropout(
    op: Op, x: Node, ratio: Node | None = None, training: Node | None = None
) -> list[Node]:
    if training and op.number(training) and (ratio is None or op.number(ratio)):
        raise UnsupportedError("In training it draws random numbers. Export it for inference.")
    return [x, op.builder.full(x.shape, 1, BOOL if op.version >= 10 else x.dtype)]


def _parametric_relu(op: Op, x: Node, slope: Node) -> Node:
    return op.where(op.apply("lt", x, 0), op.apply("mul", x, slope), x)


_SHIFTS = {"LEFT": "shift_left", "RIGHT": "shift_right"}
_GELU_FORMS = {"none": False, "tanh": True}

RULES: dict[str, Rule] = {name: _row(row) for name, row in ROWS.items()} | {
    "BitShift": lambda op, x, y: op.apply(op.choose("direction", _SHIFTS), x, y),
    "Cast": lambda op, x: op.builder.cast(x, dtype_of(op["to"])),
    "CastLike": lambda op, x, like: op.builder.cast(x, like.dtype),
    "Clip": _clip,
    "Div": divide,
    "Dropout": _dropout,
    "Gelu": lambda op, x: layers.gelu(op.builder, x, op.choose("approximate", _GELU_FORMS)),
    "IsInf": _is_infinite,
    "LeakyRelu": lambda op, x: layers.leaky_relu(op.builder, x, op["alpha"]),
    "Max": lambda op, *parts: fold(op, "maximum", parts),
    "Mean": _mean,
    "Min": lambda op, *parts: fold(op, "minimum", parts),
    "Mod": lambda op, a, b: op.builder.elementwise("fmod" if op["fmod"] else "mod", a, b),
    "Pow": _power,
    "PRelu": _parametric_relu,
    "Reciprocal": lambda op, x: op.apply("div", 1, x),
    "Relu": lambda op, x: layers.relu(op.builder, x),
    "Softplus": lambda op, x: op.apply("logaddexp", x, 0),
    "Sum": lambda op, *parts: fold(op, "add", parts),
}
