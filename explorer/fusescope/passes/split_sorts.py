"""Sorts rows that are too long for a block, with sorts of parts that are not.

For the first few ranks, each chunk gives its own first few, and those are sorted again. For any
others, chunks take the place of elements in a bitonic network: to compare two is to merge them,
and give the lower half to one and the upper half to the other.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusescope.errors import LimitError
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import INT32, DType, is_float
from fusescope.ir.graph import SORTS, Graph, Node
from fusescope.ir.ops import COMBINERS
from fusescope.ir.sizes import because, is_dynamic, typical
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite
from fusescope.targets import SORTED_BYTES

LONGEST_ROW = 1 << 30
"""An entry has 31 bits for its position, and padding may double a row."""
SHORTEST_CHUNK = 1024
NARROWEST_NETWORK = 64
"""For rows whose length is given at run time."""


class Entries(NamedTuple):
    """Both are (rows, length)."""

    values: Node
    positions: Node


def split_sorts(graph: Graph, options: Options) -> Graph:
    """Cuts rows that a block cannot sort into chunks that it can."""
    done: dict[Hashable, Entries] = {}  # for a sort and an argsort to share

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.op not in SORTS:
            return None
        (x,), axis, first = operands, node.attrs["axis"], node.attrs["first"]
        length, count = x.shape[axis], node.shape[axis]
        if length > LONGEST_ROW:
            raise LimitError(
                f"{node.name} sorts {length:,} elements. The limit is {LONGEST_ROW:,}."
            )
        most = SORTED_BYTES // (2 * max(4, x.dtype.itemsize))
        if length <= most or not options.target.is_gpu:
            return None
        # The last few ranks are the first few of the reversed row, in the other direction.
        mirrors = first + count > most // 4 and length - first <= most // 4
        first = length - first - count if mirrors else first
        kept = first + count if first + count <= most // 4 else length
        order = [*(a for a in range(len(x.shape)) if a != axis), axis]
        if (key := (x.name, axis, node.attrs["descending"], mirrors, kept)) not in done:
            rows = builder.reshape(builder.transpose(x, order), [-1, length])
            sorter = _Sorter(builder, node.attrs["descending"] != mirrors, most)
            done[key] = sorter.first_ranks(_mirrored(builder, rows, mirrors), kept)
        result = done[key][node.op == "argsort"]
        result = builder.slice(result, [slice(None), slice(first, first + count)])
        result = builder.cast(_mirrored(builder, result, mirrors), node.dtype)
        if mirrors and node.op == "argsort":
            result = builder.elementwise("sub", builder.constant(length - 1, node.dtype), result)
        result = builder.reshape(result, [node.shape[a] for a in order])
        return builder.transpose(result, [order.index(a) for a in range(len(order))])

    return rewrite(rewrite(graph, _with_fixed_length), rule)


def _with_fixed_length(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
    """A sorting network has a fixed width. Ties keep their order, so the padding ranks last."""
    if node.op not in SORTS or not is_dynamic(length := operands[0].shape[node.attrs["axis"]]):
        return None
    (x,), axis, descending = operands, node.attrs["axis"], node.attrs["descending"]
    width = max(NARROWEST_NETWORK, 1 << (typical(length) - 1).bit_length())
    with because(f"the sorting network of {node.name} has a fixed width"):
        widths = [(0, (width - length) * (a == axis)) for a in range(len(x.shape))]
        padded = builder.pad(
            x, widths, builder.constant(_last_of_all(x.dtype, descending), x.dtype)
        )
        first, count = node.attrs["first"], node.shape[axis]
        if not is_dynamic(first, count):
            return builder.sort(node.op, [padded], axis, descending, range(first, first + count))
        ranks = builder.sort(node.op, [padded], axis, descending, range(width))
        return builder.slice(ranks, [*[slice(None)] * axis, slice(first, first + count)])


def _last_of_all(dtype: DType, descending: bool) -> Any:
    last = COMBINERS["max" if descending else "min"].identity(dtype)
    return math.nan if is_float(dtype) and not descending else last


def _mirrored(builder: Builder, rows: Node, mirrors: bool) -> Node:
    return builder.slice(rows, [slice(None), slice(None, None, -1)]) if mirrors else rows


@dataclass
class _Sorter:
    builder: Builder
    descending: bool
    most: int  # the entries that a block holds

    def first_ranks(self, rows: Node, count: int) -> Entries:
        places = self.builder.cast(self.builder.iota(rows.shape[1]), INT32)
        entries = Entries(rows, self.builder.broadcast(places, rows.shape))
        if count == rows.shape[1]:
            return self._network(entries)
        chunk = min(self.most, max(SHORTEST_CHUNK, 8 << (count - 1).bit_length()))
        while (length := entries.values.shape[1]) > chunk:
            entries = self._sorted(self._padded(entries, -length % chunk), chunk, count)
        return self._sorted(entries, length, count)

    def _network(self, entries: Entries) -> Entries:
        length, chunk = entries.values.shape[1], self.most // 2
        width = 1 << (length - 1).bit_length()
        entries = self._sorted(self._padded(entries, width - length), self.most, self.most)
        for level in range(1, (width // chunk).bit_length() - 1):
            for step in range(level, -1, -1):
                pairs = (self._paired(x, 1 << step, mirrored=step == level) for x in entries)
                merged = self._sorted(Entries(*pairs), self.most, self.most, run=chunk)
                entries = Entries(*(self._parted(x, 1 << step) for x in merged))
        return entries

    def _paired(self, x: Node, apart: int, mirrored: bool) -> Node:
        """Each chunk beside the one that is `apart` after it, or beside its mirror image."""
        builder, whole = self.builder, slice(None)
        chunks = builder.reshape(x, [-1, 2, apart, self.most // 2])
        if mirrored:
            lower = builder.slice(chunks, [whole, slice(1)])
            upper = builder.slice(chunks, [whole, slice(1, 2), slice(None, None, -1)])
            chunks = builder.concat([lower, upper], 1)
        return builder.reshape(builder.transpose(chunks, [0, 2, 1, 3]), x.shape)

    def _parted(self, x: Node, apart: int) -> Node:
        """A mirrored half stays so, since the network's next steps take it either way."""
        chunks = self.builder.reshape(x, [-1, apart, 2, self.most // 2])
        return self.builder.reshape(self.builder.transpose(chunks, [0, 2, 1, 3]), x.shape)

    def _padded(self, entries: Entries, more: int) -> Entries:
        """With entries that lose to all others."""
        if not more:
            return entries
        builder, dtype = self.builder, entries.values.dtype
        fills = _last_of_all(dtype, self.descending), LONGEST_ROW
        widths = [(0, 0), (0, more)]
        padded = (
            builder.pad(x, widths, builder.constant(fill, x.dtype))
            for x, fill in zip(entries, fills, strict=True)
        )
        return Entries(*padded)

    def _sorted(self, entries: Entries, chunk: int, count: int, run: int = 1) -> Entries:
        """The first `count` of each chunk."""
        builder, rows = self.builder, entries.values.shape[0]
        values, positions = (builder.reshape(x, [-1, chunk]) for x in entries)
        how = 1, self.descending, range(count), run
        found = (
            builder.sort("sort", [values], *how),
            builder.sort("argsort", [values, positions], *how),
        )
        return Entries(*(builder.reshape(x, [rows, -1]) for x in found))
