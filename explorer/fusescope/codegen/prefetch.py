"""Hints that ask a CPU for memory early, where it cannot foresee the accesses by itself."""

from collections.abc import Iterable

from fusescope.codegen import spelling
from fusescope.codegen.region import Binding, Lanes
from fusescope.codegen.statements import Statement, Tag, Verbatim
from fusescope.codegen.writer import Writer
from fusescope.fusion.dataflow import Store, Value
from fusescope.ir.access import lookups_in
from fusescope.ir.index import substitute
from fusescope.schedule.vectors import LANE, MINOR_SHARE

CACHED_BYTES = 1 << 20
"""An array below this size is likely to be in the cache already."""


def prefetches(
    writer: Writer, tag: Tag, accesses: Iterable[Value | Store], binding: Binding, lanes: Lanes
) -> list[Statement]:
    """One for each load or store that streams through a large array along the lanes."""
    hints: list[Statement] = []
    for access in accesses:
        node, nbytes = access.node, writer.flow.footprint(access.node, access.offset)
        visited = writer.flow.domain.size * node.dtype.itemsize
        if nbytes < CACHED_BYTES or nbytes * MINOR_SHARE <= visited:
            continue
        first = substitute(access.offset, binding) - lanes.index
        if LANE in first.variables or access.guard or lookups_in([first]):
            continue
        pointer = writer.pointer(node, "write" if isinstance(access, Store) else "read", tag)
        count = "count" if lanes.ragged else lanes.count
        hints.append(Verbatim(tag, f"prefetch(&{pointer}[{spelling.index(first)}], {count});"))
    return hints
