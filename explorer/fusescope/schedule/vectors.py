"""How many adjacent elements a thread should take at a time, judged from its offsets."""

import math
from collections.abc import Iterable, Sequence

from fusescope.fusion.dataflow import Access
from fusescope.ir.index import (
    Digit,
    Expr,
    Guard,
    Variable,
    atoms,
    of_atom,
    remembered,
    substitute,
    variable,
    within,
)
from fusescope.ir.layout import run_of
from fusescope.ir.sizes import at_most, common_divisor, is_dynamic, multiple_of, typical
from fusescope.plan import ALIGNMENT

ELEMENT = "v"
"""The variable that counts through a thread's vector."""
MINOR_SHARE = 8
"""An access this many times smaller than the largest is served by the cache, and has no say."""


def major(accesses: Sequence[Access]) -> list[Access]:
    largest = max(access.nbytes for access in accesses)
    return [access for access in accesses if access.nbytes * MINOR_SHARE > largest]


def vector_base(offset: Expr, width: int, itemsize: int) -> Expr | None:
    """The first element's offset, if the elements are adjacent and proven to be aligned."""
    base = offset - variable(ELEMENT, width)
    aligned = base.multiple % min(width, ALIGNMENT // itemsize) == 0
    return base if width > 1 and aligned and ELEMENT not in base.variables else None


def bytes_at_once(access: Access, name: str, extent: int, width: int) -> int:
    return _bytes_at_once(
        access.offset, access.guard, access.node.dtype.itemsize, name, extent, width
    )


@remembered
def _bytes_at_once(
    offset: Expr, guard: Guard, itemsize: int, name: str, extent: int, width: int
) -> int:
    first = of_atom(Variable(name, 0, (extent - 1) // width * width, width))
    binding = {name: first + variable(ELEMENT, width)}
    if name not in offset.variables:
        return ALIGNMENT
    for condition in guard:
        bound = within(substitute(condition.expr, binding), condition.low, condition.high)
        if any(ELEMENT in each.expr.variables for each in bound or ()):
            return itemsize
    if vector_base(substitute(offset, binding), width, itemsize) is None:
        return itemsize
    return min(width * itemsize, ALIGNMENT)


def best_width(accesses: Sequence[Access], name: str, extent: int, widths: Iterable[int]) -> int:
    """The narrowest of `widths` that moves the most bytes in 16-byte accesses."""
    voters = major(accesses)
    widest = 16 if all(access.node.dtype.itemsize == 1 for access in voters) else 8

    def score(width: int) -> int:
        return sum(a.nbytes * bytes_at_once(a, name, extent, width) for a in voters)

    return max((width for width in widths if width <= min(widest, typical(extent))), key=score)


def straight_run(accesses: Sequence[Access], name: str, extent: int) -> int:
    """How many steps of a variable keep every offset free of division: `extent` if all do."""
    run = extent
    for access in accesses:
        for expr in (access.offset, *(condition.expr for condition in access.guard)):
            for atom in atoms(expr):
                digit = run_of(atom, 1) if isinstance(atom, Digit) else None
                if digit and digit.variable == name:
                    run = common_divisor(run, digit.stride if digit.stride != 1 else digit.extent)
    return run


def cpu_width(accesses: Sequence[Access], name: str, extent: int, most: int) -> int:
    """The length of an inner loop that a host compiler can vectorise. It may leave a tail."""
    run = straight_run(accesses, name, extent)
    if run == extent or (run := multiple_of(run)) < 4:
        return most if is_dynamic(extent) else min(extent, most)
    # A guard that does not change inside the loop needs no masks.
    edges = [
        edge
        for access in accesses
        for condition in access.guard
        if condition.expr.variables == {name} and at_most(condition.expr.high + 1, run)
        for edge in (condition.low or 0, 0 if condition.high is None else condition.high + 1)
    ]
    between = math.gcd(run, *map(multiple_of, edges))
    run = between if between >= 16 else run
    width = next(count for count in range(min(run, most), 0, -1) if run % count == 0)
    return width if width >= min(run, 32) else min(run, 4 * most)
