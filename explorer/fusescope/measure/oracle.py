"""Decides which elements of a result are wrong."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fusescope.ir.dtypes import FLOAT64, Array, accumulator_of, is_float
from fusescope.ir.evaluator import trace
from fusescope.ir.graph import ARG_REDUCTIONS, Graph
from fusescope.measure.noise import (
    NEAR_ULPS,
    Noise,
    Style,
    as_rows,
    epsilon,
    in_float64,
    with_noise,
)

MULTIPLE = 2
"""A result may lie this many times as far from float64 as the furthest noisy evaluation."""
SEEDS = 12
TYPICAL_ULPS = 8


class Oracle:
    """Knows the right values of some nodes, and how far rounding can move each element.

    Noisy evaluations are made only while some element is unaccounted for, so a right result
    costs a few and a wrong one costs them all.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Array],
        names: Sequence[str],
        style: Style,
        pause: Callable[[], object] = lambda: None,
    ) -> None:
        """`pause` is called between evaluations, and may raise."""
        self._graph, self._inputs, self._style, self._pause = graph, inputs, style, pause
        self._ranked = {n: graph[n].inputs[0] for n in names if graph[n].op in ARG_REDUCTIONS}
        self._names = {*names, *self._ranked.values()}
        self._noises = [Noise(style, seed, sign) for seed in range(SEEDS) for sign in (1, -1)]
        self.plain = {n.name: value for n, value in trace(graph, inputs) if n.name in self._names}

    @cached_property
    def wide(self) -> dict[str, Array]:
        self._pause()
        return in_float64(self._graph, self._inputs, self._names)

    @cached_property
    def _ranges(self) -> dict[str, "_Floats | _Integers"]:
        ranges: dict[str, _Floats | _Integers] = {
            name: _Floats(plain, self.wide[name]) if is_float(plain.dtype) else _Integers(plain)
            for name, plain in self.plain.items()
        }
        if self._style != Style():  # an exact kernel must round as the graph says, even to compare
            for name, allowed in ranges.items():
                allowed.include(self.wide[name], Style())
        return ranges

    def wrong(self, results: Mapping[str, Array]) -> dict[str, Array]:
        """For each result, a mask of the elements that rounding cannot account for."""
        masks = {name: ~same(value, self.plain[name]) for name, value in results.items()}
        while True:
            for name, mask in masks.items():
                if mask.any():
                    masks[name] = mask & ~self._allows(name, results[name])
            if not self._noises or not any(mask.any() for mask in masks.values()):
                return masks
            self._widen()

    def accepts(self, results: Mapping[str, Array]) -> bool:
        """A quicker verdict, which spares results that are near the evaluator's any more work."""
        doubtful = {n: x for n, x in results.items() if not near(x, self.plain[n]).all()}
        return not any(mask.any() for mask in self.wrong(doubtful).values())

    def bounds(self, seeds: int) -> dict[str, tuple[Array, Array, Array]]:
        """For judging a result later: the lowest and the highest right value of each element,
        and a mask of the elements that they settle. Both are NaN where it must be NaN."""
        while len(self._noises) > 2 * (SEEDS - seeds):
            self._widen()
        with np.errstate(all="ignore"):
            return {name: allowed.bounds() for name, allowed in self._ranges.items()}

    def _widen(self) -> None:
        self._pause()
        noisy = with_noise(self._graph, self._inputs, self._names, self._noises.pop(0))
        for name, allowed in self._ranges.items():
            allowed.include(noisy[name], self._style)

    def _allows(self, name: str, result: Array) -> Any:
        with np.errstate(all="ignore"):
            if name in self._ranked:
                return self._near_tie(name, result)
            return self._ranges[name].allows(result)

    def _near_tie(self, name: str, chosen: Array) -> Any:
        """An argmax is judged by the value that it chose, since any index may lie between two."""
        node, ranked = self._graph[name], self._ranges[self._ranked[name]]
        if isinstance(ranked, _Floats):
            centre, radius = ranked.centre, ranked.radius
        else:
            centre, radius = ranked.low.astype(FLOAT64), ranked.high.astype(FLOAT64) - ranked.low
        centre, radius = as_rows(node, centre), as_rows(node, radius)
        rows, best = np.arange(node.size), self.plain[name].ravel()
        index = np.clip(chosen.ravel(), 0, centre.shape[1] - 1)
        slack = MULTIPLE * (radius[rows, index] + radius[rows, best])
        close = np.abs(centre[rows, index] - centre[rows, best]) < slack
        return (close & (index == chosen.ravel())).reshape(node.shape)


