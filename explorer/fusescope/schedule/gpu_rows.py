"""Schedules reductions and scans for a GPU."""

import math
from dataclasses import replace
from itertools import pairwise

from fusescope.fusion.dataflow import Dataflow, Value
from fusescope.ir.access import COLUMN, ROW
from fusescope.ir.index import Digit, atoms
from fusescope.ir.layout import fastest_variables, run_of
from fusescope.ir.sizes import (
    Guards,
    divides,
    grown,
    is_dynamic,
    multiple_of,
    recording,
    typical,
)
from fusescope.plan import ALIGNMENT
from fusescope.schedule.rows import (
    LARGEST_WINDOW,
    TINY_ROW,
    RowSchedule,
    is_tall,
    kind_of,
    registers_of,
    tile_shape,
)
from fusescope.schedule.settings import (
    GPU_VECTORS,
    Request,
    ceil_div,
    next_power_of_two,
)
from fusescope.schedule.sweeps import Sweep, lifetimes, sweeps_of
from fusescope.schedule.vectors import best_width, bytes_at_once, major, straight_run
from fusescope.schedule.windows import Window, windows_of
from fusescope.targets import MAX_STATIC_SHARED_BYTES, MAX_THREADS, WARP

SHORTEST_SHARED_SIDE = 8
"""A thread takes a window alone if its side is shorter, and unrolls all of it."""
SHORTEST_PEELED = 512
"""A whole warp shares such a row, so there is a thread for each element at its two edges."""
STAGED_ROWS = 16
"""Enough to fill a 32-byte sector with halves."""
MAX_UNROLLED_TRIPS = 16
REGISTER_FILE = 1 << 16


def schedule_gpu_rows(flow: Dataflow, request: Request) -> RowSchedule:
    length, sweeps = flow.domain.columns, sweeps_of(flow)
    if any(store.chunk for store in flow.stores):
        return _chunks(flow, request, sweeps)
    if staged := _staged(flow, request, sweeps):
        return staged
    is_tiny = typical(length) <= TINY_ROW and _width(flow, COLUMN, length) == 1
    tall, is_tiny = is_tall(flow), is_tiny and not (request.any_length and is_dynamic(length))
    if (
        tall
        or is_tiny
        or _is_small_window(flow, straight_run(flow.accesses, COLUMN, length), request)
    ):
        return replace(_across(flow, request, sweeps), of_columns=tall)
    return _along(flow, request, sweeps)


def _is_small_window(flow: Dataflow, side: int, request: Request) -> bool:
    """Threads that shared a window such as 3 x 3 x 3 would read a few adjacent elements each,
    and spend longer on finding and combining them. There must be windows for all threads."""
    rows, length = typical(flow.domain.rows), flow.domain.columns
    if is_dynamic(length):
        return False
    plenty = rows >= request.target.multiprocessors * WARP * length // 4
    scattered = side < min(length, SHORTEST_SHARED_SIDE) and _width(flow, COLUMN, length) == 1
    return flow.domain.kind == "reduction" and scattered and length <= LARGEST_WINDOW and plenty


def _width(flow: Dataflow, name: str, extent: int) -> int:
    return best_width(flow.accesses, name, extent, (w for w in GPU_VECTORS if extent % w == 0))


