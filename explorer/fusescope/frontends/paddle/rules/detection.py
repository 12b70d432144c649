"""The boxes of single-shot detectors. A box is (x1, y1, x2, y2)."""

import math

import numpy as np

from fusescope.errors import ShapeError, SizeNeededError
from fusescope.frontends.composites import movement
from fusescope.frontends.composites.arithmetic import apply, widen
from fusescope.frontends.paddle.rules.elementwise import scale
from fusescope.frontends.paddle.rules.images import check_table
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic


def _refuse_run_time_sizes(*sizes: int) -> None:
    if named := [f"`{size}`" for size in sizes if is_dynamic(size)]:
        raise SizeNeededError(
            f"Its grid of boxes is laid out at import, so it needs {' and '.join(named)} now."
        )


def prior_box(
    builder: Builder,
    input: Node,
    image: Node,
    *,
    min_sizes: list[float],
    variances: list[float],
    max_sizes: list[float] | None = None,
    aspect_ratios: list[float] | None = None,
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0,
    step_h: float = 0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Node, Node]:
    """Only the shapes of the operands matter, so the boxes are constants."""
    (_, _, rows, columns), (_, _, height, width) = input.shape, image.shape
    _refuse_run_time_sizes(rows, columns, height, width)
    check_table([rows, columns, len(min_sizes), 2 * len(aspect_ratios or []) + 2], "grid of boxes")
    ratios = [1.0]
    for ratio in aspect_ratios or []:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for position, side in enumerate(min_sizes):
        shapes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            square = math.sqrt(side * max_sizes[position])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (square, square))
        sizes += shapes

    if not step_w or not step_h:
        step_w, step_h = width / columns, height / rows
    with np.errstate(all="ignore"):
        elements = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
        centres, halves = ((elements + offset) * [step_w, step_h])[:, :, None], np.array(sizes) / 2
        boxes = np.concatenate([centres - halves, centres + halves], -1) / ([width, height] * 2)
    spread = builder.broadcast(builder.constant(variances, input.dtype), boxes.shape)
    return builder.constant(boxes.clip(0, 1) if clip else boxes, input.dtype), spread


def box_coder(
    builder: Builder,
    prior_box: Node,
    prior_variance: Node | None = None,
    target_box: Node | None = None,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: list[float] | None = None,
) -> Node:
    """Turns boxes into offsets from the priors' centres and sizes, or such offsets into boxes."""
    decodes = {"encode_center_size": False, "decode_center_size": True}[code_type]
    if target_box is None or (len(prior_box.shape), len(target_box.shape)) != (2, 2 + decodes):
        raise ShapeError("It takes priors [M, 4], with boxes [N, 4] or offsets [N, M, 4].")

    def pairs(boxes: Node, along_rows: bool) -> list[Node]:
        """The (x, y) of the first two entries, and of the last two."""
        boxes = movement.expand_dims(builder, boxes, [-2]) if along_rows else boxes
        return movement.split(builder, widen(builder, boxes), -1, [2])

    by_rows = decodes and axis == 1
    edge = 0 if box_normalized else 1  # whole pixels include both ends
    low, high = pairs(prior_box, by_rows)
    size = scale(builder, apply(builder, "sub", high, low), bias=edge)
    centre = apply(builder, "add", low, scale(builder, size, 0.5))
    spread = prior_variance or builder.constant(variance or [1] * 4, size.dtype)
    shift_spread, size_spread = pairs(spread, by_rows)
    first, second = pairs(target_box, not decodes)

    if decodes:
        shift = apply(builder, "mul", apply(builder, "mul", shift_spread, first), size)
        middle = apply(builder, "add", shift, centre)
        growth = apply(builder, "exp", apply(builder, "mul", size_spread, second))
        half = scale(builder, apply(builder, "mul", growth, size), 0.5)
        far = scale(builder, apply(builder, "add", middle, half), bias=-edge)
        parts = [apply(builder, "sub", middle, half), far]
    else:
        middle = scale(builder, apply(builder, "add", first, second), 0.5)
        shift = apply(builder, "div", apply(builder, "sub", middle, centre), size)
        extent = scale(builder, apply(builder, "sub", second, first), bias=edge)
        growth = apply(builder, "log", apply(builder, "abs", apply(builder, "div", extent, size)))
        parts = [
            apply(builder, "div", shift, shift_spread),
            apply(builder, "div", growth, size_spread),
        ]
    return builder.cast(builder.concat(parts, -1), target_box.dtype)


def yolo_box(
    builder: Builder,
    x: Node,
    image_size: Node,
    *,
    anchors: list[int],
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Node, Node]:
    """A box and its classes' scores for each anchor and cell, or zeros if it is too unlikely.

    An anchor's channels are a centre, a size, a confidence and the classes. With `iou_aware`, one
    channel for each anchor comes before them all. `image_size` holds (height, width).
    """
    (batch, _, rows, columns), count = x.shape, len(anchors) // 2
    _refuse_run_time_sizes(rows, columns)
    check_table([rows, columns], "grid of boxes")

    def by_anchor(channels: Node, each: int) -> Node:
        """(batch, anchors, cells, each)"""
        apart = builder.reshape(channels, [batch, count, each, rows * columns])
        return movement.swap_axes(builder, apart, 2, 3)

    def sigmoid(logits: Node) -> Node:
        return apply(builder, "sigmoid", logits)

    overlaps, rest = movement.split(builder, widen(builder, x), 1, [count if iou_aware else 0])
    shift, growth, logit, classes = movement.split(
        builder, by_anchor(rest, 5 + class_num), -1, [2, 4, 5]
    )
    confidence = sigmoid(logit)
    if iou_aware:
        overlap = apply(builder, "pow", sigmoid(by_anchor(overlaps, 1)), iou_aware_factor)
        own = apply(builder, "pow", confidence, 1 - iou_aware_factor)
        confidence = apply(builder, "mul", own, overlap)

    grid, dtype = np.array([columns, rows]), confidence.dtype
    cells = builder.constant(np.indices([rows, columns])[::-1].reshape(2, -1).T, dtype)
    priors = np.reshape(anchors, [count, 1, 2]) / (downsample_ratio * grid)
    image = builder.reshape(builder.cast(image_size, dtype), [batch, 1, 1, 2])
    image = movement.flip(builder, image, [-1])
    within = scale(builder, sigmoid(shift), scale_x_y, bias=(1 - scale_x_y) / 2)
    centre = apply(builder, "mul", apply(builder, "add", cells, within), image)
    centre = apply(builder, "div", centre, builder.constant(grid, dtype))
    half = apply(builder, "mul", apply(builder, "exp", growth), builder.constant(priors / 2, dtype))
    low, high = (
        apply(builder, op, centre, apply(builder, "mul", half, image)) for op in ("sub", "add")
    )
    if clip_bbox:
        low = apply(builder, "fmax", low, 0)
        high = apply(builder, "fmin", high, apply(builder, "sub", image, 1))

    def likely(values: Node) -> Node:
        is_unlikely = apply(builder, "lt", confidence, conf_thresh)
        kept = builder.elementwise("where", is_unlikely, builder.constant(0, dtype), values)
        shape = [batch, count * rows * columns, values.shape[-1]]
        return builder.cast(builder.reshape(kept, shape), x.dtype)

    scores = apply(builder, "mul", confidence, sigmoid(classes))
    return likely(builder.concat([low, high], -1)), likely(scores)
