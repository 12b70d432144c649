"""Random numbers: distributions made from the words of Philox.

A word depends only on the call's key, the draw's stream and the element's position. So a draw is
an elementwise op like any other, and fusing or recomputing it changes no value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from fusescope.frontends.composites.arithmetic import apply, widen
from fusescope.frontends.composites.sorting import ranked
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT64, INT32, INT64, DType, Shape, accumulator_of
from fusescope.ir.graph import Node
from fusescope.ir.philox import WORDS
from fusescope.ir.sizes import same

WORD_BITS = 32
UINT32, UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)
BAD_WEIGHTS = "A row of weights to sample from is all zeros, or has a negative, infinite or NaN one"


@dataclass(frozen=True)
class Draws:
    """`key` is an int64 scalar. `next_stream` gives another number for each independent draw."""

    builder: Builder
    key: Node
    next_stream: Callable[[], int]

    def bernoulli(self, shape: Shape, chance: Node | float) -> Node:
        """True with that chance. A number is compared as an integer, so no rounding moves it."""
        if not isinstance(chance, Node):
            return apply(self.builder, "lt", self._words(shape), round(chance * 2**WORD_BITS))
        wide = widen(self.builder, chance)
        return apply(self.builder, "lt", self.uniform(shape, wide.dtype), wide)

    def integers(self, shape: Shape, low: int, high: int) -> Node:
        """In int64, from `low` up to but without `high`."""
        steps = apply(self.builder, "mod", self._double_words(shape), high - low)
        return apply(self.builder, "add", self.builder.cast(steps, INT64), low)

    def uniform(self, shape: Shape, dtype: DType, low: float = 0, high: float = 1) -> Node:
        """From `low` up to but without `high`, even after rounding."""
        builder, digits = self.builder, _digits(dtype)
        if dtype == FLOAT64:
            steps = apply(builder, "shift_right", self._double_words(shape), 2 * WORD_BITS - digits)
        else:
            steps = apply(builder, "shift_right", self._words(shape), WORD_BITS - digits)
            steps = builder.cast(steps, INT32)
        unit = apply(builder, "mul", builder.cast(steps, accumulator_of(dtype)), 2.0**-digits)
        if (low, high) == (0, 1):
            return builder.cast(unit, dtype)
        value = apply(builder, "add", apply(builder, "mul", unit, high - low), low)
        largest = np.nextafter(np.asarray(high, dtype), np.asarray(low, dtype))
        return apply(builder, "minimum", builder.cast(value, dtype), float(largest))

    def exponential(self, shape: Shape, dtype: DType) -> Node:
        """Of rate 1, in the accumulator's dtype. It is never 0 or infinite.

        Small values keep all the bits of their word, since `categorical` is decided among those.
        """
        builder, wide = self.builder, accumulator_of(dtype)
        if wide == FLOAT64:
            steps, bits = self._double_words(shape), 2 * WORD_BITS
        else:
            steps, bits = builder.cast(self._words(shape), UINT32), WORD_BITS
        middle = apply(builder, "add", builder.cast(steps, wide), 0.5)
        negated = apply(builder, "mul", middle, -(2.0**-bits))
        negated = apply(builder, "maximum", negated, 2.0 ** -_digits(wide) - 1)
        return apply(builder, "neg", apply(builder, "log1p", negated))

    def normal(self, shape: Shape, dtype: DType) -> Node:
        """Standard, in the accumulator's dtype, by the Box-Muller transform."""
        builder = self.builder
        radius = apply(builder, "sqrt", apply(builder, "mul", self.exponential(shape, dtype), 2))
        angle = apply(builder, "mul", self.uniform(shape, radius.dtype), 2 * math.pi)
        return apply(builder, "mul", radius, apply(builder, "cos", angle))

    def categorical(self, weights: Node, count: int, replacement: bool) -> Node:
        """That many positions along the last axis.

        Of exponential waits whose rates are the weights, each is the shortest in proportion to its
        rate. So a sample needs no sum or scan, and the next shortest are those without replacement.
        """
        builder, (*rows, length) = self.builder, weights.shape
        wide = widen(builder, weights)
        if replacement or same(count, 1):
            rates = builder.reshape(wide, [*rows, 1, length])
            waits = self.exponential((*rows, count, length), wide.dtype)
            drawn = builder.reduce("argmax", apply(builder, "div", rates, waits), [-1])
        else:
            speeds = apply(builder, "div", wide, self.exponential(wide.shape, wide.dtype))
            drawn = ranked(builder, speeds, -1, True, slice(0, count))[1]
        return _if_weights_hold(builder, wide, drawn)

    def _words(self, shape: Shape) -> Node:
        """32 random bits for each element, in an int64.

        A position is split into a block and a word by views, not by arithmetic. So the indices show
        that a thread's adjacent elements share a block, and it runs the rounds once for four.
        """
        builder, size = self.builder, math.prod(shape)
        count = -(-size // WORDS)

        def spread(part: Node) -> Node:
            flat = builder.reshape(builder.broadcast(part, [count, WORDS]), [count * WORDS])
            return builder.reshape(builder.slice(flat, [slice(size)]), shape)

        block, word = builder.reshape(builder.iota(count), [count, 1]), builder.iota(WORDS)
        stream = self.next_stream()
        return apply(builder, "philox4x32", self.key, stream, spread(block), spread(word))

    def _double_words(self, shape: Shape) -> Node:
        high, low = (self.builder.cast(self._words(shape), UINT64) for _ in range(2))
        return apply(self.builder, "or", apply(self.builder, "shift_left", high, WORD_BITS), low)


def _if_weights_hold(builder: Builder, weights: Node, drawn: Node) -> Node:
    """Only a valid row has a finite largest logarithm. In any other, a position goes out of range.

    The gather is from an iota, since one from `drawn` could cost a launch.
    """
    length = weights.shape[-1]
    largest = builder.reduce("max", apply(builder, "log", weights), [-1], True)
    holds = apply(builder, "lt", apply(builder, "abs", largest), math.inf)
    index = builder.elementwise("where", holds, drawn, builder.constant(length, INT64))
    operands = [builder.iota(length), index]
    return builder.add("gather", operands, index.shape, INT64, follows=(None,), error=BAD_WEIGHTS)


def _digits(dtype: DType) -> int:
    return int(ml_dtypes.finfo(dtype).nmant) + 1  # type: ignore[no-untyped-call]
