"""Reductions on the CPU. Each element of a vector has an accumulator, so the loop vectorises."""

from fusescope.codegen.cpu.prefetch import prefetches
from fusescope.codegen.cpu.region import CpuRegion
from fusescope.codegen.cpu.rows import CpuRows
from fusescope.codegen.indices import below, guarded
from fusescope.codegen.region import Binding, Region
from fusescope.codegen.skeletons.reduction import Accumulators, Reduction
from fusescope.codegen.vectors import Vector
from fusescope.codegen.writer import Writer
from fusescope.fusion.dataflow import Value
from fusescope.ir.access import ROW
from fusescope.ir.dtypes import as_dtype, kind_of
from fusescope.ir.graph import ARG_REDUCTIONS
from fusescope.ir.sizes import may_exceed
from fusescope.kernel.expressions import Candidate, Combine, Constant, Element, Member, Name, Reduce
from fusescope.kernel.statements import Accumulate, Candidates, Declare, Rank, Statement, Tag
from fusescope.schedule.rows import RowSchedule
from fusescope.schedule.sweeps import Sweep


def reduction(writer: Writer, schedule: RowSchedule) -> tuple[list[Statement], str]:
    return _Reduction(CpuRows(writer, schedule)).kernel()


class _Reduction(Reduction):
    def __init__(self, rows: CpuRows) -> None:
        super().__init__(rows)
        self.vector = rows.vector if self.schedule.across else Vector(self.schedule.vector)
        self._splits_row = self.vector != rows.vector

    def _walk(self, sweep: Sweep, number: int, accumulators: Accumulators) -> None:
        def work(binding: Binding, vector: Vector) -> list[Statement]:
            ahead = number == self.schedule.fetches_ahead
            hints = self._fetch_ahead(binding, vector, number) if ahead else []
            keep = self._keep(self.schedule.kept)
            region = CpuRegion(self.writer, binding, vector, self.known, keep)
            return hints + self._visit(region, sweep, accumulators, self.known)

        self.rows.sweep(self._sweep_step(number), work)

    def _fetch_ahead(self, binding: Binding, vector: Vector, number: int) -> list[Statement]:
        writer = self.writer
        tag = writer.step(
            "Prefetch",
            "This loop finds its row in the cache, which leaves memory idle. So it prefetches the "
            "next row's inputs, and the addresses that later loops will store to.",
        )
        body: list[Statement] = []
        if may_exceed(self.rows.count, 1):
            not_last, row = below(binding[ROW], self.rows.count - 1)
            loads, next_row = writer.flow.of_kind("load"), {**binding, ROW: row + 1}
            body += guarded(tag, not_last, prefetches(writer, tag, loads, next_row, vector))
        stores = [store for later in self.schedule.sweeps[number + 1 :] for store in later.stores]
        return body + prefetches(writer, tag, stores, binding, vector)

    def _why_again(self, row: str) -> str:
        return f"The {row} is still in the cache."

    def _combine(self, value: Value) -> Combine:
        """g++ 12 miscompiles a vectorised accumulator that changes between signed and unsigned on
        each trip, and vectorises none of bools. So both are unsigned until they are finished."""
        op, dtype = super()._combine(value)
        if kind_of(dtype) == "signed" and op in ("sum", "prod"):
            return Combine(op, as_dtype(f"u{dtype.itemsize}"))
        return Combine(op, as_dtype("uint32") if op in ("any", "all") else dtype)

    def _declare_candidates(self, tag: Tag, type: Candidates, name: Name, start: Constant) -> None:
        if not self._splits_row:
            return super()._declare_candidates(tag, type, name, start)
        rows, vector = self.rows, self.vector
        rows.body.append(Declare(tag, type._replace(shape=vector.shape), name))
        for array, first in (Member(name, "value"), start), (Member(name, "position"), rows.length):
            rows.body += rows.assign_each(tag, vector, Element(array, vector.index), first)

    def _accumulate(self, region: Region, value: Value, accumulator: Name) -> Statement:
        made = super()._accumulate(region, value, accumulator)
        if self._splits_row and type(made) is Accumulate and type(made.value) is Candidate:
            return Rank(made.tag, accumulator, self.vector.index, made.value, made.combine)
        return made

    def _collective(self, accumulator: Name, combine: Combine) -> tuple[Reduce, str] | None:
        ranks = combine.op in ARG_REDUCTIONS
        reduce = Reduce("ranked_array" if ranks else "array", (), accumulator, combine)
        return (reduce, "The accumulators are combined pairwise.") if self._splits_row else None
