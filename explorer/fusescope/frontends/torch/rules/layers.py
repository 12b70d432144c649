"""Matmuls, activations and normalisations, kept whole and lowered by the shared composites."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import contractions, layers, statistics
from fusescope.frontends.composites.convolution import per_channel
from fusescope.frontends.torch.rules.reductions import axes_of
from fusescope.frontends.torch.rules.table import Op, lowers
from fusescope.ir.dtypes import accumulator_of
from fusescope.ir.graph import Node
from fusescope.ir.sizes import are_equal, same


@lowers("mm", "bmm", "mv", "dot", "vdot")
def matmul(op: Op, a: Node, b: Node, out_dtype: Any = None) -> Node:
    if out_dtype is not None:
        a, b = op.value(a), op.value(b)
    return contractions.matmul(op.builder, a, b)


@lowers("addmm", "addmv", "baddbmm")
def add_matmul(op: Op, bias: Node, a: Node, b: Node, *more: Any, beta: Any, alpha: Any) -> Node:
    result = matmul(op, a, b, *more)
    if not same(alpha, 1):
        result = op.apply("mul", op.wide(result), alpha)
    if beta == 0:  # even a NaN in the bias is ignored
        return result
    if same(beta, 1):
        return op.apply("add", result, bias)
    return op.apply("add", op.apply("mul", op.wide(bias), beta), result)


@lowers("relu")
def relu(op: Op, x: Node) -> Node:
    return layers.relu(op.builder, x)


@lowers("leaky_relu")
def leaky_relu(op: Op, x: Node, slope: float) -> Node:
    return layers.leaky_relu(op.builder, x, slope)


@lowers("silu")
def silu(op: Op, x: Node) -> Node:
    return layers.silu(op.builder, x)


@lowers("gelu")
def gelu(op: Op, x: Node, approximate: str) -> Node:
    return layers.gelu(op.builder, x, approximate == "tanh")


@lowers("_softmax")
def softmax(op: Op, x: Node, axis: int, half_to_float: bool = False) -> Node:
    return layers.softmax(op.builder, op.value(x), axes_of(x, axis))


@lowers("_log_softmax")
def log_softmax(op: Op, x: Node, axis: int, half_to_float: bool) -> Node:
    return layers.log_softmax(op.builder, op.value(x), axes_of(x, axis))


@lowers("_safe_softmax")
def safe_softmax(op: Op, x: Node, axis: int, dtype: Any) -> Node:
    """Attention's softmax, which gives zeros for a row that is masked throughout."""
    result = softmax(op, x, axis)
    if same(x.size, 0):
        return result
    largest = op.builder.reduce("max", op.wide(x), axes_of(x, axis), True, may_be_empty=True)
    return op.where(op.apply("eq", largest, -math.inf), 0, result)


def _last_axes(x: Node, shape: Sequence[int]) -> range:
    """PyTorch has compared them only at the example's sizes."""
    if not are_equal(x.shape[-len(shape) :], tuple(shape)):
        raise ShapeError(f"{x.name} has the shape {x.shape}, which does not end in {tuple(shape)}.")
    return range(-len(shape), 0)


@lowers("native_layer_norm")
def layer_norm(
    op: Op, x: Node, shape: Sequence[int], scale: Node | None, shift: Node | None, epsilon: float
) -> list[Node]:
    normalised, *moments = layers.standardise(op.builder, x, _last_axes(x, shape), epsilon)
    return [layers.affine(op.builder, normalised, scale, shift, x), *moments]


@lowers("_fused_rms_norm")
def rms_norm(
    op: Op, x: Node, shape: Sequence[int], scale: Node | None, epsilon: float | None
) -> list[Node]:
    if epsilon is None:
        epsilon = float(ml_dtypes.finfo(accumulator_of(x.dtype)).eps)  # type: ignore[no-untyped-call]
    axes, wide = _last_axes(x, shape), op.wide(x)
    squares = statistics.mean(op.builder, op.apply("mul", wide, wide), axes, keepdims=True)
    factor = op.apply("rsqrt", op.apply("add", squares, epsilon))
    return [layers.affine(op.builder, op.apply("mul", wide, factor), scale, None, x), factor]


@lowers("native_group_norm")
def group_norm(
    op: Op,
    x: Node,
    scale: Node | None,
    shift: Node | None,
    batch: int,
    channels: int,
    elements: int,
    groups: int,
    epsilon: float,
) -> list[Node]:
    grouped = op.builder.reshape(x, [batch, groups, channels * elements // groups])
    normalised, *moments = layers.standardise(op.builder, grouped, [2], epsilon)
    result = _per_channel_affine(op, op.builder.reshape(normalised, x.shape), scale, shift, x)
    return [result, *(op.builder.reshape(each, [batch, groups]) for each in moments)]


@lowers("native_batch_norm")
def batch_norm(
    op: Op,
    x: Node,
    scale: Node | None,
    shift: Node | None,
    centre: Node | None,
    variance: Node | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Node]:
    if training and (centre or variance):
        raise UnsupportedError(
            "In training mode this norm updates its running statistics. Call eval() on the model."
        )
    if centre and variance:
        result = layers.batch_norm(op.builder, x, centre, variance, scale, shift, epsilon)
        moments = [centre, op.apply("rsqrt", op.apply("add", op.wide(variance), epsilon))]
    else:
        axes = [0, *range(2, len(x.shape))]
        normalised, *moments = layers.standardise(op.builder, x, axes, epsilon)
        result = _per_channel_affine(op, normalised, scale, shift, x)
    # For inference on the CPU, the saved moments are empty.
    saved = zip(moments, op.results[1:], strict=True)
    flat = [(op.builder.reshape(x, [x.size]), None if like.numel() else 0) for x, like in saved]
    return [result, *(op.builder.slice(each, [slice(end)]) for each, end in flat)]


def _per_channel_affine(
    op: Op, normalised: Node, scale: Node | None, shift: Node | None, like: Node
) -> Node:
    scale, shift = (each and per_channel(op.builder, each, like) for each in (scale, shift))
    return layers.affine(op.builder, normalised, scale, shift, like)
