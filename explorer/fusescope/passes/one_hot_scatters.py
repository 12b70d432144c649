"""Turns a scatter of one element into each row into a choice, which fuses with what is around it.

In `p[np.arange(n), labels] -= 1`, or the gradient of a loss, element (i, j) can tell by itself
whether it changes: when j is `labels[i]`. So it needs no one-hot array and no kernel of its own.
"""

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import BOOL, INT32, INT64
from fusescope.ir.graph import Graph, Node
from fusescope.ir.ops import COMBINERS
from fusescope.ir.sizes import at_most
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite
from fusescope.passes.simplify import counted_axes


def one_hot_scatters(graph: Graph, options: Options) -> Graph:
    """Replaces a scatter of one element into each row by a comparison with each column's index."""
    if not any(node.op == "scatter" for node in graph.nodes):
        return graph

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.op != "scatter" or node.dtype == BOOL:
            return None
        copy, values, *given = operands
        indices, follows = counted_axes(builder, node, copy, given, values.shape)
        followed = [axis for axis in follows if axis is not None]
        others = [axis for axis in range(len(values.shape)) if axis not in followed]
        shape = [1 if axis is None else values.shape[axis] for axis in follows]
        whole = all(a is None or n == m for a, n, m in zip(follows, shape, node.shape, strict=True))
        distinct = len(set(followed)) == len(followed) and all(values.shape[a] == 1 for a in others)
        if not (whole and distinct and indices and values.size):
            return None

        def along_base(x: Node) -> Node:
            x = builder.reshape(x, (1,) * (len(values.shape) - len(x.shape)) + x.shape)
            sizes = [1 if axis is None else x.shape[axis] for axis in follows]
            return builder.reshape(builder.transpose(x, followed + others), sizes)

        hit, indexed = None, [axis for axis, each in enumerate(follows) if each is None]
        for axis, index in zip(indexed, indices, strict=True):
            here = _is_at(builder, node, axis, along_base(index))
            hit = here if hit is None else builder.elementwise("and", hit, here)
        assert hit is not None
        base = copy if copy.name in graph.cuts else builder.nodes[copy.inputs[0]]
        new = along_base(values)
        if node.attrs["combine"] != "set":
            new = builder.elementwise(COMBINERS[node.attrs["combine"]].elementwise, base, new)
        return builder.elementwise("where", hit, new, base)

    return rewrite(graph, rule)


def _is_at(builder: Builder, node: Node, axis: int, index: Node) -> Node:
    """A gather from the positions checks the index, and counts a negative one from the end."""
    size = node.shape[axis]
    positions = builder.iota(size, INT32 if at_most(size, 2**31 - 1) else INT64)
    checked = builder.renamed(builder.gather(positions, [index], (None,), index.shape), "index")
    columns = builder.reshape(positions, [size, *[1] * len(node.shape[axis + 1 :])])
    return builder.renamed(builder.elementwise("eq", columns, checked), "hit")
