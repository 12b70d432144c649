"""Reductions, with the work before and after them: sweeps along a row, and totals in between."""

from fusescope.codegen import spelling
from fusescope.codegen.prefetch import prefetches
from fusescope.codegen.region import Binding, Keep, Lanes, Region, Register
from fusescope.codegen.statements import Gap, Let, Statement, Tag, Verbatim
from fusescope.codegen.templates.rows import Rows
from fusescope.codegen.writer import Writer, below, guarded
from fusescope.fusion.dataflow import Value
from fusescope.ir.access import COLUMN, ROW
from fusescope.ir.dtypes import DType, as_dtype, is_half, kind_of
from fusescope.ir.graph import ARG_REDUCTIONS
from fusescope.ir.ops import COMBINERS
from fusescope.schedule.rows import RowSchedule
from fusescope.schedule.sweeps import Sweep
from fusescope.schedule.vectors import LANE
from fusescope.targets import WARP


def reduction(writer: Writer, schedule: RowSchedule) -> tuple[list[Statement], str]:
    kernel = _Reduction(writer, schedule)
    for number, sweep in enumerate(schedule.sweeps):
        kernel.once_per_row(sweep)
        if number == 0 and schedule.preloaded:
            kernel.preload()
        if sweep.roots:
            kernel.sweep(sweep, number)
    return kernel.rows.finished(), kernel.rows.summary()


