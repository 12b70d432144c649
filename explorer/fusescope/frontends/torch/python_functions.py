"""`len` and `math.sqrt` for run-time sizes. Python's own insist on a real int or float.

While a trace runs, the globals of the user's functions hold these. They differ only for sizes.
"""

import builtins
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch

from fusescope.frontends.torch.tracer import Tracer, unwrapped
from fusescope.frontends.tracing.bytecode import uses_of
from fusescope.frontends.tracing.holders import ABSENT, Substitute
from fusescope.frontends.tracing.surroundings import INSTALLED, Surroundings


class _Function(Substitute):
    def __init__(self, original: Any, function: Callable[[Any], Any]) -> None:
        self.original, self._function = original, function

    def __call__(self, value: Any) -> Any:
        return self._function(value)


def _length(x: Any) -> Any:
    is_traced = isinstance(x, torch.Tensor) and type(unwrapped(x)) is Tracer
    return x.shape[0] if is_traced and x.ndim else len(x)


def _square_root(x: Any) -> Any:
    return x**0.5 if isinstance(x, torch.SymInt | torch.SymFloat) else math.sqrt(x)


class _Math(Substitute):
    original, sqrt = math, _Function(math.sqrt, _square_root)

    def __getattr__(self, name: str) -> Any:
        return getattr(math, name)


_SUBSTITUTES = {id(x.original): x for x in (_Function(len, _length), _Math(), _Math.sqrt)}


def _is_users(value: Any) -> bool:
    if type(value) is not FunctionType or value.__globals__ is globals():
        return False
    return not INSTALLED.search(value.__code__.co_filename)


@contextmanager
def taking_sizes(surroundings: Surroundings) -> Iterator[None]:
    replaced = []
    try:
        for function in filter(_is_users, surroundings.found.values()):
            scope = function.__globals__
            for name in uses_of(function.__code__).globals:
                if new := _SUBSTITUTES.get(id(scope.get(name, vars(builtins).get(name)))):
                    replaced.append((scope, name, scope.get(name, ABSENT)))
                    scope[name] = new
        yield
    finally:
        for scope, name, old in replaced:
            scope[name] = old
            if old is ABSENT:
                del scope[name]
