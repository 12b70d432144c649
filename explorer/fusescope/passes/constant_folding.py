"""Computes ahead of time what does not depend on the inputs."""

import numpy as np

from fusescope.ir.builder import Builder
from fusescope.ir.derived import derived_array
from fusescope.ir.evaluator import evaluate_node
from fusescope.ir.graph import VIEWS, Graph, Node
from fusescope.ir.sizes import holds_sizes
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite

LARGEST_FOLDED = 1 << 16
"""Folding anything larger would duplicate weights, which a kernel can read through a view."""


def constant_folding(graph: Graph, options: Options) -> Graph:
    """Replaces an op on small constants by its result, unless the result would be larger."""
    return rewrite(graph, _fold)


def uniform_value(builder: Builder, node: Node) -> Node | None:
    """The literal that fills `node`, if one does."""
    if node.op == "broadcast" and node.name not in builder.cuts:
        node = builder.nodes[node.inputs[0]]
    return node if node.is_literal else None


def _fold(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
    if not operands or node.op in ("copy", "call") or node.size == 0:
        return None
    if node.op == "broadcast" and operands[0].is_literal:
        return None
    literals = [uniform_value(builder, operand) for operand in operands]
    if all(literals) and (node.is_elementwise or node.op in VIEWS):
        scalars = [literal.attrs["value"].reshape(()) for literal in literals if literal]
        value = scalars[0] if node.op in VIEWS else evaluate_node(node, scalars)
        return builder.full(node.shape, value, node.dtype)
    if any(operand.op != "constant" for operand in operands):
        return None
    if holds_sizes((node.shape, node.attrs)):
        return None
    if not node.size <= sum(operand.size for operand in operands) <= LARGEST_FOLDED:
        return None
    values = [operand.attrs["value"] for operand in operands]
    # A literal is a new array in every trace, so it counts by its bits.
    bits = [(x.dtype, x.shape, x.tobytes()) if x.size == 1 else None for x in values]
    value = derived_array(
        [x for x in values if x.size != 1],
        (node.op, node.shape, node.dtype, *sorted(node.attrs.items()), *bits),
        lambda: np.array(evaluate_node(node, values), order="C"),
    )
    if node.op in VIEWS:  # a reshaped weight is still called after the weight in the source
        source = operands[0].attrs.get("view_of", operands[0].name)
        return builder.add("constant", (), node.shape, node.dtype, value=value, view_of=source)
    return builder.constant(value)
