"""Kernels in which a block takes one stretch of the positions, or one transposed tile."""

from collections.abc import Callable, Iterable

from fusescope.codegen.cpu.prefetch import prefetches
from fusescope.codegen.cpu.region import CpuRegion
from fusescope.codegen.cpu.segments import in_segments
from fusescope.codegen.indices import below, block_index, counter, define, guarded
from fusescope.codegen.region import Binding, unless_failed
from fusescope.codegen.skeletons.transpose import Transpose
from fusescope.codegen.vectors import Vector, vector_at
from fusescope.codegen.writer import Writer
from fusescope.fusion.dataflow import Store, Value
from fusescope.ir.access import ROW
from fusescope.ir.index import Expr
from fusescope.kernel.expressions import Expression, Name, index_dtype, least
from fusescope.kernel.statements import For, Gap, Let, Statement, Tag
from fusescope.schedule.elementwise import FlatSchedule
from fusescope.schedule.transpose import TileSchedule

ROWS_AHEAD = 3


def elementwise(writer: Writer, schedule: FlatSchedule) -> tuple[list[Statement], str]:
    flow, size, width, span = writer.flow, writer.flow.domain.size, schedule.vector, schedule.span

    def work(binding: Binding, vector: Vector) -> list[Statement]:
        return CpuRegion(writer, binding, vector).run(flow.of_kind("lookup"), flow.stores)

    opening = unless_failed(writer)
    tag = writer.step(
        "Find this block's elements",
        "A block is one stretch of the array, and OpenMP hands the blocks to the cores.",
    )
    if run := schedule.run:
        count, vector = size // run, Vector(run)
        body = work({ROW: counter("row", count, 1) * run + vector.index}, vector)
        first = block_index(schedule.blocks) * (span // run)
        body = block_loop(tag, "row", first, span // run, count, 1, body)
        return opening + body, f"each block takes {span // run:,} rows of {run}"
    body, first = list[Statement](), block_index(schedule.blocks) * span
    start = define(body, tag, "i", first) if span == width else counter("i", size, width)
    vector = vector_at(body, tag, start, width, size)
    body += in_segments(writer, work, {ROW: start + vector.index}, vector)
    if span != width:
        body = block_loop(tag, "i", first, span, size, width, body)
    return opening + body, f"each block takes {span:,} elements, {width:,} at a time"


def block_loop(
    tag: Tag, name: str, first: Expr, span: int, size: int, step: int, inner: list[Statement]
) -> list[Statement]:
    """A block's loop over its `span` positions."""
    body, dtype = list[Statement](), index_dtype(size + span)
    first = define(body, tag, "first", first)
    last: Expression = first + span if first.terms else size
    if first.terms and size % span:
        body.append(Let(tag, dtype, Name("last"), least(last, size)))
        last = Name("last")
    return [*body, For(tag, dtype, Name(name), first, (last,), inner, step)]


def transpose(writer: Writer, schedule: TileSchedule) -> tuple[list[Statement], str]:
    def fetch_ahead(
        accesses: Iterable[Value | Store],
        row: tuple[Expr, int],
        place: Callable[[Expr], Binding],
        vector: Vector,
    ) -> list[Statement]:
        why = "A tile's rows are too short for the hardware prefetcher to predict the next ones."
        tag = writer.step("Prefetch", why)
        inside, now = below(row[0], row[1] - ROWS_AHEAD)
        hints = prefetches(writer, tag, accesses, place(now + ROWS_AHEAD), vector)
        return guarded(tag, inside, hints)

    kernel = Transpose(writer, schedule, CpuRegion, shared=False)
    body = [*kernel.opening, Gap(), *kernel.fill(schedule.tile[0], fetch_ahead)]
    return [*body, Gap(), *kernel.finish(fetch_ahead)], kernel.summary
