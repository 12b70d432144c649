"""Pads a scan's operand in place of its result, so that an exclusive scan is one kernel.

A scan's kernel can take in only what uses each of its results once, at its own position. With
identities laid around the operand, the results come out where the concatenation wants them.
"""

from collections import Counter

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import BOOL, Shape
from fusescope.ir.graph import SCANS, SELECTIONS, Graph, Node
from fusescope.ir.ops import COMBINERS
from fusescope.ir.sizes import grown
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite


def shifted_scans(graph: Graph, options: Options) -> Graph:
    """Moves a concatenation, a pad or an assignment along a scan's axis to before the scan."""
    uses = Counter([*(x for node in graph.nodes for x in node.inputs), *graph.outputs, *graph.cuts])

    def scan_behind(builder: Builder, part: Node) -> Node | None:
        """The scan of which `part` is the whole or the start, and which nothing else uses."""
        starts = part.op == "slice" and not any(part.attrs["starts"])
        is_prefix = starts and all(step == 1 for step in part.attrs["steps"])
        scan = builder.nodes[part.inputs[0]] if is_prefix else part
        return scan if scan.op in SCANS and uses[scan.name] == uses[part.name] == 1 else None

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        for position, part in enumerate(operands if node.op in SELECTIONS else ()):
            scan, starts = scan_behind(builder, part), _starts(node, operands, position)
            if (
                scan is None
                or starts is None
                or not part.size
                or 2 * grown(part.size) < grown(node.size)
            ):
                continue
            axis = scan.attrs["axis"]
            widths = [
                (s, n - m - s) for s, n, m in zip(starts, node.shape, part.shape, strict=True)
            ]
            if any(sum(pair) for a, pair in enumerate(widths) if a != axis):
                continue
            x = builder.slice(builder.nodes[scan.inputs[0]], [slice(n) for n in part.shape])
            identity = builder.constant(COMBINERS[scan.op].identity(x.dtype), x.dtype)
            shifted = builder.scan(scan.op, builder.pad(x, widths, identity), axis)
            inside = builder.full(part.shape, True, BOOL)
            inside = builder.pad(inside, widths, builder.constant(False, BOOL))
            operands[position] = builder.broadcast(identity, part.shape)
            around = builder.add(node.op, operands, node.shape, node.dtype, **node.attrs)
            return builder.elementwise("where", inside, shifted, around)
        return None

    return rewrite(graph, rule) if options.fuse else graph


def _starts(node: Node, operands: list[Node], position: int) -> Shape | None:
    """Where the operand lies in the result, if it is there in one piece."""
    if node.op == "concat":
        axis = node.attrs["axis"]
        before = sum(part.shape[axis] for part in operands[:position])
        return tuple(before * (a == axis) for a in range(len(node.shape)))
    if node.op == "pad":
        return node.attrs["before"] if position == 0 else None
    in_order = position == 1 and all(step == 1 for step in node.attrs["steps"])
    return node.attrs["starts"] if in_order else None
