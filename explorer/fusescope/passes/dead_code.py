"""Removes the nodes that no output needs."""

from dataclasses import replace

from fusescope.ir.graph import Graph
from fusescope.options import Options


def dead_code(graph: Graph, options: Options) -> Graph:
    """Removes the nodes that no output needs. Inputs stay, so calls keep their arguments."""
    live = {*graph.outputs, *graph.inputs}
    for node in reversed(graph.nodes):
        if node.name in live:
            live.update(node.inputs)
    # A hand-written kernel writes all its results, wanted or not.
    live.update([n.name for n in graph.nodes if n.op == "result" and n.inputs[0] in live])
    if len(live) == len(graph.nodes):
        return graph
    nodes = tuple(node for node in graph.nodes if node.name in live)
    return replace(graph, nodes=nodes, cuts=graph.cuts & live)
