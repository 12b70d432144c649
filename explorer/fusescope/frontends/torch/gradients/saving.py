"""Chooses which values of the forward pass to save for the gradient. It recomputes the others.

The saved values must cut every path from what cannot be recomputed to what the gradient reads.
The cut that moves the fewest bytes is a minimum cut, with each value as an edge of its size.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from fusescope.frontends.gradients import Kept
from fusescope.ir.dtypes import is_float
from fusescope.ir.graph import MATMULS, REDUCTIONS, SOURCES, VIEWS, Graph, Node
from fusescope.ir.liveness import needed, reachable
from fusescope.ir.sizes import typical

READ, WRITE = 10, 11
"""The cost of a byte. Writing costs a little more, since it also holds memory."""
LARGEST_HEAD = 256
"""Scores of a larger K cost more to compute again than to read."""

NEVER_SAVED = (SOURCES - {"input"}) | {"call"}
KINDS = {
    "matmul": "a GEMM",
    "reduction": "a reduction",
    "scan": "a scan",
    "sort": "a sort",
    "indexing": "a scatter",
    "call": "a hand-written kernel",
}
INPUT = "It is an input, so saving it copies nothing."
OUTPUT = "It is a result, so saving it copies nothing."
WRITTEN = "The call updates this memory in place, so the gradient needs a copy."
KEY = "Random numbers are drawn again from it, so no mask is saved."
COSTLY = "It is the result of {}, which is not computed again."
COMPARED = "The gradient tests it for equality, so it must keep its bits."
SMALLEST = "Recomputing it from {} would move at least as many bytes."
CHEAP = "It is pointwise, so it is computed again from {} with no memory of its own."
DRAWN = "It is drawn again from the key, which gives the same numbers."
SCORES = "It is part of attention, whose scores grow with the square of the length."


def size_of(node: Node) -> int:
    """In elements. Sizes only decide what is cheapest here, so the example's will do."""
    return typical(node.size)


def _bytes(node: Node) -> int:
    return size_of(node) * node.dtype.itemsize


def what_to_keep(
    joint: Graph, forward: Collection[str], gradients: Sequence[str], key: str | None
) -> list[Kept]:
    """`forward` names the nodes of the forward pass. The graph's other outputs are its own."""
    nodes = joint.by_name
    later = [nodes[name] for name in needed(nodes, gradients, forward)]
    read = list(dict.fromkeys(name for node in later for name in node.inputs if name in forward))
    upstream = [nodes[name] for name in needed(nodes, read)]
    scores = _attention(joint, forward)
    fixed = {node.name: why for node in upstream if (why := _never_recomputed(node))}
    fixed |= dict.fromkeys(_compared(nodes, later, forward), COMPARED)
    fixed = {name: why for name, why in fixed.items() if name not in scores}

    written = {*joint.overwrites, *joint.overwrites.values()}
    free = dict.fromkeys(joint.outputs, OUTPUT) | dict.fromkeys(joint.inputs, INPUT)
    free = {name: why for name, why in free.items() if name not in written}
    costs = {
        # A view costs a little more than its base, which needs no copy in another order.
        node.name: _bytes(node) * (READ + WRITE * (node.name not in free)) + (node.op in VIEWS)
        for node in upstream
        if node.name not in scores and node.op not in NEVER_SAVED
    }
    cut = _minimum_cut(upstream, fixed, read, costs)

    reasons = fixed | free | dict.fromkeys(written, WRITTEN) | ({key: KEY} if key else {})
    used = {name for each in needed(nodes, read, cut) for name in (each, *nodes[each].inputs)}
    used.update(read)
    kept, sources = [], dict[str, list[str]]()
    for node in joint.nodes:
        if node.name not in forward:
            continue
        behind = list(dict.fromkeys(x for name in node.inputs for x in sources[name]))[:4]
        is_start = node.name in cut or node.name in fixed or node.op == "input"
        sources[node.name] = [node.name] if is_start else behind
        if node.name in used and node.name in cut:
            why = reasons.get(node.name) or SMALLEST.format(_listed(behind))
            kept.append(Kept(node.name, True, node.nbytes, why))
        elif node.name in used and node.computes:
            why = DRAWN if behind == [key] else CHEAP.format(_listed(behind))
            kept.append(Kept(node.name, False, node.nbytes, SCORES if node.name in scores else why))
    return kept


