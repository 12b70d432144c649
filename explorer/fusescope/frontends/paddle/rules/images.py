"""Convolution, pooling and resizing, on images and volumes in either layout."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fusescope.errors import LimitError, ShapeError, UnsupportedError
from fusescope.frontends.composites import (
    convolution,
    grids,
    layers,
    movement,
    pooling,
    resizing,
    tables,
)
from fusescope.frontends.composites.arithmetic import widen
from fusescope.frontends.composites.convolution import Pads
from fusescope.frontends.composites.tables import Table
from fusescope.frontends.models import formulas
from fusescope.frontends.paddle.rows import Rule
from fusescope.frontends.paddle.rules.elementwise import relu
from fusescope.frontends.paddle.rules.movement import as_format, channels_first
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT32
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic, same

LARGEST_TABLE = 1 << 24
"""The most elements in a table that is computed at import, such as each window's divisor."""
ONES = [1, 1]


def check_table(sizes: Sequence[int], noun: str) -> None:
    """Along an axis of a run-time size, the kernels compute it instead."""
    if math.prod(max(size, 1) for size in sizes if not is_dynamic(size)) > LARGEST_TABLE:
        raise LimitError(
            f"Its {noun} of {' by '.join(map(str, sizes))} is past the limit of "
            f"{LARGEST_TABLE:,} elements. Use a smaller image."
        )


