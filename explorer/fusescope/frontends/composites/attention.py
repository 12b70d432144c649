"""Attention over (batch, heads, positions, features), in the form that becomes one kernel."""

import math
from collections.abc import Sequence

from fusescope.errors import ShapeError
from fusescope.frontends.composites import layers, movement
from fusescope.frontends.composites.arithmetic import apply, widen
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic, same


def attention(
    builder: Builder,
    query: Node,
    key: Node,
    value: Node,
    scale: float | None = None,
    biases: Sequence[Node | None] = (),
    visible: Node | None = None,
    cap: float = 0,
) -> Node:
    """Adjacent heads of queries may share a head of keys and values. Scores of halves are float32.

    The scores are scaled, by default with 1 / sqrt(features), and then capped and biased. A query
    to which no key is `visible` gives zeros.
    """
    shapes = [each.shape for each in (query, key, value)]
    if {len(shape) for shape in shapes} != {4} or query.shape[1] % key.shape[1]:
        raise ShapeError(f"Queries, keys and values of the shapes {shapes} do not fit.")
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = (movement.repeat(builder, each, 1, group) for each in (key, value))
    columns = widen(builder, movement.swap_axes(builder, key, -1, -2))
    product = builder.matmul(widen(builder, query), columns)
    if scale is None:
        features = query.shape[-1]
        scale = 1 / (features**0.5 if is_dynamic(features) else math.sqrt(features))
    scores = apply(builder, "mul", product, scale)
    if cap:
        bounded = apply(builder, "tanh", apply(builder, "div", scores, cap))
        scores = apply(builder, "mul", bounded, cap)
    for bias in filter(None, biases):
        scores = apply(builder, "add", scores, bias)
    if visible is not None:
        hidden = builder.constant(-math.inf, scores.dtype)
        scores = builder.elementwise("where", visible, scores, hidden)
    if scores.shape != product.shape:
        raise ShapeError(f"A mask or a bias does not fit scores of the shape {product.shape}.")
    weights = layers.softmax(builder, scores, [-1])
    if visible is not None and not same(scores.size, 0):
        largest = builder.reduce("max", scores, [-1], True, may_be_empty=True)
        is_blind = apply(builder, "eq", largest, -math.inf)
        zero = builder.constant(0, weights.dtype)
        weights = builder.elementwise("where", is_blind, zero, weights)
    return builder.matmul(builder.cast(weights, value.dtype), value)


def split_heads(builder: Builder, x: Node, count: int) -> Node:
    """From (batch, positions, heads * features). An operand of rank 4 has its heads already."""
    if len(x.shape) == 4:
        return x
    batch, positions, width = x.shape
    apart = builder.reshape(x, [batch, positions, count, width // count])
    return movement.swap_axes(builder, apart, 1, 2)


def merge_heads(builder: Builder, x: Node) -> Node:
    batch, heads, positions, features = x.shape
    together = movement.swap_axes(builder, x, 1, 2)
    return builder.reshape(together, [batch, positions, heads * features])


def causal_mask(builder: Builder, queries: int, keys: int, past: int = 0) -> Node:
    """Query i sees the keys up to `past` + i."""
    rows = builder.reshape(builder.iota(queries), [queries, 1])
    last = rows if same(past, 0) else apply(builder, "add", rows, past)
    return apply(builder, "le", builder.iota(keys), last)
