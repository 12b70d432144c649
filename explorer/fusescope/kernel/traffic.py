"""Counts the bytes that a kernel moves to and from global memory."""

from fusescope.ir.sizes import smaller
from fusescope.kernel.expressions import Traffic
from fusescope.kernel.statements import Kernel
from fusescope.kernel.walk import leaves


def bytes_moved(kernel: Kernel) -> int:
    """Within one sweep the cache serves repeats, so a buffer counts at most once in each."""
    totals: dict[tuple[str, int], int] = {}
    for each in {leaf for leaf in leaves(kernel) if type(leaf) is Traffic}:
        totals[each.stream] = smaller(each.limit, totals.get(each.stream, 0) + each.nbytes)
    return sum(totals.values())
