"""Reductions, running totals and rankings."""

import math
from collections.abc import Callable, Sequence

from fusescope.frontends.composites import movement, sorting, statistics
from fusescope.frontends.composites.arithmetic import widen
from fusescope.frontends.composites.logsumexp import logsumexp
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.frontends.onnx.rules.elementwise import divide
from fusescope.ir.dtypes import FLOAT64, is_float
from fusescope.ir.graph import Node
from fusescope.ir.ops import COMBINERS
from fusescope.ir.shapes import normal_axis
from fusescope.ir.sizes import same

Reduction = Callable[[Op, Node, Sequence[int]], Node]
"""It keeps the reduced axes, and may give a wider dtype."""


def _total(op: Op, x: Node, axes: Sequence[int], name: str = "sum") -> Node:
    if any(same(x.shape[axis], 0) for axis in axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return op.builder.full(shape, COMBINERS[name].identity(x.dtype), x.dtype)
    return op.builder.reduce(name, x, axes, keepdims=True, may_be_empty=True) if axes else x


def _real(op: Op, x: Node) -> Node:
    return widen(op.builder, x) if is_float(x.dtype) else op.builder.cast(x, FLOAT64)


def _mean(op: Op, x: Node, axes: Sequence[int]) -> Node:
    if is_float(x.dtype):
        return statistics.mean(op.builder, x, axes, keepdims=True) if axes else x
    total, count = _total(op, x, axes), math.prod(x.shape[axis] for axis in axes)
    return divide(op, total, op.builder.constant(0 if same(total.size, 0) else count, x.dtype))


def _squares(op: Op, x: Node, axes: Sequence[int]) -> Node:
    wide = widen(op.builder, x)
    return _total(op, op.apply("mul", wide, wide), axes)


REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda op, x, axes: _total(op, op.apply("abs", x), axes),
    "ReduceL2": lambda op, x, axes: op.apply("sqrt", _squares(op, _real(op, x), axes)),
    "ReduceLogSum": lambda op, x, axes: op.apply("log", _total(op, _real(op, x), axes)),
    "ReduceLogSumExp": lambda op, x, axes: logsumexp(op.builder, _real(op, x), axes),
    "ReduceMax": lambda op, x, axes: _total(op, x, axes, "max"),
    "ReduceMean": _mean,
    "ReduceMin": lambda op, x, axes: _total(op, x, axes, "min"),
    "ReduceProd": lambda op, x, axes: _total(op, x, axes, "prod"),
    "ReduceSum": _total,
    "ReduceSumSquare": _squares,
}


def _reduce(reduction: Reduction) -> Rule:
    def rule(op: Op, x: Node, axes: Node | None = None) -> Node:
        everything = () if op["noop_with_empty_axes"] else range(len(x.shape))
        named = movement.distinct_axes(op.setting("axes", axes) or everything, len(x.shape))
        result = op.builder.cast(reduction(op, x, named), x.dtype)
        return result if op["keepdims"] else movement.squeeze(op.builder, result, named)

    return rule


def _position_of(name: str) -> Rule:
    def rule(op: Op, x: Node) -> Node:
        axis = op.axis(x)
        if not op["select_last_index"]:
            return op.builder.reduce(name, x, [axis], op["keepdims"])
        backwards = movement.flip(op.builder, x, [axis])
        from_end = op.builder.reduce(name, backwards, [axis], op["keepdims"])
        return op.apply("sub", x.shape[axis] - 1, from_end)

    return rule


def _running(name: str, start: int) -> Rule:
    def rule(op: Op, x: Node, along: Node) -> Node:
        builder, axis = op.builder, normal_axis(op.number(along), len(x.shape))
        flipped = [axis] if op["reverse"] else []
        x = movement.flip(builder, x, flipped)
        if op["exclusive"]:
            widths = [(int(k == axis), 0) for k in range(len(x.shape))]
            padded = builder.pad(x, widths, builder.constant(start, x.dtype))
            x = movement.slice_axis(builder, padded, axis, slice(-1))
        return movement.flip(builder, builder.scan(name, x, axis), flipped)

    return rule


def _top(op: Op, x: Node, k: Node | None = None) -> list[Node]:
    count = op["k"] if k is None else op.number(k)
    return sorting.ranked(op.builder, x, op.axis(x), op["largest"] != 0, slice(0, count))


RULES: dict[str, Rule] = {name: _reduce(reduction) for name, reduction in REDUCTIONS.items()} | {
    "ArgMax": _position_of("argmax"),
    "ArgMin": _position_of("argmin"),
    "CumProd": _running("cumprod", 1),
    "CumSum": _running("cumsum", 0),
    "TopK": _top,
}
