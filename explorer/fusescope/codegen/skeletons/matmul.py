"""GEMMs: a main loop over tiles of the operands, then the epilogue on each element.

The tile loader reads an operand through its index map, so a transposed matrix and a
convolution's padded windows need no code of their own.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from fusescope.codegen.indices import block_index, define
from fusescope.codegen.region import Region
from fusescope.codegen.skeletons.tiles import TileLoop
from fusescope.codegen.vectors import Vector
from fusescope.codegen.writer import Writer
from fusescope.ir.access import BATCH, COLUMN, FEATURE, INNER, ROW
from fusescope.ir.index import Expr, Guard, both, unflatten, variable, within
from fusescope.ir.sizes import is_dynamic
from fusescope.kernel.expressions import Comparison, Constant, Expression, Test, either, index_dtype
from fusescope.kernel.statements import For, Gap, If, Return, Statement, Tag, Unroll
from fusescope.schedule.matmul import MatmulSchedule, Operand, k_of, operand_dtype
from fusescope.schedule.settings import ceil_div

ENGINES = {
    "mma": "on tensor cores",
    "wgmma": "on tensor cores",
    "wmma": "on tensor cores",
    "registers": "in registers",
    "loops": "in vector registers",
}


class Axis(NamedTuple):
    variable: str
    first: Expr  # where the tile starts
    extent: int
    label: str = ""  # in the source, if not the variable


class Matmul(ABC):
    region: type[Region]

    def __init__(self, writer: Writer, schedule: MatmulSchedule) -> None:
        self.writer, self.schedule, self.domain = writer, schedule, writer.flow.domain
        self.gemms = writer.flow.of_kind("matmul")  # a second one shares its A with the first
        self.value = self.gemms[0]
        self.dtype, self.k = operand_dtype(writer.flow), k_of(writer.flow)
        self.steps = ceil_div(self.k, schedule.tile_k)
        self.origin: dict[str, Expr] = {}
        stems = ("a_tiles", "b_tiles", "result", "shared", "step")
        self.a, self.b, self.result, self.shared, self.step = map(writer.fresh, stems)
        self.acc = writer.own("acc", reserves="totals")

    def kernel(self) -> tuple[list[Statement], str]:
        schedule, engine = self.schedule, ENGINES[self.schedule.engine]
        body = [*self._find_tile(), Gap()]
        why = (
            f"The block steps along K, {schedule.tile_k} at a time. Each step loads a tile of A "
            f"and a tile of B, and adds their matmul to the accumulators {engine}."
        )
        if schedule.twin:
            why += f" {self.gemms[1].node.name} has the same A, so each of its tiles serves both."
        if any(each.is_copied for each in schedule.operands.values()):
            why += f" Asynchronous copies (cp.async) fill a pipeline of {schedule.stages} stages."
        tag = self.writer.step("Main loop", why, self.value.node, "main_loop")
        with self.writer.folded_into(tag):
            body += self._main_loop(tag)
        body += [Gap(), *self._epilogue()]
        return body, f"each block computes a {schedule.tile_m} x {schedule.tile_n} tile {engine}"

    @abstractmethod
    def _main_loop(self, tag: Tag) -> list[Statement]: ...

    @abstractmethod
    def _load_tile(
        self, tag: Tag, stem: str, tile: Expression, operand: Operand
    ) -> list[Statement]:
        """Elements outside the matrix become zeros, so the multiplication needs no guards."""

    @abstractmethod
    def _epilogue(self) -> list[Statement]: ...

    @abstractmethod
    def _results_at(self, loop: TileLoop, vector: Vector) -> list[Expression]:
        """An element of each finished tile, whose columns run the way that the stores do."""

    def _find_tile(self) -> list[Statement]:
        schedule, domain, body = self.schedule, self.domain, list[Statement]()
        why = f"A block owns {schedule.tile_m} rows by {schedule.tile_n} columns of the result."
        if (band := schedule.band) > 1:
            why += (
                f" Blocks go down a band of {band} rows of tiles before they go across, so that "
                "those which run together find their tiles of B in L2."
            )
        tag = self.writer.step("Find this block's tile", why)
        tall = ceil_div(domain.rows, schedule.tile_m * band)
        order = domain.batches, tall, ceil_div(domain.columns, schedule.tile_n), band
        batch, bands, over, inside = unflatten(block_index(schedule.blocks), order)
        down = bands * band + inside
        self.origin = {
            BATCH: define(body, tag, "batch", batch),
            ROW: define(body, tag, self.writer.fresh("top"), down * schedule.tile_m),
            COLUMN: define(body, tag, self.writer.fresh("left"), over * schedule.tile_n),
        }
        if band > 1 and is_dynamic(domain.rows):  # the last band may have spare tiles
            body.append(If(tag, Comparison(self.origin[ROW], ">=", domain.rows), [Return(tag)]))
        return body

    def _step_loop(self, tag: Tag, steps: int, body: list[Statement], unroll: Unroll) -> For:
        dtype = index_dtype(steps * self.schedule.tile_k)
        return For(tag, dtype, self.step, 0, (steps,), body, unroll=unroll)

    def _over_tile(
        self, tag: Tag, stem: str, operand: Operand, interleaved: bool = False
    ) -> tuple[TileLoop, Region]:
        """The loop over an operand's tile, and a region whose guard is the matrix's edge."""
        schedule, vector = self.schedule, Vector(operand.vector)
        shape = operand.rows, operand.columns
        loop = TileLoop(self.writer, tag, stem, schedule.threads, shape, vector.width, interleaved)
        axes = self._axes(stem)
        (slow, top, rows, down), (fast, left, columns, over) = (
            axes if operand.k_major else axes[::-1]
        )
        row = loop.named(down or slow, top + loop.row)
        column = loop.named(over or fast, left + loop.column) + vector.index
        inside = both(within(row, None, rows - 1), within(column, None, columns - 1)) or ()
        binding = {**self.origin, slow: row, fast: column}
        return loop, self.region(self.writer, binding, vector, guard=inside)

    def _axes(self, stem: str) -> list[Axis]:
        """Of an operand, with K last."""
        side, extent = (ROW, self.domain.rows) if stem == "a" else (COLUMN, self.domain.columns)
        first = variable(self.step, self.steps) * self.schedule.tile_k
        return [Axis(side, self.origin[side], extent), Axis(INNER, first, self.k)]

    def _operand_or_zero(self, region: Region, operand: Operand) -> Expression:
        """A guarded load is zero outside the matrix already."""
        value = region.registers[operand.value].value
        if region.guard and operand.value.kind != "load":
            return either(Test(region.guard), value, Constant.of(0, self.dtype))
        return value

    def _store_tile(
        self, unroll: Unroll, place: tuple[int, Expr, Expr] | None = None
    ) -> list[Statement]:
        """`place` is as a `TileLoop` takes it."""
        writer, schedule, domain = self.writer, self.schedule, self.domain
        why = "The ops after the GEMM run on its tile, in the order that makes the stores coalesce."
        axes = [(ROW, schedule.tile_m, domain.rows), (COLUMN, schedule.tile_n, domain.columns)]
        (slow, tall, rows), (fast, wide, columns) = axes[::-1] if schedule.across else axes
        if place:
            why = (
                "The ops after the GEMM run on the accumulators, in the threads that hold them. "
                f"Each takes {schedule.vector} adjacent results, so four lanes fill a sector."
            )
        tag = writer.step("Epilogue", why)
        shape = tall, wide
        loop = TileLoop(writer, tag, "out", schedule.threads, shape, schedule.vector, place=place)
        row, column, vector = loop.clipped((self.origin[slow], rows), (self.origin[fast], columns))
        results = self._results_at(loop, vector)
        inside: Guard = ()
        reads = self._loads_for_each_row() and not writer.overlapping
        if place and reads and loop.guard and row.terms and (column - vector.index).terms:
            tag.why += (
                " Past the edge a thread reads the last row or column again and stores nothing, "
                "because a branch around its loads would make each wait for the one before."
            )
            inside, loop.guard = loop.guard, ()
            row = loop.clamped(row, rows, 1, inside)
            column = loop.clamped(column - vector.index, columns, vector.width, inside)
            column += vector.index
        region = self.region(writer, {**self.origin, slow: row, fast: column}, vector)
        why = "The GEMM's result arrives in a register, without going through global memory."
        for gemm, result in zip(self.gemms, results, strict=True):
            region.receive(gemm, writer.rounded(result, gemm.node.dtype), why)
        lookups = (x for x in writer.flow.of_kind("lookup") if not x.variables & {INNER, FEATURE})
        return loop.around(region.run(lookups, writer.flow.stores, inside), unroll)

    def _loads_for_each_row(self) -> bool:
        loads = (load.variables for load in self.writer.flow.of_kind("load"))
        return any({ROW, COLUMN} <= each and INNER not in each for each in loads)
