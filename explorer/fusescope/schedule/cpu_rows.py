"""Schedules reductions and scans for the CPU."""

from dataclasses import replace

from fusescope.fusion.cost import instructions_of
from fusescope.fusion.dataflow import Dataflow, Value, needed
from fusescope.ir.access import COLUMN, ROW
from fusescope.ir.sizes import is_dynamic, typical
from fusescope.schedule.elementwise import CPU_BLOCK
from fusescope.schedule.rows import TINY_ROW, RowSchedule, is_tall, kind_of, registers_of
from fusescope.schedule.settings import (
    CPU_STACK_BYTES,
    Request,
    ceil_div,
)
from fusescope.schedule.sweeps import Sweep, lifetimes, sweeps_of
from fusescope.schedule.vectors import cpu_width, straight_run

CPU_WIDTH = 32
SHORTEST_CPU_RUN = 8
FETCHED_ROWS = range(512, 1 << 17)
"""The processor looks past a shorter row by itself, and a longer one would crowd the cache."""
WORTH_KEEPING = 8
"""On the CPU a row stays in the cache, so only values that cost this many instructions are kept."""


def schedule_cpu_rows(flow: Dataflow, request: Request) -> RowSchedule:
    length, sweeps, tall = flow.domain.columns, sweeps_of(flow), is_tall(flow)
    # Along a window such as 5 x 5, the inner loop would be only one side of it long.
    run = straight_run(flow.accesses, COLUMN, length)
    others = length, SHORTEST_CPU_RUN, straight_run(flow.accesses, ROW, flow.domain.rows)
    is_short = typical(run) < min(map(typical, others))
    if tall or (not is_dynamic(length) and length <= TINY_ROW) or is_short:
        return replace(_across(flow, request, sweeps), of_columns=tall)
    return _along(flow, request, sweeps)


def _along(flow: Dataflow, request: Request, sweeps: list[Sweep]) -> RowSchedule:
    rows, length = flow.domain.rows, flow.domain.columns
    if flow.domain.kind == "scan":
        vector = request.vector(1, most=1)
    elif straight_run(flow.accesses, COLUMN, length) == length:
        vector = request.vector(
            CPU_WIDTH if is_dynamic(length) else min(length, CPU_WIDTH), most=1024
        )
    else:
        vector = request.vector(cpu_width(flow.accesses, COLUMN, length, 2 * CPU_WIDTH), most=1024)
    trips, rows_per_block = ceil_div(typical(length), vector), ceil_div(CPU_BLOCK, typical(length))
    rows_per_block = rows_per_block if is_dynamic(rows) else min(rows, rows_per_block)
    kept: set[Value] = set()
    for value in sorted(lifetimes(sweeps), key=lambda value: value.rank):
        repeated = needed([value], kept | {v for v in flow.values if COLUMN not in v.variables})
        costly = sum(instructions_of(v.node) for v in repeated if v.kind == "op") >= WORTH_KEEPING
        if costly and registers_of([*kept, value]) * 4 * trips * vector <= CPU_STACK_BYTES:
            kept.add(value)
    if not (kept and request.bounds(length, trips * vector)):
        kept, trips = set(), ceil_div(length, vector)
    return RowSchedule(
        kind_of(flow, across=False),
        request.threads(1),
        vector,
        blocks=ceil_div(rows, rows_per_block),
        across=False,
        row_threads=1,
        trips=trips,
        rows_per_block=rows_per_block,
        sweeps=sweeps,
        resident=bool(kept),
        kept=frozenset(kept),
        fetches_ahead=_busiest_later_sweep(flow, sweeps),
    )


def _busiest_later_sweep(flow: Dataflow, sweeps: list[Sweep]) -> int | None:
    """Memory stands idle while a sweep works on a row that is already in the cache."""
    later = [number for number, sweep in enumerate(sweeps) if sweep.roots][1:]
    if not later or typical(flow.domain.columns) not in FETCHED_ROWS:
        return None
    return max(later, key=lambda k: sum(instructions_of(v.node) for v in sweeps[k].fresh))


def _across(flow: Dataflow, request: Request, sweeps: list[Sweep]) -> RowSchedule:
    rows = flow.domain.rows
    # Each value that is the same for a whole row becomes an array on the stack.
    arrays = registers_of(value for value in flow.values if COLUMN not in value.variables)
    most = max(8, min(1024, CPU_STACK_BYTES // (32 * max(1, arrays))))
    vector = request.vector(cpu_width(flow.accesses, ROW, rows, most), most=most)
    return RowSchedule(
        kind_of(flow, across=True),
        request.threads(1),
        vector,
        blocks=ceil_div(rows, vector),
        across=True,
        row_threads=1,
        trips=flow.domain.columns,
        rows_per_block=vector,
        sweeps=sweeps,
        resident=False,
        kept=frozenset(),
    )
