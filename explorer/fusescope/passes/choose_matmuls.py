"""Decides how each matmul runs: as a reduction, in a tiled kernel or in cuBLAS or BLAS."""

import math
from itertools import pairwise

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT32, accumulator_of, is_float, is_half
from fusescope.ir.graph import MAX_RANK, Graph, Node
from fusescope.ir.shapes import broadcast_shapes
from fusescope.ir.sizes import may_exceed, typical
from fusescope.ir.strides import blas_strides, strides_of
from fusescope.options import Options
from fusescope.passes.attention import is_head, leading_to
from fusescope.passes.rewrite import rewrite

TINY_RESULT = 16
"""A matrix with no more elements would leave a tile almost empty."""


def choose_matmuls(graph: Graph, options: Options) -> Graph:
    """Makes thin matmuls reductions, joins batches that share a matrix, marks library calls."""

    scores = (graph[node.inputs[0]] for node in graph.nodes if node.op == "softmax_matmul")
    behind = (node for each in scores for node in leading_to(graph, each))
    of_attention = {x.name for x in behind if x.op == "matmul" and _fits_attention(graph, x)}

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.op != "matmul" or node.name in of_attention:
            return None
        library = options.uses_library and is_float(node.dtype)
        a, b = operands if library else _unwidened(builder, operands)
        shared = math.prod(b.shape[:-2]) == 1 and may_exceed(math.prod(a.shape[:-2]), 1)
        if shared and _stacks(builder, a):
            a, b = builder.reshape(a, (-1, a.shape[-1])), builder.reshape(b, b.shape[-2:])
        rows, k, columns = *a.shape[-2:], b.shape[-1]
        thin = 1 in map(typical, (rows, k, columns)) or typical(rows * columns) <= TINY_RESULT
        alone = node.size == rows * columns
        if thin and not (library and alone) and len(node.shape) < MAX_RANK:
            result = _as_reduction(builder, a, b)
        elif library:
            result = _in_library(builder, a, b, options)
        elif a is not operands[0]:
            shape = (*broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]]), rows, columns)
            result = builder.add("matmul", [a, b], shape, node.dtype)
        else:
            return None
        return builder.reshape(builder.cast(result, node.dtype), node.shape)

    return rewrite(graph, rule)


def _fits_attention(graph: Graph, node: Node) -> bool:
    """Its kernel takes such scores in, however few the queries are."""
    features = graph[node.inputs[0]].shape[-1]
    return node.name not in graph.cuts and is_head(features) and features > 1


def _unwidened(builder: Builder, operands: list[Node]) -> list[Node]:
    """A float32 matmul of widened halves is what tensor cores compute from the halves."""
    if any(x.op != "cast" or x.dtype != FLOAT32 or x.name in builder.cuts for x in operands):
        return operands
    a, b = (builder.nodes[x.inputs[0]] for x in operands)
    return [a, b] if a.dtype == b.dtype and is_half(a.dtype) else operands


def _stacks(builder: Builder, a: Node) -> bool:
    """Whether the batch's matrices lie one under another, so that they form one tall matrix."""
    found = strides_of(builder.nodes, a, builder.cuts)
    if found is None:
        return False
    axes = [
        (size, stride)
        for size, stride in zip(a.shape[:-1], found[2], strict=False)
        if may_exceed(size, 1)
    ]
    return all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))


def _as_reduction(builder: Builder, a: Node, b: Node) -> Node:
    """A matrix times a vector is bound by memory, so a reduction's schedule suits it."""
    wide, rank = accumulator_of(a.dtype), len(b.shape)
    rows = builder.reshape(builder.cast(a, wide), (*a.shape[:-1], 1, a.shape[-1]))
    turned = builder.transpose(builder.cast(b, wide), [*range(rank - 2), rank - 1, rank - 2])
    columns = builder.reshape(turned, (*b.shape[:-2], 1, *turned.shape[-2:]))
    return builder.reduce("sum", builder.elementwise("mul", rows, columns), [-1])


def _in_library(builder: Builder, a: Node, b: Node, options: Options) -> Node:
    def readable(x: Node) -> Node:
        if not options.target.is_gpu:  # BLAS has no halves
            x = builder.cast(x, accumulator_of(x.dtype))
        found = strides_of(builder.nodes, x, builder.cuts)
        return x if found and blas_strides(x.shape, found[2]) else builder.copy(x)

    return builder.matmul(readable(a), readable(b), library=True)
