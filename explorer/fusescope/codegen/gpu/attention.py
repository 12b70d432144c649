"""Attention on a GPU, as FlashAttention-2 lays it out: the scores never leave the registers."""

import math
from dataclasses import replace
from typing import Final

from fusescope.codegen.gpu.matmul import GpuMatmul, accumulators_place, swizzled
from fusescope.codegen.indices import TRIP, block_index, define, guarded, thread_index, trip_loop
from fusescope.codegen.skeletons.matmul import Axis
from fusescope.codegen.skeletons.tiles import TileLoop
from fusescope.codegen.vectors import Register, Vector
from fusescope.codegen.writer import Writer
from fusescope.fusion.dataflow import Value
from fusescope.ir.access import BATCH, COLUMN, FEATURE, INNER, ROW
from fusescope.ir.dtypes import FLOAT32, is_half
from fusescope.ir.index import ZERO, Expr, Variable, both, of_atom, unflatten, variable, within
from fusescope.ir.sizes import at_most, may_exceed
from fusescope.kernel.expressions import (
    Comparison,
    Constant,
    Element,
    RowStatistic,
    either,
    index_dtype,
    least,
)
from fusescope.kernel.statements import (
    Accumulators,
    Assign,
    Barrier,
    CommitCopies,
    Declare,
    DynamicShared,
    For,
    Gap,
    If,
    Let,
    MultiplyAccumulate,
    OnlineSoftmax,
    Overlay,
    PutAccumulators,
    Scope,
    SoftmaxStep,
    Statement,
    Swizzled,
    Tag,
    TakeAccumulators,
    WaitForCopies,
    WriteAccumulators,
)
from fusescope.schedule.attention import AttentionSchedule, head_of
from fusescope.schedule.matmul import Operand
from fusescope.schedule.settings import ceil_div
from fusescope.targets import WARP

PAIR = Vector(2)


def attention(writer: Writer, schedule: AttentionSchedule) -> tuple[list[Statement], str]:
    return _Attention(writer, schedule).kernel()


def _is_of_scores(lookup: Value) -> bool:
    """Those of the operands are made by their loaders."""
    return INNER in lookup.variables and lookup.variables.isdisjoint((FEATURE, COLUMN))


