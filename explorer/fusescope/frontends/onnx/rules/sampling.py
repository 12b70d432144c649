"""Grid sampling, and resizing one axis at a time, with a table of where the samples lie."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fusescope.errors import ShapeError, SizeNeededError, UnsupportedError
from fusescope.frontends.composites import grids, movement, resizing, tables
from fusescope.frontends.composites.tables import Table
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.ir.dtypes import Array, is_float
from fusescope.ir.graph import Node
from fusescope.ir.sizes import divides, is_dynamic, same

MOST_REPEATS = 1024


@dataclass(frozen=True)
class Axis:
    """`elements` become `samples`. `start` and `end` bound the region of interest, from 0 to 1."""

    elements: int
    samples: int
    scale: float
    start: float = 0.0
    end: float = 1.0


def _half_pixel(i: Array, axis: Axis) -> Array:
    return (i + 0.5) / axis.scale - 0.5


def _symmetric(i: Array, axis: Axis) -> Array:
    return (axis.elements - axis.samples / axis.scale) / 2 + _half_pixel(i, axis)


def _cropped(i: Array, axis: Axis) -> Array:
    span = (axis.end - axis.start) * (axis.elements - 1)
    offsets = i * span / (axis.samples - 1) if axis.samples > 1 else i + span / 2
    return offsets + axis.start * (axis.elements - 1)


POSITIONS: dict[str, Callable[[Array, Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, axis: np.where(
        0 * i + axis.samples > 1, _half_pixel(i, axis), i
    ),
    "align_corners": lambda i, axis: (
        i * (axis.elements - 1) / np.maximum(0 * i + axis.samples - 1, 1)
    ),
    "asymmetric": lambda i, axis: i / axis.scale,
    "tf_half_pixel_for_nn": lambda i, axis: (i + 0.5) / axis.scale,
    "tf_crop_and_resize": _cropped,
}

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _taps(op: Op, positions: Table, axis: Axis, radius: int) -> tuple[Table, Table]:
    """The elements around each sample and their weights. Antialiasing stretches the filter."""
    shrink = min(axis.scale, 1.0) if op["antialias"] else 1.0
    reach = math.ceil(radius / shrink)
    elements = np.floor(positions).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(elements - positions[:, None]) * shrink
    weights = np.maximum(1 - distance, 0) if radius == 1 else _cubic(distance, op["cubic_coeff_a"])
    if op["exclude_outside"]:
        weights = np.where((elements >= 0) & (elements < axis.elements), weights, 0)
    totals = weights.sum(axis=1, keepdims=True)
    return elements, weights / np.where(totals == 0, 1, totals)


def _rounding(op: Op, axis: Axis) -> Callable[[Array], Array]:
    default = op["nearest_mode"] or ("floor" if axis.scale >= 1 else "ceil")
    return op.choose("nearest_mode", ROUNDINGS, default)


def _repeats(op: Op, axis: Axis, place: Callable[[Array, Axis], Array], radius: int) -> int:
    """How often each element of an axis of a run-time size is repeated, if that is all that happens
    to it, or else 0. With a whole scale the pattern has a period, so three elements show it."""
    if is_dynamic(axis.scale) or axis.scale % 1 or not 1 <= axis.scale <= MOST_REPEATS:
        return 0
    count = int(axis.scale)
    positions = place(np.arange(3.0 * count), replace(axis, elements=3, samples=3 * count))
    if count > 1 and (radius or place in (_cropped, POSITIONS["align_corners"])):
        return 0
    chosen = positions if count == 1 else _rounding(op, axis)(positions)
    return count * np.array_equal(chosen, np.arange(3).repeat(count))


def _resample(op: Op, x: Node, axes: dict[int, Axis]) -> Node:
    """Before opset 11 there are no settings: samples lie as "asymmetric" puts them."""
    builder, result = op.builder, x
    radius = op.choose("mode", {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2})
    place = op.choose("coordinate_transformation_mode", POSITIONS, "asymmetric")
    if radius and not is_float(x.dtype):
        raise UnsupportedError(f"{x.dtype.name} cannot be interpolated. Cast it to a float first.")
    outside = []
    for number, axis in axes.items():
        if same(axis.samples, 0):
            result = movement.slice_axis(builder, result, number, slice(0))
            continue
        is_open = is_dynamic(axis.elements, axis.samples)
        if is_open and (count := _repeats(op, axis, place, radius)):
            result = movement.repeat(builder, result, number, count) if count > 1 else result
            continue
        positions = place(
            resizing.samples(axis.samples, np.float64, builder, [axis.elements]), axis
        )
        if not is_open and axis.scale == 1 and np.array_equal(positions, np.arange(axis.elements)):
            continue
        if radius:
            result = resizing.blend(builder, result, number, *_taps(op, positions, axis, radius))
        else:
            nearest = _rounding(op, axis)(positions).astype(np.int64)
            result = resizing.pick(builder, result, number, nearest)
        if place is _cropped:
            beyond = (positions < 0) | (positions > axis.elements - 1)
            if is_open or beyond.any():
                outside.append(beyond.reshape(axis.samples, *[1] * (len(x.shape) - number - 1)))
    for beyond in outside:
        result = op.where(tables.as_node(builder, ~beyond), result, op["extrapolation_value"])
    return builder.cast(result, x.dtype)


def _scaled(size: int, factor: float) -> int:
    """A float32 factor times a size is exact in float64."""
    if is_dynamic(factor):
        raise SizeNeededError(
            f"The size of its result depends on how the scale `{factor}` is rounded at run time."
        )
    top, bottom = factor.as_integer_ratio()
    return size * top // bottom if is_dynamic(size) else int(size * factor)


def _factor(size: int, samples: int) -> float:
    if not is_dynamic(size):
        return samples / max(size, 1)
    is_whole = divides(size, samples) and not is_dynamic(samples // size)
    return samples // size if is_whole else samples / size


def _resize(
    op: Op, x: Node, roi: Node | None = None, scales: Node | None = None, sizes: Node | None = None
) -> Node:
    if op.version < 11:
        roi, scales = None, roi
    numbers = movement.distinct_axes(op["axes"] or range(len(x.shape)), len(x.shape))
    elements = [x.shape[number] for number in numbers]
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if [each.size for each in given] != [len(numbers)]:
        raise ShapeError(f"It needs either a scale or a size for each of {len(numbers)} axes.")
    values = op.numbers(given[0])
    if not all(0 <= value < math.inf for value in values):
        raise ShapeError(f"An array cannot be resized by or to {values}.")
    if given[0] is scales:
        factors, samples = values, [*map(_scaled, elements, values)]
    else:
        factors = [*map(_factor, elements, values)]
        samples = values
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if common := op.choose("keep_aspect_ratio_policy", policies, "stretch"):
            factors = [common(factors)] * len(elements)
            samples = [int(n * factors[0] + 0.5) for n in elements]
    crops = roi is not None and op["coordinate_transformation_mode"] == "tf_crop_and_resize"
    bounds = op.numbers(roi) if roi and crops else []
    axes = {
        number: Axis(elements[k], samples[k], factors[k], *bounds[k :: len(numbers)])
        for k, number in enumerate(numbers)
    }
    return _resample(op, x, axes)


def _grid_sample(op: Op, x: Node, grid: Node) -> Node:
    how = grids.Sampling(op["mode"], op["padding_mode"], bool(op["align_corners"]))
    return grids.grid_sample(op.builder, x, grid, how)


RULES: dict[str, Rule] = {"GridSample": _grid_sample, "Resize": _resize, "Upsample": _resize}
