"""The short phrases that label ops, kernels and sizes."""

import re
from collections.abc import Iterable, Sequence

from fusescope.ir.dtypes import describe
from fusescope.ir.graph import SOURCES, Graph, Node
from fusescope.plan import Launch
from fusescope.targets import Target


def statement(graph: Graph, node: Node) -> str:
    """`y = mul(x, 0.5)`: a literal is written into the op that uses it."""
    if node.op in SOURCES:
        return f"{node.name} = {_operand(node)}" if node.op == "size" else node.name
    operands = (_operand(operand) for operand in graph.operands(node))
    op = node.attrs["kernel"].op if node.op == "call" else node.op
    return f"{node.name} = {op}({', '.join(operands)})"


def _operand(node: Node) -> str:
    if node.op == "size":
        return str(node.attrs["formula"])
    if not node.is_literal:
        return node.name
    value = node.attrs["value"].flat[0]
    return str(value) if len(str(value)) < 8 or node.dtype.kind in "iu" else f"{float(value):.4g}"


def type_of(node: Node) -> str:
    """A call has no value of its own."""
    return "kernel" if node.op == "call" else describe(node.shape, node.dtype)


def short_type(node: Node) -> str:
    """`f32[4096, 1024]`"""
    return type_of(node).replace("float", "f").replace("uint", "u").replace("int", "i")


def written_ops(nodes: Iterable[Node]) -> str:
    """The ops that the user wrote, each once."""
    return ", ".join(dict.fromkeys(node.origin.op or node.op for node in nodes if node.computes))


def kind_of(launch: Launch) -> str:
    return launch.kind.replace("_", " ")


def name_of(target: Target) -> str:
    """`a6000 (multiprocessors=56)`, so that a changed target is not taken for the GPU itself."""
    changes = ", ".join(f"{name}={value:g}" for name, value in target.changes)
    return f"{target.name} ({changes})" if changes else target.name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[str], most: int = 4) -> str:
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(names[:most]) + more


def size(nbytes: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= 0.9995 * scale:
            return f"{nbytes / scale:.3g} {unit}"
    return f"{nbytes} B"


def clipped(text: str, width: int) -> str:
    line = "".join(each if each.isprintable() else " " for each in text[: width + 1])
    return line if len(line) <= width else line[: width - 1] + "…"


def tail(text: str, width: int) -> str:
    """The end of a path says the most. It is cut between two names if it can be."""
    end = clipped(text[::-1], width)[::-1]
    return re.sub(r"^…[^.]*\.(?=.)", "…", end) if len(text) > width else end
