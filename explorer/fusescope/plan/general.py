"""The plan for all sizes, from which each call's own `Plan` follows with no compiler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from fusescope.errors import LimitError
from fusescope.ir.calls import SizeArgument
from fusescope.ir.sizes import SizeGuard, evaluated
from fusescope.plan import Gemm, Launch, Matrices, Plan
from fusescope.plan.memory_planning import rounded, shared_slots
from fusescope.targets import MAX_GRID


class Variant(NamedTuple):
    """One way to do a launch, for the sizes that pass `guards`. Its grid, its counts and its
    GEMM hold run-time sizes, and it takes `SizeArgument`s."""

    launch: Launch
    guards: tuple[SizeGuard, ...] = ()


@dataclass(frozen=True, eq=False)
class GeneralPlan:
    """`named` has each launch's first variant, and buffers whose shapes name sizes.

    A call takes the first variant whose guards hold, and the last has none. A launch whose grid or
    whose GEMM's result is empty is left out. The temporaries of one of the `slots` are never live
    together, so the workspace holds the largest of each slot, rounded up, one after another.
    """

    named: Plan
    variants: Sequence[Sequence[Variant]]  # for each launch
    slots: Sequence[Sequence[str]]
    guards: tuple[SizeGuard, ...]  # which a call must pass

    @classmethod
    def of(
        cls, plan: Plan, variants: Sequence[Sequence[Variant]], guards: tuple[SizeGuard, ...]
    ) -> "GeneralPlan":
        """`plan` has every variant's launch in turn, bound to its final buffers."""
        bound = iter(plan.launches)
        final = [[Variant(next(bound), x.guards) for x in each] for each in variants]
        named = replace(plan, launches=tuple(each[0].launch for each in final))
        merged = [
            replace(x[0].launch, arguments=sum((v.launch.arguments for v in x), ())) for x in final
        ]
        return cls(named, final, shared_slots(plan.buffers, merged), guards)

    def failed(self, sizes: Mapping[str, int]) -> SizeGuard | None:
        return next((guard for guard in self.guards if not guard.holds(sizes)), None)

    def at(self, sizes: Mapping[str, int]) -> Plan:
        buffers = {
            name: replace(buffer, shape=shape) if shape != buffer.shape else buffer
            for name, buffer in self.named.buffers.items()
            for shape in [evaluated(buffer.shape, sizes)]
        }
        lengths = [rounded(max(buffers[name].nbytes for name in slot)) for slot in self.slots]
        for slot, start in zip(self.slots, accumulate(lengths, initial=0), strict=False):
            buffers |= {name: replace(buffers[name], offset=start) for name in slot}
        launches = (_at(chosen(each, sizes).launch, sizes) for each in self.variants)
        here = ", ".join(f"{name} = {size}" for name, size in sizes.items())
        plan = replace(
            self.named,
            buffers=buffers,
            launches=tuple(filter(None, launches)),
            workspace_bytes=sum(lengths),
            index_errors=tuple(f"{each} Here {here}." for each in self.named.index_errors),
        )
        return plan.with_copies_counted()


def chosen(variants: Sequence[Variant], sizes: Mapping[str, int]) -> Variant:
    return next(each for each in variants if all(guard.holds(sizes) for guard in each.guards))


def _at(launch: Launch, sizes: Mapping[str, int]) -> Launch | None:
    grid, gemm = evaluated(launch.grid, sizes), launch.gemm and _gemm_at(launch.gemm, sizes)
    if 0 in grid or (gemm and 0 in (*gemm.batch, gemm.m, gemm.n)):
        return None
    if any(count > most for count, most in zip(grid, MAX_GRID, strict=True)):
        raise LimitError(
            f"{launch.name} needs a grid of {grid} at these sizes, and the largest is {MAX_GRID}. "
            "Work on the array in parts."
        )
    arguments = (x.at(sizes) if isinstance(x, SizeArgument) else x for x in launch.arguments)
    moved, flops = evaluated((launch.bytes, launch.flops), sizes)
    return replace(launch, grid=grid, gemm=gemm, arguments=(*arguments,), bytes=moved, flops=flops)


def _gemm_at(gemm: Gemm, sizes: Mapping[str, int]) -> Gemm:
    def matrices(x: Matrices) -> Matrices:
        *batch, down, across = evaluated(x.strides, sizes)
        strides = *batch, max(down, 1), max(across, 1)  # BLAS takes no leading dimension of 0
        return Matrices(x.buffer, evaluated(x.offset, sizes), strides)

    batch, m, n, k = evaluated((gemm.batch, gemm.m, gemm.n, gemm.k), sizes)
    return replace(gemm, batch=batch, m=m, n=n, k=k, a=matrices(gemm.a), b=matrices(gemm.b))
