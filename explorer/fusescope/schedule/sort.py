"""Schedules a sort: how many rows a block holds, and how its threads load and store them."""

from dataclasses import dataclass
from typing import NamedTuple

from fusescope.fusion.dataflow import Access, Dataflow
from fusescope.ir.access import COLUMN, INNER
from fusescope.ir.dtypes import DType
from fusescope.ir.layout import mostly_across_rows
from fusescope.ir.sizes import is_dynamic
from fusescope.schedule.elementwise import CPU_BLOCK
from fusescope.schedule.settings import GPU_VECTORS, Request, Schedule, ceil_div, next_power_of_two
from fusescope.schedule.vectors import best_width
from fusescope.targets import MAX_THREADS, SORTED_BYTES, WARP

EACH, MOST_EACH = 8, 32
"""The entries in a thread's registers."""
USUAL_THREADS = 128
ADJACENT_ROWS = 16
"""Enough to fill a sector, where the rows lie side by side in memory."""


class Walk(NamedTuple):
    across: bool  # adjacent threads take adjacent rows
    vector: int


@dataclass(frozen=True)
class SortSchedule(Schedule):
    rows_per_block: int
    width: int  # of a padded row
    loading: Walk
    storing: Walk


def entry_bytes(dtype: DType, has_positions: bool) -> int:
    return max(4, dtype.itemsize) * (1 + has_positions)


def schedule_sort(flow: Dataflow, request: Request) -> SortSchedule:
    domain, sorts = flow.domain, flow.of_kind("sort")
    if not request.target.is_gpu:
        rows, plain = ceil_div(CPU_BLOCK, domain.keys), Walk(False, 1)
        rows = rows if is_dynamic(domain.rows) else min(domain.rows, rows)
        threads, vector = request.threads(1), request.vector(1, most=1)
        blocks = ceil_div(domain.rows, rows)
        return SortSchedule("sort", threads, vector, blocks, rows, domain.keys, plain, plain)

    def walk(accesses: list[Access], name: str, extent: int) -> Walk:
        if not accesses or mostly_across_rows(((x.offset, x.nbytes) for x in accesses), name):
            return Walk(bool(accesses), 1)
        widths = [x for x in GPU_VECTORS if extent % x == 0 and x <= request.vector(EACH)]
        return Walk(False, best_width(accesses, name, extent, widths))

    loading = walk([x for x in flow.accesses if INNER in x.offset.variables], INNER, domain.keys)
    rest = [x for x in flow.accesses if INNER not in x.offset.variables]
    storing = walk(rest, COLUMN, domain.columns)
    dtype = flow.graph[sorts[0].node.inputs[0]].dtype
    size = entry_bytes(dtype, any(x.node.op == "argsort" for x in sorts))
    width = next_power_of_two(domain.keys)
    wanted = max(USUAL_THREADS * EACH, width * (ADJACENT_ROWS if loading.across else 1))
    wanted = min(wanted, next_power_of_two(domain.rows) * width, SORTED_BYTES // size)
    threads = request.threads(min(MAX_THREADS, max(WARP, wanted // EACH)))
    entries = max(width, threads * EACH)
    if threads != next_power_of_two(threads):
        raise request.refuse("threads", "a bitonic network needs a power of two")
    if entries > threads * MOST_EACH:
        raise request.refuse("threads", f"they cannot hold {width:,} entries in registers")
    if entries * size > SORTED_BYTES:
        raise request.refuse("threads", f"their entries need over {SORTED_BYTES:,} bytes")
    rows, vector = entries // width, request.vector(max(loading.vector, storing.vector))
    blocks, shared = ceil_div(domain.rows, rows), entries * size
    return SortSchedule(
        "sort", threads, vector, blocks, rows, width, loading, storing, shared_bytes=shared
    )
