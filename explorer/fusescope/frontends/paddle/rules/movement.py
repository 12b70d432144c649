"""Views, and values assembled from others."""

import math
from itertools import accumulate

from fusescope.errors import ShapeError
from fusescope.frontends.composites import movement
from fusescope.frontends.models import formulas
from fusescope.frontends.paddle.rows import Rule
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.shapes import broadcast_shapes, normal_axis
from fusescope.ir.sizes import same

PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def combine(builder: Builder, *parts: Node) -> list[Node]:
    return list(parts)


def unpack(builder: Builder, parts: list[Node]) -> tuple[Node, ...]:
    return tuple(parts)


def pick(builder: Builder, parts: list[Node], *, index: int) -> Node:
    return parts[index]


def nothing(builder: Builder, *operands: Node) -> tuple[Node, ...]:
    return ()


def reshape(builder: Builder, x: Node, shape: list[int]) -> Node:
    """A size of 0 copies the operand's."""
    return builder.reshape(x, formulas.copying_zeros(shape, x.shape))


def flatten(builder: Builder, x: Node, *, start_axis: int = 1, stop_axis: int = 1) -> Node:
    shape = x.shape or (1,)
    start, stop = normal_axis(start_axis, len(shape)), normal_axis(stop_axis, len(shape)) + 1
    return builder.reshape(x, [*shape[:start], math.prod(shape[start:stop]), *shape[stop:]])


def as_matrix(builder: Builder, x: Node, *, axis: int = 1) -> Node:
    return builder.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def squeeze(builder: Builder, x: Node, axis: list[int] | None = None) -> Node:
    """An axis whose size is not 1 stays."""
    rank = len(x.shape)
    named = {normal_axis(each, rank) for each in axis} if axis and rank else range(rank)
    return movement.squeeze(builder, x, [each for each in named if x.shape[each] == 1])


def unsqueeze(builder: Builder, x: Node, axis: list[int]) -> Node:
    """The axes are added one after the other."""
    shape = list(x.shape)
    for each in axis:
        shape.insert(normal_axis(each, len(shape) + 1), 1)
    return builder.reshape(x, shape)


def transpose(builder: Builder, x: Node, *, perm: list[int]) -> Node:
    return builder.transpose(x, perm)


def expand(builder: Builder, x: Node, shape: list[int]) -> Node:
    """A size of -1 keeps the operand's."""
    axes = range(-len(shape), 0)
    return builder.broadcast(x, [x.shape[k] if same(shape[k], -1) else shape[k] for k in axes])


def expand_as(
    builder: Builder, x: Node, y: Node | None = None, *, target_shape: list[int] | None = None
) -> Node:
    return expand(builder, x, list(y.shape) if y else target_shape or [])


def broadcast_tensors(builder: Builder, x: list[Node]) -> list[Node]:
    shape = broadcast_shapes("broadcast_tensors", [part.shape for part in x])
    return [builder.broadcast(part, shape) for part in x]


def broadcast_along(
    builder: Builder, x: Node, *, broadcast_axes: list[int], out_shape: list[int]
) -> Node:
    """Axis i of the operand becomes axis `broadcast_axes[i]` of the result."""
    targets = movement.distinct_axes(broadcast_axes, len(out_shape))
    sizes = dict(zip(targets, x.shape, strict=bool(x.shape)))
    ordered = builder.transpose(x, sorted(range(len(x.shape)), key=targets.__getitem__))
    spread = builder.reshape(ordered, [sizes.get(axis, 1) for axis in range(len(out_shape))])
    return expand(builder, spread, out_shape)


def tile(builder: Builder, x: Node, repeat_times: list[int]) -> Node:
    return movement.tile(builder, x, repeat_times)


def meshgrid(builder: Builder, x: list[Node]) -> list[Node]:
    shape = [part.size for part in x]
    return [
        builder.broadcast(builder.reshape(part, [part.size, *[1] * (len(x) - 1 - axis)]), shape)
        for axis, part in enumerate(x)
    ]


def flip(builder: Builder, x: Node, *, axis: list[int]) -> Node:
    return movement.flip(builder, x, axis)


def roll(builder: Builder, x: Node, shifts: list[int], *, axis: list[int] | None = None) -> Node:
    rolled = x if axis else builder.reshape(x, [x.size])
    for each, shift in zip(axis or [0], shifts, strict=True):
        rolled = movement.roll(builder, rolled, each, shift)
    return builder.reshape(rolled, x.shape)


def triangle(is_lower: bool) -> Rule:
    def rule(builder: Builder, x: Node, *, diagonal: int = 0, lower: bool = is_lower) -> Node:
        return movement.triangle(builder, x, diagonal, upper=not lower)

    return rule


def concat(builder: Builder, x: list[Node], axis: int = 0) -> Node:
    return builder.concat(x, axis)


def concat_operands(builder: Builder, *parts: Node, axis: int = 0) -> Node:
    return builder.concat(parts, axis)


def stack(builder: Builder, x: list[Node], *, axis: int = 0) -> Node:
    return movement.stack(builder, x, axis)


def unstack(builder: Builder, x: Node, *, axis: int = 0) -> list[Node]:
    return movement.unstack(builder, x, axis)


