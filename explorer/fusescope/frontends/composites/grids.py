"""Grid sampling: interpolation at positions that are themselves data."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import movement
from fusescope.frontends.composites.arithmetic import apply, widen
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT64, INT32
from fusescope.ir.graph import Node
from fusescope.ir.sizes import same

_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
_PADDINGS = ("zeros", "border", "reflection")
_NEAR = (1.25, -2.25, 0, 1)
_FAR = (-0.75, 3.75, -6, 3)
"""The cubic filter with a = -0.75, within one pixel of the sample and within two."""


@dataclass(frozen=True)
class Sampling:
    """Ties between nearest pixels go to the even one, before any reflection, as ONNX has it.
    `nearest` is another way to round, which is applied to the reflected position."""

    mode: str
    padding_mode: str
    align_corners: bool
    nearest: Callable[[Builder, Node], Node] | None = None

    def __post_init__(self) -> None:
        for name, known in (("mode", _RADII), ("padding_mode", _PADDINGS)):
            if (given := getattr(self, name)) not in known:
                raise UnsupportedError(
                    f"{name}={given!r} is not supported. Use one of {', '.join(known)}."
                )


@dataclass(frozen=True)
class Tap:
    """One neighbour along one axis. `inside` is None where padding needs no mask."""

    index: Node
    weight: Node | None
    inside: Node | None


def _polynomial(builder: Builder, x: Node, coefficients: tuple[float, ...]) -> Node:
    result = builder.constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        result = apply(builder, "add", apply(builder, "mul", result, x), coefficient)
    return result


def _reflected(builder: Builder, how: Sampling, position: Node, size: int) -> Node:
    if how.padding_mode != "reflection" or same(size, 1):
        return position
    period = 2 * (size - how.align_corners)
    phase = apply(builder, "mod", position, period)
    mirrored = apply(builder, "sub", period - 1 + how.align_corners, phase)
    return apply(builder, "minimum", phase, mirrored)


def _tap(builder: Builder, how: Sampling, pixel: Node, weight: Node | None, size: int) -> Tap:
    pixel = _reflected(builder, how, pixel, size)
    clamped = apply(builder, "fmin", apply(builder, "fmax", pixel, 0), size - 1)
    inside = apply(builder, "eq", clamped, pixel) if how.padding_mode == "zeros" else None
    return Tap(builder.cast(clamped, INT32), weight, inside)


def _taps(builder: Builder, how: Sampling, coordinate: Node, size: int) -> list[Tap]:
    """`coordinate` runs from -1 to 1 across `size` pixels."""
    shifted = apply(builder, "add", coordinate, 1)
    stretched = apply(builder, "mul", shifted, (size - how.align_corners) / 2)
    position = stretched if how.align_corners else apply(builder, "sub", stretched, 0.5)
    radius = _RADII[how.mode]
    if radius == 0 and how.nearest:
        pixel = how.nearest(builder, _reflected(builder, how, position, size))
        return [_tap(builder, how, pixel, None, size)]
    if radius == 0:
        return [_tap(builder, how, apply(builder, "rint", position), None, size)]
    lower, taps = apply(builder, "floor", position), []
    for offset in range(1 - radius, radius + 1):
        pixel = apply(builder, "add", lower, offset) if offset else lower
        distance = apply(builder, "abs", apply(builder, "sub", position, pixel))
        if radius == 1:
            weight = apply(builder, "sub", 1, distance)
        else:
            weight = _polynomial(builder, distance, _NEAR if offset in (0, 1) else _FAR)
        taps.append(_tap(builder, how, pixel, weight, size))
    return taps


def grid_sample(builder: Builder, x: Node, grid: Node, how: Sampling) -> Node:
    """The last axis of `grid` holds a coordinate for each spatial axis of `x`, the last first."""
    space = x.shape[2:]
    if len(grid.shape) != len(x.shape) or grid.shape[:: len(space) + 1] != (x.shape[0], len(space)):
        raise ShapeError(f"A grid of shape {grid.shape} does not fit the shape {x.shape}.")
    shape = (*x.shape[:2], *grid.shape[1:-1])
    grid = builder.cast(grid, FLOAT64) if x.dtype == FLOAT64 else widen(builder, grid)
    columns = movement.unstack(builder, movement.expand_dims(builder, grid, [1]), -1)
    axes = [_taps(builder, how, *each) for each in zip(columns[::-1], space, strict=True)]
    terms = []
    for taps in itertools.product(*axes):
        term = builder.gather(x, [tap.index for tap in taps], (0, 1, *[None] * len(space)), shape)
        for tap in taps:
            if tap.inside:
                zero = builder.constant(0, term.dtype)
                term = builder.elementwise("where", tap.inside, term, zero)
            term = apply(builder, "mul", tap.weight, term) if tap.weight else term
        terms.append(term)
    total = functools.reduce(functools.partial(builder.elementwise, "add"), terms)
    return builder.cast(total, x.dtype)
