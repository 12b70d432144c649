"""What the profiler says of a build's launches, as plain data. A missing figure is None."""

import math
import threading
import time
from functools import cached_property
from typing import Any

from fusescope.build import Build
from fusescope.plan import Plan
from fusescope.timing.profiler.hardware import SECTOR_BYTES
from fusescope.timing.profiler.launches import LaunchProfile, data_of, profiles_of
from fusescope.timing.profiler.limiters import LAUNCH, limiters_at_peak
from fusescope.timing.profiler.tables import row_of
from fusescope.timing.profiler.values import Data
from fusescope.timing.profiler.work import Work
from fusescope.views import measurements, repeats
from fusescope.views.requests import request_view

MATMUL_KINDS = ("matmul", "convolution", "attention", "library")
SLICE_SECONDS = 0.5
"""A whole program is profiled a slice at a time, so the work stops when nobody asks for more."""
PATIENCE_SECONDS = 4.0
"""For a launch of a build that the user has left. It may be an edit that never ends."""

_HEAT_FOR = {
    "uncoalesced": "sectors",
    "bank_conflicts": "wavefronts",
    "shared_atomics": "wavefronts",
    "divergence": "lanes",
    "atomics": "sectors",
    "low_occupancy": "clocks",
    "DRAM": "sectors",
    "L2": "sectors",
    "L1 and shared memory": "wavefronts",
    "latency": "clocks",
    LAUNCH: "sectors",
}
"""The counter that best explains a kind of advice, or a limiter."""


class GivenUp(Exception):
    """Not a FusescopeError, which would be remembered as the launch's own fault."""


