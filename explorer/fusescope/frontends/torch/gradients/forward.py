"""The forward pass of a differentiable program: it also stores what the gradient needs."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fusescope.errors import AutogradError
from fusescope.frontends.base import Call, Kernels, Source, Spec
from fusescope.frontends.gradients import Split
from fusescope.frontends.torch.capture import TorchCapture
from fusescope.frontends.torch.gradients import splitting
from fusescope.frontends.torch.gradients.autograd import ForwardPass, Fusescope
from fusescope.frontends.torch.gradients.backward import BackwardSource
from fusescope.frontends.torch.gradients.eager import EagerGradient
from fusescope.frontends.torch.gradients.trace import GradientTrace
from fusescope.frontends.torch.tensors import meta_like, to_tensor
from fusescope.frontends.tracing import trees
from fusescope.frontends.tracing.capture import TracedCapture
from fusescope.frontends.tracing.comparison import compute_the_same
from fusescope.frontends.tracing.recording import Recording
from fusescope.frontends.tracing.source import TracedSource
from fusescope.ir.dtypes import Array


def with_gradients(source: TracedSource[Any], call: Call, positions: Collection[int]) -> Call:
    """A call like this one, in which just the tensors at these positions require a gradient."""
    count, made = itertools.count(), dict[int, Tensor]()

    def marked(_: str, leaf: Any) -> Any:
        if not source.is_array(leaf):
            return leaf
        tensor = meta_like(leaf) if type(leaf) is Spec else leaf
        tensor = tensor.clone() if tensor.is_inference() else tensor.detach()
        tensor.requires_grad_(next(count) in positions)
        return tensor if call.are_examples else made.setdefault(id(leaf), tensor)

    args, kwargs = trees.map_leaves(marked, (call.args, dict(call.kwargs)))
    return replace(call, args=args, kwargs=kwargs)


class ForwardCapture(TorchCapture):
    """It serves any call in which no more tensors require a gradient than did in its own."""

    is_differentiable = True

    def __init__(
        self,
        source: TracedSource[Any],
        trace: GradientTrace,
        recording: Recording,
        call: Call,
        signature: Hashable,
    ) -> None:
        run, derivative = recording.run, trace.derivatives[0]
        joint, effects = run.graph, run.effects
        writes = {joint.outputs[output]: joint.inputs[k] for k, output in effects.writes.items()}
        joint, own = (
            replace(joint, overwrites=writes),
            len(joint.outputs) - len(derivative.gradients),
        )
        self.split: Split | None = None
        if derivative.gradients:
            key = trace.runs_streams[0].key
            self.split = splitting.split(joint, derivative, key.name if key else None)
            graph = self.split.forward
        else:
            graph = splitting.forward_of(joint, own, derivative.tangents.values())
        saved = len(graph.outputs) - own
        effects = replace(effects, returns=[k + saved * (k >= own) for k in effects.returns])
        recording = replace(recording, run=replace(run, graph=graph, effects=effects))
        self._wanted, self._had_gradients = set(derivative.wanted), torch.is_grad_enabled()
        super().__init__(source, trace, recording, call, signature)

    # What it relied on

    def fits(self, call: Call) -> bool:
        if torch.is_grad_enabled():
            tensors = enumerate(self._tensors(call))
            others = [x for k, x in tensors if k not in self._wanted and type(x) is not Spec]
            if any(x.requires_grad for x in (*others, *(each.tensor for each in self._weights))):
                return False
        return super().fits(call)

    def again(self, call: Call) -> TracedCapture:
        other = super().again(call)
        if isinstance(other, ForwardCapture) and other.graph is self.graph:
            other.split = self.split
        return other

    def _computes_as(self, other: TracedCapture) -> bool:
        assert isinstance(other, ForwardCapture)
        ours, theirs = self.split, other.split
        if ours is None or theirs is None:
            return ours is theirs and super()._computes_as(other)
        inputs = dict(zip(ours.backward.inputs, theirs.backward.inputs, strict=False))
        return (
            (ours.saved, ours.differentiable, ours.wanted, ours.reached)
            == (theirs.saved, theirs.differentiable, theirs.wanted, theirs.reached)
            and super()._computes_as(other)
            and compute_the_same(ours.backward, theirs.backward, inputs, self._has_caches)
        )

    def _as_traced(self, call: Call) -> Call:
        call = super()._as_traced(self.source.completed(call))
        return with_gradients(self.source, call, self._wanted)

    @contextmanager
    def settings(self) -> Iterator[None]:
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(self._had_gradients),
            super().settings(),
        ):
            yield

    def check_constants(self) -> None:
        if name := self._changed_weight():
            raise AutogradError(
                f"`{name}` has changed since {self.source.name} was compiled, and its gradient "
                "holds it as a constant. Compile it again, or pass what changes as an argument."
            )

    # A call

    def _tensors(self, call: Call) -> list[Any]:
        return [*self.source.arrays(call), *self.state]

    def run_recorded(self, kernels: Kernels, call: Call, backward: Callable[..., Any]) -> Any:
        if self.split is not None and torch.is_grad_enabled():
            kernels = partial(_recorded, kernels, self.split, self._tensors(call), backward)
        return self.run(kernels, call)

    def exported(self, output: Any, form: Any) -> Tensor:
        if isinstance(output, Tensor):
            return output.to(form) if self._moves else output
        return super().exported(output, form)

    # The gradient

    def gradient(self, call: Call) -> tuple[Source, Call]:
        assert self.split is not None
        source = BackwardSource(self, self.split, call)
        return source, source.examples

    def eager_gradient(self) -> EagerGradient:
        assert self.split is not None
        flags = [k in self._wanted for k in range(self._eager.count)]
        run = replace(self._eager, gradients=flags)
        return EagerGradient(run, self._run.result, self.split.differentiable, self.split.reached)

    def reference_gradients(self, inputs: Sequence[Array], tangents: Sequence[Array]) -> Any:
        """Eager PyTorch's, from the forward graph's inputs. None if it cannot run."""
        if self._meta or not self._follows_source:
            return None
        pairs = zip(self._given(inputs), self._devices, strict=True)
        tensors = [to_tensor(array.copy()).to(device) for array, device in pairs]
        with self.as_reference(inputs):
            return self.eager_gradient().once(tensors, [to_tensor(x.copy()) for x in tangents])


def _recorded(
    kernels: Kernels,
    split: Split,
    tensors: Sequence[Tensor],
    backward: Callable[..., Any],
    inputs: Sequence[Any],
) -> Sequence[Any]:
    """The outputs, with a tensor that autograd knows of for each that has a gradient."""
    outputs = list(kernels(inputs))
    leaves = [tensors[position] for position in split.reached]
    if not any(leaf.requires_grad for leaf in leaves):
        return outputs
    values = [*outputs, *tensors, *inputs[len(tensors) :]]
    for position in (*split.differentiable, *split.saved):
        if not isinstance(values[position], Tensor):
            values[position] = to_tensor(values[position])
    outputs[: split.own] = values[: split.own]
    results, saved = ([values[k] for k in each] for each in (split.differentiable, split.saved))
    recorded = Fusescope.apply(ForwardPass(split, results, saved, backward), *leaves)  # type: ignore[no-untyped-call]
    for position, result in zip(split.differentiable, recorded, strict=True):
        outputs[position] = result
    return outputs