def _listed(names: Sequence[str]) -> str:
    if len(names) > 3:
        names = [*names[:3], "others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "constants"


def _never_recomputed(node: Node) -> str | None:
    if node.op == "input":
        return INPUT
    if node.op in SOURCES or node.record.pointwise:
        return None
    return COSTLY.format(KINDS[node.record.kind])


def _compared(
    nodes: Mapping[str, Node], later: Sequence[Node], forward: Collection[str]
) -> Iterator[str]:
    """The gradient of `amax` looks for the elements that equal it. Under precision="fast", another
    kernel may round them otherwise."""
    for node in later:
        operands = [nodes[name] for name in node.inputs]
        if node.op == "eq" and all(is_float(x.dtype) and not x.is_literal for x in operands):
            for x in operands:
                while x.op in VIEWS:
                    x = nodes[x.inputs[0]]
                if x.name in forward and x.is_elementwise:
                    yield x.name


def _attention(joint: Graph, forward: Collection[str]) -> set[str]:
    """The nodes from a GEMM through a softmax to the first operand of another GEMM.

    Saving any of them, even a row's maximum, would keep the forward pass from being one kernel.
    """
    found: set[str] = set()
    softmaxes: set[str] = set()  # what follows from an `exp` with no GEMM in between
    for node in (each for each in joint.nodes if each.name in forward):
        if node.op == "exp" or (node.record.pointwise and not softmaxes.isdisjoint(node.inputs)):
            softmaxes.add(node.name)
        if node.op in MATMULS and node.inputs[0] in softmaxes:
            between = _from_scores(joint, joint[node.inputs[0]])
            if {"max", "exp", "sum"} <= {each.op for each in between}:
                found.update(each.name for each in between)
    return found


def _from_scores(joint: Graph, weights: Node) -> list[Node]:
    """The nodes between the weights and the GEMMs of their size that they are computed from."""

    def inputs_of(node: Node) -> list[Node]:
        if node.op in REDUCTIONS or node.record.pointwise:
            return [x for x in joint.operands(node) if size_of(x) <= size_of(weights)]
        return []

    between: dict[str, Node] = {}
    for node in reachable([weights], inputs_of):
        is_scores = node.op in MATMULS and size_of(node) == size_of(weights)
        follows = any(x.name in between for x in inputs_of(node))
        if follows or (is_scores and _is_shallow(joint, node)):
            between[node.name] = node
    return list(between.values())


def _is_shallow(joint: Graph, matmul: Node) -> bool:
    first = joint[matmul.inputs[0]]
    return size_of(replace(first, shape=first.shape[-1:])) <= LARGEST_HEAD


def _minimum_cut(
    nodes: Sequence[Node], fixed: Collection[str], read: Sequence[str], costs: Mapping[str, int]
) -> set[str]:
    """Of equal cuts it is the one nearest to the gradient, which recomputes least."""
    import networkx

    network = networkx.DiGraph()  # an edge with no capacity cannot be cut
    network.add_nodes_from(["start", "end"])
    for node in nodes:
        limit = {"capacity": costs[node.name]} if node.name in costs else {}
        network.add_edge((node.name, "made"), (node.name, "used"), **limit)
        network.add_edges_from(((name, "used"), (node.name, "made")) for name in node.inputs)
        if node.name in fixed:
            network.add_edge("start", (node.name, "made"))
    network.add_edges_from(((name, "used"), "end") for name in read)
    _, (before, _) = networkx.minimum_cut(network, "start", "end")
    return {name for name in costs if (name, "made") in before and (name, "used") not in before}
