"""Branches and loops whose course is known at import: one branch is taken, loops are unrolled.

A graph attribute is a function here, from the values of its inputs to those of its outputs.
"""

import itertools
from collections.abc import Sequence

from fusescope.errors import ShapeError, SizeNeededError, UnsupportedError
from fusescope.frontends.composites import movement
from fusescope.frontends.models import LARGEST_FIXED
from fusescope.frontends.onnx.op import Op, Rule, Value, tensor
from fusescope.ir.dtypes import INT64
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis
from fusescope.ir.sizes import is_dynamic


def _holds(op: Op, condition: Value) -> bool:
    """As for a shape, the program is specialised on any small inputs that the condition needs."""
    node = tensor(condition)
    try:
        return bool(op.number(node))
    except SizeNeededError:
        raise
    except UnsupportedError:
        raise UnsupportedError(
            f"Its condition depends on a kernel's result or on an input of more than "
            f"{LARGEST_FIXED} values, and control flow that depends on data is not supported. Use "
            "Where, or export each branch as a model of its own."
        ) from None


def _stacked(op: Op, parts: Sequence[Value], axis: int, is_empty: bool) -> Node:
    """A loop that never runs is given one trial round, which only supplies the shapes."""
    result = movement.stack(op.builder, list(map(tensor, parts)), axis)
    return movement.slice_axis(op.builder, result, axis, slice(0)) if is_empty else result


def _loop(
    op: Op, trips: Node | None = None, go_on: Node | None = None, *starts: Value
) -> list[Value]:
    builder, states, rounds = op.builder, list(starts), []
    true = builder.constant(True)
    condition = go_on or true
    if is_dynamic(count := None if trips is None else op.number(trips)):
        raise SizeNeededError(
            f"A loop is unrolled, and its `{count}` trips are counted only at run time."
        )
    for trip in itertools.count() if count is None else range(count):
        if go_on is not None and not _holds(op, condition):
            break
        condition, *results = op["body"](builder.constant(trip, INT64), condition, *states)
        if go_on is None and not _holds(op, condition):
            raise UnsupportedError("Its body ends a loop that has no condition. Give it one.")
        states = results[: len(states)]
        rounds.append(results[len(states) :])
    kept = rounds or [op["body"](builder.constant(0, INT64), true, *states)[1 + len(states) :]]
    return [*states, *(_stacked(op, each, 0, not rounds) for each in zip(*kept, strict=True))]


def _scan(op: Op, *operands: Node) -> list[Node]:
    builder, count = op.builder, op["num_scan_inputs"]
    states, scanned = list(operands[:-count]), operands[-count:]

    def settings(side: str, length: int) -> list[tuple[int, int]]:
        axes, backwards = (op[f"scan_{side}_{k}"] or [0] * length for k in ("axes", "directions"))
        return [(axis, -1 if back else 1) for axis, back in zip(axes, backwards, strict=True)]

    sequences, trial = [], []
    for x, (axis, step) in zip(scanned, settings("input", count), strict=True):
        axis = normal_axis(axis, len(x.shape))
        sequences.append(movement.unstack(builder, x, axis)[::step])
        trial.append(builder.full(x.shape[:axis] + x.shape[axis + 1 :], 0, x.dtype))
    if len(set(map(len, sequences))) != 1:
        raise ShapeError(f"Its inputs have the lengths {list(map(len, sequences))}.")
    rounds = []
    for elements in zip(*sequences, strict=True):
        results = op["body"](*states, *elements)
        states = results[: len(states)]
        rounds.append(results[len(states) :])
    columns = list(zip(*(rounds or [op["body"](*states, *trial)[len(states) :]]), strict=True))
    return states + [
        _stacked(op, parts[::step], axis, not rounds)
        for parts, (axis, step) in zip(columns, settings("output", len(columns)), strict=True)
    ]


RULES: dict[str, Rule] = {
    "If": lambda op, condition: op["then_branch" if _holds(op, condition) else "else_branch"](),
    "Loop": _loop,
    "Scan": _scan,
}
