"""Which values of an index assignment count: where indices repeat the last, and none at all if an
index is out of range."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from fusescope.ir.builder import Builder, Follows
from fusescope.ir.dtypes import BOOL, INT32, INT64, Shape
from fusescope.ir.graph import Node
from fusescope.ir.sizes import at_most, is_dynamic, may_exceed

MOST_COMPARED = 16
"""Up to this many indices, each thread compares its own with the later ones."""


def winners(
    builder: Builder, shape: Shape, indices: Sequence[Node], follows: Follows, visited: Shape
) -> tuple[Node, Node, dict[int, int]]:
    """For each element of an array of `shape`, the number of the last value that is assigned to
    it, or -1. Then the values' own numbers, and the free axes: each of the values' with the
    array's. Along those, whole slices are assigned together and share one winner."""
    varying = {axis for index in indices for axis in _varying(index, visited)}
    free = {
        followed: axis
        for axis, followed in enumerate(follows)
        if followed is not None and followed not in varying and visited[followed] == shape[axis]
    }
    writers = [1 if axis in free else size for axis, size in enumerate(visited)]
    elements = [1 if axis in free.values() else size for axis, size in enumerate(shape)]
    count = math.prod(writers)
    dtype = INT32 if at_most(count, 2**31 - 1) else INT64
    order = builder.reshape(builder.iota(count, dtype), writers)
    winner = builder.scatter(builder.full(elements, -1, dtype), indices, follows, order, "max")
    return builder.renamed(winner, "winner"), order, free


def counted(
    builder: Builder,
    shape: Shape,
    indices: Sequence[Node],
    follows: Follows,
    visited: Shape,
    combine: str,
) -> Node:
    """For each value, whether it is to be stored."""
    extents = [size for size, followed in zip(shape, follows, strict=True) if followed is None]
    told_apart = set(follows)
    for index, extent in zip(indices, extents, strict=True):
        if len(axes := _varying(index, visited)) == 1 and _is_distinct(builder, index, extent):
            told_apart.update(axes)
    doubtful = [
        axis for axis, size in enumerate(visited) if may_exceed(size, 1) and axis not in told_apart
    ]
    tests = []
    if doubtful and combine == "set":
        if len(doubtful) > 1 or is_dynamic(count := visited[doubtful[0]]) or count > MOST_COMPARED:
            # The kernel that finds the winners checks every index too.
            winner, order, _ = winners(builder, shape, indices, follows, visited)
            found = builder.gather(winner, indices, follows, order.shape)
            return builder.elementwise("eq", found, order)
        tests += _differs_from_later(builder, indices, extents, visited, doubtful[0])
    for index, extent in zip(indices, extents, strict=True):
        tests += _are_in_range(builder, index, extent)
    return reduce(partial(builder.elementwise, "and"), tests or [builder.constant(True, BOOL)])


def _are_in_range(builder: Builder, index: Node, extent: int) -> list[Node]:
    """Tests of all its elements, for every thread. Each checks its own element anyway."""

    def inside(x: Node) -> Node:
        x, lowest = builder.cast(x, INT64), -extent * (x.dtype.kind == "i")
        above = builder.elementwise("ge", x, builder.constant(lowest, INT64))
        below = builder.elementwise("lt", x, builder.constant(extent, INT64))
        return builder.elementwise("and", above, below)

    while index.op == "broadcast":
        index = builder.nodes[index.inputs[0]]
    run, flat = _run_behind(builder, index), builder.reshape(index, [-1])
    if is_dynamic(index.size):
        return [builder.reduce("all", inside(flat), [0])]
    places: Sequence[int] = range(index.size)
    if run.op == "iota":
        places = (0, run.size - 1)
    elif run.op == "constant":
        places = (int(run.attrs["value"].argmin()), int(run.attrs["value"].argmax()))
    is_known = index.op == "constant" and all(
        at_most(max(at + 1, -at), extent)
        for at in (int(index.attrs["value"].flat[k]) for k in places)
    )
    if index.size == 1 or is_known:
        return []
    if len(places) > MOST_COMPARED:
        return [builder.reduce("all", inside(flat), [0])]
    return [inside(builder.reshape(builder.slice(flat, [slice(k, k + 1)]), ())) for k in places]


def _run_behind(builder: Builder, index: Node) -> Node:
    """What is left without reshapes, and without one number that is added to all."""
    while index.op in ("reshape", "add", "sub", "cast") and index.dtype in (INT32, INT64):
        parts = [x for name in index.inputs if may_exceed((x := builder.nodes[name]).size, 1)]
        if len(parts) != 1 or parts[0].dtype not in (INT32, INT64):
            break
        index = parts[0]
    return index


def _varying(index: Node, visited: Shape) -> list[int]:
    first = len(visited) - len(index.shape)
    return [axis for axis, size in enumerate(index.shape, first) if may_exceed(size, 1)]


def _is_distinct(builder: Builder, index: Node, extent: int) -> bool:
    """Whether no two of its elements name one position, even by counting from the end."""
    if index.op == "constant" and not is_dynamic(extent):
        return np.unique(index.attrs["value"].astype(INT64) % extent).size == index.size
    # After adding one number to all, a run that is no longer than the axis is still distinct.
    index = _run_behind(builder, index)
    if index.op == "constant":
        value = index.attrs["value"]
        return np.unique(value).size == index.size and at_most(
            int(value.max()) - int(value.min()) + 1, extent
        )
    return index.op == "iota" and at_most(index.size, extent)


def _differs_from_later(
    builder: Builder, indices: Sequence[Node], extents: Sequence[int], visited: Shape, axis: int
) -> list[Node]:
    apply, count = builder.elementwise, visited[axis]
    trailing = [1] * (len(visited) - axis - 1)
    positions = [
        _from_start(builder, index, extent)
        for index, extent in zip(indices, extents, strict=True)
        if axis in _varying(index, visited)
    ]
    own = builder.reshape(builder.iota(count, INT32), [count, *trailing])
    tests = []
    for k in range(1, count):
        differs = [apply("ge", own, builder.constant(k, INT32))]
        for x in positions:
            leading = [slice(None)] * (len(x.shape) - len(trailing) - 1)
            differs.append(apply("ne", x, builder.slice(x, [*leading, slice(k, k + 1)])))
        tests.append(reduce(partial(apply, "or"), differs))
    return tests


def _from_start(builder: Builder, index: Node, extent: int) -> Node:
    index = builder.cast(index, INT64)
    is_negative = builder.elementwise("lt", index, builder.constant(0, INT64))
    wrapped = builder.elementwise("add", index, builder.constant(extent, INT64))
    return builder.elementwise("where", is_negative, wrapped, index)
