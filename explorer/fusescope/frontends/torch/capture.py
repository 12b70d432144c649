"""A traced PyTorch program: how a call's tensors map to its graph's arrays, and back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusescope.errors import OptionError, UnsupportedError
from fusescope.frontends.base import Call, Listing, Spec
from fusescope.frontends.torch.modules import Attribute
from fusescope.frontends.torch.settings import without_cudnn
from fusescope.frontends.torch.structure import filled, tensors_in
from fusescope.frontends.torch.tensors import check_plain, on_stream_of, to_array, to_tensor
from fusescope.ir.dtypes import Array
from fusescope.ir.graph import Graph


@dataclass(frozen=True)
class Weight:
    """A tensor that the program reads without being given it."""

    name: str
    tensor: Tensor
    state: tuple[int, int]


def state_of(tensor: Tensor) -> tuple[int, int]:
    """It changes when the tensor is written to, moved or converted."""
    return 0 if tensor.is_inference() else tensor._version, tensor.data_ptr()


@dataclass(frozen=True, eq=False, repr=False)
class TorchCapture:
    """The graph's inputs are the call's tensors, then the meta weights. Its outputs are the new
    tensors of the result, then the arguments that are `written`, then any that it only returns.
    """

    graph: Graph
    listings: Sequence[Listing]
    function: Callable[..., Any]
    completed: Callable[[Call], Call]
    arguments: tuple[list[Any], dict[str, Any]]  # with a meta tensor for each tensor
    result: Any  # likewise
    sources: tuple[int, ...]  # for each tensor of the result: its place in outputs + arguments
    written: tuple[int, ...]
    weights: tuple[Weight, ...]
    attributes: tuple[Attribute, ...]
    device: torch.device
    differentiates: bool

    @property
    def notes(self) -> Sequence[str]:
        return ["The model's weights are meta tensors, with no data."] if self._meta else []

    def inputs(self, call: Call) -> list[Any]:
        if self.weights or self.attributes:
            self._check_model()
        tensors = self._tensors(call)
        for tensor in tensors:
            if type(tensor) is not Spec:
                check_plain(tensor)
        for position in self.written:
            self._check_writable(position, tensors)
        return [to_array(tensor) for tensor in (*tensors, *self._meta)]

    def stream_for(self, inputs: Sequence[Any]) -> AbstractContextManager[None] | None:
        """Puts the launches on the caller's device and stream."""
        gpus = {array.device.id for array in inputs if type(array) is not np.ndarray}
        if len(gpus) > 1:
            raise OptionError("The arguments are on several GPUs. Move them to one.")
        return on_stream_of(gpus.pop()) if gpus else None

    def results(self, outputs: Sequence[Any], call: Call) -> Any:
        if type(self.result) is Tensor and self.sources == (0,) and not self.written:
            return to_tensor(outputs[0])
        values = [*map(to_tensor, outputs)]
        if self.written or max(self.sources, default=0) >= len(values):
            tensors = self._tensors(call)
            for output, position in enumerate(self.written, self._returned):
                tensors[position].detach().copy_(values[output])
            values += tensors
        return filled(self.result, [values[source] for source in self.sources])

    def reference(self, inputs: Sequence[Array]) -> list[Array] | None:
        if self._meta:
            return None
        tensors = [to_tensor(np.require(array, requirements="W")) for array in inputs]
        for position in self.written:
            original = tensors[position]
            copy = original.new_empty_strided(original.shape, original.stride())
            tensors[position] = copy.copy_(original)
        tensors = [tensor.to(self.device) for tensor in tensors]
        with without_cudnn():  # by default it convolves float32 in TF32
            returned = self._run(self.function, tensors)
        found = dict(zip(self.sources, tensors_in(returned), strict=True))
        values = [found[output] for output in range(self._returned)]
        values += [tensors[position] for position in self.written]
        return [to_array(value.cpu()) for value in values or [found[self.sources[0]]]]

    def run_eagerly(self, inputs: Sequence[Any]) -> object:
        return self._run_on_arrays(self.function, inputs)

    def compiled_by_framework(self) -> Callable[[Sequence[Any]], object]:
        """`run_eagerly` under `torch.compile`. Its first call compiles."""
        return partial(self._run_on_arrays, torch.compile(self.function, dynamic=False))

    def _run_on_arrays(self, function: Callable[..., Any], inputs: Sequence[Any]) -> object:
        if self._meta:
            raise UnsupportedError("its weights are meta tensors.")
        return self._run(function, [to_tensor(array) for array in inputs])

    def _run(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        if self.differentiates:
            pairs = zip(tensors, tensors_in(self.arguments), strict=True)
            tensors = [x.detach().requires_grad_(like.requires_grad) for x, like in pairs]
        args, kwargs = filled(self.arguments, tensors)
        with torch.set_grad_enabled(self.differentiates), without_autocast(self.device):
            return function(*args, **kwargs)

    @cached_property
    def _meta(self) -> list[Tensor]:
        return [weight.tensor for weight in self.weights if weight.tensor.is_meta]

    @property
    def _returned(self) -> int:
        return len({source for source in self.sources if source < len(self.graph.outputs)})

    def _tensors(self, call: Call) -> list[Any]:
        call = self.completed(call)
        values = [*call.args, *call.kwargs.values()]
        return values if set(map(type, values)) == {Tensor} else tensors_in(values)

    def _check_model(self) -> None:
        """The passes have folded some weights, so a changed model would run half old, half new."""
        changed = [each.name for each in self.weights if state_of(each.tensor) != each.state]
        changed += [
            f"{path}.{name}".lstrip(".")
            for path, table, name, value in self.attributes
            if table.get(name) is not value
        ]
        if changed:
            raise OptionError(
                f"`{changed[0]}` has changed since {self.graph.name} was compiled. "
                "Compile it again, or pass what changes as an argument."
            )

    def _check_writable(self, position: int, tensors: Sequence[Any]) -> None:
        if type(tensors[position]) is Spec or tensors[position].is_meta:
            return
        target, name = tensors[position], self.graph.inputs[position]
        others = [*zip(self.graph.inputs, tensors, strict=False)]
        others += [(weight.name, weight.tensor) for weight in self.weights]
        del others[position]
        if any(n > 1 and not step for n, step in zip(target.shape, target.stride(), strict=True)):
            raise UnsupportedError(f"The argument {name} is written to, but is expanded. Clone it.")
        for other_name, other in others:
            same_device = type(other) is not Spec and other.device == target.device
            if same_device and _overlap(to_array(target), to_array(other)):
                raise UnsupportedError(
                    f"The argument {name} is written to, and shares memory with {other_name}. "
                    "Pass a clone of one."
                )


def _overlap(a: Any, b: Any) -> bool:
    """Bounds come first: CuPy's exact answer sorts every element's address, and waits."""
    return bool(np.may_share_memory(a, b) and np.shares_memory(a, b))


@contextmanager
def without_autocast(device: torch.device) -> Iterator[None]:
    """A program does not depend on the autocast around it. Autocast inside it is traced."""
    enabled = torch.is_autocast_enabled(device.type)
    with torch.autocast(device.type, enabled=False) if enabled else nullcontext():
        yield
