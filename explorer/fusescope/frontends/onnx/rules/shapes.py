"""Ops that make arrays from shapes, or move values about."""

import itertools
import math

import numpy as np

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import movement
from fusescope.frontends.models import formulas
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.frontends.onnx.tensors import dtype_of
from fusescope.ir.dtypes import FLOAT32, INT64, accumulator_of, describe, is_float
from fusescope.ir.graph import Node
from fusescope.ir.shapes import broadcast_shapes
from fusescope.ir.sizes import is_dynamic, maximum, same

_CONSTANTS = {
    "value": None,
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


def _constant(op: Op) -> Node:
    if len(op.attributes) != 1 or not op.attributes.keys() <= _CONSTANTS.keys():
        raise UnsupportedError("It holds no dense numbers. Export the model without it.")
    [(name, value)] = op.attributes.items()
    return op.builder.constant(value, _CONSTANTS[name])


def _constant_of_shape(op: Op, shape: Node) -> Node:
    value = np.float32(0) if op["value"] is None else op["value"].reshape(())
    return op.builder.full(op.numbers(shape), value, value.dtype)


def _range(op: Op, start: Node, limit: Node, delta: Node) -> Node:
    first, last, step = map(op.number, (start, limit, delta))
    if step == 0 or not all(is_dynamic(x) or math.isfinite(x) for x in (first, last, step)):
        raise ShapeError(f"There is no range from {first} to {last} in steps of {step}.")
    dtype = accumulator_of(start.dtype)
    if is_dynamic(first, last, step):
        count = formulas.range_length(first, last, step)
    elif is_float(dtype):
        count = math.ceil((dtype.type(last) - dtype.type(first)) / dtype.type(step))
    else:
        count = -((first - last) // step)
    values = op.builder.iota(maximum(count, 0), dtype)
    values = values if same(step, 1) else op.apply("mul", values, step)
    values = values if same(first, 0) else op.apply("add", values, first)
    return op.builder.cast(values, start.dtype)


def _nonzero(op: Op, x: Node) -> Node:
    """Exporters for opset 9, which has no Range, spell one as the nonzeros of an array of ones."""
    if op.lowering.depends_on_inputs(x):
        raise UnsupportedError("Its size depends on an input's values. Use Where with a mask.")
    source = x
    while source.op in ("broadcast", "cast", "reshape") and source.inputs:
        source = op.builder.nodes[source.inputs[0]]
    if len(x.shape) == 1 and is_dynamic(x.size) and source.is_literal and op.number(source) == 1:
        return op.builder.reshape(op.builder.iota(x.size), [1, x.size])
    return op.builder.constant(np.argwhere(op.lowering.value(x)).T.copy(), INT64)


def _diagonals(op: Op, x: Node) -> Node:
    """Column minus row, for the last two axes."""
    return op.apply("sub", op.positions(x.shape, -1), op.positions(x.shape, -2))


def _eye(op: Op, x: Node) -> Node:
    dtype = x.dtype if op["dtype"] is None else dtype_of(op["dtype"])
    return op.builder.cast(op.apply("eq", _diagonals(op, x), op["k"]), dtype)


def _triangle(op: Op, x: Node, k: Node | None = None) -> Node:
    offset = 0 if k is None else op.builder.reshape(k, ())
    return op.where(op.apply("ge" if op["upper"] else "le", _diagonals(op, x), offset), x, 0)


def _reshape(op: Op, x: Node, shape: Node) -> Node:
    sizes = op.numbers(shape)
    return op.builder.reshape(
        x, sizes if op["allowzero"] else formulas.copying_zeros(sizes, x.shape)
    )


def flatten(op: Op, x: Node) -> Node:
    axis = op["axis"] if op["axis"] == len(x.shape) else op.axis(x)
    return op.builder.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def _squeeze(op: Op, x: Node, axes: Node | None = None) -> Node:
    named = op.setting("axes", axes)
    if named is None:
        named = [axis for axis, size in enumerate(x.shape) if size == 1]
    return movement.squeeze(op.builder, x, named)


def _unsqueeze(op: Op, x: Node, axes: Node | None = None) -> Node:
    return movement.expand_dims(op.builder, x, op.setting("axes", axes))


def _expand(op: Op, x: Node, shape: Node) -> Node:
    return op.builder.broadcast(x, broadcast_shapes("Expand", [x.shape, tuple(op.numbers(shape))]))


def _split(op: Op, x: Node, split: Node | None = None) -> list[Node]:
    size, sizes = x.shape[op.axis(x)], op.setting("split", split)
    if not sizes:
        each = (size + (op.outputs - 1) * (op.version >= 18)) // op.outputs
        sizes = [each] * op.outputs
        if op.version >= 18:
            sizes[-1] = size - each * (op.outputs - 1)
    if sum(sizes) != size or any(n < 0 for n in sizes) or len(sizes) != op.outputs:
        raise ShapeError(
            f"Axis {op['axis']} of {describe(x.shape, x.dtype)} does not split into "
            f"{op.outputs} parts of the sizes {sizes}."
        )
    return movement.split(op.builder, x, op["axis"], list(itertools.accumulate(sizes))[:-1])


def _slice(
    op: Op,
    x: Node,
    starts: Node | None = None,
    ends: Node | None = None,
    axes: Node | None = None,
    steps: Node | None = None,
) -> Node:
    firsts = op.setting("starts", starts)
    named = movement.distinct_axes(op.setting("axes", axes) or range(len(firsts)), len(x.shape))
    strides = op.setting("steps", steps) or [1] * len(firsts)
    slices = [slice(None)] * len(x.shape)
    for axis, first, end, step in zip(
        named, firsts, op.setting("ends", ends), strides, strict=True
    ):
        # Unlike Python, ONNX moves a start that lies before the array onto its first element.
        if step < 0 and first < -1:
            first = maximum(first, -x.shape[axis])
        slices[axis] = slice(first, end, step)
    return op.builder.slice(x, slices)


def _pad(
    op: Op, x: Node, pads: Node | None = None, value: Node | None = None, axes: Node | None = None
) -> Node:
    builder, rank, amounts = op.builder, len(x.shape), op.setting("pads", pads)
    named = movement.distinct_axes(op.numbers(axes) if axes else range(rank), rank)
    if len(amounts) != 2 * len(named):
        raise ShapeError(f"The pads {amounts} are not a start and an end for {len(named)} axes.")
    pairs = {axis: (amounts[k], amounts[k + len(named)]) for k, axis in enumerate(named)}
    widths = [pairs.get(axis, (0, 0)) for axis in range(rank)]
    crops = [slice(maximum(-before, 0), None if after >= 0 else after) for before, after in widths]
    grown = [(maximum(before, 0), maximum(after, 0)) for before, after in widths]
    if op["mode"] != "constant":
        return movement.pad_from_inside(builder, builder.slice(x, crops), grown, op["mode"])
    fill = value if value and value.size else builder.constant(op["value"] or 0, x.dtype)
    return builder.slice(builder.pad(x, grown, fill), crops)


def _tile(op: Op, x: Node, repeats: Node) -> Node:
    if repeats.size != len(x.shape):
        raise ShapeError(f"It needs a count for each axis of {describe(x.shape, x.dtype)}.")
    return movement.tile(op.builder, x, op.numbers(repeats))


def _depth_to_space(op: Op, x: Node) -> Node:
    (batch, channels, height, width), side = x.shape, op["blocksize"]
    depth = channels // side**2
    forms = {
        "DCR": ([side, side, depth], [0, 3, 4, 1, 5, 2]),
        "CRD": ([depth, side, side], [0, 1, 4, 2, 5, 3]),
    }
    split, order = op.choose("mode", forms, "DCR")
    blocks = op.builder.transpose(op.builder.reshape(x, [batch, *split, height, width]), order)
    return op.builder.reshape(blocks, [batch, depth, height * side, width * side])


def _space_to_depth(op: Op, x: Node) -> Node:
    (batch, channels, height, width), side = x.shape, op["blocksize"]
    rows, columns = height // side, width // side
    order = op.choose("mode", {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]}, "DCR")
    blocks = op.builder.reshape(x, [batch, channels, rows, side, columns, side])
    moved = op.builder.transpose(blocks, order)
    return op.builder.reshape(moved, [batch, channels * side**2, rows, columns])


RULES: dict[str, Rule] = {
    "Concat": lambda op, *parts: op.builder.concat(parts, op["axis"]),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "EyeLike": _eye,
    "Flatten": flatten,
    "Identity": lambda op, x: x,
    "NonZero": _nonzero,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda op, x: op.lowering.numbers(x.shape[op["start"] : op["end"]], INT64),
    "Size": lambda op, x: op.builder.constant(x.size, INT64),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda op, x: op.builder.transpose(x, op["perm"] or range(len(x.shape))[::-1]),
    "Trilu": _triangle,
    "Unsqueeze": _unsqueeze,
}
