"""Takes out of a backward graph the work for results that have no gradient.

Zeros in their place would not do, because zero times an infinite derivative is NaN.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fusescope.ir.graph import VIEWS, Graph, Node
from fusescope.ir.liveness import pruned
from fusescope.ir.naming import Names

PRODUCTS = frozenset({"mul", "matmul"})
LINEAR_IN = {
    **dict.fromkeys([*VIEWS, "div", "neg", "cast", "copy", "sum", "cumsum", "gather"], slice(1)),
    **dict.fromkeys(["add", "sub", "pad", "update", "scatter"], slice(2)),
    "concat": slice(None),
    "where": slice(1, None),
}
"""An op gives zeros if all these operands are zeros."""


def vanishing(graph: Graph, absent: Collection[str]) -> set[str]:
    """The nodes that are zero because these inputs are."""
    gone, zeros = set(absent), set(absent)
    for node in graph.nodes:
        operands = node.inputs[LINEAR_IN.get(node.op, slice(0))]
        if node.op in PRODUCTS:
            operands = tuple(gone.intersection(node.inputs))
        if (node.is_literal and not node.attrs["value"].any()) or (
            operands and zeros.issuperset(operands)
        ):
            zeros.add(node.name)
            if not gone.isdisjoint(operands):
                gone.add(node.name)
    return gone


def without(graph: Graph, absent: Collection[str]) -> Graph:
    """It lacks these inputs, and the outputs that vanish with them."""
    gone, names = vanishing(graph, absent), Names(graph.by_name)
    nodes = []
    for node in graph.nodes:
        if node.name in gone and node.op != "copy":  # a scatter updates its own copy
            value = {"value": np.zeros((), node.dtype)}
            zero = Node(names.fresh("zero"), "constant", (), (), node.dtype, value, node.origin)
            nodes += [zero, replace(node, op="broadcast", inputs=(zero.name,), attrs={})]
        else:
            nodes.append(node)
    outputs = tuple(name for name in graph.outputs if name not in gone)
    return pruned(replace(graph, nodes=tuple(nodes), outputs=outputs))
