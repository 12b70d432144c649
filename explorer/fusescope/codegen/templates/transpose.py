"""Elementwise kernels that turn their transposed inputs in a tile of shared memory."""

from collections.abc import Callable

from fusescope.codegen import spelling
from fusescope.codegen.region import Lanes, Region, Register
from fusescope.codegen.statements import Barrier, Gap, Statement, Verbatim
from fusescope.codegen.templates.tiles import Cover
from fusescope.codegen.writer import Writer, block_index, define
from fusescope.ir.access import ROW
from fusescope.ir.index import Expr, unflatten
from fusescope.schedule.settings import ceil_div
from fusescope.schedule.transpose import TileSchedule

Work = Callable[[Expr, Expr, Expr, Expr, Lanes], list[Statement]]
"""Given the slow and fast position in the array, the same two in the tile, and the lanes."""


def transpose(writer: Writer, schedule: TileSchedule) -> tuple[list[Statement], str]:
    flow, tile = writer.flow, schedule.tile
    height, width, stride = schedule.height, schedule.width, schedule.stride
    body: list[Statement] = []
    tag = writer.step(
        "Find this block's tile",
        f"A block takes a {tile} x {tile} tile. A spare column keeps the elements of each column "
        "of the tile in different banks of shared memory.",
    )
    tiles = {load: writer.fresh(f"{load.node.name}_tile") for load in schedule.staged}
    for load, name in tiles.items():
        declaration = f"{spelling.register_type(load.node.dtype)} {name}[{tile}][{tile + 1}];"
        body.append(Verbatim(tag, f"__shared__ {declaration}" if writer.gpu else declaration))
    planes = (flow.domain.size // (height * stride), stride // width)
    grid = (*planes, ceil_div(height, tile), ceil_div(width, tile))
    outer, middle, down, right = unflatten(block_index(schedule.blocks), grid)
    plane = define(body, tag, writer.fresh("plane"), outer * (height * stride) + middle * width)
    top = define(body, tag, writer.fresh("top"), down * tile)
    left = define(body, tag, writer.fresh("left"), right * tile)

    def stage(x: Expr, y: Expr, slow: Expr, fast: Expr, lanes: Lanes) -> list[Statement]:
        region = Region(writer, {ROW: plane + y * stride + x}, lanes)
        region.emit(tiles)
        for load, name in tiles.items():
            lane_body, node = region.lane_body(), load.node
            why = f"{node.name} goes into the tile in the order in which it lies in memory."
            cell = f"{name}[{spelling.index(slow)}][{spelling.index(fast)}]"
            tag = writer.step(f"Stage {node.name}", why, node, "op")
            lane_body.append(Verbatim(tag, f"{cell} = {region.registers[load].text};"))
        return region.statements()

    def finish(y: Expr, x: Expr, slow: Expr, fast: Expr, lanes: Lanes) -> list[Statement]:
        cell = f"[{spelling.index(fast)}][{spelling.index(slow)}]"
        known = {load: Register(name + cell, lanes.count > 1) for load, name in tiles.items()}
        region = Region(writer, {ROW: plane + y * stride + x}, lanes, known)
        return region.run(flow.of_kind("lookup"), flow.stores)

    def sweep(
        side: str, title: str, why: str, slow: tuple[Expr, int], fast: tuple[Expr, int], work: Work
    ) -> list[Statement]:
        """Covers the tile. `slow` and `fast` are each the tile's origin and the array's extent."""
        tag = writer.step(title, why)
        cover = Cover(writer, tag, side, schedule.threads, (tile, tile), schedule.vector)
        row, column, lanes = cover.clipped(slow, fast)
        return cover.around(work(row, column, cover.line, cover.cell + lanes.index, lanes))

    why = "Adjacent threads follow the transposed input's own rows, so its loads coalesce."
    body += [Gap(), *sweep("in", "Fill the tile", why, (left, width), (top, height), stage)]
    if writer.gpu:
        why = "Each thread is about to read what other threads wrote."
        body.append(Barrier(writer.step("Wait for the tile", why)))
    why = "Now adjacent threads follow the output's rows, and read the tile by columns."
    body += [
        Gap(),
        *sweep("out", "Read the tile crosswise", why, (top, height), (left, width), finish),
    ]
    return body, f"each block turns a {tile} x {tile} tile"
