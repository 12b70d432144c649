"""Runs a PyTorch function, module or exported program on tracers, and makes a Capture of it."""

import functools
import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import grad_mode
from torch.export import ExportedProgram

from fusescope.errors import FusescopeError, OptionError, ShapeError, UnsupportedError
from fusescope.frontends.base import Call, Spec
from fusescope.frontends.numpy.frames import parameter_names, place
from fusescope.frontends.torch.capture import TorchCapture, Weight, state_of, without_autocast
from fusescope.frontends.torch.escapes import Escapes
from fusescope.frontends.torch.places import is_users
from fusescope.frontends.torch.settings import plain_ops
from fusescope.frontends.torch.structure import fingerprint, leaves, map_tensors, tensors_in
from fusescope.frontends.torch.tensors import check_plain, meta_like
from fusescope.frontends.torch.trace import Trace, needed_for
from fusescope.frontends.torch.tracer import Tracer, unwrapped
from fusescope.ir.graph import Origin
from fusescope.ir.naming import name_nodes


class TorchSource:
    framework = "torch"

    def __init__(self, function: Callable[..., Any], examples: Call | None = None) -> None:
        """`examples` serve a call that has no arguments."""
        self.function = function
        self._examples = examples
        self._depends_on_strides = False
        while isinstance(function, functools.partial):
            function = function.func
        self._owner = getattr(function, "__self__", function)
        self.name: str = getattr(function, "__name__", type(function).__name__).strip("<>")

    def signature(self, call: Call) -> Hashable:
        call = self._completed(call)
        named = [(name, fingerprint(value)) for name, value in call.kwargs.items()]
        arguments = (*map(fingerprint, call.args),), *named
        if not self._depends_on_strides:
            return arguments
        tensors = tensors_in((call.args, dict(call.kwargs)))
        return arguments, *[(meta_like(x) if type(x) is Spec else x).stride() for x in tensors]

    def capture(self, call: Call) -> TorchCapture:
        call = self._completed(call)
        self.signature(call)
        self._check_binding(call)
        trace = Trace(self.name, self._device(call), sys._getframe())
        try:
            capture = self._record(trace, call)
        except Exception as error:
            raise self._explained(trace, error) from None
        self._depends_on_strides |= trace.depends_on_strides
        capture.inputs(call)
        return capture

    def _completed(self, call: Call) -> Call:
        return call if call.args or call.kwargs else self._examples or call

    @property
    def _forward(self) -> Callable[..., Any]:
        return self.function.forward if isinstance(self.function, nn.Module) else self.function

    def _device(self, call: Call) -> torch.device:
        tensors = [x for x in tensors_in((call.args, dict(call.kwargs))) if type(x) is not Spec]
        for tensor in tensors:
            check_plain(tensor)
        tensors += self._owner.parameters() if isinstance(self._owner, nn.Module) else []
        return next((x.device for x in tensors if x.is_cuda), torch.device("cpu"))

    def _check_binding(self, call: Call) -> None:
        try:
            inspect.signature(self._forward, follow_wrapped=False).bind(*call.args, **call.kwargs)
        except ValueError:
            pass  # Built-in functions do not say what they take.
        except TypeError as error:
            raise OptionError(
                f"The arguments do not fit {self.name}: {error}. Pass an example tensor, or a "
                "meta tensor, for each parameter."
            ) from None

    def _record(self, trace: Trace, call: Call) -> TorchCapture:
        tracers: list[Tracer] = []

        def stand_in(name: str, value: Tensor | Spec) -> Tracer:
            tracers.append(trace.input(name, meta_like(value)))
            tracers[-1].requires_grad = getattr(value, "requires_grad", False)
            return tracers[-1]

        trace.builder.origin = Origin("input")
        names = parameter_names(self._forward, len(call.args))
        args = [map_tensors(stand_in, v, name) for name, v in zip(names, call.args, strict=True)]
        kwargs = {name: map_tensors(stand_in, value, name) for name, value in call.kwargs.items()}
        arguments = map_tensors(_placeholder, (args, kwargs))
        views, before = [tracer.memory for tracer in tracers], leaves((args, kwargs))
        if isinstance(self._owner, nn.Module):
            trace.modules.meet(self._owner)

        with _tracing(trace):
            returned = self.function(*args, **kwargs)

        if list(map(id, leaves((args, kwargs)))) != list(map(id, before)):
            trace.refuse(
                "The function changes a list, dict or object that it was given, and a compiled "
                "program would not. Return the new value, or write into the tensor with copy_()."
            )
        if [tracer.memory for tracer in tracers] != views:
            trace.refuse("The function reshapes an argument in place. Use the op without the _.")
        return self._finish(trace, tracers, arguments, returned)

    def _finish(
        self, trace: Trace, tracers: Sequence[Tracer], arguments: Any, returned: Any
    ) -> TorchCapture:
        _check_returnable(returned)
        results = [unwrapped(tensor) for tensor in tensors_in(returned)]
        given = {id(tracer): position for position, tracer in enumerate(tracers)}
        new = {id(tensor): tensor for tensor in results if id(tensor) not in given}
        written = [k for k, tracer in enumerate(tracers) if tracer.memory.storage.writes]
        # A graph needs an output, even where the function only hands its arguments back.
        outputs = [*new.values(), *(tracers[k] for k in written)] or results[:1]
        if not outputs:
            trace.refuse(
                "The function returns no tensor and writes to no argument, so there is nothing to "
                "compile. Return its result."
            )
        slots = {key: k for k, key in enumerate(new)}
        slots |= {key: len(outputs) + position for key, position in given.items()}
        graph = trace.builder.finish([trace.read(tensor) for tensor in outputs])
        names = trace.modules.weight_names
        return TorchCapture(
            graph=name_nodes(needed_for(graph, graph.inputs), trace.places.labels),
            listings=trace.places.listings(),
            function=self.function,
            completed=self._completed,
            arguments=arguments,
            result=map_tensors(_placeholder, returned),
            sources=tuple(slots[id(tensor)] for tensor in results),
            written=tuple(written),
            weights=tuple(
                Weight(names.get(key, "captured"), tensor, state_of(tensor))
                for key, (tensor, _) in trace.weights.items()
            ),
            attributes=trace.modules.relied_on(trace.weights),
            device=trace.device,
            differentiates=trace.places.saw_backward,
        )

    def _explained(self, trace: Trace, error: Exception) -> Exception:
        """The error with the user's line. What the user's own code raised stays as it is."""
        if trace.missing:
            return _missing_ops(self.name, list(trace.missing.values()))
        frames = list(traceback.walk_tb(error.__traceback__))
        cause = trace.refusal or error
        if not isinstance(cause, FusescopeError):
            innermost, line = frames[-1]
            statement = place(innermost.f_code.co_filename, line)
            from_torch = isinstance(error, RuntimeError | IndexError) and "`raise " not in statement
            if is_users(innermost) and not from_torch:
                return error
            cause = ShapeError(f"PyTorch rejects this: {error}")
        frames += traceback.walk_tb(cause.__traceback__)
        users = [(frame.f_code.co_filename, line) for frame, line in frames if is_users(frame)]
        origin = trace.builder.origin
        if users and users[-1][0].startswith("<eval_with_key>") and origin.file and origin.line:
            users.append((origin.file, origin.line))  # the line that fx generated its code from
        module = getattr(origin, "module", "") if users or trace.refusal else ""
        where = (place(*users[-1]) if users else self.name) + (f" in {module}" if module else "")
        return type(cause)(f"{where}: {cause}")