class _Attention(GpuMatmul):
    schedule: AttentionSchedule

    def __init__(self, writer: Writer, schedule: AttentionSchedule) -> None:
        super().__init__(writer, schedule)
        operands = {"q": schedule.queries, "k": schedule.keys, "v": schedule.b}
        self.operands: dict[str, Operand] = {stem: x for stem, x in operands.items() if x}
        self.domain = replace(self.domain, columns=head_of(writer.flow))
        self.tiles = {stem: writer.fresh(f"{stem}_tile") for stem in self.operands}
        self.scores, self.softmax = writer.fresh("scores_tile"), writer.fresh("online_softmax")
        self.weights = writer.fresh("weights_tile")
        self.first_key = ZERO  # of the tile that is being loaded

    def kernel(self) -> tuple[list[Statement], str]:
        schedule, writer = self.schedule, self.writer
        body = [*self._find_tile(), Gap(), *self._allocate(), Gap()]
        why = (
            f"The block takes {schedule.tile_k} keys at a time, so no more scores than those exist "
            "at once, and none goes to memory."
        )
        if schedule.first_key or schedule.last_key:
            why += " It skips the tiles that the mask rules out for all of its queries."
        tag = writer.step("Loop over the keys", why)
        first, end = self._steps(body, tag)
        if schedule.queries:
            body.append(self._load("q", "They stay in shared memory while all the keys pass by."))
            self.first_key = first * schedule.tile_k
            if may_exceed(self.steps, first.low):  # or else the mask rules out every key
                body.append(self._load("k", "The first tile is on its way before the loop starts."))
            body += [CommitCopies(tag), Gap()]
        dtype = index_dtype((self.steps + 1) * schedule.tile_k)
        body.append(For(tag, dtype, self.step, first, (end,), self._step(end), unroll=1))
        why = "The weights were left unnormalised, so each row is divided by its sum once, here."
        if zeroes := self.value.node.attrs["zeroes"]:
            why += " A row that is masked throughout gives zeros, as in PyTorch."
        tag = writer.step("Normalise", why, self.value.node, "op")
        normalise = SoftmaxStep(tag, self.softmax, "normalise", (self.acc,))
        if zeroes:
            action: Final = "normalise_without_nan" if zeroes == "nan" else "normalise_or_zero"
            normalise = normalise._replace(action=action)
        body += [Gap(), normalise]
        if not schedule.from_registers:  # the last copies may still be writing to shared memory
            body.append(WaitForCopies(tag, 0))
        if self.domain.columns < writer.flow.domain.columns:
            body += [Gap(), *self._store_statistics()]
        body += [Gap(), *self._epilogue()]
        return body, f"each block attends {schedule.tile_m} queries to all of their keys"

    def _find_tile(self) -> list[Statement]:
        schedule, domain, body = self.schedule, self.domain, list[Statement]()
        why = f"A block owns {schedule.tile_m} queries of one head, and each warp has whole rows."
        tiles = ceil_div(domain.rows, schedule.tile_m)
        batch, down = unflatten(block_index(schedule.blocks), (domain.batches, tiles))
        if schedule.last_key and schedule.last_key.slope and not schedule.first_key:
            why += " The last queries see the most keys, so they start first."
            down = down * -1 + (tiles - 1)
        tag = self.writer.step("Find this block's queries", why)
        self.origin = {
            BATCH: define(body, tag, "batch", batch),
            ROW: define(body, tag, self.writer.fresh("top"), down * schedule.tile_m),
            COLUMN: ZERO,
        }
        return body

    def _allocate(self) -> list[Statement]:
        schedule, start = self.schedule, 0
        why = (
            "Tiles of the operands go in shared memory. Registers hold the results so far, and for "
            "each query its largest score and its sum of weights so far."
        )
        tag = self.writer.step("Make room", why)
        body: list[Statement] = [DynamicShared(tag, self.shared)]
        for stem, operand in self.operands.items():
            tile = swizzled(self.dtype, operand)
            body.append(Overlay(tag, tile, self.tiles[stem], None, self.shared, start))
            start += schedule.tile_bytes(operand, self.dtype)
        sizes = schedule.tile_m, schedule.tile_n, schedule.tile_k
        if not is_half(self.dtype):
            tile = Swizzled(self.dtype, schedule.tile_m, schedule.tile_k)
            body.append(Overlay(tag, tile, self.weights, None, self.shared, start))
        results = self._accumulators(sizes, True, schedule.b.k_major)
        is_exact = self.dtype == FLOAT32 and not self.writer.fast
        rows = OnlineSoftmax(self.dtype, schedule.tile_m // schedule.grid[0] // 8, is_exact)
        return [*body, Declare(tag, results, self.acc), Declare(tag, rows, self.softmax)]

    def _accumulators(self, sizes: tuple[int, int, int], a: bool, b: bool) -> Accumulators:
        assert self.schedule.engine != "loops"
        return Accumulators(self.schedule.engine, self.dtype, sizes, self.schedule.grid, (a, b))

    def _store_statistics(self) -> list[Statement]:
        writer, schedule, (store,) = self.writer, self.schedule, self.writer.flow.stores
        why = (
            "These keys are one chunk of many. Each row's maximum and sum go beside its results, "
            "and the next kernel weighs the chunks by them."
        )
        tag, thread = writer.step("Store the sums", why), thread_index(schedule.threads)
        trip = variable(TRIP, trips := schedule.tile_m // schedule.grid[0] // 8)
        place = trips, thread // WARP * (8 * trips) + trip * 8 + thread // 4 % 8, thread % 4
        loop = TileLoop(writer, tag, "sum", schedule.threads, (schedule.tile_m, 4), 1, place=place)
        row, column, vector = loop.clipped((self.origin[ROW], self.domain.rows), (ZERO, 4))
        binding = {**self.origin, ROW: row, COLUMN: column + self.domain.columns}
        region = self.region(
            writer, binding, vector, {store.value: Register(RowStatistic(self.softmax, trip))}
        )
        with writer.folded_into(tag):
            return [Scope(tag, loop.around(region.run([], [store]), "fully"))]

    def _steps(self, body: list[Statement], tag: Tag) -> tuple[Expr, Expr]:
        """The first tile of keys that the mask leaves, and the one after the last."""
        schedule, top = self.schedule, self.origin[ROW]

        def clamped(stem: str, key: Expr) -> Expr:
            """The tile that holds the key."""
            limit = self.steps * schedule.tile_k
            if at_most(0, key.low) and at_most(key.high + 1, limit + schedule.tile_k):
                return define(body, tag, self.writer.fresh(stem), key // schedule.tile_k)
            name, inside = self.writer.fresh(f"{stem}_key"), least(key, limit)
            value = either(Comparison(key, "<", 0), 0, inside) if may_exceed(0, key.low) else inside
            body.append(Let(tag, index_dtype(limit), name, value))
            return define(
                body, tag, self.writer.fresh(stem), variable(name, limit + 1) // schedule.tile_k
            )

        first, end = ZERO, ZERO + self.steps
        if edge := schedule.first_key:
            first = clamped("first_step", top * edge.slope + edge.offset)
        if edge := schedule.last_key:
            last = (top + (schedule.tile_m - 1)) * edge.slope + edge.offset
            end = clamped("end_step", last + schedule.tile_k)
        return first, end

    def _step(self, end: Expr) -> list[Statement]:
        """The values arrive while the scores are computed, and then the next keys."""
        schedule, writer, node = self.schedule, self.writer, self.value.node
        why = "The keys have arrived, and every warp has finished with the last values."
        tag = writer.step("Wait for the keys", why)
        body: list[Statement] = [WaitForCopies(tag, 0), Barrier(tag)]
        self.first_key = here = variable(self.step, self.steps) * schedule.tile_k
        body += [self._load("v", "They arrive while the scores are computed."), CommitCopies(tag)]
        body += [Gap(), *self._scores(here), Gap(), *self._softmax(), Gap()]

        why = "The values have arrived, and every warp has finished with these keys."
        tag = writer.step("Wait for the values", why)
        body += [WaitForCopies(tag, 0), Barrier(tag)]
        if schedule.keys and may_exceed(self.steps, 1):
            following = of_atom(Variable(self.step, 0, self.steps - 2)) + 1
            self.first_key = following * schedule.tile_k
            load = self._load("k", "The next tile arrives while this one's weights are used.")
            body += [
                If(load.tag, Comparison(self.step, "<", end - 1), load.body),
                CommitCopies(tag),
            ]
        why = (
            "mma leaves its results laid out as it takes its first operand. So the weights are "
            "rounded to halves and multiplied with the values where they are, in registers."
            if is_half(self.dtype)
            else "This second matmul adds the values, weighted, to the results so far."
        )
        tag = writer.step("Multiply the weights and the values", why, node, "op")
        if not is_half(self.dtype):
            return [*body, MultiplyAccumulate(tag, self.acc, self.weights, self.tiles["v"])]
        operands = self.scores, self.tiles["v"], self.acc
        return [*body, SoftmaxStep(tag, self.softmax, "weigh", operands)]

    def _softmax(self) -> list[Statement]:
        writer, node = self.writer, self.value.node
        why = (
            "Each row's maximum takes in these scores. If it grows, the sum and the results so far "
            "were too large by exp(new - old), and are scaled down."
        )
        tag = writer.step("Online softmax: rescale", why, node, "op")
        body: list[Statement] = [SoftmaxStep(tag, self.softmax, "rescale", (self.scores, self.acc))]
        why = "Each score becomes exp(score - maximum), and is added to its row's sum."
        tag = writer.step("Online softmax: exponentiate", why, node, "op")
        body.append(SoftmaxStep(tag, self.softmax, "exponentiate", (self.scores,)))
        if is_half(self.dtype):
            return body
        why = "A thread needs all the weights of its rows, so they pass through shared memory."
        tag = writer.step("Share the weights", why, node, "op")
        return [*body, WriteAccumulators(tag, self.scores, self.weights, False)]

    def _scores(self, first_key: Expr) -> list[Statement]:
        schedule, writer, domain = self.schedule, self.writer, self.domain
        (gemm, *_), body = [*writer.flow.of_kind("scores"), None], list[Statement]()
        sizes = schedule.tile_m, schedule.tile_k, schedule.features
        layouts = tuple(x.k_major if x else True for x in (schedule.queries, schedule.keys))
        scores = self._accumulators(sizes, *layouts)
        if gemm:
            who = "Tensor cores" if schedule.engine == "mma" else "The threads"
            why = f"{who} multiply the queries and these keys, into registers."
            tag = writer.step("Multiply the queries and the keys", why, gemm.node, "op")
            tiles = (self.tiles[stem] for stem in "qk")
            body += [
                Declare(tag, scores, self.scores),
                MultiplyAccumulate(tag, self.scores, *tiles),
            ]
        why = "Each thread applies the ops on the scores to those that it holds, two at a time."
        tag = writer.step("Work on the scores", why)
        body += [] if gemm else [Declare(tag, scores, self.scores)]
        place = accumulators_place(schedule, schedule.tile_k, PAIR.width)
        loop = TileLoop(writer, tag, "score", schedule.threads, sizes[:2], PAIR.width, place=place)
        row = loop.named("query", self.origin[ROW] + loop.row)
        key = loop.named("key", first_key + loop.column) + PAIR.index
        is_key = within(key, None, domain.keys - 1) or ()
        inside = both(within(row, None, domain.rows - 1), is_key) or ()
        region = self.region(writer, {**self.origin, ROW: row, INNER: key}, PAIR, guard=inside)
        pair, trip = writer.fresh("pair"), variable(TRIP, loop.trips)
        loop.body.append(Declare(tag, FLOAT32, pair, PAIR.shape))
        if gemm:
            loop.body.append(TakeAccumulators(tag, self.scores, pair, trip))
            computed = writer.rounded(Element(pair, PAIR.index), gemm.node.dtype)
            region.receive(gemm, computed, "A score is read from the accumulators.")
        last = self.value.operands[0]
        region.emit([last, *(x for x in writer.flow.of_kind("lookup") if _is_of_scores(x))])
        score = region.registers[last].value
        region.loop_body().append(Assign(tag, Element(pair, PAIR.index), score))
        work = [*loop.body, *region.statements(), PutAccumulators(tag, self.scores, pair, trip)]
        body.append(trip_loop(tag, loop.trips, work, "fully"))
        return [*body, self._mask_the_tail(first_key)] if is_key else body

    def _mask_the_tail(self, first_key: Expr) -> Statement:
        schedule, writer, keys = self.schedule, self.writer, self.domain.keys
        why = "Only the last tile can reach past the keys. Its spare scores must get no weight."
        tag, shape = writer.step("Mask the last tile", why), (schedule.tile_m, schedule.tile_k)
        place = accumulators_place(schedule, schedule.tile_k, PAIR.width)
        loop = TileLoop(writer, tag, "tail", schedule.threads, shape, PAIR.width, place=place)
        is_spare = within(loop.named("key", first_key + loop.column) + PAIR.index, keys, None)
        pair, trip = writer.own("tail_pair", reserves="pair"), variable(TRIP, loop.trips)
        masked = Assign(tag, Element(pair, PAIR.index), Constant.of(-math.inf, FLOAT32))
        work = [
            *loop.body,
            Declare(tag, FLOAT32, pair, PAIR.shape),
            TakeAccumulators(tag, self.scores, pair, trip),
            *PAIR.loop(tag, guarded(tag, is_spare or (), [masked]), "fully"),
            PutAccumulators(tag, self.scores, pair, trip),
        ]
        is_last = Comparison(self.step, ">=", keys // schedule.tile_k)
        return If(tag, is_last, [trip_loop(tag, loop.trips, work, "fully")])

    def _load(self, stem: str, why: str) -> Scope:
        operand, role = self.operands[stem], {"q": "queries", "k": "keys", "v": "values"}[stem]
        how = "cp.async copies them" if operand.is_copied else "They pass through registers"
        why = f"{how} into a swizzled tile. {why}"
        tag = self.writer.step(f"Load the {role}", why, operand.value.node, "load")
        with self.writer.folded_into(tag):
            statements = self._load_tile(tag, stem, self.tiles[stem], operand)
        return Scope(tag, statements)

    def _axes(self, stem: str) -> list[Axis]:
        keys = Axis(INNER, self.first_key, self.domain.keys, "key")
        if stem == "v":
            return [Axis(COLUMN, ZERO, self.domain.columns), keys]
        (gemm,) = self.writer.flow.of_kind("scores")
        features = Axis(FEATURE, ZERO, self.writer.graph[gemm.node.inputs[0]].shape[-1])
        return [Axis(ROW, self.origin[ROW], self.domain.rows) if stem == "q" else keys, features]
