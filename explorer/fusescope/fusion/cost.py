"""Recompute or store: the cost model for a value that is needed more than once.

Both choices are priced in bytes of memory traffic. The rates are typical of a GPU and the same for
every target, so that a program fuses alike wherever it runs.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from fusescope.fusion.group import Group, is_free
from fusescope.ir.graph import Graph, Node
from fusescope.ir.sizes import typical
from fusescope.targets import LAUNCH_BYTES

INSTRUCTIONS_PER_BYTE = 10
"""What a GPU can execute in the time that it takes to move one byte."""
HIDDEN_INSTRUCTIONS = 24
"""What a thread can execute per element for free while it waits for memory."""
LATENCY_BYTES = 7000
"""What memory could deliver in the four clocks that an instruction waits for the one before."""
MAX_RECOMPUTED_OPS = 32
MAX_REPEATED_STATEMENTS = 128


@dataclass(frozen=True)
class Cone:
    """The ops that recomputing a value would repeat, and the bytes that they would read."""

    ops: int
    instructions: int
    leaf_bytes: int


@dataclass(frozen=True)
class Choice:
    recompute: bool
    reason: str


def instructions_of(node: Node) -> int:
    return node.row.flops if node.is_elementwise else node.record.flops


def cone_of(graph: Graph, root: Node, never_repeated: Container[str]) -> Cone:
    """Looks no further than it must to know that the cone is too large."""
    seen, pending = {root.name}, [root]
    ops = instructions = leaf_bytes = 0
    for node in pending:
        if ops > MAX_RECOMPUTED_OPS or len(seen) > 8 * MAX_RECOMPUTED_OPS:
            return Cone(MAX_RECOMPUTED_OPS + 1, instructions, leaf_bytes)
        if (
            node.record.pointwise
            and node.name not in graph.cuts
            and node.name not in never_repeated
        ):
            ops += node.computes
            instructions += instructions_of(node)
            pending += [graph[name] for name in dict.fromkeys(node.inputs) if name not in seen]
            seen.update(node.inputs)
        elif not is_free(node):
            leaf_bytes += min(typical(node.size), typical(root.size)) * node.dtype.itemsize
    return Cone(ops, instructions, leaf_bytes)


def is_cheap_mask(graph: Graph, node: Node) -> bool:
    """Whether a few ops make it from indices, and from arrays far smaller than itself."""
    cone = cone_of(graph, node, ())
    return cone.leaf_bytes <= typical(node.size) // 4 and cone.ops <= MAX_RECOMPUTED_OPS


def choose(
    graph: Graph, node: Node, readers: Sequence[Group], hosted: bool, never_repeated: Container[str]
) -> Choice:
    """`hosted` says that one of the readers could store the value, which saves a launch."""
    cone = cone_of(graph, node, never_repeated)
    repeats = sum(len(group.demands[node.name]) for group in readers) - 1
    if repeats and (cone.ops > MAX_RECOMPUTED_OPS or repeats * cone.ops > MAX_REPEATED_STATEMENTS):
        return Choice(
            False,
            f"{node.name} is needed in {repeats + 1} places, and repeating the ops behind it "
            "would pass the cap on recomputed code.",
        )
    evaluations, nbytes = sum(typical(x.evaluations(node)) for x in readers), typical(node.nbytes)
    extra = (evaluations - typical(node.size)) * cone.instructions
    if cone.instructions <= HIDDEN_INSTRUCTIONS:
        hidden = HIDDEN_INSTRUCTIONS * sum(typical(group.domain.size) for group in readers)
        recompute = max(0, extra - hidden) // INSTRUCTIONS_PER_BYTE
    else:  # such as a sine: it cannot hide, and delays even the smallest kernel
        recompute = max(0, extra) // INSTRUCTIONS_PER_BYTE
        recompute += cone.instructions * LATENCY_BYTES * (len(readers) - 1)
    recompute += cone.leaf_bytes * (len(readers) - 1)
    store = nbytes * len(readers) + (0 if hosted else nbytes + LAUNCH_BYTES)
    launch = "" if hosted else ", the extra launch included"
    if recompute < store:
        price = f"takes as long as moving {recompute:,} bytes" if recompute else "adds no time"
        return Choice(
            True,
            f"{node.name} is recomputed wherever it is needed. That {price}, and storing it "
            f"would cost {store:,} bytes{launch}.",
        )
    return Choice(
        False,
        f"{node.name} is needed more than once. In bytes of memory traffic, storing it costs "
        f"about {store:,}{launch}, and recomputing it would cost {recompute:,}.",
    )
