"""Constants, ranges and shapes."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fusescope.frontends.composites.arithmetic import apply
from fusescope.frontends.models import formulas
from fusescope.frontends.models.formulas import Ratio
from fusescope.frontends.paddle.rows import Evaluate, Rule, Vector
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, accumulator_of, is_float, is_integer
from fusescope.ir.graph import Node
from fusescope.ir.sizes import are_equal, is_dynamic, maximum, minimum, same


def _broadcast(x: int, y: int) -> int:
    return x if same(y, 1) or are_equal(x, y) else y if same(x, 1) or x == 1 else x


def _on_numerators(op: Callable[[int, int], int]) -> Callable[[int, int, int, int], Ratio]:
    return lambda a, b, c, d: (op(a * d, c * b), b * d)


DIMENSION_OPS: Mapping[str, Callable[[int, int, int, int], Ratio]] = {
    "Add": _on_numerators(operator.add),
    "Mul": lambda a, b, c, d: (a * c, b * d),
    "Div": lambda a, b, c, d: (a * d // (b * c), 1),
    "Max": _on_numerators(maximum),
    "Min": _on_numerators(minimum),
    "Broadcast": lambda a, b, c, d: (_broadcast(a // b, c // d), 1),
}
"""Of the fractions a / b and c / d. `Fraction` would need the values of run-time sizes."""


def full(
    builder: Builder,
    value: Node | float = 0,
    shape: list[int] | None = None,
    *,
    dtype: DType | None = None,
    str_value: str = "",
) -> Node:
    """`str_value` is how a ProgramDesc keeps the digits that a float32 would lose."""
    shape, dtype = shape or [], dtype or FLOAT32
    if isinstance(value, Node):
        return builder.broadcast(builder.cast(value, dtype), shape)
    if is_dynamic(value):
        return builder.full(shape, value, dtype)
    if str_value:
        value = int(str_value) if str_value.lstrip("-").isdigit() else float(str_value)
    if is_integer(dtype):  # The largest int64 is saved as a float that lies just past it.
        value = min(int(value), np.iinfo(dtype).max)
    literal = np.full(shape, value).tolist() if all(same(n, 1) for n in shape) else value
    return builder.broadcast(builder.constant(literal, dtype), shape)


def full_like(
    builder: Builder, x: Node, value: Node | float = 0, *, dtype: DType | None = None
) -> Node:
    return full(builder, value, list(x.shape), dtype=dtype or x.dtype)


def full_batch_size_like(
    builder: Builder,
    input: Node,
    *,
    shape: list[int],
    value: float = 0,
    dtype: DType | None = None,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Node:
    sizes = list(shape)
    sizes[output_dim_idx] = input.shape[input_dim_idx]
    return full(builder, value, sizes, dtype=dtype)


def full_int_array(builder: Builder, *, value: list[int], dtype: DType | None = None) -> Node:
    return builder.constant(value, dtype or INT64)


def assign_value(
    builder: Builder,
    output: Node | None = None,
    *,
    shape: list[int],
    values: list[float],
    dtype: DType | None = None,
) -> Node:
    return builder.constant(np.array(values, dtype or FLOAT32).reshape(shape))


def arange(
    builder: Builder,
    start: Node,
    end: Node,
    step: Node,
    *,
    value_of: Evaluate,
    dtype: DType | None = None,
) -> Node:
    dtype = dtype or start.dtype
    first, last, stride = (value_of(builder.cast(x, dtype)).item() for x in (start, end, step))
    if is_dynamic(first, last, stride):
        count = formulas.range_length(first, last, stride)
    elif is_float(dtype):
        count = math.ceil((last - first) / stride)
    else:
        count = -((first - last) // stride)
    steps = builder.iota(maximum(count, 0), accumulator_of(dtype))
    return builder.cast(apply(builder, "add", apply(builder, "mul", steps, stride), first), dtype)


def linspace(
    builder: Builder, start: Node, stop: Node, num: int, *, dtype: DType | None = None
) -> Node:
    """Paddle casts the ends first, steps in float64, and counts each half from its own end."""
    dtype = dtype or FLOAT32

    def at_least_one(n: int) -> Node | int:
        return (
            apply(builder, "maximum", builder.constant(n, FLOAT64), 1)
            if is_dynamic(n)
            else max(n, 1)
        )

    first, last = (
        builder.cast(builder.cast(builder.reshape(end, ()), dtype), FLOAT64)
        for end in (start, stop)
    )
    step = apply(builder, "div", apply(builder, "sub", last, first), at_least_one(num - 1))
    index = builder.iota(num, FLOAT64)
    rising = apply(builder, "add", first, apply(builder, "mul", step, index))
    left = apply(builder, "mul", step, apply(builder, "sub", num - 1, index))
    is_early = apply(builder, "lt", index, at_least_one(num // 2))
    values = builder.elementwise("where", is_early, rising, apply(builder, "sub", last, left))
    return builder.cast(values, dtype)


def shape_as(dtype: DType) -> Rule:
    def rule(builder: Builder, input: Node, *, vector: Vector) -> Node:
        return vector(input.shape, dtype)

    return rule


def numel(builder: Builder, input: Node) -> Node:
    return builder.constant(input.size, INT64)


def generate_shape(
    builder: Builder,
    *operands: Node,
    output_dim_exprs: list[Any],
    symbol_bindings: list[Any],
    value_of: Evaluate,
    vector: Vector,
) -> Node:
    """A symbol stands for a size of an operand, or for one of its elements."""
    symbols = {}
    for binding, symbol, position, place in symbol_bindings:
        operand = operands[position]
        sizes = operand.shape if binding == "ShapeSymbolBinding" else value_of(operand).ravel()
        symbols[symbol] = formulas.truncated(sizes[place])

    def ratio(expression: Any) -> Ratio:
        if not isinstance(expression, list):
            return symbols[expression] if isinstance(expression, str) else expression, 1
        op, terms = expression[0], [*map(ratio, expression[1:])]
        top, bottom = terms[0]
        if op == "Negative":
            return -top, bottom
        if op == "Reciprocal":
            return (bottom, top) if top >= 0 else (-bottom, -top)
        combine = DIMENSION_OPS[op]
        return functools.reduce(lambda x, y: combine(*x, *y), terms)

    return vector([top // bottom for top, bottom in map(ratio, output_dim_exprs)], INT64)