class Profiles:
    """Profiles each launch of a build once, when it is first wanted, from any thread."""

    def __init__(self, build: Build) -> None:
        self.build = build
        self._found: dict[int, LaunchProfile] = {}
        self._locks: dict[int, threading.Lock] = {}
        self._is_left = False
        self._given_up: set[int] = set()

    def leave(self) -> None:
        """From now on they serve only to compare with, so a slow one is given up."""
        self._is_left = True

    def come_back(self) -> None:
        self._is_left = False
        self._given_up.clear()

    def of(self, index: int) -> LaunchProfile:
        with self._locks.setdefault(index, threading.Lock()):
            if index not in self._found:
                self._found[index] = self._profile(index)
        return self._found[index]

    def advance(self) -> "Profiles":
        """Profiles the next launches, for about a slice of time."""
        end = time.monotonic() + SLICE_SECONDS
        firsts = [each[0] for each in self.costliest_first]
        for index in [*firsts, *range(len(self._bounds))] if self._bounds else ():
            is_new = index not in self._found
            self.of(index)
            if is_new and time.monotonic() > end:
                break
        return self

    def estimates(self) -> dict[str, Any]:
        """`left` launches are not profiled yet. Meanwhile each has the figure of another launch of
        its kernel, or else is `pending` and has its lower bound."""
        plan, found = self.build.plan, dict(self._found)
        if not plan.target.is_gpu:
            return {"kernels": [None] * len(plan.launches), "total": None, "roofs": None}
        known = dict(found)
        for launches in self.costliest_first:
            if other := next((found[k] for k in launches if k in found), None):
                known |= {k: other for k in launches if k not in found}
        kernels = [
            _estimate(known.get(k, bound)) | {"pending": k not in known}
            for k, bound in enumerate(self._bounds)
        ]
        is_bound = any(each["basis"] == "lower_bound" for each in kernels)
        total = {
            "ms": sum(each["ms"] for each in kernels),
            "basis": "lower_bound" if is_bound else "counted",
            "pending": len(known) < len(kernels),
        }
        return {
            "kernels": kernels,
            "total": total,
            "left": len(kernels) - len(found),
            "notes": list(dict.fromkeys(x.note for x in found.values() if x.basis != "counted")),
            "roofs": _roofs(plan),
        }

    def totals(self) -> dict[str, Any]:
        """Enough of a program to compare another with."""
        estimates = self.estimates()
        own = {"total": estimates["total"], "left": estimates.get("left", 0)}
        return measurements.totals(self.build.plan) | own

    def summary(self, index: int) -> dict[str, Any]:
        """The figures of a whole launch. `heat` has the totals of the counters of its lines."""
        profile = self.of(index)
        row = {name: None if _is_nan(x) else x for name, x in row_of(profile).items()}
        heat = _heat(profile.total) if profile.basis == "counted" else None
        return row | _estimate(profile) | {"limiters": [*profile.limiters.items()], "heat": heat}

    def view(self, index: int) -> dict[str, Any]:
        """The summary, and all that belongs to a line."""
        profile, launch = self.of(index), self.build.plan.launches[index]
        return self.summary(index) | {
            "lines": [(line, _heat(work)) for line, work in profile.lines.items()],
            "counter": _telling_counter(profile),
            "advice": [{"line": each.line, "message": each.message} for each in profile.advice],
            "requests": [request_view(launch, each) for each in profile.requests],
        }

    def _profile(self, index: int) -> LaunchProfile:
        end = time.monotonic() + PATIENCE_SECONDS

        def poll(*_: object) -> None:
            if self._is_left and (index in self._given_up or time.monotonic() > end):
                self._given_up.add(index)
                raise GivenUp

        return profiles_of(self._data, [self.build.plan.launches[index]], progress=poll)[0]

    @cached_property
    def costliest_first(self) -> list[list[int]]:
        """The launches of each distinct kernel, in the order of their lower bounds."""
        alike, bounds = repeats.alike(self.build.plan), self._bounds
        if not bounds:
            return alike
        return sorted(alike, key=lambda each: -sum(bounds[k].estimated_ms for k in each))

    @cached_property
    def _bounds(self) -> list[LaunchProfile]:
        plan = self.build.plan
        launches = plan.launches if plan.target.is_gpu else ()
        return [LaunchProfile("lower_bound", limiters_at_peak(plan, x)) for x in launches]

    @cached_property
    def _data(self) -> Data:
        return data_of(self.build)


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _estimate(profile: LaunchProfile) -> dict[str, Any]:
    return {
        "ms": profile.estimated_ms,
        "basis": profile.basis,
        "limiter": profile.limiter,
        "advised": len(profile.advice),
    }


def _roofs(plan: Plan) -> dict[str, Any]:
    target = plan.target
    peaks = [("float32", target.float32_flops)]
    if any(buffer.dtype.name == "float64" for buffer in plan.buffers.values()):
        peaks.append(("float64", target.float64_flops))
    if any(launch.kind in MATMUL_KINDS for launch in plan.launches):
        peaks.append(("tensor cores", target.tensor_flops))
    return {"bandwidth": target.bandwidth, "peaks": peaks}


def _heat(work: Work) -> dict[str, int]:
    """Counts that add up over lines, less those that are zero. An atomic's sectors have no ideal
    of their own, so none of them counts as waste."""
    counts = {
        "sectors": work["load_sectors"] + work["store_sectors"] + work["atomic_sectors"],
        "ideal_sectors": work["ideal_sectors"] + work["atomic_sectors"],
        "wavefronts": work["shared_wavefronts"],
        "ideal_wavefronts": work["ideal_shared_wavefronts"],
        "dram_bytes": round(work["dram_sectors"]) * SECTOR_BYTES,
        **{name: work[name] for name in ("instructions", "lanes", "clocks")},
    }
    return {name: round(count) for name, count in counts.items() if round(count)}


def _telling_counter(profile: LaunchProfile) -> str:
    """The one that the heat column starts with."""
    counts = _heat(profile.total)
    causes = [*(each.kind for each in profile.advice), profile.limiter]
    fitting = (_HEAT_FOR[cause] for cause in causes if cause in _HEAT_FOR)
    return next((name for name in fitting if name in counts), "instructions")
