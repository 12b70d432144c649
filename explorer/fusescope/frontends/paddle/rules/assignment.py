"""`x[...] = value`, by slices, by indices or by a mask. Each gives a new array."""

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.composites import indexing, movement
from fusescope.frontends.paddle.rows import Rule
from fusescope.frontends.paddle.rules.movement import selected
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import BOOL
from fusescope.ir.graph import Node
from fusescope.ir.shapes import elements_of
from fusescope.ir.sizes import same


def set_value(open_end: int | None) -> Rule:
    """A backward slice that ends at `open_end` runs through the first element."""

    def rule(
        builder: Builder,
        x: Node,
        tensor: Node | None = None,
        starts: list[int] | None = None,
        ends: list[int] | None = None,
        steps: list[int] | None = None,
        *,
        axes: list[int],
        decrease_axes: list[int] | None = None,
        none_axes: list[int] | None = None,
        shape: list[int] | None = None,
        values: list[float] | None = None,
    ) -> Node:
        """The value is `tensor`, or else `values` in that `shape`."""
        if tensor is None:
            tensor = builder.constant(np.reshape(values or [], shape or []).astype(x.dtype))
        dropped = movement.distinct_axes(decrease_axes or [], len(x.shape))
        parts = selected(x, axes, starts or [], ends or [], steps, dropped, open_end)
        return _assigned(builder, x, parts, tensor, dropped, none_axes or [])

    return rule


def _assigned(
    builder: Builder, x: Node, parts: list[slice], value: Node, dropped: list[int], added: list[int]
) -> Node:
    """The value broadcasts to the slice as it was indexed: without the axes that an integer picks
    from, and with those that None adds."""
    sizes = [elements_of(part, size)[2] for size, part in zip(x.shape, parts, strict=True)]
    if any(same(size, 0) for size in sizes):
        return x
    indexed: list[int] = []
    for axis, size in enumerate(sizes):
        indexed += [1] * added.count(axis) + [size] * (axis not in dropped)
    indexed += [1 for axis in added if axis >= len(sizes)]
    return builder.update(x, parts, builder.reshape(_spread(builder, value, indexed), sizes))


def index_put(
    builder: Builder, x: Node, indices: list[Node], value: Node, *, accumulate: bool = False
) -> Node:
    """`indices` pick along the leading axes."""
    if any(index.dtype == BOOL for index in indices):
        return _put_where(builder, x, indices, value, accumulate)
    places = indexing.select(builder, x.shape, dict(enumerate(indices)), 0)
    value = _spread(builder, value, list(places.shape))
    return indexing.scatter(builder, x, places, value, "sum" if accumulate else "set")


def _put_where(builder: Builder, x: Node, masks: list[Node], value: Node, adds: bool) -> Node:
    mask, *others = masks
    rest = list(x.shape[len(mask.shape) :])
    is_one_for_all = all(n == 1 for n in value.shape[: max(len(value.shape) - len(rest), 0)])
    if others or not is_one_for_all or mask.shape != x.shape[: len(mask.shape)]:
        raise UnsupportedError(
            "A mask must be its only index, fit the leading axes, and give all its places one "
            "value, because their number depends on the data. Use paddle.where."
        )
    value = builder.cast(_spread(builder, value, rest), x.dtype)
    value = builder.elementwise("add", x, value) if adds else value
    chosen = builder.reshape(mask, [*mask.shape, *[1] * len(rest)])
    return builder.elementwise("where", chosen, value, x)


def _spread(builder: Builder, value: Node, shape: list[int]) -> Node:
    """As in NumPy's assignments, the value may have more axes if they are of size 1."""
    extra = range(len(value.shape) - len(shape))
    return builder.broadcast(movement.squeeze(builder, value, extra), shape)
