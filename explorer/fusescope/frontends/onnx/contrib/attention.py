"""onnxruntime's fused attention. Its operands are mostly (batch, positions, heads * features)."""

from itertools import accumulate

from fusescope.errors import ShapeError
from fusescope.frontends.composites import indexing, movement
from fusescope.frontends.composites.arithmetic import widen
from fusescope.frontends.composites.attention import (
    attention,
    causal_mask,
    merge_heads,
    split_heads,
)
from fusescope.frontends.onnx.contrib.forms import unsupported
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.ir.dtypes import FLOAT32, INT64
from fusescope.ir.graph import Node
from fusescope.ir.sizes import are_equal, at_most, maximum, same


def _padding(op: Op, mask: Node | None, batch: int, keys: int, fill: float) -> Node | None:
    """What a mask adds to the scores. A vector has each sequence's end, then perhaps its start."""
    if mask is None:
        return None
    builder = op.builder
    if count := next((n for n in (1, 2) if are_equal(mask.shape, (n * batch,))), 0):
        end, *starts = movement.unstack(builder, builder.reshape(mask, [count, batch, 1, 1, 1]), 0)
        kept = op.apply("lt", builder.iota(keys), end)
        for start in starts:
            kept = op.apply("and", kept, op.apply("ge", builder.iota(keys), start))
    elif len(mask.shape) in (2, 3):
        kept = op.apply("gt", movement.expand_dims(builder, mask, [1, 2][: 4 - len(mask.shape)]), 0)
    else:
        raise unsupported(f"mask of shape {mask.shape}")
    return op.where(kept, builder.constant(0, FLOAT32), fill)


def _multi_head(
    op: Op,
    query: Node,
    key: Node | None = None,
    value: Node | None = None,
    bias: Node | None = None,
    mask: Node | None = None,
    attention_bias: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
) -> list[Node]:
    """A packed operand is (batch, positions, heads, parts, features)."""
    builder, parts = op.builder, []
    for x in filter(None, (query, key, value)):
        packed = movement.unstack(builder, x, 3) if len(x.shape) == 5 else []
        parts += [builder.reshape(each, [*x.shape[:2], -1]) for each in packed] or [x]
    if bias is not None:  # Keys and values that come as heads are cached ones, and have had theirs.
        widths = [x.shape[-1] * (num_heads if len(x.shape) == 4 else 1) for x in parts]
        own = movement.split(builder, bias, 0, list(accumulate(widths[:-1])))
        pairs = zip(parts, own, strict=True)
        parts = [x if len(x.shape) == 4 else op.apply("add", x, each) for x, each in pairs]
    query, key, value = (split_heads(builder, x, num_heads) for x in parts)
    is_causal = unidirectional and not at_most(query.shape[2], 1)
    if is_causal and not are_equal(key.shape[2], query.shape[2]):
        is_causal = query.shape[2] > 1
    if (is_causal and key.shape[2] != query.shape[2]) or (past_key and len(parts[1].shape) == 4):
        raise unsupported("cross attention with a past or a causal mask")
    past = past_key.shape[2] if past_key else 0
    if past_key and past_value:
        key, value = builder.concat([past_key, key], 2), builder.concat([past_value, value], 2)
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    visible = causal_mask(builder, queries, keys, past) if is_causal else None
    biases = [attention_bias, _padding(op, mask, batch, keys, mask_filter_value)]
    return [
        merge_heads(builder, attention(builder, query, key, value, scale or None, biases, visible)),
        key,
        value,
    ]


def _projected(
    op: Op,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    past: Node | None = None,
    attention_bias: Node | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
) -> list[Node]:
    """`weights` makes the queries, keys and values of `x`, side by side."""
    builder, projected = op.builder, op.builder.matmul(x, weights)
    projected = op.apply("add", projected, bias) if bias else projected
    widths = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    query, key, value = movement.split(builder, projected, -1, list(accumulate(widths[:-1])))
    past_key, past_value = movement.unstack(builder, past, 0) if past else (None, None)
    result, *present = _multi_head(
        op,
        query,
        key,
        value,
        mask=mask,
        attention_bias=attention_bias,
        past_key=past_key,
        past_value=past_value,
        num_heads=num_heads,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )
    return [result, movement.stack(builder, present, 0)] if op.outputs > 1 else [result]


def _rotated(op: Op, x: Node, positions: Node, cos: Node, sin: Node, interleaved: int) -> Node:
    """Turns pairs of the leading features of heads. `positions` is (batch, 1, positions)."""
    builder, pairs = op.builder, cos.shape[-1]
    cos, sin = (indexing.take(builder, table, positions, 0) for table in (cos, sin))
    turning, rest = movement.split(builder, widen(builder, x), -1, [2 * pairs])
    axis, shape = (-1, [pairs, 2]) if interleaved else (-2, [2, pairs])
    a, b = movement.unstack(builder, builder.reshape(turning, [*x.shape[:-1], *shape]), axis)
    first = op.apply("sub", op.apply("mul", a, cos), op.apply("mul", b, sin))
    second = op.apply("add", op.apply("mul", b, cos), op.apply("mul", a, sin))
    turned = builder.reshape(movement.stack(builder, [first, second], axis), turning.shape)
    whole = turned if same(rest.shape[-1], 0) else builder.concat([turned, rest], -1)
    return builder.cast(whole, x.dtype)