class _Reduction:
    def __init__(self, writer: Writer, schedule: RowSchedule) -> None:
        self.writer, self.schedule = writer, schedule
        self.rows = Rows(writer, schedule)
        self.known: dict[Value, Register] = {}
        self.at_edges: dict[Value, Register] = {}  # what a peeled row keeps of its edges
        # On the CPU each lane has an accumulator, so that the loop over lanes vectorises.
        along_on_cpu = not writer.gpu and not schedule.across
        self.accumulators = Lanes(schedule.vector) if along_on_cpu else self.rows.lanes
        self.splits_row = self.accumulators != self.rows.lanes

    def once_per_row(self, sweep: Sweep) -> None:
        rows, values = self.rows, sweep.row_values
        outside = [v for v in self.writer.flow.values if v not in values]
        later = {need for value in outside for need in value.needs}
        later.update(root for each in self.schedule.sweeps for root in each.roots)
        keep = Keep(later, rows.body, nested=False)
        region = Region(self.writer, {ROW: rows.row}, rows.lanes, self.known, keep, rows.guard)
        region.emit(values, sweep.row_stores)
        for store in sweep.row_stores:
            region.store(store, only_if=rows.leader)
        rows.body += region.statements()
        self.known |= {value: region.registers[value] for value in values if value in later}

    def _region(self, binding: Binding, lanes: Lanes, keep: Keep, number: int) -> Region:
        rereads = self.writer.gpu and not self.schedule.resident
        return Region(self.writer, binding, lanes, self.known, keep, sweep=number * rereads)

    def preload(self) -> None:
        loads = self.schedule.preloaded

        def work(binding: Binding, lanes: Lanes) -> list[Statement]:
            keep = Keep(loads, self.rows.body, self.schedule.trips)
            region = self._region(binding, lanes, keep, 0)
            region.emit(loads)
            self.known |= region.kept()
            return region.statements()

        why = "All loads are issued before any is used, so their waits for memory overlap."
        self.rows.body.append(Gap())
        self.rows.sweep(self.writer.step("Read the row", why), work)

    def sweep(self, sweep: Sweep, number: int) -> None:
        self.rows.body.append(Gap())
        totals = {value: self._start(value) for value in sweep.reductions}

        # An online sum must see its maximum before that takes in the element.
        order = sorted(totals, key=lambda value: value.maximum is None)

        def work(region: Region, keeps_in: dict[Value, Register]) -> list[Statement]:
            region.emit(sweep.roots, sweep.stores)
            for value in order:
                self._accumulate(region, value, totals[value])
            for store in sweep.stores:
                region.store(store)
            keeps_in |= region.kept()
            return region.statements()

        def middle(binding: Binding, lanes: Lanes) -> list[Statement]:
            keep = Keep(self.schedule.kept, self.rows.body, self.schedule.trips)
            ahead = number == self.schedule.fetches_ahead
            hints = self._fetch_ahead(binding, lanes, number) if ahead else []
            return hints + work(self._region(binding, lanes, keep, number), self.known)

        def edges(binding: Binding, lanes: Lanes) -> list[Statement]:
            keep = Keep(self.schedule.kept, self.rows.body, part="_edge")
            known = {v: r for v, r in self.known.items() if COLUMN not in v.variables}
            region = Region(self.writer, binding, lanes, known | self.at_edges, keep)
            return work(region, self.at_edges)

        self.rows.sweep(self.writer.step("Sweep the row", self._why_sweep(number)), middle)
        if self.schedule.peeled:
            self.rows.edges(edges)
        for value in order:
            if value.maximum:
                self._note_own_maximum(value, value.maximum)
        for value in sorted(totals, key=lambda value: value.maximum is not None):
            self.known[value] = self._finish(value, totals[value])

    def _fetch_ahead(self, binding: Binding, lanes: Lanes, number: int) -> list[Statement]:
        writer = self.writer
        tag = writer.step(
            "Fetch ahead",
            "This sweep finds its row in the cache, which leaves memory idle. So it asks for the "
            "next row's inputs, and for the places where later sweeps will store.",
        )
        body: list[Statement] = []
        if self.rows.count > 1:
            not_last, row = below(binding[ROW], self.rows.count - 1)
            loads, next_row = writer.flow.of_kind("load"), {**binding, ROW: row + 1}
            body += guarded(tag, not_last, prefetches(writer, tag, loads, next_row, lanes))
        stores = [store for later in self.schedule.sweeps[number + 1 :] for store in later.stores]
        return body + prefetches(writer, tag, stores, binding, lanes)

    def _note_own_maximum(self, total: Value, maximum: Value) -> None:
        why = "So far the thread's sum is relative to its own maximum, not the whole row's."
        tag = self.writer.step(f"Note the scale of {total.node.name}", why, total.node, "op")
        kind, name = (
            spelling.register_type(total.node.dtype),
            self.writer.name_of(total, part="_scale"),
        )
        self.rows.body.append(Let(tag, kind, name, self.writer.name_of(maximum)))

    def _why_sweep(self, number: int) -> str:
        if number == 0 and self.schedule.row_threads > 1:
            return f"Each of the row's {self.schedule.row_threads} threads visits its share of it."
        if number == 0:
            return "The thread walks along the whole row."
        if not self.writer.gpu:
            return "The total is known, and the row is still in the cache for another sweep."
        if self.schedule.resident:
            return "The total is known, and the row is still in registers for another sweep."
        return "The total is known, but the row is too long for registers, so it is read again."

    def _operand_dtype(self, value: Value) -> DType:
        return self.writer.graph[value.node.inputs[0]].dtype

    def _total_dtype(self, value: Value) -> DType:
        """g++ 12 miscompiles a vectorised total that changes between signed and unsigned on each
        trip, and vectorises no total of bools. So on the CPU both are unsigned until finished."""
        dtype = self._operand_dtype(value)
        wraps = kind_of(dtype) == "signed" and value.node.op in ("sum", "prod")
        if self.writer.gpu or not (wraps or value.node.op in ("any", "all")):
            return dtype
        return as_dtype(f"u{dtype.itemsize}" if wraps else "uint32")

    def _start(self, value: Value) -> str:
        node, dtype, writer = value.node, self._total_dtype(value), self.writer
        combiner, name = COMBINERS[node.op], writer.name_of(value)
        kind, start = (
            spelling.register_type(dtype),
            spelling.literal(combiner.identity(dtype), dtype),
        )
        why = f"The {combiner.noun} starts from a value that changes nothing."
        if is_half(dtype) and node.op in ("sum", "prod"):
            why += f" It is kept in float32, because {dtype.name} would lose the small terms."
        tag = writer.step(f"Start {node.name}", why, node, "op")
        if node.op in ARG_REDUCTIONS:
            return self._start_ranking(tag, kind, writer.fresh(f"{name}_best"), start)
        if self.splits_row or dtype != node.dtype:
            name = writer.fresh(f"{name}_lanes")
        self.rows.declare(tag, kind, name, start, self.accumulators)
        return name

    def _start_ranking(self, tag: Tag, kind: str, name: str, start: str) -> str:
        rows, lanes = self.rows, self.accumulators
        position = spelling.index_type(rows.length)
        if not self.splits_row:
            rows.declare(
                tag, f"Ranked<{kind}, {position}>", name, f"{{{start}, {rows.length}}}", lanes
            )
            return name
        pair = f"{lanes.declarator(kind)}, {lanes.declarator(position)}"
        rows.body.append(Verbatim(tag, f"Ranked<{pair}> {name};"))
        rows.body += rows.each_lane(tag, lanes, f"{name}.value[{LANE}] = {start};")
        rows.body += rows.each_lane(tag, lanes, f"{name}.position[{LANE}] = {rows.length};")
        return name

    def _accumulate(self, region: Region, value: Value, name: str) -> None:
        total = self.accumulators.register(name).text
        node, dtype, body = value.node, self._total_dtype(value), region.lane_body()
        operand = region.registers[value.operands[0]].text
        if dtype != self._operand_dtype(value):
            operand = spelling.cast(operand, self._operand_dtype(value), dtype)
        why = f"Each element goes into the thread's own {COMBINERS[node.op].noun} so far."
        if node.op in ARG_REDUCTIONS:
            position = f"({spelling.index_type(self.rows.length)})"
            position += f"({spelling.index(region.binding[COLUMN])})"
            functor = spelling.functor(node.op, dtype)
            text = f"{total} = {functor}({total}, {{{operand}, {position}}});"
            if self.splits_row:
                text = f"rank_in_lane({name}, {LANE}, {{{operand}, {position}}}, {functor});"
        elif value.maximum:
            why = (
                "The sum is rescaled whenever the maximum grows, so the row is read once for both."
            )
            text = f"add_exponential({total}, {self.writer.name_of(value.maximum)}, {operand});"
        else:
            text = spelling.accumulation(node.op, dtype, total, operand)
        body.append(Verbatim(self.writer.op_step(node, why), text))

    def _combination(self, value: Value, total: str) -> tuple[str, str] | None:
        """The call that merges the partial totals of a row, and why it is that one."""
        schedule = self.schedule
        shared, mine = schedule.row_threads, self.rows.lanes.register(total).text
        functor = spelling.functor(value.node.op, self._total_dtype(value))
        if self.splits_row:
            helper = "ranked_lanes_reduce" if value.node.op in ARG_REDUCTIONS else "lanes_reduce"
            return f"{helper}({total}, {functor})", "The lanes' totals are combined pairwise."
        if shared == 1:
            return None
        if schedule.across:
            call = f"column_reduce<{schedule.threads}, {schedule.threads // shared}>"
        else:
            call = f"{'warp' if shared <= WARP else 'block'}_reduce<{shared}>"
        means = "shuffles" if call.startswith("warp") else "shuffles and shared memory"
        why = f"The row's {shared} threads combine their totals through {means}, in a fixed order."
        return f"{call}({mine}, {functor})", why

    def _finish(self, value: Value, total: str) -> Register:
        node, rows, writer = value.node, self.rows, self.writer
        name, lanes = writer.name_of(value), rows.lanes
        partial = lanes.register(total).text
        if value.maximum:
            scale, largest = writer.name_of(value, part="_scale"), writer.name_of(value.maximum)
            factor = spelling.operation("exp", node.dtype, [f"{scale} - {largest}"])
            tag = writer.step(
                f"Rescale {node.name}", "Now it is relative to the row's maximum.", node, "op"
            )
            rows.body.append(Verbatim(tag, f"{total} *= {factor};"))
        combined = self._combination(value, total)
        text, why = combined or (partial, "The thread has seen the whole row.")
        if node.op in ARG_REDUCTIONS:
            text += ".position"
        elif node.op in ("sum", "prod") and not writer.fast:
            text = spelling.rounded(text, node.dtype)
        if text != partial or name != total:
            self._assign(writer.step(f"Finish {node.name}", why, node, "op"), value, total, text)
        return lanes.register(name)

    def _assign(self, tag: Tag, value: Value, total: str, text: str) -> None:
        rows, name = self.rows, self.writer.name_of(value)
        kind = spelling.register_type(value.node.dtype)
        if name != total and rows.lanes.count == 1:
            rows.body.append(Let(tag, kind, name, text))
            return
        if name != total:
            rows.body.append(Verbatim(tag, f"{kind} {rows.lanes.declarator(name)};"))
        rows.body += rows.each_lane(tag, rows.lanes, f"{rows.lanes.register(name).text} = {text};")
