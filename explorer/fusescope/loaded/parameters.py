"""Fits a launch's arguments to a kernel's parameters, or refuses them by name."""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from fusescope.errors import OptionError, ShapeError
from fusescope.frontends.base import is_cupy
from fusescope.frontends.numpy.rules.operands import number
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.calls import Scalar, SizeArgument
from fusescope.ir.dtypes import BOOL, FLOAT32, DType, describe, is_float
from fusescope.ir.sizes import Size, is_dynamic, same

Writes = Literal["never", "perhaps", "yes"]
NULL = np.dtype(np.uint64)


@dataclass(frozen=True)
class Parameter:
    """`dtype` is a number's own, or that of a pointer's elements; None takes any array.

    PTX does not say what a parameter is for. Its integers are "bits": they take either sign, and
    at 64 bits an array.
    """

    name: str
    declaration: str
    kind: Literal["pointer", "number", "bits", "struct"]
    dtype: DType | None
    writes: Writes = "perhaps"

    def __str__(self) -> str:
        return f"`{self.declaration}`"


@dataclass(frozen=True, eq=False)
class Passed:
    """An array, real or traced, for a pointer."""

    parameter: Parameter
    array: Any


Argument = Passed | Scalar | SizeArgument


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(value), torch.Tensor)


def is_array(value: object) -> bool:
    """A NumPy scalar is a number, unless it is traced."""
    return (
        type(value) is Tracer or isinstance(value, np.ndarray) or is_cupy(value) or is_tensor(value)
    )


def dtype_of(array: Any) -> DType:
    if is_tensor(array):
        from fusescope.frontends.torch import tensors

        return tensors.dtype_of(array.dtype)
    dtype: DType = array.dtype
    return dtype


def fitted(kernel: str, parameters: Sequence[Parameter], values: Sequence[Any]) -> list[Argument]:
    if len(values) != len(parameters):
        missing = parameters[len(values) :]
        detail = f" {', '.join(map(str, missing))} got none." if missing else ""
        raise ShapeError(
            f"{kernel}({', '.join(each.declaration for each in parameters)}) takes "
            f"{len(parameters)} arguments, not {len(values)}.{detail}"
        )
    return [fit(kernel, *pair) for pair in zip(parameters, values, strict=True)]


def fit(kernel: str, parameter: Parameter, value: Any) -> Argument:
    is_address = parameter.kind == "bits" and parameter.dtype == NULL
    try:
        if parameter.kind == "pointer" or (
            is_address and (value is None or is_array(as_size(value)))
        ):
            return _pointer(parameter, value)
        return (
            _struct(parameter, value) if parameter.kind == "struct" else _number(parameter, value)
        )
    except _Misfit as misfit:
        raise ShapeError(f"The parameter {parameter} of {kernel} {misfit}") from None


class _Misfit(Exception):
    """The end of a sentence about a parameter."""


def _described(value: Any) -> str:
    if is_array(value):
        return describe(tuple(value.shape), dtype_of(value))
    return repr(value) if isinstance(value, Real | None) else f"a {type(value).__name__}"


def _pointer(parameter: Parameter, value: Any) -> Passed | Scalar:
    if value is None:
        return Scalar(parameter.name, NULL, 0)
    if not is_array(value) or isinstance(value, np.ma.MaskedArray):
        raise _Misfit(f"takes an array, or None for a null pointer, not {_described(value)}.")
    given, wanted = dtype_of(value), parameter.dtype if parameter.kind == "pointer" else None
    if given.hasobject or not given.isnative:
        raise _Misfit(f"takes numbers in this machine's byte order, not an array of {given}.")
    if wanted is not None and not _holds(given, wanted):
        raise _Misfit(
            f"takes an array of {wanted.name}, not {_described(value)}. Make the array with that "
            "dtype, since a kernel reads its bytes as they are."
        )
    return pointer_to(parameter, value)


