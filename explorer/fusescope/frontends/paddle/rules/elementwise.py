"""Arithmetic and activations."""

import functools
import math

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import layers
from fusescope.frontends.composites.arithmetic import apply, round_to_decimals, widen
from fusescope.frontends.paddle.rows import Rule
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import BOOL, FLOAT32, DType, is_float
from fusescope.ir.graph import Node

WHOLE_ALREADY = {"floor", "ceil", "trunc"}


def identity(builder: Builder, x: Node) -> Node:
    return x


def unary(op: str) -> Rule:
    def rule(builder: Builder, x: Node) -> Node:
        return x if op in WHOLE_ALREADY and not is_float(x.dtype) else builder.elementwise(op, x)

    return rule


def binary(op: str) -> Rule:
    def rule(builder: Builder, x: Node, y: Node, *, axis: int = -1) -> Node:
        x, y = aligned(builder, x, y, axis)
        if op == "pow" and y.dtype != x.dtype and y.size == 1:
            y = builder.cast(y, x.dtype)
        if op == "div" and not is_float(x.dtype):  # towards zero, as in C++
            multiple = builder.elementwise("sub", x, builder.elementwise("fmod", x, y))
            return builder.elementwise("floor_div", multiple, y)
        return builder.elementwise(op, x, y)

    return rule


def aligned(builder: Builder, x: Node, y: Node, axis: int) -> tuple[Node, Node]:
    """The first axis of the operand of lower rank lines up with `axis` of the other."""
    rank = max(len(x.shape), len(y.shape))
    if axis == -1 or len(x.shape) == len(y.shape):
        return x, y

    def extended(node: Node) -> Node:
        if len(node.shape) == rank:
            return node
        shape = [*node.shape, *[1] * rank]
        if not 0 <= axis < rank or math.prod(shape[rank - axis :]) != 1:
            raise ShapeError(f"The shapes {x.shape} and {y.shape} do not line up at axis {axis}.")
        return builder.reshape(node, shape[: rank - axis])

    return extended(x), extended(y)


def logical(op: str) -> Rule:
    def rule(builder: Builder, x: Node, y: Node) -> Node:
        return builder.elementwise(op, builder.cast(x, BOOL), builder.cast(y, BOOL))

    return rule


def logical_not(builder: Builder, x: Node) -> Node:
    return builder.elementwise("not", builder.cast(x, BOOL))


def add_n(builder: Builder, x: list[Node]) -> Node:
    return functools.reduce(functools.partial(builder.elementwise, "add"), x)


def where(builder: Builder, condition: Node, x: Node, y: Node) -> Node:
    return builder.elementwise("where", condition, x, y)


def cast(builder: Builder, x: Node, *, dtype: DType | None = None) -> Node:
    return builder.cast(x, dtype or FLOAT32)


def scale(
    builder: Builder,
    x: Node,
    scale: Node | float = 1,
    *,
    bias: float = 0,
    bias_after_scale: bool = True,
) -> Node:
    """Exporters put a scale by 1 before every output, and that one leaves no node."""
    steps = [("mul", scale, 1), ("add", bias, 0)][:: 1 if bias_after_scale else -1]
    steps = [step for step in steps if step[1] != step[2]]
    result = widen(builder, x) if steps else x
    for op, operand, _ in steps:
        result = apply(builder, op, result, operand)
    return builder.cast(result, x.dtype)


def power(builder: Builder, x: Node, y: Node | float = 1) -> Node:
    return apply(builder, "pow", x, y)


def round_to_even(builder: Builder, x: Node, *, decimals: int = 0) -> Node:
    if not is_float(x.dtype):
        return x
    if decimals == 0:
        return apply(builder, "rint", x)
    return builder.cast(round_to_decimals(builder, x, decimals), x.dtype)


def round_away(builder: Builder, x: Node, *, decimals: int = 0) -> Node:
    """Paddle 2 takes a half away from zero. Only Paddle 3 has `decimals`."""
    if decimals or not is_float(x.dtype):
        return round_to_even(builder, x, decimals=decimals)
    whole = apply(builder, "trunc", x)
    is_far = apply(builder, "ge", apply(builder, "abs", apply(builder, "sub", x, whole)), 0.5)
    return where(builder, is_far, apply(builder, "add", whole, apply(builder, "sign", x)), whole)


