"""Binary search in a sorted vector."""

from fusescope.frontends.composites.arithmetic import apply
from fusescope.frontends.composites.indexing import take
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import INT64, is_float
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic, typical

FEWEST_BITS, SPARE_BITS = 16, 6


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
    for step in range(bits_for(size)):
        half = (size // 2**step + 1) // 2  # of the numbers from `first` on that may be the answer
        probe = take(builder, table, apply(builder, "add", first, half - 1), 0)
        moved = apply(builder, "add", first, half)
        if right:
            first = builder.elementwise("where", is_less(x, probe), first, moved)
        else:
            first = builder.elementwise("where", is_less(probe, x), moved, first)
    return first


def bits_for(size: int) -> int:
    """`bit_length`. A run-time size gets enough for far more than the example, and a guard."""
    if not is_dynamic(size):
        return size.bit_length()
    count = max(typical(size).bit_length() + SPARE_BITS, FEWEST_BITS)
    return count if size < 2**count else 62
