"""Normalisation layers."""

from fusescope.frontends.composites import layers, statistics
from fusescope.frontends.composites.arithmetic import widen
from fusescope.frontends.paddle.rules.movement import as_format, channels_first
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis


def layer_norm(
    builder: Builder,
    x: Node,
    scale: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Node:
    """The scale and the bias are stored flat."""
    start = normal_axis(begin_norm_axis, len(x.shape))
    scale, bias = (each and builder.reshape(each, x.shape[start:]) for each in (scale, bias))
    return layers.layer_norm(builder, x, range(start, len(x.shape)), scale, bias, epsilon)


def batch_norm(
    builder: Builder,
    x: Node,
    mean: Node,
    variance: Node,
    scale: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Node:
    """In training it uses the batch's own statistics. The running ones are never updated."""
    x = channels_first(builder, x, data_format)
    if not use_global_stats and (trainable_statistics or not is_test):
        wide, axes = widen(builder, x), [0, *range(2, len(x.shape))]
        mean = statistics.mean(builder, wide, axes)
        variance = statistics.variance(builder, wide, axes)
    result = layers.batch_norm(builder, x, mean, variance, scale, bias, epsilon)
    return as_format(builder, result, data_format)


def group_norm(
    builder: Builder,
    x: Node,
    scale: Node | None = None,
    bias: Node | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Node:
    x = channels_first(builder, x, data_format)
    result = layers.group_norm(builder, x, groups, scale, bias, epsilon)
    return as_format(builder, result, data_format)


def instance_norm(
    builder: Builder,
    x: Node,
    scale: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-5,
) -> Node:
    return layers.group_norm(builder, x, x.shape[1], scale, bias, epsilon)
