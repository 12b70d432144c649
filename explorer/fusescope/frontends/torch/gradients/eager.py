"""Has eager PyTorch take the gradient, for a reference or a timing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fusescope.errors import UnsupportedError
from fusescope.frontends.torch.eager import EagerRun
from fusescope.frontends.torch.gradients.trace import gradients_of
from fusescope.frontends.torch.tensors import to_tensor
from fusescope.frontends.tracing import trees
from fusescope.ir.dtypes import Shape


@dataclass(frozen=True)
class EagerGradient:
    """`result` has a Slot for each tensor. The positions are those of a `Split`."""

    eager: EagerRun
    result: Any
    differentiable: Sequence[int]
    reached: Sequence[int]

    def once(self, tensors: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
        def differentiated(outputs: Sequence[Tensor], leaves: Sequence[Tensor]) -> Any:
            moved = [x.to(y.device) for x, y in zip(tangents, outputs, strict=True)]
            return gradients_of(outputs, leaves, moved)

        return self.after_forward(tensors, differentiated)

    def after_forward(self, tensors: Sequence[Tensor], then: Callable[..., Any]) -> Any:
        """Calls `then` with the outputs and the leaves, while the model still holds `tensors`."""

        def function(*args: Any, **kwargs: Any) -> Any:
            given = [*filter(torch.is_tensor, trees.leaves((args, kwargs))), *self.eager.state]
            returned = self.eager.function(*args, **kwargs)
            pairs = zip(
                *(trees.leaves(x, trees.members) for x in (self.result, returned)), strict=True
            )
            new = {s.position: x for s, x in pairs if type(s) is trees.Slot and not s.is_argument}
            return then([new[k] for k in self.differentiable], [given[k] for k in self.reached])

        return self.eager.run(function, tensors)


@dataclass
class TimedGradient:
    """Runs the forward pass once, on `examples`, and then only the backward one at each call."""

    gradient: EagerGradient
    examples: Sequence[Any]
    shapes: Sequence[Shape]  # of the gradient's inputs, after those examples
    _recorded: Any = field(default=None, init=False)

    def __call__(self, inputs: Sequence[Any]) -> Any:
        tangents = [to_tensor(x) for x in inputs[-len(self.gradient.differentiable) :]]
        if not all(isinstance(x, Tensor) and not x.is_meta for x in self.examples):
            raise UnsupportedError("the examples of the forward pass have no data.")
        if [tuple(x.shape) for x in inputs] != list(self.shapes):
            raise UnsupportedError("the examples of the forward pass have other sizes.")
        if self._recorded is None:
            copies = [x.detach().clone() for x in self.examples]
            self._recorded = self.gradient.after_forward(copies, lambda *both: both)
        outputs, leaves = self._recorded
        if any(x.device != y.device for x, y in zip(tangents, outputs, strict=True)):
            raise UnsupportedError("the examples of the forward pass are on another device.")
        return gradients_of(outputs, leaves, tangents)
