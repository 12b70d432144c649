"""Runs two programs on the same data, and says whether their results agree."""

import math
from dataclasses import dataclass

import numpy as np

from fusescope import machine
from fusescope.build import Build
from fusescope.errors import FusescopeError, LimitError, ShapeError
from fusescope.runtime.memory import check_memory, free_memory
from fusescope.verify.check import bytes_to_judge
from fusescope.verify.differences import Run, Verdict, difference_of
from fusescope.verify.progress import Reporter
from fusescope.verify.shared_inputs import matches_of, refuse_other_arguments, shared_inputs

HEADLINES: dict[Verdict, str] = {
    "identical": "The results are identical",
    "close": "The results agree within rounding",
    "unknown": "The results cannot be compared",
    "different": "The results differ",
}
"""The last of these that any one result has is that of them all."""
EMULATED_BYTES, EMULATED_FLOPS = 2**32, 2**35
"""Past either, a run with no GPU takes many minutes, and cannot be cancelled."""
OWN_DRAWS = "They draw random numbers, and two programs need not draw the same ones."
OWN_WEIGHTS = "Weights were made up, and need not be the same for both."
ONLY_RESULTS = "A program's own check() also looks for races and stray accesses."
SAME_KEY = "Both were given the same key for their random numbers."


@dataclass(frozen=True, repr=False)
class Agreement:
    """`errors` has each program's largest against its own float64 run. What is unknown is NaN."""

    verdict: Verdict
    reason: str
    difference: float = math.nan
    errors: tuple[float, float] = (math.nan, math.nan)
    devices: tuple[str, ...] = ()  # none if nothing ran
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool | None:
        """None where it cannot be known."""
        return None if self.verdict == "unknown" else self.verdict != "different"

    @property
    def headline(self) -> str:
        return HEADLINES[self.verdict]

    @property
    def where(self) -> str:
        return " and ".join(dict.fromkeys(self.devices))

    def __bool__(self) -> bool:
        return bool(self.ok)

    def __repr__(self) -> str:
        ran = [f"Run on: {self.where}."] * bool(self.devices)
        return "\n  ".join([f"{self.headline}. {self.reason}", *ran, *self.notes])


def without_running(a: Build, b: Build) -> Agreement | None:
    """The verdict, if the programs' arguments, results or sizes settle it."""
    try:
        refuse_other_arguments(a, b)
    except ShapeError as error:
        return Agreement("unknown", f"They take different arguments. {error}")
    try:
        if not matches_of(a, b):
            return Agreement("unknown", "They return nothing, and write to different arrays.")
    except ShapeError as error:
        return Agreement("different", str(error))
    for letter, plan in zip("AB", (a.plan, b.plan), strict=True):
        moved, flops = (sum(getattr(x, name) for x in plan.launches) for name in ("bytes", "flops"))
        is_large = moved > EMULATED_BYTES or flops > EMULATED_FLOPS
        if is_large and machine.load(plan).kind == "emulator":
            reason = f"{letter} is too large to run with no GPU. Compare them at smaller shapes."
            return Agreement("unknown", reason)
    return None


def agreement(a: Build, b: Build, report: Reporter) -> Agreement:
    if (settled := without_running(a, b)) is not None:
        return settled
    try:
        check_memory(a.plan, max(map(bytes_to_judge, (a, b))), free_memory)
        report(0, 4, "Preparing the data")
        shared = shared_inputs(a, b)
    except LimitError as error:
        return Agreement("unknown", str(error))
    runs = []
    for step, (letter, build, inputs) in enumerate(zip("AB", (a, b), shared.arrays, strict=True)):
        report(1 + step, 4, f"Running {letter}")
        try:
            runs.append(Run(build, inputs, lambda: report(3, 4, "Comparing the results")))
        except FusescopeError as error:
            return Agreement("unknown", f"{letter} does not run. {error}", notes=shared.notes)
    found = [difference_of(runs, match) for match in matches_of(a, b)]
    worst = max(found, key=lambda each: ([*HEADLINES].index(each.verdict), each.gap))
    verdict, reason = worst.verdict, worst.reason
    if verdict == "identical":
        reason = f"Elements compared: {sum(each.size for each in found):,}."
    elif verdict == "different" and (doubt := _doubt(a, b)):
        verdict, reason = "unknown", f"{doubt} Here they are up to {worst.gap:.2g} apart."
    draws = None not in (a.capture.effects.key, b.capture.effects.key)
    has_users = any(launch.is_users for each in (a, b) for launch in each.plan.launches)
    errors = np.max([each.errors for each in found], axis=0).tolist()
    return Agreement(
        verdict,
        reason,
        max(each.gap for each in found),
        (errors[0], errors[1]),
        tuple(run.device for run in runs),
        (*shared.notes, *[SAME_KEY] * draws, *[ONLY_RESULTS] * has_users),
    )


def _doubt(a: Build, b: Build) -> str:
    """Why a difference would prove nothing."""
    if a.given is b.given:
        return ""
    if a.capture.effects.key is not None or b.capture.effects.key is not None:
        return OWN_DRAWS
    return OWN_WEIGHTS * any("weights" in note for note in (*a.capture.notes, *b.capture.notes))
