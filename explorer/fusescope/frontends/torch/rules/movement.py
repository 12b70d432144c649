"""Views, copies and new tensors. The rule of a view may use the IR's views and nothing else."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from fusescope.errors import ShapeError, SizeNeededError, UnsupportedError
from fusescope.frontends.composites import movement
from fusescope.frontends.composites.convolution import pad_space
from fusescope.frontends.torch.rules.table import Op, Operand, lowers
from fusescope.frontends.tracing.aliases import View
from fusescope.ir import sizes
from fusescope.ir.dtypes import FLOAT64, INT64, is_float
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis


@lowers("clone", "_to_copy", "alias", "detach", "lift_fresh", "lift_fresh_copy")
@lowers("prims::convert_element_type", "prims::view_of", "prims::clone")
def same(op: Op, x: Node, *_: Any, dtype: Any = None) -> Node:
    return x


@lowers("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
@lowers("prims::squeeze", "prims::split_dim", "prims::collapse_view", "prims::reshape")
def reshape(op: Op, x: Node, *_: Any) -> Node:
    return op.builder.reshape(x, op.shape)


@lowers("view.dtype")
def reinterpret(op: Op, x: Node, dtype: Any) -> Node:
    if x.dtype != op.dtype:
        raise UnsupportedError("Viewing a tensor's bits as another dtype is not supported.")
    return x


@lowers("as_strided")
def as_strided(op: Op, x: Node, *_: Any) -> Node:
    """PyTorch's own code uses it to restride axes of size 1, which changes no value."""
    before, after = op.given[0], op.results[0]
    axes = zip(x.shape, before.stride(), after.stride(), strict=False)
    moved = before.storage_offset() != after.storage_offset() or x.shape != op.shape
    if moved or any(not sizes.at_most(size, 1) and old != new for size, old, new in axes):
        raise UnsupportedError("as_strided is not supported. Use slices, expand or unfold.")
    return x


@lowers("expand")
def expand(op: Op, x: Node, size: Any) -> Node:
    return op.builder.broadcast(x, op.shape)


@lowers("prims::broadcast_in_dim")
def broadcast_in_dim(op: Op, x: Node, shape: Sequence[int], axes: Sequence[int]) -> Node:
    added = [axis for axis in range(len(shape)) if axis not in axes]
    return op.builder.broadcast(movement.expand_dims(op.builder, x, added), shape)


@lowers("permute", "prims::transpose")
def permute(op: Op, x: Node, axes: Sequence[int]) -> Node:
    return op.builder.transpose(x, axes)


@lowers("transpose", "t")
def transpose(op: Op, x: Node, first: int = 0, second: int = -1) -> Node:
    return movement.swap_axes(op.builder, x, first, second) if x.shape else x


@lowers("slice")
def slice_(op: Op, x: Node, axis: int, start: int | None, stop: int | None, step: int) -> Node:
    return movement.slice_axis(op.builder, x, axis, slice(start, stop, step))


@lowers("select")
def select(op: Op, x: Node, axis: int, index: int) -> Node:
    return reshape(op, movement.slice_axis(op.builder, x, axis, _element(x, axis, index)))


def _element(x: Node, axis: int, index: int) -> slice:
    index = index + x.shape[axis] if index < 0 else index
    if not 0 <= index < x.shape[axis]:
        raise ShapeError(f"Axis {axis} of {x.shape} has no element {index}.")
    return slice(index, index + 1)


