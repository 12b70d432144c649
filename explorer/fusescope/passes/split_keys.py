"""Gives attention with few queries enough to do, as Flash-Decoding does.

Heads that share their keys and values become rows of one tile. If blocks are still too few, each
takes a chunk of the keys, and a second kernel weighs the chunks' results by their sums.
"""

import math

from fusescope.ir.access import COLUMN, ROW, Point, operand_points
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT32
from fusescope.ir.graph import MAX_RANK, Graph, Node
from fusescope.ir.index import unflatten, variable
from fusescope.ir.sizes import typical
from fusescope.ir.strides import behind_views
from fusescope.options import Options
from fusescope.passes.attention import leading_to
from fusescope.passes.chunks import chunk_length, chunked
from fusescope.passes.rewrite import rewrite

MMA_ROWS, TILE = 16, 64
SHORTEST_CHUNK = 128  # a row; its result is then small beside its keys and values
FEWEST_KEYS = 1024  # fewer take less time than the second launch
WARPS_WANTED = 4  # on each multiprocessor, to keep enough copies in flight
STATISTICS = 4  # columns after a chunk's result: its maximum and its sum, from each pair of lanes


def split_keys(graph: Graph, options: Options) -> Graph:
    """Joins the heads of few queries, and splits their keys among blocks."""

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.op != "softmax_matmul" or len(node.shape) >= MAX_RANK - 1:
            return None
        (scores, values), (*batch, queries, head) = operands, node.shape
        group = _sharing_heads(graph, graph[node.name]) if typical(queries) < MMA_ROWS else 1
        heads, rows, keys = math.prod(batch) // group, queries * group, scores.shape[-1]
        warps = typical(heads) * -(-typical(rows) // MMA_ROWS)
        wanted = WARPS_WANTED * options.target.multiprocessors // max(warps, 1)
        wanted = min(wanted, typical(keys) // max(SHORTEST_CHUNK, 8 * min(typical(rows), TILE)))
        is_split = wanted > 1 and typical(keys) >= FEWEST_KEYS and head == values.shape[-1]
        if group > 1:
            scores = builder.broadcast(scores, (*batch, queries, keys))
            scores = builder.reshape(scores, (heads, rows, keys))
            values = builder.broadcast(values, (*batch, keys, head))
            values = builder.reshape(values, (heads, group, keys, head))
            values = builder.slice(values, [slice(None), slice(1)])
            values = builder.reshape(values, (heads, keys, head))
        shape = (heads, rows, head) if group > 1 else node.shape
        if is_split:
            result = _in_chunks(builder, node, scores, values, shape, wanted)
        elif group > 1:
            result = builder.add(node.op, [scores, values], shape, node.dtype, **node.attrs)
        else:
            return None
        return builder.reshape(builder.cast(result, node.dtype), node.shape)

    return rewrite(graph, rule)


def _sharing_heads(graph: Graph, node: Node) -> int:
    """How many adjacent heads have the same keys and values, as far as one tile holds them."""
    count, queries = math.prod(node.shape[:-2]), node.shape[-2]
    matmuls = [node, *(x for x in leading_to(graph, graph[node.inputs[0]]) if x.op == "matmul")]
    if any(math.prod(x.shape[:-2]) != count or x.shape[-2] != queries for x in matmuls):
        return 1
    groups = (group for group in range(TILE // typical(queries), 1, -1) if count % group == 0)
    return next((g for g in groups if all(_is_shared(graph, x, g) for x in matmuls)), 1)


def _is_shared(graph: Graph, matmul: Node, group: int) -> bool:
    *batch, rows, columns = matmul.shape
    head = variable("group", math.prod(batch) // group) * group + variable("head", group)
    index = (*unflatten(head, tuple(batch)), variable(ROW, rows), variable(COLUMN, columns))
    point = operand_points(graph, matmul, Point(index))[1]
    assert point is not None
    return "head" not in behind_views(graph, graph[matmul.inputs[1]], point).variables


def _in_chunks(
    builder: Builder, node: Node, scores: Node, values: Node, shape: tuple[int, ...], wanted: int
) -> Node:
    (*batch, rows, head), apply = shape, builder.elementwise
    chunk = chunk_length(scores.shape[-1], wanted, TILE)
    scores = chunked(builder, scores, "max", len(scores.shape) - 1, chunk)
    scores = builder.transpose(scores, [*range(len(scores.shape) - 3), -2, -3, -1])
    values = chunked(builder, values, "sum", len(values.shape) - 2, chunk)
    parts = (*batch, values.shape[-3], rows, head + STATISTICS)
    partial = builder.add(node.op, [scores, values], parts, FLOAT32, zeroes="masked")
    partial, leading = builder.renamed(partial, "partial"), [slice(None)] * (len(parts) - 1)
    results = builder.slice(partial, [*leading, slice(head)])
    # They stay apart, since a score as large as a mask's would swallow the logarithm of the sum.
    maxima, sums = (
        builder.broadcast(builder.slice(partial, [*leading, slice(k, k + 1)]), results.shape)
        for k in (head, head + 1)
    )

    largest = builder.reduce("max", maxima, [-3], keepdims=True, may_be_empty=True)
    weights = apply("mul", apply("exp", apply("sub", maxima, largest)), sums)
    weights = builder.renamed(weights, "weights")
    weighed = builder.reduce("sum", apply("mul", weights, results), [-3], keepdims=True)
    total = builder.reduce("sum", weights, [-3], keepdims=True)
    result = apply("div", weighed, total)
    if not node.attrs["zeroes"]:
        return result
    if node.attrs["zeroes"] == "nan":
        is_masked = apply("isnan", total)
    else:
        is_masked = apply("eq", largest, builder.constant(-math.inf, FLOAT32))
    return apply("where", is_masked, builder.constant(0, FLOAT32), result)
