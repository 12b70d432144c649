"""Places a diagram with Graphviz. It is given sizes and numbers only, never a user's text."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import graphviz

from fusescope.errors import LimitError, MissingToolError
from fusescope.views.diagram import Box, Diagram

TITLE_SIZE, DETAIL_SIZE = 11.5, 9.5
CHARACTER = 0.61  # the width of a monospaced character, as a share of its size
BOX_HEIGHT = 32
POINTS_PER_INCH = 72
MOST_RANKS_CROSSED = 1500
"""Graphviz adds a hidden node wherever an arrow crosses a rank, and those decide its time."""
SECONDS_PER_DIAGRAM = 30

Point = tuple[float, float]


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Route:
    curve: list[Point]  # a start, then three points for each Bézier piece
    tip: Point
    label: Point


@dataclass(frozen=True)
class Layout:
    """In pixels from the top left."""

    width: float
    height: float
    boxes: list[Rectangle]
    frames: dict[int, Rectangle]
    routes: list[Route]


def text_width(text: str, size: float) -> float:
    return (len(text) + sum(ord(each) >= 0x2E80 for each in text)) * size * CHARACTER


def lay_out(diagrams: Sequence[Diagram]) -> list[Layout]:
    """In a process of its own, because Graphviz cannot be interrupted and writes to stderr."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("dot_process.py"))]
    request, limit = json.dumps(list(map(dot, diagrams))), SECONDS_PER_DIAGRAM * len(diagrams)
    try:
        result = subprocess.run(
            command, input=request, capture_output=True, text=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        raise LimitError(f"Graphviz did not lay out this graph in {limit} seconds.") from None
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise MissingToolError(f"Drawing needs `pip install 'pygraphviz>=2'`. It said: {cause}")
    return [_read(*pair) for pair in zip(diagrams, json.loads(result.stdout), strict=True)]


def dot(diagram: Diagram) -> str:
    labelled = any(arrow.label for arrow in diagram.arrows)
    graph = graphviz.Digraph(
        graph_attr={"ranksep": "0.2" if labelled else "0.27", "nodesep": "0.2", "nslimit": "8"},
        node_attr={"shape": "box", "label": "", "fixedsize": "true"},
        edge_attr={"arrowsize": "0.55"},
    )
    frames = {k: graphviz.Digraph(f"cluster_{k}") for k in diagram.frames}
    for k, box in enumerate(diagram.boxes):
        parent = graph if box.frame is None else frames.get(box.frame, graph)
        width, height = _width(box) / POINTS_PER_INCH, BOX_HEIGHT / POINTS_PER_INCH
        parent.node(str(k), width=f"{width:.3f}", height=f"{height:.3f}")
    for k, frame in frames.items():
        frame.attr(label=_space(text_width(diagram.frames[k], DETAIL_SIZE), 8), labeljust="l")
        graph.subgraph(frame)
    for k in _routed(diagram):
        arrow = diagram.arrows[k]
        label = _space(text_width(arrow.label, DETAIL_SIZE) + 8, 10) if arrow.label else None
        pull = _pull(diagram, arrow.tail, arrow.head)
        graph.edge(str(arrow.tail), str(arrow.head), label, id=str(k), weight=pull)
    joined = {(arrow.tail, arrow.head) for arrow in diagram.arrows}
    for k in range(1, len(diagram.boxes) * diagram.is_column):
        if (k - 1, k) not in joined:
            graph.edge(str(k - 1), str(k), style="invis", weight=_pull(diagram, k - 1, k))
    return str(graph.source)


def _pull(diagram: Diagram, tail: int, head: int) -> str | None:
    """Graphviz keeps the heaviest edges upright."""
    return "100" if diagram.is_column and head == tail + 1 else None


def _width(box: Box) -> float:
    return 18 + max(text_width(box.title, TITLE_SIZE), text_width(box.detail, DETAIL_SIZE))


def _space(width: float, height: int) -> str:
    """An empty label, which keeps room for our own text."""
    cell = f'<td width="{width:.0f}" height="{height}"></td>'
    return f'<<table border="0" cellspacing="0" cellpadding="0"><tr>{cell}</tr></table>>'


def _routed(diagram: Diagram) -> list[int]:
    """The arrows that Graphviz routes: all, unless the longest would take it too long."""
    ranks = [k * diagram.is_column for k in range(len(diagram.boxes))]
    for arrow in diagram.arrows:
        ranks[arrow.head] = max(ranks[arrow.head], ranks[arrow.tail] + 1)
    lowest: dict[int, int] = {}  # a box without inputs sinks to just above its first reader
    for arrow in (arrow for arrow in diagram.arrows if not ranks[arrow.tail]):
        lowest[arrow.tail] = min(lowest.get(arrow.tail, len(ranks)), ranks[arrow.head] - 1)
    spans = [ranks[a.head] - lowest.get(a.tail, ranks[a.tail]) - 1 for a in diagram.arrows]
    kept, budget = [], MOST_RANKS_CROSSED
    for k in sorted(range(len(spans)), key=spans.__getitem__):
        if (budget := budget - spans[k]) >= 0:
            kept.append(k)
    return sorted(kept)


def _read(diagram: Diagram, placed: dict[str, Any]) -> Layout:
    _, _, width, height = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x), height - float(y)

    objects = {each["name"]: each for each in placed.get("objects", ())}
    boxes = []
    for k, box in enumerate(diagram.boxes):
        x, y = point(objects[str(k)]["pos"])
        boxes.append(Rectangle(x - _width(box) / 2, y - BOX_HEIGHT / 2, _width(box), BOX_HEIGHT))
    frames = {}
    for k in diagram.frames:
        left, bottom, right, top = map(float, objects[f"cluster_{k}"]["bb"].split(","))
        frames[k] = Rectangle(left, height - top, right - left, top - bottom)
    routed = {}
    for edge in (edge for edge in placed.get("edges", ()) if {"pos", "id"} <= edge.keys()):
        tip, *curve = map(point, edge["pos"].split())
        routed[int(edge["id"])] = Route(curve, tip, point(edge["lp"]) if "lp" in edge else tip)
    routes = [
        routed.get(k) or _detour(boxes[arrow.tail], boxes[arrow.head])
        for k, arrow in enumerate(diagram.arrows)
    ]
    right = max((x for route in routes for x, _ in route.curve), default=0)
    return Layout(max(width, right), height, boxes, frames, routes)


def _detour(tail: Rectangle, head: Rectangle) -> Route:
    """A curve from the right side of one box to the right side of another."""
    start = tail.x + tail.width, tail.y + tail.height / 2
    tip = head.x + head.width, head.y + head.height / 2
    side = max(start[0], tip[0]) + 50
    curve = [start, (side, start[1]), (side, tip[1]), (tip[0] + 5, tip[1])]
    return Route(curve, tip, (tip[0] + 30, tip[1] - 14))
