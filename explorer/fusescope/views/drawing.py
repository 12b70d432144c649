"""Drawings of a build's graphs, with what each box and arrow stands for."""

from collections.abc import Sequence
from typing import Any

from fusescope.build import Build
from fusescope.views import diagram
from fusescope.views.colours import colours
from fusescope.views.layers import Layers
from fusescope.views.layout import lay_out
from fusescope.views.saving import captioned, kept_by_name
from fusescope.views.svg import side_by_side, svg

KERNELS = -1
"""The stage after all the passes, in which ops are grouped."""

Sheet = tuple[int, int, int]
"""A stage (a pass's position, or KERNELS), a page, and the kernel that is open, or -1.
A kernel that is open has a drawing to itself, as page 0."""


def colours_of(build: Build) -> dict[str, str]:
    imported, *later = (each.graph for each in build.compilation.passes)
    return colours(imported, later)


def drawings(build: Build, sheets: Sequence[Sheet]) -> list[dict[str, Any]]:
    palette, compilation = colours_of(build), build.compilation
    layers = Layers(compilation) if diagram.is_large(compilation) else None

    def chosen(stage: int, page: int, opened: int) -> diagram.Diagram:
        if stage != KERNELS:
            return diagram.of_graph(compilation.named_passes[stage].graph, palette, page)
        if layers is None:
            return diagram.of_kernels(compilation, palette)
        if opened < 0:
            return diagram.of_layers(compilation, layers, page)
        return diagram.of_one_kernel(compilation, layers, palette, opened)

    kept = kept_by_name(build)
    diagrams = [captioned(chosen(*sheet), kept) for sheet in sheets]
    return [
        {
            "svg": svg(each, layout),
            "boxes": [[box.node, box.kernel] for box in each.boxes],
            "arrows": [_arrow(arrow) for arrow in each.arrows],
        }
        for each, layout in zip(diagrams, lay_out(diagrams), strict=True)
    ]


def whole_drawing(build: Build) -> str:
    """One SVG of every op in every kernel, however many there are."""
    parts = diagram.of_everything(build.compilation, colours_of(build))
    parts = [captioned(each, kept_by_name(build)) for each in parts]
    return side_by_side(list(zip(parts, lay_out(parts), strict=True)))


def _arrow(arrow: diagram.Arrow) -> dict[str, Any]:
    decision = arrow.decision._asdict() if arrow.decision else None
    return {"tail": arrow.tail, "head": arrow.head, "decision": decision}
