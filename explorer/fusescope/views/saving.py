"""Says what a forward pass saves for its gradient, and what the gradient computes again."""

from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any

from fusescope.build import Build
from fusescope.frontends.gradients import Kept
from fusescope.views import wording
from fusescope.views.diagram import Diagram

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 200


def kept_by_name(build: Build) -> dict[str, Kept]:
    """Those that are nodes of this build. In a forward pass, only the saved ones are marked."""
    kept = build.split.kept if build.split else ()
    return {each.node: each for each in kept if each.saved or build.forward}


def word_for(kept: Kept) -> str:
    return "saved" if kept.saved else "recomputed"


def table(build: Build) -> "pd.DataFrame | None":
    import pandas as pd

    if build.split is None:
        return None
    return pd.DataFrame(build.split.kept, columns=Kept._fields).astype(
        {"saved": bool, "bytes": "int64"}
    )


def summary(build: Build) -> str:
    """`The forward pass saves 3 values, 4.2 MB, of which 16 kB are...`"""
    assert build.split is not None
    split, forward = build.split, build.split.forward
    saved = [each for each in split.kept if each.saved]
    pairs = zip(saved, split.saved, strict=True)
    new = sum(each.bytes for each, k in pairs if split.own <= k < len(forward.outputs))
    return (
        f"The forward pass saves {wording.counted(len(saved), 'value')} for the gradient: "
        f"{wording.size(sum(each.bytes for each in saved))}, with {wording.size(new)} of new "
        f"memory. The gradient recomputes {len(split.kept) - len(saved):,}."
    )


def _listed(build: Build) -> list[Kept]:
    kept = build.split.kept if build.split else ()
    return sorted(kept, key=lambda each: not each.saved)[:MOST_ROWS]


def html(build: Build) -> str:
    """For a notebook. It is open in the gradient's program."""
    if build.split is None:
        return ""
    cells = ((x.node, word_for(x), wording.size(x.bytes), x.reason) for x in _listed(build))
    left = '<td style="text-align:left">{}</td>'
    rows = "".join(f"<tr>{''.join(left.format(escape(x)) for x in row)}</tr>" for row in cells)
    more = "<p><code>.saved</code> lists the rest.</p>" * (len(build.split.kept) > MOST_ROWS)
    return (
        f"<details{' open' * bool(build.forward)}><summary>{escape(summary(build))}</summary>"
        f'<div style="max-height:280px;overflow:auto"><table>{rows}</table></div>{more}</details>'
    )


def listing_rows(build: Build) -> list[tuple[None, str]]:
    """Comments for the end of the source pane."""
    if build.split is None:
        return []
    saved = (each for each in _listed(build) if each.saved)
    lines = [summary(build), *(f"{x.node}, {wording.size(x.bytes)}: {x.reason}" for x in saved)]
    return [(None, ""), *((None, f'<span class="fs-comment"># {escape(x)}</span>') for x in lines)]


def captioned(diagram: Diagram, kept: dict[str, Kept]) -> Diagram:
    boxes = [
        replace(box, detail=f"{box.detail.removesuffix(' output')} {word_for(kept[box.node])}")
        if box.node in kept
        else box
        for box in diagram.boxes
    ]
    return replace(diagram, boxes=boxes)


def with_reasons(view: dict[str, Any], kept: dict[str, Kept]) -> dict[str, Any]:
    """A kernel's view, in which the steps of these nodes say why."""
    for step in view["steps"]:
        if each := kept.get(step["node"]):
            step["why"] += f" {each.node} is {word_for(each)} for the gradient. {each.reason}"
    return view
