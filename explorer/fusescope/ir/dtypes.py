"""The dtypes that a graph can hold, and how CUDA spells each."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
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
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


@dataclass(frozen=True)
class CType:
    """Halves are stored in 16 bits and held in float registers."""

    kind: Kind
    memory: str
    register: str


CTYPES: dict[DType, CType] = {
    BOOL: CType("bool", "bool", "bool"),
    np.dtype(np.int8): CType("signed", "signed char", "signed char"),
    np.dtype(np.int16): CType("signed", "short", "short"),
    INT32: CType("signed", "int", "int"),
    INT64: CType("signed", "long long", "long long"),
    np.dtype(np.uint8): CType("unsigned", "unsigned char", "unsigned char"),
    np.dtype(np.uint16): CType("unsigned", "unsigned short", "unsigned short"),
    np.dtype(np.uint32): CType("unsigned", "unsigned", "unsigned"),
    np.dtype(np.uint64): CType("unsigned", "unsigned long long", "unsigned long long"),
    FLOAT16: CType("float", "__half", "float"),
    BFLOAT16: CType("float", "__nv_bfloat16", "float"),
    FLOAT32: CType("float", "float", "float"),
    FLOAT64: CType("float", "double", "double"),
}
_BY_NAME = {dtype.name: dtype for dtype in CTYPES}


def as_dtype(value: Any) -> DType:
    """The supported, native-order dtype that `value` names."""
    try:
        name = np.dtype(value).name
    except TypeError:
        name = repr(value)
    if name not in _BY_NAME:
        raise UnsupportedError(
            f"The dtype {name} is not supported. Use one of {', '.join(_BY_NAME)}."
        )
    return _BY_NAME[name]


def kind_of(dtype: DType) -> Kind:
    return CTYPES[dtype].kind


def is_float(dtype: DType) -> bool:
    return CTYPES[dtype].kind == "float"


def is_integer(dtype: DType) -> bool:
    return CTYPES[dtype].kind in ("signed", "unsigned")


def is_half(dtype: DType) -> bool:
    return dtype in (FLOAT16, BFLOAT16)


def accumulator_of(dtype: DType) -> DType:
    """The dtype in which values of `dtype` are computed and summed."""
    return FLOAT32 if is_half(dtype) else dtype


def describe(shape: Shape, dtype: DType) -> str:
    """`float32[4096, 1024]`"""
    return f"{dtype.name}[{', '.join(map(str, shape))}]"
