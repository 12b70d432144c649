"""Finds a model's repeated layers in the order of its launches, so that one can stand for all."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fusescope.pipeline import Compilation
from fusescope.plan.titles import module_of, title_of

LONGEST_LAYER = 256  # in launches


class Stack(NamedTuple):
    """`layers` layers of `length` launches each, from the launch `first` on."""

    first: int
    length: int
    layers: int

    @property
    def last(self) -> int:
        """The first launch of the last layer."""
        return self.end - self.length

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

    def modules_of(self, stack: Stack) -> tuple[str, str] | None:
        """Its first and last layer, such as `layers.1` and `layers.29`, if they are modules."""
        first, last = (self.modules[k : k + stack.length] for k in (stack.first, stack.last))
        found = set(filter(None, map(_parting, first, last)))
        return found.pop() if len(found) == 1 else None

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
            return bool(self.modules_of(stack)), stack.layers

        return max((each for each in stacks if each.layers > 1), key=merit)


def span(first: str, last: str) -> str:
    """The name of the numbered modules from one to another."""
    return f"{first}\N{EN DASH}{last.rpartition('.')[2]}"


def _parting(one: str, other: str) -> tuple[str, str] | None:
    """Two paths as far as their first difference, if that is a number."""
    a, b = one.split("."), other.split(".")
    level = next((k for k, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), None)
    if level is None or not (a[level].isdecimal() and b[level].isdecimal()):
        return None
    return ".".join(a[: level + 1]), ".".join(b[: level + 1])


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