def square(builder: Builder, x: Node) -> Node:
    return builder.elementwise("mul", x, x)


def reciprocal(builder: Builder, x: Node) -> Node:
    return apply(builder, "div", 1, x)


def clip(builder: Builder, x: Node, min: Node | float, max: Node | float) -> Node:
    """An open side is saved as the largest float32, which an integer cannot hold."""
    for op, bound in (("maximum", min), ("minimum", max)):
        if (
            isinstance(bound, Node)
            or is_float(x.dtype)
            or abs(bound) < 2 ** (8 * x.dtype.itemsize - 1)
        ):
            x = apply(builder, op, x, bound)
    return x


def dropout(
    builder: Builder,
    x: Node,
    seed_tensor: Node | None = None,
    p: float = 0.5,
    *,
    is_test: bool = False,
    mode: str = "downgrade_in_infer",
) -> Node:
    if p and not is_test:
        raise UnsupportedError("In training it is random. Call model.eval() before exporting.")
    return x if mode == "upscale_in_train" else scale(builder, x, 1 - p)


def relu(builder: Builder, x: Node) -> Node:
    """Paddle's relu turns NaN into 0, unlike its maximum."""
    return apply(builder, "fmax" if is_float(x.dtype) else "maximum", x, 0)


def relu6(builder: Builder, x: Node, *, threshold: float = 6) -> Node:
    return clip(builder, x, 0, threshold)


def hardtanh(builder: Builder, x: Node, *, t_min: float = 0, t_max: float = 24) -> Node:
    return clip(builder, x, t_min, t_max)


def leaky_relu(builder: Builder, x: Node, *, negative_slope: float = 0.02) -> Node:
    return layers.leaky_relu(builder, x, negative_slope)


def prelu(
    builder: Builder, x: Node, alpha: Node, *, mode: str = "all", data_format: str = "NCHW"
) -> Node:
    after = [] if data_format.endswith("C") else [1] * (len(x.shape) - 2)
    shapes = {"all": [], "channel": [alpha.size, *after], "element": list(x.shape[1:])}
    return layers.leaky_relu(builder, x, builder.reshape(alpha, shapes[mode]))


def elu(builder: Builder, x: Node, *, alpha: float = 1) -> Node:
    below = apply(builder, "mul", apply(builder, "expm1", widen(builder, x)), alpha)
    return where(builder, apply(builder, "gt", x, 0), x, builder.cast(below, x.dtype))


def gelu(builder: Builder, x: Node, *, approximate: bool = False) -> Node:
    return layers.gelu(builder, x, approximate)


def swish(builder: Builder, x: Node, *, beta: float = 1) -> Node:
    wide = widen(builder, x)
    return _gated(builder, x, apply(builder, "sigmoid", scale(builder, wide, beta)))


def hardsigmoid(builder: Builder, x: Node, *, slope: float = 0.2, offset: float = 0.5) -> Node:
    line = scale(builder, widen(builder, x), slope, bias=offset)
    return builder.cast(clip(builder, line, 0, 1), x.dtype)


def hardswish(
    builder: Builder, x: Node, *, threshold: float = 6, scale: float = 6, offset: float = 3
) -> Node:
    ramp = clip(builder, apply(builder, "add", widen(builder, x), offset), 0, threshold)
    return _gated(builder, x, apply(builder, "div", ramp, scale))


def softplus(builder: Builder, x: Node, *, beta: float = 1, threshold: float = 20) -> Node:
    steep = scale(builder, widen(builder, x), beta)
    curve = scale(builder, apply(builder, "log1p", apply(builder, "exp", steep)), 1 / beta)
    return where(builder, apply(builder, "gt", steep, threshold), x, builder.cast(curve, x.dtype))


def mish(builder: Builder, x: Node, *, threshold: float = 20) -> Node:
    soft = softplus(builder, widen(builder, x), threshold=threshold)
    return _gated(builder, x, apply(builder, "tanh", soft))


def _gated(builder: Builder, x: Node, wide_gate: Node) -> Node:
    return builder.cast(apply(builder, "mul", wide_gate, x), x.dtype)
