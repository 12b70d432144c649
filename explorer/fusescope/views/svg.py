"""Draws a placed diagram. The SVG needs no style sheet, and takes its ink from the page."""

import itertools
import math
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from fusescope.views.colours import NEUTRAL
from fusescope.views.diagram import Arrow, Box, Diagram
from fusescope.views.layout import DETAIL_SIZE, TITLE_SIZE, Layout, Point, Rectangle, Route

MARGIN = 8
GUTTER = 48
MEMORY = "#d9822b"  # the colour of a trip through memory
FONT = "ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


def svg(diagram: Diagram, layout: Layout) -> str:
    """Boxes and arrows carry their places in the diagram's lists, as `data-box`, `data-arrow`."""
    root = _sheet(layout.width, layout.height)
    _diagram(root, diagram, layout)
    return ElementTree.tostring(root, encoding="unicode")


def side_by_side(parts: Sequence[tuple[Diagram, Layout]]) -> str:
    """Several diagrams as the columns of one drawing."""
    *lefts, right = itertools.accumulate((each.width + GUTTER for _, each in parts), initial=0.0)
    root = _sheet(right - GUTTER, max(each.height for _, each in parts))
    for left, (diagram, layout) in zip(lefts, parts, strict=True):
        _diagram(_add(root, "g", transform=f"translate({left:.0f})"), diagram, layout)
    return ElementTree.tostring(root, encoding="unicode")


def _sheet(width: float, height: float) -> Element:
    width, height = round(width) + 2 * MARGIN, round(height) + 2 * MARGIN
    return _add(
        None,
        "svg",
        xmlns="http://www.w3.org/2000/svg",
        width=width,
        height=height,
        viewBox=f"{-MARGIN} {-MARGIN} {width} {height}",
        font_family=FONT,
        fill="currentColor",
    )


def _diagram(parent: Element, diagram: Diagram, layout: Layout) -> None:
    stacks = {box.stack for box in diagram.boxes if box.stack is not None}
    for kernel in sorted(diagram.frames.keys() - stacks):
        _frame(_add(parent, "g", data_frame=kernel), diagram.frames[kernel], layout.frames[kernel])
    for k, arrow in enumerate(diagram.arrows):
        _arrow(_add(parent, "g", data_arrow=k), arrow, layout.routes[k])
    for first in sorted(stacks):  # over the arrows, which cross their titles
        _frame(_add(parent, "g", data_stack=first), diagram.frames[first], layout.frames[first])
    for k, box in enumerate(diagram.boxes):
        _box(_add(parent, "g", data_box=k), box, layout.boxes[k])


def _add(parent: Element | None, tag: str, text: str | None = None, /, **values: Any) -> Element:
    attributes = {
        name.replace("_", "-"): f"{value:.6g}" if isinstance(value, float) else str(value)
        for name, value in values.items()
    }
    element = Element(tag, attributes)
    element.text = text
    if parent is not None:
        parent.append(element)
    return element


def _frame(group: Element, title: str, place: Rectangle) -> None:
    paint = {"fill": NEUTRAL, "fill_opacity": 0.07, "stroke": NEUTRAL, "stroke_opacity": 0.5}
    _add(group, "rect", rx=8, **place._asdict(), **paint)
    _add(group, "text", title, x=place.x + 8, y=place.y + 14, font_size=DETAIL_SIZE, opacity=0.8)


def _box(group: Element, box: Box, place: Rectangle) -> None:
    corners = {"array": 16, "kernel": 2}.get(box.shape, 5)
    outline = _add(group, "rect", rx=corners, **place._asdict())
    outline.attrib |= {"fill": box.colour, "fill-opacity": "0.14", "stroke": box.colour}
    if box.shape == "view":
        outline.attrib |= {"fill-opacity": "0.04", "stroke-dasharray": "3 2"}
    middle = {"x": place.x + place.width / 2, "text_anchor": "middle"}
    _add(group, "text", box.title, y=place.y + 14, font_size=TITLE_SIZE, **middle)
    _add(group, "text", box.detail, y=place.y + 26, font_size=DETAIL_SIZE, opacity=0.7, **middle)


def _arrow(group: Element, arrow: Arrow, route: Route) -> None:
    colour = MEMORY if arrow.label or arrow.is_slight else NEUTRAL
    path = f"M{_points(route.curve[:1])}C{_points(route.curve[1:])}"
    _add(group, "path", d=path, fill="none", stroke="transparent", stroke_width=14)  # to click on
    line = _add(group, "path", d=path, fill="none", stroke=colour, stroke_width=1.2)
    _add(group, "polygon", points=_points(_arrowhead(route.curve[-1], route.tip)), fill=colour)
    if arrow.is_slight:
        line.attrib |= {"stroke-dasharray": "2 3", "stroke-opacity": "0.5"}
    if arrow.label:
        line.attrib |= {"stroke-width": "1.8", "stroke-dasharray": "4 2.5"}
        x, y = route.label
        _add(group, "text", arrow.label, x=x, y=y + 3, font_size=DETAIL_SIZE, text_anchor="middle")


def _arrowhead(base: Point, tip: Point) -> list[Point]:
    scale = 3 / (math.dist(base, tip) or 1)
    x, y = (tip[1] - base[1]) * scale, (base[0] - tip[0]) * scale
    return [tip, (base[0] + x, base[1] + y), (base[0] - x, base[1] - y)]


def _points(points: list[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
