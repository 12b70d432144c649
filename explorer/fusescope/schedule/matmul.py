"""Schedules GEMMs: the tile that a block owns, and how its operands get there."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fusescope.errors import OptionError
from fusescope.fusion.dataflow import Access, Dataflow, Value, needed
from fusescope.ir.access import COLUMN, FEATURE, INNER, ROW
from fusescope.ir.dtypes import FLOAT16, FLOAT32, DType, accumulator_of, is_half
from fusescope.ir.layout import fastest_variables, mostly_across_rows
from fusescope.ir.sizes import grown, typical
from fusescope.plan import ALIGNMENT
from fusescope.schedule.settings import GPU_VECTORS, Request, Schedule, ceil_div, next_power_of_two
from fusescope.schedule.vectors import best_width, bytes_at_once
from fusescope.targets import (
    DEFAULT_TARGET,
    FIRST_MMA,
    FIRST_TENSOR_CORES,
    HOPPER,
    KIB,
    WARP,
    Target,
    most_shared_bytes,
)

Engine = Literal["mma", "wgmma", "lanes", "wmma", "registers", "loops"]
FIRST_ARCHITECTURES: dict[Engine | None, int] = {
    "mma": FIRST_MMA,
    "wgmma": HOPPER,
    "wmma": FIRST_TENSOR_CORES,
}
IN_FRAGMENTS = ("mma", "wgmma", "lanes")
"""These read swizzled tiles, and leave each result in the lane where mma.sync does."""
FRAGMENT = 16
THREADS_ACROSS = 16
"""With register tiles, this many threads lie side by side along a row of the result."""
SIDES = (32, 64, 128, 256)
K_TILES = (16, 32, 64)
LONG_K = 512  # enough to repay a tile so large that no second block overlaps with its epilogue
LOAD_COSTS = {"mma": 80, "wgmma": 120, "wmma": 40, "registers": 56}
"""About as many multiplications take as long as bringing in one element of an operand."""
PORTABLE_SHARED_BYTES = 99 * KIB  # what a block may have on every GPU from sm_80
NEARLY_ALL = 0.9
LEAST_BAND = 8  # rows of tiles; the blocks of a wave then share both operands


@dataclass(frozen=True)
class Operand:
    """A tile in shared memory, whose rows run along the axis that is contiguous in the operand."""

    value: Value
    k_major: bool  # that axis is K
    rows: int
    columns: int
    padding: int  # spare columns, which shift each row to other banks
    vector: int
    is_copied: bool  # asynchronously, without passing through registers


@dataclass(frozen=True)
class MatmulSchedule(Schedule):
    """`vector` is the epilogue's. `grid` counts the warps, or threads, down and across a tile."""

    engine: Engine
    tile_m: int
    tile_n: int
    tile_k: int
    stages: int
    grid: tuple[int, int]
    a: Operand
    b: Operand
    across: bool  # the epilogue's stores are adjacent down the tile's columns
    result_padding: int
    band: int  # the rows of tiles that blocks go down before they go across
    twin: Operand | None = field(default=None, kw_only=True)  # the B of a second matmul with A
    offers_wgmma: bool = field(default=False, kw_only=True)

    @property
    def operands(self) -> dict[str, Operand]:
        return {"a": self.a, "b": self.b} | ({"c": self.twin} if self.twin else {})

    @property
    def from_registers(self) -> bool:
        """Whether the epilogue's runs are those that mma leaves in a thread, or in two."""
        return self.engine in IN_FRAGMENTS and not self.across and self.vector in (2, 4)

    @property
    def settings(self) -> dict[str, Any]:
        tiles = {"tile_m": self.tile_m, "tile_n": self.tile_n, "tile_k": self.tile_k}
        wgmma = {"wgmma": self.engine == "wgmma"} if self.offers_wgmma else {}
        return {**super().settings, **tiles, "stages": self.stages, **wgmma}

    @property
    def result_tile(self) -> tuple[int, int]:
        """Its padded shape in shared memory. Its rows run the way the stores do."""
        rows, columns = (self.tile_n, self.tile_m) if self.across else (self.tile_m, self.tile_n)
        return rows, columns + self.result_padding

    def result_bytes(self, dtype: DType) -> int:
        return math.prod(self.result_tile) * accumulator_of(dtype).itemsize

    def tile_bytes(self, operand: Operand, dtype: DType) -> int:
        return self.stages * operand.rows * (operand.columns + operand.padding) * dtype.itemsize


