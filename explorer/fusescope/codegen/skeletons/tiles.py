"""How a block's threads share out a two-dimensional tile, a vector at a time."""

from fusescope.codegen.indices import TRIP, below, counter, define, guarded, thread_index, trip_loop
from fusescope.codegen.vectors import Vector, vector_at
from fusescope.codegen.writer import Writer
from fusescope.ir.index import Expr, Guard, variable
from fusescope.kernel.expressions import index_dtype, least
from fusescope.kernel.statements import Let, Statement, Tag, Unroll
from fusescope.schedule.settings import ceil_div


class TileLoop:
    """This thread's place in one trip over a tile: a `row`, and a vector's first `column`."""

    def __init__(
        self,
        writer: Writer,
        tag: Tag,
        stem: str,
        threads: int,
        shape: tuple[int, int],
        width: int,
        interleaved: bool = False,
        place: tuple[int, Expr, Expr] | None = None,
    ) -> None:
        """With `interleaved`, eight adjacent threads take two rows that are four apart. `place`
        gives the trips, the row and the column, where the hardware dictates them."""
        self.writer, self.tag, self.stem, self.width = writer, tag, stem, width
        self.body: list[Statement] = []
        self.inside: list[Statement] = []  # what the guard protects, before the rest
        rows, per_row = shape[0], shape[1] // width
        self.trips = ceil_div(rows * per_row, threads)
        position = variable(TRIP, self.trips) * threads + thread_index(threads)
        row = position // per_row
        if interleaved:
            row = row // 8 * 8 + row % 2 * 4 + row // 2 % 4
        self.trips, row, column = place or (self.trips, row, position % per_row * width)
        y, x = writer.own(f"{stem}_y", f"{stem}_line"), writer.own(f"{stem}_x", f"{stem}_cell")
        self.guard, self.row = below(define(self.body, tag, y, row), rows)
        self.column = define(self.body, tag, x, column)

    def named(self, stem: str, index: Expr) -> Expr:
        return define(self.body, self.tag, self.writer.fresh(f"{self.stem}_{stem}"), index)

    def clipped(self, slow: tuple[Expr, int], fast: tuple[Expr, int]) -> tuple[Expr, Expr, Vector]:
        """The place in the array, given the tile's origin and the array's extent on each axis.

        Threads that fall outside the array skip the trip.
        """
        in_rows, row = below(self.named("row", slow[0] + self.row), slow[1])
        in_columns, column = below(self.named("col", fast[0] + self.column), fast[1])
        self.guard = (*self.guard, *in_rows, *in_columns)
        vector = vector_at(self.body, self.tag, column, self.width, fast[1])
        return row, column + vector.index, vector

    def clamped(self, index: Expr, extent: int, width: int, guard: Guard) -> Expr:
        """The nearest place inside the array to a `clipped` one, whose guard was taken back."""
        for each in guard:
            if each.expr.variables == index.variables:
                (stem,) = index.variables
                name, nearest = (
                    self.writer.own(f"{stem}_inside", stem),
                    least(each.expr, extent - width),
                )
                self.body.append(Let(self.tag, index_dtype(extent), name, nearest))
                return counter(name, extent, width)
        return index

    def around(self, statements: list[Statement], unroll: Unroll) -> list[Statement]:
        body = [*self.body, *guarded(self.tag, self.guard, [*self.inside, *statements])]
        return body if self.trips == 1 else [trip_loop(self.tag, self.trips, body, unroll)]
