"""Applies the `dtype` option."""

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import is_float
from fusescope.ir.graph import Graph, Node
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite


def retype(graph: Graph, options: Options) -> Graph:
    """Gives every floating-point value the dtype asked for. Inputs are cast as they are read."""
    dtype = options.dtype
    if dtype is None:
        return graph

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.op == "call":  # a hand-written kernel takes the dtypes that it was written for
            pairs = zip(operands, graph.operands(graph[node.name]), strict=True)
            operands = [builder.cast(x, original.dtype) for x, original in pairs]
            return builder.add("call", operands, node.shape, node.dtype, **node.attrs)
        if node.op in ("input", "result") or not any(is_float(n.dtype) for n in (node, *operands)):
            return None
        if node.op == "constant":
            return builder.constant(node.attrs["value"], dtype)
        operands = [builder.cast(x, dtype) if is_float(x.dtype) else x for x in operands]
        result = dtype if is_float(node.dtype) else node.dtype
        return builder.add(node.op, operands, node.shape, result, **node.attrs)

    return rewrite(graph, rule)
