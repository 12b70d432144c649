"""A trace that goes on through the backward pass, with an input for each result's gradient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fusescope.frontends.torch import private
from fusescope.frontends.torch.state import StateFound
from fusescope.frontends.torch.trace import Trace
from fusescope.frontends.torch.tracer import Tracer
from fusescope.frontends.tracing import trees
from fusescope.frontends.tracing.aliases import View
from fusescope.ir.graph import Node, Origin


@dataclass(frozen=True)
class Derivative:
    """One run's gradient. Positions are among the function's outputs and inputs."""

    tangents: dict[int, str]  # the input that holds each output's gradient
    wanted: Sequence[int]
    gradients: dict[int, Node]


def gradients_of(
    outputs: Sequence[Tensor], leaves: Sequence[Tensor], tangents: Sequence[Tensor]
) -> Sequence[Tensor | None]:
    """A parameter's hooks are left for the caller's own backward pass, which would repeat them."""
    with private.without_hooks(leaves), private.no_autocast():
        return torch.autograd.grad(outputs, leaves, tangents, retain_graph=True, allow_unused=True)


class GradientTrace(Trace):
    """Tensors that require a gradient are inputs, like those that the model writes to."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.derivatives: list[Derivative] = []  # of each run
        self._arguments: list[Tracer] = []

    def stand_in(self, *arguments: Any, **keywords: Any) -> Tracer:
        self._arguments.append(tracer := super().stand_in(*arguments, **keywords))
        return tracer

    def memory_of(self, array: Any) -> tuple[View, Sequence[int]]:
        if self.takes(array) and array.requires_grad and torch.is_grad_enabled():
            self.refuse(
                "A loaded kernel has no gradient, and is given a tensor that requires one. Launch "
                "it in a torch.autograd.Function, or pass the tensor's detach()."
            )
        return super().memory_of(array)

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs, self._arguments = [*self._arguments, *self.state], []
        names = [self.read(each).name for each in inputs]
        returned = function(*args, **kwargs)
        self._find_parameters()
        self._refuse_recorded_writes(inputs, names)
        given = {id(self.tracer(each)) for each in inputs}
        found = filter(None, map(self.result, trees.leaves(returned, trees.members)))
        outputs = list({id(x): x for x, _ in found if id(x) not in given}.values())
        with self._backward_pass(inputs, names):
            self.derivatives.append(self._derivative(outputs, inputs, names))
        return returned

    def added_inputs(self) -> Sequence[str]:
        return [*super().added_inputs(), *self.derivatives[-1].tangents.values()]

    def added_outputs(self) -> Sequence[Node]:
        return list(self.derivatives[-1].gradients.values())

    def _find_parameters(self) -> None:
        """Those that belong to no module that was known before the run."""
        found = [weight for weight, _ in self.weights.values() if weight.tensor.requires_grad]
        for weight in found:
            if not weight.tensor.is_leaf:
                self.refuse(
                    f"The {weight.name} tensor of the shape {tuple(weight.tensor.shape)} was "
                    "computed outside the function, and requires a gradient. Pass it as an "
                    "argument, or compute it inside."
                )
        written = [weight for weight, x in self.weights.values() if self.was_written(x)]
        if (found or written) and self.refusal is None and not self.missing:
            raise StateFound([weight.tensor for weight in dict.fromkeys([*found, *written])])

    def _refuse_recorded_writes(self, inputs: Sequence[Tensor], names: Sequence[str]) -> None:
        for tensor, name in zip(inputs, names, strict=True):
            if self.was_written(self.tracer(tensor)) and tensor.grad_fn is not None:
                self.refuse(
                    f"The function writes a value that has a gradient into {name}, and a gradient "
                    "cannot flow through that after the call. Write the value's detach(), or "
                    "return it."
                )

    @contextmanager
    def _backward_pass(self, inputs: Sequence[Tensor], names: Sequence[str]) -> Iterator[None]:
        """What it asks and sees is not the function's doing, and it may write to no input."""
        storages = [self.tracer(each).memory.storage for each in inputs]
        writes, saw_backward = [each.writes for each in storages], self.places.saw_backward
        yield
        self.places.saw_backward = saw_backward
        for storage, before, name in zip(storages, writes, names, strict=True):
            if storage.writes != before:
                self.refuse(
                    f"The backward pass writes to {name}, as a checkpoint around batch norm does. "
                    "Keep that write out of it."
                )

    def _derivative(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], names: Sequence[str]
    ) -> Derivative:
        with private.no_torch_function():
            wanted = [
                k for k, x in enumerate(inputs) if x.requires_grad and torch.is_grad_enabled()
            ]
            ends = {k: x for k, x in enumerate(outputs) if x.requires_grad}
        if not wanted or not ends:
            return Derivative({}, wanted, {})
        self.variables.observe([])
        tangents = {k: self._tangent(self.tracer(x), k, len(outputs)) for k, x in ends.items()}
        starts = {k: self.read(x).name for k, x in tangents.items()}
        earlier = set(self.builder.nodes)
        leaves = [inputs[k] for k in wanted]
        results = gradients_of([*ends.values()], leaves, [*tangents.values()])
        gradients = {}
        for position, result in zip(wanted, results, strict=True):
            if result is not None:
                node = self.read(result)
                if node.name in earlier or not node.inputs:  # it has a name already
                    node = self.builder.copy(node)
                earlier.add(node.name)
                self.variables.labels[node.name] = f"grad_{names[position]}"
                gradients[position] = node
        return Derivative(starts, wanted, gradients)

    def _tangent(self, output: Tracer, position: int, count: int) -> Tracer:
        unnamed = "output" if count == 1 else f"output_{position}"
        value = self.read(output)
        name = self.variables.labels.get(value.name, unnamed)
        with private.untraced():
            meta = torch.empty_like(output.meta, memory_format=torch.contiguous_format)
        before, self.builder.origin = self.builder.origin, Origin("input")
        node = self.builder.input(f"grad_{name}", value.shape, value.dtype)
        self.builder.origin = before
        return Tracer(meta, View(node), output.device)