def _pads(
    x: Node, kernel: Sequence[int], strides: list[int], paddings: list[int] | None, algorithm: str
) -> Pads:
    """`paddings` has a size for each axis, or two: [top, bottom, left, right]."""
    axes = len(strides)
    if len(x.shape) != axes + 2:
        raise ShapeError(f"It takes a batch of rank {axes + 2}, and not the shape {x.shape}.")
    if algorithm == "SAME":
        return convolution.same_pads(x.shape[2:], kernel, strides, [1] * axes)
    if algorithm == "VALID" or not paddings:
        return [(0, 0)] * axes
    if len(paddings) == axes:
        return [(size, size) for size in paddings]
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def conv(
    builder: Builder,
    input: Node,
    filter: Node,
    *,
    bias: Node | None = None,
    strides: list[int] = ONES,
    paddings: list[int] | None = None,
    dilations: list[int] = ONES,
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Node:
    """Under SAME padding, Paddle ignores the dilation."""
    x = channels_first(builder, input, data_format)
    pads = _pads(x, filter.shape[2:], strides, paddings, padding_algorithm)
    dilations = [1] * len(pads) if padding_algorithm == "SAME" else dilations
    result = convolution.convolution(builder, x, filter, bias, strides, pads, dilations, groups)
    return as_format(builder, result, data_format)


def conv_transpose(
    builder: Builder,
    input: Node,
    filter: Node,
    output_size: list[int] | None = None,
    *,
    bias: Node | None = None,
    strides: list[int] = ONES,
    paddings: list[int] | None = None,
    dilations: list[int] = ONES,
    output_padding: list[int] | None = None,
    groups: int = 1,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Node:
    x, kernel = channels_first(builder, input, data_format), filter.shape[2:]
    pads = _pads(x, kernel, strides, paddings, padding_algorithm)
    dilations = [1] * len(pads) if padding_algorithm == "SAME" else dilations
    if output_size:
        axes = zip(output_size, x.shape[2:], kernel, strides, pads, dilations, strict=True)
        output_padding = [
            wanted - ((size - 1) * stride - sum(pad) + dilation * (elements - 1) + 1)
            for wanted, size, elements, stride, pad, dilation in axes
        ]
    result = convolution.transposed_convolution(
        builder, x, filter, bias, strides, pads, dilations, groups, output_padding
    )
    return as_format(builder, result, data_format)


def conv_add(
    builder: Builder,
    *,
    input: Node,
    filter: Node,
    y: Node,
    strides: list[int] = ONES,
    paddings: list[int] | None = None,
    dilations: list[int] = ONES,
    groups: int = 1,
) -> Node:
    pads = _pads(input, filter.shape[2:], strides, paddings, "EXPLICIT")
    return convolution.convolution(builder, input, filter, y, strides, pads, dilations, groups)


def conv_batch_norm_relu(
    builder: Builder,
    *,
    input: Node,
    filter: Node,
    mean: Node,
    variance: Node,
    scale: Node,
    bias: Node,
    y: Node | None = None,
    strides: list[int] = ONES,
    paddings: list[int] | None = None,
    dilations: list[int] = ONES,
    groups: int = 1,
    epsilon: float = 1e-5,
) -> Node:
    """`y` is the convolution's bias, and `bias` the batch norm's."""
    pads = _pads(input, filter.shape[2:], strides, paddings, "EXPLICIT")
    x = convolution.convolution(builder, input, filter, y, strides, pads, dilations, groups)
    return relu(builder, layers.batch_norm(builder, x, mean, variance, scale, bias, epsilon))


def pool(
    builder: Builder,
    x: Node,
    kernel_size: list[int],
    *,
    pooling_type: str = "max",
    strides: list[int] = ONES,
    paddings: list[int] | None = None,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Node:
    x, op = channels_first(builder, x, data_format), {"max": "max", "avg": "mean"}[pooling_type]
    pads = _pads(x, kernel_size, strides, paddings, padding_algorithm)
    space = [size + sum(pad) for size, pad in zip(x.shape[2:], pads, strict=True)]
    check_table(space, "image")
    if global_pooling or adaptive:
        sizes = [1] * len(space) if global_pooling else kernel_size
        check_table([n + o for n, o in zip(space, sizes, strict=True)], "pooling grid")
        return as_format(builder, pooling.adaptive_pool(builder, x, sizes, op), data_format)

    windows = pooling.Windows(kernel_size, strides, pads, ceil_mode=ceil_mode)
    rounded_up = [(k - n) % step for n, k, step in zip(space, kernel_size, strides, strict=True)]
    if ceil_mode and windows.overhangs(x.shape[2:]) != rounded_up:
        raise UnsupportedError(
            "With ceil_mode its last window holds nothing but padding, and has no value. "
            "Use less padding or another image size."
        )
    if op == "max":
        return as_format(builder, pooling.max_pool(builder, x, windows), data_format)
    for size, elements, stride in zip(space, kernel_size, strides, strict=True):
        check_table([(size - elements) // stride + 1, elements], "pooling grid")
    return as_format(builder, _average_pool(builder, x, windows, exclusive), data_format)


def _average_pool(builder: Builder, x: Node, windows: pooling.Windows, exclusive: bool) -> Node:
    if exclusive or all(same(before, after) for before, after in windows.pads):
        return pooling.average_pool(builder, x, windows, count_padding=not exclusive)
    # Paddle counts the elements of a window as if the padding after an axis were that before it.
    totals = pooling.sum_pool(builder, widen(builder, x), windows)
    axes = zip(x.shape[2:], totals.shape[2:], windows.pads, strict=True)
    counts: Table = 1
    for k, (size, count, (before, _)) in enumerate(axes):
        starts = tables.arange(builder, count, using=[size, before]) * windows.strides[k]
        inside = np.minimum(-starts + (size + 2 * before), windows.kernel[k])
        counts = inside.reshape(count, *[1] * (len(windows.pads) - 1 - k)) * counts
    divisors = tables.as_node(builder, counts, totals.dtype)
    return builder.cast(builder.elementwise("div", totals, divisors), x.dtype)


def interpolate(method: str, steps_by_scale: bool = True) -> Rule:
    """Given a scale, Paddle 2 steps by its inverse, and Paddle 1 by the ratio of the sizes."""

    def rule(
        builder: Builder,
        x: Node,
        out_size: list[int] | None = None,
        size_tensor: list[int] | None = None,
        scale: list[float] | None = None,
        *,
        out_h: int = 0,
        out_w: int = 0,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = "NCHW",
    ) -> Node:
        x = channels_first(builder, x, data_format)
        _, _, *space = x.shape
        factors = [each for each in (2 * (scale or []))[:2] if each > 0]
        scaled = [_scaled(n, factor) for n, factor in zip(space, factors, strict=False)]
        sizes = size_tensor or out_size or scaled or [out_h, out_w]
        if any(n < 1 for n in (*space, *sizes)):
            raise ShapeError(f"An image of {space} cannot be resized to {sizes}.")
        check_table(sizes, "result")
        by_scale = steps_by_scale and factors and not size_tensor
        # Paddle copies an image that keeps its size, which shows only if a scale would move it.
        may_show = by_scale and (out_size or all(1 <= factor < 2 for factor in factors))
        if same(sizes, space) or (may_show and sizes == space):
            return as_format(builder, x, data_format)
        samples = {}
        for axis, (n, o) in enumerate(zip(space, sizes, strict=True)):
            step = 1 / factors[axis] if by_scale else n / o
            half_pixel = method == "bilinear" and align_mode == 0
            is_open = is_dynamic(n) and method != "bilinear" and not align_corners
            counts = [k for k in (1, 2, 4, 8) if is_open and same(o, n * k)]
            if counts and (not by_scale or step * counts[0] == 1):  # float32 holds these steps
                x = movement.repeat(builder, x, axis + 2, counts[0])
            else:
                samples[axis + 2] = _samples(builder, n, o, step, align_corners, half_pixel)
        if method == "bilinear":
            return as_format(builder, resizing.linear(builder, x, samples), data_format)
        for axis, where in samples.items():
            x = resizing.pick(builder, x, axis, (where + 0.5 * align_corners).astype(np.int64))
        return as_format(builder, x, data_format)

    return rule


def _scaled(size: int, factor: float) -> int:
    """Paddle multiplies in the precision that it saved the factor in: float64 from 3.3 on."""
    if is_dynamic(size, factor):
        return formulas.floor(size * factor)
    single = np.float32(factor)
    return int(size * (single if float(single) == factor else factor))


def _samples(
    builder: Builder, size: int, count: int, step: float, corners: bool, half_pixel: bool
) -> Table:
    """In float32 as in Paddle, because the rounding decides which neighbour is the nearest."""
    elements = tables.arange(builder, count, FLOAT32, using=[size, step])
    if corners:
        return elements * ((0 * elements + (size - 1)) / np.maximum(0 * elements + (count - 1), 1))
    if not half_pixel:
        return elements * step
    # A lone sample lies on the first element in every mode.
    return np.where(0 * elements + count > 1, (elements + 0.5) * step - 0.5, 0)


def resize_bilinear(builder: Builder, x: Node, *, out_h: int, out_w: int) -> Node:
    _, _, height, width = x.shape
    check_table([out_h, out_w], "result")
    rows = resizing.positions("asymmetric", height, out_h, builder)
    return resizing.linear(
        builder, x, {2: rows, 3: resizing.positions("asymmetric", width, out_w, builder)}
    )


def grid_sample(nearest: Callable[[Builder, Node], Node]) -> Rule:
    def rule(
        builder: Builder,
        x: Node,
        grid: Node,
        *,
        mode: str = "bilinear",
        padding_mode: str = "zeros",
        align_corners: bool = True,
    ) -> Node:
        how = grids.Sampling(mode, padding_mode, align_corners, nearest)
        return grids.grid_sample(builder, x, grid, how)

    return rule