def split(
    builder: Builder, x: Node, sections: list[int] | None = None, axis: int = 0, *, num: int = 0
) -> list[Node]:
    """Into `sections`, of which one may be -1 for the rest, or else into `num` equal parts."""
    size = x.shape[normal_axis(axis, len(x.shape))]
    movement.check_part_count(num)
    sizes = list(sections or [size // max(num, 1)] * num)
    if len(rest := [k for k, n in enumerate(sizes) if same(n, -1)]) == 1:
        sizes[rest[0]] = size - sum(sizes) - 1
    if sum(sizes) != size or not sizes or any(n < 0 for n in sizes):
        raise ShapeError(
            f"Axis {axis} of the shape {x.shape} cannot be split into "
            f"{sections or f'{num} equal parts'}. Check the examples."
        )
    return movement.split(builder, x, axis, list(accumulate(sizes[:-1])))


def split_with_num(builder: Builder, x: Node, axis: int = 0, *, num: int) -> list[Node]:
    return split(builder, x, axis=axis, num=num)


def split_primitive(
    builder: Builder, x: Node, *, num_or_sections: list[int], axis: int = 0
) -> list[Node]:
    if len(num_or_sections) == 1:
        return split(builder, x, axis=axis, num=num_or_sections[0])
    return split(builder, x, num_or_sections, axis)


def strided_slice(
    builder: Builder,
    x: Node,
    starts: list[int],
    ends: list[int],
    strides: list[int] | None = None,
    *,
    axes: list[int],
    decrease_axis: list[int] | None = None,
) -> Node:
    dropped = movement.distinct_axes(decrease_axis or [], len(x.shape))
    parts = selected(x, axes, starts, ends, strides, dropped)
    return movement.squeeze(builder, builder.slice(x, parts), dropped)


def selected(
    x: Node,
    axes: list[int],
    starts: list[int],
    ends: list[int],
    strides: list[int] | None,
    dropped: list[int],
    open_end: int | None = -1,
) -> list[slice]:
    """The slice of each axis that Paddle's indexing means."""
    parts = _slices(x, axes, starts, ends, strides)
    for axis, part in enumerate(parts):
        # Two spellings of an open end, each of which would otherwise select nothing.
        is_last_element = axis in dropped and same((part.start, part.stop), (-1, 0))
        if is_last_element or (part.step < 0 and part.stop == open_end):
            parts[axis] = slice(part.start, None, part.step)
    return parts


def slice_assign(
    builder: Builder,
    x: Node,
    y: Node,
    *,
    axis: list[int],
    starts: list[int],
    ends: list[int],
    strides: list[int] | None = None,
) -> Node:
    return builder.update(x, _slices(x, axis, starts, ends, strides), y)


def _slices(
    x: Node, axes: list[int], starts: list[int], ends: list[int], strides: list[int] | None
) -> list[slice]:
    parts = [slice(None, None, 1)] * len(x.shape)
    places = movement.distinct_axes(axes, len(x.shape))
    for axis, *bounds in zip(places, starts, ends, strides or [1] * len(axes), strict=True):
        parts[axis] = slice(*bounds)
    return parts


def pad(builder: Builder, x: Node, pad_value: float = 0, *, paddings: list[int]) -> Node:
    widths = list(zip(paddings[::2], paddings[1::2], strict=True))
    return builder.pad(x, widths, builder.constant(pad_value, x.dtype))


def pad3d(
    builder: Builder,
    x: Node,
    paddings: list[int],
    *,
    mode: str = "constant",
    pad_value: float = 0,
    data_format: str = "NCDHW",
) -> Node:
    """`paddings` starts with the last spatial axis."""
    space = list(zip(paddings[::2], paddings[1::2], strict=True))[::-1]
    widths = [(0, 0), *space, (0, 0)] if data_format == "NDHWC" else [(0, 0), (0, 0), *space]
    if mode == "constant":
        return builder.pad(x, widths, builder.constant(pad_value, x.dtype))
    return movement.pad_from_inside(builder, x, widths, PAD_MODES[mode])


def channels_first(builder: Builder, x: Node, data_format: str) -> Node:
    return movement.move_axes(builder, x, [-1], [1]) if data_format.endswith("C") else x


def as_format(builder: Builder, x: Node, data_format: str) -> Node:
    """Undoes `channels_first`."""
    return movement.move_axes(builder, x, [1], [-1]) if data_format.endswith("C") else x


def pixel_shuffle(
    builder: Builder, x: Node, *, upscale_factor: int = 1, data_format: str = "NCHW"
) -> Node:
    x, factor = channels_first(builder, x, data_format), upscale_factor
    batch, _, height, width = x.shape
    elements = builder.reshape(x, [batch, -1, factor, factor, height, width])
    elements = builder.transpose(elements, [0, 1, 4, 2, 5, 3])
    image = builder.reshape(elements, [batch, -1, height * factor, width * factor])
    return as_format(builder, image, data_format)


def channel_shuffle(
    builder: Builder, x: Node, *, groups: int = 1, data_format: str = "NCHW"
) -> Node:
    x = channels_first(builder, x, data_format)
    grouped = builder.reshape(x, [x.shape[0], groups, -1, *x.shape[2:]])
    shuffled = builder.reshape(movement.swap_axes(builder, grouped, 1, 2), x.shape)
    return as_format(builder, shuffled, data_format)
