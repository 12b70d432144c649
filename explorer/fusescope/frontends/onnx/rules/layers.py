"""Matmuls, softmax and normalisations."""

import functools
from collections.abc import Callable, Sequence

from fusescope.errors import ShapeError
from fusescope.frontends.composites import arithmetic, contractions, layers, movement, statistics
from fusescope.frontends.composites.arithmetic import widen
from fusescope.frontends.composites.pooling import Windows, sum_pool
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.frontends.onnx.rules.shapes import flatten
from fusescope.frontends.onnx.tensors import dtype_of
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT64, is_float
from fusescope.ir.graph import Node
from fusescope.ir.sizes import same


def _gemm(op: Op, a: Node, b: Node, c: Node | None = None) -> Node:
    builder = op.builder
    if len(b.shape) != 2 or (op.version < 29 and len(a.shape) != 2):
        raise ShapeError(f"It multiplies matrices, not the shapes {a.shape} and {b.shape}.")
    a = movement.swap_axes(builder, a, -1, -2) if op["transA"] and len(a.shape) > 1 else a
    product = contractions.matmul(builder, a, builder.transpose(b, [1, 0]) if op["transB"] else b)
    fractional = not is_float(a.dtype) and (op["alpha"] % 1 or op["beta"] % 1)

    def scaled(x: Node, factor: float) -> Node:
        wide = builder.cast(x, FLOAT64) if fractional else widen(builder, x)
        return wide if factor == 1 else op.apply("mul", wide, factor)

    total = scaled(product, op["alpha"])
    if c is not None and op["beta"]:
        total = op.apply("add", total, builder.broadcast(scaled(c, op["beta"]), product.shape))
    return builder.cast(total, a.dtype)


def _along_axis(composite: Callable[[Builder, Node, Sequence[int]], Node]) -> Rule:
    """Before opset 13, these ops take every axis from `axis` on as one."""

    def rule(op: Op, x: Node) -> Node:
        last = op.axis(x) if op.version >= 13 else len(x.shape) - 1
        return composite(op.builder, x, range(op.axis(x), last + 1))

    return rule


def _log_softmax(builder: Builder, x: Node, axes: Sequence[int]) -> Node:
    """The largest term is 1 and stays out of the sum, so a log-probability near 0 keeps its
    digits, as ONNX requires."""
    if same(x.size, 0):
        return x
    apply, wide = functools.partial(arithmetic.apply, builder), widen(builder, x)
    shifted = apply("sub", wide, builder.reduce("max", wide, axes, True, may_be_empty=True))
    is_largest = apply("eq", shifted, 0)
    zero = builder.constant(0, wide.dtype)
    terms = builder.elementwise("where", is_largest, zero, apply("exp", shifted))
    ties = builder.reduce("sum", builder.cast(is_largest, wide.dtype), axes, keepdims=True)
    rest = apply("add", builder.reduce("sum", terms, axes, keepdims=True), apply("sub", ties, 1))
    return builder.cast(apply("sub", shifted, apply("log1p", rest)), x.dtype)


def _hardmax(op: Op, x: Node) -> Node:
    rows, axis = (x, op.axis(x)) if op.version >= 13 else (flatten(op, x), 1)
    best = op.builder.reduce("argmax", rows, [axis], keepdims=True)
    marks = op.apply("eq", best, op.positions(rows.shape, axis))
    return op.builder.reshape(op.builder.cast(marks, x.dtype), x.shape)


def _layer_norm(op: Op, x: Node, scale: Node, shift: Node | None = None) -> list[Node]:
    axes = range(op.axis(x), len(x.shape))
    normalised, *measured = layers.standardise(op.builder, x, axes, op["epsilon"])
    stashed = [op.builder.cast(each, dtype_of(op["stash_type"])) for each in measured]
    return [layers.affine(op.builder, normalised, scale, shift, x), *stashed]


def _group_norm(op: Op, x: Node, scale: Node, shift: Node) -> Node:
    groups = op["num_groups"]
    if op.version < 21:
        channels = x.shape[1] // groups
        scale, shift = (movement.repeat(op.builder, each, 0, channels) for each in (scale, shift))
    return layers.group_norm(op.builder, x, groups, scale, shift, op["epsilon"])


def _batch_norm(op: Op, x: Node, scale: Node, shift: Node, *running: Node) -> list[Node]:
    builder, epsilon = op.builder, op["epsilon"]
    mean, variance = running
    if len(x.shape) == 1:
        column = _batch_norm(op, builder.reshape(x, [x.size, 1]), scale, shift, *running)
        return [builder.reshape(column[0], x.shape), *column[1:]]
    if not op["training_mode"]:
        return [layers.batch_norm(builder, x, mean, variance, scale, shift, epsilon)]
    wide, axes = widen(builder, x), [0, *range(2, len(x.shape))]
    mean, variance = statistics.mean(builder, wide, axes), statistics.variance(builder, wide, axes)
    results = [layers.batch_norm(builder, x, mean, variance, scale, shift, epsilon)]
    for old, new in zip(running, (mean, variance), strict=True):
        kept = op.apply("mul", widen(builder, old), op["momentum"])
        moved = op.apply("add", kept, op.apply("mul", new, 1 - op["momentum"]))
        results.append(builder.cast(moved, old.dtype))
    return results


def _response_norm(op: Op, x: Node) -> Node:
    builder, size = op.builder, op["size"]
    wide = widen(builder, x)
    others = len(x.shape) - 2
    pads = [((size - 1) // 2, size // 2), *[(0, 0)] * others]
    neighbours = Windows([size, *[1] * others], [1] * (others + 1), pads)
    squares = sum_pool(builder, op.apply("mul", wide, wide), neighbours)
    base = op.apply("add", op.apply("mul", squares, op["alpha"] / size), op["bias"])
    return builder.cast(op.apply("div", wide, op.apply("pow", base, op["beta"])), x.dtype)


def _unit_length(op: Op, x: Node) -> Node:
    wide = widen(op.builder, x)
    norm = statistics.vector_norm(op.builder, wide, [op["axis"]], True, op["p"])
    divided = op.where(op.apply("ne", norm, 0), op.apply("div", wide, norm), 0)
    return op.builder.cast(divided, x.dtype)


RULES: dict[str, Rule] = {
    "BatchNormalization": _batch_norm,
    "Einsum": lambda op, *operands: contractions.einsum(op.builder, op["equation"], operands),
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "Hardmax": _hardmax,
    "InstanceNormalization": lambda op, x, scale, shift: layers.group_norm(
        op.builder, x, x.shape[1], scale, shift, op["epsilon"]
    ),
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _along_axis(_log_softmax),
    "LpNormalization": _unit_length,
    "LRN": _response_norm,
    "MatMul": lambda op, a, b: contractions.matmul(op.builder, a, b),
    "Softmax": _along_axis(layers.softmax),
}
