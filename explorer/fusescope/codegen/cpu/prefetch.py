"""Hints that ask a CPU for memory early, where it cannot foresee the accesses by itself."""

from collections.abc import Iterable

from fusescope.codegen.region import Binding
from fusescope.codegen.vectors import Vector
from fusescope.codegen.writer import Writer
from fusescope.fusion.dataflow import Store, Value
from fusescope.ir.access import lookups_in
from fusescope.ir.index import substitute
from fusescope.ir.sizes import typical
from fusescope.kernel.expressions import Global
from fusescope.kernel.statements import Prefetch, Statement, Tag
from fusescope.schedule.vectors import ELEMENT, MINOR_SHARE

CACHED_BYTES = 1 << 20
"""An array below this size is likely to be in the cache already."""


def prefetches(
    writer: Writer, tag: Tag, accesses: Iterable[Value | Store], binding: Binding, vector: Vector
) -> list[Statement]:
    """One for each load or store that streams through a large array along the vector."""
    hints: list[Statement] = []
    for access in accesses:
        node, nbytes = access.node, typical(writer.flow.footprint(access.node, access.offset))
        visited = typical(writer.flow.domain.size) * node.dtype.itemsize
        if nbytes < CACHED_BYTES or nbytes * MINOR_SHARE <= visited:
            continue
        first = substitute(access.offset, binding) - vector.index
        if ELEMENT in first.variables or access.guard or lookups_in([first]):
            continue
        pointer = writer.pointer(node, "write" if isinstance(access, Store) else "read", tag)
        hints.append(Prefetch(tag, Global(pointer, first), vector.valid or vector.width))
    return hints
