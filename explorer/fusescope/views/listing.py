"""The user's source as rows, and the way from each row to the nodes that it made."""

import html
import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from fusescope.build import Build
from fusescope.ir.graph import SOURCES, VIEWS, Graph, Line, Node, Origin
from fusescope.views.highlight import highlighted
from fusescope.views.saving import listing_rows

MOST_HIGHLIGHTED = 100_000  # characters in a listing

Rows = list[tuple[int | None, str]]
"""A line number and HTML. A row without a number is a heading."""
Places = Callable[[Origin], list[tuple[int, int]]]
"""The row and the run of an op's line, and then of each line that called it."""


def listing(build: Build) -> dict[str, Any]:
    """`calls` has the ops as the user wrote them, in order."""
    has_text = bool(build.capture.listings)
    rows, places = _listings(build) if has_text else _op_list(build.capture.graph)
    title = "Python" if has_text and build.source.framework in ("numpy", "torch") else "Ops"
    return {"title": title, "rows": [*rows, *listing_rows(build)], "calls": _calls(build, places)}


def _calls(build: Build, places: Places) -> list[dict[str, Any]]:
    """`nodes` has what a call became in every pass, with the nodes that it was merged into."""
    graphs = [each.graph for each in build.compilation.passes]
    merged = {name: other for graph in graphs for name, other in graph.merged.items()}
    first = {node.name: node for graph in reversed(graphs) for node in graph.nodes}
    made: dict[int, list[Node]] = defaultdict(list)
    for name in dict.fromkeys(node.name for graph in graphs for node in graph.nodes):
        if first[name].op != "input" and not first[name].is_literal:
            made[first[name].origin.call].append(first[name])
    calls = []
    for _, nodes in sorted(made.items()):
        origin, kept = nodes[0].origin, {node.name: _kept(merged, node.name) for node in nodes}
        live = [n for n in nodes if n.name in graphs[0].by_name and _is_result(n)]
        live = [node for node in live if kept[node.name] in graphs[-1].by_name]
        live = [node for node in live if not first[kept[node.name]].is_literal]
        result = kept[live[-1].name] if live else None
        # Weights that happen to be equal are merged too, and that says nothing about the line.
        others = (name for name in kept.values() if first[name].op not in SOURCES or name == result)
        calls.append(
            {
                "op": origin.op,
                "module": origin.module,
                "places": places(origin),
                "nodes": [n for n in dict.fromkeys([*kept, *others]) if not first[n].is_literal],
                "result": result,
                "computes": any(node.computes for node in live),
            }
        )
    return calls


def _kept(merged: Mapping[str, str], name: str) -> str:
    while name in merged:
        name = merged[name]
    return name


def _is_result(node: Node) -> bool:
    """A view speaks for a line only if the user has named it."""
    unnamed = re.fullmatch(rf"{node.op}(_\d+)?", node.name)
    return node.computes or (node.op in VIEWS and not unnamed)


def _listings(build: Build) -> tuple[Rows, Places]:
    """The user's functions, or the model's ops."""
    rows: Rows = []
    row_of: dict[tuple[str, int], int] = {}
    several = len({each.file for each in build.capture.listings}) > 1
    for each in build.capture.listings:
        if rows or several:
            rows.append((None, html.escape(PurePath(each.file).name) if several else ""))
        text = textwrap.dedent(each.text)
        short = len(text) <= MOST_HIGHLIGHTED
        lines = highlighted(text, "python") if short else html.escape(text).split("\n")
        decorators = re.match(r"@.*?^(?=def )", text, re.DOTALL | re.MULTILINE)
        skipped = decorators[0].count("\n") if decorators else 0
        for number, line in enumerate(lines[skipped:], each.first_line + skipped):
            row_of[each.file, number] = len(rows)
            rows.append((number, line))

    def places(origin: Origin) -> list[tuple[int, int]]:
        stack = origin.stack or [Line(origin.file or "", origin.line or 0, 0)]
        return [(row_of[file, at], run) for file, at, run in stack if (file, at) in row_of]

    return rows, places


def _op_list(graph: Graph) -> tuple[Rows, Places]:
    """A row for each op of a function whose text cannot be found."""
    rows: Rows = []
    row_of = {}
    ops = (node for node in graph.nodes if node.op not in SOURCES)
    for origin, lowered in itertools.groupby(ops, key=lambda node: node.origin):
        nodes = list(lowered)
        inner = {node.name for node in nodes}
        operands = (each for node in nodes for each in graph.operands(node))
        reads = dict.fromkeys(o.name for o in operands if o.name not in inner and not o.is_literal)
        name, op, arguments = map(html.escape, (nodes[-1].name, origin.op, ", ".join(reads)))
        row_of[origin] = len(rows)
        rows.append((len(rows) + 1, f'{name} = <span class="fs-keyword">{op}</span>({arguments})'))
    return rows, lambda origin: [(row_of[origin], 0)] if origin in row_of else []
