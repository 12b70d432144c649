"""Programs, kernels and graphs as HTML without scripts, for notebooks in which no widget runs."""

import itertools
from collections.abc import Callable, Mapping
from html import escape

from fusescope.build import Build
from fusescope.errors import FusescopeError
from fusescope.ir.graph import Graph
from fusescope.plan import Launch
from fusescope.views import diagram, wording
from fusescope.views.code import NO_SOURCE, folds
from fusescope.views.colours import colours
from fusescope.views.drawing import KERNELS, colours_of, drawings
from fusescope.views.highlight import highlighted
from fusescope.views.layout import lay_out
from fusescope.views.svg import FONT, svg

KERNELS_SHOWN = 8
LINES_SHOWN = 1000
"""The HTML is saved in the notebook, so no further kernel is added past this."""

# Styles are inline, because static viewers drop style sheets.
_INKS = {
    "comment": "opacity:.6",
    "keyword": "color:#9a5be0",
    "type": "color:#2f83d8",
    "number": "color:#c96d1c",
    "string": "color:#1d9a60",
    "function": "font-weight:600",
}
_BLOCK = f"font:11.5px/16px {FONT};white-space:pre-wrap"
_PANE = "max-height:560px;overflow:auto"


def program_html(build: Build) -> str:
    """The fused graph beside the kernels."""
    return program_with(build, _or_why_not(lambda: drawings(build, [(KERNELS, 0, -1)])[0]["svg"]))


def program_with(build: Build, picture: str) -> str:
    plan, palette = build.plan, colours_of(build)
    moved = wording.size(sum(launch.bytes for launch in plan.launches))
    lines = itertools.accumulate((each.source or "").count("\n") for each in plan.launches)
    shown = min(KERNELS_SHOWN, 1 + sum(total < LINES_SHOWN for total in lines))
    kernels = [
        f"<details{' open' * (k == 0)}><summary>{_headline(launch)}</summary>"
        f"{_code(launch, palette)}</details>"
        for k, launch in enumerate(plan.launches[:shown])
    ]
    if (more := len(plan.launches) - shown) > 0:
        kernels.append(f"<p>…and {more:,} more in <code>.kernels</code>.</p>")
    return (
        f"<div><p><strong>{escape(plan.name)}</strong>: "
        f"{wording.counted(len(plan.launches), 'kernel')} for {escape(plan.target.name)}, "
        f'{moved} moved (counted)</p><div style="display:flex;gap:16px;font-size:12px">'
        f'<div style="flex:none;max-width:42%;{_PANE}">{picture}</div>'
        f'<div style="flex:1;min-width:0;{_PANE}">{"".join(kernels)}</div></div></div>'
    )


def kernel_html(launch: Launch) -> str:
    return f"<div><p>{_headline(launch)}</p>{_code(launch, {})}</div>"


def graph_html(graph: Graph) -> str:
    ops = diagram.of_graph(graph, colours(graph))
    picture = _or_why_not(lambda: svg(ops, lay_out([ops])[0]))
    count = len(diagram.drawn(graph))
    part = f", of which the first {diagram.PAGE} are drawn" * (count > diagram.PAGE)
    return (
        f"<div><p><strong>{escape(graph.name)}</strong>: {wording.counted(count, 'node')}{part}</p>"
        f'<div style="{_PANE}">{picture}</div></div>'
    )


def _or_why_not(draw: Callable[[], str]) -> str:
    try:
        return draw()
    except FusescopeError as error:
        return f"<p>{escape(str(error))}</p>"


def _headline(launch: Launch) -> str:
    geometry = f", grid {launch.grid}, block {launch.block}" * (launch.source is not None)
    about = f"{wording.kind_of(launch)}{geometry}, {wording.size(launch.bytes)} moved"
    return f"<strong>{escape(launch.name)}</strong>: {escape(about)}"


def _code(launch: Launch, palette: Mapping[str, str]) -> str:
    """Each line has its op's colour, and its step as a tooltip."""
    steps = {line: step for step in launch.steps for line in step.lines}
    parts = []
    for number, line in enumerate(highlighted(launch.source or NO_SOURCE, "cuda"), 1):
        step = steps.get(number)
        colour = palette.get(step.node, "transparent") if step and step.node else "transparent"
        title = escape(f"{step.title}: {step.why}") if step else ""
        style = f"padding-left:6px;border-left:3px solid {colour}"
        parts.append(f'<div style="{style}" title="{title}">{line or " "}</div>')
    for fold in folds(launch):
        parts[fold["first"] - 1] = (
            f"<details><summary>{escape(fold['title'])}</summary>{parts[fold['first'] - 1]}"
        )
        parts[fold["last"] - 1] += "</details>"
    text = "".join(parts)
    for name, ink in _INKS.items():
        text = text.replace(f'<span class="fs-{name}">', f'<span style="{ink}">')
    return f'<div style="{_BLOCK}">{text}</div>'
