"""Computes a mean and the squares about it in one read, where a row does not fit in registers.

A chunk does fit, so its kernel takes the chunk's own mean `p` and sums `x - p` and its square.
For any `p`, with `d = p - mean`, the chunk's `n` elements have
`sum((x - mean) ** 2) = sum((x - p) ** 2) + d * (2 * sum(x - p) + n * d)`. That is Chan's update,
with the middle term kept, so that the rounding of `p` costs no accuracy.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fusescope.ir.access import reduced_length
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import BOOL, FLOAT32, FLOAT64
from fusescope.ir.graph import Graph, Node
from fusescope.ir.layout import reads_across_rows
from fusescope.ir.sizes import typical
from fusescope.options import Options
from fusescope.passes.chunks import chunk_length, chunked, with_one_axis
from fusescope.passes.rewrite import rewrite

LONGEST_KEPT_ROW, ROW_CHUNK = 1 << 17, 1 << 15
"""In bytes of registers."""
LONGEST_KEPT_COLUMN, COLUMN_CHUNK = 512, 256
"""In elements. A chunk may come out up to twice as long."""
FEWEST_IN_COLUMNS = 1 << 20
"""Fewer elements are read again sooner than another kernel starts."""


class Chunks(NamedTuple):
    """Each value has a chunk's elements along `axis + 1`, or one number for them all."""

    axis: int
    counts: Node
    sums: Node
    means: Node
    centred: Node


def chunked_variances(graph: Graph, options: Options) -> Graph:
    """Reads a long row once for its mean and its variance, by combining those of its chunks."""
    if not (options.target.is_gpu and options.fuse):
        return graph
    squares = {node.name: x for node in graph.nodes if (x := _centred_operand(graph, node))}
    keys = {(x.name, graph[name].attrs["axes"]) for name, x in squares.items()}
    made: dict[tuple[str, tuple[int, ...]], Chunks] = {}

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.op != "sum":
            return None
        x = squares.get(node.name, graph[graph[node.name].inputs[0]])
        if (key := (x.name, node.attrs["axes"])) not in keys:
            return None
        if node.name in squares:  # the mean's sum came first
            chunks, centred = made[key], builder.nodes[operands[0].inputs[0]]
            terms = _squares_about(builder, chunks, builder.nodes[centred.inputs[1]])
        else:
            across = reads_across_rows(graph, graph[node.name])
            chunks = made[key] = made.get(key) or _chunks(builder, operands[0], key[1], across)
            terms = chunks.sums
        return builder.reshape(builder.reduce("sum", terms, [chunks.axis]), node.shape)

    return rewrite(graph, rule) if squares else graph


def _centred_operand(graph: Graph, node: Node) -> Node | None:
    """The `x` of a `sum((x - mean(x)) ** 2)` whose rows are too long to keep."""
    if node.op != "sum" or node.dtype not in (FLOAT32, FLOAT64) or not node.size:
        return None
    square = graph[node.inputs[0]]
    if square.op != "mul" or len(set(square.inputs)) > 1 or graph[square.inputs[0]].op != "sub":
        return None
    x, mean = graph.operands(graph[square.inputs[0]])
    axes, total = node.attrs["axes"], mean
    while total.op == "reshape" or (
        total.op in ("div", "mul") and graph[total.inputs[1]].is_literal
    ):
        total = graph[total.inputs[0]]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if (
        (total.op, total.inputs, total.attrs.get("axes")) != ("sum", (x.name,), axes)
        or x.shape != square.shape
        or (1,) * (len(kept) - len(mean.shape)) + mean.shape != kept
        or graph.cuts & {square.name, *square.inputs}
    ):
        return None
    length = typical(reduced_length(graph, node))
    if reads_across_rows(graph, total):
        return x if length > LONGEST_KEPT_COLUMN and typical(x.size) >= FEWEST_IN_COLUMNS else None
    return x if length * x.dtype.itemsize > LONGEST_KEPT_ROW else None


def _chunks(builder: Builder, x: Node, axes: tuple[int, ...], across: bool) -> Chunks:
    x, axis = with_one_axis(builder, x, axes, across)
    length = x.shape[axis]
    wanted = -(-typical(length) // (COLUMN_CHUNK if across else ROW_CHUNK // x.dtype.itemsize))
    chunk = chunk_length(length, wanted, alignment=1 if across else 16)
    terms, apply = chunked(builder, x, "sum", axis, chunk), partial(_apply, builder)
    counts = builder.constant(chunk, x.dtype)
    if length % chunk:  # zeros fill up the last chunk
        real = chunked(builder, builder.full(x.shape, True, BOOL), "any", axis, chunk)
        starts = apply("mul", builder.iota(terms.shape[axis]), chunk)
        counts = apply("minimum", apply("add", apply("neg", starts), length), chunk)
        counts = builder.cast(builder.reshape(counts, [-1, *[1] * len(x.shape[axis:])]), x.dtype)
    sums = builder.renamed(builder.reduce("sum", terms, [axis + 1], True), "partial")
    means = builder.renamed(apply("div", sums, counts), "chunk_mean")
    centred = apply("sub", terms, means)
    if length % chunk:
        centred = apply("where", real, centred, 0)
    return Chunks(axis, counts, sums, means, centred)


def _squares_about(builder: Builder, chunks: Chunks, mean: Node) -> Node:
    axis, apply = chunks.axis, partial(_apply, builder)
    total: Callable[[Node], Node] = partial(builder.reduce, "sum", axes=[axis + 1], keepdims=True)
    own = builder.renamed(total(apply("mul", chunks.centred, chunks.centred)), "partial")
    rest = builder.renamed(total(chunks.centred), "rest")
    shape = [1 if a == axis else size for a, size in enumerate(own.shape)]
    gap = builder.renamed(apply("sub", chunks.means, builder.reshape(mean, shape)), "gap")
    slope = apply("add", apply("add", rest, rest), apply("mul", gap, chunks.counts))
    moved = apply("maximum", apply("add", own, apply("mul", gap, slope)), 0)
    return apply("where", apply("eq", own, math.inf), own, moved)  # an overflow is not a NaN


def _apply(builder: Builder, op: str, *operands: Node | float) -> Node:
    dtype = [x for x in operands if isinstance(x, Node)][-1].dtype
    nodes = (x if isinstance(x, Node) else builder.constant(x, dtype) for x in operands)
    return builder.elementwise(op, *nodes)
