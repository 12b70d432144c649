"""onnxruntime's fused norms, GELUs and matmuls. Sums of halves are taken in float32."""

import functools

from fusescope.errors import ShapeError
from fusescope.frontends.composites import contractions, indexing, layers, movement
from fusescope.frontends.composites.arithmetic import widen
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.ir.dtypes import INT32
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis


def _sum(op: Op, first: Node, *others: Node | None) -> Node:
    add = functools.partial(op.apply, "add")
    return functools.reduce(add, filter(None, others), widen(op.builder, first))


def _trailing(x: Node, axis: int) -> range:
    return range(normal_axis(axis, len(x.shape)), len(x.shape))


def layer_norm(
    op: Op,
    x: Node,
    scale: Node,
    shift: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Node:
    return layers.layer_norm(op.builder, x, _trailing(x, axis), scale, shift, epsilon)


def simplified_layer_norm(
    op: Op, x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    """An RMS norm, whose result has the dtype of the scale."""
    wide = widen(op.builder, x)
    result = layers.rms_norm(op.builder, wide, _trailing(x, axis), scale, epsilon)
    return op.builder.cast(result, scale.dtype)


def _skip_layer_norm(
    op: Op,
    x: Node,
    skip: Node,
    scale: Node,
    shift: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Node | None]:
    """The two outputs between the result and the sum are statistics for training."""
    total = _sum(op, x, skip, bias)
    result = layers.layer_norm(op.builder, total, [-1], scale, shift, epsilon)
    return [op.builder.cast(result, x.dtype), None, None, op.builder.cast(total, x.dtype)]


def _skip_rms_norm(
    op: Op, x: Node, skip: Node, scale: Node, bias: Node | None = None, *, epsilon: float = 1e-12
) -> list[Node | None]:
    total = _sum(op, x, skip, bias)
    result = layers.rms_norm(op.builder, total, [-1], scale, epsilon)
    return [op.builder.cast(result, x.dtype), None, None, op.builder.cast(total, x.dtype)]


def _embed_layer_norm(
    op: Op,
    ids: Node,
    segment_ids: Node | None = None,
    words: Node | None = None,
    positions: Node | None = None,
    segments: Node | None = None,
    scale: Node | None = None,
    shift: Node | None = None,
    mask: Node | None = None,
    position_ids: Node | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Node]:
    """BERT's embeddings, the number of tokens in each sequence, and the sum before the norm."""
    if words is None or positions is None or (segments is None) != (segment_ids is None):
        raise ShapeError("It lacks a table of embeddings or its ids. Export the model again.")
    builder, (batch, length) = op.builder, ids.shape
    lookups = (
        (words, ids),
        (positions, position_ids or builder.iota(length)),
        (segments, segment_ids),
    )
    rows = [indexing.take(builder, table, index, 0) for table, index in lookups if table and index]
    total = _sum(op, *rows)
    result = layers.layer_norm(builder, total, [-1], scale, shift, epsilon)
    if mask is None:
        lengths = builder.full([batch], 0, INT32)
    else:
        lengths = builder.reduce("sum", builder.cast(op.apply("eq", mask, 1), INT32), [1])
    return [builder.cast(result, words.dtype), lengths, builder.cast(total, words.dtype)]


def _group_norm(
    op: Op,
    x: Node,
    scale: Node,
    shift: Node,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Node:
    builder, channels = op.builder, -1 if channels_last else 1
    wide = movement.move_axes(builder, widen(builder, x), [channels], [1])
    result = layers.group_norm(builder, wide, groups, scale, shift, epsilon)
    result = layers.silu(builder, result) if activation else result
    return builder.cast(movement.move_axes(builder, result, [1], [channels]), x.dtype)


def _gelu(tanh_form: bool) -> Rule:
    def rule(op: Op, x: Node, bias: Node | None = None) -> Node:
        return op.builder.cast(layers.gelu(op.builder, _sum(op, x, bias), tanh_form), x.dtype)

    return rule


def _quick_gelu(op: Op, x: Node, *, alpha: float = 1.702) -> Node:
    wide = widen(op.builder, x)
    gate = op.apply("sigmoid", op.apply("mul", wide, alpha))
    return op.builder.cast(op.apply("mul", wide, gate), x.dtype)


def _split_gelu(op: Op, x: Node, bias: Node) -> Node:
    value, gate = movement.split(op.builder, _sum(op, x, bias), -1, [x.shape[-1] // 2])
    return op.builder.cast(op.apply("mul", value, layers.gelu(op.builder, gate)), x.dtype)


def _matmul(
    op: Op,
    a: Node,
    b: Node,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Node:
    def arranged(x: Node, swaps: int, has_rows_first: int) -> Node:
        x = movement.move_axes(op.builder, x, [0], [-2]) if has_rows_first else x
        return movement.swap_axes(op.builder, x, -1, -2) if swaps and len(x.shape) > 1 else x

    a, b = arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)
    product = contractions.matmul(op.builder, a, b)
    return product if alpha == 1 else op.apply("mul", product, alpha)


RULES: dict[str, Rule] = {
    "BiasGelu": _gelu(tanh_form=False),
    "BiasSplitGelu": _split_gelu,
    "EmbedLayerNormalization": _embed_layer_norm,
    "FastGelu": _gelu(tanh_form=True),
    "FusedMatMul": _matmul,
    "Gelu": _gelu(tanh_form=False),
    "GroupNorm": _group_norm,
    "QuickGelu": _quick_gelu,
    "SkipLayerNormalization": _skip_layer_norm,
    "SkipSimplifiedLayerNormalization": _skip_rms_norm,
}
