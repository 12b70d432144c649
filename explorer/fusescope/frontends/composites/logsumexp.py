"""The logarithm of a sum of exponentials, without overflow."""

from collections.abc import Sequence

from fusescope.frontends.composites.arithmetic import apply, widen
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.sizes import same


def logsumexp(builder: Builder, x: Node, axes: Sequence[int]) -> Node:
    """It keeps the reduced axes, and halves come out widened. An infinite maximum is no shift."""
    wide = widen(builder, x)
    if not axes:
        return wide
    if same(x.size, 0):
        return apply(builder, "log", builder.reduce("sum", wide, axes, keepdims=True))
    largest = builder.reduce("max", wide, axes, keepdims=True, may_be_empty=True)
    is_finite = apply(builder, "isfinite", largest)
    shift = builder.elementwise("where", is_finite, largest, builder.constant(0, wide.dtype))
    powers = apply(builder, "exp", apply(builder, "sub", wide, shift))
    total = builder.reduce("sum", powers, axes, keepdims=True)
    return apply(builder, "add", apply(builder, "log", total), shift)
