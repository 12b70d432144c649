"""One launch of a loaded kernel, before it is known whether its arrays are real or traced."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.ir.calls import SizeArgument
from fusescope.ir.sizes import grown, is_dynamic, same
from fusescope.loaded.parameters import Argument, Passed, as_size
from fusescope.machine import present_target
from fusescope.plan import Code, Dim3, Launch, Loader
from fusescope.targets import DEFAULT_TARGET, Target


@dataclass(frozen=True, eq=False)
class Request:
    """`takes_strides` is for Triton, whose callers pass an array's strides beside it."""

    name: str  # an identifier
    source: str
    loader: Loader
    arguments: Sequence[Argument]
    grid: Dim3
    block: Dim3
    shared_bytes: int = 0
    takes_strides: bool = False

    @property
    def arrays(self) -> list[Passed]:
        return [each for each in self.arguments if isinstance(each, Passed)]

    @property
    def has_sizes(self) -> bool:
        return is_dynamic(*self.grid) or SizeArgument in map(type, self.arguments)

    def memory_order(self, passed: Passed, strides: Sequence[int]) -> list[int]:
        """The array's axes, outermost first. `strides` count elements."""
        shape = [*map(as_size, passed.array.shape)]
        axes = list(range(len(shape)))
        if self.takes_strides and not is_packed(shape, strides):
            axes.sort(key=lambda axis: -grown(strides[axis]))
        if not is_packed([shape[axis] for axis in axes], [strides[axis] for axis in axes]):
            raise ShapeError(
                f"The array for {passed.parameter} of {self.name} is not contiguous, and a kernel "
                "gets only its address. Pass np.ascontiguousarray(x) or x.contiguous()."
            )
        return axes

    def sharers(self, spans: Sequence["Span"]) -> list[int]:
        """For each array, the first that is the same memory. Others must not overlap where one is
        written, since each gets a buffer of its own."""
        arrays = self.arrays
        for (a, one), (b, other) in itertools.combinations(zip(arrays, spans, strict=True), 2):
            is_written = a.parameter.writes != "never" or b.parameter.writes != "never"
            if is_written and one != other and one.overlaps(other):
                raise UnsupportedError(
                    f"The arrays for {a.parameter} and {b.parameter} of {self.name} overlap, and "
                    "the kernel may write to one. Pass one array for both, or a copy for one."
                )
        return list(map(spans.index, spans))


class Span(NamedTuple):
    """The stretch of memory that an array lies in. `layout` is None if it fills it in order."""

    memory: Hashable
    start: float
    stop: float
    layout: Hashable = None

    def overlaps(self, other: "Span") -> bool:
        return self.memory == other.memory and self.start < other.stop and other.start < self.stop


def is_packed(shape: Sequence[int], strides: Sequence[int]) -> bool:
    pairs = enumerate(zip(shape, strides, strict=True))
    return all(
        same(size, 1) or stride == math.prod(shape[k + 1 :]) or size == 1
        for k, (size, stride) in pairs
    )


def target_here() -> Target:
    return present_target() or DEFAULT_TARGET


def bare_launch(name: str, code: Code) -> Launch:
    """Enough of a launch to compile."""
    return Launch(name, "loaded", (), code, (), {}, (1, 1, 1), (1, 1, 1), (), 0, 0)
