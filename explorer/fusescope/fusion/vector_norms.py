"""Finds the norm of a single vector, which each row of a matrix-vector product can repeat.

Such a row reads the whole vector anyway. Reducing it once more costs less than a launch, as long
as the matrix is small.
"""

from collections import Counter
from typing import NamedTuple

from fusescope.fusion import cost
from fusescope.fusion.group import Group
from fusescope.ir.access import ROW
from fusescope.ir.graph import REDUCTIONS, Graph, Node
from fusescope.ir.sizes import at_most, may_exceed, typical
from fusescope.targets import LAUNCH_BYTES

LONGEST = 4096
"""A longer vector would crowd the registers."""


class Norm(NamedTuple):
    length: int
    instructions: int  # for each element, as far as this value


def norms_of(graph: Graph) -> dict[str, Norm]:
    """Each reduction of a vector to a number, what feeds only it, and what follows from it."""
    uses = Counter(name for node in graph.nodes for name in set(node.inputs))
    norms: dict[str, Norm] = {}
    for node in graph.nodes:
        if (
            node.op in REDUCTIONS
            and node.size == 1
            and at_most(graph[node.inputs[0]].size, LONGEST)
        ):
            terms = graph[node.inputs[0]]
            behind = norms.get(terms.name, Norm(terms.size, 0))
            norms[node.name] = Norm(terms.size, behind.instructions + 4)
            if terms.is_elementwise and uses[terms.name] == 1:
                norms.setdefault(terms.name, norms[node.name])
        elif node.record.pointwise and (found := [norms[x] for x in node.inputs if x in norms]):
            length, instructions = max(found, key=lambda norm: norm.instructions)
            if node.size in (1, length):
                own = cost.instructions_of(node) * (node.size == length)
                norms[node.name] = Norm(length, instructions + own)
    return norms


def why_repeated(node: Node, norm: Norm, readers: list[Group]) -> str | None:
    """Why every row of each reader computes `node` for itself, if they do."""
    for group in readers:
        domain, points = group.domain, group.demands[node.name]
        same_for_all = len(points) == 1 and not any(ROW in p.variables or p.guard for p in points)
        along = (
            domain.kind == "reduction"
            and domain.columns == norm.length
            and may_exceed(domain.rows, 1)
        )
        if not (along and same_for_all):
            return None
    instructions = sum(typical(group.domain.size) for group in readers) * norm.instructions
    price = instructions // cost.INSTRUCTIONS_PER_BYTE
    if not readers or price > LAUNCH_BYTES or norm.instructions > cost.MAX_RECOMPUTED_OPS:
        return None
    return (
        f"Every row reads the whole vector anyway, and computes {node.name} for itself. That takes "
        f"as long as moving {price:,} bytes, and a launch as long as {LAUNCH_BYTES:,}."
    )
