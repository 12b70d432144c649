"""Runs a NumPy function on tracers, and turns what it did into a Capture."""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fusescope.errors import FusescopeError, OptionError, ShapeError, UnsupportedError
from fusescope.frontends.base import Call
from fusescope.frontends.numpy import frames, layout
from fusescope.frontends.numpy.arguments import children, fingerprint, is_array, map_leaves
from fusescope.frontends.numpy.capture import Argument, NumpyCapture, Output
from fusescope.frontends.numpy.memory import Storage, View
from fusescope.frontends.numpy.rules import RULES
from fusescope.frontends.numpy.trace import Trace
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.graph import SOURCES, VIEWS, Graph, Node, Origin
from fusescope.ir.naming import name_nodes

_NUMPY_ERRORS = (TypeError, ValueError, IndexError, OverflowError, AttributeError)


class NumpySource:
    framework = "numpy"

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        while isinstance(function, functools.partial):
            function = function.func
        self.name: str = getattr(function, "__name__", type(function).__name__).strip("<>")

    def signature(self, call: Call) -> Hashable:
        positional = tuple(map(fingerprint, call.args))
        if not call.kwargs:
            return positional
        return positional, *[(name, fingerprint(value)) for name, value in call.kwargs.items()]

    def capture(self, call: Call) -> NumpyCapture:
        self.signature(call)
        self._check_binding(call)
        trace = Trace(self.name, RULES, sys._getframe())
        try:
            capture = self._record(trace, call)
        except Exception as error:
            # An error that replaced a refusal, as some of NumPy's do, would hide the cause.
            cause = error if isinstance(error, FusescopeError) else trace.refusal or error
            if not isinstance(cause, FusescopeError):
                if frames.raised_by_user(cause) or not isinstance(cause, _NUMPY_ERRORS):
                    raise
                kind = UnsupportedError if isinstance(cause, AttributeError) else ShapeError
                cause = kind(str(cause))
            place = frames.place_of_error(error) or frames.place_of_error(cause) or self._place()
            raise type(cause)(f"{place}: {cause}") from None
        finally:
            trace.close()
        capture.inputs(call)
        return capture

    def _place(self) -> str:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return self.name if code is None else frames.place(code.co_filename, code.co_firstlineno)

    def _check_binding(self, call: Call) -> None:
        try:
            inspect.signature(self.function, follow_wrapped=False).bind(*call.args, **call.kwargs)
        except ValueError:
            pass  # Some built-in functions do not say what they take.
        except TypeError as error:
            raise OptionError(
                f"{self._place()}: The arguments do not fit {self.name}: {error}. Pass an example "
                "array, or fs.spec(shape, dtype), for each parameter."
            ) from None

    def _record(self, trace: Trace, call: Call) -> NumpyCapture:
        tracers: list[Tracer] = []

        def stand_in(name: str, value: Any) -> Any:
            if not is_array(value):
                return value
            node = trace.builder.input(name, value.shape, value.dtype)
            placed = layout.contiguous(node.shape, layout.contiguous_argument(len(tracers)))
            tracers.append(Tracer(trace, View(node, placed, Storage())))
            return tracers[-1]

        trace.builder.origin = Origin("input")
        names = frames.parameter_names(self.function, len(call.args))
        args = [map_leaves(stand_in, v, name) for name, v in zip(names, call.args, strict=True)]
        kwargs = {name: map_leaves(stand_in, value, name) for name, value in call.kwargs.items()}
        template = map_leaves(_marked(tracers), (args, kwargs))
        before = _contents((args, kwargs))

        returned = self.function(*args, **kwargs)

        if trace.refusal is not None:
            raise trace.refusal
        if [id(item) for item in _contents((args, kwargs))] != [id(item) for item in before]:
            raise UnsupportedError(
                "The function changes a list, dict or dataclass that it was given, and a compiled "
                "program would not. Return the new value, or write into the array: item[...] = new."
            )
        return self._finish(trace, tracers, template, returned)

    def _finish(
        self, trace: Trace, tracers: Sequence[Tracer], template: Any, returned: Any
    ) -> NumpyCapture:
        trace.close()
        mark = _marked(tracers)
        slots: dict[int, Output] = {}
        outputs: list[Node] = []

        def slot(name: str, value: Any) -> Any:
            if type(value) is not Tracer and not isinstance(value, np.ndarray):
                _check_returnable(value)
                return value
            if isinstance(argument := mark(name, value), Argument):
                return argument
            if id(value) not in slots:
                slots[id(value)] = Output(len(outputs), getattr(value, "is_scalar", False))
                outputs.append(trace.node(value))
            return slots[id(value)]

        result = map_leaves(slot, returned)
        written = [k for k, tracer in enumerate(tracers) if _was_written(tracer)]
        # A graph needs an output, even where the function only hands its arguments back.
        unchanged = [] if outputs or written else _arguments_in(result)
        outputs += [trace.node(tracers[k]) for k in written + unchanged]
        if not outputs:
            raise UnsupportedError(
                "The function returns no array and writes to no argument, so there is nothing to "
                "compile. Return its result."
            )
        graph = _without_unused_views(trace.builder.finish(outputs))
        return NumpyCapture(
            graph=name_nodes(graph, trace.variables.labels),
            listings=frames.listings(trace.codes.values()),
            function=self.function,
            arguments=template,
            result=result,
            written=tuple(written),
            unchanged=tuple(unchanged),
            contiguous=tuple(
                k for k in range(len(tracers)) if trace.assumes & layout.contiguous_argument(k)
            ),
            captured=tuple(array for array, _, _ in trace.captured.values()) if written else (),
            place=self._place(),
        )


def _marked(tracers: Sequence[Tracer]) -> Callable[[str, Any], Any]:
    positions = {id(tracer): Argument(position) for position, tracer in enumerate(tracers)}
    return lambda name, value: positions.get(id(value), value)


def _was_written(argument: Tracer) -> bool:
    """In another layout, a write to a reshaped copy would have reached the argument."""
    storage = argument.memory.storage
    argument.owner.assumes |= storage.doubts & ~layout.UNKNOWN
    return bool(storage.writes or storage.doubts & layout.UNKNOWN)


def _arguments_in(result: Any) -> list[int]:
    return sorted({item.position for item in _contents([result]) if type(item) is Argument})


def _contents(container: Any) -> list[Any]:
    """Everything inside, at any depth."""
    found = [container]
    for value in found:
        found += [item for _, item in children(value) or ()]
    return found[1:]


def _check_returnable(value: Any) -> None:
    """Any other object could hide tracers, which would reach the caller in place of arrays."""
    if value is not None and not isinstance(value, int | float | str | np.generic | np.dtype):
        raise UnsupportedError(
            f"The function returns a value of type {type(value).__name__}. Return arrays, or "
            "tuples, lists, dicts and dataclasses of them."
        )


def _without_unused_views(graph: Graph) -> Graph:
    """Drops the views that were only written through. The user's own dead code stays."""
    used = {*graph.outputs, *graph.inputs, *graph.cuts}
    for node in reversed(graph.nodes):
        if node.name in used or not (node.op in VIEWS or node.op in SOURCES):
            used.update((node.name, *node.inputs))
    return replace(graph, nodes=tuple(node for node in graph.nodes if node.name in used))


def open_source(function: Callable[..., Any]) -> NumpySource:
    return NumpySource(function)
