"""Splits a reduction or scan that has too few rows to keep the device busy.

Each long row is cut into chunks, which blocks reduce side by side; a second op combines their
results. That needs no atomics, so every run gives the same bits.
"""

from fusescope.ir.access import reduced_length
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import INT64, accumulator_of, is_float
from fusescope.ir.graph import ARG_REDUCTIONS, REDUCTIONS, SCANS, Graph, Node
from fusescope.ir.layout import reads_across_rows, reads_both_ways
from fusescope.ir.liveness import ancestors
from fusescope.ir.ops import COMBINERS
from fusescope.ir.sizes import bounded, typical
from fusescope.options import Options
from fusescope.passes.chunks import chunk_length, chunked, with_one_axis
from fusescope.passes.rewrite import rewrite
from fusescope.targets import Target

LONG_ROW = 1 << 17
"""One block reads a row this long in about the time that the extra launches would take."""
ENDLESS_ROW = 1 << 22
"""A row this long is always split, or its running sums would lose accuracy."""
LONG_COLUMN = 2048
LONG_SCAN = 256


def split_reductions(graph: Graph, options: Options) -> Graph:
    """Cuts very long rows into chunks, so that many blocks can share them."""
    live = ancestors(graph, graph.outputs) if graph.is_dynamic else set()

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if (node.op not in REDUCTIONS and node.op not in SCANS) or node.size == 0:
            return None
        if split := split_up(builder, node, operands):
            return split
        length = reduced_length(graph, graph[node.name])
        if node.op == "sum" and is_float(node.dtype) and node.name in live:
            bounded(length, ENDLESS_ROW, f"a longer {node.name} must be split to stay accurate")
        return None

    def split_up(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        length = typical(reduced_length(graph, graph[node.name]))
        scan, rows = node.op in SCANS, max(typical(operands[0].size) // max(length, 1), 1)
        if length <= (LONG_SCAN if scan else LONG_COLUMN) or (scan and not options.target.is_gpu):
            return None
        across = reads_across_rows(graph, graph[node.name])
        wanted = _wanted_chunks(options.target, rows, length, across)
        if (
            options.target.is_gpu
            and not (scan or across)
            and reads_both_ways(graph, graph[node.name])
        ):
            blocks, busy = -(-rows // 16), options.target.multiprocessors  # see `STAGED_ROWS`
            if rows >= 16 and blocks < busy and typical(operands[0].size) > 8 * LONG_ROW:
                chunk = chunk_length(length, max(2, min(length // 1024, 4 * busy // blocks)), 16)
                return split_reduction(builder, node, operands[0], chunk, across=True)
        if (
            scan and across and typical(node.size) > LONG_ROW // 2
        ):  # one thread walks down each chunk
            threads = options.target.multiprocessors * options.target.threads_per_multiprocessor
            wanted = min(length // 32, threads // rows, 4096)
        if wanted < 2:
            return None
        chunk = chunk_length(length, wanted, alignment=1 if across else 16)
        if scan:
            return _split_scan(builder, node, operands[0], chunk)
        return split_reduction(builder, node, operands[0], chunk, across)

    return rewrite(graph, rule)


def _wanted_chunks(target: Target, rows: int, length: int, across: bool) -> int:
    busy = target.multiprocessors
    if not across:
        if length <= LONG_ROW or (rows >= busy and length < ENDLESS_ROW):
            return 1
        return min(length // 8192, max(8 * busy // rows, length // LONG_ROW))
    side_by_side = 128 if target.is_gpu else 1024  # the columns that one block takes
    blocks = -(-rows // side_by_side)
    if blocks >= busy or length * min(rows, 32) <= LONG_ROW // 2:
        return 1
    return min(length // 128, (8 if target.is_gpu else 2) * busy // blocks)


def split_reduction(builder: Builder, node: Node, x: Node, chunk: int, across: bool) -> Node:
    x = builder.cast(x, accumulator_of(x.dtype))
    x, at = with_one_axis(builder, x, node.attrs["axes"], across)
    chunks = chunked(builder, x, node.op, at, chunk)
    partial = builder.renamed(builder.reduce(node.op, chunks, [at + 1]), "partial")
    if node.op not in ARG_REDUCTIONS:
        result = builder.cast(builder.reduce(node.op, partial, [at], may_be_empty=True), node.dtype)
        return builder.reshape(result, node.shape)
    extremes = builder.reduce(node.op.removeprefix("arg"), chunks, [at + 1])
    best = builder.reduce(node.op, extremes, [at])
    follows = (*range(at), None, *range(at, len(best.shape)))
    inside = builder.gather(partial, [best], follows, best.shape)
    start = builder.elementwise("mul", best, builder.constant(chunk, INT64))
    return builder.reshape(builder.elementwise("add", start, inside), node.shape)


def _split_scan(builder: Builder, node: Node, x: Node, chunk: int) -> Node:
    axis, combiner = node.attrs["axis"], COMBINERS[node.op]
    chunks = chunked(builder, builder.cast(x, accumulator_of(x.dtype)), node.op, axis, chunk)
    partials = builder.reduce(node.op.removeprefix("cum"), chunks, [axis + 1], keepdims=True)
    leading = [slice(None)] * axis
    identity = builder.constant(combiner.identity(chunks.dtype), chunks.dtype)
    shifted = builder.pad(
        partials, [(int(a == axis), 0) for a in range(len(chunks.shape))], identity
    )
    before = builder.scan(node.op, builder.slice(shifted, [*leading, slice(-1)]), axis)
    inside = builder.scan(node.op, chunks, axis + 1)
    joined = builder.elementwise(combiner.elementwise, before, inside)
    padded = builder.reshape(joined, (*x.shape[:axis], -1, *x.shape[axis + 1 :]))
    return builder.cast(builder.slice(padded, [*leading, slice(x.shape[axis])]), node.dtype)
