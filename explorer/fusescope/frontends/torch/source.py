"""A PyTorch function, module or exported program."""

from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from fusescope.errors import UnsupportedError
from fusescope.frontends.base import Axes, Call, Spec
from fusescope.frontends.torch.capture import TorchCapture
from fusescope.frontends.torch.declared import declared_axes
from fusescope.frontends.torch.state import StateFound
from fusescope.frontends.torch.tensors import TORCH_DTYPES, check_plain
from fusescope.frontends.torch.trace import Trace
from fusescope.frontends.torch.weights import Store
from fusescope.frontends.tracing.capture import TracedCapture
from fusescope.frontends.tracing.recording import Recording
from fusescope.frontends.tracing.source import TracedSource
from fusescope.ir.dtypes import Shape


class TorchSource(TracedSource[Trace]):
    framework = "torch"
    array_type = Tensor
    example = "an example tensor, or a meta tensor"
    trace_type: type[Trace] = Trace

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._weights = Store()
        self._state: list[Tensor] = []  # all that any trace has written to

    @property
    def forward(self) -> Callable[..., Any]:
        return self.function.forward if isinstance(self.function, nn.Module) else self.function

    def is_array(self, value: object) -> bool:
        return isinstance(value, Tensor | Spec)

    def describe(self, leaf: Any) -> Hashable:
        if isinstance(leaf, Tensor) and not leaf.is_nested:
            return leaf.shape, leaf.dtype
        if type(leaf) is Spec:
            return leaf.shape, TORCH_DTYPES[leaf.dtype]
        if isinstance(leaf, Hashable):
            return type(leaf), repr(leaf) if isinstance(leaf, float) else leaf
        advice = "torch.as_tensor(...) of it" if hasattr(leaf, "shape") else "tensors and numbers"
        raise UnsupportedError(
            f"A value of type {type(leaf).__name__} cannot be an argument of a PyTorch program. "
            f"Pass {advice}."
        )

    def stand_in(self, array: Any, shape: Shape) -> Any:
        if type(array) is Spec:
            return super().stand_in(array, shape)
        meta = torch.empty(shape, dtype=array.dtype, device="meta")
        return meta.requires_grad_(array.requires_grad)

    def capture(self, call: Call) -> TracedCapture:
        with self._lock:
            for _ in range(2):
                try:
                    return super().capture(call)
                except StateFound as found:
                    self._state += found.tensors
        raise UnsupportedError(
            f"{self.place}: Each run writes to another tensor of the model. Pass them as arguments."
        )

    def new_trace(self, call: Call, outermost: FrameType) -> Trace:
        tensors = [x for x in self.arrays(call) if type(x) is not Spec]
        for tensor in tensors:
            check_plain(tensor)
        model = self.owner if isinstance(self.owner, nn.Module) else None
        tensors += model.parameters() if model is not None else []
        device = next((x.device for x in tensors if x.is_cuda), torch.device("cpu"))
        trace = self.trace_type(self.name, outermost, device, self._weights, self._state)
        if model is not None:
            trace.modules.meet(model)
        return trace

    def new_capture(
        self, trace: Trace, recording: Recording, call: Call, signature: Hashable
    ) -> TorchCapture:
        return TorchCapture(self, trace, recording, call, signature)


class ExportedSource(TorchSource):
    def __init__(self, program: ExportedProgram) -> None:
        super().__init__(program.module())
        args, kwargs = program.example_inputs or ((), {})
        self.name, self.own_examples = "exported", Call(args, kwargs, are_examples=True)
        self._program = program

    def declared_axes(self) -> Axes:
        return declared_axes(self._program, [each.name for each in self.shapes(Call())])


def open_source(source: Any) -> TorchSource:
    if isinstance(source, ExportedProgram):
        return ExportedSource(source)
    if not callable(source):
        raise UnsupportedError(
            f"A {type(source).__name__} is not a program. Pass a function or a module first, "
            "then its example tensors, as in fs.compile(model, x)."
        )
    return TorchSource(source)