def _rotary_embedding(
    op: Op,
    x: Node,
    positions: Node,
    cos: Node,
    sin: Node,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Node:
    """A lone position is that of the first token."""
    if scale != 1:
        raise unsupported(f"scale of {scale}")
    builder = op.builder
    if rotary_embedding_dim:
        used = slice(rotary_embedding_dim // 2)
        cos, sin = (movement.slice_axis(builder, table, -1, used) for table in (cos, sin))
    heads = split_heads(builder, x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    if not rotary_embedding_dim and heads.shape[-1] != 2 * cos.shape[-1]:
        raise ShapeError(f"Tables of shape {cos.shape} do not fit the heads {heads.shape}.")
    if len(positions.shape) < 2 and are_equal(positions.size, 1):
        positions = op.apply("add", builder.iota(heads.shape[2]), positions)
    positions = builder.reshape(positions, [-1, 1, heads.shape[2]])
    result = _rotated(op, heads, positions, cos, sin, interleaved)
    return result if len(x.shape) == 4 else merge_heads(builder, result)


def _cached(op: Op, past: Node | None, new: Node, start: Node | None, size: int) -> Node:
    """`size` positions: `past` up to each sequence's `start`, then `new`, then zeros."""
    builder = op.builder

    def extended(x: Node) -> Node:
        widths = [(0, 0), (0, 0), (0, size - x.shape[2]), (0, 0)]
        return builder.pad(x, widths, builder.constant(0, x.dtype))

    if past is None or start is None:
        return extended(new)
    place = op.apply("sub", builder.reshape(builder.iota(size), [size, 1]), start)
    nearest = op.apply("minimum", op.apply("maximum", place, 0), new.shape[2] - 1)
    moved = builder.gather(new, [nearest], (0, 1, None, 3), (*new.shape[:2], size, new.shape[3]))
    written = op.where(op.apply("eq", place, nearest), moved, 0)
    return op.where(op.apply("lt", place, 0), extended(past), written)


def _grouped(
    op: Op,
    query: Node,
    key: Node | None = None,
    value: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    last_positions: Node | None = None,
    total_length: Node | None = None,
    cos: Node | None = None,
    sin: Node | None = None,
    position_ids: Node | None = None,
    attention_bias: Node | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 0,  # for operands that are refused
) -> list[Node]:
    """Each sequence ends at its own last position. The cache grows to `total_length` if shorter."""
    if last_positions is None or total_length is None or (do_rotary and not (cos and sin)):
        raise ShapeError("It lacks its lengths or its rotary tables. Export the model again.")
    if position_ids or local_window_size == 0:
        raise unsupported("operand position_ids" if position_ids else "window of 0")
    builder, (batch, queries, _), total = op.builder, query.shape, op.number(total_length)
    if key is None or value is None:
        packed = split_heads(builder, query, num_heads + 2 * kv_num_heads)
        query, key, value = movement.split(builder, packed, 1, [num_heads, -kv_num_heads])
    query = split_heads(builder, query, num_heads)
    key, value = (split_heads(builder, x, kv_num_heads) for x in (key, value))
    if key.shape[2] != queries or (total != queries and not (past_key and past_value)):
        raise unsupported("use with more keys than queries, except from a cache,")

    # A first prompt starts at 0 and may be padded at its end. Later tokens end the sequence.
    last = builder.cast(builder.reshape(last_positions, [batch, 1, 1, 1]), INT64)
    start = None if total == queries else op.apply("sub", last, queries - 1)
    rows = builder.reshape(builder.iota(queries), [queries, 1])
    rows = op.apply("add", rows, start) if start else rows
    if do_rotary and cos and sin:
        positions = builder.reshape(rows, [-1, 1, queries])
        query, key = (
            _rotated(op, x, positions, cos, sin, rotary_interleaved) for x in (query, key)
        )
    size = maximum(total, past_key.shape[2] if past_key else 0)
    present = [_cached(op, *pair, start, size) for pair in ((past_key, key), (past_value, value))]
    if start:
        key, value = (movement.slice_axis(builder, x, 2, slice(total)) for x in present)
    columns = builder.iota(total)
    visible = op.apply("le", columns, rows)
    if local_window_size > 0:
        recent = op.apply("gt", columns, op.apply("sub", rows, local_window_size))
        visible = op.apply("and", visible, recent)
    if start is None:
        visible = op.apply("and", visible, op.apply("le", columns, last))
    result = attention(
        builder, query, key, value, scale or None, [attention_bias], visible, softcap
    )
    return [merge_heads(builder, result), *present]


RULES: dict[str, Rule] = {
    "Attention": _projected,
    "GroupQueryAttention": _grouped,
    "MultiHeadAttention": _multi_head,
    "RotaryEmbedding": _rotary_embedding,
}
