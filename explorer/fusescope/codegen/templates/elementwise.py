"""Kernels in which each thread takes a few adjacent positions and needs no other thread."""

from collections.abc import Callable

from fusescope.codegen import spelling
from fusescope.codegen.region import Binding, Lanes, Region
from fusescope.codegen.segments import in_segments
from fusescope.codegen.statements import Gap, Let, Loop, Statement, Tag
from fusescope.codegen.writer import (
    Writer,
    block_index,
    counter,
    define,
    leave_unless_below,
    thread_index,
)
from fusescope.ir.access import ROW
from fusescope.ir.index import Expr, constant
from fusescope.schedule.elementwise import FlatSchedule


def elementwise(writer: Writer, schedule: FlatSchedule) -> tuple[list[Statement], str]:
    flow = writer.flow

    def compute(binding: Binding, lanes: Lanes) -> list[Statement]:
        return Region(writer, binding, lanes).run(flow.of_kind("lookup"), flow.stores)

    def work(position: Expr, lanes: Lanes) -> list[Statement]:
        return in_segments(writer, {ROW: position}, lanes, compute)

    if not writer.gpu:
        summary = f"each block takes {schedule.span:,} elements, {schedule.vector:,} at a time"
    elif schedule.vector > 1:
        summary = f"each thread takes {schedule.vector} adjacent elements"
    else:
        summary = "each thread takes one element"
    return for_each_position(writer, schedule, work), summary


def for_each_position(
    writer: Writer, schedule: FlatSchedule, work: Callable[[Expr, Lanes], list[Statement]]
) -> list[Statement]:
    size, vector = writer.flow.domain.size, schedule.vector
    first = block_index(schedule.blocks) * schedule.span
    body: list[Statement] = []
    if writer.gpu:
        tag = writer.step(
            "Find this thread's elements",
            "Adjacent threads take adjacent elements, so a warp's accesses coalesce."
            + (" Threads past the end have nothing to do." if size % schedule.span else ""),
        )
        start = define(body, tag, "i", first + thread_index(schedule.threads) * vector)
        start = leave_unless_below(body, tag, start, size)
        lanes = lanes_from(body, tag, start, vector, size)
        return [*body, Gap(), *work(start + lanes.index, lanes)]
    tag = writer.step(
        "Find this block's elements",
        "A block is one stretch of the array, and OpenMP hands the blocks to the cores.",
    )
    if schedule.span == vector:
        start = define(body, tag, "i", first)
        lanes = lanes_from(body, tag, start, vector, size)
        return [*body, *work(start + lanes.index, lanes)]
    inner: list[Statement] = []
    start = counter("i", size, vector)
    lanes = lanes_from(inner, tag, start, vector, size)
    inner += work(start + lanes.index, lanes)
    return block_loop(tag, "i", first, schedule.span, size, vector, inner)


def lanes_from(body: list[Statement], tag: Tag, start: Expr, vector: int, size: int) -> Lanes:
    """The lanes that begin at `start`. If the last vector is short, `count` says how short."""
    if size % vector == 0:
        return Lanes(vector)
    left = spelling.index(constant(size) - start)
    text = f"{left} < {vector} ? {left} : {vector}" if start.terms else str(min(size, vector))
    body.append(Let(tag, "int", "count", text, optional=True))
    return Lanes(vector, ragged=True)


def block_loop(
    tag: Tag, name: str, first: Expr, span: int, size: int, step: int, inner: list[Statement]
) -> list[Statement]:
    """On the CPU, a block's loop over its `span` positions."""
    body: list[Statement] = []
    first = define(body, tag, "first", first)
    kind, last = spelling.index_type(size + span), spelling.index(first + span)
    if not first.terms:
        last = str(size)
    elif size % span:
        body.append(Let(tag, kind, "last", f"{last} < {size} ? {last} : {size}"))
        last = "last"
    advance = f"++{name}" if step == 1 else f"{name} += {step}"
    header = f"{kind} {name} = {spelling.index(first)}; {name} < {last}; {advance}"
    return [*body, Loop(tag, header, inner)]
