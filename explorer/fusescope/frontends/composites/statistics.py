"""Means, variances and norms. Halves are widened first and narrowed last."""

import math
from collections.abc import Sequence

from fusescope.frontends.composites.arithmetic import apply, widen
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis
from fusescope.ir.sizes import is_dynamic


def mean(builder: Builder, x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    return builder.cast(_average(builder, widen(builder, x), axes, keepdims), x.dtype)


def variance(
    builder: Builder, x: Node, axes: Sequence[int], keepdims: bool = False, correction: float = 0
) -> Node:
    return builder.cast(_wide_variance(builder, x, axes, keepdims, correction), x.dtype)


def standard_deviation(
    builder: Builder, x: Node, axes: Sequence[int], keepdims: bool = False, correction: float = 0
) -> Node:
    wide = _wide_variance(builder, x, axes, keepdims, correction)
    return builder.cast(builder.elementwise("sqrt", wide), x.dtype)


def vector_norm(
    builder: Builder, x: Node, axes: Sequence[int], keepdims: bool = False, order: float = 2
) -> Node:
    wide = widen(builder, x)

    def total(terms: Node) -> Node:
        return builder.reduce("sum", terms, axes, keepdims)

    if order == 2:
        norm = builder.elementwise("sqrt", total(builder.elementwise("mul", wide, wide)))
    elif order == 0:
        norm = total(builder.cast(apply(builder, "ne", wide, 0), wide.dtype))
    elif order == 1:
        norm = total(builder.elementwise("abs", wide))
    elif math.isinf(order):
        extreme = "max" if order > 0 else "min"
        norm = builder.reduce(extreme, builder.elementwise("abs", wide), axes, keepdims)
    else:
        powers = apply(builder, "pow", builder.elementwise("abs", wide), order)
        norm = apply(builder, "pow", total(powers), 1 / order)
    return builder.cast(norm, x.dtype)


def _average(
    builder: Builder, x: Node, axes: Sequence[int], keepdims: bool, correction: float = 0
) -> Node:
    count = math.prod(x.shape[normal_axis(axis, len(x.shape))] for axis in axes)
    total = builder.reduce("sum", x, axes, keepdims)
    free = count - float(correction) if correction else count
    divisor = builder.constant(free if is_dynamic(free) else max(free, 0), x.dtype)
    if is_dynamic(free) and correction:
        divisor = builder.elementwise("maximum", divisor, builder.constant(0, x.dtype))
    return builder.elementwise("div", total, divisor)


def _wide_variance(
    builder: Builder, x: Node, axes: Sequence[int], keepdims: bool, correction: float
) -> Node:
    """Two passes, because mean(x * x) - mean(x) ** 2 cancels when the mean is far from zero."""
    wide = widen(builder, x)
    centred = builder.elementwise("sub", wide, _average(builder, wide, axes, keepdims=True))
    squares = builder.elementwise("mul", centred, centred)
    return _average(builder, squares, axes, keepdims, correction)
