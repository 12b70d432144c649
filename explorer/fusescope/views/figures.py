"""The figures of two programs, or of two sets of their launches, each with what kind it is."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from fusescope.plan import Launch
from fusescope.timing.profiler.launches import LaunchProfile
from fusescope.timing.profiler.tables import COUNTERS, row_of
from fusescope.timing.trials import Outcome
from fusescope.verify.agreement import Agreement

SIMULATED = ("dram_bytes", *COUNTERS, "active_lanes")


class Figure(NamedTuple):
    """A figure that is missing is None. `is_least` marks each side that is only a lower bound."""

    name: str
    values: Sequence[float | None]
    kind: Literal["counted", "estimated", "measured"]
    basis: str
    is_least: Sequence[bool] = (False, False)
    is_comparable: bool = True

    @property
    def ratio(self) -> float | None:
        """B over A."""
        a, b = self.values
        if not self.is_comparable or a is None or b is None or not math.isfinite(a + b):
            return None
        return b / a if a else None

    def view(self) -> dict[str, Any]:
        """JSON has no infinity, which is the error of a result with a NaN that should not be."""
        values = ["∞" if each == math.inf else each for each in self.values]
        return self._asdict() | {"values": values, "ratio": self.ratio}


class Work(NamedTuple):
    """One side's launches. It has no profiles until it has them all, and none for the cpu."""

    target: str | None  # None for the cpu
    launches: Sequence[Launch]
    profiles: Sequence[LaunchProfile] | None


def from_code(sides: Sequence[Work]) -> list[Figure]:
    launches = [each for side in sides for each in side.launches]
    basis = "from the code's loads and stores"
    if any(each.is_users and not each.edited for each in launches):
        basis += ", and for a hand-written kernel from the sizes of its arrays"
    edits = ". An edited kernel has those of the original" * any(x.edited for x in launches)
    moved = [sum(each.bytes for each in side.launches) for side in sides]
    flops = [
        None
        if any(each.kind in ("loaded", "registered") for each in side.launches)
        else sum(each.flops for each in side.launches)
        for side in sides
    ]
    return [
        Figure("launches", [len(side.launches) for side in sides], "counted", "from the plan"),
        Figure("bytes", moved, "counted", basis + edits),
        Figure("flops", flops, "counted", f"from the generated statements{edits}"),
    ]


def _for_targets(sides: Sequence[Work]) -> str:
    targets = " and ".join(dict.fromkeys(side.target for side in sides if side.target))
    return f"for {targets}" if targets else "for a GPU target only"


def estimate(sides: Sequence[Work]) -> Figure:
    bases = [{each.basis for each in side.profiles or ()} for side in sides]
    bounds = ["lower_bound" in each for each in bases]
    basis = f"by the time model {_for_targets(sides)}"
    basis += ". A library call is put at a fixed share of the peak" * any(
        "library" in each for each in bases
    )
    basis += ". Where a kernel could not be counted, it is a lower bound" * any(bounds)
    times = [
        None if side.profiles is None else sum(each.estimated_ms for each in side.profiles)
        for side in sides
    ]
    return Figure("estimated_ms", times, "estimated", basis, bounds, bounds[0] == bounds[1])


def counters(sides: Sequence[Work]) -> list[Figure]:
    partial = [any(each.basis != "counted" for each in side.profiles or ()) for side in sides]
    basis = f"in the simulator {_for_targets(sides)}"
    if any(each.is_sampled for side in sides for each in side.profiles or ()):
        basis += ", from a sample of the blocks"
    basis += ". Launches with no source or no profile are left out" * any(partial)
    totals = [_totals(side.profiles or ()) for side in sides]
    figures = []
    for name in SIMULATED:
        least = [each and name != "active_lanes" for each in partial]
        values = [each.get(name) for each in totals]
        figures.append(Figure(name, values, "counted", basis, least, not any(partial)))
    return figures


def _totals(profiles: Sequence[LaunchProfile]) -> dict[str, float]:
    if not (counted := [each for each in profiles if each.basis == "counted"]):
        return {}
    rows = [row_of(each) for each in counted]
    totals = {name: sum(row[name] for row in rows) for name in ("dram_bytes", *COUNTERS)}
    if instructions := sum(each.total["instructions"] for each in counted):
        lanes = sum(each.total["lanes"] for each in counted)
        totals["active_lanes"] = round(lanes / instructions, 2)
    return totals


def from_timings(outcomes: Sequence[Outcome] | None, notes: Sequence[str] = ()) -> list[Figure]:
    if outcomes is None:
        return [Figure("median_ms", (None, None), "measured", "not timed yet")]
    devices = " and ".join(dict.fromkeys(each.device for each in outcomes if each.timing))
    basis = " ".join([f"on {devices}." if devices else "for neither.", *notes]).removesuffix(".")
    times = [each.timing.median_ms if each.timing else None for each in outcomes]
    is_reliable = not any(each.doubt for each in outcomes)
    return [Figure("median_ms", times, "measured", basis, is_comparable=is_reliable)]


def from_agreement(agreement: Agreement | None) -> list[Figure]:
    if agreement is None or not agreement.devices:
        return [Figure("max_error", (None, None), "measured", "not run")]
    errors = [None if math.isnan(each) else each for each in agreement.errors]
    basis = f"on {agreement.where}, against each program's own float64 run"
    basis += ". A loaded kernel has one only through reference=" * (None in errors)
    return [Figure("max_error", errors, "measured", basis)]
