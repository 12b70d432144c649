"""Runs two programs on the same data, and says whether their results agree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from fusescope import machine
from fusescope.build import Build
from fusescope.errors import FusescopeError, LimitError, ShapeError
from fusescope.ir.dtypes import Array, is_float
from fusescope.runtime.memory import check_memory, free_memory
from fusescope.verify.check import BYTES_PER_ELEMENT
from fusescope.verify.comparison import largest_error
from fusescope.verify.drift import half_the_digits
from fusescope.verify.noise import Style
from fusescope.verify.oracle import Oracle, same
from fusescope.verify.progress import Reporter
from fusescope.verify.reference import Expected, reach_of
from fusescope.verify.shared_inputs import Match, matches_of, refuse_other_arguments, shared_inputs
from fusescope.verify.tiles import largest, mask_of, widened

Verdict = Literal["identical", "close", "unknown", "different"]

HEADLINES: dict[Verdict, str] = {
    "identical": "The results are identical",
    "close": "The results agree within rounding",
    "unknown": "The results cannot be compared",
    "different": "The results differ",
}
"""The last of these that any one result has is that of them all."""
EMULATED_BYTES, EMULATED_FLOPS = 2**34, 2**36
"""Past either, a run with no GPU takes many minutes, and cannot be cancelled."""
OWN_DRAWS = "They draw random numbers, and two programs need not draw the same ones."
OWN_WEIGHTS = "Weights were made up, and need not be the same for both."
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
        matches_of(a, b)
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
        computed = [x.size for each in (a, b) for x in each.capture.graph.nodes if x.computes]
        check_memory(a.plan, BYTES_PER_ELEMENT * max(computed, default=0), free_memory)
        report(0, 4, "Preparing the data")
        shared = shared_inputs(a, b)
    except LimitError as error:
        return Agreement("unknown", str(error))
    runs = []
    for step, (letter, build, inputs) in enumerate(zip("AB", (a, b), shared.arrays, strict=True)):
        report(1 + step, 4, f"Running {letter}")
        try:
            runs.append(_Run(build, inputs, lambda: report(3, 4, "Comparing the results")))
        except FusescopeError as error:
            return Agreement("unknown", f"{letter} does not run. {error}", notes=shared.notes)
    found = [_compared(runs, match) for match in matches_of(a, b)]
    worst = max(found, key=lambda each: ([*HEADLINES].index(each.verdict), each.difference))
    verdict, reason = worst.verdict, worst.reason
    if verdict == "identical":
        reason = f"All {sum(each.size for each in found):,} elements are equal."
    elif verdict == "different" and (doubt := _doubt(a, b)):
        verdict, reason = "unknown", f"{doubt} {reason}"
    draws = None not in (a.capture.effects.key, b.capture.effects.key)
    errors = np.max([each.errors for each in found], axis=0).tolist()
    return Agreement(
        verdict,
        reason,
        max(each.difference for each in found),
        (errors[0], errors[1]),
        tuple(run.device for run in runs),
        (*shared.notes, *[SAME_KEY] * draws),
    )


def _doubt(a: Build, b: Build) -> str:
    """Why a difference would prove nothing."""
    if a.given is b.given:
        return ""
    if a.capture.effects.key is not None or b.capture.effects.key is not None:
        return OWN_DRAWS
    return OWN_WEIGHTS * any("weights" in note for note in (*a.capture.notes, *b.capture.notes))


class _Run:
    """One program's results, and what its graph or its reference says that they should be.

    Values go by their names in the captured graph. An input's name gives it as it was passed.
    """

    def __init__(self, build: Build, inputs: Sequence[Array], pause: Callable[[], object]) -> None:
        self._build, self._inputs, self._pause = build, inputs, pause
        graph, executable = build.capture.graph, machine.load(build.plan)
        self.device, outputs = executable.device, executable(inputs)
        self.values = dict(zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True))
        self._positions = {name: k for k, name in enumerate(graph.outputs)}
        self.rows = {  # of the results whose length the data decides
            graph.outputs[k]: int(outputs[bound].item())
            for k, bound in build.capture.effects.counts.items()
        }

    @cached_property
    def _oracle(self) -> Oracle:
        graph = dict(self._build.compilation.passes)["retype"]
        style = Style(self._build.options.fast, rewritten=True)
        return Oracle(graph, self._inputs, graph.outputs, style, self._pause)

    @cached_property
    def _expected(self) -> Expected:
        return Expected(self._build, self._inputs)

    def _in_oracle(self, name: str) -> str:
        return dict(self._build.compilation.passes)["retype"].outputs[self._positions[name]]

    def right(self, name: str) -> tuple[Array, Array] | None:
        """In its own dtypes and in float64. Only a reference knows that of a loaded kernel."""
        self._pause()
        if name not in self._positions:
            return self.values[name], widened(self.values[name])
        if not self._build.plan.has_loaded:
            own = self._in_oracle(name)
            return self._oracle.plain[own], self._oracle.wide[own]
        if self._build.options.reference is None:
            return None
        return self._expected.pair(self._build.plan.outputs[self._positions[name]])

    def rejects(self, name: str, value: Array, among: Array) -> Array:
        """Of these elements, those that no rounding of this program's graph would give."""
        if name not in self._positions or not among.any():
            return among
        own, shape = self._in_oracle(name), self.values[name].shape
        mask = self._oracle.wrong({own: value.reshape(shape)}, {own: among.reshape(shape)})[own]
        return mask.reshape(among.shape)

    @property
    def has_loaded(self) -> bool:
        return self._build.plan.has_loaded


