"""Convolution and pooling, over (batch, channels, *space)."""

import math
from collections.abc import Sequence

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import convolution, indexing, pooling, statistics
from fusescope.frontends.composites.arithmetic import widen
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.ir.dtypes import is_float
from fusescope.ir.graph import Node
from fusescope.ir.sizes import maximum

_ODD_PAD_LAST = {"NOTSET": None, "VALID": None, "SAME_UPPER": True, "SAME_LOWER": False}


def _windows(op: Op, x: Node, kernel: Sequence[int]) -> pooling.Windows:
    space, rank = x.shape[2:], len(kernel)
    strides, dilations = (op[name] or [1] * rank for name in ("strides", "dilations"))
    explicit = (op["auto_pad"] or "NOTSET") == "NOTSET"
    amounts = (explicit and op["pads"]) or [0] * 2 * rank
    fits = len(space) == len(strides) == len(dilations) == rank and len(amounts) == 2 * rank
    if not rank or not fits or min(*strides, *dilations) < 1:
        raise ShapeError(
            f"The kernel {list(kernel)}, strides {strides}, dilations {dilations} and pads "
            f"{amounts} do not fit the spatial axes {space}."
        )
    pads = list(zip(amounts[:rank], amounts[rank:], strict=True))
    if not explicit and (odd_pad_last := op.choose("auto_pad", _ODD_PAD_LAST)) is not None:
        same = convolution.same_pads(space, kernel, strides, dilations)
        pads = same if odd_pad_last else [(after, before) for before, after in same]
    return pooling.Windows(kernel, strides, pads, dilations, explicit and bool(op["ceil_mode"]))


def convolve(op: Op, x: Node, weight: Node, bias: Node | None = None) -> Node:
    at = _windows(op, x, weight.shape[2:])
    return convolution.convolution(
        op.builder, x, weight, bias, at.strides, at.pads, at.dilations or (), op["group"]
    )


def _convolve_transposed(op: Op, x: Node, weight: Node, bias: Node | None = None) -> Node:
    at, space = _windows(op, x, weight.shape[2:]), x.shape[2:]
    dilations, extra = at.dilations or (), op["output_padding"] or [0] * len(space)
    pads, wanted = list(at.pads), op["output_shape"]
    if not wanted and op["auto_pad"].startswith("SAME"):
        wanted = [size * stride for size, stride in zip(space, at.strides, strict=True)]
    for k, target in enumerate((wanted or [])[-len(space) :]):
        full = at.strides[k] * (space[k] - 1) + extra[k] + (at.kernel[k] - 1) * dilations[k] + 1
        excess = maximum(full - target, 0)
        before = excess // 2 if op["auto_pad"] == "SAME_UPPER" else excess - excess // 2
        pads[k] = before, full - target - before
    return convolution.transposed_convolution(
        op.builder, x, weight, bias, at.strides, pads, dilations, op["group"], extra
    )


def _max_pool(op: Op, x: Node) -> list[Node]:
    builder, at = op.builder, _windows(op, x, op["kernel_shape"])
    if op.outputs == 1:
        return [pooling.max_pool(builder, x, at)]
    axes = range(-len(at.kernel), 0)
    best = pooling.max_pool(builder, x, at)
    elements = at.view(builder, x, 0)
    wins = op.apply("eq", elements, builder.reshape(best, [*best.shape, *[1] * len(axes)]))
    wins = op.apply("or", wins, op.apply("isnan", elements)) if is_float(x.dtype) else wins
    # Padding gets a position past the end, so the lowest winning position is a real element's.
    positions = at.view(builder, builder.reshape(builder.iota(x.size), x.shape), x.size)
    first = builder.reduce("min", op.where(wins, positions, x.size), axes)
    if op["storage_order"]:
        by_column = builder.reshape(builder.iota(x.size), [*x.shape[:2], *x.shape[:1:-1]])
        renumbered = builder.transpose(by_column, [0, 1, *reversed(axes)])
        first = indexing.take(builder, builder.reshape(renumbered, [x.size]), first, 0)
    return [best, first]


def _max_unpool(op: Op, x: Node, indices: Node, output_shape: Node | None = None) -> Node:
    builder, at = op.builder, _windows(op, x, op["kernel_shape"])
    settings = zip(x.shape[2:], at.strides, at.kernel, at.pads, strict=True)
    shape = [
        *x.shape[:2],
        *((n - 1) * step + elements - sum(pads) for n, step, elements, pads in settings),
    ]
    shape = op.numbers(output_shape) if output_shape else shape
    zeros = builder.full([math.prod(shape)], 0, x.dtype)
    places = indexing.select(builder, zeros.shape, {0: indices}, 0)
    return builder.reshape(indexing.scatter(builder, zeros, places, x, "set"), shape)


def _average_pool(op: Op, x: Node) -> Node:
    at = _windows(op, x, op["kernel_shape"])
    if op["count_include_pad"] and any(n > 0 for n in at.overhangs(x.shape[2:])):
        raise UnsupportedError(
            "With ceil_mode its last window overhangs the padding, and ONNX and PyTorch disagree "
            "on whether count_include_pad counts the overhang. Use explicit pads instead."
        )
    return pooling.average_pool(op.builder, x, at, bool(op["count_include_pad"]))


def _norm_pool(op: Op, x: Node) -> Node:
    at = _windows(op, x, op["kernel_shape"])
    elements = at.view(op.builder, widen(op.builder, x), 0)
    norm = statistics.vector_norm(op.builder, elements, range(-len(at.kernel), 0), order=op["p"])
    return op.builder.cast(norm, x.dtype)


def _space(x: Node) -> range:
    return range(2, len(x.shape))


RULES: dict[str, Rule] = {
    "AveragePool": _average_pool,
    "Conv": convolve,
    "ConvTranspose": _convolve_transposed,
    "GlobalAveragePool": lambda op, x: statistics.mean(op.builder, x, _space(x), keepdims=True),
    "GlobalLpPool": lambda op, x: statistics.vector_norm(op.builder, x, _space(x), True, op["p"]),
    "GlobalMaxPool": lambda op, x: op.builder.reduce("max", x, _space(x), keepdims=True),
    "LpPool": _norm_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
}
