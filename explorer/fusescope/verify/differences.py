"""Judges one result of two programs: whether rounding accounts for the difference."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from fusescope import machine
from fusescope.build import Build
from fusescope.ir.dtypes import Array, DType, is_float
from fusescope.verify.comparison import largest_error
from fusescope.verify.drift import half_the_digits
from fusescope.verify.noise import Style
from fusescope.verify.oracle import Oracle, same
from fusescope.verify.reference import TIMES_ITS_OWN, Expected, reach_of
from fusescope.verify.shared_inputs import Match
from fusescope.verify.tiles import largest, mask_of, widened

Verdict = Literal["identical", "close", "unknown", "different"]

TOO_FAR = 0.01
"""Of the largest value, unless half a dtype's digits are more. No rounding excuses such a gap."""
NO_JUDGE = (
    "Rounding may explain that, but nothing says how far it moves a loaded kernel. Pass reference=."
)


class Run:
    """One program's results, and what its graph or its reference says that they should be.

    Values go by their names in the captured graph. An input's name gives it as it was passed.
    """

    def __init__(self, build: Build, inputs: Sequence[Array], pause: Callable[[], object]) -> None:
        self._build, self._inputs, self._pause = build, inputs, pause
        graph, executable = build.capture.graph, machine.load(build.plan, as_ptx=True)
        self.device, outputs = executable.device, executable(inputs)
        self.values = dict(zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True))
        self._positions = {name: k for k, name in enumerate(graph.outputs)}
        self.rows = {  # of the results whose length the data decides
            graph.outputs[k]: int(outputs[bound].item())
            for k, bound in build.capture.effects.counts.items()
        }

    @cached_property
    def _oracle(self) -> Oracle:
        graph = self._build.compilation.retyped
        style = Style(self._build.options.fast, rewritten=True)
        return Oracle(graph, self._inputs, graph.outputs, style, self._pause)

    @cached_property
    def _expected(self) -> Expected:
        return Expected(self._build, self._inputs)

    def _in_oracle(self, name: str) -> str:
        return self._build.compilation.retyped.outputs[self._positions[name]]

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
        padded, asked = np.zeros(shape, value.dtype), np.zeros(shape, bool)
        padded.reshape(-1)[: value.size], asked.reshape(-1)[: value.size] = (
            value.ravel(),
            among.ravel(),
        )
        mask = self._oracle.wrong({own: padded}, {own: asked})[own]
        return mask.reshape(-1)[: value.size].reshape(among.shape)

    @property
    def has_loaded(self) -> bool:
        return self._build.plan.has_loaded


class Difference(NamedTuple):
    verdict: Verdict
    reason: str
    size: int
    gap: float  # the largest
    errors: Sequence[float]


class _Result(NamedTuple):
    run: Run
    name: str
    value: Array
    right: tuple[Array, Array] | None

    @property
    def error(self) -> float:
        return largest_error(self.value, self.right[1]) if self.right else math.nan


def _result(run: Run, name: str, shape: tuple[int, ...]) -> _Result:
    """Without the padding of a result whose length the data decides."""

    def fitted(array: Array) -> Array:
        return array[: run.rows[name]] if name in run.rows else array.reshape(shape)

    right = run.right(name)
    return _Result(
        run, name, fitted(run.values[name]), right and (fitted(right[0]), fitted(right[1]))
    )


def difference_of(runs: Sequence[Run], match: Match) -> Difference:
    shape = match.nodes[0].shape
    a, b = (_result(run, node.name, shape) for run, node in zip(runs, match.nodes, strict=True))
    x, y, errors = a.value, b.value, [a.error, b.error]
    if x.shape != y.shape:
        reason = f"For {match.label} A gives the shape {x.shape} and B gives {y.shape}."
        return Difference("different", reason, 0, math.inf, errors)
    apart = np.asarray(~same(x, y))
    if not apart.any():
        if x.size and (x != x).all():
            reason = f"Both give only NaN for {match.label}. Other data would say more."
            return Difference("unknown", reason, x.size, 0.0, errors)
        return Difference("identical", "", x.size, 0.0, errors)

    gap, scale = largest_error(x, y), max(largest(x), largest(y))
    near = f"They are at most {gap:.2g} apart, where values reach {scale:.3g}."
    if not is_float(x.dtype) or not is_float(y.dtype):
        is_exact = is_float(x.dtype) != is_float(y.dtype) or _has_loaded(a, b)
        wrong = apart if is_exact else _by_oracles(a, b, apart)
    elif gap > max(map(_too_far, (x.dtype, y.dtype))) * scale or _formulas_differ(a, b):
        wrong = apart
    elif _has_loaded(a, b):  # by the rule for `reference`
        wrong = _further(_reach(a, b), x, y)
        if wrong.any() and not a.right and not b.right:
            return Difference("unknown", f"{near} {NO_JUDGE}", x.size, gap, errors)
    else:
        wrong = _by_oracles(a, b, apart)
    if not wrong.any():
        return Difference("close", near, x.size, gap, errors)

    with np.errstate(all="ignore"):
        gaps = np.abs(x[wrong].astype(float) - y[wrong].astype(float))
    index = np.unravel_index(np.flatnonzero(wrong)[np.argmax(gaps)], x.shape)  # a NaN comes first
    element = f"element {list(map(int, index))} of " * bool(x.shape)
    reason = (
        f"At worst, {element}{match.label} is {x[index]!s} in A and {y[index]!s} in B. "
        f"{np.count_nonzero(apart):,} of {x.size:,} are unequal. {_cause(a, b, match)}"
    )
    return Difference("different", reason.strip(), x.size, gap, errors)


def _cause(a: _Result, b: _Result, match: Match) -> str:
    writers = [x for x, node in zip("AB", match.nodes, strict=True) if node.op != "input"]
    if match.is_argument and len(writers) == 1:
        return f"Only {writers[0]} writes to it."
    if not (a.right and b.right and is_float(a.value.dtype) and is_float(b.value.dtype)):
        return ""
    if _formulas_differ(a, b):
        return "They differ in float64 too, so rounding is not the cause."
    letter, worse, right = ("B", b, b.right) if b.error > a.error else ("A", a, a.right)
    if worse.error <= half_the_digits(worse.value.dtype) * largest(right[1]):
        return ""
    if worse.error <= TIMES_ITS_OWN * largest_error(*right):
        return f"{letter} loses its precision in {worse.value.dtype.name}."
    return f"{letter} is far from its own float64 result, and its check() says more."


def _too_far(dtype: DType) -> float:
    return max(half_the_digits(dtype), TOO_FAR)


def _has_loaded(a: _Result, b: _Result) -> bool:
    return a.run.has_loaded or b.run.has_loaded


def _reach(a: _Result, b: _Result) -> float:
    return max(reach_of(*(each.right or (each.value, widened(each.value)))) for each in (a, b))


def _further(reach: float, x: Array, y: Array) -> Array:
    return mask_of(lambda p, q: ~(same(p, q) | (np.abs(p - q) <= reach)), x, y)


def _formulas_differ(a: _Result, b: _Result) -> bool:
    return bool(a.right and b.right and _further(_reach(a, b), a.right[1], b.right[1]).any())


def _by_oracles(a: _Result, b: _Result, apart: Array) -> Array:
    """An element passes if rounding could lead one of the two programs to both values."""
    for judge in (a, b):
        first, second = (judge.run.rejects(judge.name, x.value, apart) for x in (a, b))
        apart = np.asarray(first | second)
    return apart
