"""Which values only finish off a costly op, and so belong in that op's kernel."""

from collections import Counter

from fusescope.ir.graph import MATMULS, REDUCTIONS, Graph, Node
from fusescope.ir.layout import SEARCH_LIMIT
from fusescope.ir.sizes import at_most


def _is_generated_matmul(node: Node) -> bool:
    return node.op in MATMULS and not node.attrs.get("library")


def _continued(graph: Graph, node: Node) -> list[Node]:
    """The operands of which `node` takes each element once."""
    if not node.record.one_to_one:
        return []
    return [x for x in graph.operands(node) if x.size == node.size and x.name not in graph.cuts]


def anchors_of(graph: Graph) -> dict[str, Node]:
    """For each value that only finishes off a reduction, a scan, a sort or a matmul: that op."""
    anchors: dict[str, Node] = {}
    for node in graph.nodes:
        if node.record.kind in ("reduction", "scan", "sort") or _is_generated_matmul(node):
            anchors[node.name] = node
        elif found := [anchors[x.name] for x in _continued(graph, node) if x.name in anchors]:
            anchors[node.name] = max(found, key=lambda anchor: graph.position[anchor.name])
    return anchors


def epilogues_of(graph: Graph) -> set[str]:
    """Values that a matmul's kernel can store in the matmul's place, at no cost in bytes."""
    uses = Counter(name for node in graph.nodes for name in set(node.inputs))
    matmuls: dict[str, Node] = {}
    for node in graph.nodes:
        if _is_generated_matmul(node):
            matmuls[node.name] = node
        for operand in _continued(graph, node):
            if operand.name in matmuls and uses[operand.name] == 1:
                matmuls[node.name] = matmuls[operand.name]
    return {
        name
        for name, matmul in matmuls.items()
        if graph[name].is_elementwise and at_most(graph[name].nbytes, matmul.nbytes)
    }


def finishing_matmuls(graph: Graph, anchors: dict[str, Node]) -> set[str]:
    """The elementwise values that come of a matmul and of no other costly op. Its kernel stores the
    last of them, in that value's own order."""
    found: set[str] = set()
    for node in graph.nodes:
        costly = [name for name in node.inputs if name in anchors]
        if _is_generated_matmul(node) or (
            node.name in anchors and node.record.one_to_one and found.issuperset(costly)
        ):
            found.add(node.name)
    return {name for name in found if graph[name].is_elementwise}


def reduces_its_rows(graph: Graph, gather: Node) -> bool:
    """Whether what it picks from needs a reduction with one result for each element picked."""
    found = [graph[gather.inputs[0]]]
    for node in found:
        if node.record.pointwise and len(found) < SEARCH_LIMIT:
            found += graph.operands(node)
    return any(node.op in REDUCTIONS and node.size == gather.size for node in found)
