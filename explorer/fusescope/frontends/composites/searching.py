"""Binary search in a sorted vector."""

from collections.abc import Iterator

from fusescope.frontends.composites.indexing import take
from fusescope.frontends.composites.layers import apply
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import INT64, is_float
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic, typical

FEWEST_STEPS, SPARE_STEPS = 16, 6


def search_sorted(builder: Builder, table: Node, x: Node, right: bool) -> Node:
    """How many of the table's elements come before each of `x`. NaN is last. With `right`, equal
    ones count too. Every element takes the same steps, so there is no loop and no branch."""

    def is_less(a: Node, b: Node) -> Node:
        less = apply(builder, "lt", a, b)
        if not is_float(a.dtype):
            return less
        only_b = apply(builder, "and", apply(builder, "isnan", b), apply(builder, "eq", a, a))
        return apply(builder, "or", less, only_b)

    first, size = builder.full(x.shape, 0, INT64), table.size
    if is_dynamic(size):  # a step of 0 reads element -1, which an empty table would lack
        table = builder.pad(table, [(0, 1)], builder.constant(0, table.dtype))
    for half in _steps(size):
        probe = take(builder, table, apply(builder, "add", first, half - 1), 0)
        moved = apply(builder, "add", first, half)
        if right:
            first = builder.elementwise("where", is_less(x, probe), first, moved)
        else:
            first = builder.elementwise("where", is_less(probe, x), moved, first)
    return first


def _steps(size: int) -> Iterator[int]:
    """A run-time size gets enough for a far longer table than the example. The last are then 0."""
    count = typical(size).bit_length()
    if is_dynamic(size):
        count = max(count + SPARE_STEPS, FEWEST_STEPS)
        count = count if size < 2**count else 64  # the comparison is the guard
    for step in range(count):
        remaining = size // 2**step + 1  # the answer is one of that many numbers
        yield remaining // 2
