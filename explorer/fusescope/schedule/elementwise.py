"""Schedules kernels in which each thread works on its own positions, with no cooperation."""

from dataclasses import dataclass

from fusescope.fusion.dataflow import Access, Dataflow
from fusescope.ir.access import ROW
from fusescope.ir.sizes import is_dynamic, multiple_of, typical
from fusescope.schedule.settings import GPU_VECTORS, Request, Schedule, ceil_div
from fusescope.schedule.vectors import best_width, cpu_width, straight_run
from fusescope.targets import WARP

THREADS = 256
CPU_BLOCK = 1 << 14
"""Elements in a block on the CPU: enough to hide the cost of handing it to a core."""
LONG_RUN = 64
"""An inner loop of this fixed length is as fast as one along a whole axis."""


@dataclass(frozen=True)
class FlatSchedule(Schedule):
    span: int  # positions in a block
    run: int = 0  # on the CPU, the length of the inner loop if that is given at run time


def schedule_elementwise(flow: Dataflow, request: Request) -> FlatSchedule:
    size, kind = flow.domain.size, flow.domain.kind
    combines = any(store.combines for store in flow.stores)
    if not request.target.is_gpu:
        counts = [Access(iota.node, iota.offset, (), 0) for iota in flow.of_kind("iota")]
        vector = request.vector(cpu_width([*flow.accesses, *counts], ROW, size, CPU_BLOCK))
        run = straight_run([*flow.accesses, *counts], ROW, size)
        if is_dynamic(run) and run != size and multiple_of(run) < LONG_RUN:
            runs = size // run if combines else ceil_div(CPU_BLOCK, typical(run))
            blocks = 1 if combines else ceil_div(size // run, runs)
            return FlatSchedule(kind, request.threads(1), vector, blocks, runs * run, run)
    elif combines:  # atomics take one element, so adjacent threads take adjacent ones
        vector = request.vector(1)
    else:
        vector = request.vector(best_width(flow.accesses, ROW, size, GPU_VECTORS))
    most = CPU_BLOCK if is_dynamic(size) else size  # a small example must not shrink the blocks
    threads = request.threads(min(THREADS, ceil_div(most, vector * WARP) * WARP))
    if request.target.is_gpu:
        span = threads * vector
    elif combines:  # a scatter stays on one core, where it needs no atomics and keeps its order
        return FlatSchedule(kind, threads, vector, 1, ceil_div(size, vector) * vector)
    else:
        span = ceil_div(min(most, CPU_BLOCK), vector) * vector
    return FlatSchedule(kind, threads, vector, ceil_div(size, span), span)
