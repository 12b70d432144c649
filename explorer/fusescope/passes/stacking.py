"""Computes many values that a loop made alike as one value with a leading axis."""

from collections.abc import Sequence

import numpy as np

from fusescope.ir.builder import Builder
from fusescope.ir.derived import derived_array
from fusescope.ir.graph import MAX_RANK, REDUCTIONS, SCANS, SORTS, SOURCES, Node
from fusescope.ir.sizes import holds_sizes
from fusescope.passes.constant_folding import LARGEST_FOLDED

DEEPEST = 64
"""Ops between a value and what it is made from. It keeps the recursion short."""


class NotAlike(Exception):
    """The values are not the same ops on evenly spaced slices."""


def stacked(builder: Builder, values: Sequence[Node]) -> Node | None:
    """A node whose k-th element is `values[k]`. A failure may leave dead nodes behind."""
    origin = builder.origin
    try:
        return _Stacker(builder, len(values)).stack(values, 0)
    except NotAlike:
        return None
    finally:
        builder.origin = origin


def _is_same(a: Node, b: Node) -> bool:
    if a is b or a.op in SOURCES:
        return a is b
    return all(getattr(a, x) == getattr(b, x) for x in ("op", "inputs", "shape", "dtype", "attrs"))


class _Stacker:
    def __init__(self, builder: Builder, count: int) -> None:
        self._builder, self._count = builder, count
        self._done: dict[tuple[str, ...], Node] = {}

    def stack(self, values: Sequence[Node], depth: int) -> Node:
        builder, first = self._builder, values[0]
        if depth > DEEPEST or len(first.shape) + 2 > MAX_RANK:
            raise NotAlike
        names = tuple(value.name for value in values)
        if all(_is_same(value, first) for value in values):
            return builder.broadcast(first, (self._count, *first.shape))
        if names not in self._done:
            kinds = {(value.op, value.shape, value.dtype) for value in values}
            if len(kinds) > 1 or not builder.cuts.isdisjoint(names):
                raise NotAlike
            self._done[names] = self._stack_op(values, depth + 1)
        return self._done[names]

    def _stack_op(self, values: Sequence[Node], depth: int) -> Node:
        builder, first = self._builder, values[0]
        op, attrs, shape = first.op, dict(first.attrs), (self._count, *first.shape)
        if op == "constant" and first.size <= LARGEST_FOLDED:
            arrays = [value.attrs["value"] for value in values]
            return builder.constant(derived_array(arrays, "stack", lambda: np.stack(arrays)))
        if op == "slice" and len({value.inputs for value in values}) == 1:
            builder.origin = first.origin
            return self._slices(values)
        if op in SOURCES or any(value.attrs != attrs for value in values):
            raise NotAlike

        aligned = first.is_elementwise or op in ("broadcast", "matmul", "gather")
        if op in REDUCTIONS or op == "transpose":
            attrs["axes"] = (0,) * (op == "transpose") + tuple(axis + 1 for axis in attrs["axes"])
        elif op in SCANS or op in SORTS or op == "concat":
            attrs["axis"] += 1
        elif op in ("slice", "update"):
            attrs = {"starts": (0, *attrs["starts"]), "steps": (1, *attrs["steps"])}
        elif op == "gather" and len({value.inputs[0] for value in values}) == 1:
            attrs["follows"] = tuple(None if a is None else a + 1 for a in attrs["follows"])
        elif op == "gather" or (not aligned and op not in ("cast", "copy", "reshape")):
            raise NotAlike

        if len({len(value.inputs) for value in values}) > 1:
            raise NotAlike
        columns = zip(*(value.inputs for value in values), strict=True)
        operands = [[builder.nodes[name] for name in column] for column in columns]
        if not aligned:
            inputs = [self.stack(column, depth) for column in operands]
        else:  # they broadcast from the right, so the new axis must stay apart from theirs
            inputs = [self._aligned(column, len(shape), depth) for column in operands]
        builder.origin = first.origin
        return builder.add(op, inputs, shape, first.dtype, **attrs)

    def _aligned(self, values: Sequence[Node], rank: int, depth: int) -> Node:
        if all(value is values[0] for value in values):
            return values[0]
        stack = self.stack(values, depth)
        gap = (1,) * (rank - len(stack.shape))
        return self._builder.reshape(stack, (self._count, *gap, *stack.shape[1:]))

    def _slices(self, values: Sequence[Node]) -> Node:
        """Slices that move evenly along one axis are windows of it."""
        builder, first = self._builder, values[0]
        if holds_sizes([value.attrs["starts"] for value in values]):
            raise NotAlike
        starts = np.array([value.attrs["starts"] for value in values])
        moves = np.unique(np.diff(starts, axis=0), axis=0)
        steps = first.attrs["steps"]
        if len(moves) > 1 or np.count_nonzero(moves) != 1:
            raise NotAlike
        axis = int(np.flatnonzero(moves)[0])
        if steps[axis] < 0 or any(value.attrs["steps"] != steps for value in values):
            raise NotAlike

        move, size = int(moves[0, axis]), first.shape[axis]
        corner, shape = list(first.attrs["starts"]), list(first.shape)
        corner[axis] = int(starts[:, axis].min())
        shape[axis] = abs(move) * (self._count - 1) + (size - 1) * steps[axis] + 1
        source = builder.nodes[first.inputs[0]]
        unit = (*steps[:axis], 1, *steps[axis + 1 :])
        span = builder.add("slice", [source], shape, first.dtype, starts=tuple(corner), steps=unit)
        windows = builder.window(span, [axis], [size], [abs(move)], [steps[axis]])
        rank = len(shape)
        stack = builder.transpose(windows, [axis, *range(axis), rank, *range(axis + 1, rank)])
        return stack if move > 0 else builder.slice(stack, [slice(None, None, -1)])
