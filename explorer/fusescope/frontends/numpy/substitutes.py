"""What takes the place of NumPy's functions, and of the values that hold them.

Outside a trace that intercepts, and so in any other thread, a substitute only calls its original.
"""

import enum
import functools
import math
import sys
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from fusescope.frontends.numpy import captured, known
from fusescope.frontends.numpy.known import KnownArray, intercepting_trace
from fusescope.frontends.numpy.rules import special
from fusescope.frontends.tracing import python_functions
from fusescope.frontends.tracing.holders import Substitute, original_of
from fusescope.frontends.tracing.surroundings import LONGEST_OPENED, LRU_CACHE


class Reach(enum.IntEnum):
    """What has substitutes. A trace uses the least that lets the function through."""

    NOTHING = 0
    FUNCTIONS = 1
    CAPTURED_ARRAYS = 2


_CONSTRUCTORS: tuple[Any, ...] = (
    *(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.take),
    *(np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.tri),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like),
    *(np.arange, np.linspace, np.logspace, np.indices),
)
_UNINITIALISED = (np.empty, np.empty_like, np.ndarray)
_TAKE_SEQUENCES = frozenset(
    {np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.select}
    | {np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.histogram}
)
_TAKE_ANYTHING = _TAKE_SEQUENCES | {*_CONSTRUCTORS, np.prod, np.result_type, np.meshgrid}
_KINDS = (np.ufunc, type(np.sum), BuiltinFunctionType, FunctionType)


class _Function(Substitute):
    __slots__ = ("original",)

    def __init__(self, original: Any) -> None:
        self.original = original

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.original)

    def __call__(self, *args: Any, **options: Any) -> Any:
        return _call(self.original, args, options)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.original, name)
        return _Function(value) if name in ("reduce", "outer", "accumulate") else value

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        binds = instance is not None and hasattr(self.original, "__get__")
        return MethodType(self, instance) if binds else self

    def __eq__(self, other: object) -> bool:
        return bool(self.original == original_of(other))

    def __hash__(self) -> int:
        return hash(self.original)

    def __repr__(self) -> str:
        return repr(self.original)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return original_of, (self.original,)


class _ArrayType(type, Substitute):
    """After `from numpy import ndarray`, the name serves isinstance and annotations too."""

    original = np.ndarray

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if cls.__base__ is np.ndarray:
            return _call(np.ndarray, args, options)
        return super().__call__(*args, **options)  # a class that the user derived from it

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, np.ndarray)

    def __eq__(cls, other: object) -> bool:
        return original_of(other) is np.ndarray

    def __hash__(cls) -> int:
        return hash(np.ndarray)


class _Joiner(Substitute):
    """np.r_ or np.c_."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, key: Any) -> Any:
        trace = trace_of_caller()
        if trace and known.holds_traced(key):
            return trace.apply(type(self.original), key if type(key) is tuple else (key,))
        return known.call(self.original.__getitem__, (key,), {}) if trace else self.original[key]


@functools.cache
def _tuple_type(kind: Any) -> Any:
    return type(kind.__name__, (kind, Substitute), {})


class _Partial(functools.partial[Any], Substitute):
    pass


_ONE_EACH: dict[int, Any] = {
    id(np.ndarray): _ArrayType("ndarray", (np.ndarray,), {}),
    id(np.r_): _Joiner(np.r_),
    id(np.c_): _Joiner(np.c_),
    **{id(each.original): each for each in python_functions.FUNCTIONS},
}
"""By the original's id, so that `init is np.zeros` holds between two substitutes."""


def trace_of_caller() -> Any:
    """None in a module that is being imported, whose arrays outlive the trace."""
    trace: Any = intercepting_trace()
    frame: FrameType | None = sys._getframe()
    while trace and frame and frame is not trace.outermost:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return None
        frame = frame.f_back
    return trace


