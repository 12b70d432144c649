"""How a block's threads share out a two-dimensional tile, a vector at a time."""

from fusescope.codegen.region import Lanes
from fusescope.codegen.statements import Loop, Statement, Tag
from fusescope.codegen.templates.elementwise import lanes_from
from fusescope.codegen.writer import Writer, below, define, guarded, thread_index
from fusescope.ir.index import Expr, variable
from fusescope.schedule.settings import ceil_div


class Cover:
    """This thread's place in one trip over a tile: a `line`, and the first `cell` of a vector."""

    def __init__(
        self,
        writer: Writer,
        tag: Tag,
        stem: str,
        threads: int,
        shape: tuple[int, int],
        vector: int,
        interleaved: bool = False,
    ) -> None:
        """With `interleaved`, eight adjacent threads take two lines that are four apart."""
        self.writer, self.tag, self.stem, self.vector = writer, tag, stem, vector
        self.body: list[Statement] = []
        lines, per_line = shape[0], shape[1] // vector
        self.trips = ceil_div(lines * per_line, threads)
        position = variable("j", self.trips) * threads + thread_index(threads)
        line = position // per_line
        if interleaved:
            line = line // 8 * 8 + line % 2 * 4 + line // 2 % 4
        self.guard, self.line = below(self.named("line", line), lines)
        self.cell = self.named("cell", position % per_line * vector)

    def named(self, stem: str, index: Expr) -> Expr:
        return define(self.body, self.tag, self.writer.fresh(f"{self.stem}_{stem}"), index)

    def clipped(self, slow: tuple[Expr, int], fast: tuple[Expr, int]) -> tuple[Expr, Expr, Lanes]:
        """The place in the array, given the tile's origin and the array's extent on each axis.

        Threads that fall outside the array skip the trip.
        """
        in_rows, row = below(self.named("row", slow[0] + self.line), slow[1])
        in_columns, column = below(self.named("col", fast[0] + self.cell), fast[1])
        self.guard = (*self.guard, *in_rows, *in_columns)
        lanes = lanes_from(self.body, self.tag, column, self.vector, fast[1])
        return row, column + lanes.index, lanes

    def around(self, statements: list[Statement], pragma: str = "unroll") -> list[Statement]:
        body = [*self.body, *guarded(self.tag, self.guard, statements)]
        header = f"int j = 0; j < {self.trips}; ++j"
        if self.trips == 1:
            return body
        return [Loop(self.tag, header, body, pragma if self.writer.gpu else None)]
