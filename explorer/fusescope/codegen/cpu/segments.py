"""Splits the loop over a vector where a guard changes, as at the edge of a padding.

A host compiler vectorises a guarded load badly or not at all. Within a segment the index layer
knows the element's range, and drops each guard that the range settles.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from fusescope.codegen.region import Binding
from fusescope.codegen.skeletons.rows import Work
from fusescope.codegen.vectors import Vector
from fusescope.codegen.writer import Writer
from fusescope.ir.index import Condition, substitute, within
from fusescope.ir.sizes import is_dynamic
from fusescope.kernel.statements import Scope, Statement
from fusescope.schedule.settings import ceil_div
from fusescope.schedule.vectors import ELEMENT

FEW_ELEMENTS = 16
"""Segments no longer than this run no faster than the whole loop did."""
MOST_VALUES = 600
"""Over all segments. Each repeats the loop's body, which costs compile time."""


def in_segments(writer: Writer, work: Work, binding: Binding, vector: Vector) -> list[Statement]:
    """What `work` emits, once for each segment. It must keep no value beyond its own statements."""
    cuts = [] if vector.ragged else _cuts(writer, binding, vector)
    parts = [range(first, end) for first, end in pairwise([0, *cuts, vector.width])]
    too_long = len(parts) * len(writer.flow.values) > MOST_VALUES
    if not cuts or too_long or max(map(len, parts)) <= FEW_ELEMENTS:
        return work(binding, vector)
    body: list[Statement] = []
    for part in parts:
        segment = replace(vector, part=part)
        narrowed = {
            name: substitute(expr, {ELEMENT: segment.index}) for name, expr in binding.items()
        }
        why = "No guard changes within these elements, so their loop tests fewer."
        body.append(
            Scope(writer.step(f"Elements {part[0]} to {part[-1]}", why), work(narrowed, segment))
        )
    return body


def _cuts(writer: Writer, binding: Binding, vector: Vector) -> list[int]:
    guards = [guard for value in writer.flow.values for guard in (value.guard, *value.choices)]
    cuts: set[int] = set()
    for each in {condition for guard in guards for condition in guard}:
        for condition in within(substitute(each.expr, binding), each.low, each.high) or ():
            cuts.update(_certain_between(condition, vector))
    return sorted(cut for cut in cuts if 0 < cut < vector.width)


def _certain_between(condition: Condition, vector: Vector) -> Iterator[int]:
    """The ends of the run of elements where the condition holds, whatever else it depends on."""
    step = next((k for atom, k in condition.expr.terms if atom == vector.index.atom), 0)
    rest = condition.expr - vector.index * step
    if is_dynamic(step, rest.low, rest.high, condition.low, condition.high):
        return
    # Where the edge moves over much of the loop, as along a diagonal, a cut settles little.
    if (
        not step
        or ELEMENT in rest.variables
        or 3 * (rest.high - rest.low) > abs(step) * vector.width
    ):
        return
    least = None if condition.low is None else condition.low - rest.low
    most = None if condition.high is None else condition.high - rest.high
    first, last = (least, most) if step > 0 else (most, least)
    if first is not None:
        yield ceil_div(first, step)
    if last is not None:
        yield last // step + 1
