"""The refusals and the warning. Each message names the cause, the place and what to do."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CALLED_THROUGH = frozenset({"fusescope", "functools", "contextlib", "torch"})
_from_the_command = ContextVar("from the command", default=False)


class FusescopeError(Exception):
    """Something that fusescope cannot do, or cannot do correctly."""


class UnsupportedError(FusescopeError):
    """The program uses something that has no place in the graph."""


class SizeNeededError(UnsupportedError):
    """Something asks for the value of a size that is given only at run time."""


class ShapeError(FusescopeError, ValueError):
    """Shapes, axes or dtypes do not fit together."""


class OptionError(FusescopeError, ValueError):
    """An option or argument has a value that cannot be used."""


class LimitError(FusescopeError):
    """The input is past a stated limit."""


class IndexRangeError(FusescopeError, IndexError):
    """An index lies outside its axis."""


class AutogradError(FusescopeError, RuntimeError):
    """A backward pass cannot give the right gradient."""


class MissingToolError(FusescopeError):
    """A compiler or an optional package is not installed."""


class KernelError(FusescopeError):
    """A kernel failed to compile, crashed or hung."""


class FusescopeWarning(UserWarning):
    """A result is right, but means less than it seems to."""


def advice(python: str, command: str) -> str:
    """What to do, in the terms of whoever asked: a Python call, or a flag of the command."""
    return command if _from_the_command.get() else python


@contextmanager
def advising_flags() -> Iterator[None]:
    token = _from_the_command.set(True)
    try:
        yield
    finally:
        _from_the_command.reset(token)


def warn(message: str) -> None:
    """Warns at the line that called fusescope. Python shows a message once for each such line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _CALLED_THROUGH:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FusescopeWarning, stacklevel=level)
