"""Elementwise arithmetic on nodes and numbers, from which the other composites are built."""

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import accumulator_of
from fusescope.ir.graph import Node


def apply(builder: Builder, op: str, *operands: Node | float) -> Node:
    """An elementwise op. Numbers and other nodes take the dtype of the first node among them."""
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    nodes = [
        builder.cast(x, dtype) if isinstance(x, Node) else builder.constant(x, dtype)
        for x in operands
    ]
    return builder.elementwise(op, *nodes)


def widen(builder: Builder, x: Node) -> Node:
    return builder.cast(x, accumulator_of(x.dtype))


def round_to_decimals(builder: Builder, x: Node, decimals: int) -> Node:
    """Ties go to the even digit. Halves come out widened."""
    there, back = ("mul", "div") if decimals >= 0 else ("div", "mul")
    unit = 10.0 ** abs(decimals)
    whole = apply(builder, "rint", apply(builder, there, widen(builder, x), unit))
    return apply(builder, back, whole, unit)
