"""A program's run-time sizes as plain data: their values, its guards and its kernels' variants."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, cast

from fusescope.build import Build
from fusescope.codegen.variants import NARROW
from fusescope.errors import FusescopeError
from fusescope.frontends.base import Spec
from fusescope.frontends.dynamic import SizedCapture
from fusescope.frontends.gradients import Gradient
from fusescope.ir.sizes import SizeGuard
from fusescope.plan.general import GeneralPlan, Variant, chosen
from fusescope.views import wording

PURPOSES = {
    "only": "It serves every size that passes the program's guards.",
    "first": "It is for sizes like the example's, and is the one that a schedule sets.",
    "general": "It is for sizes that the first does not fit, and assumes no alignment or length.",
    "wide": "It is for arrays so large that an offset needs 64 bits.",
}
MOST_GUARDS_IN_A_LINE = 6


def example_of(build: Build) -> Build:
    """The build at the sizes that it was compiled for."""
    return build.original or build


def guards_of(build: Build) -> Sequence[SizeGuard]:
    general = build.compilation.general
    return general.guards if isinstance(general, GeneralPlan) else ()


def written(sizes: Mapping[str, int]) -> str:
    """`batch=8, length=128`"""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def place_of(guard: SizeGuard) -> str:
    return " ".join(guard.place.split()) or "the compiler relies on it"


def inputs_of(build: Build) -> list[str]:
    graph = build.compilation.named_passes[-1].graph
    return [f"{name}: {wording.type_of(graph[name])}" for name in graph.inputs]


def sizes_view(build: Build) -> dict[str, Any] | None:
    """None for a program whose shapes are fixed."""
    if not isinstance(capture := build.capture, SizedCapture):
        return None
    example = example_of(build)
    return {
        "named": [
            {
                "name": name,
                "value": size,
                "example": example.compilation.sizes[name],
                "axes": [
                    f"{array}.shape[{axis}]"
                    for array, names in capture.axes.items()
                    for axis in names
                    if names[axis] == name
                ],
            }
            for name, size in capture.sizes.items()
        ],
        "is_example": capture.sizes == example.compilation.sizes,
        "drawn": wording.some(_without_data(build), 2),
        "guards": [_condition(guard, capture.sizes) for guard in guards_of(build)],
        "left_out": len(_variants(build)) - len(build.plan.launches),
    }


def variants_by_kernel(build: Build) -> dict[str, dict[str, Any]]:
    """For each launch, the name of the variant that these sizes take, and how many it has."""
    sizes, found = build.compilation.sizes, {}
    for each in _variants(build):
        name = _names(each)[_position(each, sizes)]
        found[each[0].launch.name] = {"name": name, "count": len(each), "purpose": PURPOSES[name]}
    return found


def variants_view(build: Build, kernel: str) -> dict[str, Any]:
    """A call takes the first whose conditions hold."""
    sizes = build.compilation.sizes
    variants = next((each for each in _variants(build) if each[0].launch.name == kernel), ())
    rows = [
        {
            "name": name,
            "purpose": PURPOSES[name],
            "conditions": [_condition(guard, sizes) for guard in guards],
            "grid": None if launch.source is None else _grid(launch.grid),
            "is_taken": k == _position(variants, sizes),
        }
        for k, (name, (launch, guards)) in enumerate(zip(_names(variants), variants, strict=True))
    ]
    return {"rows": rows}


def html(build: Build) -> str:
    """For a notebook."""
    if not (sizes := build.compilation.sizes):
        return ""
    guards = [f"<code>{escape(repr(x))}</code> ({escape(place_of(x))})" for x in guards_of(build)]
    served = f"sizes with {wording.some(guards, MOST_GUARDS_IN_A_LINE)}" if guards else "all sizes"
    return (
        f"<p><code>{escape(wording.some(inputs_of(build)))}</code>. Grids and bytes are at "
        f"<code>{escape(written(sizes))}</code>. This compile serves {served}.</p>"
    )


def _without_data(build: Build) -> list[str]:
    """A gradient's saved values come from its forward pass, so that pass's inputs count."""
    try:
        whole = cast(Gradient, build.capture).whole(build.call) if build.forward else None
        capture = whole or build.capture
        given = zip(capture.graph.inputs, capture.inputs(build.call), strict=True)
    except FusescopeError:  # the model has changed since, as a check will say
        return []
    return [name for name, x in given if isinstance(x, Spec) and 0 not in x.shape]


def _variants(build: Build) -> Sequence[Sequence[Variant]]:
    general = build.compilation.general
    return general.variants if isinstance(general, GeneralPlan) else ()


def _position(variants: Sequence[Variant], sizes: Mapping[str, int]) -> int:
    taken = chosen(variants, sizes)
    return next(k for k, each in enumerate(variants) if each is taken)


def _names(variants: Sequence[Variant]) -> list[str]:
    if len(variants) < 2:
        return ["only"] * len(variants)
    ends_wide = any(guard.place == NARROW for guard in variants[-2].guards)
    return ["first", *["general"] * (len(variants) - 2), "wide" if ends_wide else "general"]


def _condition(guard: SizeGuard, sizes: Mapping[str, int]) -> dict[str, Any]:
    return {"text": repr(guard), "place": place_of(guard), "holds": guard.holds(sizes)}


def _grid(grid: Sequence[int]) -> str:
    sides = list(map(str, grid))
    while len(sides) > 1 and sides[-1] == "1":
        sides.pop()
    return ", ".join(sides)