def k_of(flow: Dataflow) -> int:
    return flow.graph[flow.of_kind("matmul")[0].node.inputs[0]].shape[-1]


def operand_dtype(flow: Dataflow) -> DType:
    """The result's too, except that a GEMM of halves may keep its float32 accumulators."""
    return flow.graph[flow.of_kind("matmul")[0].node.inputs[1]].dtype


def engine_for(dtype: DType, target: Target, fast: bool) -> Engine:
    if not target.is_gpu:
        return "loops"
    usable = is_half(dtype) or (dtype == FLOAT32 and fast)
    if usable and target.architecture >= FIRST_ARCHITECTURES["mma"]:
        return "mma"
    has_wmma = dtype == FLOAT16 and target.architecture >= FIRST_ARCHITECTURES["wmma"]
    return "wmma" if has_wmma else "registers"


def _tiles(flow: Dataflow, engine: Engine, dtype: DType, target: Target) -> list[tuple[int, int]]:
    """In order of how soon the busiest multiprocessor ends. Each step of K costs it the
    longer of its multiplications and its loads, so large tiles win if there are enough to give
    each multiprocessor one."""
    sizes = flow.domain.batches, flow.domain.rows, flow.domain.columns
    (batches, rows, columns), tiles = map(typical, sizes), [(64, 64), (64, 32), (32, 64), (32, 32)]
    if engine == "loops":
        return [(_clipped(64, rows), _clipped(64, columns))]
    if dtype.itemsize < 8:
        tiles[:0] = [(128, 128)] * (engine != "wmma") + [(128, 64), (64, 128)]
    if engine in IN_FRAGMENTS and _are_plain(flow) and typical(k_of(flow)) >= LONG_K:
        tiles[:0] = [(128, 256), (256, 128)]
    gemms = len(flow.of_kind("matmul"))
    most = math.prod(tiles[0]) // gemms
    tiles = [(m, n) for m, n in tiles if m * n <= most and (engine != "wgmma" or min(m, n) >= 64)]
    is_thin = batches * rows <= 64  # a shorter tile would read all of B again
    enough = target.multiprocessors * (NEARLY_ALL if is_thin else 1)

    def cost(tile: tuple[int, int]) -> tuple[bool, int]:
        m, n = tile
        count = batches * ceil_div(rows, m) * ceil_div(columns, n)
        loads = (min(m, rows) + gemms * min(n, columns)) * LOAD_COSTS[engine]
        each = max(gemms * m * n, loads) + (gemms * m * n + loads) // 8
        return count < enough, ceil_div(count, target.multiprocessors) * each

    return sorted(tiles, key=cost)


def _clipped(side: int, size: int) -> int:
    return max(SIDES[0], min(side, next_power_of_two(size)))


def _operands(
    flow: Dataflow, tile: tuple[int, int, int], engine: Engine, target: Target
) -> list[Operand]:
    """A, and the B of each matmul."""
    gemms, (m, n, k), domain = flow.of_kind("matmul"), tile, flow.domain
    along = {INNER: (k, k_of(flow))}
    rows, columns = {ROW: (m, domain.rows), **along}, {COLUMN: (n, domain.columns), **along}
    a = operand_of(flow, gemms[0].operands[0], rows, engine, target)
    return [a, *(operand_of(flow, x.operands[1], columns, engine, target) for x in gemms)]


def _are_plain(flow: Dataflow) -> bool:
    """Whether both operands can go straight to shared memory. Others need registers on the way."""
    return all(each.is_copied for each in _operands(flow, (32, 32, 32), "mma", DEFAULT_TARGET))


def _default_tile_k(flow: Dataflow, engine: Engine, dtype: DType) -> int:
    """Rows of 128 bytes are whole cache lines."""
    if engine not in IN_FRAGMENTS:
        return 64 if engine == "loops" else 32 if dtype.itemsize <= 2 else 16
    return (
        128 if _are_plain(flow) and typical(k_of(flow)) * dtype.itemsize >= 256 else 64
    ) // dtype.itemsize


