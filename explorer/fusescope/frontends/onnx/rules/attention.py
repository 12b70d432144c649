"""The Attention op. Its function body scales the keys and reduces the mask, in further kernels."""

import functools
import math
from collections.abc import Mapping, Sequence

from onnx import AttributeProto, TensorProto

from fusescope.errors import ShapeError
from fusescope.frontends.composites.attention import attention, merge_heads, split_heads
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.ir.dtypes import BOOL
from fusescope.ir.graph import Node
from fusescope.ir.shapes import OPEN_END
from fusescope.ir.sizes import is_dynamic, same


def needs_body(outputs: Sequence[str], attributes: Mapping[str, AttributeProto]) -> bool:
    """Whether the scores are wanted as an output, or in float64."""
    precision = attributes.get("softmax_precision")
    return any(outputs[3:]) or (precision is not None and precision.i == TensorProto.DOUBLE)


def _attention(
    op: Op,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    lengths: Node | None = None,
) -> list[Node]:
    builder, has_heads = op.builder, len(query.shape) == 4
    if (past_key is None) != (past_value is None) or (past_key and lengths):
        raise ShapeError("It takes both past keys and past values, or lengths, or neither.")
    query = split_heads(builder, query, op["q_num_heads"])
    key, value = (split_heads(builder, x, op["kv_num_heads"]) for x in (key, value))
    if past_key and past_value:
        key, value = builder.concat([past_key, key], 2), builder.concat([past_value, value], 2)
    queries, keys = query.shape[2], key.shape[2]
    tests = _position_tests(op, queries, keys, past_key.shape[2] if past_key else 0, lengths)
    bias = None
    if mask is not None:
        hidden = builder.constant(False if mask.dtype == BOOL else -math.inf, mask.dtype)
        widths = [*[(0, 0)] * (len(mask.shape) - 1), (0, keys - mask.shape[-1])]
        mask = builder.pad(mask, widths, hidden)
        tests.append(mask if mask.dtype == BOOL else op.apply("ne", mask, hidden))
        bias = None if mask.dtype == BOOL else mask
    visible = functools.reduce(functools.partial(op.apply, "and"), tests) if tests else None
    cap = max(op["softcap"], 0)
    result = attention(builder, query, key, value, op["scale"], [bias], visible, cap)
    result = builder.cast(result, query.dtype)
    return [result if has_heads else merge_heads(builder, result), key, value]


def _position_tests(op: Op, queries: int, keys: int, past: int, lengths: Node | None) -> list[Node]:
    """Which keys a query may see. The queries follow the past, or end where their sequence does."""
    rows, columns = (op.positions([queries, keys], axis) for axis in (0, 1))
    tests = []
    if lengths is not None:
        lengths = op.builder.reshape(lengths, [-1, 1, 1, 1])
        rows = op.apply("add", rows, op.apply("sub", lengths, queries))
        tests.append(op.apply("lt", columns, lengths))
    elif not same(past, 0):
        rows = op.apply("add", rows, past)
    before, after = (op.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    if op["is_causal"]:
        tests.append(op.apply("le", columns, rows))
    elif after >= 0:
        reach = min(after, OPEN_END if is_dynamic(keys, queries) else keys + queries)
        tests.append(op.apply("le", columns, op.apply("add", rows, reach)))
    if before >= 0:
        tests.append(op.apply("ge", columns, op.apply("sub", rows, before)))
    return tests


RULES: dict[str, Rule] = {"Attention": _attention}
