"""Schedules attention: a block's tile of queries, and the tile of keys that it takes at a time."""

from dataclasses import dataclass
from typing import Any

from fusescope.fusion.dataflow import Dataflow
from fusescope.ir.access import COLUMN, FEATURE, INNER, ROW
from fusescope.ir.dtypes import DType, is_half
from fusescope.ir.layout import mostly_across_rows
from fusescope.ir.sizes import typical
from fusescope.schedule.masks import Edge, key_range
from fusescope.schedule.matmul import (
    FRAGMENT,
    PORTABLE_SHARED_BYTES,
    Engine,
    MatmulSchedule,
    Operand,
    check_shared_memory,
    engine_for,
    epilogue_of,
    epilogue_vector,
    operand_dtype,
    operand_of,
    refuse,
)
from fusescope.schedule.settings import Request, ceil_div, next_power_of_two
from fusescope.targets import WARP, most_shared_bytes

MOST_ACCUMULATORS = 176  # of a thread's 255 registers, for its scores and its results
_TILES = {
    2: [(128, 64), (64, 64), (64, 32)],
    4: [(128, 32), (64, 32), (64, 16), (32, 16), (16, 16)],
}
"""Queries and keys, by the size of an element. The first that fits shared memory is the default."""


@dataclass(frozen=True)
class AttentionSchedule(MatmulSchedule):
    """It is the matmul with the values, which are `a` and `b`. `tile_n` holds the whole head."""

    queries: Operand | None  # None if the scores come from no matmul of its own
    keys: Operand | None
    features: int  # of a query, rounded up to a whole mma
    first_key: Edge | None
    last_key: Edge | None

    @property
    def settings(self) -> dict[str, Any]:
        tiles = {"tile_m": self.tile_m, "tile_k": self.tile_k}
        return {"threads": self.threads, "vector": self.vector, **tiles}


def _stored(size: int, dtype: DType) -> int:
    """A swizzled row has 32 bytes, 64, or a multiple of 128."""
    line = 128 // dtype.itemsize
    return max(FRAGMENT, next_power_of_two(size)) if size <= line else ceil_div(size, line) * line


def head_of(flow: Dataflow) -> int:
    """The columns of the values. The result may have more, for the sums of its weights."""
    return flow.graph[flow.of_kind("matmul")[0].node.inputs[1]].shape[-1]


def schedule_attention(flow: Dataflow, request: Request, fast: bool) -> AttentionSchedule:
    (gemm,), domain, target = flow.of_kind("matmul"), flow.domain, request.target
    scores, dtype = flow.of_kind("scores"), operand_dtype(flow)
    features = flow.graph[scores[0].node.inputs[0]].shape[-1] if scores else 0
    head, width = (
        ceil_div(head_of(flow), FRAGMENT) * FRAGMENT,
        _stored(features, dtype) * bool(scores),
    )
    engine: Engine = "mma" if engine_for(dtype, target, fast) == "mma" else "lanes"

    across = mostly_across_rows((access.offset, access.nbytes) for access in epilogue_of(flow))
    vector = epilogue_vector(flow, request, engine, across)

    def bytes_for(queries: int, keys: int) -> int:
        """Results that cannot be stored from registers are laid over the operands' tiles."""
        weights = 0 if is_half(dtype) else queries * keys
        tiles = queries * width + keys * (width + _stored(head, dtype)) + weights
        results = (queries + 4) * head if across else queries * (head + 8) * (vector not in (2, 4))
        return max(tiles * dtype.itemsize, 4 * results)

    waves = typical(domain.batches * ceil_div(domain.rows, 128)) // target.multiprocessors
    tallest, longest = (max(FRAGMENT, next_power_of_two(x)) for x in (domain.rows, domain.keys))
    tallest = min(tallest, 128 if waves else 64)
    # Fewer scores leave registers for a wide head, for 32 queries to a warp, or for a third block.
    is_short = head > 192 or (tallest == 128 and (64 < head <= 128 or (head == 64 and waves >= 3)))
    longest = min(longest, 32 if is_short else 64)
    room = min(PORTABLE_SHARED_BYTES, most_shared_bytes(target))
    tiles = [(min(m, tallest), min(k, longest)) for m, k in _TILES[dtype.itemsize]]
    default_m, default_k = next((tile for tile in tiles if bytes_for(*tile) <= room), tiles[-1])
    tile_m = request.choice("tile_m", default_m, (16, 32, 64, 128, 256))
    tile_k = request.choice("tile_k", default_k, (16, 32, 64, 128))
    # A warp with 32 queries reads the keys and values half as often for each.
    is_tall = tile_m >= 128 or (engine == "lanes" and tile_m == 64 and waves > 0)
    per_warp = 32 if is_tall and head + tile_k <= 160 else FRAGMENT
    threads = request.threads(tile_m // per_warp * WARP)
    warps = threads // WARP
    if tile_m % (warps * FRAGMENT):
        raise refuse(request, f"{warps} warps cannot share {tile_m} queries, 16 at a time")
    if tile_m * (head + tile_k) > MOST_ACCUMULATORS * threads:
        raise refuse(request, f"{threads} threads cannot hold that many results in registers")

    def operand(k: int, axes: dict[str, tuple[int, int]], of_scores: bool = True) -> Operand:
        return operand_of(
            flow, (scores[0] if of_scores else gemm).operands[k], axes, engine, target
        )

    along = {FEATURE: (width, features)}
    keys = {INNER: (tile_k, domain.keys)}
    values = operand(1, {COLUMN: (_stored(head, dtype), head_of(flow)), **keys}, of_scores=False)
    first_key, last_key = key_range(gemm.operands[0])
    schedule = AttentionSchedule(
        "attention",
        threads,
        vector,
        blocks=domain.batches * ceil_div(domain.rows, tile_m),
        shared_bytes=bytes_for(tile_m, tile_k),
        engine=engine,
        tile_m=tile_m,
        tile_n=head,
        tile_k=tile_k,
        stages=1,
        grid=(warps, 1),
        a=values,
        b=values,
        across=across,
        result_padding=4 if across else 8,
        band=1,
        queries=operand(0, {ROW: (tile_m, domain.rows), **along}) if scores else None,
        keys=operand(1, keys | along) if scores else None,
        features=ceil_div(features, FRAGMENT) * FRAGMENT,
        first_key=first_key,
        last_key=last_key,
    )
    check_shared_memory(schedule.shared_bytes, request)
    return schedule
