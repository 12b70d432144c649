"""The stand-in for an array. It has a shape and a dtype, and hands every operation to its trace."""

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fusescope.frontends.numpy.memory import Placed
from fusescope.ir.dtypes import DType, Shape, describe
from fusescope.ir.sizes import is_dynamic

_UNKNOWN = "an array's values, which are not known while tracing."
_BRANCH = (
    f"This branch depends on {_UNKNOWN} Use np.where(condition, a, b); for `and`, `or` and `not` "
    "use &, | and ~; for max() and min() use np.maximum and np.minimum."
)
_NUMBER = (
    f"A Python number needs {_UNKNOWN} Keep the value as an array: x.astype(np.float64) for "
    "float(x), np.sqrt(x) for math.sqrt(x). Sizes and slice bounds must be Python integers."
)
_CONVERSION = (
    f"A real NumPy array needs {_UNKNOWN} Use the functions in docs/numpy.md, and write "
    "np.asarray(table).dot(x) for a method of a real array."
)
_LOOKUP = (
    f"Indexing a list or a real array needs {_UNKNOWN} Write np.asarray(table)[ids], or pass the "
    "table as an argument."
)
REAL_TARGET = (
    "A traced value cannot be written into a real NumPy array. Write into a copy made with "
    "np.array(a), pass the array as an argument, or write `total = total + x` for `total += x`."
)
_BY_INSTRUCTION = {
    "BINARY_SUBSCR": _LOOKUP,
    "STORE_SUBSCR": REAL_TARGET,
    "STORE_SLICE": REAL_TARGET,
}

_METHODS = (
    "all any argmax argmin argsort cumprod cumsum diagonal dot max mean min nonzero prod ravel "
    "repeat round searchsorted squeeze std sum swapaxes take trace var"
)
BINARY_OPERATORS = "add sub mul matmul truediv floordiv mod pow lshift rshift and xor or"


class Owner(Protocol):
    """What a tracer needs of its trace."""

    met_real_array: bool

    def apply(self, function: Any, /, *args: Any, **options: Any) -> Any: ...

    def refuse(self, message: str) -> NoReturn: ...

    def formula_of(self, tracer: "Tracer", unrounded: bool) -> Any: ...


class Tracer(NDArrayOperatorsMixin):
    """`is_scalar` marks what NumPy would hold as a scalar, which cannot be written to."""

    __slots__ = ("is_scalar", "memory", "owner", "placed", "selected_by")

    def __init__(self, owner: Owner, placed: Placed, is_scalar: bool = False) -> None:
        self.owner = owner
        self.placed, self.memory = placed, placed.view
        self.is_scalar = is_scalar
        self.selected_by: object = None  # the array and the basic index that gave this view

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes isinstance(x, np.ndarray) take the branch that it takes on real arrays."""
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def shape(self) -> Shape:
        return self.memory.node.shape

    @property
    def dtype(self) -> DType:
        return self.memory.node.dtype

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: self.memory.node.size)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.memory.node.nbytes)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(lambda self: self)
    device = "cpu"

    def formula(self, unrounded: bool = False) -> Any:
        """Its value, if it is a scalar that follows from run-time sizes alone. Otherwise None.

        A formula has double precision, so a float32 has one only for whoever rounds it again.
        """
        return self.owner.formula_of(self, unrounded)

    def __repr__(self) -> str:
        return f"traced {describe(self.shape, self.dtype)}"

    def __format__(self, specification: str) -> str:
        return repr(self)

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self.owner.apply(getattr(np.ufunc, method), ufunc, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self.owner.apply(function, *args, **options)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np

    # Python's protocols

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A value of rank 0 has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tracer"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.owner.apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.owner.apply(operator.setitem, self, key, value)

    def __pow__(self, exponent: Any) -> Any:
        return self._power(exponent)

    def __ipow__(self, exponent: Any) -> Any:
        return self._power(exponent, out=self)

    def _power(self, exponent: Any, **options: Any) -> Any:
        """As an array does, calls another ufunc for some exponents."""
        if not self.is_scalar and type(exponent) in (int, float):
            if exponent == 2 and type(exponent) is int:
                return np.square(self, **options)
            if exponent == 0.5 and self.dtype.kind == "f":
                return np.sqrt(self, **options)
        return np.power(self, exponent, **options)

    def __round__(self, decimals: int | None = None) -> Any:
        return self._refuse(_NUMBER) if decimals is None else np.round(self, decimals)

    def __copy__(self, memo: object = None) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    # The methods that are not simply NumPy's function of the same name

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        return self.owner.apply(np.ndarray.astype, self, dtype, *args, **options)

    def copy(self, order: str = "C") -> Any:
        return self.owner.apply(np.ndarray.copy, self, order)

    def flatten(self, order: str = "C") -> Any:
        return self.owner.apply(np.ndarray.flatten, self, order)

    def reshape(self, shape: Any, *sizes: int, **options: Any) -> Any:
        return self.owner.apply(np.reshape, self, (shape, *sizes) if sizes else shape, **options)

    def transpose(self, axes: Any = None, *more: int) -> Any:
        return self.owner.apply(np.transpose, self, (axes, *more) if more else axes)

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Any:
        return self.owner.apply(np.clip, self, min, max, **options)

    def view(self, *args: Any, **options: Any) -> Any:
        return self.owner.apply(np.ndarray.view, self, *args, **options)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, axis, *args, **options)

    def conj(self) -> "Tracer":
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"A NumPy array has no attribute {name!r}.")
        self.owner.refuse(f"The array attribute .{name} is not supported. See docs/numpy.md.")

    # What needs the values

    def __bool__(self) -> bool:
        return self.owner.refuse(_BRANCH) if (value := self.formula()) is None else bool(value)

    def __contains__(self, value: object) -> bool:
        self.owner.refuse(_BRANCH)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._refuse(_CONVERSION)

    def item(self, *position: int) -> NoReturn:
        self._refuse(_NUMBER)

    __float__ = __int__ = __index__ = __complex__ = __trunc__ = tolist = item

    def _refuse(self, message: str) -> NoReturn:
        """`table[ids]` and `real[:] = x` both ask for values. The bytecode tells them apart."""
        self.owner.met_real_array = True
        if is_dynamic(value := self.formula()):
            value.needed()
        self.owner.refuse(_BY_INSTRUCTION.get(instruction_of(sys._getframe(2)), message))


def instruction_of(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **options: self.owner.apply(function, self, *args, **options)


def _in_place(update: Callable[[Tracer, Any], Any]) -> Callable[[Tracer, Any], Any]:
    """A scalar cannot change, so Python is told to compute `s + x` for `s += x`."""
    return lambda self, other: NotImplemented if self.is_scalar else update(self, other)


for _name in _METHODS.split():
    setattr(Tracer, _name, _method(getattr(np, _name)))
for _name in BINARY_OPERATORS.split():
    setattr(Tracer, f"__i{_name}__", _in_place(getattr(Tracer, f"__i{_name}__")))
