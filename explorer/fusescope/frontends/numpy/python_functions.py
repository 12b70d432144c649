"""`len` and `math.sqrt` for run-time sizes. Python's own insist on a real int or float."""

import math
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from fusescope.frontends.numpy import known, libraries
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.frontends.tracing.bytecode import uses_of
from fusescope.frontends.tracing.holders import Substitute
from fusescope.frontends.tracing.surroundings import Surroundings
from fusescope.ir.sizes import Size, is_dynamic


class _OfSizes(Substitute):
    """`formula` answers None for arguments that are the original's business."""

    def __init__(self, original: Any, formula: Callable[..., Any]) -> None:
        self.original, self._formula = original, formula

    def __call__(self, *args: Any) -> Any:
        found = self._formula(*args)
        return self.original(*args) if found is None else found


def _length(value: Any) -> int | None:
    array = value.held if known.forwards(value) else value
    return array.shape[0] if type(array) is Tracer and array.shape else None


def _square_root(x: Any) -> float | None:
    if type(x) is Size and x < 0:
        raise ValueError("math domain error")
    return x**0.5 if is_dynamic(x) else None


LEN = _OfSizes(len, _length)
SUBSTITUTES = [
    LEN,
    _OfSizes(math.sqrt, _square_root),
    _OfSizes(math.pow, lambda a, b: (a * 1.0) ** b if is_dynamic(a, b) else None),
]


def scopes_that_call_len(surroundings: Surroundings) -> Iterator[dict[str, Any]]:
    """The globals of the user's functions, where a `len` would come before the built-in one."""
    for value in surroundings.found.values():
        if type(value) is not FunctionType or not libraries.is_users_function(value):
            continue
        if "len" in uses_of(value.__code__).globals and "len" not in value.__globals__:
            yield value.__globals__