def pointer_to(parameter: Parameter, array: Any) -> Passed | Scalar:
    """An empty array has no address."""
    is_empty = any(same(as_size(size), 0) for size in array.shape)
    return Scalar(parameter.name, NULL, 0) if is_empty else Passed(parameter, array)


def _holds(given: DType, wanted: DType) -> bool:
    """PyTorch has few ops for unsigned integers, so either sign will do."""
    if given.names:
        return all(_holds(given[name].base, wanted) for name in given.names)
    if given.kind == "c":
        return wanted.kind == "f" and given.itemsize == 2 * wanted.itemsize
    integers = given.kind in "iub" and wanted.kind in "iub"
    return given == wanted or (integers and given.itemsize == wanted.itemsize)


def _struct(parameter: Parameter, value: Any) -> Scalar:
    assert parameter.dtype is not None
    size, is_real = parameter.dtype.itemsize, type(value) is not Tracer
    if is_real and isinstance(value, np.ndarray | np.generic) and value.nbytes == size:
        return Scalar(parameter.name, parameter.dtype, int.from_bytes(value.tobytes(), "little"))
    raise _Misfit(
        f"is a struct of {size} bytes. Pass a NumPy value of that size, such as a record of a "
        f"dtype made with align=True, not {_described(value)}."
    )


def as_size(value: Any) -> Any:
    """The formula for a NumPy scalar such as `np.int32(n)`, or PyTorch's SymInt."""
    if (torch := sys.modules.get("torch")) and type(value) in (torch.SymInt, torch.SymFloat):
        from fusescope.frontends.torch.symbolic import our_number

        return our_number(value)
    return number(value) if type(value) is Tracer and value.is_scalar else value


def as_number(value: Any) -> Any:
    """A Python number or a run-time size, or the value as it is if it is no number."""
    value = as_size(value)
    if type(value) is not Tracer and isinstance(value, np.generic | np.ndarray) and not value.shape:
        return value.item()
    return value


def _number(parameter: Parameter, given: Any) -> Scalar | SizeArgument:
    dtype, value = parameter.dtype, as_number(given)
    assert dtype is not None
    if type(value) is Tracer and value.is_scalar and value.dtype == dtype == FLOAT32:
        value = value if (formula := value.formula(unrounded=True)) is None else formula
    if is_array(value):
        raise _Misfit(
            f"takes a Python or NumPy number, not the array {_described(value)}. Only a pointer "
            "takes an array."
        )
    if not isinstance(value, Real):
        raise _Misfit(f"takes a number, not {_described(value)}.")
    if is_dynamic(value):
        return _size_argument(parameter, dtype, value)
    if is_float(dtype):
        with contextlib.suppress(OverflowError, FloatingPointError), np.errstate(over="raise"):
            return Scalar.of(parameter.name, float(value), dtype)
        raise _Misfit(f"is a {dtype.name}, and {value} is too large for that.")
    if not isinstance(value, Integral) and not float(value).is_integer():
        raise _Misfit(f"takes a whole number, not {value}.")
    bits, whole = 8 * dtype.itemsize, int(value)  # type: ignore[call-overload]
    least, most = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if parameter.kind == "bits":
        least = -(1 << bits - 1)
    if not least <= whole <= most:
        raise _Misfit(f"holds {least} to {most}, not {whole}.")
    return Scalar(parameter.name, dtype, whole % (1 << bits))


def _size_argument(parameter: Parameter, dtype: DType, value: Any) -> SizeArgument:
    """That it fits an integer parameter is a guard."""
    if not is_float(dtype):
        if type(value) is not Size:
            raise _Misfit(f"takes a whole number, not `{value}`. Divide sizes with //.")
        least, most = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if value < least or (dtype.itemsize < 8 and value > most):
            raise _Misfit(f"holds {least} to {most}, and `{value}` is {value.example}.")
    return SizeArgument(parameter.name, dtype, value)


def refuse_keywords(kernel: str, keywords: Sequence[str]) -> None:
    if keywords:
        raise OptionError(f"{kernel} takes its arguments in order, and not {keywords[0]} by name.")
