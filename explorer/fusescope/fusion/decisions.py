"""Turns a finished grouping into one explained decision for each edge between computing ops."""

from typing import NamedTuple

from fusescope.fusion.group import Group
from fusescope.fusion.grouping import Fusion
from fusescope.ir.graph import MATMULS, REDUCTIONS, SCANS, SORTS, VIEWS, Graph, Node
from fusescope.ir.sizes import grown


class Decision(NamedTuple):
    """`bytes` is the size of the producer's value: written and read again unless it is fused."""

    producer: str
    consumer: str
    fused: bool
    reason: str
    bytes: int


def decisions(graph: Graph, fusion: Fusion) -> list[Decision]:
    behind: dict[str, Node] = {}  # for each node, the node that is left when views are removed
    homes: dict[str, list[Group]] = {}
    for group in fusion.groups:
        for name in group.members:
            homes.setdefault(name, []).append(group)
    found: dict[tuple[str, str], Decision] = {}
    for node in graph.nodes:
        behind[node.name] = behind[node.inputs[0]] if node.op in VIEWS else node
        for operand in graph.operands(node) if node.computes else ():
            producer = behind[operand.name]
            if not producer.computes:
                continue
            refusals = (_refusal(graph, fusion, g, operand) for g in homes.get(node.name, ()))
            refusal = next(filter(None, refusals), None)
            if refusal or (producer.name, node.name) not in found:
                reason = refusal or _why_fused(fusion, producer, node, producer.name in homes)
                found[producer.name, node.name] = Decision(
                    producer.name, node.name, refusal is None, reason, producer.nbytes
                )
    return list(found.values())


def _refusal(graph: Graph, fusion: Fusion, group: Group, operand: Node) -> str | None:
    while operand.op in VIEWS and operand.name in group.members:
        operand = graph[operand.inputs[0]]
    return fusion.refusals.get((operand.name, group))


def _why_fused(fusion: Fusion, producer: Node, consumer: Node, computed: bool) -> str:
    name = producer.name
    if not computed:
        return f"No element of {name} reaches an output, so it is never computed."
    if name in fusion.recomputed:
        return fusion.recomputed[name]
    if producer.op == "call":
        return f"{consumer.name} is one of the results of this hand-written kernel."
    if consumer.op == "softmax_matmul" and not producer.record.in_loader:
        return (
            f"The softmax is computed online, so {name} exists only a tile at a time, in registers."
        )
    if consumer.op in MATMULS:
        return f"The matmul computes {name} while it loads its tiles, so it is never stored."
    if producer.op in SORTS:
        return f"The block that sorts a row also reads its ranks, so {name} stays on the chip."
    if consumer.op in SORTS:
        return f"Each element of {name} goes straight from a register into the row that is sorted."
    if producer.op in REDUCTIONS:
        return f"The threads that reduce a row also use the result, so {name} stays in a register."
    if producer.op in MATMULS:
        return f"{consumer.name} is in the matmul's epilogue: it reads the accumulators on chip."
    if consumer.op in REDUCTIONS or consumer.op in SCANS:
        return f"Each element of {name} goes straight from a register into the accumulator."
    if grown(producer.size) < grown(consumer.size):
        return f"The threads that use {name} compute it themselves, so it stays in a register."
    return f"The thread that computes an element of {name} also uses it, from a register."