def same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def near(value: Array, plain: Array) -> Any:
    """A quick and coarser test, at the output's scale: the same computation, done another way."""
    if not is_float(value.dtype) or value.dtype != plain.dtype:
        return value == plain
    register = accumulator_of(value.dtype)
    slack = NEAR_ULPS * epsilon(register)
    with np.errstate(all="ignore"):
        sizes = np.abs(plain.flat[:: 1 + plain.size // 4093].astype(FLOAT64))
        sizes = sizes[np.isfinite(sizes)]
        typical = float(np.median(sizes)) if sizes.size else 0.0
        a, b = value.astype(register, copy=False), plain.astype(register, copy=False)
        return np.isclose(a, b, slack + epsilon(value.dtype), slack * typical, equal_nan=True)


class _Integers:
    """Only near-ties among floats make the range wider than one value."""

    def __init__(self, plain: Array) -> None:
        self.low = self.high = plain

    def include(self, value: Array, style: Style) -> None:
        self.low, self.high = np.minimum(self.low, value), np.maximum(self.high, value)

    def allows(self, result: Array) -> Any:
        return (self.low <= result) & (result <= self.high)

    def bounds(self) -> tuple[Array, Array, Array]:
        return self.low, self.high, np.asarray(self.low == self.high)


class _Floats:
    """A radius around the float64 value, and the non-finite values that have been seen."""

    def __init__(self, plain: Array, wide: Array) -> None:
        with np.errstate(all="ignore"):
            self.centre = np.where(np.isfinite(wide), wide, plain.astype(FLOAT64))
            rounded = self.centre.astype(plain.dtype)
        self.radius = np.zeros(wide.shape)
        self._seen = np.zeros(wide.shape, np.uint8)
        self._epsilon = epsilon(accumulator_of(plain.dtype))
        for value in (plain, rounded):
            self.include(value, Style())

    def include(self, value: Array, style: Style) -> None:
        with np.errstate(all="ignore"):
            value = value.astype(FLOAT64, copy=False)
            distance = np.abs(value - self.centre)
        if not np.isfinite(distance).all():
            self._seen = self._seen | _kinds(value)
            # Once a naive sum has overflowed, nothing is known of what follows from it.
            lost = style.naive_sums & ~np.isnan(self.centre) & ~np.isfinite(distance)
            self._seen = np.where(lost, np.uint8(7), self._seen)
            distance = np.where(np.isfinite(distance), distance, np.where(lost, np.inf, 0))
        self.radius = np.maximum(self.radius, distance)

    def allows(self, result: Array) -> Any:
        result = result.astype(FLOAT64, copy=False)
        close = np.abs(result - self.centre) <= MULTIPLE * self.radius + self._floor
        close &= np.isfinite(self.centre)
        finite = np.isfinite(result)
        return close if finite.all() else np.where(finite, close, _kinds(result) & self._seen != 0)

    def bounds(self) -> tuple[Array, Array, Array]:
        finite = np.isfinite(self.centre)
        # After few evaluations some radii are small by chance, so each gets a typical one too.
        typical = np.median(self.radius) if self.radius.size else 0
        reach = np.where(finite, MULTIPLE * (self.radius + typical) + self._floor, 0)
        settled = np.asarray(self._seen == _kinds(self.centre))
        return np.asarray(self.centre - reach), np.asarray(self.centre + reach), settled

    @cached_property
    def _floor(self) -> Any:
        """A few ulps of a typical element, for formulas whose error is absolute. Typical means a
        low quartile, of the row if that is less, so that large values hide no small ones."""
        if not self.centre.size:
            return 0
        sizes = np.atleast_1d(np.nan_to_num(np.abs(self.centre), nan=0, posinf=0))
        step = 1 + sizes.shape[-1] // 256
        by_row = np.quantile(sizes[..., ::step], 0.25, axis=-1, keepdims=True, method="lower")
        typical = np.minimum(by_row, np.median(by_row))
        return (TYPICAL_ULPS * self._epsilon * np.maximum(typical, sizes / 4)).reshape(
            self.centre.shape
        )


def _kinds(x: Array) -> Any:
    """A bit for each of NaN, infinity and minus infinity."""
    return np.isnan(x) * np.uint8(1) + (x == np.inf) * np.uint8(2) + (x == -np.inf) * np.uint8(4)
