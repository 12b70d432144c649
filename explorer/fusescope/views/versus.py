"""Every view of two builds side by side, by a key such as "pair_code/0/3"."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from fusescope import machine
from fusescope.build import Build
from fusescope.errors import FusescopeError
from fusescope.timing.profiler.launches import LaunchProfile
from fusescope.verify.agreement import Agreement, without_running
from fusescope.views import code, figures, sizes, wording
from fusescope.views.alignment import alignment
from fusescope.views.figures import Figure, Work
from fusescope.views.pairing import Distinct, Pair, Share, distinct_kernels, pairs_of
from fusescope.views.profiles import SLICE_SECONDS, Profiles

MOST_NAMED = 3


class Side:
    """One of the two programs. `label` is what the user knows it as."""

    def __init__(self, label: str, profiles: Profiles) -> None:
        self.label, self.build, self._profiles = label, profiles.build, profiles
        self._found: dict[int, dict[int, LaunchProfile]] = {}  # by kernel, and then by launch
        self._registers: dict[int, int] = {}

    @cached_property
    def kernels(self) -> list[Distinct]:
        return distinct_kernels(self.build)

    @property
    def left(self) -> int:
        """The kernels that are still to be profiled."""
        return (len(self.kernels) - len(self._found)) * self.build.plan.target.is_gpu

    def profile(self, index: int) -> None:
        kernel, target = self.kernels[index], self.build.plan.target
        if target.is_gpu and index not in self._found:
            profiles = {k: self._profiles.of(k) for k in kernel.positions}
            if profiles[kernel.positions[0]].basis == "counted":
                self._registers[index] = machine.inspect(kernel.launches[0], target).registers
            self._found[index] = profiles

    @property
    def whole(self) -> Share:
        return {k: [*kernel.positions] for k, kernel in enumerate(self.kernels)}

    def work(self, share: Share) -> Work:
        plan, found = self.build.plan, dict(self._found)
        is_profiled = plan.target.is_gpu and share.keys() <= found.keys()
        return Work(
            wording.name_of(plan.target) if plan.target.is_gpu else None,
            [plan.launches[k] for positions in share.values() for k in positions],
            [found[n][k] for n, own in share.items() for k in own] if is_profiled else None,
        )

    def findings(self, index: int) -> dict[str, Any] | None:
        """What the profiler says of a kernel's first launch."""
        if index not in self._found:
            return None
        profile = self._found[index][self.kernels[index].positions[0]]
        return {
            "registers": self._registers.get(index),
            "ms": profile.estimated_ms,
            "basis": profile.basis,
            "limiter": profile.limiter,
            "occupancy": profile.occupancy if profile.basis == "counted" else None,
            "advice": [{"line": each.line, "message": each.message} for each in profile.advice],
            "note": profile.note,
        }

    @property
    def settings(self) -> dict[str, str]:
        """All that may tell two programs apart besides their ops."""
        build, options = self.build, self.build.options
        graph = build.compilation.named_passes[0].graph
        types = [wording.short_type(graph[name]) for name in graph.inputs]
        schedules = [
            f"{kernel} {name}={value}"
            for kernel, settings in options.schedule.items()
            for name, value in settings.items()
        ]
        return {
            "name": graph.name * (graph.name != self.label),
            "framework": build.source.framework,
            "inputs": wording.some(types, MOST_NAMED),
            "sizes": sizes.written(build.compilation.sizes),
            "precision": options.precision,
            "fuse": "fused" if options.fuse else "unfused",
            "matmul": f"matmul={options.matmul}" * (options.matmul is not None),
            "dtype": f"dtype={options.dtype}" * (options.dtype is not None),
            "cuts": f"cut at {wording.some(options.cuts, MOST_NAMED)}" * bool(options.cuts),
            "schedule": wording.some(schedules, MOST_NAMED),
            "edits": f"{wording.some([*build.edits], MOST_NAMED)} edited" * bool(build.edits),
        }