def _peeled_width(flow: Dataflow) -> int:
    """The width that large arrays of whole, adjacent rows allow once each row is peeled."""
    domain = flow.domain
    whole = domain.row * domain.columns + domain.column
    sizes = [
        a.node.dtype.itemsize for a in major(flow.accesses) if a.offset == whole and not a.guard
    ]
    return min(8, ALIGNMENT // min(sizes)) if sizes else 1


def _live_registers(sweeps: list[Sweep]) -> int:
    """The most registers that one element of a row holds between two sweeps."""
    lives = lifetimes(sweeps)
    return max(registers_of(v for v in lives if k in lives[v]) for k in range(len(sweeps)))


def _register_budget(threads: int) -> int:
    """Half of what a thread may have; the rest is for arithmetic."""
    return min(64, REGISTER_FILE // threads // 2)


def _fits(sweeps: list[Sweep], trips: int, vector: int, threads: int) -> bool:
    sums = registers_of(store.value for sweep in sweeps for store in sweep.stores if store.chunk)
    needs = max(1, _live_registers(sweeps) + sums) * trips * vector
    return trips == 1 or (trips <= MAX_UNROLLED_TRIPS and needs <= _register_budget(threads))


def _threads_for_row(sweeps: list[Sweep], vectors: int, vector: int) -> int:
    """About four loads in flight for each thread, and fewer if the row would not fit."""
    if vectors <= WARP:
        return next_power_of_two(vectors)
    threads = max(WARP, next_power_of_two(ceil_div(vectors, max(4, 8 // vector))))
    if not _live_registers(sweeps):
        return min(threads, 512)
    while threads < MAX_THREADS and not _fits(sweeps, ceil_div(vectors, threads), vector, threads):
        threads *= 2
    return min(threads, MAX_THREADS)


def _preloaded(sweeps: list[Sweep], trips: int, vector: int, threads: int) -> tuple[Value, ...]:
    loads = [value for value in sweeps[0].fresh if value.kind == "load"]
    loads = [v for v in loads if all(COLUMN not in need.variables for need in v.needs)]
    early = trips > 1 and registers_of(loads) * trips * vector <= _register_budget(threads)
    return tuple(loads) if early else ()


def _along(flow: Dataflow, request: Request, sweeps: list[Sweep]) -> RowSchedule:
    rows, length, scan = flow.domain.rows, flow.domain.columns, flow.domain.kind == "scan"
    # Where nothing is known of the length, a whole warp takes the row.
    is_open = request.any_length and is_dynamic(length)
    usual = max(typical(length), SHORTEST_PEELED * is_open)
    peelable = usual >= SHORTEST_PEELED and not scan
    default = max(_width(flow, COLUMN, length), _peeled_width(flow) if peelable else 1)
    vector = request.vector(default, dividing=[] if peelable else [length])
    natural = _threads_for_row(sweeps, max(usual // vector, 1), vector)
    threads = request.threads(natural if natural > WARP else 128)
    row_threads = threads if natural > WARP else natural
    trips, rows_per_block = ceil_div(max(usual // vector, 1), row_threads), threads // row_threads
    resident = not scan and _fits(sweeps, trips, vector, threads)
    if not (resident := resident and request.bounds(length // vector, trips * row_threads)):
        trips = ceil_div(length // vector, row_threads)
    return RowSchedule(
        kind_of(flow, across=False),
        threads,
        vector,
        blocks=ceil_div(rows, rows_per_block),
        across=False,
        row_threads=row_threads,
        trips=trips,
        rows_per_block=rows_per_block,
        sweeps=sweeps,
        resident=resident,
        kept=frozenset(lifetimes(sweeps) if resident else ()),
        preloaded=_preloaded(sweeps, trips, vector, threads) if resident else (),
        peeled=not divides(vector, length),
        rereads=not resident and len(sweeps) > 2,
    )


def _chunks(flow: Dataflow, request: Request, sweeps: list[Sweep]) -> RowSchedule:
    """A thread has the same columns in every row, so no row is peeled."""
    length, chunk = flow.domain.columns, max(store.chunk for store in flow.stores)
    vector = request.vector(_width(flow, COLUMN, length), dividing=[length])
    natural = _threads_for_row(sweeps, length // vector, vector)
    if natural > WARP:  # rows come in turn, so only a row's own threads overlap their loads
        natural = max(natural, min(next_power_of_two(ceil_div(length, max(4, vector))), 512))
    threads = request.threads(natural if natural > WARP else 128)
    row_threads = threads if natural > WARP else natural
    trips, side_by_side = ceil_div(length // vector, row_threads), threads // row_threads
    return RowSchedule(
        "row_reduction",
        threads,
        vector,
        blocks=ceil_div(flow.domain.rows, chunk * side_by_side),
        across=False,
        row_threads=row_threads,
        trips=trips,
        rows_per_block=side_by_side,
        sweeps=sweeps,
        resident=True,
        kept=frozenset(lifetimes(sweeps)),
        preloaded=_preloaded(sweeps, trips, vector, threads),
        chunk=chunk,
    )


def _staged(flow: Dataflow, request: Request, sweeps: list[Sweep]) -> RowSchedule | None:
    """For large arrays that lie both ways: a warp has a row, and a block enough adjacent rows to
    use whole sectors of those that lie across."""
    rows, length = flow.domain.rows, flow.domain.columns
    large = [a for a in major(flow.accesses) if {ROW, COLUMN} <= a.offset.variables]
    crossing = [a for a in large if COLUMN not in fastest_variables(a.offset)]
    staged = [
        load
        for load, access in zip(flow.of_kind("load"), flow.accesses, strict=False)
        if access in crossing and not load.needs and typical(_adjacent_rows(load)) >= STAGED_ROWS
    ]
    mixed = 0 < len(staged) == len(crossing) < len(large)
    if not mixed or flow.domain.kind == "scan" or typical(length) < 2 * WARP:
        return None
    with recording(Guards()):  # it is only compared with
        plain = _along(flow, request, sweeps)
    vector = request.vector(_width(flow, COLUMN, length))
    threads = request.threads(STAGED_ROWS * WARP)
    trips, side_by_side = ceil_div(typical(length), WARP * vector), threads // WARP
    resident = _fits(sweeps, trips, vector, threads) and not (
        request.any_length and is_dynamic(length)
    )
    rereads = not resident and bool(lifetimes(sweeps))
    nbytes = 4 * registers_of(staged) * math.prod(tile_shape(vector, side_by_side))
    if length % vector or nbytes > MAX_STATIC_SHARED_BYTES or (rereads and plain.resident):
        return None
    if not (resident and request.bounds(length, trips * WARP * vector)):
        trips = ceil_div(length, WARP * vector)
    widths = (
        width for width in GPU_VECTORS if math.gcd(multiple_of(rows), side_by_side) % width == 0
    )
    return replace(
        plain,
        kind="row_reduction",
        threads=threads,
        vector=vector,
        blocks=ceil_div(rows, side_by_side),
        row_threads=WARP,
        trips=trips,
        rows_per_block=side_by_side,
        resident=resident,
        kept=frozenset(lifetimes(sweeps) if resident else ()),
        preloaded=(),
        peeled=False,
        rereads=not resident and len(sweeps) > 2,
        staged=tuple(staged),
        staged_vector=best_width(crossing, ROW, rows, widths),
    )


def _adjacent_rows(load: Value) -> int:
    """How many rows in turn have their elements next to each other."""
    run = run_of(*load.offset.terms[-1])
    return run.extent if run and (run.stride, run.weight) == (1, 1) else 1


def _across_width(flow: Dataflow, sweeps: list[Sweep], busy: int) -> int:
    """Loads that are no vectors coalesce only if adjacent threads take adjacent rows."""
    rows = flow.domain.rows
    width = _width(flow, ROW, rows)
    along = [a for a in major(flow.accesses) if {ROW, COLUMN} <= a.offset.variables]
    if not along or any(bytes_at_once(a, ROW, rows, width) > a.node.dtype.itemsize for a in along):
        # Narrower vectors make more blocks, as long as a block's eight still fill a sector.
        itemsize = min((a.node.dtype.itemsize for a in along), default=4)
        is_long = flow.domain.kind == "reduction" and typical(flow.domain.columns) > LARGEST_WINDOW
        while is_long and typical(rows) // width < 4 * busy and width * itemsize > 4 and width > 1:
            width //= 2
        return width
    widest = min(
        ALIGNMENT // min(a.node.dtype.itemsize for a in along), typical(rows) // (busy * WARP)
    )
    return next((w for w in (8, 4, 2) if w <= widest and _windows(flow, sweeps, w)), 1)


def _windows(flow: Dataflow, sweeps: list[Sweep], vector: int) -> tuple[Window, ...]:
    length = flow.domain.columns
    fits = not is_dynamic(length) and length <= LARGEST_WINDOW and flow.domain.rows % vector == 0
    once = flow.domain.kind == "reduction" and not _live_registers(sweeps)
    found = windows_of(flow, vector) if fits and once else ()
    return tuple(window for window in found if window.load in sweeps[0].fresh)


def _guarded_digits(flow: Dataflow, vector: int) -> tuple[int, ...]:
    """The shape into which guarded loads divide the row's number. A compiler repeats those
    divisions behind each guard, and then needs a branch for every load."""
    guarded = [a.offset for a in flow.accesses if a.guard]
    runs = [run_of(x, 1) for offset in guarded for x in atoms(offset) if isinstance(x, Digit)]
    found = {run.stride for run in runs if run and run.variable == ROW}
    strides = sorted({flow.domain.rows, *found, 1}, key=grown, reverse=True)
    if (
        len(strides) < 3
        or strides[-2] % vector
        or not all(divides(b, a) for a, b in pairwise(strides))
    ):
        return ()
    return tuple(a // b for a, b in pairwise(strides))


def _across(flow: Dataflow, request: Request, sweeps: list[Sweep]) -> RowSchedule:
    rows, columns, busy = flow.domain.rows, flow.domain.columns, request.target.multiprocessors
    vector = request.vector(_across_width(flow, sweeps, busy), dividing=[rows])
    vectors, windows = max(typical(rows) // vector, 1), _windows(flow, sweeps, vector)
    length, is_window = typical(columns), straight_run(flow.accesses, COLUMN, columns) != columns
    # Threads share a column where columns are few, or where that keeps it in their registers.
    short = length <= (WARP if is_window or vectors >= busy * WARP else TINY_ROW)
    must_share = _live_registers(sweeps) and not _fits(sweeps, length, vector, 128)
    can_keep = _fits(sweeps, ceil_div(length, WARP), vector, 256)
    plenty = (short or vectors >= busy * MAX_THREADS) and not (must_share and can_keep)
    alone = flow.domain.kind == "scan" or plenty or length <= TINY_ROW or bool(windows)
    # A block with too little to do ends before the GPU can start the next.
    most = 512 if vector == 1 and vectors >= 8 * busy * MAX_THREADS else 128
    most = most if is_dynamic(rows) else min(most, ceil_div(vectors, WARP) * WARP)
    threads = request.threads(most if alone else 256)
    if alone:
        side_by_side = threads
    else:  # eight threads still fill a 128-byte line, and make four times as many blocks
        kept_by_few = _fits(sweeps, ceil_div(length * WARP, threads), vector, threads)
        wide = vectors >= busy * WARP and (kept_by_few or not (must_share and can_keep))
        side_by_side = min(next_power_of_two(vectors), WARP if wide else 8)
    row_threads = threads // side_by_side
    trips = ceil_div(length, row_threads)
    # Unrolled, a window's divisions and guards are mostly constants.
    longest = LARGEST_WINDOW if windows or (alone and is_window) else MAX_UNROLLED_TRIPS
    unrolled = trips <= longest and not _live_registers(sweeps)
    resident = unrolled or _fits(sweeps, trips, vector, threads)
    if not (resident := resident and request.bounds(columns, trips * row_threads)):
        trips = ceil_div(columns, row_threads)
    return RowSchedule(
        kind_of(flow, across=True),
        threads,
        vector,
        blocks=ceil_div(rows // vector, side_by_side),
        across=True,
        row_threads=row_threads,
        trips=trips,
        rows_per_block=side_by_side * vector,
        sweeps=sweeps,
        resident=resident,
        kept=frozenset(lifetimes(sweeps) if resident else ()),
        windows=windows,
        digits=_guarded_digits(flow, vector) if alone else (),
    )
