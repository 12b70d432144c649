"""A PyTorch function or module whose calls are differentiable."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from fusescope.errors import FusescopeError, UnsupportedError
from fusescope.frontends.base import Call, Spec
from fusescope.frontends.torch.gradients.forward import ForwardCapture, with_gradients
from fusescope.frontends.torch.gradients.trace import GradientTrace
from fusescope.frontends.torch.source import TorchSource
from fusescope.frontends.torch.tensors import meta_like
from fusescope.frontends.torch.trace import Trace
from fusescope.frontends.tracing.capture import TracedCapture
from fusescope.frontends.tracing.recording import Recording

GUESSED = (
    "\nNo example requires a gradient, so each floating-point one was given one. To choose, call "
    "requires_grad_() on some."
)


class DifferentiableSource(TorchSource):
    """`examples` is the call that it is compiled for."""

    trace_type = GradientTrace

    def __init__(self, plain: TorchSource, examples: Call) -> None:
        super().__init__(plain.function)
        self.name, self.own_examples = plain.name, plain.own_examples
        self._plain, self._examples = plain, examples
        if isinstance(self.owner, nn.Module):
            self._state += [each for each in self.owner.parameters() if each.requires_grad]

    def capture(self, call: Call) -> TracedCapture:
        if not call.are_examples or call.args is not self._examples.args:
            return super().capture(call)
        with _recording_gradients():
            capture = self._of_examples(self.completed(call))
        if not isinstance(capture, ForwardCapture) or capture.split is None:
            raise UnsupportedError(
                f"{self.place}: No result of {self.name} has a gradient with respect to an "
                "argument or a parameter, so backward=True has nothing to compute."
            )
        return capture

    def _of_examples(self, call: Call) -> TracedCapture:
        """Examples often say nothing of gradients. Then all have one that can."""
        tensors = [meta_like(x) if type(x) is Spec else x for x in self.arrays(call)]
        if any(x.requires_grad for x in tensors):
            return super().capture(call)
        floats = [k for k, x in enumerate(tensors) if x.is_floating_point()]
        try:
            capture = self._guessed(call, floats)
            if set(floats).isdisjoint(capture.effects.writes):
                return capture
        except FusescopeError:
            pass
        written = self._plain.capture(call).effects.writes
        try:
            return self._guessed(call, [k for k in floats if k not in written])
        except FusescopeError as error:
            raise type(error)(f"{error}{GUESSED * bool(floats)}") from None

    def _guessed(self, call: Call, positions: Sequence[int]) -> TracedCapture:
        return super().capture(with_gradients(self, call, positions))

    def new_capture(
        self, trace: Trace, recording: Recording, call: Call, signature: Hashable
    ) -> ForwardCapture:
        assert isinstance(trace, GradientTrace)
        return ForwardCapture(self, trace, recording, call, signature)


@contextmanager
def _recording_gradients() -> Iterator[None]:
    with torch.inference_mode(False), torch.enable_grad():
        yield
