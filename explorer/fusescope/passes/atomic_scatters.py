"""Rewrites scatters into the forms that atomic instructions can do."""

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT32, INT32, is_float
from fusescope.ir.graph import Graph, Node
from fusescope.ir.sizes import is_dynamic, may_exceed
from fusescope.options import Options
from fusescope.passes.last_writers import winners
from fusescope.passes.rewrite import rewrite


def atomic_scatters(graph: Graph, options: Options) -> Graph:
    """Widens narrow scatters to 32 bits, and makes the last index win an assignment."""
    return rewrite(graph, _lower)


def _lower(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
    if node.op != "scatter":
        return None
    base, values, *indices = operands
    follows, combine = node.attrs["follows"], node.attrs["combine"]
    if combine == "set":
        return _last_wins(builder, node, base, values, indices)
    if node.dtype.itemsize >= 4:
        return None
    wide = builder.cast(base, FLOAT32 if is_float(node.dtype) else INT32)
    return builder.cast(builder.scatter(wide, indices, follows, values, combine), node.dtype)


def _last_wins(builder: Builder, node: Node, base: Node, values: Node, indices: list[Node]) -> Node:
    """Threads finish in any order, so each element first finds the last value assigned to it."""
    rank = len(values.shape)
    winner, order, free = winners(builder, base.shape, indices, node.attrs["follows"], values.shape)
    moved = builder.transpose(values, [*(a for a in range(rank) if a not in free), *free])
    listed = builder.reshape(moved, [order.size, *(values.shape[axis] for axis in free)])
    if is_dynamic(order.size) and may_exceed(1, order.size):  # so that -1 is always in range
        widths = [(0, 1), *[(0, 0)] * len(free)]
        listed = builder.pad(listed, widths, builder.constant(0, listed.dtype))
    chosen = builder.gather(listed, [winner], (None, *free.values()), base.shape)
    assigned = builder.elementwise("ge", winner, builder.constant(0, winner.dtype))
    return builder.elementwise("where", assigned, chosen, base)
