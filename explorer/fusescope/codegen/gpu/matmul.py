"""GEMMs on a GPU: a pipeline of tiles through shared memory, into tensor cores or registers."""

from typing import NamedTuple

from fusescope.codegen.gpu.region import GpuRegion
from fusescope.codegen.indices import TRIP, thread_index
from fusescope.codegen.skeletons.matmul import Matmul
from fusescope.codegen.skeletons.tiles import TileLoop
from fusescope.codegen.vectors import Vector
from fusescope.codegen.writer import Writer
from fusescope.ir.dtypes import INT32, DType, accumulator_of
from fusescope.ir.index import Digit, Expr, Variable, of_atom, variable
from fusescope.kernel.expressions import Comparison, Element, Expression, Name, Narrowed, element
from fusescope.kernel.statements import (
    Accumulators,
    Assign,
    Barrier,
    CommitCopies,
    Declare,
    DynamicShared,
    Gap,
    If,
    Let,
    LoadVector,
    MultiplyAccumulate,
    Overlay,
    ProxyFence,
    Statement,
    Stored,
    StoreVector,
    Swizzled,
    Tag,
    TakeAccumulators,
    Type,
    WaitForAccumulators,
    WaitForCopies,
    WriteAccumulators,
)
from fusescope.plan import ALIGNMENT
from fusescope.schedule.matmul import IN_FRAGMENTS, MatmulSchedule, Operand
from fusescope.targets import WARP


def matmul(writer: Writer, schedule: MatmulSchedule) -> tuple[list[Statement], str]:
    return GpuMatmul(writer, schedule).kernel()


class Transfer(NamedTuple):
    """How a tile reaches shared memory. An async copy has only a `fetch`."""

    loop: TileLoop
    registers: list[Statement]
    fetch: list[Statement]
    deposit: list[Statement]

    def over_tile(self, statements: list[Statement]) -> list[Statement]:
        return statements and self.loop.around(statements, "fully")


