"""What `backward=True` adds to a capture: one graph of a function and its gradient, cut in two."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from fusescope.frontends.base import Call, Capture, Kernels, Source
from fusescope.ir.graph import Graph
from fusescope.ir.resizing import at_sizes
from fusescope.ir.sizes import evaluated


class Kept(NamedTuple):
    """How the gradient comes by one value of the forward pass."""

    node: str
    saved: bool  # or else recomputed
    bytes: int
    reason: str


@dataclass(frozen=True, eq=False)
class Split:
    """`forward` gives the function's `own` outputs, and then more that only `backward` needs.

    `backward` takes the saved values, then a gradient for each of the `differentiable` outputs.
    `whole` computes the same gradients from the forward inputs, followed by those.
    """

    forward: Graph
    backward: Graph
    whole: Graph
    own: int
    saved: Sequence[int]  # positions in the forward outputs followed by the forward inputs
    differentiable: Sequence[int]  # positions of forward outputs
    wanted: Sequence[int]  # the forward inputs that required a gradient
    reached: Sequence[int]  # those of them that have one, in the order of the backward outputs
    kept: Sequence[Kept]

    def at(self, sizes: Mapping[str, int]) -> "Split":
        """With numbers in the place of its run-time sizes."""
        forward, backward, whole = (
            at_sizes(x, sizes) for x in (self.forward, self.backward, self.whole)
        )
        kept = evaluated(self.kept, sizes)
        return replace(self, forward=forward, backward=backward, whole=whole, kept=kept)


class Differentiable(Capture, Protocol):
    """The capture of the forward pass. It has no split if no result has a gradient."""

    @property
    def split(self) -> Split | None: ...

    def run_recorded(self, kernels: Kernels, call: Call, backward: Callable[..., Any]) -> Any:
        """Like `run`. The framework's autograd will call `backward`, the gradient's program."""

    def gradient(self, call: Call) -> tuple[Source, Call]:
        """The gradient's program, and its examples."""


class Gradient(Capture, Protocol):
    """The capture of the backward pass."""

    @property
    def split(self) -> Split | None: ...

    def whole(self, call: Call) -> Capture | None:
        """For a call of Specs: the capture of `Split.whole`, which the framework can check."""
