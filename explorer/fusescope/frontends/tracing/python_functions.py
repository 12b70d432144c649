"""`len`, `isinstance`, `math.sqrt` and `math.pow` for run-time sizes. Python's need real numbers.

While a trace runs, the globals of the user's functions hold these. They differ only for sizes.
"""

import builtins
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from fusescope.frontends.tracing.bytecode import uses_of
from fusescope.frontends.tracing.frames import ARRAY_PACKAGES
from fusescope.frontends.tracing.holders import ABSENT, Substitute
from fusescope.frontends.tracing.surroundings import INSTALLED, Surroundings
from fusescope.ir.sizes import Real, Size


class _Function(Substitute):
    def __init__(self, original: Any, function: Callable[..., Any]) -> None:
        self.original, self._function = original, function

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)


def _number_like(x: Any) -> Any:
    """A number of the type that `x` stands in for, or None if it is no stand-in."""
    numbers: dict[type, Any] = {Size: 1, Real: 1.0}
    if torch := sys.modules.get("torch"):
        numbers |= {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}
    return numbers.get(type(x))


def _length(x: Any) -> Any:
    tensor = getattr(sys.modules.get("torch"), "Tensor", np.ndarray)
    shape = x.shape if isinstance(x, np.ndarray | tensor) else ()
    return shape[0] if shape and _number_like(shape[0]) else len(x)


def _is_instance(x: Any, kind: Any) -> bool:
    return isinstance(x, kind) or isinstance(_number_like(x) or x, kind)


def _square_root(x: Any) -> Any:
    if not _number_like(x):
        return math.sqrt(x)
    if _is_instance(x, int) and x < 0:
        raise ValueError("math domain error")
    return x**0.5


def _power(x: Any, y: Any) -> Any:
    return (x * 1.0) ** y if _number_like(x) or _number_like(y) else math.pow(x, y)


class _Math(Substitute):
    original, sqrt, pow = math, _Function(math.sqrt, _square_root), _Function(math.pow, _power)

    def __getattr__(self, name: str) -> Any:
        return getattr(math, name)


FUNCTIONS = _Function(len, _length), _Math.sqrt, _Math.pow
_SUBSTITUTES = {
    id(x.original): x for x in (*FUNCTIONS, _Function(isinstance, _is_instance), _Math())
}


def _is_users(value: Any) -> bool:
    if type(value) is not FunctionType:
        return False
    module = str(value.__globals__.get("__name__"))
    if module.partition(".")[0] in ARRAY_PACKAGES:
        return module.startswith("fusescope.examples")
    return not INSTALLED.search(value.__code__.co_filename)


class _Placed:
    """Functions in two threads may share their globals, so these stay until neither traces."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs = 0
        self._replaced: list[tuple[dict[str, Any], str, Any, Any]] = []

    @contextmanager
    def during(self, surroundings: Surroundings) -> Iterator[None]:
        try:
            with self._lock:
                self._runs += 1
                for function in filter(_is_users, surroundings.found.values()):
                    self._place(function)
            yield
        finally:
            with self._lock:
                self._runs -= 1
                while self._replaced and not self._runs:
                    scope, name, old, new = self._replaced.pop()
                    if scope.get(name) is new and old is ABSENT:
                        del scope[name]
                    elif scope.get(name) is new:
                        scope[name] = old

    def _place(self, function: FunctionType) -> None:
        scope = function.__globals__
        for name in uses_of(function.__code__).globals:
            if new := _SUBSTITUTES.get(id(scope.get(name, vars(builtins).get(name)))):
                self._replaced.append((scope, name, scope.get(name, ABSENT), new))
                scope[name] = new


taking_sizes = _Placed().during
