"""Merges nodes that compute the same value."""

from collections.abc import Hashable

from fusescope.ir.builder import Builder
from fusescope.ir.graph import Graph, Node
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite

LARGEST_COMPARED = 4096
"""Constants with more elements are taken to be weights, and are equal only to themselves."""


def common_subexpressions(graph: Graph, options: Options) -> Graph:
    """Computes once what the program computes twice. Constants compare by dtype and bits."""
    seen: dict[Hashable, Node] = {}

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.op in ("input", "copy"):
            return None
        first = seen.setdefault((node.op, node.inputs, node.shape, node.dtype, _attrs(node)), node)
        return None if first is node else first

    return rewrite(graph, rule)


def _attrs(node: Node) -> Hashable:
    if node.op != "constant":
        return tuple(sorted(node.attrs.items()))
    value = node.attrs["value"]
    return bytes(value.tobytes()) if node.size <= LARGEST_COMPARED else id(value)