class Versus:
    """Works each view out once. The figures are partial while they have kernels `left`."""

    def __init__(self, a: Side, b: Side) -> None:
        self.sides = a, b
        self.builds: tuple[Build, Build] = a.build, b.build
        self.answers: dict[str, Any] = {}

    def answer(self, key: str) -> Any:
        if key not in self.answers or self.answers[key].get("left"):
            topic, *numbers = key.split("/")
            try:
                self.answers[key] = _TOPICS[topic](self, *map(int, numbers))
            except FusescopeError as error:
                self.answers[key] = {"error": str(error)}
        return self.answers[key]

    def all_keys(self) -> Iterator[str]:
        yield from ("pair_outline", "pair_figures")
        for side, each in enumerate(self.sides):
            yield from (f"pair_code/{side}/{k}" for k in range(len(each.kernels)))
        for pair in self.pairs:
            yield from (f"pair_alignment/{i}/{j}" for i in pair.a for j in pair.b)

    @cached_property
    def pairs(self) -> list[Pair]:
        return pairs_of(self.builds, [side.kernels for side in self.sides])

    @cached_property
    def settled(self) -> Agreement | None:
        return without_running(*self.builds)

    @property
    def left(self) -> int:
        return sum(side.left for side in self.sides)

    def advance(self) -> None:
        """Profiles the next kernels for about a slice of time, a pair at a time."""
        end = time.monotonic() + SLICE_SECONDS
        for pair in self.pairs:
            for side, kernels in zip(self.sides, pair, strict=True):
                for index in kernels:
                    side.profile(index)
                    if time.monotonic() > end:
                        return

    def _works(self, pair: Pair) -> list[Work]:
        return [side.work(share) for side, share in zip(self.sides, pair, strict=True)]

    def figures(self) -> list[Figure]:
        """Those of the programs that need no run."""
        chosen = Pair(*(side.whole for side in self.sides))
        works = self._works(chosen)
        launches, *rest = figures.from_code(works)
        distinct = Figure("kernels", list(map(len, chosen)), "counted", launches.basis)
        return [launches, distinct, *rest, figures.estimate(works), *figures.counters(works)]

    def _figures(self) -> dict[str, Any]:
        def brief(pair: Pair) -> dict[str, Any]:
            works = self._works(pair)
            wanted = figures.from_code(works)[1], figures.estimate(works)
            return {each.name: each.view() for each in wanted}

        return {
            "left": self.left,  # first, so that no figure is missing from what claims to be whole
            "program": [each.view() for each in self.figures()],
            "pairs": list(map(brief, self.pairs)),
            "kernels": [list(map(side.findings, range(len(side.kernels)))) for side in self.sides],
        }

    def _advanced(self) -> dict[str, Any]:
        self.advance()
        return self._figures()

    def _outline(self) -> dict[str, Any]:
        settings = [side.settings for side in self.sides]
        apart = [name for name, value in settings[0].items() if value != settings[1][name]]
        sides = [
            {
                "label": side.label,
                "target": wording.name_of(side.build.plan.target),
                "for_gpu": side.build.plan.target.is_gpu,
                "traits": [own[name] for name in apart if own[name]],
                "kernels": list(map(_about, side.kernels)),
            }
            for side, own in zip(self.sides, settings, strict=True)
        ]
        return {
            "sides": sides,
            "pairs": [[[*share.items()] for share in pair] for pair in self.pairs],
            "figures": self._figures(),
            "settled": None if self.settled is None else agreement_view(self.settled),
        }

    def _code(self, side: int, index: int) -> dict[str, Any]:
        launch = self.sides[side].kernels[index].launches[0]
        helpers = {step.title for step in launch.steps if step.kind == "helpers"}
        folds = [fold for fold in code.folds(launch) if fold["title"] in helpers]
        return {"lines": code.source_lines(launch), "folds": folds}

    def _alignment(self, i: int, j: int) -> dict[str, Any]:
        a, b = self.sides
        return alignment(a.kernels[i].launches[0], b.kernels[j].launches[0])


def agreement_view(agreement: Agreement) -> dict[str, Any]:
    return {
        "verdict": agreement.verdict,
        "headline": agreement.headline,
        "reason": agreement.reason,
        "where": agreement.where,
        "notes": agreement.notes,
        "figures": [each.view() for each in figures.from_agreement(agreement)],
    }


def _about(kernel: Distinct) -> dict[str, Any]:
    launch = kernel.launches[0]
    return {
        "name": launch.name,
        "title": kernel.title,
        "module": kernel.module,
        "kind": "edited" if launch.edited else wording.kind_of(launch),
        "digest": kernel.digest,
        "launches": len(kernel.launches),
        "grid": launch.grid,
        "block": launch.block,
    }


_TOPICS: dict[str, Callable[..., Any]] = {
    "job_obstacles": lambda self: {},  # the verdict and the timings say why they have none
    "pair_outline": Versus._outline,
    "pair_figures": Versus._advanced,
    "pair_code": Versus._code,
    "pair_alignment": Versus._alignment,
}
