"""NumPy's rules for axes, broadcasting and slices, on shapes that may hold run-time sizes."""

import operator
from collections.abc import Sequence
from typing import Any

from fusescope.errors import ShapeError
from fusescope.ir.dtypes import Shape
from fusescope.ir.sizes import are_equal, at_most, is_dynamic, length_of, same, whole

OPEN_END = 2**62
"""No axis is this long. Frameworks write a larger number for a slice that has no end."""


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"There is no axis {axis} in a value of rank {rank}.")
    return int(axis) % rank


def broadcast_shapes(op: str, shapes: Sequence[Shape]) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if same(result[axis], 1):
                result[axis] = size
            elif same(size, 1) or are_equal(size, result[axis]) or are_equal(size, 1):
                continue
            elif are_equal(result[axis], 1):
                result[axis] = size
            else:
                raise ShapeError(
                    f"The shapes {' and '.join(map(str, shapes))} in {op} do not broadcast: "
                    "counted from the right, sizes must be equal or 1."
                )
    return tuple(result)


def resolved(slices: Sequence[slice], shape: Shape) -> tuple[Shape, Shape, Shape]:
    """Starts, steps and sizes. An axis of one element or none gets a step of 1."""
    padded = [*slices, *[slice(None)] * (len(shape) - len(slices))]
    if any(part.step == 0 for part in slices):
        raise ShapeError("A slice has a step of zero.")
    ranges = [elements_of(part, size) for part, size in zip(padded, shape, strict=True)]
    return (
        tuple(0 if same(count, 0) else start for start, _, count in ranges),
        tuple(1 if at_most(count, 1) else step for _, step, count in ranges),
        tuple(count for _, _, count in ranges),
    )


def elements_of(part: slice, size: int) -> tuple[int, int, int]:
    """The start, the step and the count. With run-time sizes, clipping an end is a guard."""
    if not is_dynamic(size, part.start, part.stop, part.step):
        elements = range(size)[part]
        return elements.start, elements.step, len(elements)
    step = 1 if part.step is None else operator.index(part.step)
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def clipped(end: Any, default: int) -> int:
        if end is None:
            return default
        if type(end := whole(end)) is int and abs(end) >= OPEN_END:
            return first if end < 0 else last
        if end < 0:
            return end + size if end + size >= first else first
        return end if end <= last else last

    ends = (first, last) if step > 0 else (last, first)
    start, stop = clipped(part.start, ends[0]), clipped(part.stop, ends[1])
    return start, step, length_of(start, stop, step)
