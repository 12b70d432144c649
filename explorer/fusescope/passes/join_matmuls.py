"""Makes one wider matmul of those that multiply one input by several weights, as Q, K and V do.

The weights stay where they are: the loader takes each column from the matrix that has it.
"""

from collections.abc import Hashable
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import is_float
from fusescope.ir.graph import VIEWS, Graph, Node
from fusescope.ir.liveness import needed, pruned
from fusescope.ir.sizes import typical
from fusescope.ir.strides import strides_of
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite
from fusescope.plan import ALIGNMENT
from fusescope.plan.titles import common_module
from fusescope.targets import FIRST_MMA

MOST_PARTS = 4


class Part(NamedTuple):
    matmul: Node
    bias: Node | None
    result: Node  # the matmul, or its sum with the bias


def join_matmuls(graph: Graph, options: Options) -> Graph:
    """Joins matmuls of one input, unless ops that follow one would lose their place in it."""
    if not options.fuse or options.uses_library or options.target.architecture < FIRST_MMA:
        return graph
    live, users = pruned(graph), dict[str, list[Node]]()
    for node in live.nodes:
        for name in node.inputs:
            users.setdefault(name, []).append(node)
    alike: dict[Hashable, list[Part]] = {}
    for node in live.nodes:
        if node.op == "matmul" and (layout := _layout(live, node)):
            part = _part(live, node, users)
            if _ends_there(live, part.result, users):
                key = node.inputs[0], node.dtype, layout, part.bias is None
                alike.setdefault(key, []).append(part)
    families = [parts[:MOST_PARTS] for parts in alike.values() if len(parts) > 1]
    places = {x.result.name: (parts, k) for parts in families for k, x in enumerate(parts)}
    joined: dict[str, Node] = {}

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.name not in places:
            return None
        parts, k = places[node.name]
        if (first := parts[0].result.name) not in joined:
            joined[first] = _joined(builder, graph, parts)
        edges = [0, *accumulate(part.result.shape[-1] for part in parts)]
        whole = [slice(None)] * (len(node.shape) - 1)
        return builder.slice(joined[first], [*whole, slice(edges[k], edges[k + 1])])

    return rewrite(graph, rule) if places else graph


def _layout(graph: Graph, matmul: Node) -> str | None:
    """How its weight lies in memory, if tiles can be copied from there 16 bytes at a time."""
    a, b = graph.operands(matmul)
    found, width = strides_of(graph.by_name, b, graph.cuts), ALIGNMENT // b.dtype.itemsize
    if not (found and is_float(b.dtype) and len(b.shape) == 2 and typical(a.shape[-2]) > 1):
        return None
    (source, offset, strides), (k, n) = found, b.shape
    if source.op not in ("input", "constant") or offset or not b.size or k % width or n % width:
        return None
    return {(n, 1): "by rows", (1, k): "by columns"}.get((strides[0], strides[1]))


def _part(graph: Graph, matmul: Node, users: dict[str, list[Node]]) -> Part:
    following, *others = users.get(matmul.name, [matmul])
    if following.op == "add" and not others and not _is_pinned(graph, matmul):
        bias = graph[following.inputs[following.inputs[0] == matmul.name]]
        if bias.op in ("input", "constant") and bias.shape == matmul.shape[-1:]:
            return Part(matmul, bias, following)
    return Part(matmul, None, matmul)


def _is_pinned(graph: Graph, node: Node) -> bool:
    return node.name in graph.outputs or node.name in graph.cuts


def _ends_there(graph: Graph, node: Node, users: dict[str, list[Node]]) -> bool:
    """Whether it has no epilogue, and all that use it can read it as part of a wider array."""
    pending, is_shared = [node], False
    for each in pending:
        following = users.get(each.name, [])
        is_shared |= len(following) > 1
        for user in following:
            is_epilogue = user.is_elementwise and user.size == each.size and not is_shared
            if is_epilogue or user.op in ("call", "copy"):
                return False
        pending += [user for user in following if user.op in VIEWS]
    return not any(_is_pinned(graph, each) for each in pending)


def _joined(builder: Builder, graph: Graph, parts: list[Part]) -> Node:
    weights = [graph[part.matmul.inputs[1]] for part in parts]
    biases = [part.bias for part in parts if part.bias]
    for name in needed(graph.by_name, [x.name for x in (*weights, *biases)], builder.nodes):
        builder.nodes[name] = graph[name]  # the later ones are needed sooner now
    a, columns = builder.nodes[parts[0].matmul.inputs[0]], sum(x.shape[1] for x in weights)
    shape, dtype = (weights[0].shape[0], columns), weights[0].dtype
    origin, around = builder.origin, common_module(x.matmul.origin.module for x in parts)
    builder.origin = replace(parts[0].matmul.origin, module=around)
    wide = builder.renamed(
        builder.add("concat", weights, shape, dtype, axis=1, of_weights=True), "weights"
    )
    result = builder.add("matmul", [a, wide], (*a.shape[:-1], columns), parts[0].matmul.dtype)
    builder.origin = origin
    if biases:
        result = builder.elementwise("add", result, builder.concat(biases, 0))
    return builder.renamed(result, "joined")