class _Compared(NamedTuple):
    verdict: Verdict
    reason: str
    size: int
    difference: float
    errors: list[float]


def _compared(runs: Sequence[_Run], match: Match) -> _Compared:
    names, shape = [node.name for node in match.nodes], match.nodes[0].shape
    sides = list(zip(runs, names, strict=True))
    x, y = (run.values[name].reshape(shape) for run, name in sides)
    rights = [run.right(name) for run, name in sides]
    rights = [each and (each[0].reshape(shape), each[1].reshape(shape)) for each in rights]
    rows = [run.rows.get(name, len(x)) if shape else 1 for run, name in sides]
    if rows[0] != rows[1]:
        reason = f"For {match.label} A gives {rows[0]} rows and B gives {rows[1]}."
        return _Compared("different", reason, 0, math.nan, [math.nan] * 2)
    errors = [
        largest_error(value, right[1]) if right else math.nan
        for value, right in zip((x, y), rights, strict=True)
    ]
    if shape and rows[0] < len(x):  # the rest is padding
        y = np.concatenate([y[: rows[0]], x[rows[0] :].astype(y.dtype)])
    apart = np.asarray(~same(x, y))
    if not apart.any():
        if x.size and is_float(x.dtype) and (x != x).all():
            reason = f"Both give only NaN for {match.label}. Other data would say more."
            return _Compared("unknown", reason, x.size, 0.0, errors)
        return _Compared("identical", "", x.size, 0.0, errors)

    difference, scale = largest_error(x, y), max(largest(x), largest(y))
    wrong, why = _beyond_rounding(sides, (x, y), rights, apart)
    floats = [each.dtype for each in (x, y) if is_float(each.dtype)]
    if not wrong.any() and floats and difference > max(map(_too_far, floats)) * scale:
        letter = "B" if errors[1] > errors[0] else "A"
        wrong, why = apart, f" Rounding explains it: {letter} loses over half of its digits."
    if not wrong.any():
        reason = f"They are at most {difference:.2g} apart, where values reach {scale:.3g}."
        return _Compared("close", reason, x.size, difference, errors)
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(x[wrong].astype(float) - y[wrong].astype(float)), nan=np.inf)
    index = np.unravel_index(np.flatnonzero(wrong)[np.argmax(gaps)], shape)
    element = f"element {list(map(int, index))} of " * bool(shape)
    reason = (
        f"{np.count_nonzero(apart):,} of {x.size:,} elements are unequal, and {element}"
        f"{match.label} is {x[index]!s} in A and {y[index]!s} in B.{why}"
    )
    return _Compared("different", reason, x.size, difference, errors)


def _too_far(dtype: np.dtype) -> float:
    """As a share of the largest value. TF32 has half of float32's digits, and is to pass."""
    return max(half_the_digits(dtype), 0.01) if dtype.itemsize <= 4 else half_the_digits(dtype)


def _beyond_rounding(
    sides: Sequence[tuple[_Run, str]],
    values: tuple[Array, Array],
    rights: Sequence[tuple[Array, Array] | None],
    apart: Array,
) -> tuple[Array, str]:
    """A mask of the elements that differ by more than rounding, and what is known of the cause."""

    def further(reach: float, x: Array, y: Array) -> Array:
        return mask_of(lambda p, q: ~(same(p, q) | (np.abs(p - q) <= reach)), x, y)

    if is_float(values[0].dtype) != is_float(values[1].dtype):
        return apart, ""
    if is_float(values[0].dtype):
        if (lost := apart & ~(np.isfinite(values[0]) & np.isfinite(values[1]))).any():
            return lost, ""
        known = [each or (x, widened(x)) for x, each in zip(values, rights, strict=True)]
        reach = max(reach_of(*each) for each in known)
        if rights[0] and rights[1] and further(reach, rights[0][1], rights[1][1]).any():
            return apart, " They differ in float64 too, so their formulas do."
        if any(run.has_loaded for run, _ in sides):  # by the rule for `reference`
            return further(reach, *values), ""
    elif any(run.has_loaded for run, _ in sides):
        return apart, ""
    # An element passes if rounding could lead one of the programs to both values.
    for run, name in sides:
        first, second = (run.rejects(name, value, apart) for value in values)
        apart = first | second
    return apart, ""
