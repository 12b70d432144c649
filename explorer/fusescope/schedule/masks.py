"""Which keys an index mask leaves to a query, so that attention can skip the others' tiles."""

from typing import NamedTuple

import numpy as np

from fusescope.fusion.dataflow import Value
from fusescope.ir.access import INNER, ROW
from fusescope.ir.dtypes import INT64, is_float, is_integer
from fusescope.ir.index import Condition, Expr, Variable, constant
from fusescope.ir.sizes import at_most, grown

DEPTH = 12  # ops behind the scores, within which a mask is found

_RANGES = {"lt": (None, -1), "le": (None, 0), "gt": (1, None), "ge": (0, None)}
"""Of the first operand less the second, where a comparison holds."""
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


class Edge(NamedTuple):
    """The key `query * slope + offset`. The slope is 0 or 1."""

    slope: int
    offset: int


def key_range(scores: Value) -> tuple[Edge | None, Edge | None]:
    """A first and a last key, where there is one, outside which the score is surely -inf."""
    lows, highs = list[Edge](), list[Edge]()
    for each in _unless_masked(scores):
        factors = {x.name: k for x, k in each.expr.terms if type(x) is Variable}
        sign = factors.get(INNER, 0)
        slope = -factors.get(ROW, 0) * sign
        if sign not in (1, -1) or slope not in (0, 1) or len(each.expr.terms) != 1 + slope:
            continue
        for bound, edges in zip((each.low, each.high)[::sign], (lows, highs), strict=True):
            if bound is not None:
                edges.append(Edge(slope, (bound - each.expr.constant) * sign))
    first = max(lows, key=lambda x: (x.slope, grown(x.offset)), default=None)
    return first, min(highs, key=lambda x: (-x.slope, grown(x.offset)), default=None)


def _literal(value: Value) -> float | None:
    return float(value.node.attrs["value"].flat[0]) if value.kind == "literal" else None


def _op(value: Value, depth: int) -> str | None:
    return value.node.op if value.kind == "op" and depth > 0 else None


def _branches(where: Value) -> list[tuple[bool, Value, float | None]]:
    """For each outcome of its test: the operand that it gives, and the other if it is a literal."""
    _, first, second = where.operands
    return [(True, first, _literal(second)), (False, second, _literal(first))]


def _unless_masked(value: Value, depth: int = DEPTH) -> list[Condition]:
    """Conditions that all hold where the value is not -inf."""
    op, operands = _op(value, depth), value.operands
    for truth, kept, other in _branches(value) if op == "where" else ():
        if other == -np.inf:
            return _implied(operands[0], truth, depth - 1) + _unless_masked(kept, depth - 1)
    keeps_sign = op in ("mul", "div") and 0 < (_literal(operands[1]) or 0) < np.inf
    if keeps_sign or (op == "cast" and is_float(operands[0].node.dtype)):
        return _unless_masked(operands[0], depth - 1)
    return [x for each in operands for x in _unless_masked(each, depth - 1)] if op == "add" else []


def _implied(test: Value, truth: bool, depth: int) -> list[Condition]:
    op, operands, depth = _op(test, depth), test.operands, depth - 1
    if op == "not":
        return _implied(operands[0], not truth, depth)
    if op == ("and" if truth else "or"):
        return [x for each in operands for x in _implied(each, truth, depth)]
    for taken, kept, other in _branches(test) if op == "where" else ():
        if other == (not truth):
            return _implied(operands[0], taken, depth) + _implied(kept, truth, depth)
    if op in _RANGES and (a := _index(operands[0], depth)) and (b := _index(operands[1], depth)):
        return [Condition(a - b, *_RANGES[op if truth else _OPPOSITES[op]])]
    return []


def _index(value: Value, depth: int) -> Expr | None:
    """The value as an index expression, if it is one that cannot overflow its dtype."""
    op, dtype, found = _op(value, depth), value.node.dtype, None
    if not is_integer(dtype):
        return None
    if value.kind == "iota":
        found = value.offset
    elif value.kind == "literal":
        found = constant(int(value.node.attrs["value"].flat[0]))
    elif op in ("add", "sub", "cast"):
        parts = [each for operand in value.operands if (each := _index(operand, depth - 1))]
        if len(parts) == len(value.operands):
            found = parts[0] if op == "cast" else parts[0] + parts[1] * (1 if op == "add" else -1)
    if not found:
        return None
    limits, ends = np.iinfo(dtype), (found.low, found.high)
    if dtype == INT64:  # no size comes near its limits
        ends = grown(found.low), grown(found.high)
    return found if at_most(limits.min, ends[0]) and at_most(ends[1], limits.max) else None
