"""Convolution, pooling and resizing, with the gradients that PyTorch does not decompose."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.composites import indexing, movement, pooling, resizing, tables
from fusescope.frontends.composites.convolution import (
    convolution,
    pad_space,
    transposed_convolution,
)
from fusescope.frontends.composites.tables import Computed
from fusescope.frontends.torch.rules.table import Op, lowers
from fusescope.ir.dtypes import Shape, is_float
from fusescope.ir.graph import Node

Sizes = Sequence[int]


def _each(values: Sizes, rank: int) -> list[int]:
    """One value serves every spatial axis."""
    return list(values) * rank if len(values) == 1 else list(values)


@lowers("convolution")
def convolve(
    op: Op,
    x: Node,
    weight: Node,
    bias: Node | None,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Node:
    rank = len(x.shape) - 2
    pads = [(each, each) for each in _each(padding, rank)]
    settings = _each(strides, rank), pads, _each(dilations, rank), groups
    if transposed:
        extra = _each(output_padding, rank)
        return transposed_convolution(op.builder, x, weight, bias, *settings, extra)
    return convolution(op.builder, x, weight, bias, *settings)


@lowers("convolution_backward")
def convolution_backward(
    op: Op,
    gradient: Node,
    x: Node,
    weight: Node,
    bias_shape: Any,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> list[Node]:
    """A convolution and a transposed one are each other's gradient."""
    builder, rank = op.builder, len(x.shape) - 2
    strides, padding, dilations = (_each(each, rank) for each in (strides, padding, dilations))
    pads = [(each, each) for each in padding]
    extra = [stride - 1 for stride in strides]  # for the elements that no window reached
    of_x = convolve(
        op, gradient, weight, None, strides, padding, dilations, not transposed, extra, groups
    )

    # Each weight's gradient is a convolution too, in which the batch is summed as channels are.
    large, small = (gradient, x) if transposed else (x, gradient)
    batch, channels, *space = large.shape
    grouped = builder.reshape(large, [batch, groups, channels // groups, *space])
    swapped = movement.swap_axes(builder, grouped, 0, 2)
    images = builder.reshape(swapped, [channels // groups, groups * batch, *space])
    kernels = movement.swap_axes(builder, small, 0, 1)
    of_weight = convolution(builder, images, kernels, None, dilations, pads, strides, groups)
    return [
        _cropped(op, of_x, x.shape),
        _cropped(op, movement.swap_axes(builder, of_weight, 0, 1), weight.shape),
        builder.reduce("sum", gradient, [0, *range(2, 2 + rank)]),
    ]


def _cropped(op: Op, x: Node, shape: Shape) -> Node:
    return op.builder.slice(x, [slice(size) for size in shape])


def _windows(
    rank: int, kernel: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes, ceil_mode: bool
) -> pooling.Windows:
    pads = [(each, each) for each in _each(padding, rank)]
    return pooling.Windows(
        _each(kernel, rank), _each(strides or kernel, rank), pads, _each(dilations, rank), ceil_mode
    )


def _winners(op: Op, x: Node, windows: pooling.Windows) -> Node:
    """Where in the flattened space each window has its maximum. Padding never wins."""
    builder, rank = op.builder, len(windows.kernel)
    space = x.shape[-rank:]
    places = windows.view(builder, builder.reshape(builder.iota(math.prod(space)), space), x.size)
    largest = movement.expand_dims(builder, pooling.max_pool(builder, x, windows), range(-rank, 0))
    elements = windows.view(builder, x, 0)
    wins = op.apply("or", op.apply("eq", elements, largest), op.apply("ne", elements, elements))
    return builder.reduce("min", op.where(wins, places, x.size, places.dtype), range(-rank, 0))


def _pools(rank: int) -> None:
    @lowers(f"max_pool{rank}d_with_indices")
    def max_pool(op: Op, x: Node, *settings: Any) -> list[Node]:
        windows = _windows(rank, *settings)
        return [pooling.max_pool(op.builder, x, windows), _winners(op, x, windows)]

    @lowers(f"max_pool{rank}d_with_indices_backward", f"adaptive_max_pool{rank}d_backward")
    def max_pool_backward(op: Op, gradient: Node, x: Node, *settings: Any) -> Node:
        builder, leading = op.builder, x.shape[:-rank]
        flat = [*leading, math.prod(gradient.shape[-rank:])]
        zeros = builder.full([*leading, math.prod(x.shape[-rank:])], 0, x.dtype)
        places = indexing.select_along_axis(zeros.shape, builder.reshape(settings[-1], flat), -1)
        summed = indexing.scatter(builder, zeros, places, builder.reshape(gradient, flat), "sum")
        return builder.reshape(summed, x.shape)

    @lowers(f"avg_pool{rank}d")
    def average_pool(op: Op, x: Node, *settings: Any) -> Node:
        kernel, strides, padding, ceil_mode, count_padding, divisor = settings
        windows = _windows(rank, kernel, strides, padding, [1], ceil_mode)
        if not op.results[0].is_floating_point():
            raise UnsupportedError("Average pooling of integers is not supported. Use floats.")
        if divisor:
            return op.apply("div", pooling.sum_pool(op.builder, op.wide(x), windows), divisor)
        return pooling.average_pool(op.builder, x, windows, count_padding)

    @lowers(f"avg_pool{rank}d_backward")
    def average_pool_backward(op: Op, gradient: Node, x: Node, *settings: Any) -> Node:
        """Each window's share, spread over its elements by a transposed convolution with ones."""
        builder, (kernel, strides, padding, ceil_mode, *_) = op.builder, settings
        windows = _windows(rank, kernel, strides, padding, [1], ceil_mode)
        ones = op.wide(builder.full(x.shape[-rank:], 1, x.dtype))
        average = average_pool(op, ones, *settings)
        share = op.apply("div", average, pooling.sum_pool(builder, ones, windows))
        shares = op.apply("mul", op.wide(gradient), share)
        images = builder.reshape(shares, [math.prod(x.shape[:-rank]), 1, *share.shape])
        elements = builder.full([1, 1, *windows.kernel], 1, images.dtype)
        pads = [(before, 0) for before, _ in windows.pads]
        spread = transposed_convolution(
            builder, images, elements, None, windows.strides, pads, [1] * rank
        )
        short = [(0, n - m) for n, m in zip(ones.shape, spread.shape[2:], strict=True)]
        return builder.reshape(pad_space(builder, spread, short, 0), x.shape)

    @lowers(f"_adaptive_avg_pool{rank}d")
    def adaptive_average_pool(op: Op, x: Node, sizes: Sizes) -> Node:
        return pooling.adaptive_pool(op.builder, x, op.shape[-rank:], "mean")

    @lowers(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(op: Op, x: Node, sizes: Sizes) -> list[Node]:
        builder, space, sizes = op.builder, x.shape[-rank:], op.shape[-rank:]
        places: Any = np.zeros((1, 1), np.int64)  # a row for each window; short ones repeat one
        for n, o in zip(space, sizes, strict=True):
            steps = tables.arange(builder, o, using=(*space, *sizes))[:, None]
            starts, ends = steps * n // o, ((steps + 1) * n + o - 1) // o
            is_fixed = type(steps) is np.ndarray
            longest = (ends - starts).max() if is_fixed else (n + o - 1) // o + 1
            elements = np.minimum(starts + tables.arange(builder, longest), ends - 1)
            rows, columns = places.shape
            before = places if is_fixed else Computed(builder, tables.as_node(builder, places))
            places = before[:, None, :, None] * n + elements[:, None, :]
            places = places.reshape(rows * o, columns * longest)
        table = tables.as_node(builder, places.reshape(*sizes, places.shape[1]))
        flat = builder.reshape(x, [*x.shape[:-rank], math.prod(space)])
        values = indexing.take(builder, flat, table, -1)
        best = builder.reduce("argmax", values, [-1], keepdims=True)
        winners = indexing.take_along_axis(
            builder, builder.broadcast(table, values.shape), best, -1
        )
        return [pooling.adaptive_pool(builder, x, sizes, "max"), builder.reshape(winners, op.shape)]


def _pads_and_resizes(rank: int) -> None:
    for name, mode in (("reflection", "reflect"), ("replication", "edge")):

        @lowers(f"{name}_pad{rank}d")
        def pad(op: Op, x: Node, widths: Sizes, mode: str = mode) -> Node:
            pairs = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
            grown = [(0, 0)] * (len(x.shape) - rank) + [(max(a, 0), max(b, 0)) for a, b in pairs]
            padded = movement.pad_from_inside(op.builder, x, grown, mode)
            return pad_space(op.builder, padded, [(min(a, 0), min(b, 0)) for a, b in pairs], 0)

    for name, offset in (("upsample_nearest", 0.0), ("_upsample_nearest_exact", 0.5)):

        @lowers(f"{name}{rank}d")
        def nearest(op: Op, x: Node, sizes: Sizes, *scales: Any, offset: float = offset) -> Node:
            for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2):
                step = np.float32(1 / scale if scale else x.shape[axis] / size)
                if not offset and size in (x.shape[axis], 2 * x.shape[axis]) and rank == 2:
                    step = np.float32(x.shape[axis] / size)
                elements = (resizing.samples(size, np.float32) + np.float32(offset)) * step
                x = resizing.pick(op.builder, x, axis, elements.astype(np.int64))
            return x


@lowers("_upsample_bilinear2d_aa")
def antialiased(op: Op, x: Node, sizes: Sizes, align_corners: bool, *scales: Any) -> Node:
    """Where an axis shrinks, the triangular filter is stretched by as much."""
    if not is_float(x.dtype):
        raise UnsupportedError(f"{x.dtype.name} cannot be interpolated. Cast it to a float first.")
    for axis, size, scale in zip((3, 2), sizes[::-1], scales[::-1], strict=True):
        length, size = operator.index(x.shape[axis]), operator.index(size)
        if size == length:
            continue
        step = 1 / scale if scale else length / size
        step = (
            (length - 1) / (size - 1) if align_corners and size > 1 else step * (not align_corners)
        )
        centres, radius = step * (resizing.samples(size)[:, None] + 0.5), max(step, 1)
        first = np.maximum(centres - radius + 0.5, 0).astype(np.int64)
        last = np.minimum(centres + radius + 0.5, length).astype(np.int64) - 1
        elements = first + np.arange((last - first).max() + 1)
        weights = np.maximum(1 - np.abs(elements + 0.5 - centres) / radius, 0) * (elements <= last)
        weights /= weights.sum(axis=1, keepdims=True)
        x = resizing.blend(op.builder, x, axis, np.minimum(elements, last), weights)
    return x


for _rank in (2, 3):
    _pools(_rank)
for _rank in (1, 2, 3):
    _pads_and_resizes(_rank)