class GpuMatmul(Matmul):
    region = GpuRegion

    def __init__(self, writer: Writer, schedule: MatmulSchedule) -> None:
        super().__init__(writer, schedule)
        self.tiles = {"a": self.a, "b": self.b}
        self.accumulators = {"b": (self.acc, self.result)}  # by the operand, with their tile
        if schedule.twin:
            self.tiles["c"] = writer.fresh("c_tiles")
            self.accumulators["c"] = writer.fresh("second_acc"), writer.fresh("second_result")

    def _main_loop(self, tag: Tag) -> list[Statement]:
        """Step s fills stage s, and multiplies the stage that step s - `lag` filled. What passes
        through registers is loaded before that and stored after it, which hides the loads."""
        schedule, declarations = self.schedule, self._declarations(tag)
        lag, operands = schedule.stages - 1, schedule.operands
        copies = any(each.is_copied for each in operands.values())
        stage, ready = self.writer.fresh("stage"), self.writer.fresh("ready")
        transfers = [
            self._transfer(tag, stem, Element(self.tiles[stem], stage), operand)
            for stem, operand in operands.items()
        ]

        def while_filling(body: list[Statement]) -> list[Statement]:
            body = body and [Let(tag, INT32, stage, self._stage(0), optional=True), *body]
            return [If(tag, Comparison(self.step, "<", self.steps), body)] if body else []

        multiplies: list[Statement] = [Let(tag, INT32, ready, self._stage(lag))]
        for stem, (acc, _) in self.accumulators.items():
            a, b = Element(self.a, ready), Element(self.tiles[stem], ready)
            multiplies.append(MultiplyAccumulate(tag, acc, a, b))
        multiply = If(tag, Comparison(self.step, ">=", lag), multiplies)
        fetch = [
            *(each for transfer in transfers for each in transfer.registers),
            *while_filling([each for x in transfers for each in x.over_tile(x.fetch)]),
            *[CommitCopies(tag)] * copies,
        ]
        inner: list[Statement] = [*[WaitForCopies(tag, lag - 1)] * copies]
        if schedule.engine == "wgmma":  # it runs by itself, so it starts first
            waits = [WaitForAccumulators(tag, acc) for acc, _ in self.accumulators.values()]
            inner += [ProxyFence(tag), Barrier(tag), multiply, *fetch, *waits]
        else:
            inner += [Barrier(tag), *fetch, multiply]
        inner += while_filling([each for x in transfers for each in x.over_tile(x.deposit)])
        return [*declarations, self._step_loop(tag, self.steps + lag, inner, unroll=1)]

    def _stage(self, lag: int) -> Expr:
        """Not simplified, so that the ring of stages shows even in a loop of few steps."""
        step = of_atom(Variable(self.step, lag, lag + self.steps - 1))
        return of_atom(Digit(step - lag, 1, self.schedule.stages))

    def _declarations(self, tag: Tag) -> list[Statement]:
        schedule, start = self.schedule, 0
        assert schedule.engine != "loops"
        # wgmma swizzles by the address, whose pattern repeats after eight rows of 128 bytes.
        body: list[Statement] = [
            DynamicShared(tag, self.shared, 1024 if schedule.engine == "wgmma" else 128)
        ]
        for stem, operand in schedule.operands.items():
            type: Type = Stored(self.dtype)
            shape: tuple[int, ...] = operand.rows, operand.columns + operand.padding
            if schedule.engine in IN_FRAGMENTS:
                type, shape = swizzled(self.dtype, operand), ()
            body.append(Overlay(tag, type, self.tiles[stem], shape, self.shared, start))
            start += schedule.tile_bytes(operand, self.dtype)
        tile = schedule.tile_m, schedule.tile_n, schedule.tile_k
        for stem, (acc, _) in self.accumulators.items():
            k_major = schedule.a.k_major, schedule.operands[stem].k_major
            type = Accumulators(schedule.engine, self.dtype, tile, schedule.grid, k_major)
            body.append(Declare(tag, type, acc))
        return body

    def _load_tile(
        self, tag: Tag, stem: str, tile: Expression, operand: Operand
    ) -> list[Statement]:
        transfer = self._transfer(tag, stem, tile, operand)
        return [*transfer.registers, *transfer.over_tile(transfer.fetch + transfer.deposit)]

    def _transfer(self, tag: Tag, stem: str, tile: Expression, operand: Operand) -> Transfer:
        # Rows are padded from 64 to 80 bytes, so stores to two that are four apart do not conflict.
        is_short = operand.columns * self.dtype.itemsize == 4 * ALIGNMENT
        interleaved = is_short and operand.columns == 4 * operand.vector and operand.padding > 0
        loop, region = self._over_tile(tag, stem, operand, interleaved)
        assert isinstance(region, GpuRegion)
        first, value, vector = element(tile, loop.row, loop.column), operand.value, region.vector
        if operand.is_copied:
            region.copy_async(value, first, tag)
            return Transfer(loop, [], region.statements(), [])
        name = self.writer.own(f"{stem}_staged", reserves=f"{stem}_line")
        staged = vector.register(Element(name, variable(TRIP, loop.trips)))
        if value.kind == "load" and value.node.dtype == self.dtype and not value.needs:
            region.load_as_stored(value, staged, tag)
        else:
            region.emit([value])
            stored = Narrowed(self._operand_or_zero(region, operand), self.dtype)
            region.loop_body().append(Assign(tag, staged.value, stored))
        deposit = (
            StoreVector(tag, first, staged.array)
            if staged.array
            else Assign(tag, first, staged.value)
        )
        registers = Declare(tag, Stored(self.dtype), name, (loop.trips, *vector.shape), [])
        return Transfer(loop, [registers], region.statements(), [deposit])

    def _epilogue(self) -> list[Statement]:
        schedule = self.schedule
        if schedule.from_registers:
            return self._store_tile(
                "fully", accumulators_place(schedule, schedule.tile_n, schedule.vector)
            )
        reason = (
            "wmma does not say which thread holds which element of a fragment"
            if schedule.engine == "wmma"
            else "A thread's accumulators are spread over the tile"
        )
        why = f"{reason}, so the results go through shared memory to the threads that store them."
        tag = self.writer.step("Write out the accumulators", why, self.value.node, "op")
        body: list[Statement] = [Barrier(tag)]
        for k, (acc, result) in enumerate(self.accumulators.values()):
            start, shape = k * schedule.result_bytes(self.dtype), schedule.result_tile[1:]
            body.append(Overlay(tag, self.dtype, result, shape, self.shared, start))
            body.append(WriteAccumulators(tag, acc, result, schedule.across))
        return [*body, Barrier(tag), Gap(), *self._store_tile(unroll=2)]

    def _results_at(self, loop: TileLoop, vector: Vector) -> list[Expression]:
        return [self._result_at(loop, vector, *each) for each in self.accumulators.values()]

    def _result_at(self, loop: TileLoop, vector: Vector, acc: Name, result: Name) -> Expression:
        tag, dtype = loop.tag, accumulator_of(self.dtype)
        if self.schedule.from_registers:
            take = TakeAccumulators(tag, acc, result, variable(TRIP, loop.trips))
            loop.body += [Declare(tag, dtype, result, vector.shape), take]
            return Element(result, vector.index)
        first = element(result, loop.row, loop.column)
        if vector.width == 1 or dtype.itemsize < 4:
            return element(result, loop.row, loop.column + vector.index)
        run = self.writer.own("results", reserves="totals")
        loop.inside += [Declare(tag, dtype, run, vector.shape), LoadVector(tag, run, first)]
        return Element(run, vector.index)


def swizzled(dtype: DType, operand: Operand) -> Swizzled:
    """Where K runs across the rows of floats, a warp reads two pieces from each of four rows."""
    span = 2 if dtype.itemsize == 4 and not operand.k_major else 1
    return Swizzled(dtype, operand.rows, operand.columns, span)


def accumulators_place(schedule: MatmulSchedule, columns: int, run: int) -> tuple[int, Expr, Expr]:
    """The trips, and the row and column of each run, as `take` in mma.cuh gives them."""
    (down, over), thread = schedule.grid, thread_index(schedule.threads)
    tall, wide = schedule.tile_m // down, columns // over
    per_row = wide // (4 * run)
    trip, warp = variable(TRIP, trips := tall // 8 * per_row), thread // WARP
    within = thread % 4 * 2 if run == 2 else thread % 2 * 8 + thread // 2 % 2 * 4
    row = warp // over * tall + trip // per_row * 8 + thread // 4 % 8
    return trips, row, warp % over * wide + trip % per_row * 4 * run + within
