"""How the threads of a reduction or scan find their rows and walk along them."""

from collections.abc import Callable

from fusescope.codegen import spelling
from fusescope.codegen.region import Binding, Lanes
from fusescope.codegen.segments import in_segments
from fusescope.codegen.statements import If, Let, Loop, Statement, Tag, Verbatim
from fusescope.codegen.templates.elementwise import block_loop, lanes_from
from fusescope.codegen.writer import (
    Writer,
    below,
    block_index,
    counter,
    define,
    guarded,
    leave_unless_below,
    thread_index,
)
from fusescope.ir.access import COLUMN, ROW
from fusescope.ir.index import Expr, Guard, variable, within
from fusescope.schedule.rows import RowSchedule
from fusescope.targets import MAX_THREADS


class Rows:
    """Emits the lines that find this thread's row into `body`. The template adds the rest there."""

    def __init__(self, writer: Writer, schedule: RowSchedule) -> None:
        self.writer, self.schedule = writer, schedule
        self.count, self.length = writer.flow.domain.rows, writer.flow.domain.columns
        self.body: list[Statement] = []
        self.lanes = Lanes()  # adjacent rows that the thread works on at once
        self.guard: Guard = ()  # for threads that have no row but must attend the barriers
        self._tag = writer.step("Find this thread's row", f"{self.summary().capitalize()}.")
        self._only_trip: tuple[Guard, Expr] | None = None
        threads = thread_index(schedule.threads)
        self._first = block_index(schedule.blocks) * schedule.rows_per_block
        if schedule.across:
            side_by_side = schedule.threads // schedule.row_threads
            self.position = threads // side_by_side  # among the threads that share a row
            self.row = self._adjacent_rows(threads % side_by_side * schedule.vector)
        else:
            self.position = threads % schedule.row_threads
            self.row = self._one_row(threads // schedule.row_threads)
        if schedule.peeled:
            self._find_aligned_middle()

    def _find_aligned_middle(self) -> None:
        vector, start = self.schedule.vector, self.row * self.length
        tag = self.writer.step(
            "Peel the row",
            f"A row of {self.length:,} may start anywhere. Its middle, from `first` to `last` in "
            "the whole array, is aligned for vectors; one thread takes each element at its edges.",
        )
        self._first_aligned = define(
            self.body, tag, "first", (start + vector - 1) // vector * vector
        )
        self._last_aligned = define(
            self.body, tag, "last", (start + self.length) // vector * vector
        )
        head, tail = (
            self._first_aligned - start,
            self.position + self._last_aligned - self._first_aligned,
        )
        thread, head_text, tail_text = map(spelling.index, (self.position, head, tail))
        text = f"{thread} < {head_text} ? {thread} : {tail_text}" if head.terms else tail_text
        text = text.replace("threadIdx.x", "(int)threadIdx.x", 1)
        self.body.append(Let(tag, spelling.index_type(self.length + MAX_THREADS), "edge", text))

    def edges(self, work: Callable[[Binding, Lanes], list[Statement]]) -> None:
        """What `sweep` leaves out of a peeled row."""
        why = "The few elements before and after the aligned middle go one by one."
        tag = self.writer.step("Take the row's edges", why)
        statements = work({ROW: self.row, COLUMN: counter("edge", self.length, 1)}, Lanes())
        self.body.append(If(tag, f"edge < {self.length}", statements))

    def _sweep_middle(self, tag: Tag, work: Callable[[Binding, Lanes], list[Statement]]) -> None:
        schedule, size = self.schedule, self.count * self.length
        lanes, stride = Lanes(schedule.vector), schedule.row_threads * schedule.vector
        column = counter("at", size, schedule.vector) - self.row * self.length + lanes.index
        statements = work({ROW: self.row, COLUMN: column}, lanes)
        kind, last = spelling.index_type(size + stride), spelling.index(self._last_aligned)
        start = self._first_aligned + self.position * schedule.vector
        if not schedule.resident:
            header = f"{kind} at = {spelling.index(start)}; at < {last}; at += {stride}"
            self.body.append(Loop(tag, header, statements, "unroll 4"))
            return
        at = Let(tag, kind, "at", spelling.index(start + variable("j", schedule.trips) * stride))
        header = f"int j = 0; j < {schedule.trips}; ++j"
        self.body.append(Loop(tag, header, [at, If(tag, f"at < {last}", statements)], "unroll"))

    def summary(self) -> str:
        schedule = self.schedule
        shared = schedule.row_threads
        if schedule.across and schedule.vector > 1:
            who = f"{shared} threads share" if shared > 1 else "each thread takes"
            text = f"{who} {schedule.vector} neighbouring reductions"
        else:
            text = f"{shared} threads share a row" if shared > 1 else "each thread takes a row"
        if schedule.kept and self.writer.gpu:
            return f"{text} and {'keep' if shared > 1 else 'keeps'} it in registers"
        return text

    def _one_row(self, offset: Expr) -> Expr:
        if not self.writer.gpu and self.schedule.rows_per_block > 1:
            return counter("row", self.count, 1)
        row = define(self.body, self._tag, "row", self._first + offset)
        return leave_unless_below(self.body, self._tag, row, self.count)

    def _adjacent_rows(self, offset: Expr) -> Expr:
        row = define(self.body, self._tag, "row", self._first + offset)
        if self.schedule.row_threads > 1:
            self.guard, row = below(row, self.count)
        else:
            row = leave_unless_below(self.body, self._tag, row, self.count)
        self.lanes = lanes_from(self.body, self._tag, row, self.schedule.vector, self.count)
        return row + self.lanes.index

    def finished(self) -> list[Statement]:
        span = self.schedule.rows_per_block
        if self.writer.gpu or self.schedule.across or span == 1:
            return self.body
        return block_loop(self._tag, "row", self._first, span, self.count, 1, self.body)

    @property
    def leader(self) -> Guard:
        """Holds for one of the threads that share a row."""
        return within(self.position, None, 0) or ()

    def declare(self, tag: Tag, kind: str, name: str, start: str, lanes: Lanes) -> None:
        """An accumulator for each lane."""
        if lanes.count == 1:
            self.body.append(Verbatim(tag, f"{kind} {name} = {start};"))
            return
        self.body.append(Verbatim(tag, f"{kind} {lanes.declarator(name)};"))
        self.body += self.each_lane(tag, lanes, f"{lanes.register(name).text} = {start};")

    def each_lane(self, tag: Tag, lanes: Lanes, text: str) -> list[Statement]:
        return Lanes(lanes.count).loop(tag, [Verbatim(tag, text)], self.writer.gpu)

    @property
    def _step(self) -> int:
        return 1 if self.schedule.across else self.schedule.vector

    def trip(self, body: list[Statement], tag: Tag) -> tuple[Guard, Expr]:
        """The column at which this thread works in trip `j`, and the guard that it is inside."""
        stride = self.schedule.row_threads * self._step
        column = variable("j", self.schedule.trips) * stride + self.position * self._step
        return below(define(body, tag, "col", column), self.length)

    def at(self, body: list[Statement], tag: Tag, column: Expr) -> tuple[Binding, Lanes]:
        if self.schedule.across:
            return {ROW: self.row, COLUMN: column}, self.lanes
        lanes = lanes_from(body, tag, column, self.schedule.vector, self.length)
        return {ROW: self.row, COLUMN: column + lanes.index}, lanes

    def sweep(self, tag: Tag, work: Callable[[Binding, Lanes], list[Statement]]) -> None:
        """A loop along the row. `work` may add declarations to `body`, which precede the loop."""
        schedule, gpu = self.schedule, self.writer.gpu
        inner: list[Statement] = []
        if schedule.peeled:
            self._sweep_middle(tag, work)
        elif not schedule.resident:
            binding, lanes = self.at(inner, tag, counter("col", self.length, self._step))
            statements = in_segments(self.writer, binding, lanes, work)
            stride = schedule.row_threads * self._step
            start = spelling.index(self.position * self._step)
            advance = "++col" if stride == 1 else f"col += {stride}"
            kind = spelling.index_type(self.length + stride)
            header = f"{kind} col = {start}; col < {self.length}; {advance}"
            loop = Loop(tag, header, inner + statements, "unroll 4" if gpu else None)
            self.body += guarded(tag, self.guard, [loop])
        elif schedule.trips > 1 or not gpu:
            guard, column = self.trip(inner, tag)
            statements = work(*self.at(inner, tag, column))
            inner += guarded(tag, (*self.guard, *guard), statements)
            header = f"int j = 0; j < {schedule.trips}; ++j"
            self.body.append(Loop(tag, header, inner, "unroll" if gpu else None))
        else:  # no loop, so the sweeps share one `col`
            self._only_trip = self._only_trip or self.trip(self.body, tag)
            guard, column = self._only_trip
            statements = work(*self.at(inner, tag, column))
            self.body += guarded(tag, (*self.guard, *guard), statements)
