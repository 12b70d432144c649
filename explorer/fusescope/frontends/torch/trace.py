"""The state of one trace of a PyTorch program: its stand-ins, its weights and what it asked."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fusescope.errors import SizeNeededError, UnsupportedError
from fusescope.frontends.base import Listing, Spec
from fusescope.frontends.torch import private, refusals, strides
from fusescope.frontends.torch.call_state import Question, gradient_state, layout
from fusescope.frontends.torch.copies import Copies
from fusescope.frontends.torch.dispatch import Dispatcher
from fusescope.frontends.torch.function_mode import FunctionMode
from fusescope.frontends.torch.generator import Streams
from fusescope.frontends.torch.modules import Modules
from fusescope.frontends.torch.places import Places
from fusescope.frontends.torch.settings import composites_for, for_tracing
from fusescope.frontends.torch.state import StateFound
from fusescope.frontends.torch.symbolic import ours, with_our_sizes
from fusescope.frontends.torch.tensors import check_plain, dtype_of, meta_like, meta_with, to_tensor
from fusescope.frontends.torch.tracer import Tracer, unwrapped
from fusescope.frontends.torch.weights import Store, Weight
from fusescope.frontends.tracing import trace
from fusescope.frontends.tracing.aliases import View
from fusescope.frontends.tracing.frames import FRAMES_WATCHED
from fusescope.frontends.tracing.python_functions import taking_sizes
from fusescope.frontends.tracing.surroundings import Owner, Root
from fusescope.ir.dtypes import Shape
from fusescope.ir.evaluator import evaluate
from fusescope.ir.graph import Node, Origin
from fusescope.ir.liveness import graph_of
from fusescope.ir.sizes import at_example, holds_sizes, is_dynamic, recording

_RETURNABLE = int | float | str | torch.dtype | torch.device | type | None
_REGISTERED = re.compile(r"\b_(?:modules|parameters|buffers)\['([^']*)'\]")


class Trace(trace.Trace):
    """`device` is where a tensor with no data claims to be. `state` is what the model writes to."""

    variables_per_op = 64 * FRAMES_WATCHED
    write_in_place = "write into the tensor with copy_()"

    def __init__(
        self,
        name: str,
        outermost: FrameType,
        device: torch.device,
        store: Store,
        state: Sequence[Tensor],
    ) -> None:
        super().__init__(name, outermost)
        self.device = device
        self.modules = Modules(lambda path, m: self.surroundings.add([Root(path, m, Owner.MODEL)]))
        self.places = Places(self, self.modules)
        self.weights: dict[int, tuple[Weight, Tracer]] = {}
        self.missing: dict[int, Origin] = {}  # ops with no rule, by the number of the user's op
        self.questions: dict[Question, None] = {}
        self.saw_attention = False
        self.has_sizes = False  # whether any are given at run time
        self.copies = Copies()
        self.moves = False  # whether the program moves a tensor to another device
        self.state = tuple(state)
        self.runs_streams: list[Streams] = []
        self._store = store
        self._state_tracers: dict[int, Tracer] = {}
        self._histories: dict[int, tuple[Tensor, object]] = {}

    @property
    def streams(self) -> Streams:
        return self.runs_streams[-1]

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        with for_tracing():
            self.runs_streams.append(Streams(self))
            try:
                with composites_for(self.has_sizes), FunctionMode(self), Dispatcher(self):
                    yield
            finally:
                self.streams.rewind()
                self._forget_histories()
        if self.places.saw_backward:
            self.questions[gradient_state] = None
        if self.missing:
            raise UnsupportedError()
        written = [weight.tensor for weight, x in self.weights.values() if self.was_written(x)]
        if written and self.refusal is None:
            raise StateFound(written)

    def _forget_histories(self) -> None:
        """Autograd has noted the writes on the model's real tensors, and would keep stand-ins."""
        for tensor, history in self._histories.values():
            if tensor.grad_fn is not history:
                tensor.detach_()

    def state_stand_ins(self) -> list[Tracer]:
        for tensor in self.state:
            check_plain(tensor)
            self._watch_history(tensor)
            label, device = _label(self.name_of(tensor)), self.device_of(tensor)
            self._state_tracers[id(tensor)] = self.input(label, meta_like(tensor), device)
        return list(self._state_tracers.values())

    def _watch_history(self, tensor: Tensor) -> None:
        if private.base_of(tensor) is None:  # a view cannot be detached in place
            self._histories[id(tensor)] = tensor, tensor.grad_fn

    def random_keys(self) -> list[str]:
        return [self.streams.key.name] if self.streams.key else []

    def name_of(self, tensor: Tensor) -> str:
        return self.modules.weight_names.get(id(tensor), "captured")

    def stand_in(self, name: str, example: Tensor | Spec, shape: Shape) -> Tracer:
        if isinstance(example, Spec):
            example = meta_like(example)
        if is_dynamic(*shape):
            tracer = self._sized_input(name, example, shape)
        else:
            tracer = self.input(name, meta_like(example), self.device_of(example))
        tracer.requires_grad = example.requires_grad
        return tracer

    def _sized_input(self, name: str, example: Tensor, shape: Shape) -> Tracer:
        self.has_sizes = True
        layout = strides.like(example, shape)
        meta = meta_with(example.dtype, *at_example((shape, *layout)))
        node = self.builder.input(name, shape, dtype_of(meta.dtype))
        return Tracer(meta, View(node), self.device_of(example), layout)

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not self.has_sizes:
            return function(*args, **kwargs)
        with taking_sizes(self.surroundings):
            return with_our_sizes(function(*args, **kwargs))

    def input(self, name: str, meta: Tensor, device: torch.device) -> Tracer:
        node = self.builder.input(name, meta.shape, dtype_of(meta.dtype))
        return Tracer(meta, View(node), device)

    def device_of(self, tensor: Tensor) -> torch.device:
        return self.device if tensor.is_meta else tensor.device

    def view_of(self, value: object) -> View | None:
        tensor = unwrapped(value) if issubclass(type(value), Tensor) else None  # type: ignore[arg-type]
        return tensor.memory if type(tensor) is Tracer else None

    def result(self, leaf: Any) -> tuple[Any, Hashable] | None:
        """The form is the tensor's device."""
        if isinstance(leaf, Tensor):
            return self._state_tracers.get(id(leaf), unwrapped(leaf)), self.device_of(leaf)
        if isinstance(leaf, _RETURNABLE):
            return None
        # Any other value could hide tracers, which would reach the caller in place of tensors.
        raise UnsupportedError(
            f"The function returns a value of type {type(leaf).__name__}. Return tensors, or "
            "containers of them. For vjp, call the function that it gives and return that."
        )

    def read(self, array: Tensor) -> Node:
        memory = self.tracer(array).memory
        if memory.storage.relies_on:
            with recording(self.size_guards):
                self.copies.rely_on(memory.storage)
        return memory.read(self.builder)

    def begin(self, op: str) -> None:
        self.builder.origin = self.places.here().origin(op, self.builder.origin.call + 1)

    def takes(self, array: object) -> bool:
        return issubclass(type(array), Tensor)

    def memory_of(self, array: Any) -> tuple[View, Sequence[int]]:
        if not self.takes(array):
            self.refuse(
                f"A {type(array).__name__} is among tensors. Pass torch.as_tensor(...) of it."
            )
        if type(array) is not Tracer and unwrapped(array) is not array:
            self.refuse("A loaded kernel cannot run under a transform of torch.func.")
        self.questions[layout] = None
        tracer = self.tracer(array)
        return tracer.memory, ours(tracer.stride())

    def was_written(self, argument: Tracer) -> bool:
        if argument.memory.storage.relies_on:
            self.read(argument)
        return argument.memory.storage.writes > 0

    def explained(self, error: Exception, place: str) -> Exception:
        if self.missing:
            return refusals.missing_ops(self.builder.name, list(self.missing.values()))
        return refusals.explained(error, self.refusal, self.builder.origin, self.builder.name)

    def listings(self) -> Sequence[Listing]:
        return [*super().listings(), *self.places.recorded_listings()]

    def is_model(self, value: object) -> bool:
        return issubclass(type(value), nn.Module)

    def global_state(self) -> Iterable[Root]:
        hooks = vars(nn.modules.module)
        return [Root(name, hooks[name], Owner.MODEL) for name in private.GLOBAL_HOOKS]

    @staticmethod
    def readable(path: str) -> str:
        return _REGISTERED.sub(r"\1", path)

    def known(self, tensor: Tensor) -> Tensor:
        """The values of a tensor, if they follow from shapes and weights alone."""
        name = self.read(tensor).name
        graph = graph_of(self.builder.nodes, name)
        if graph.inputs:
            self.refuse(
                f"This needs the values of a tensor, which depend on {graph.inputs[0]} and are "
                "not known while tracing. Keep them in tensors, and choose with torch.where."
            )
        if self.has_sizes and holds_sizes([(x.shape, x.attrs) for x in graph.nodes]):
            raise SizeNeededError(
                "This needs the values of a tensor, which depend on a size that is given only at "
                "run time. Keep them in tensors, or compute with the sizes themselves."
            )
        with private.no_modes():
            return to_tensor(np.array(evaluate(graph, [])[0]))

    def tracer(self, tensor: Tensor) -> Tracer:
        """Any other tensor is a weight: a constant, or an input with no data if it is meta."""
        if type(tensor) is Tracer:
            if not self.owns(tensor.memory):
                Tracer.__torch_dispatch__()
            return tensor
        if id(tensor) in self._state_tracers:
            return self._state_tracers[id(tensor)]
        if id(tensor) not in self.weights:
            with private.no_modes(), private.no_torch_function():
                self._add_weight(tensor)
        return self.weights[id(tensor)][1]

    def _add_weight(self, tensor: Tensor) -> None:
        name = self.name_of(tensor)
        label = _label(name)
        weight, meta = self._store.weight(name, tensor), meta_like(tensor)
        if tensor.is_meta:
            tracer = self.input(label, meta, self.device)
        else:
            tracer = Tracer(meta, View(self.builder.constant(weight.array)), tensor.device)
            self.variables.labels[tracer.memory.node.name] = label
        if id(tensor) in self.modules.weight_names:
            self._watch_history(tensor)
        else:
            tracer.memory.read_only = (
                "This writes to a captured tensor, which is not an argument and belongs to no "
                "module. Pass it as an argument, or register it as a buffer."
            )
        self.weights[id(tensor)] = weight, tracer


def _label(path: str) -> str:
    label = path.replace(".", "_")
    return f"layer_{label}" if label[0].isdigit() else label
