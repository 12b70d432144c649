"""Linear quantisation: real = (integer - zero point) * scale."""

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.composites import contractions, convolution, movement
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.frontends.onnx.rules.windows import convolve
from fusescope.frontends.onnx.tensors import dtype_of
from fusescope.ir.dtypes import FLOAT32, INT32, DType, is_integer
from fusescope.ir.graph import Node
from fusescope.ir.sizes import are_equal


def _spread(op: Op, values: Node, x: Node, axis: int) -> Node:
    """Scales or zero points, which are one for all, one along an axis, or one for each block."""
    if block := op["block_size"]:
        repeated = movement.repeat(op.builder, values, axis, block)
        return movement.slice_axis(op.builder, repeated, axis, slice(x.shape[axis]))
    if are_equal(values.size, 1):
        return op.builder.reshape(values, ())
    if len(values.shape) > 1:
        return values
    return op.builder.reshape(values, op.positions(x.shape, axis).shape)


def _centred(op: Op, x: Node, zero: Node | None, axis: int) -> Node:
    wide = op.builder.cast(x, INT32)
    return wide if zero is None else op.apply("sub", wide, _spread(op, zero, x, axis))


def _saturated(op: Op, steps: Node, zero: Node | None, dtype: DType) -> Node:
    if not is_integer(dtype):
        raise UnsupportedError(f"Quantising to {dtype.name} is not supported. Use integers.")
    whole = op.apply("rint", op.builder.cast(steps, FLOAT32))
    whole = whole if zero is None else op.apply("add", whole, zero)
    limits = np.iinfo(dtype)
    return op.builder.cast(op.apply("fmin", op.apply("fmax", whole, limits.min), limits.max), dtype)


def _quantise(op: Op, x: Node, scale: Node, zero: Node | None = None) -> Node:
    axis = op["axis"] or 0
    dtype = zero.dtype if zero else dtype_of(op["output_dtype"]) if op["output_dtype"] else None
    precision = dtype_of(op["precision"]) if op["precision"] else scale.dtype
    steps = op.apply("div", op.builder.cast(x, precision), _spread(op, scale, x, axis))
    return _saturated(op, steps, zero and _spread(op, zero, x, axis), dtype or np.dtype(np.uint8))


def _dequantise(op: Op, x: Node, scale: Node, zero: Node | None = None) -> Node:
    axis = op["axis"] or 0
    steps = op.builder.cast(_centred(op, x, zero, axis), FLOAT32)
    dtype = dtype_of(op["output_dtype"]) if op["output_dtype"] else scale.dtype
    return op.builder.cast(op.apply("mul", steps, _spread(op, scale, x, axis)), dtype)


def _integer_matmul(
    op: Op, a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None
) -> Node:
    return contractions.matmul(op.builder, _centred(op, a, a_zero, -2), _centred(op, b, b_zero, -1))


def _integer_convolution(
    op: Op, x: Node, weight: Node, x_zero: Node | None = None, weight_zero: Node | None = None
) -> Node:
    return convolve(op, _centred(op, x, x_zero, 1), _centred(op, weight, weight_zero, 0))


def _requantised(op: Op, total: Node, first: Node, second: Node, scale: Node, zero: Node) -> Node:
    factor = op.apply("div", op.apply("mul", op.builder.cast(first, FLOAT32), second), scale)
    return _saturated(op, op.apply("mul", factor, total), zero, zero.dtype)


def _quantised_matmul(op: Op, *operands: Node) -> Node:
    a, a_scale, a_zero, b, b_scale, b_zero, *output = operands
    total = _integer_matmul(op, a, b, a_zero, b_zero)
    scale, zero = (_spread(op, each, total, -2) for each in output)
    first, second = _spread(op, a_scale, a, -2), _spread(op, b_scale, b, -1)
    return _requantised(op, total, first, second, scale, zero)


def _quantised_convolution(op: Op, *operands: Node) -> Node:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, *bias = operands
    total = _integer_convolution(op, x, weight, x_zero, weight_zero)
    for each in filter(None, bias):
        total = op.apply("add", total, convolution.per_channel(op.builder, each, total))
    return _requantised(op, total, x_scale, _spread(op, weight_scale, total, 1), scale, zero)


RULES: dict[str, Rule] = {
    "ConvInteger": _integer_convolution,
    "DequantizeLinear": _dequantise,
    "MatMulInteger": _integer_matmul,
    "QLinearConv": _quantised_convolution,
    "QLinearMatMul": _quantised_matmul,
    "QuantizeLinear": _quantise,
}
