"""Programs, kernels and graphs as HTML without scripts, for notebooks in which no widget runs.

It must read well after a sanitiser, as in an untrusted notebook. Those strip `<svg>` and some
styles, so a drawing is an `<img>` and code is in `<pre>`.
"""

import base64
import itertools
from collections.abc import Callable, Iterable, Mapping
from html import escape
from typing import Any

from fusescope.build import Build
from fusescope.errors import FusescopeError
from fusescope.ir.graph import Graph
from fusescope.plan import Launch
from fusescope.plan.titles import title_of
from fusescope.views import diagram, saving, sizes, wording
from fusescope.views.code import folds, source_lines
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
_BLOCK = f"margin:0;font:11.5px/16px {FONT};white-space:pre-wrap;word-break:normal"
_PANE = "max-height:560px;overflow:auto"
_PAPER = "background-color:#fff;border-radius:6px;max-width:none"  # an image has no theme


def program_html(build: Build) -> str:
    """The fused graph beside the kernels, or above them in a narrow notebook."""
    return _program(build, _picture(lambda: drawings(build, [(KERNELS, 0, -1)])[0]["svg"]))


def snapshot_html(
    build: Build, drawing: Mapping[str, Any], recipe: str, drafts: Iterable[tuple[str, str]]
) -> str:
    """What a notebook saves of an explorer. A draft is a kernel's name and its text."""
    picture = _image(drawing["svg"]) if "svg" in drawing else f"<p>{escape(drawing['error'])}</p>"
    texts = [("The Python that gives this program", recipe, "python")]
    texts += [(f"Your draft of {name}, not compiled", text, "cuda") for name, text in drafts]
    listings = "".join(
        f"<details open><summary><strong>{escape(title)}</strong></summary>"
        f'<div style="{_PANE}">{_block(highlighted(text, language))}</div></details>'
        for title, text, language in texts
    )
    note = "<p><em>The explorer as it was last seen. Running the cell starts a new one.</em></p>"
    return f'{note}{_program(build, picture)}<div style="font-size:12px">{listings}</div>'


def _program(build: Build, picture: str) -> str:
    plan, graph, palette = build.plan, build.compilation.graph, colours_of(build)
    moved = wording.size(sum(launch.bytes for launch in plan.launches))
    target = escape(wording.name_of(plan.target))
    lines = itertools.accumulate((each.source or "").count("\n") for each in plan.launches)
    shown = min(KERNELS_SHOWN, 1 + sum(total < LINES_SHOWN for total in lines))
    kernels = [
        f"<details{' open' * (k == 0)}><summary>{_headline(launch, title_of(graph, launch))}"
        "</summary>"
        f"{_code(launch, palette)}</details>"
        for k, launch in enumerate(plan.launches[:shown])
    ]
    if (more := len(plan.launches) - shown) > 0:
        kernels.append(f"<p>…and {more:,} more in <code>.kernels</code>.</p>")
    return (
        f"<div><p><strong>{escape(plan.name)}</strong>: "
        f"{wording.counted(len(plan.launches), 'kernel')} for {target}, "
        f'{moved} moved (counted)</p><div style="font-size:12px">'
        f"{sizes.html(build)}{saving.html(build)}"
        f'<div style="float:left;max-width:450px;margin-right:16px;{_PANE}">{picture}</div>'
        f'<div style="min-width:400px;{_PANE}">{"".join(kernels)}</div>'
        '<div style="clear:both;height:8px"></div></div></div>'
    )


def kernel_html(launch: Launch) -> str:
    return f"<div><p>{_headline(launch)}</p>{_code(launch, {})}</div>"


def graph_html(graph: Graph) -> str:
    ops = diagram.of_graph(graph, colours(graph))
    picture = _picture(lambda: svg(ops, lay_out([ops])[0]))
    count = len(diagram.drawn(graph))
    part = f", of which the first {diagram.PAGE} are drawn" * (count > diagram.PAGE)
    return (
        f"<div><p><strong>{escape(graph.name)}</strong>: {wording.counted(count, 'node')}{part}</p>"
        f'<div style="{_PANE}">{picture}</div></div>'
    )


def _picture(draw: Callable[[], str]) -> str:
    try:
        return _image(draw())
    except FusescopeError as error:
        return f"<p>{escape(str(error))}</p>"


def _image(drawing: str) -> str:
    data = base64.b64encode(drawing.encode(errors="replace")).decode()
    return f'<img alt="The graph" style="{_PAPER}" src="data:image/svg+xml;base64,{data}"/>'


def _headline(launch: Launch, title: str = "") -> str:
    geometry = f", grid {launch.grid}, block {launch.block}" * (launch.source is not None)
    about = f"{wording.kind_of(launch)}{geometry}, {wording.size(launch.bytes)} moved"
    about = f"{title}, {about}" if title else about
    return f"<strong>{escape(launch.name)}</strong>{' (edited)' * launch.edited}: {escape(about)}"


def _code(launch: Launch, palette: Mapping[str, str]) -> str:
    """Each line has its op's colour, and its step as a tooltip."""
    steps = {line: step for step in launch.steps for line in step.lines}
    lines = []
    for number, line in enumerate(source_lines(launch), 1):
        step = steps.get(number)
        colour = palette.get(step.node, "transparent") if step and step.node else "transparent"
        title = escape(f"{step.title}: {step.why}") if step else ""
        style = f"padding-left:6px;border-left:3px solid {colour}"
        lines.append(f'<span style="{style}" title="{title}">{line}</span>')
    parts, done = [], 0
    for fold in folds(launch):
        summary = f"<summary>{escape(fold['title'])}</summary>"
        inside = _block(lines[fold["first"] - 1 : fold["last"]])
        parts += [_block(lines[done : fold["first"] - 1]), f"<details>{summary}{inside}</details>"]
        done = fold["last"]
    return "".join([*parts, _block(lines[done:])])


def _block(lines: Iterable[str]) -> str:
    text = "\n".join(lines)
    for name, ink in _INKS.items():
        text = text.replace(f'<span class="fs-{name}">', f'<span style="{ink}">')
    return text and f'<pre style="{_BLOCK}">{text}</pre>'