def _band(flow: Dataflow, tile_m: int, dtype: DType, target: Target) -> int:
    """As many rows of tiles as leave their part of A in L2, if B does not stay there itself."""
    row_bytes, room = typical(k_of(flow)) * dtype.itemsize, target.l2_bytes // 3
    if not target.is_gpu or typical(flow.domain.columns) * row_bytes <= room:
        return 1
    tall = ceil_div(typical(flow.domain.rows), tile_m)
    most = max(room // (tile_m * row_bytes), LEAST_BAND)
    return max(band for band in range(1, min(tall, most) + 1) if tall % band == 0)


def schedule_matmul(flow: Dataflow, request: Request, fast: bool) -> MatmulSchedule:
    """What the user left open takes the best values that fit the target and the other settings."""
    target, dtype = request.target, operand_dtype(flow)
    engine, refusals = engine_for(dtype, target, fast), []
    if _offers_wgmma(dtype, target) and request.flag("wgmma"):
        engine = "wgmma"
    longest_k = _default_tile_k(flow, engine, dtype)
    for m, n in _tiles(flow, engine, dtype, target):
        for k in (each for each in K_TILES[::-1] if each <= longest_k):
            try:
                return _with_defaults(flow, request, engine, (m, n, k))
            except OptionError as refusal:
                refusals.append(refusal)
    raise refusals[0]


def _offers_wgmma(dtype: DType, target: Target) -> bool:
    return target.architecture == HOPPER and is_half(dtype)


def _with_defaults(
    flow: Dataflow, request: Request, engine: Engine, default: tuple[int, int, int]
) -> MatmulSchedule:
    domain, target, dtype = flow.domain, request.target, operand_dtype(flow)
    gemms = len(flow.of_kind("matmul"))
    tile_m = request.choice("tile_m", default[0], SIDES)
    tile_n = request.choice("tile_n", default[1], SIDES)
    tile_k = request.choice("tile_k", default[2], K_TILES)
    per_thread = 64 if engine in FIRST_ARCHITECTURES else 32 if dtype.itemsize < 8 else 16
    per_thread *= 2 if engine == "mma" and _are_plain(flow) else 1
    usual = min(256, max(128, gemms * tile_m * tile_n // per_thread))
    threads = request.threads(2 * tile_m if engine == "wgmma" else usual)

    a, b, *twin = _operands(flow, (tile_m, tile_n, tile_k), engine, target)
    deep = (a.is_copied or b.is_copied) and typical(k_of(flow)) > 2 * tile_k
    room = min(PORTABLE_SHARED_BYTES, target.shared_bytes_per_multiprocessor // 2)  # for two blocks
    deep &= 3 * (tile_m + gemms * tile_n) * tile_k * dtype.itemsize <= room
    stages = request.choice("stages", 3 if deep else 2, (2, 3, 4)) if target.is_gpu else 1
    if not target.is_gpu:
        request.choice("stages", 1, (1,))

    across = mostly_across_rows((access.offset, access.nbytes) for access in epilogue_of(flow))
    if target.is_gpu:
        vector = epilogue_vector(flow, request, engine, across)
    else:
        side = tile_m if across else tile_n
        vector = request.choice("vector", side, [each for each in SIDES if each <= side])

    windowed = any(node.op == "window" for node in flow.nodes)
    band = _band(flow, tile_m, dtype, target)
    tall = ceil_div(domain.rows, tile_m * band) * band
    schedule = MatmulSchedule(
        "convolution" if windowed else "matmul",
        threads,
        vector,
        blocks=domain.batches * tall * ceil_div(domain.columns, tile_n),
        engine=engine,
        tile_m=tile_m,
        tile_n=tile_n,
        tile_k=tile_k,
        stages=stages,
        grid=_grid(request, engine, threads, tile_m, tile_n),
        a=a,
        b=b,
        across=across,
        result_padding=0 if engine == "loops" else 4 if across or engine == "registers" else 8,
        band=band,
        twin=twin[0] if twin else None,
        offers_wgmma=_offers_wgmma(dtype, target),
    )
    return _with_shared_memory(schedule, dtype, request) if target.is_gpu else schedule


def epilogue_of(flow: Dataflow) -> list[Access]:
    return [x for x in flow.accesses if x.offset.variables.isdisjoint((INNER, FEATURE))]


def epilogue_vector(flow: Dataflow, request: Request, engine: Engine, across: bool) -> int:
    """With mma, two floats from each of four lanes fill a sector, and so need no shuffle."""
    accesses, domain = epilogue_of(flow), flow.domain
    name, extent = (ROW, domain.rows) if across else (COLUMN, domain.columns)
    are_wide = all(each.node.dtype.itemsize >= 4 for each in accesses)
    widest = 2 if engine in IN_FRAGMENTS and not across and are_wide else 4
    widths = (width for width in GPU_VECTORS if extent % width == 0 and width <= widest)
    return request.vector(best_width(accesses, name, extent, widths), dividing=[extent])


def refuse(request: Request, reason: str) -> OptionError:
    settings = ", ".join(f"{name}={value}" for name, value in request.overrides.items())
    return OptionError(f"{request.kernel} cannot run with {settings}: {reason}.")


def _grid(request: Request, engine: Engine, threads: int, m: int, n: int) -> tuple[int, int]:
    if engine == "loops":
        if m * n > 128 * 128:
            raise refuse(request, "the tile would not fit the stack")
        return 1, 1
    if m * n > 128 * threads or m * n > 128 * 256:
        raise refuse(request, f"{threads} threads cannot hold a {m} x {n} tile in registers")
    if engine == "wgmma":
        if min(m, n) < 64 or threads != 2 * m:
            raise refuse(
                request, "wgmma needs 128 threads for each 64 rows, and 64 columns or more"
            )
        return m // FRAGMENT, 1
    if engine == "registers":
        grids = [(threads // THREADS_ACROSS, THREADS_ACROSS)]
        unit = 1
    else:
        warps, unit = threads // WARP, FRAGMENT
        grids = [(down, warps // down) for down in range(1, warps + 1) if warps % down == 0]
    grids = [(down, over) for down, over in grids if m % (down * unit) == n % (over * unit) == 0]
    if not grids:
        raise refuse(request, f"{threads} threads cannot share a {m} x {n} tile evenly")
    return min(grids, key=lambda grid: m // grid[0] + n // grid[1])  # the fewest operands to read


def operand_of(
    flow: Dataflow,
    value: Value,
    axes: Mapping[str, tuple[int, int]],
    engine: Engine,
    target: Target,
) -> Operand:
    """`axes` has the operand's two variables, K's last, each with its size in a tile and in all."""
    dtype, (side, inner) = operand_dtype(flow), axes
    tile = axes[side][0], axes[inner][0]
    loads = [
        Access(v.node, v.offset, v.guard, typical(v.node.nbytes))
        for v in needed([value])
        if v.kind == "load"
    ]
    largest = max(loads, key=lambda load: load.nbytes, default=None)
    k_major = largest is None or inner in fastest_variables(largest.offset)
    if engine == "loops":  # its inner loop runs along the rows of both b and the result
        k_major = side == ROW
    elif (
        largest and len(largest.offset.terms) > 1 and side in largest.offset.terms[-2][0].variables
    ):
        k_major &= abs(grown(largest.offset.terms[-2][1])) > 2  # a window overlaps the next
    rows, columns = tile if k_major else tile[::-1]
    if engine == "loops":
        return Operand(value, k_major, rows, columns, 0, columns, is_copied=False)

    name = inner if k_major else side
    extent = axes[name][1]
    vector, at_once = 1, 0
    for width in (w for w in GPU_VECTORS if extent % w == 0 and w * dtype.itemsize <= ALIGNMENT):
        if (
            largest
            and bytes_at_once(largest, name, extent, width) == width * largest.node.dtype.itemsize
        ):
            vector, at_once = width, width * dtype.itemsize
    is_joined = value.kind == "select" and "of_weights" in value.node.attrs
    loads_of = value.operands if is_joined else (value,)
    plain = all(
        x.kind == "load" and x.node.dtype == dtype and name in x.offset.variables for x in loads_of
    )
    is_whole = not any(part.needs for part in loads_of) and not (
        is_joined and any(INNER in x.expr.variables for part in value.operands for x in part.guard)
    )
    is_copied = plain and is_whole and at_once == ALIGNMENT and target.architecture >= FIRST_MMA
    padding = 0 if engine in IN_FRAGMENTS else ALIGNMENT // dtype.itemsize
    return Operand(value, k_major, rows, columns, padding, vector, is_copied)


def _with_shared_memory(schedule: MatmulSchedule, dtype: DType, request: Request) -> MatmulSchedule:
    """The result's tile is laid over the operands' tiles, which are dead by then."""
    operands = sum(schedule.tile_bytes(each, dtype) for each in schedule.operands.values())
    result = schedule.result_bytes(dtype) * (len(schedule.operands) - 1)
    needs = max(operands, 0 if schedule.from_registers else result)
    check_shared_memory(needs, request)
    return replace(schedule, shared_bytes=needs)


def check_shared_memory(needs: int, request: Request) -> None:
    target, limit = request.target, most_shared_bytes(request.target)
    if needs > limit:
        raise refuse(
            request, f"it needs {needs:,} bytes of shared memory, and {target.name} has {limit:,}"
        )