@lowers("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def split(op: Op, x: Node, lengths: Any, axis: int) -> list[Node]:
    count, whole = len(op.results), x.shape[axis]
    if not isinstance(lengths, int):
        if not sizes.are_equal(sum(lengths), whole):
            raise ShapeError(f"The parts {lengths} do not add up to {whole}.")
    elif sizes.is_dynamic(whole) and not sizes.is_dynamic(lengths):
        raise SizeNeededError(
            f"The number of parts depends on `{whole}`, which is given only at run time. Use "
            "chunk(), a list of lengths or a reshape."
        )
    else:
        if (count > 1 and whole <= (count - 1) * lengths) or whole > count * lengths:
            raise ShapeError(f"An axis of {whole} does not have {count} parts of {lengths}.")
        lengths = [lengths] * count
    return movement.split(op.builder, x, axis, [*accumulate(lengths[:-1])]) if count else []


@lowers("unbind")
def unbind(op: Op, x: Node, axis: int) -> list[Node]:
    return movement.unstack(op.builder, x, axis)


@lowers("diagonal")
def diagonal(op: Op, x: Node, offset: int, first: int, second: int) -> Node:
    return movement.diagonal(op.builder, x, first, second, offset)


@lowers("unfold")
def unfold(op: Op, x: Node, axis: int, size: int, step: int) -> Node:
    if not x.shape or not size:
        return op.builder.broadcast(op.builder.reshape(x, [1]) if size else _none(op, x), op.shape)
    return op.builder.window(x, [axis], [size], [step])


def _none(op: Op, x: Node) -> Node:
    return op.builder.slice(op.builder.reshape(x, [x.size]), [slice(0)])


@lowers("copy")
def copy(op: Op, x: Node, source: Operand, non_blocking: bool = False) -> Node:
    source = op.value(source)
    extra = range(len(source.shape) - len(x.shape))
    return op.builder.broadcast(movement.squeeze(op.builder, source, extra), x.shape)


@lowers("slice_scatter")
def slice_scatter(op: Op, x: Node, values: Node, axis: int, *elements: int | None) -> Node:
    leading = [slice(None)] * normal_axis(axis, len(x.shape))
    return op.builder.update(x, [*leading, slice(*elements)], values)


@lowers("select_scatter")
def select_scatter(op: Op, x: Node, values: Node, axis: int, index: int) -> Node:
    values = movement.expand_dims(op.builder, values, [axis])
    element = _element(x, axis, index)
    return slice_scatter(op, x, values, axis, element.start, element.stop)


@lowers("diagonal_scatter")
def diagonal_scatter(op: Op, x: Node, values: Node, *which: int) -> Node:
    whole = View(x)
    whole.through(op.builder, diagonal(op, x, *which)).write(op.builder, op.value(values))
    return whole.read(op.builder)


@lowers("select_backward")
def select_backward(op: Op, gradient: Node, shape: Any, axis: int, index: int) -> Node:
    return select_scatter(op, zeros(op), gradient, axis, index)


@lowers("cat")
def cat(op: Op, parts: Sequence[Node], axis: int) -> Node:
    if op.named_shape:  # a vector with no elements may be joined to anything
        rank = max(len(part.shape) for part in parts)
        kept = [x for x in parts if len(x.shape) == rank or x.size]
        kept = [x for x in kept if not sizes.same(x.shape[axis], 0)] or kept
        return op.builder.concat([*map(op.value, kept)], axis)
    kept = [op.value(part) for part in parts if part.size]
    return op.builder.concat(kept, axis) if kept else zeros(op)


@lowers("stack")
def stack(op: Op, parts: Sequence[Node], axis: int) -> Node:
    return movement.stack(op.builder, [op.value(part) for part in parts], axis)


@lowers("flip")
def flip(op: Op, x: Node, axes: Sequence[int]) -> Node:
    return movement.flip(op.builder, x, axes) if x.shape else x


@lowers("roll")
def roll(op: Op, x: Node, shifts: Sequence[int], axes: Sequence[int]) -> Node:
    if not axes or not x.shape:
        x, axes = op.builder.reshape(x, [x.size]), [0]
    for shift, axis in zip(shifts, axes, strict=True):
        x = movement.roll(op.builder, x, axis, shift)
    return reshape(op, x)


@lowers("repeat")
def repeat(op: Op, x: Node, counts: Sequence[int]) -> Node:
    return movement.tile(op.builder, x, counts)


@lowers("tril")
def tril(op: Op, x: Node, offset: int) -> Node:
    return movement.triangle(op.builder, x, offset, upper=False)


@lowers("triu")
def triu(op: Op, x: Node, offset: int) -> Node:
    return movement.triangle(op.builder, x, offset, upper=True)


@lowers("constant_pad_nd")
def constant_pad(op: Op, x: Node, widths: Sequence[int], fill: float) -> Node:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    return pad_space(op.builder, x, pairs, op.value(fill).attrs["value"])


EMPTY = ("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted")


@lowers("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")
@lowers(*EMPTY)
def zeros(op: Op, *_: Any, dtype: Any = None) -> Node:
    return full(op, 0)


@lowers("ones", "ones_like", "new_ones")
def ones(op: Op, *_: Any, dtype: Any = None) -> Node:
    return full(op, 1)


@lowers("full", "full_like", "new_full", "fill", "scalar_tensor")
def full(op: Op, *arguments: Any, dtype: Any = None) -> Node:
    return op.builder.broadcast(op.value(arguments[-1]), op.shape)


@lowers("arange")
def arange(op: Op, *bounds: float, dtype: Any = None) -> Node:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    whole = not is_float(op.dtype) or all(isinstance(x, int) for x in (start, step))
    values = op.builder.iota(op.shape[0], INT64 if whole else FLOAT64)
    values = values if sizes.same(step, 1) else op.apply("mul", values, step)
    return values if sizes.same(start, 0) else op.apply("add", values, start)


@lowers("prims::iota")
def iota(op: Op, length: int, start: int, step: int, **_: Any) -> Node:
    return arange(op, start, start + length * step, step)
