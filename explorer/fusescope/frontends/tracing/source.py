"""A Python function that is captured by tracing."""

import functools
import inspect
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from contextlib import closing
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from fusescope.errors import LimitError, OptionError
from fusescope.frontends.base import Axes, Call, Shaped, Spec, Warnings, shape_at
from fusescope.frontends.tracing import frames, trees
from fusescope.frontends.tracing.recording import Recorder, Recording
from fusescope.frontends.tracing.trace import Trace
from fusescope.ir.dtypes import Shape

if TYPE_CHECKING:
    from fusescope.frontends.tracing.capture import TracedCapture

AnyTrace = TypeVar("AnyTrace", bound=Trace)


class TracedSource(ABC, Generic[AnyTrace]):
    framework: str
    array_type: type
    """The usual type of an argument, for which calls take a short way."""
    example: str
    """What the user may pass as an example."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        while isinstance(function, functools.partial):
            function = function.func
        self.name: str = getattr(function, "__name__", type(function).__name__).strip("<>")
        self.owner = getattr(function, "__self__", function)
        self.own_examples: Call | None = None  # for a call that has no arguments
        self.warnings = Warnings()
        self._names: dict[int, list[str]] = {}  # of the positional arguments, by their count
        self._lock = threading.RLock()  # a trace changes and restores the function's surroundings

    def completed(self, call: Call) -> Call:
        if call.args or call.kwargs or self.own_examples is None:
            return call
        return replace(self.own_examples, sizes=call.sizes)

    def _named(self, call: Call) -> list[tuple[str, Any]]:
        if (names := self._names.get(len(call.args))) is None:
            names = self._names[len(call.args)] = frames.parameter_names(
                self.forward, len(call.args)
            )
        return [*zip(names, call.args, strict=True), *call.kwargs.items()]

    def shapes(self, call: Call) -> list[Shaped]:
        found = []

        def note(argument: str, name: str, leaf: Any) -> None:
            if self.is_array(leaf):
                found.append(Shaped(argument, name, tuple(leaf.shape)))

        for argument, value in self._named(self.completed(call)):
            trees.visit(functools.partial(note, argument), value, argument)
        return found

    def declared_axes(self) -> Axes | None:
        return None

    def call_at(self, call: Call, axes: Axes, sizes: Mapping[str, int]) -> Call:
        made: dict[Hashable, Any] = {}  # so that an array that is passed twice stays one

        def resized(name: str, leaf: Any) -> Any:
            if name not in axes or not self.is_array(leaf):
                return leaf
            shape = shape_at(leaf.shape, axes[name], sizes)
            own = leaf if shape == tuple(leaf.shape) else self.stand_in(leaf, shape)
            return made.setdefault((id(leaf), shape), own)

        call = self.completed(call)
        holders = {each.argument for each in self.shapes(call) if each.name in axes}
        values = [
            trees.map_leaves(resized, value, name) if name in holders else value
            for name, value in self._named(call)
        ]
        kwargs = dict(zip(call.kwargs, values[len(call.args) :], strict=True))
        return replace(call, args=tuple(values[: len(call.args)]), kwargs=kwargs)

    def stand_in(self, array: Any, shape: Shape) -> Any:
        return Spec(shape, array.dtype)

    def signature(self, call: Call) -> Hashable:
        call, usual, of_leaf = self.completed(call), self.array_type, self.describe
        if call.sizes is not None:
            return self._open_signature(call)
        positional = [
            of_leaf(value) if type(value) is usual else trees.fingerprint(value, of_leaf)
            for value in call.args
        ]
        if not call.kwargs:
            return tuple(positional)
        return *positional, trees.fingerprint(dict(call.kwargs), of_leaf), "by name"

    def _open_signature(self, call: Call) -> Hashable:
        def without_shape(leaf: Any) -> Any:
            described: Any = self.describe(leaf)
            return described[1:] if self.is_array(leaf) else described

        shapes = (call.shape_of(each.name, each.shape) for each in self.shapes(call))
        return trees.fingerprint((call.args, dict(call.kwargs)), without_shape), *shapes

    def arrays(self, call: Call) -> list[Any]:
        """In the order of the graph's inputs."""
        call = self.completed(call)
        arrays, usual = [], self.array_type
        for value in (*call.args, *call.kwargs.values()):
            if type(value) is usual:
                arrays.append(value)
            else:
                arrays += filter(self.is_array, trees.leaves(value))
        return arrays

    def capture(self, call: Call) -> "TracedCapture":
        call = self.completed(call)
        signature = self.signature(call)
        self._check_binding(call)
        names = frames.parameter_names(self.forward, len(call.args))
        with self._lock:
            trace = self.new_trace(call, sys._getframe())
            with closing(trace):
                recorder = Recorder(trace, self.function, call, names, self.is_array)
                recording = self._record(recorder)
                capture = self.new_capture(trace, recording, call, signature)
            capture.inputs(call)
        for message in recording.warnings:
            self.warnings.give(message)
        return capture

    def _record(self, recorder: Recorder) -> Recording:
        try:
            return recorder.record()
        except MemoryError as error:
            raise LimitError(
                f"{frames.place_of_error(error) or self.place}: Tracing this needs more memory "
                "than is free. Use smaller sizes."
            ) from None
        except Exception as error:
            if (explained := recorder.trace.explained(error, self.place)) is error:
                raise
            raise explained from None

    @property
    def forward(self) -> Callable[..., Any]:
        """The function whose parameters the arguments go to."""
        return self.function

    @property
    def place(self) -> str:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return self.name if code is None else frames.place(code.co_filename, code.co_firstlineno)

    def _check_binding(self, call: Call) -> None:
        try:
            inspect.signature(self.forward, follow_wrapped=False).bind(*call.args, **call.kwargs)
        except ValueError:
            pass  # Some built-in functions do not say what they take.
        except TypeError as error:
            raise OptionError(
                f"{self.place}: The arguments do not fit {self.name}: {error}. "
                f"Pass {self.example}, for each parameter."
            ) from None

    # What each framework says for itself

    @abstractmethod
    def is_array(self, value: object) -> bool: ...

    @abstractmethod
    def describe(self, leaf: Any) -> Hashable:
        """An array's shape and dtype, or a constant that is not a number. It refuses the rest."""

    @abstractmethod
    def new_trace(self, call: Call, outermost: FrameType) -> AnyTrace: ...

    @abstractmethod
    def new_capture(
        self, trace: AnyTrace, recording: Recording, call: Call, signature: Hashable
    ) -> "TracedCapture": ...
