"""Cuts a sum down columns into short chunks, if the same elements are also reduced along rows.

One kernel can then do both, with a block for each chunk. See `fusion/column_sums.py`.
"""

import math

from fusescope.ir.builder import Builder
from fusescope.ir.graph import REDUCTIONS, Graph, Node
from fusescope.ir.layout import SEARCH_LIMIT, reads_across_rows
from fusescope.ir.sizes import is_dynamic, typical
from fusescope.options import Options
from fusescope.passes.chunks import chunk_length
from fusescope.passes.rewrite import rewrite
from fusescope.passes.split_reductions import split_reduction
from fusescope.targets import Target

SHORTEST_ROW, LONGEST_ROW = 32, 8192
SHORTEST_CHUNK = 8
"""Its sums are written and read again, which must cost much less than reading its rows."""
SUMS_PER_THREAD = 8


def fewest_sums(target: Target) -> int:
    """With fewer, too few threads would each work through their rows for too long."""
    return target.multiprocessors * 128 * SUMS_PER_THREAD


def column_chunks(graph: Graph, options: Options) -> Graph:
    """Cuts a sum down columns into short chunks, which a kernel that reduces the rows can take."""
    target = options.target
    if not (target.is_gpu and options.fuse):
        return graph
    smallest = fewest_sums(target) * SHORTEST_CHUNK
    large = [
        n
        for n in graph.nodes
        if n.op in REDUCTIONS and typical(graph[n.inputs[0]].size) >= smallest
    ]
    along_rows = {
        (name, graph[node.inputs[0]].size // node.size)
        for node in large
        if not reads_across_rows(graph, node)
        for name in _arrays_behind(graph, node)
    }
    sums = {node.name for node in large if node.op == "sum" and not is_dynamic(node.size)}

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.name not in sums or not SHORTEST_ROW <= node.size <= LONGEST_ROW:
            return None
        x, axes = operands[0], node.attrs["axes"]
        leading = math.prod(x.shape[max(axes, default=-1) + 1 :]) == node.size
        behind = _arrays_behind(graph, graph[node.name])
        if not leading or along_rows.isdisjoint((name, node.size) for name in behind):
            return None
        rows, threads = typical(x.size) // node.size, target.multiprocessors * 1024
        wanted = min(
            rows // SHORTEST_CHUNK,
            max(threads * SUMS_PER_THREAD // node.size, 2 * target.multiprocessors),
        )
        return split_reduction(builder, node, x, chunk_length(rows, wanted, 1), across=True)

    return rewrite(graph, rule)


def _arrays_behind(graph: Graph, reduction: Node) -> list[str]:
    """The values of its operand's size that it is computed from, element by element."""
    found = [reduction.inputs[0]]
    for node in map(graph.__getitem__, found):
        if node.record.pointwise and len(found) < SEARCH_LIMIT:
            found += [x.name for x in graph.operands(node) if x.size == node.size]
    return found
