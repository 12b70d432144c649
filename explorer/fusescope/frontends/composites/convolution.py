"""Convolutions over (batch, channels, *space), as a matmul with a view of the windows.

Nothing is unfolded in memory: the matmul's tile loader reads through the window's index map,
which is what makes it an implicit GEMM.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from fusescope.errors import ShapeError
from fusescope.frontends.composites.movement import flip
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import describe
from fusescope.ir.graph import Node
from fusescope.ir.sizes import are_equal, maximum, same, typical

Pads = Sequence[tuple[int, int]]
"""The elements added before and after each spatial axis. A negative number crops."""

FEW_PRODUCTS = 1 << 24
"""A smaller transposed convolution multiplies zeros between its inputs sooner than it would launch
a kernel for each phase."""


def convolution(
    builder: Builder,
    x: Node,
    weight: Node,
    bias: Node | None,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
) -> Node:
    """`weight` is (outputs, channels / groups, *kernel). The kernel is not flipped."""
    _check(x, weight, groups, [strides, pads, dilations])
    (batch, channels, *_), (outputs, _, *kernel) = x.shape, weight.shape
    if weight.shape[1] * groups != channels or outputs % groups:
        raise _misfit(x, weight, groups)
    rank = len(kernel)
    padded = pad_space(builder, x, pads, 0)
    windows = builder.window(padded, range(2, 2 + rank), kernel, strides, dilations)
    space, k = windows.shape[2 : 2 + rank], math.prod(weight.shape[1:])
    taps_first = builder.transpose(windows, [0, 1, *range(-rank, 0), *range(2, 2 + rank)])
    leading = [groups] if groups > 1 else []
    columns = builder.reshape(taps_first, [batch, *leading, k, math.prod(space)])
    product = builder.matmul(builder.reshape(weight, [*leading, outputs // groups, k]), columns)
    result = builder.reshape(product, [batch, outputs, *space])
    if bias is None:
        return result
    return builder.elementwise("add", result, per_channel(builder, bias, result))


def transposed_convolution(
    builder: Builder,
    x: Node,
    weight: Node,
    bias: Node | None,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
    output_padding: Sequence[int] | None = None,
) -> Node:
    """`weight` is (channels, outputs / groups, *kernel), and `pads` crop the result.

    With stride s, the results at r, r + s, r + 2s and so on are one phase. They all take the same
    taps of the kernel, so each phase is a plain convolution, and the result interleaves them.
    """
    extra = output_padding or [0] * len(strides)
    _check(x, weight, groups, [strides, pads, dilations, extra])
    (batch, _, *space), (channels, per_group, *kernel) = x.shape, weight.shape
    if channels != x.shape[1] or channels % groups:
        raise _misfit(x, weight, groups)
    rank, outputs = len(kernel), groups * per_group
    axes = [
        _Axis(*each) for each in zip(space, kernel, strides, dilations, pads, extra, strict=True)
    ]
    if any(n < 1 for n in (*strides, *dilations, *kernel, *(axis.results for axis in axes))):
        raise ShapeError(
            f"A transposed convolution of {describe(x.shape, x.dtype)} has no result with strides "
            f"{tuple(strides)}, dilations {tuple(dilations)} and padding {tuple(pads)}."
        )
    grouped = builder.reshape(weight, [groups, channels // groups, per_group, *kernel])
    products = batch * weight.size * math.prod(axis.results for axis in axes)
    if max(strides) > 1 and typical(products) < FEW_PRODUCTS:
        spread = [(axis.inputs - 1) * axis.stride + 1 for axis in axes]
        places = [slice(None), slice(None), *(slice(None, None, stride) for stride in strides)]
        x = builder.update(builder.full([batch, channels, *spread], 0, x.dtype), places, x)
        axes = [a._replace(inputs=size, stride=1) for a, size in zip(axes, spread, strict=True)]

    def convolved(chosen: Sequence[_Phases]) -> Node:
        """(batch, outputs, *phases, *places)"""
        if len(chosen) < rank:
            parts = [convolved([*chosen, each]) for each in axes[len(chosen)].phases()]
            return builder.concat(parts, 2 + len(chosen))
        shape = [batch, outputs, *(each.number for each in chosen), *(a.places for a in axes)]
        if not all(each.taps for each in chosen):
            return builder.full(shape, 0, x.dtype)
        taps = _taps_of(builder, grouped, chosen)
        borders, steps = [each.pads for each in chosen], [axis.step for axis in axes]
        return builder.reshape(
            convolution(builder, x, taps, None, [1] * rank, borders, steps, groups), shape
        )

    order = [0, 1, *(axis for a in range(2, 2 + rank) for axis in (a + rank, a))]
    whole = [batch, outputs, *(axis.places * axis.stride for axis in axes)]
    result = builder.reshape(builder.transpose(convolved([]), order), whole)
    result = builder.slice(result, [slice(None), slice(None), *(axis.kept for axis in axes)])
    if bias is None:
        return result
    return builder.elementwise("add", result, per_channel(builder, bias, result))


class _Phases(NamedTuple):
    """Adjacent phases that read the same inputs, and so share a matmul."""

    number: int
    taps: range  # of the first; each of the others takes the next ones
    pads: tuple[int, int]


class _Axis(NamedTuple):
    """Input i and tap t add to the result at i * stride + t * dilation - pads[0]."""

    inputs: int
    kernel: int
    stride: int
    dilation: int
    pads: tuple[int, int]
    extra: int

    @property
    def results(self) -> int:
        reach = (self.inputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return reach - sum(self.pads) + self.extra

    @property
    def places(self) -> int:
        """Of each phase. Together they cover the results, with less than a stride to spare."""
        return (self.kept.stop + self.stride - 1) // self.stride

    @property
    def kept(self) -> "slice[int, int, None]":
        return slice(first := self.pads[0] % self.stride, first + self.results)

    @property
    def step(self) -> int:
        """Between the inputs of a phase's adjacent taps."""
        return self.dilation // math.gcd(self.stride, self.dilation)

    def phases(self) -> Iterator[_Phases]:
        stride, dilation, start = self.stride, self.dilation, self.pads[0] // self.stride
        period = stride // math.gcd(stride, dilation)
        firsts = {tap * dilation % stride: tap for tap in range(min(period, self.kernel))}
        taps = (range(firsts.get(r, self.kernel), self.kernel, period) for r in range(stride))
        for lags, alike in groupby(taps, lambda each: [tap * dilation // stride for tap in each]):
            first, *others = alike
            before = max(lags, default=0) - start
            after = start + self.places - min(lags, default=0) - self.inputs
            yield _Phases(1 + len(others), first, (before, after))


def _taps_of(builder: Builder, grouped: Node, chosen: Sequence[_Phases]) -> Node:
    """The weights of a plain convolution, with an output channel for each output and phase."""
    (groups, channels, outputs, *_), rank = grouped.shape, len(chosen)
    space, sizes = range(3, 3 + rank), [len(each.taps) for each in chosen]
    spans = (slice(each.taps[0], each.taps[-1] + each.number) for each in chosen)
    taps = builder.slice(grouped, [*[slice(None)] * 3, *spans])
    taps = builder.window(taps, space, sizes, dilations=[each.taps.step for each in chosen])
    taps = builder.transpose(
        flip(builder, taps, range(-rank, 0)), [0, 2, *space, 1, *range(-rank, 0)]
    )
    phases = math.prod(each.number for each in chosen)
    return builder.reshape(taps, [groups * outputs * phases, channels, *sizes])


def same_pads(
    space: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[tuple[int, int]]:
    """The padding that gives ceil(size / stride) windows, with an odd element at the end."""
    totals = [
        maximum(dilation * (elements - 1) - (size + stride - 1) % stride, 0)
        for size, elements, stride, dilation in zip(space, kernel, strides, dilations, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def pad_space(builder: Builder, x: Node, pads: Pads, fill: float) -> Node:
    """Pads, or crops, the trailing axes."""
    widths = [(0, 0)] * (len(x.shape) - len(pads)) + list(pads)
    grown = [(maximum(before, 0), maximum(after, 0)) for before, after in widths]
    if not all(same(pair, (0, 0)) for pair in grown):
        x = builder.pad(x, grown, builder.constant(fill, x.dtype))
    crops = [(maximum(-before, 0), maximum(-after, 0)) for before, after in widths]
    kept = (slice(a, maximum(size - b, 0)) for (a, b), size in zip(crops, x.shape, strict=True))
    return builder.slice(x, list(kept))


def per_channel(builder: Builder, values: Node, like: Node) -> Node:
    """A value for each channel, shaped to broadcast along axis 1 of `like`."""
    if len(like.shape) < 2 or not (
        same(values.size, 1) or are_equal(values.size, like.shape[1]) or values.size == 1
    ):
        raise ShapeError(
            f"{describe(values.shape, values.dtype)} is not a value for each channel (axis 1) of "
            f"{describe(like.shape, like.dtype)}."
        )
    return builder.reshape(values, [values.size, *[1] * (len(like.shape) - 2)])


def _check(x: Node, weight: Node, groups: int, settings: Sequence[Sequence[object]]) -> None:
    rank = len(x.shape) - 2
    if rank < 1 or len(weight.shape) != len(x.shape) or groups < 1:
        raise _misfit(x, weight, groups)
    if any(len(setting) != rank for setting in settings):
        raise ShapeError(f"Strides, padding and dilation need a value for each of {rank} axes.")


def _misfit(x: Node, weight: Node, groups: int) -> ShapeError:
    return ShapeError(
        f"The weights {describe(weight.shape, weight.dtype)} in {groups} group(s) do not fit the "
        f"input {describe(x.shape, x.dtype)}, whose axes are batch, channels and then space."
    )
