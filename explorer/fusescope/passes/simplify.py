"""Algebra that holds for every bit pattern. `x + 0` and `x * 0` do not: -0.0, NaN and infinity."""

import math
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from fusescope.ir.builder import Builder, Follows
from fusescope.ir.dtypes import FLOAT32, FLOAT64, Shape, accumulator_of, is_float, is_half
from fusescope.ir.graph import Graph, Node
from fusescope.ir.sizes import at_most, may_exceed
from fusescope.options import Options
from fusescope.passes.constant_folding import uniform_value
from fusescope.passes.rewrite import rewrite

Simplification = Callable[[Builder, Node, list[Node], Options], Node | None]

# For each op: the operand that changes nothing, and the sides on which it may stand.
NEUTRAL = {"add": (-0.0, (1, 0)), "sub": (0.0, (1,)), "mul": (1, (1, 0)), "div": (1, (1,))}


def simplify(graph: Graph, options: Options) -> Graph:
    """Removes ops that change nothing, such as `x * 1`, and turns `x / 4` into `x * 0.25`."""
    return simplify_ops(graph, options, SIMPLIFICATIONS)


def simplify_ops(graph: Graph, options: Options, ops: Container[str]) -> Graph:
    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        for simplification in SIMPLIFICATIONS[node.op] if node.op in ops else ():
            if result := simplification(builder, node, operands, options):
                return result
        return None

    return rewrite(graph, rule)


def _scalar(builder: Builder, node: Node) -> Any:
    literal = uniform_value(builder, node)
    return literal and literal.attrs["value"].item()


def _inner(builder: Builder, operand: Node, op: str) -> Node | None:
    """The operand's own operand, if it is an `op` that may be looked through."""
    transparent = operand.op == op and operand.name not in builder.cuts
    return builder.nodes[operand.inputs[0]] if transparent else None


def neutral_operand(builder: Builder, node: Node, operands: list[Node], _: Options) -> Node | None:
    neutral, sides = NEUTRAL[node.op]
    for side in sides:
        value = _scalar(builder, operands[side])
        if value == neutral and (
            not is_float(node.dtype) or math.copysign(1, value) == math.copysign(1, neutral)
        ):
            return builder.broadcast(operands[1 - side], node.shape)
    return None


def reciprocal(builder: Builder, node: Node, operands: list[Node], options: Options) -> Node | None:
    """Exact for a power of two. Other divisors wait for precision="fast"."""
    divisor = _scalar(builder, operands[1])
    tiny = float(np.finfo(FLOAT32 if node.dtype.name == "bfloat16" else node.dtype).tiny)
    if not divisor or not tiny <= abs(divisor) <= 1 / tiny:
        return None
    if abs(math.frexp(divisor)[0]) != 0.5 and (not options.fast or is_half(node.dtype)):
        return None
    product = builder.elementwise("mul", operands[0], builder.constant(1 / divisor, node.dtype))
    return builder.broadcast(product, node.shape)


def small_power(builder: Builder, node: Node, operands: list[Node], _: Options) -> Node | None:
    """One or two multiplies are more accurate than CUDA's powf, and far cheaper."""
    exponent = _scalar(builder, operands[1])
    if exponent == 1:  # as the gradient of a square has it
        return builder.broadcast(operands[0], node.shape)
    if exponent not in (2, 3):
        return None
    base = builder.cast(operands[0], accumulator_of(node.dtype))
    power = builder.elementwise("mul", base, base)
    power = builder.elementwise("mul", power, base) if exponent == 3 else power
    return builder.broadcast(builder.cast(power, node.dtype), node.shape)


def involution(builder: Builder, node: Node, operands: list[Node], _: Options) -> Node | None:
    return _inner(builder, operands[0], node.op)


def lossless_cast(builder: Builder, node: Node, operands: list[Node], options: Options) -> Any:
    """A float that is widened and narrowed again is unchanged, if it was rounded to begin with."""
    source, middle = _inner(builder, operands[0], "cast"), operands[0].dtype
    if operands[0].dtype == node.dtype and not options.fast:
        return operands[0]
    if source is None or source.dtype != node.dtype or (options.fast and is_half(node.dtype)):
        return None
    widened = middle == FLOAT64 or (middle == FLOAT32 and is_half(node.dtype))
    return source if is_float(node.dtype) and widened else None


def known_choice(builder: Builder, node: Node, operands: list[Node], _: Options) -> Node | None:
    condition = _scalar(builder, operands[0])
    if condition is None:
        return None
    return builder.broadcast(operands[1 if condition else 2], node.shape)


def one_reshape(builder: Builder, node: Node, operands: list[Node], _: Options) -> Node | None:
    source = _inner(builder, operands[0], "reshape")
    return source and builder.reshape(source, node.shape)


def one_transpose(builder: Builder, node: Node, operands: list[Node], _: Options) -> Node | None:
    source = _inner(builder, operands[0], "transpose")
    return source and builder.transpose(
        source, [operands[0].attrs["axes"][axis] for axis in node.attrs["axes"]]
    )


def counting_index(builder: Builder, node: Node, operands: list[Node], _: Options) -> Node | None:
    """In `x[np.arange(n), labels]` the first index only follows an axis of the result."""
    indices, follows = counted_axes(builder, node, operands[0], operands[1:], node.shape)
    if len(indices) == len(operands) - 1:
        return None
    return builder.gather(operands[0], indices, follows, node.shape)


def counted_axes(
    builder: Builder, node: Node, data: Node, given: list[Node], shape: Shape
) -> tuple[list[Node], Follows]:
    """The indices of a gather or a scatter and what it follows, less the indices that count."""
    remaining, indices, follows = iter(given), [], []
    for size, followed in zip(data.shape, node.attrs["follows"], strict=True):
        if followed is None:
            index = next(remaining)
            counter = _inner(builder, index, "reshape") or index
            counts = counter.op == "iota" or (
                counter.op == "constant"
                and np.array_equal(counter.attrs["value"].ravel(), np.arange(counter.size))
            )
            fits = may_exceed(index.size, 1) and at_most(index.size, size)
            if counts and fits and index.size in index.shape:
                followed = len(shape) - len(index.shape) + index.shape.index(index.size)
            else:
                indices.append(index)
        follows.append(followed)
    return indices, tuple(follows)


SIMPLIFICATIONS: dict[str, tuple[Simplification, ...]] = {
    **dict.fromkeys(("add", "sub", "mul"), (neutral_operand,)),
    "div": (neutral_operand, reciprocal),
    **dict.fromkeys(("neg", "not"), (involution,)),
    "pow": (small_power,),
    "cast": (lossless_cast,),
    "where": (known_choice,),
    "reshape": (one_reshape,),
    "transpose": (one_transpose,),
    "gather": (counting_index,),
}
