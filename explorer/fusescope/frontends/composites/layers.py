"""Activations and normalisations. As in the frameworks, halves are rounded once, at the end."""

import math
from collections.abc import Sequence

from fusescope.errors import ShapeError
from fusescope.frontends.composites.arithmetic import apply, widen
from fusescope.frontends.composites.convolution import per_channel
from fusescope.frontends.composites.statistics import mean
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.sizes import same


def relu(builder: Builder, x: Node) -> Node:
    return apply(builder, "maximum", x, 0)


def leaky_relu(builder: Builder, x: Node, slope: Node | float) -> Node:
    below = builder.cast(apply(builder, "mul", widen(builder, x), slope), x.dtype)
    return builder.elementwise("where", apply(builder, "gt", x, 0), x, below)


def silu(builder: Builder, x: Node) -> Node:
    wide = widen(builder, x)
    return builder.cast(apply(builder, "mul", wide, apply(builder, "sigmoid", wide)), x.dtype)


def gelu(builder: Builder, x: Node, tanh_form: bool = False) -> Node:
    wide = widen(builder, x)
    if tanh_form:
        cube = apply(builder, "mul", apply(builder, "mul", wide, wide), wide)
        inner = apply(builder, "add", wide, apply(builder, "mul", cube, 0.044715))
        curve = apply(builder, "tanh", apply(builder, "mul", inner, math.sqrt(2 / math.pi)))
    else:
        curve = apply(builder, "erf", apply(builder, "mul", wide, math.sqrt(0.5)))
    half = apply(builder, "mul", wide, 0.5)
    return builder.cast(apply(builder, "mul", half, apply(builder, "add", curve, 1)), x.dtype)


def _shifted(builder: Builder, x: Node, axes: Sequence[int]) -> Node:
    wide = widen(builder, x)
    if same(x.size, 0):
        return wide
    return apply(builder, "sub", wide, builder.reduce("max", wide, axes, True, may_be_empty=True))


def softmax(builder: Builder, x: Node, axes: Sequence[int]) -> Node:
    powers = apply(builder, "exp", _shifted(builder, x, axes))
    total = builder.reduce("sum", powers, axes, keepdims=True)
    return builder.cast(apply(builder, "div", powers, total), x.dtype)


def log_softmax(builder: Builder, x: Node, axes: Sequence[int]) -> Node:
    shifted = _shifted(builder, x, axes)
    total = builder.reduce("sum", apply(builder, "exp", shifted), axes, keepdims=True)
    return builder.cast(apply(builder, "sub", shifted, apply(builder, "log", total)), x.dtype)


def standardise(
    builder: Builder, x: Node, axes: Sequence[int], epsilon: float
) -> tuple[Node, Node, Node]:
    """In the accumulator's dtype: the normalised value, the mean, and 1 / standard deviation."""
    wide = widen(builder, x)
    centre = mean(builder, wide, axes, keepdims=True)
    centred = apply(builder, "sub", wide, centre)
    scale = _inverse_root_mean_square(builder, centred, axes, epsilon)
    return apply(builder, "mul", centred, scale), centre, scale


def _inverse_root_mean_square(
    builder: Builder, x: Node, axes: Sequence[int], epsilon: float
) -> Node:
    squares = mean(builder, apply(builder, "mul", x, x), axes, keepdims=True)
    return apply(builder, "rsqrt", apply(builder, "add", squares, epsilon))


def affine(
    builder: Builder, wide: Node, scale: Node | None, shift: Node | None, like: Node
) -> Node:
    """`wide * scale + shift`, rounded to the dtype of `like`."""
    for op, operand in (("mul", scale), ("add", shift)):
        wide = wide if operand is None else apply(builder, op, wide, operand)
    return builder.cast(wide, like.dtype)


def layer_norm(
    builder: Builder,
    x: Node,
    axes: Sequence[int],
    scale: Node | None,
    shift: Node | None,
    epsilon: float,
) -> Node:
    return affine(builder, standardise(builder, x, axes, epsilon)[0], scale, shift, x)


def rms_norm(
    builder: Builder, x: Node, axes: Sequence[int], scale: Node | None, epsilon: float
) -> Node:
    wide = widen(builder, x)
    normalised = apply(
        builder, "mul", wide, _inverse_root_mean_square(builder, wide, axes, epsilon)
    )
    return affine(builder, normalised, scale, None, x)


def group_norm(
    builder: Builder, x: Node, groups: int, scale: Node | None, shift: Node | None, epsilon: float
) -> Node:
    """With a group for each channel, this is instance norm."""
    if len(x.shape) < 2 or groups < 1 or x.shape[1] % groups:
        raise ShapeError(f"The channels (axis 1) of shape {x.shape} do not form {groups} groups.")
    grouped = builder.reshape(x, [x.shape[0], groups, math.prod(x.shape[1:]) // groups])
    normalised = builder.reshape(standardise(builder, grouped, [2], epsilon)[0], x.shape)
    scale, shift = (each and per_channel(builder, each, x) for each in (scale, shift))
    return affine(builder, normalised, scale, shift, x)


def batch_norm(
    builder: Builder,
    x: Node,
    centre: Node,
    variance: Node,
    scale: Node | None,
    shift: Node | None,
    epsilon: float,
) -> Node:
    """With running statistics, along axis 1. Where they are constants, the factor folds."""
    wide = widen(builder, x)
    factor = apply(
        builder, "rsqrt", apply(builder, "add", builder.cast(variance, wide.dtype), epsilon)
    )
    if scale is not None:
        factor = apply(builder, "mul", factor, scale)
    centred = apply(builder, "sub", wide, per_channel(builder, centre, x))
    shift = shift and per_channel(builder, shift, x)
    return affine(builder, centred, per_channel(builder, factor, x), shift, x)
