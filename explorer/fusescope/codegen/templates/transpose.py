"""Elementwise kernels that turn their transposed inputs in a tile of shared memory."""

from collections.abc import Callable, Iterable

from fusescope.codegen import spelling
from fusescope.codegen.prefetch import prefetches
from fusescope.codegen.region import Binding, Lanes, Region, Register
from fusescope.codegen.statements import Barrier, Gap, Statement, Verbatim
from fusescope.codegen.templates.tiles import Cover
from fusescope.codegen.writer import Writer, below, block_index, define, guarded
from fusescope.fusion.dataflow import Store, Value
from fusescope.ir.access import ROW
from fusescope.ir.index import Expr, unflatten
from fusescope.schedule.settings import ceil_div
from fusescope.schedule.transpose import TileSchedule

LINES_AHEAD = 3


def transpose(writer: Writer, schedule: TileSchedule) -> tuple[list[Statement], str]:
    flow, (tall, wide) = writer.flow, schedule.tile
    height, width, stride = schedule.height, schedule.width, schedule.stride
    body: list[Statement] = []
    tag = writer.step(
        "Find this block's tile",
        f"A block takes a {tall} x {wide} tile. A spare column keeps the elements of each column "
        "of the tile in different banks of shared memory.",
    )
    tiles = {load: writer.fresh(f"{load.node.name}_tile") for load in schedule.staged}
    for load, name in tiles.items():
        declaration = f"{spelling.register_type(load.node.dtype)} {name}[{wide}][{tall + 1}];"
        body.append(Verbatim(tag, f"__shared__ {declaration}" if writer.gpu else declaration))
    planes = (flow.domain.size // (height * stride), stride // width)
    grid = (*planes, ceil_div(height, tall), ceil_div(width, wide))
    outer, middle, down, right = unflatten(block_index(schedule.blocks), grid)
    plane = define(body, tag, writer.fresh("plane"), outer * (height * stride) + middle * width)
    top = define(body, tag, writer.fresh("top"), down * tall)
    left = define(body, tag, writer.fresh("left"), right * wide)

    def at(y: Expr, x: Expr) -> Binding:
        return {ROW: plane + y * stride + x}

    def fetch_ahead(
        accesses: Iterable[Value | Store],
        line: tuple[Expr, int],
        place: Callable[[Expr], Binding],
        lanes: Lanes,
    ) -> list[Statement]:
        """`line` is this trip's line and the array's extent, and `place` finds any line's lanes."""
        if writer.gpu:
            return []
        why = "A tile's lines are too short for the processor to foresee the next ones by itself."
        tag = writer.step("Fetch ahead", why)
        inside, now = below(line[0], line[1] - LINES_AHEAD)
        hints = prefetches(writer, tag, accesses, place(now + LINES_AHEAD), lanes)
        return guarded(tag, inside, hints)

    def fill() -> list[Statement]:
        why = "Adjacent threads follow the transposed input's own rows, so its loads coalesce."
        tag, vector = writer.step("Fill the tile", why), schedule.vector if writer.gpu else tall
        cover = Cover(writer, tag, "in", schedule.threads, (wide, tall), vector)
        x, y, lanes = cover.clipped((left, width), (top, height))
        hints = fetch_ahead(tiles, (x, width), lambda line: at(y, line), lanes)
        region = Region(writer, at(y, x), lanes)
        region.emit(tiles)
        cell = f"[{spelling.index(cover.line)}][{spelling.index(cover.cell + lanes.index)}]"
        for load, name in tiles.items():
            lane_body, node = region.lane_body(), load.node
            why = f"{node.name} goes into the tile in the order in which it lies in memory."
            tag = writer.step(f"Stage {node.name}", why, node, "op")
            lane_body.append(Verbatim(tag, f"{name}{cell} = {region.registers[load].text};"))
        return cover.around(hints + region.statements())

    def finish() -> list[Statement]:
        why = "Now adjacent threads follow the output's rows, and read the tile by columns."
        tag = writer.step("Read the tile crosswise", why)
        cover = Cover(writer, tag, "out", schedule.threads, (tall, wide), schedule.vector)
        y, x, lanes = cover.clipped((top, height), (left, width))
        others = [load for load in flow.of_kind("load") if load not in tiles]
        hints = fetch_ahead([*others, *flow.stores], (y, height), lambda line: at(line, x), lanes)
        cell = f"[{spelling.index(cover.cell + lanes.index)}][{spelling.index(cover.line)}]"
        known = {load: Register(name + cell, lanes.count > 1) for load, name in tiles.items()}
        region = Region(writer, at(y, x), lanes, known)
        return cover.around(hints + region.run(flow.of_kind("lookup"), flow.stores))

    body += [Gap(), *fill()]
    if writer.gpu:
        why = "Each thread is about to read what other threads wrote."
        body.append(Barrier(writer.step("Wait for the tile", why)))
    body += [Gap(), *finish()]
    return body, f"each block turns a {tall} x {wide} tile"
