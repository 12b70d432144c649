"""Moves arrays between NumPy and CuPy, bfloat16 ones included."""

from typing import Any

import numpy as np

from fusescope.frontends.base import is_cupy
from fusescope.ir.dtypes import Array, DType

BYTE = np.dtype(np.uint8)


def to_numpy(array: Any) -> Array:
    return np.asarray(bits_of(array).get().view(array.dtype) if is_cupy(array) else array)


def to_cupy(array: Any) -> Any:
    import cupy

    return array if is_cupy(array) else cupy.asarray(bits_of(array)).view(array.dtype)


def is_bfloat16(dtype: DType) -> bool:
    """The only dtype of a plan that is not NumPy's own. Naming it would import ml_dtypes."""
    return dtype.kind == "V"


def bits_of(array: Any) -> Any:
    """Before NumPy 2.1.2, CuPy can view memory as bfloat16 but neither allocate nor copy it."""
    return array.view(np.uint16) if is_bfloat16(array.dtype) else array
