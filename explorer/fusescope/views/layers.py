"""Finds a model's repeated layers in the order of its launches, so that one can stand for all."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fusescope.pipeline import Compilation
from fusescope.plan.titles import common_module, module_of, title_of

LONGEST_LAYER = 256  # in launches


class Stack(NamedTuple):
    """`layers` layers of `length` launches each, from the launch `first` on."""

    first: int
    length: int
    layers: int

    @property
    def end(self) -> int:
        return self.first + self.length * self.layers


class Layers:
    """Launches with equal `looks` have one title and size. Their code may differ, as in offsets."""

    def __init__(self, compilation: Compilation) -> None:
        graph, launches = compilation.graph, compilation.plan.launches
        self.titles = [title_of(graph, each) for each in launches]
        self.modules = [module_of(graph, [each]) for each in launches]
        numbers: dict[Hashable, int] = {}
        self.looks = [
            numbers.setdefault((title, x.kind, x.grid, x.block, x.bytes, x.flops), len(numbers))
            for title, x in zip(self.titles, launches, strict=True)
        ]
        self.stacks = self._stacks()
        self.stand_ins = list(range(len(launches)))  # for each launch, the one in the first layer
        for first, length, layers in self.stacks:
            self.stand_ins[first : first + length * layers] = [
                *range(first, first + length)
            ] * layers
        self.drawn = sorted(set(self.stand_ins))

    def module_around(self, first: int, length: int) -> str:
        return common_module(self.modules[first : first + length])

    def name_of(self, stack: Stack) -> str:
        """Such as `layers.1` to `29`, or nothing if its layers are not numbered modules."""
        starts = stack.first, stack.end - stack.length
        first, last = (self.module_around(k, stack.length) for k in starts)
        a, b = split_number(first), split_number(last)
        return span(first, last) if a and b and a[0] == b[0] and a != b else ""

    def _stacks(self) -> list[Stack]:
        """The stack that hides the most launches, and then the best on either side of it."""
        found, pending = [], [(0, len(self.looks))]
        for start, end in pending:
            if repeating := _longest_repeat(self.looks[start:end]):
                offset, length, extent = repeating
                found.append(stack := self._aligned(start + offset, length, extent))
                pending += [(start, stack.first), (stack.end, end)]
        return sorted(found)

    def _aligned(self, start: int, length: int, extent: int) -> Stack:
        """A cycle could begin at any launch. The best leaves each turn inside one module."""
        stacks = [Stack(start + k, length, (extent - k) // length) for k in range(length)]

        def merit(stack: Stack) -> tuple[bool, int]:
            return bool(self.name_of(stack)), stack.layers

        return max((each for each in stacks if each.layers > 1), key=merit)


def split_number(module: str) -> tuple[str, int] | None:
    """`layers.7` as `layers.` and 7."""
    found = re.fullmatch(r"(.*\.|)([0-9]{1,9})", module)
    return (found[1], int(found[2])) if found else None


def span(first: str, last: str) -> str:
    """The name of the numbered modules from one to another."""
    return f"{first}\N{EN DASH}{last.rpartition('.')[2]}"


def _longest_repeat(looks: Sequence[int]) -> tuple[int, int, int] | None:
    """Its start, the length of one turn, and the launches that it spans."""
    values, best, most = np.array(looks), None, 1  # to hide one launch is no gain
    for length in range(1, min(len(looks) // 2, LONGEST_LAYER) + 1):
        same = np.concatenate([[False], values[length:] == values[:-length], [False]])
        starts, ends = np.flatnonzero(np.diff(same)).reshape(-1, 2).T
        hidden = (ends - starts) // length * length
        if hidden.max(initial=0) > most:
            k = hidden.argmax()
            best, most = (int(starts[k]), length, int(ends[k] - starts[k]) + length), hidden[k]
    return best
