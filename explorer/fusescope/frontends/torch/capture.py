"""A traced PyTorch program: how its tensors go in and come out, and what it relied on."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fusescope.errors import OptionError
from fusescope.frontends.base import Call, Eager, Kernels, Spec
from fusescope.frontends.torch.call_state import MODE_QUESTIONS, Settings, layout, present_settings
from fusescope.frontends.torch.eager import EagerRun, InFloat64
from fusescope.frontends.torch.generator import example_key, fresh_key, replaying
from fusescope.frontends.torch.settings import without_cudnn
from fusescope.frontends.torch.strides import pattern
from fusescope.frontends.torch.tensors import (
    check_plain,
    first_overlap,
    meta_like,
    on_stream_of,
    to_array,
    to_tensor,
)
from fusescope.frontends.torch.trace import Trace
from fusescope.frontends.torch.weights import WeightGuard
from fusescope.frontends.tracing.capture import CHANGED, TracedCapture
from fusescope.frontends.tracing.holders import ABSENT, VARIABLE
from fusescope.frontends.tracing.recording import Recording
from fusescope.frontends.tracing.source import TracedSource
from fusescope.frontends.tracing.surroundings import Change
from fusescope.ir.dtypes import Array
from fusescope.ir.evaluator import evaluate
from fusescope.ir.liveness import graph_of
from fusescope.ir.resizing import at_sizes
from fusescope.ir.sizes import is_dynamic

NO_GRADIENTS = (
    "An argument of {} requires gradients, and its results have none. Pass x.detach() or call it "
    "under torch.no_grad(); to train, compile it with backward=True."
)
_is_training = attrgetter("training")


class TorchCapture(TracedCapture):
    """The graph's inputs are the call's tensors, then the model's tensors that it writes to, then
    the weights that are meta tensors and the key of its random numbers, in the order of their use.
    """

    is_differentiable = False

    def __init__(
        self,
        source: TracedSource[Trace],
        trace: Trace,
        recording: Recording,
        call: Call,
        signature: Hashable,
    ) -> None:
        uses = trace.uses()
        self._asks_for_modes = any(not each.names.isdisjoint(MODE_QUESTIONS) for each in uses)
        # PyTorch's own attention asks `q is k` only to choose between equal formulas.
        asks = any(each.tests_identity for each in trace.uses(outside=tuple(nn.__path__)))
        self.heeds_identity = asks or not trace.saw_attention
        self._has_sizes = trace.has_sizes
        strides = pattern if trace.has_sizes else layout  # the numbers would follow the sizes
        self._questions = tuple(strides if each is layout else each for each in trace.questions)
        super().__init__(source, trace, recording, call, signature)
        tensors = [meta_like(x) if type(x) is Spec else x for x in source.arrays(call)]
        self.state = trace.state
        self._devices = [trace.device_of(tensor) for tensor in (*tensors, *self.state)]
        self._moves = trace.moves
        self._weights = [weight for weight, _ in trace.weights.values()]
        self._weight_guards = [WeightGuard(self._weights)]  # its own first
        self._last_inputs = [weight.array for weight in self._weights if weight.tensor.is_meta]
        self._meta = bool(self._last_inputs) or any(tensor.is_meta for tensor in self.state)
        self.notes = ["The model's weights are meta tensors, with no data."] if self._meta else []
        streams, key = trace.runs_streams[0], None
        self._draws = graph_of(trace.builder.nodes, *(node.name for node in streams.results))
        if streams.key is not None:
            key = self.graph.inputs.index(streams.key.name)
            self._last_inputs.insert(key - len(self._devices), example_key())
        paths = dict(enumerate(map(trace.name_of, self.state), len(tensors)))
        self.effects = replace(self.effects, state=paths, key=key)
        self._paths = [path for path, _ in trace.modules.paths.values()]
        self._modules = [module for _, module in trace.modules.paths.values()]
        self._modes = list(map(_is_training, self._modules))
        self._eager = EagerRun(
            source.function,
            recording.run.arguments,
            Settings(*present_settings(self._asks_for_modes)),
            [x.requires_grad for x in tensors] if trace.places.saw_backward else None,
            has_data=not self._meta,
            state=self.state,
            count=len(tensors),
        )

    # What it relied on

    def circumstances(self, arrays: Sequence[Any]) -> Hashable:
        found: list[Hashable] = [present_settings(self._asks_for_modes)]
        found += [-1 if type(x) is Spec else x.get_device() for x in arrays]
        for question in self._questions:
            found += [question(meta_like(x) if type(x) is Spec else x) for x in arrays]
        return tuple(found)

    def settings(self) -> AbstractContextManager[object]:
        return self._eager.settings.applied()

    def constants_hold(self) -> bool:
        return self._changed_weight() is None

    def rely_on(self, other: TracedCapture) -> None:
        assert isinstance(other, TorchCapture)
        own = set(map(id, self._weights))
        others = [weight for weight in other._weights if id(weight) not in own]
        self._weight_guards[1:] = [WeightGuard(others)] if others else []

    def reads_once(self, changes: Sequence[Change]) -> bool:
        """A captured tensor is a constant, whatever its variable comes to stand for."""
        return any(
            each.value is ABSENT or isinstance(each.place.saved.get(each.key), Tensor | nn.Module)
            for each in changes
            if each.place.holder.label == VARIABLE
        )

    def _changed_weight(self) -> str | None:
        for guard in self._weight_guards:
            if name := guard.first_change():
                return name
        return None

    def check_surroundings(self, call: Call) -> None:
        changed = self._changed_weight()
        if self._modules and list(map(_is_training, self._modules)) != self._modes:
            modes = zip(self._paths, self._modules, self._modes, strict=True)
            path = next(path for path, module, mode in modes if module.training != mode)
            changed = f"{path}.training".lstrip(".")
        if changed:
            raise OptionError(CHANGED.format(changed, self.source.name))
        super().check_surroundings(call)

    # A call

    def run(self, kernels: Kernels, call: Call) -> Any:
        tensors = [x for x in self.source.arrays(call) if type(x) is not Spec]
        gpus = set()
        for tensor in tensors:
            if tensor.is_cuda:
                gpus.add(tensor.get_device())
            is_lost = tensor.requires_grad and not self.is_differentiable
            if is_lost and torch.is_grad_enabled() and self._eager.gradients is None:
                self.source.warnings.give(NO_GRADIENTS.format(self.source.name))
        gpus.update(tensor.get_device() for tensor in self.state if tensor.is_cuda)
        if self.effects.key is not None:
            device = torch.device("cuda", min(gpus)) if gpus else torch.device("cpu")
            kernels = partial(_with_fresh_key, kernels, self.effects.key, device)
        if not gpus:
            return super().run(kernels, call)
        if len(gpus) > 1:
            raise OptionError("The arguments are on several GPUs. Move them to one.")
        # Importing a tensor makes CuPy's stream wait for PyTorch's, unless they are the same.
        with on_stream_of(gpus.pop()):
            return super().run(kernels, call)

    def imported(self, arrays: list[Any]) -> list[Any]:
        for tensor in arrays:
            if type(tensor) is not Spec:
                check_plain(tensor)
        arrays = [*arrays, *self.state]
        if self.effects.writes:
            self._check_writable([meta_like(x) if type(x) is Spec else x for x in arrays])
        return [*map(to_array, arrays), *self._last_inputs]

    def _check_writable(self, tensors: Sequence[Tensor]) -> None:
        for position in self.effects.writes:
            axes = zip(tensors[position].shape, tensors[position].stride(), strict=True)
            if not tensors[position].is_meta and any(n > 1 and not step for n, step in axes):
                raise self.refusal(position, "is written to, but is expanded. Clone it.")
        everything = [*tensors, *(weight.tensor for weight in self._weights)]
        if pair := first_overlap(everything, self.effects.writes):
            names = [*self.graph.inputs[: len(tensors)], *(each.name for each in self._weights)]
            raise self.overlap_refusal(pair[0], names[pair[1]])

    def exported(self, output: Any, form: Any) -> Tensor:
        """Results are where the arguments are, unless the program moves tensors itself."""
        return to_tensor(output).to(form) if self._moves else to_tensor(output)

    def write_back(self, argument: Tensor, output: Any) -> None:
        argument.detach().copy_(to_tensor(output))

    # The framework's own results

    def run_for_reference(self, inputs: Sequence[Array]) -> tuple[Any, Sequence[Any]] | None:
        if self._meta:
            return None
        tensors = [to_tensor(np.require(array, requirements="W")) for array in self._given(inputs)]
        for position in self.effects.writes:
            original = tensors[position]
            copy = original.new_empty_strided(original.shape, original.stride())
            tensors[position] = copy.copy_(original)
        tensors = [x.to(device) for x, device in zip(tensors, self._devices, strict=True)]
        with self.as_reference(inputs):
            return self._eager.run(self.source.function, tensors), tensors

    def run_other(
        self, function: Callable[..., Any], inputs: Sequence[Array]
    ) -> tuple[Any, Sequence[Any]]:
        if self._meta:
            raise OptionError("The model's weights are meta tensors, so no reference can run.")
        pairs = zip(self._given(inputs), self._devices, strict=True)
        tensors = [to_tensor(array.copy()).to(device) for array, device in pairs]
        dtypes = [self.graph[name].dtype for name in self.graph.inputs]
        widening = InFloat64() if [x.dtype for x in inputs] != dtypes else nullcontext()
        with self.as_reference(inputs), widening:
            return self._eager.run(function, tensors), [*tensors, *inputs[len(tensors) :]]

    @contextmanager
    def as_reference(self, inputs: Sequence[Array]) -> Iterator[None]:
        with without_cudnn(), self._same_draws(inputs):  # cuDNN convolves float32 in TF32
            yield

    def _given(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Without the key."""
        return inputs[: len(self._devices)]

    def _same_draws(self, inputs: Sequence[Array]) -> AbstractContextManager[None]:
        if not self._draws.outputs:
            return nullcontext()
        named = dict(zip(self.graph.inputs, inputs, strict=True))
        draws = at_sizes(self._draws, self._sizes_of(inputs)) if self._has_sizes else self._draws
        return replaying(evaluate(draws, [named[name] for name in draws.inputs]), self._has_sizes)

    def _sizes_of(self, inputs: Sequence[Array]) -> dict[str, int]:
        shapes = (self.graph[name].shape for name in self.graph.inputs)
        axes = (zip(shape, x.shape, strict=True) for shape, x in zip(shapes, inputs, strict=True))
        return {str(size): n for pairs in axes for size, n in pairs if is_dynamic(size)}

    def on_host(self, value: Any) -> Array:
        array: Array = to_array(value.cpu()) if isinstance(value, Tensor) else np.asarray(value)
        return array

    def rivals(self, compiled: bool) -> Mapping[str, Eager]:
        rows = {"torch": replace(self._eager)}
        return rows | {"torch.compile": replace(self._eager, compiles=True)} if compiled else rows


def _with_fresh_key(
    kernels: Kernels, position: int, device: torch.device, inputs: Sequence[Any]
) -> Sequence[Any]:
    return kernels([*inputs[:position], to_array(fresh_key(device)), *inputs[position + 1 :]])
