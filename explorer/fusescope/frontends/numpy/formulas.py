"""Reads a value that NumPy computed from sizes alone as the formula that it is.

`np.minimum(n, 8)` is traced like any other call. Only when its result becomes a size, a slice's
bound or a branch's condition is it worked out again with sizes, and that may add a guard.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fusescope.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from fusescope.ir.graph import MAX_RANK, Node
from fusescope.ir.sizes import Size, is_dynamic, maximum, minimum

MOST_NODES = 64

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "mod", "neg", "abs")},
    **{op: getattr(operator, op) for op in ("eq", "ne", "lt", "le", "gt", "ge")},
    "div": operator.truediv,
    "floor_div": operator.floordiv,
    "floor": math.floor,
    "ceil": math.ceil,
    "maximum": maximum,
    "minimum": minimum,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"sum": sum, "prod": math.prod}
_CASTS: dict[Any, Callable[[Any], Any]] = {BOOL: bool, INT64: math.trunc, FLOAT64: operator.pos}
_KNOWN = {"size", "constant", "cast", "reshape", "concat", "slice", *_OPERATORS, *_REDUCTIONS}


def formula_of(nodes: Mapping[str, Node], root: Node, unrounded: bool) -> Any:
    """Of a scalar. None if it depends on an array, or on no size."""
    narrowed = nodes[root.inputs[0]] if root.op == "cast" else root
    if root.dtype.kind in "iu" and root.dtype.itemsize < 8 and narrowed.op == "size":  # np.int32(n)
        size = narrowed.attrs["formula"]
        limits = np.iinfo(root.dtype)
        return size if type(size) is Size and limits.min <= size <= limits.max else None
    if unrounded and root.dtype == FLOAT32:
        return narrowed.attrs["formula"] if narrowed.op == "size" else None
    if root.shape or not (behind := _behind(nodes, root)):
        return None
    if all(node.op != "size" for node in behind.values()):
        return None
    values: dict[str, list[Any]] = {}

    def value(name: str) -> list[Any]:
        if name not in values:
            values[name] = _elements(behind[name], *map(value, behind[name].inputs))
        return values[name]

    return value(root.name)[0]


def _behind(nodes: Mapping[str, Node], root: Node) -> dict[str, Node] | None:
    """Vectors as short as a shape are followed too."""
    found, pending = {}, [root]
    while pending:
        node = pending.pop()
        found[node.name] = node
        if node.op not in _KNOWN or node.dtype not in _CASTS or len(found) > MOST_NODES:
            return None
        if len(node.shape) > 1 or is_dynamic(node.size) or not 0 < node.size <= MAX_RANK:
            return None
        if node.dtype == BOOL and node.op in ("add", "mul"):
            return None
        pending += [nodes[name] for name in node.inputs if name not in found]
    return found


def _elements(node: Node, *operands: list[Any]) -> list[Any]:
    if node.op == "size":
        return [node.attrs["formula"]]
    if node.op == "constant":
        return list(node.attrs["value"].ravel().tolist())
    if node.op in ("reshape", "concat"):
        return [each for operand in operands for each in operand]
    if node.op == "slice":
        return operands[0][node.attrs["starts"][0] :: node.attrs["steps"][0]][: node.size]
    if node.op in _REDUCTIONS:
        return [_REDUCTIONS[node.op](operands[0])] if node.attrs["axes"] else operands[0]
    function = _CASTS[node.dtype] if node.op == "cast" else _OPERATORS[node.op]
    return [function(*(x[k % len(x)] for x in operands)) for k in range(node.size)]
