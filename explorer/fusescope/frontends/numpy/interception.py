"""Brings to the trace the calls that NumPy's protocols do not: np.zeros(n), np.array([a, b]).

A function that is refused for a real array runs again with substitutes for NumPy's functions.
NumPy's module gives them only to the user's code in the tracing thread. A name that was bound
earlier, as by `from numpy import zeros`, holds a substitute for the length of the run.
"""

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from types import FrameType, FunctionType, ModuleType
from typing import Any

from fusescope.frontends.numpy import known, libraries
from fusescope.frontends.numpy.known import intercepting_trace
from fusescope.frontends.numpy.substitutes import (
    Reach,
    attribute_substitute,
    substituted,
    trace_of_caller,
)
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.frontends.tracing import holders
from fusescope.frontends.tracing.aliases import View
from fusescope.frontends.tracing.bytecode import attribute_loads
from fusescope.frontends.tracing.holders import Holder, Substitute, original_of
from fusescope.frontends.tracing.python_functions import taking_sizes
from fusescope.frontends.tracing.surroundings import LONGEST_OPENED, Surroundings

_MODULES = ("numpy", "numpy.linalg", "scipy.special", "math")


class _Module(ModuleType):
    """The class of NumPy's modules while any thread intercepts. Their contents stay as they are."""

    def __getattribute__(self, name: str) -> Any:
        # Not super(): another thread may have given the module its own class back by now.
        value = ModuleType.__getattribute__(self, name)
        trace: Any = intercepting_trace()
        if trace is None:
            return value
        if not _wants_substitute(frame := sys._getframe(1), name) or not trace_of_caller():
            return value
        is_called = attribute_loads(frame.f_code)[frame.f_lasti].is_called
        return attribute_substitute(value, is_called, trace.substitutes_all_functions)


def _wants_substitute(frame: FrameType, name: str) -> bool:
    """Compiled code needs real arrays, and would crash on others. It has no frame of its own, so
    this one's instruction must be what asks. An installed package may call such code, too."""
    load = attribute_loads(frame.f_code).get(frame.f_lasti)
    if load is None or load.name != name:
        return False
    if libraries.is_written_by_user(frame):
        return True
    return libraries.is_third_party(frame) and libraries.has_traced_variable(frame)


def _replace(holder: Holder, change: Callable[[Any], Any]) -> bool:
    now = holder.read()
    new = {key: changed for key, value in now.items() if (changed := change(value)) is not value}
    if new:
        holder.restore(now | new, new)
    return bool(new)


def _holders(surroundings: Surroundings) -> Iterator[Holder]:
    yield from (place.holder for place in surroundings.places if len(place.saved) <= LONGEST_OPENED)
    for value in surroundings.found.values():
        if type(value) is FunctionType and not libraries.is_installed(value.__code__):
            yield holders.of_defaults(value)
            yield holders.of_dict(value.__kwdefaults__ or {})


class _Placed:
    """The substitutes that are in place. They stay until no thread intercepts."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._runs = 0
        self._holders: list[Holder] = []
        self._substitutes: dict[int, Any] = {}  # one for each original, by its id

    @contextmanager
    def during(self, surroundings: Surroundings, change: Callable[[Any], Any]) -> Iterator[None]:
        def once(value: Any) -> Any:
            if id(value) not in self._substitutes and (made := change(value)) is not value:
                self._substitutes[id(value)] = made
            return self._substitutes.get(id(value), value)

        try:
            with self._lock:
                self._runs += 1
                _set_class(ModuleType, _Module)
                for holder in _holders(surroundings):
                    if _replace(holder, once):
                        self._holders.append(holder)
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if not self._runs:
                    _set_class(_Module, ModuleType)
                    while self._holders:
                        _replace(self._holders.pop(), self._taken_back)
                    self._substitutes.clear()

    def _taken_back(self, value: Any) -> Any:
        original = original_of(value)
        return original if self._substitutes.get(id(original)) is value else value


def _set_class(old: type, new: type) -> None:
    for module in map(sys.modules.get, _MODULES):
        if type(module) is old:
            module.__class__ = new


_PLACED = _Placed()


class InterceptingTrace(Trace):
    def __init__(
        self, reach: Reach, name: str, rules: Mapping[Any, Rule], outermost: FrameType
    ) -> None:
        super().__init__(name, rules, outermost)
        self._reach = reach
        self._untraced = View(self.builder.constant(0))

    @property
    def is_intercepting(self) -> bool:
        return self._is_running and not self._inside_rule

    @functools.cached_property
    def substitutes_all_functions(self) -> bool:
        """`reduce is np.mean` would be false if only one side had a substitute."""
        return not any(each.tests_identity for each in self.surroundings.uses)

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        change = functools.partial(
            substituted, reach=self._reach, all_functions=self.substitutes_all_functions
        )
        for_sizes = taking_sizes(self.surroundings) if self.has_sizes else nullcontext()
        with for_sizes, _PLACED.during(self.surroundings, change):
            named = {name: change(value) for name, value in kwargs.items()}
            return change(function)(*map(change, args), **named)

    def view_of(self, value: object) -> View | None:
        """These count as stand-ins, so that they too are taken out of the user's objects."""
        if known.forwards(value) or issubclass(type(value), Substitute):
            return super().view_of(known.plain(value)) or self._untraced
        return super().view_of(value)
