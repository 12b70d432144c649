"""The dtypes that a graph can hold, and how CUDA spells each.

ml_dtypes takes most of a second to import, so that waits until something asks for bfloat16.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Literal, TypeAlias

import numpy as np

from fusescope.errors import UnsupportedError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Kind: TypeAlias = Literal["bool", "signed", "unsigned", "float"]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


@dataclass(frozen=True)
class CType:
    """Halves are stored in 16 bits and held in float registers."""

    kind: Kind
    memory: str
    register: str


_BY_NAME = {
    "bool": CType("bool", "bool", "bool"),
    "int8": CType("signed", "signed char", "signed char"),
    "int16": CType("signed", "short", "short"),
    "int32": CType("signed", "int", "int"),
    "int64": CType("signed", "long long", "long long"),
    "uint8": CType("unsigned", "unsigned char", "unsigned char"),
    "uint16": CType("unsigned", "unsigned short", "unsigned short"),
    "uint32": CType("unsigned", "unsigned", "unsigned"),
    "uint64": CType("unsigned", "unsigned long long", "unsigned long long"),
    "float16": CType("float", "__half", "float"),
    "bfloat16": CType("float", "__nv_bfloat16", "float"),
    "float32": CType("float", "float", "float"),
    "float64": CType("float", "double", "double"),
}


@cache
def name_of(dtype: DType) -> str:
    """NumPy works a dtype's name out anew each time, which is slow."""
    return dtype.name


class _CTypes(Mapping[DType, CType]):
    def __getitem__(self, dtype: DType) -> CType:
        return _BY_NAME[name_of(dtype)]

    def __iter__(self) -> Iterator[DType]:
        return map(as_dtype, _BY_NAME)

    def __len__(self) -> int:
        return len(_BY_NAME)


CTYPES = _CTypes()


def as_dtype(value: Any) -> DType:
    """The supported, native-order dtype that `value` names."""
    if isinstance(value, str) and value == "bfloat16":
        value = import_module("ml_dtypes").bfloat16
    try:
        dtype = np.dtype(value)
    except TypeError:
        dtype = None
    name = repr(value) if dtype is None else name_of(dtype)
    if name not in _BY_NAME:
        raise UnsupportedError(
            f"The dtype {name} is not supported. Use one of {', '.join(_BY_NAME)}."
        )
    return np.dtype(name)


def __getattr__(name: str) -> DType:
    if name != "BFLOAT16":
        raise AttributeError(name)
    return as_dtype("bfloat16")


def kind_of(dtype: DType) -> Kind:
    return CTYPES[dtype].kind


def is_float(dtype: DType) -> bool:
    return CTYPES[dtype].kind == "float"


def is_integer(dtype: DType) -> bool:
    return CTYPES[dtype].kind in ("signed", "unsigned")


def is_half(dtype: DType) -> bool:
    return name_of(dtype) in ("float16", "bfloat16")


def accumulator_of(dtype: DType) -> DType:
    """The dtype in which values of `dtype` are computed and summed."""
    return FLOAT32 if is_half(dtype) else dtype


def describe(shape: Shape, dtype: DType) -> str:
    """`float32[4096, 1024]`"""
    return f"{dtype.name}[{', '.join(map(str, shape))}]"