def _call(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if (trace := trace_of_caller()) is None:
        return function(*known.plain(args), **known.plain(options))
    if "like" in options:  # NumPy hands it over by itself
        return known.call(function, args, options)
    if not known.holds_traced((args, options)):
        result = known.call(function, args, options)
        if function in _UNINITIALISED and type(result) is KnownArray and result.base is None:
            blank = result.held  # two traces must agree on what it holds
            result.held = np.zeros(blank.shape, blank.dtype, "F" if np.isfortran(blank) else "C")
        return result
    if function not in _TAKE_SEQUENCES:
        args = tuple(trace.apply(np.array, x) if _is_list_of_traced(x) else x for x in args)
    if _is_scalar_type(function):
        return trace.apply(np.array, *args, dtype=function)[()]
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return known.call(function, args, options)
    function = special.BY_NAME[function.__name__] if _is_scipys(function) else function
    if function in trace.rules or function in _CONSTRUCTORS:
        has_tracer = any(map(known.is_traced, known.leaves((args, options))))
        if args and not has_tracer and function not in _TAKE_ANYTHING:  # it is here for a size
            args = trace.apply(np.asarray, args[0]), *args[1:]
        return trace.apply(function, *args, **options)
    return known.call(function, args, options)


def _is_list_of_traced(value: Any) -> bool:
    return type(value) in (list, tuple) and any(map(known.is_traced, known.leaves(value)))


def _is_scalar_type(value: Any) -> bool:
    return type(value) is type and issubclass(value, np.number | np.bool_)


def _is_scipys(function: Any) -> bool:
    members = vars(sys.modules.get("scipy.special", sys))
    return any(members.get(name) is function for name in special.BY_NAME)


def _function_substitute(value: Any, all_functions: bool) -> Any:
    """Without `all_functions`, only for those that cannot trace at all otherwise."""
    if isinstance(value, Substitute):
        return value
    if type(value) not in _KINDS:
        return _ONE_EACH.get(id(value), value)
    is_public = any(
        vars(module).get(value.__name__) is value for module in (np, np.linalg)
    ) and type(value) in (np.ufunc, type(np.sum))
    if value in _CONSTRUCTORS or _is_scipys(value) or (all_functions and is_public):
        return _ONE_EACH.setdefault(id(value), _Function(value))
    return _ONE_EACH[id(value)] if value in (len, math.sqrt, math.pow) else value


def substituted(value: Any, reach: Reach, all_functions: bool) -> Any:
    """The value itself, if neither it nor anything in it has a substitute."""
    inner = functools.partial(substituted, reach=reach, all_functions=all_functions)
    made: Any
    if type(value) is np.ndarray:
        is_wanted = reach == Reach.CAPTURED_ARRAYS and not value.dtype.hasobject
        return captured.substitute_for(value) if is_wanted else value
    if type(value) is LRU_CACHE:
        return _Function(value) if reach == Reach.CAPTURED_ARRAYS else value
    if _is_plain_tuple(value) and len(value) <= LONGEST_OPENED:
        parts = tuple(map(inner, value))
    elif type(value) is functools.partial:
        parts = inner(value.func), inner(value.args), *map(inner, value.keywords.values())
    else:
        return _function_substitute(value, all_functions)
    if not any(isinstance(part, Substitute) for part in parts):
        return value
    if type(value) is functools.partial:
        made = _Partial(parts[0], *parts[1], **dict(zip(value.keywords, parts[2:], strict=True)))
    else:
        made = tuple.__new__(_tuple_type(value.__class__), parts)
    made.original = value
    return made


def _is_plain_tuple(value: Any) -> bool:
    kind = type(value)
    return kind is tuple or (kind.__bases__ == (tuple,) and hasattr(kind, "_fields"))


def attribute_substitute(value: Any, is_called: bool, all_functions: bool) -> Any:
    """For a member of NumPy's module. Where it is not called, a type must be itself."""
    if value is np.ndarray or _is_scalar_type(value):
        return _Function(value) if is_called else value
    return _function_substitute(value, is_called or all_functions)
