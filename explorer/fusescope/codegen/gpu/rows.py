"""Rows on a GPU, where several threads may share one, and keep it in their registers."""

from fusescope.codegen.gpu.region import GpuRegion
from fusescope.codegen.indices import TRIP, below, counter, define, guarded, trip_loop
from fusescope.codegen.region import Binding
from fusescope.codegen.skeletons.rows import Rows, Work
from fusescope.codegen.vectors import Vector
from fusescope.codegen.writer import Writer
from fusescope.ir.access import COLUMN, ROW
from fusescope.ir.index import Expr, Guard, Variable, flatten, of_atom, unflatten, variable
from fusescope.ir.sizes import is_dynamic
from fusescope.kernel.expressions import Comparison, Expression, Name, Signed, either, index_dtype
from fusescope.kernel.statements import For, If, Let, Statement, Tag
from fusescope.schedule.rows import LARGEST_WINDOW, RowSchedule
from fusescope.targets import MAX_THREADS

AT, EDGE = Name("at"), Name("edge")
UNROLL = 4
"""Of a loop along a row that is too long for registers."""


class GpuRows(Rows):
    region = GpuRegion

    def __init__(self, writer: Writer, schedule: RowSchedule) -> None:
        super().__init__(writer, schedule)
        self._only_trip: tuple[Guard, Expr] | None = None
        if schedule.peeled:
            self._find_aligned_middle()
        self.row_in_digits = self._name_digits() if schedule.digits else self.row

    def _one_row(self, offset: Expr) -> Expr:
        if not self.schedule.staged:
            return super()._one_row(offset)
        row = define(self.body, self._tag, "row", self.first_row + offset)
        self.guard, row = below(row, self.count)  # a warp with no row still helps to fill tiles
        return row

    def _name_digits(self) -> Expr:
        why = "Its place on each axis is worked out once, and not again behind each load's guard."
        tag, shape = self.writer.step("Find the window", why), self.schedule.digits
        names = [self.writer.own(f"at{axis}", f"axis{axis}") for axis in range(len(shape))]
        digits = unflatten(self.row - self.vector.index, shape)
        named = [define(self.body, tag, *pair) for pair in zip(names, digits, strict=True)]
        return flatten(named, shape) + self.vector.index

    def at(self, body: list[Statement], tag: Tag, column: Expr) -> tuple[Binding, Vector]:
        binding, vector = super().at(body, tag, column)
        return {**binding, ROW: self.row_in_digits}, vector

    def summary(self) -> str:
        keeps = "keep" if self.schedule.row_threads > 1 else "keeps"
        them = "them" if self.schedule.across and self.schedule.vector > 1 else "it"
        return super().summary() + f" and {keeps} {them} in registers" * bool(self.schedule.kept)

    def sweep(self, tag: Tag, work: Work) -> None:
        if self.schedule.peeled:
            self._sweep_middle(tag, work)
        elif not self.schedule.resident:
            self._sweep_by_column(tag, work, UNROLL)
        elif self.schedule.trips > 1:
            self._sweep_by_trip(
                tag, work, "fully" if self.schedule.trips <= LARGEST_WINDOW else None
            )
        else:  # no loop, so the sweeps share one column
            guard, column = self._only_trip = self._only_trip or self.trip(self.body, tag)
            statements = work(*self.at([], tag, column))
            self.body += guarded(tag, (*self.guard, *guard), statements)

    def _find_aligned_middle(self) -> None:
        width, start = self.schedule.vector, self.row * self.length
        tag = self.writer.step(
            "Peel the row",
            f"A row of {self.length:,} may start at an unaligned address. Its middle, from `first` "
            "to `last` in the array, is read as aligned vectors, and its edges one by one.",
        )
        first = define(self.body, tag, "first", (start + width - 1) // width * width)
        last = (start + self.length) // width * width
        if is_dynamic(self.length):  # it may lie inside one vector
            highest = last.high + width
            end = either(Comparison(first, "<", last), last, first)
            self.body.append(Let(tag, index_dtype(highest), Name("last"), end))
            last = of_atom(Variable("last", 0, highest, width))
        else:
            last = define(self.body, tag, "last", last)
        self._middle, head, tail = (first, last), first - start, self.position + last - first
        edge: Expression = Signed(tail)
        if head.terms:
            edge = either(Comparison(Signed(self.position), "<", head), self.position, tail)
        self.body.append(Let(tag, index_dtype(self.length + MAX_THREADS), EDGE, edge))

    def edges(self, work: Work) -> None:
        """What `sweep` leaves out of a peeled row."""
        why = "A thread takes each of the few elements before and after the aligned middle."
        tag = self.writer.step("Take the row's edges", why)
        statements = work({ROW: self.row, COLUMN: counter(EDGE, self.length, 1)}, Vector())
        self.body.append(If(tag, Comparison(EDGE, "<", self.length), statements))

    def _sweep_middle(self, tag: Tag, work: Work) -> None:
        schedule, size, (first, last) = self.schedule, self.count * self.length, self._middle
        vector, stride = Vector(schedule.vector), schedule.row_threads * schedule.vector
        column = counter(AT, size, vector.width) - self.row * self.length + vector.index
        statements = work({ROW: self.row, COLUMN: column}, vector)
        dtype, start = index_dtype(size + stride), first + self.position * vector.width
        if not schedule.resident:
            # Two of the largest blocks leave a thread 32 registers, too few for four long vectors.
            unroll = UNROLL // 2 if stride >= 8 * MAX_THREADS else UNROLL
            self.body.append(For(tag, dtype, AT, start, (last,), statements, stride, unroll))
            return
        inner: list[Statement] = [
            Let(tag, dtype, AT, start + variable(TRIP, schedule.trips) * stride),
            If(tag, Comparison(AT, "<", last), statements),
        ]
        self.body.append(trip_loop(tag, schedule.trips, inner, "fully"))
