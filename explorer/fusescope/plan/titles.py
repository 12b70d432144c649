"""What a launch does and where it comes from, in the user's terms."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from fusescope.ir.graph import MATMULS, REDUCTIONS, SOURCES, Graph, Node
from fusescope.plan import Launch, Plan

MOST_OPS = 5

_DECORATION = re.compile(
    r"^(_?native_|_safe_|_to_|_)|(_legit)?_no_training$|_(with_indices|forward|)$"
)
_WRITTEN_AS = {"addmm": "linear", "mm": "matmul", "bmm": "matmul", "convolution": "conv"}
"""PyTorch's own names for what its users call otherwise."""


def title_of(graph: Graph, launch: Launch) -> str:
    """Views and casts are named only where a kernel has nothing else."""
    if launch.loaded:
        return launch.loaded.name
    nodes = _main_nodes(graph, launch)
    names = list(dict.fromkeys(map(_written, nodes))) or ["fill"]
    if all(node.op == "copy" for node in nodes) and re.fullmatch(r"(?i)conv(\dd)?", names[0]):
        return f"layout for {names[0]}"
    if {node.op for node in nodes if node.computes} == {"cast"}:  # perhaps for the dtype option
        return "cast"
    if len(names) > MOST_OPS:
        names[MOST_OPS - 1 :] = [f"{len(names) - MOST_OPS + 1} more"]
    return " + ".join(names)


def module_of(graph: Graph, launches: Sequence[Launch]) -> str:
    """The module that holds a launch's heaviest ops. A number that differs among the launches
    becomes `*`."""
    own = (common_module(n.origin.module for n in heaviest_nodes(graph, x)) for x in launches)
    patterns: dict[tuple[str, ...], list[list[str]]] = {}
    for path in (each.split(".") for each in own if each):
        patterns.setdefault(tuple("*" if x.isdigit() else x for x in path), []).append(path)
    return ", ".join(
        ".".join(parts[0] if len(set(parts)) == 1 else "*" for parts in zip(*alike, strict=True))
        for alike in patterns.values()
    )


def distinct_key(plan: Plan, launch: Launch) -> Hashable:
    """Equal for the launches of one kernel, and for library calls of one shape."""
    if gemm := launch.gemm:
        a, b = (replace(each, buffer="", offset=0) for each in (gemm.a, gemm.b))
        return replace(gemm, a=a, b=b, out=""), plan.buffers[gemm.out].dtype
    return launch.code and launch.code.digest


def heaviest_nodes(graph: Graph, launch: Launch) -> list[Node]:
    """Its matmuls, or else its reductions, or else all the ops in its title."""
    nodes = _main_nodes(graph, launch)
    matmuls, reductions = ([x for x in nodes if x.op in ops] for ops in (MATMULS, REDUCTIONS))
    return matmuls or reductions or nodes


def _main_nodes(graph: Graph, launch: Launch) -> list[Node]:
    nodes = [graph[name] for name in launch.nodes if graph[name].op not in SOURCES]
    if launch.kind == "attention":  # all that comes before the matmul with the values is part of it
        nodes = nodes[[node.op for node in nodes].index("softmax_matmul") :]
    return [node for node in nodes if node.computes and node.op != "cast"] or nodes


def _written(node: Node) -> str:
    if node.op == "softmax_matmul":
        return "attention"
    name = _DECORATION.sub("", node.origin.op or node.op)
    return _WRITTEN_AS.get(name, name)


def common_module(modules: Iterable[str]) -> str:
    levels = zip(*(each.split(".") for each in modules if each), strict=False)
    return ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
