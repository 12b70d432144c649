"""Ops that move values about without computing on them."""

from collections.abc import Sequence
from itertools import pairwise

from fusescope.errors import LimitError, ShapeError, SizeNeededError, UnsupportedError
from fusescope.frontends.composites.arithmetic import apply
from fusescope.frontends.composites.indexing import take
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import INT64, describe
from fusescope.ir.graph import MAX_OPS, Node
from fusescope.ir.shapes import normal_axis
from fusescope.ir.sizes import at_most, is_dynamic, maximum, minimum, same


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    normal = [normal_axis(axis, rank) for axis in axes]
    if len(set(normal)) < len(normal):
        raise ShapeError(f"The axes {tuple(axes)} name an axis twice.")
    return normal


def slice_axis(builder: Builder, x: Node, axis: int, elements: slice) -> Node:
    return builder.slice(x, [slice(None)] * normal_axis(axis, len(x.shape)) + [elements])


def expand_dims(builder: Builder, x: Node, axes: Sequence[int]) -> Node:
    """`axes` are positions in the result."""
    rank, sizes = len(x.shape) + len(axes), iter(x.shape)
    added = distinct_axes(axes, rank)
    return builder.reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def squeeze(builder: Builder, x: Node, axes: Sequence[int]) -> Node:
    dropped = distinct_axes(axes, len(x.shape))
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(
            f"The axes {tuple(axes)} of {describe(x.shape, x.dtype)} are not all of size 1."
        )
    return builder.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def move_axes(builder: Builder, x: Node, sources: Sequence[int], targets: Sequence[int]) -> Node:
    rank = len(x.shape)
    if len(sources) != len(targets):
        raise ShapeError(f"The axes {tuple(sources)} cannot move to {tuple(targets)}.")
    moved = dict(zip(distinct_axes(targets, rank), distinct_axes(sources, rank), strict=True))
    others = (axis for axis in range(rank) if axis not in moved.values())
    return builder.transpose(x, [moved[k] if k in moved else next(others) for k in range(rank)])


def swap_axes(builder: Builder, x: Node, first: int, second: int) -> Node:
    order = list(range(len(x.shape)))
    first, second = normal_axis(first, len(order)), normal_axis(second, len(order))
    order[first], order[second] = second, first
    return builder.transpose(x, order)


def flip(builder: Builder, x: Node, axes: Sequence[int]) -> Node:
    flipped = distinct_axes(axes, len(x.shape))
    steps = [-1 if axis in flipped else 1 for axis in range(len(x.shape))]
    return builder.slice(x, [slice(None, None, step) for step in steps])


def split(builder: Builder, x: Node, axis: int, boundaries: Sequence[int]) -> list[Node]:
    """One more part than there are boundaries."""
    edges = pairwise([None, *boundaries, None])
    return [slice_axis(builder, x, axis, slice(start, stop)) for start, stop in edges]


def check_part_count(count: int) -> None:
    """Before anything is made for each part."""
    if is_dynamic(count):
        raise SizeNeededError(
            f"This makes `{count}` arrays, a number that is given only at run time. Work on the "
            "whole array, or take that axis out of dynamic=."
        )
    if count > MAX_OPS:
        raise LimitError(
            f"This makes {count:,} arrays, and a program may have {MAX_OPS:,} ops. Reshape the "
            "array instead."
        )


def unstack(builder: Builder, x: Node, axis: int) -> list[Node]:
    check_part_count(size := x.shape[normal_axis(axis, len(x.shape))])
    parts = (slice_axis(builder, x, axis, slice(k, k + 1)) for k in range(size))
    return [squeeze(builder, part, [axis]) for part in parts]


def stack(builder: Builder, parts: Sequence[Node], axis: int) -> Node:
    return builder.concat([expand_dims(builder, part, [axis]) for part in parts], axis)


def diagonal(builder: Builder, x: Node, first: int, second: int, offset: int = 0) -> Node:
    """The diagonal becomes the last axis. It is a strided slice of the flattened matrix, or a
    gather if that stride is given at run time."""
    x = move_axes(builder, x, [first, second], [-2, -1])
    *batch, rows, columns = x.shape
    row, column = maximum(-offset, 0), maximum(offset, 0)
    length = maximum(minimum(rows - row, columns - column), 0)
    if is_dynamic(rows, columns, offset) and not same(length, 0):
        places = [_counting_from(builder, first, length) for first in (row, column)]
        return builder.gather(x, places, (*range(len(batch)), None, None), [*batch, length])
    start = row * columns + column
    if is_dynamic(columns):
        return builder.reshape(slice_axis(builder, x, -1, slice(0)), [*batch, 0])
    elements = slice(start, start + length * (columns + 1), columns + 1)
    return slice_axis(builder, builder.reshape(x, [*batch, rows * columns]), -1, elements)


def _counting_from(builder: Builder, first: int, count: int) -> Node:
    steps = builder.iota(count)
    return steps if same(first, 0) else apply(builder, "add", steps, first)


