"""Split-K: for a matmul with a long K, whose result has too few tiles to keep a GPU busy.

K is cut into chunks, which become a batch of matmuls; a sum then combines them.
That needs no atomics, so every run gives the same bits.
"""

import math
import sys
from typing import NamedTuple

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import accumulator_of, is_float
from fusescope.ir.graph import MAX_RANK, Graph, Node
from fusescope.ir.sizes import typical
from fusescope.options import Options
from fusescope.passes.chunks import chunk_length, chunked
from fusescope.passes.rewrite import rewrite
from fusescope.plan import ALIGNMENT

TILE = 64


class Case(NamedTuple):
    """A block takes far longer over such a K than a second launch does."""

    rows: range
    shortest_k: int
    occupied: float  # the greatest share of the multiprocessors that its tiles fill
    shortest_chunk: int


CASES = (
    Case(range(sys.maxsize), 4096, 1 / 4, 512),
    Case(range(33), 4096, 1 / 3, 512),
    Case(range(33, TILE + 1), 4096, 4 / 5, 512),  # shorter tiles would read all of B twice
    Case(range(TILE + 1), 1536, 1 / 8, 256),
)


def split_k(graph: Graph, options: Options) -> Graph:
    """Splits the long K of a matmul with a small result, so that many blocks share it."""
    busy = options.target.multiprocessors

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.op != "matmul" or node.attrs.get("library") or not options.target.is_gpu:
            return None
        (a, b), (*batch, rows, columns) = operands, node.shape
        tiles = typical(math.prod(batch) * -(-rows // TILE) * -(-columns // TILE))
        k = typical(a.shape[-1])
        fitting = (x for x in CASES if typical(rows) in x.rows and k >= x.shortest_k)
        case = next((x for x in fitting if 0 < tiles <= x.occupied * busy), None)
        if case is None or len(node.shape) == MAX_RANK:
            return None
        if not is_float(node.dtype) or _reads_windows(builder, b):
            return None
        wanted = min(k // case.shortest_chunk, 2 * busy // tiles)
        chunk = chunk_length(k, wanted, TILE)
        if k % chunk:  # a padded operand cannot be copied asynchronously
            chunk = chunk_length(k, wanted, ALIGNMENT // a.dtype.itemsize)
        a = chunked(builder, a, "sum", len(a.shape) - 1, chunk)
        a = builder.transpose(a, [*range(len(a.shape) - 3), -2, -3, -1])
        b = chunked(builder, b, "sum", len(b.shape) - 2, chunk)
        shape = (*batch, a.shape[-3], rows, columns)
        partial = builder.add("matmul", [a, b], shape, accumulator_of(node.dtype))
        summed = builder.reduce("sum", builder.renamed(partial, "partial"), [-3])
        return builder.cast(summed, node.dtype)

    return rewrite(graph, rule)


def _reads_windows(builder: Builder, x: Node) -> bool:
    """A convolution stays one kernel with all that follows it."""
    while x.op in ("reshape", "transpose"):
        x = builder.nodes[x.inputs[0]]
    return x.op == "window"
