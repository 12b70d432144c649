"""Schedules elementwise kernels that read along one axis and write along another."""

import math
from dataclasses import dataclass

from fusescope.fusion.dataflow import Access, Dataflow, Value
from fusescope.ir.dtypes import accumulator_of
from fusescope.ir.layout import Run, run_of
from fusescope.ir.sizes import common_divisor, divides, multiple_of, typical
from fusescope.plan import ALIGNMENT
from fusescope.schedule.settings import CPU_STACK_BYTES, Request, Schedule, ceil_div
from fusescope.schedule.vectors import major, straight_run
from fusescope.targets import MAX_STATIC_SHARED_BYTES

SHORTEST_SIDE = 16
"""Along a shorter axis most of a tile would be empty, and the cache does as well."""
SMALLEST_STAGED = 4096
"""In bytes: one tile."""
CPU_TILE = (128, 256)
"""Wide, because the output and the other inputs are fetched best in long runs."""


@dataclass(frozen=True)
class TileSchedule(Schedule):
    """Position `i` is `(outer * height + y) * stride + middle * width + x`.

    The stores are contiguous along x, and the `staged` loads along y.
    """

    tile: tuple[int, int]  # its height and width
    height: int
    width: int
    stride: int
    staged: tuple[Value, ...]


def _contiguous_run(load: Value) -> Run | None:
    if load.guard or load.needs or not load.offset.terms:
        return None
    run = run_of(*load.offset.terms[-1])
    return run if run and run.weight == 1 else None


def _is_read_again_and_again(access: Access, size: int) -> bool:
    """Whether it is broadcast, as grouped heads are, while adjacent threads still read apart."""
    strides = [run.stride for term in access.offset.terms if (run := run_of(*term))]
    return (
        1 in strides
        and SMALLEST_STAGED <= access.nbytes < typical(size) * access.node.dtype.itemsize
    )


def schedule_transpose(flow: Dataflow, request: Request) -> TileSchedule | None:
    """None unless a large load is contiguous along another axis than the stores are."""
    if flow.domain.kind != "elementwise":
        return None
    size, gpu = flow.domain.size, request.target.is_gpu
    repeated = [a for a in flow.accesses if gpu and _is_read_again_and_again(a, size)]
    voters = [*major(flow.accesses), *repeated]
    runs = {load: _contiguous_run(load) for load in flow.of_kind("load")}
    for load, run in runs.items():
        votes = [a for a in voters if a.node is load.node and a.offset == load.offset]
        if not (votes and run and run.stride != 1 and divides(run.stride * run.extent, size)):
            continue
        width = common_divisor(run.stride, straight_run(votes, run.variable, size))
        whole = votes[0].nbytes == typical(size) * load.node.dtype.itemsize or votes[0] in repeated
        if whole and min(typical(width), typical(run.extent)) >= SHORTEST_SIDE:
            alike = [other for other in runs if runs[other] == run]
            return _tiled(size, run, width, alike, request)
    return None


def _tiled(size: int, run: Run, width: int, loads: list[Value], request: Request) -> TileSchedule:
    sides = width, run.extent
    if request.target.is_gpu:
        natural = min(8, ALIGNMENT // min(load.node.dtype.itemsize for load in loads))
        vector = request.vector(math.gcd(natural, *map(multiple_of, sides)), sides, most=8)
        tile = (64, 64) if vector == 8 else (32, 32)
        room = MAX_STATIC_SHARED_BYTES
    else:
        itemsize = sum(accumulator_of(load.node.dtype).itemsize for load in loads)
        widest = CPU_TILE[1] if itemsize <= 4 else CPU_TILE[0]
        vector = request.vector(min(typical(width), widest), most=widest)
        if vector == 1:
            raise request.refuse("vector", "it is also the width of the tile")
        tile = (min(typical(run.extent), CPU_TILE[0]), vector)
        room = CPU_STACK_BYTES
    staged = []
    for load in loads:
        room -= tile[1] * (tile[0] + 1) * accumulator_of(load.node.dtype).itemsize
        if room >= 0:
            staged.append(load)
    tiles = ceil_div(run.extent, tile[0]) * ceil_div(width, tile[1])
    blocks = size // (run.extent * width) * tiles
    threads = request.threads(256)
    return TileSchedule(
        "transpose", threads, vector, blocks, tile, run.extent, width, run.stride, tuple(staged)
    )
