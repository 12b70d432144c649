"""What `profile()` and `summary()` give."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from fusescope.build import Build
from fusescope.errors import OptionError
from fusescope.plan import Launch
from fusescope.plan.titles import distinct_key, module_of, title_of
from fusescope.timing.profiler.hardware import SECTOR_BYTES
from fusescope.timing.profiler.launches import LaunchProfile, data_of, profiles_of
from fusescope.timing.profiler.work import Work

if TYPE_CHECKING:
    import pandas as pd

COUNTERS = (
    *("load_requests", "load_sectors", "store_requests", "store_sectors", "ideal_sectors"),
    *("shared_wavefronts", "ideal_shared_wavefronts", "instructions"),
)
_TABLE = ("kernel", "estimated_ms", "limiter", "occupancy", "dram_bytes", *COUNTERS)
_SUMMARY = ("kernel", "title", "kind", "module", "launches", "bytes", "flops", "estimated_ms")


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Counters as Nsight Compute has them, from the simulator, and times from the model."""

    table: "pd.DataFrame"  # a row for each launch
    lines: "pd.DataFrame"  # and for each line that does any work
    advice: "pd.DataFrame"
    limiters: "pd.DataFrame"  # each launch's milliseconds under each limiter alone
    _target: str

    @property
    def _heading(self) -> str:
        total = self.table["estimated_ms"].sum()
        return f"Estimated at {total:.3g} ms on the {self._target}. Nothing was measured."

    @property
    def _advice(self) -> list[str]:
        rows = self.advice.to_dict("records")
        return [f"{row['kernel']}, line {row['line']}: {row['message']}" for row in rows]

    def __repr__(self) -> str:
        return "\n".join([self._heading, repr(self.table), *self._advice])

    def _repr_html_(self) -> str:
        shown = self.table if self.table["note"].any() else self.table.drop(columns="note")
        table = shown.set_index("kernel").rename_axis(None).astype(object)
        table = table.map(_shown).T if len(table) <= 3 else table.map(_shown)
        advice = "".join(f"<li>{escape(each)}</li>" for each in self._advice[:20])
        return f"<p>{escape(self._heading)}</p>{table.to_html(max_rows=60)}<ul>{advice}</ul>"


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value).replace("<NA>", "")


def counters_of(work: Work) -> dict[str, float]:
    lanes = work["lanes"] / work["instructions"] if work["instructions"] else math.nan
    return {**{name: round(work[name]) for name in COUNTERS}, "active_lanes": round(lanes, 2)}


def row_of(profile: LaunchProfile) -> dict[str, Any]:
    """Without counters, if nothing was counted."""
    row = {
        "estimated_ms": profile.estimated_ms,
        "limiter": profile.limiter,
        "sampled": profile.is_sampled,
        "note": profile.note,
    }
    if profile.basis != "counted":
        return row
    dram_bytes = round(profile.total["dram_sectors"]) * SECTOR_BYTES
    return (
        row
        | counters_of(profile.total)
        | {"dram_bytes": dram_bytes, "occupancy": profile.occupancy}
    )


def profile(build: Build, sample: bool) -> Profile:
    import pandas as pd

    if not isinstance(sample, bool):
        raise OptionError(f"sample must be True or False, not {sample!r}.")
    launches, profiles = build.plan.launches, profiles_of(data_of(build), None, sample, False)
    rows, lines, advice = [], [], []
    for launch, each in zip(launches, profiles, strict=True):
        nodes = {line: step.node for step in launch.steps for line in step.lines}
        rows.append({"kernel": launch.name, **row_of(each)})
        for line, work in each.lines.items():
            lines.append((launch.name, line, nodes.get(line), *counters_of(work).values()))
        advice += [(launch.name, x.line, x.message) for x in each.advice]
    whole = dict.fromkeys(COUNTERS, "Int64")
    table = pd.DataFrame(rows, columns=[*_TABLE, "active_lanes", "sampled", "note"])
    names = pd.Index([launch.name for launch in launches], name="kernel")
    return Profile(
        table.astype(whole | {"dram_bytes": "Int64", "estimated_ms": float, "sampled": bool}),
        pd.DataFrame(lines, columns=["kernel", "line", "node", *COUNTERS, "active_lanes"]),
        pd.DataFrame(advice, columns=["kernel", "line", "message"]),
        pd.DataFrame([each.limiters for each in profiles], names),
        build.plan.target.name,
    )


def summary(build: Build) -> "pd.DataFrame":
    """The cpu target has no estimate, so there the share is of the bytes."""
    import pandas as pd

    plan, graph = build.plan, build.compilation.graph
    times, notes = dict.fromkeys(plan.launches, math.nan), dict.fromkeys(plan.launches, "")
    if plan.target.is_gpu:
        for launch, each in zip(plan.launches, profiles_of(data_of(build)), strict=True):
            times[launch], notes[launch] = each.estimated_ms, each.note
    rows = [
        (
            *(alike[0].name, title_of(graph, alike[0]), alike[0].kind, module_of(graph, alike)),
            *(len(alike), sum(x.bytes for x in alike), sum(x.flops for x in alike)),
            sum(times[x] for x in alike),
        )
        for alike in _distinct(build)
    ]
    table = pd.DataFrame(rows, columns=_SUMMARY)
    cost = table["estimated_ms" if plan.target.is_gpu else "bytes"].astype(float)
    table = table.assign(share=cost / cost.sum(), note=[notes[x[0]] for x in _distinct(build)])
    return table.sort_values("share", ascending=False, kind="stable", ignore_index=True)


def _distinct(build: Build) -> Sequence[Sequence[Launch]]:
    found: dict[Hashable, list[Launch]] = {}
    for launch in build.plan.launches:
        found.setdefault(distinct_key(build.plan, launch), []).append(launch)
    return list(found.values())