def roll(builder: Builder, x: Node, axis: int, shift: int) -> Node:
    size = x.shape[normal_axis(axis, len(x.shape))]
    if not is_dynamic(size, shift):
        shift = shift % size if size else 0
    if same(shift, 0) or same(size, 0):
        return x
    for boundary in (size - shift, -shift):
        if at_most(0, boundary) and at_most(boundary, size):
            head, tail = split(builder, x, axis, [boundary])
            return builder.concat([tail, head], axis)
    period = apply(builder, "maximum", builder.constant(size, INT64), 1)
    lag = builder.elementwise("mod", builder.constant(shift, INT64), period)
    # The first positions are negative, and so count from the end.
    return take(builder, x, builder.elementwise("sub", builder.iota(size), lag), axis)


def tile(builder: Builder, x: Node, counts: Sequence[int]) -> Node:
    """The shorter of the shape and `counts` gains leading ones."""
    rank = max(len(x.shape), len(counts))
    sizes, counts = ([1] * (rank - len(part)) + list(part) for part in (x.shape, counts))
    apart: list[int] = []
    repeated: list[int] = []
    for size, count in zip(sizes, counts, strict=True):
        apart += [size] if same(count, 1) else [1, size]
        repeated += [size] if same(count, 1) else [count, size]
    copies = builder.broadcast(builder.reshape(x, apart), repeated)
    return builder.reshape(copies, [n * count for n, count in zip(sizes, counts, strict=True)])


def repeat(builder: Builder, x: Node, axis: int, count: int) -> Node:
    """Each element of `axis`, `count` times in a row."""
    axis = normal_axis(axis, len(x.shape))
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    apart = expand_dims(builder, x, [axis + 1])
    copies = builder.broadcast(apart, [*before, size, count, *after])
    return builder.reshape(copies, [*before, size * count, *after])


def pad_from_inside(
    builder: Builder, x: Node, widths: Sequence[tuple[int, int]], mode: str
) -> Node:
    """Pads with the array's own values. `mode` is "edge", "wrap", "reflect" or "symmetric"."""
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        raise UnsupportedError(
            f"The padding mode {mode!r} is not supported. "
            "Use constant, edge, wrap, reflect or symmetric."
        )
    for axis, (before, after) in enumerate(widths):
        if (
            before < 0
            or after < 0
            or (not same(before + after, 0) and x.shape[axis] < 1 <= before + after)
        ):
            raise ShapeError(f"{describe(x.shape, x.dtype)} cannot be padded by {list(widths)}.")
        size = x.shape[axis]
        parts = [
            *_continuation(builder, x, axis, -before, 0, mode),
            x,
            *_continuation(builder, x, axis, size, size + after, mode),
        ]
        x = builder.concat(parts, axis)
    return x


def _continuation(
    builder: Builder, x: Node, axis: int, start: int, stop: int, mode: str
) -> list[Node]:
    """Views that hold positions `start` to `stop` of `axis`, which lie outside the array."""
    size = x.shape[axis]
    if same(start, stop):
        return []
    is_before = same(stop, 0)
    if mode == "edge" or same(size, 1):
        edge = slice_axis(builder, x, axis, slice(1) if is_before else slice(-1, None))
        return [builder.broadcast(edge, [*x.shape[:axis], stop - start, *x.shape[axis + 1 :]])]
    length = size - 1 if mode == "reflect" else size
    if is_dynamic(size, start, stop):
        count = stop - start
        if (is_dynamic(count) and not at_most(count, length)) or count > length:
            return [take(builder, x, _folded(builder, start, count, size, mode), axis)]
        first = size - length if is_before != (mode == "wrap") else length - count
        if mode == "wrap":
            return [slice_axis(builder, x, axis, slice(first, first + count))]
        return [flip(builder, slice_axis(builder, x, axis, slice(first, first + count)), [axis])]
    if stop - start > MAX_OPS * length:
        raise LimitError(f"The padding repeats the array more than {MAX_OPS:,} times. Use less.")
    parts = []
    while start < stop:
        lap, offset = divmod(start, length)
        count = min(length - offset, stop - start)
        backwards = mode != "wrap" and lap % 2 == 1
        elements = slice(offset, offset + count)
        if backwards:
            elements = slice(-1 - offset, -1 - offset - count, -1)
        parts.append(slice_axis(builder, x, axis, elements))
        start += count
    return parts


def _folded(builder: Builder, start: int, count: int, size: int, mode: str) -> Node:
    """Where each of `count` positions from `start` on lands, after any number of laps."""
    period = {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode]
    laps = apply(builder, "maximum", builder.constant(period, INT64), 1)
    phase = builder.elementwise("mod", _counting_from(builder, start, count), laps)
    if mode == "wrap":
        return phase
    back = builder.elementwise(
        "sub", builder.constant(period - (mode == "symmetric"), INT64), phase
    )
    return builder.elementwise("minimum", phase, back)


def triangle(builder: Builder, x: Node, offset: int, upper: bool) -> Node:
    """Zeros on the other side of a diagonal of the last two axes."""
    rows, columns = x.shape[-2:]
    row = builder.reshape(builder.iota(rows), (rows, 1))
    if not same(offset, 0):
        row = builder.elementwise("add", row, builder.constant(offset, row.dtype))
    kept = builder.elementwise("ge" if upper else "le", builder.iota(columns), row)
    return builder.elementwise("where", kept, x, builder.constant(0, x.dtype))
