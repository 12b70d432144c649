"""The strides of tensors whose sizes are given at run time, as they are for large sizes.

They decide only whether PyTorch makes a view or a copy. The graph has none.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from torch import Tensor

from fusescope.ir.dtypes import Shape
from fusescope.ir.graph import Node
from fusescope.ir.sizes import grown, same


class Layout(NamedTuple):
    strides: Shape
    offset: int = 0


def dense(shape: Sequence[int], order: Sequence[int]) -> Shape:
    """`order` has the axes, outermost in memory first."""
    found = {axis: math.prod(shape[k] for k in order[at + 1 :]) for at, axis in enumerate(order)}
    return tuple(found[axis] for axis in range(len(shape)))


def order_of(tensor: Tensor) -> list[int]:
    axes = range(tensor.ndim)
    if tensor.is_contiguous():
        return [*axes]
    return sorted(axes, key=lambda axis: (-tensor.stride()[axis], tensor.shape[axis] == 1))


def pattern(tensor: Tensor) -> Hashable:
    """What stays of its strides when its sizes change: for each axis from the innermost, its
    stride, or None where it follows on from the one before."""
    if tensor.is_contiguous():
        return tuple((axis, None) for axis in reversed(range(tensor.ndim)))
    found, end = [], 1
    for axis in reversed(order_of(tensor)):
        stride = tensor.stride(axis)
        found.append((axis, None if stride == end else stride))
        end = stride * tensor.shape[axis] or end
    return tuple(found)


def like(tensor: Tensor, shape: Shape) -> Layout:
    """For that shape, laid out as the tensor is."""
    found, end = [0] * len(shape), 1
    for axis, stride in pattern(tensor):  # type: ignore[attr-defined]
        found[axis] = end if stride is None else stride
        end = end if stride == 0 else found[axis] * shape[axis]
    return Layout(tuple(found), tensor.storage_offset())  # type: ignore[arg-type]


def of_view(layout: Layout, shape: Shape, steps: Sequence[Node]) -> Layout:
    """After each of the view ops that start from a value of that shape."""
    strides, offset = layout
    for step in steps:
        if step.op == "transpose":
            strides = tuple(strides[axis] for axis in step.attrs["axes"])
        elif step.op == "slice":
            offset += sum(map(math.prod, zip(strides, step.attrs["starts"], strict=True)))
            strides = tuple(map(math.prod, zip(strides, step.attrs["steps"], strict=True)))
        elif step.op == "broadcast":
            added = len(step.shape) - len(shape)
            kept = zip(strides, shape, step.shape[added:], strict=True)
            strides = (*[0] * added, *(stride if same(a, b) else 0 for stride, a, b in kept))
        elif step.op == "window":
            hops = dict(zip(step.attrs["axes"], step.attrs["steps"], strict=True))
            inner = (strides[axis] for axis in hops)
            strides = (*(x * hops.get(axis, 1) for axis, x in enumerate(strides)), *inner)
        elif step.op == "gather":  # a diagonal
            strides = (*strides[:-2], sum(strides[-2:]))
        else:
            strides = _reshaped(strides, shape, step.shape)
        shape = step.shape
    return Layout(strides, offset)


def _reshaped(strides: Shape, old: Shape, new: Shape) -> Shape:
    """Each new axis has the stride of the old one that it starts in, times its place there."""
    axes = [(size, stride) for size, stride in zip(old, strides, strict=True) if not same(size, 1)]
    found, stride, covered, passed = [], 1, 1, 1
    for size in reversed(new):
        while axes and grown(passed) <= grown(covered) and not same(size, 1):
            length, own = axes.pop()
            stride = own if grown(passed) == grown(covered) else stride
            passed *= length
        found.append(stride)
        stride, covered = stride * size, covered * size
    return tuple(reversed(found))


def _is_dense(shape: Sequence[int], strides: Sequence[int], order: Sequence[int]) -> bool:
    axes = zip(shape, strides, dense(shape, order), strict=True)
    return any(same(n, 0) for n in shape) or all(same(n, 1) or same(a, b) for n, a, b in axes)


def _by_stride(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -grown(strides[axis]))


def _is_channels_last(rank: int) -> Callable[..., bool]:
    order = [0, *range(2, rank), 1]
    return lambda shape, strides: len(shape) == rank and _is_dense(shape, strides, order)


def _prefers_channels_last(rank: int) -> Callable[..., bool]:
    is_last = _is_channels_last(rank)
    return lambda shape, x: is_last(shape, x) and not _is_dense(shape, x, range(rank))


QUESTIONS: dict[str, Callable[..., bool]] = {
    "is_contiguous": lambda shape, x: _is_dense(shape, x, range(len(shape))),
    "is_non_overlapping_and_dense": lambda shape, x: _is_dense(shape, x, _by_stride(x)),
    **{f"is_channels_last_contiguous_{n}d": _is_channels_last(n + 2) for n in (2, 3)},
    **{f"is_channels_last_strides_{n}d": _prefers_channels_last(n + 2) for n in (2, 3)},
}
"""What PyTorch asks a symbolic size about a shape and its strides."""
