"""An array that the function made without its arguments, and that may come to depend on them.

While its values are known, NumPy computes them, and Python may branch on them. When a traced value
is written into its memory, the array and each of its views become tracers.
"""

import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, cast

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.numpy.tracer import BINARY_OPERATORS, Owner, Tracer, instruction_of
from fusescope.frontends.tracing.trace import running_trace
from fusescope.ir.sizes import is_dynamic

_NOT_ITS_OWN = (
    "A traced value cannot be written into an array that the function captured, or that is "
    "read-only. Write into its .copy(), or pass it as an argument."
)
_HELD_ELSEWHERE = (
    "A traced value cannot be written into this array, because another object holds its memory "
    "and would not see the write. Write into its .copy()."
)
_OTHER_OPERATORS = "eq ne lt le gt ge neg pos abs invert setitem contains index"
_WRITE_TO_FIRST = frozenset(
    {"setitem", "at", "fill", "copyto", "put_along_axis", "fill_diagonal"}
    | {f"i{name}" for name in BINARY_OPERATORS.split()}
)
_VIEW_EACH = frozenset({"atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "asarray"})


class Intercepting(Owner, Protocol):
    """What a known array needs of the running trace."""

    captured: dict[int, Any]

    @property
    def is_intercepting(self) -> bool: ...


def intercepting_trace() -> Intercepting | None:
    """This thread's, while the user's own code runs."""
    trace = running_trace()
    return cast(Intercepting, trace) if getattr(trace, "is_intercepting", False) else None


@dataclass(eq=False)
class _Memory:
    """`trace` made it, and is None if it was there before. `arrays` are in order of age."""

    trace: Intercepting | None
    arrays: list["weakref.ref[KnownArray]"] = field(default_factory=list)


class Forwarding:
    """Hands each operation to `call`, which does it on `held`."""

    __slots__ = ()
    held: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"A NumPy array has no attribute {name!r}.")
        if callable(attribute := getattr(self.held, name)):
            return lambda *args, **options: call(_method(name), (self, *args), options)
        return call(getattr, (self, name), {}) if isinstance(attribute, np.ndarray) else attribute

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return call(getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if not any(map(forwards, leaves((args, options)))):  # it is inside a deque, say
            return function._implementation(*args, **options)
        # The user's calls come by way of substitutes. A library's need a real result.
        traced = holds_traced((args, options))
        return call(function, args, options) if traced else function(*plain(args), **plain(options))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.held.__array__(dtype, copy=copy)

    def __iter__(self) -> Iterator[Any]:
        return map(partial(operator.getitem, self), range(len(self.held)))

    def __copy__(self, memo: object = None) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self.held).__reduce_ex__(protocol)


class KnownArray(Forwarding):
    """`held` is the real array, or the tracer that has replaced it. This is not a real array
    itself, so that compiled code cannot read values that are out of date."""

    __slots__ = ("__weakref__", "_memory", "_remake", "held")

    def __init__(self, array: Any, memory: _Memory, remake: Callable[[], Any] | None) -> None:
        self.held, self._memory, self._remake = array, memory, remake
        if memory.trace is not None:
            memory.arrays.append(weakref.ref(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def shape(self) -> Any:
        return self.held.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise UnsupportedError("The .shape of this array cannot be assigned. Use .reshape(...).")

    def __getitem__(self, key: Any) -> Any:
        """A traced scalar picks a view, through which `sums[label] += x` writes."""
        trace = intercepting_trace()
        scalars = [x for x in leaves(key) if type(x) is Tracer and x.is_scalar]
        if self.is_made_by(trace) and 0 < len(scalars) < self.held.ndim:
            self.start_tracing(trace)
        return call(_method("__getitem__"), (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        """NumPy's shuffle takes this for a list, and would swap rows that are views."""
        is_own_row = type(value) is KnownArray and value._memory is self._memory
        if is_own_row and not instruction_of(sys._getframe(1)).startswith("STORE"):
            raise UnsupportedError("These rows cannot be shuffled in place. Use permutation().")
        if key is self:  # `alive[alive] = ...` selects by the values that are known so far
            key = self.copy()
        call(operator.setitem, (self, key, value), {})

    def is_made_by(self, trace: object) -> bool:
        return trace is not None and self._memory.trace is trace

    def start_tracing(self, trace: Any) -> None:
        """Replaces each array of this memory by a tracer. A view is made again from its base."""
        if isinstance(self.held, Tracer):
            return
        if not self.is_made_by(trace) or not self.held.flags.writeable:
            trace.refuse(_NOT_ITS_OWN)
        owner = weakref.ref(owner_of(self.held))
        for array in [
            each for reference in self._memory.arrays if (each := reference()) is not None
        ]:
            remake = array._remake or partial(trace.apply, np.array, array.held)
            array.held = remake()
        del remake
        trace.captured.pop(id(owner()), None)
        if owner() is not None:
            trace.refuse(_HELD_ELSEWHERE)


def owner_of(array: Any) -> Any:
    """The array at the end of a chain of views."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def leaves(value: Any) -> list[Any]:
    if type(value) in (tuple, list):
        return [leaf for item in value for leaf in leaves(item)]
    return leaves(list(value.values())) if type(value) is dict else [value]


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_mapped(change, item) for item in value])
    if type(value) is dict:
        return {key: _mapped(change, item) for key, item in value.items()}
    return change(value)


def plain(value: Any) -> Any:
    """With the real array or the tracer in the place of each that forwards to one."""
    return _mapped(_held, value)


def _held(value: Any) -> Any:
    return value.held if forwards(value) else value


def forwards(value: Any) -> bool:
    return issubclass(type(value), Forwarding)


def is_traced(value: Any) -> bool:
    return issubclass(type(_held(value)), Tracer)


def holds_traced(value: Any) -> bool:
    """Or a run-time size, which NumPy cannot compute with either."""
    return any(is_traced(x) or _is_sized(x) for x in leaves(value))


def _is_sized(leaf: Any) -> bool:
    if type(leaf) is not slice:
        return is_dynamic(leaf)
    bounds = leaf.start, leaf.stop, leaf.step
    return any(is_dynamic(x) or (type(x) is Tracer and x.formula() is not None) for x in bounds)


def prepare_targets(
    trace: Any, function: Any, args: Sequence[Any], options: Mapping[str, Any]
) -> None:
    """Before a call that has a traced operand: what it writes to or views must be traced too."""
    name = function.__name__
    first = [x for x in args if type(x) is not np.ufunc][:1] if name in _WRITE_TO_FIRST else []
    last = args[function.nin :] if type(function) is np.ufunc else []
    for target in leaves([first, last, options.get("out"), options.get("dst")]):
        if type(target) is KnownArray:
            target.start_tracing(trace)
        elif forwards(target):
            trace.refuse(_NOT_ITS_OWN)
    for viewed in args if name in _VIEW_EACH else ():
        if type(viewed) is KnownArray and viewed.is_made_by(trace):
            viewed.start_tracing(trace)


def call(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Calls it on the real arrays or the tracers. The real arrays that it returns are known."""
    trace = intercepting_trace()
    if trace is not None and holds_traced((args, options)):
        prepare_targets(trace, function, args, options)
        return function(*plain(args), **plain(options))
    given = _mapped(_with_fixed_bounds, (args, options))  # a list among them may change later

    def compute() -> Any:
        return function(*plain(given[0]), **plain(given[1]))

    return _known(trace, compute(), compute, leaves(given))


def _with_fixed_bounds(value: Any) -> Any:
    """A slice's bound may be an array of rank 0, which can change before the view is made again."""
    if type(value) is not slice:
        return value
    bounds = plain((value.start, value.stop, value.step))
    return slice(*(bound[()] if type(bound) is np.ndarray else bound for bound in bounds))


def _known(
    trace: Intercepting | None, result: Any, compute: Callable[[], Any], operands: list[Any]
) -> Any:
    if type(result) in (tuple, list) and result and type(result[0]) is np.ndarray:
        return type(result)(
            _known(trace, item, partial(lambda k: compute()[k], k), operands)
            for k, item in enumerate(result)
        )
    if type(result) is not np.ndarray:
        return result
    for operand in operands:
        if forwards(operand) and operand.held is result:
            return operand
    if trace is None or result.dtype.kind in "OSUMm" or result.dtype.names:
        return result
    owner = owner_of(result)
    for operand in operands:
        if type(operand) is KnownArray and owner_of(operand.held) is owner:
            return KnownArray(result, operand._memory, compute)
    is_new = type(owner) is np.ndarray and all(
        owner_of(x) is not owner for x in plain(operands) if isinstance(x, np.ndarray)
    )
    return KnownArray(result, _Memory(trace if is_new else None), None)


def _as_tracer(array: Any, operands: Any) -> Any:
    """A real array's own methods would ask a traced operand for its values."""
    if isinstance(array, Tracer) or not holds_traced(operands):
        return array
    owners = (x.owner for x in leaves(operands) if isinstance(x, Tracer))
    return next(owners, cast(Owner, running_trace())).apply(np.asarray, array)


def _method(name: str) -> Callable[..., Any]:
    def method(array: Any, *args: Any, **options: Any) -> Any:
        return getattr(_as_tracer(array, (args, options)), name)(*args, **options)

    method.__name__ = name
    return method


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: call(function, operands, {})


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: call(function, (other, self), {})


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self.held, *args)


_SPECIAL: dict[str, Any] = {
    **{name: _operator(getattr(operator, name)) for name in _OTHER_OPERATORS.split()},
    **{name: _operator(getattr(operator, f"__{name}__")) for name in BINARY_OPERATORS.split()},
    **{
        f"i{name}": _operator(getattr(operator, f"__i{name}__"))
        for name in BINARY_OPERATORS.split()
    },
    **{
        f"r{name}": _reflected(getattr(operator, f"__{name}__"))
        for name in BINARY_OPERATORS.split()
    },
    **{f.__name__: _conversion(f) for f in (len, bool, int, float, complex, str, repr, format)},
    "divmod": _operator(divmod),
    "getitem": _operator(_method("__getitem__")),
    "hash": None,
}
for _name, _function in _SPECIAL.items():
    setattr(Forwarding, f"__{_name}__", _function)