@contextmanager
def _as_if_compiling() -> Iterator[None]:
    """Models skip their checks of values while `torch.compiler.is_compiling()`."""
    before, torch.compiler._is_compiling_flag = torch.compiler._is_compiling_flag, True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag = before


@contextmanager
def _tracing(trace: Trace) -> Iterator[None]:
    try:
        with (
            plain_ops(),
            without_autocast(trace.device),
            grad_mode.set_multithreading_enabled(False),  # the backward pass keeps our stack
            grad_mode._force_original_view_tracking(True),  # and repeats views, not strides
            _as_if_compiling(),
            Escapes(trace),
            trace,
        ):
            yield
    finally:
        trace.places.close()
        replaced = trace.modules.restore()
    if trace.refusal or trace.missing:
        raise trace.refusal or UnsupportedError()
    for tensor in replaced:
        if id(tensor) in trace.weights:
            trace.refuse(
                f"The model reads and then replaces `{trace.modules.weight_names[id(tensor)]}`, "
                "and a compiled program keeps no state. Take it as an argument and return it."
            )


def _placeholder(name: str, tensor: Tensor) -> Tensor:
    return meta_like(tensor).requires_grad_(tensor.requires_grad)


def _check_returnable(returned: Any) -> None:
    """Any other value could hide tracers, which would reach the caller in place of tensors."""
    plain = Tensor | int | float | str | torch.dtype | torch.device | type | None
    for leaf in leaves(returned):
        if not isinstance(leaf, plain):
            raise UnsupportedError(
                f"The function returns a value of type {type(leaf).__name__}. Return tensors, or "
                "containers of them. For vjp, call the function that it gives and return that."
            )


def _missing_ops(name: str, uses: Sequence[Origin]) -> UnsupportedError:
    first = {origin.op: origin for origin in reversed(uses)}
    lines = [
        f"  {op}: {count} use{'s' * (count > 1)}, first at {first[op] if first[op].file else name}"
        for op, count in Counter(origin.op for origin in uses).items()
    ]
    advice = "Take them out of the program, or add them with fs.register_op or fs.register_kernel."
    return UnsupportedError("\n".join([f"{name} uses ops that are not supported:", *lines, advice]))


def open_source(source: Any) -> TorchSource:
    if isinstance(source, ExportedProgram):
        args, kwargs = source.example_inputs or ((), {})
        opened = TorchSource(source.module(), Call(args, kwargs))
        opened.name = "exported"
        return opened
    if not callable(source):
        raise UnsupportedError(
            f"A {type(source).__name__} is not a program. Pass a function or a module first, "
            "then its example tensors, as in fs.compile(model, x)."
        )
    return TorchSource(source)
