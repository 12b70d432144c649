"""Lets a sort give only the ranks that are sliced from it, as in `np.argsort(-x)[:5]`.

Its kernel then stores no others, and a long row needs no full sort.
"""

from fusescope.ir.builder import Builder
from fusescope.ir.graph import SORTS, Graph, Node
from fusescope.ir.liveness import pruned
from fusescope.ir.sizes import is_dynamic
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite


def narrow_sorts(graph: Graph, options: Options) -> Graph:
    """Drops the ranks of a sort that no slice of it takes."""
    if not any(node.op in SORTS for node in graph.nodes):
        return graph
    taken: dict[str, list[int]] = {}
    for node in pruned(graph).nodes:
        for x in (x for x in graph.operands(node) if x.op in SORTS):
            taken.setdefault(x.name, []).extend(_ends(node, x))
    spans = {
        name: range(min(ends), max(ends) + 1)
        for name, ends in taken.items()
        if name not in graph.outputs and name not in graph.cuts and not is_dynamic(*ends)
    }
    narrowed: dict[str, Node] = {}

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.op != "slice" or (old := operands[0]).name not in spans:
            return None
        span, attrs = spans[old.name], old.attrs
        axis, starts = attrs["axis"], list(node.attrs["starts"])
        if len(span) == old.shape[axis] or not all(
            not is_dynamic(k) and k in span for k in _ends(node, old)
        ):
            return None
        if old.name not in narrowed:
            builder.origin, sources = old.origin, [builder.nodes[name] for name in old.inputs]
            ranks = range(attrs["first"] + span.start, attrs["first"] + span.stop)
            narrowed[old.name] = builder.sort(old.op, sources, axis, attrs["descending"], ranks)
        builder.origin, starts[axis] = node.origin, starts[axis] - span.start
        moved = {"starts": tuple(starts), "steps": node.attrs["steps"]}
        return builder.add("slice", [narrowed[old.name]], node.shape, node.dtype, **moved)

    return rewrite(graph, rule)


def _ends(user: Node, sort: Node) -> tuple[int, int]:
    """The first and the last rank that it reads, in either order."""
    axis = sort.attrs["axis"]
    if user.op != "slice" or not user.size:
        return 0, sort.shape[axis] - 1
    start = user.attrs["starts"][axis]
    return start, start + user.attrs["steps"][axis] * (user.shape[axis] - 1)
