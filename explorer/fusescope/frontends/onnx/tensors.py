"""ONNX's element types and tensors, as dtypes and arrays."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fusescope.errors import UnsupportedError
from fusescope.ir.dtypes import CTYPES, Array, DType
from fusescope.ir.sizes import is_dynamic

DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in CTYPES}
_TYPE_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(
            f"The element type {_TYPE_NAMES.get(code, code)} is not supported. Convert the model "
            f"to one of {', '.join(dtype.name for dtype in CTYPES)}."
        )
    return DTYPES[code]


def type_of(shape: tuple[int, ...], dtype: DType) -> onnx.TypeProto:
    sizes = [str(size) if is_dynamic(size) else size for size in shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), sizes)


def array_of(tensor: TensorProto, model_path: Path | None = None) -> Array:
    """`model_path` is the file that external data lies beside."""
    dtype = dtype_of(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        if tensor.data_location == TensorProto.EXTERNAL:
            return _external(tensor, dtype, model_path)
        return numpy_helper.to_array(tensor)
    except (ValueError, OSError) as error:
        raise UnsupportedError(
            f"The data of {tensor.name!r} cannot be read: {error}. Copy the model again, with any "
            "data files beside it."
        ) from None


def _external(tensor: TensorProto, dtype: DType, model_path: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model_path is None:
        raise UnsupportedError(
            f"The data of {tensor.name!r} lies in {location!r}, and a ModelProto has no folder to "
            "look in. Pass the model's path."
        )
    path = _inside_folder(location, model_path)
    count, offset = math.prod(tensor.dims), int(entries.get("offset", 0))
    size = count * dtype.itemsize
    if not path.is_file():
        raise ValueError(f"there is no file {location!r}")
    if int(entries.get("length", size)) != size or not 0 <= offset <= path.stat().st_size - size:
        raise ValueError(f"{location!r} does not hold its {size:,} bytes at offset {offset:,}")
    return np.fromfile(path, dtype, count, offset=offset).reshape(tuple(tensor.dims))


def _inside_folder(location: str, model_path: Path) -> Path:
    """Download caches link a model and its data into one store, so that counts as its folder."""
    relative = Path(location)
    if not relative.anchor and ".." not in relative.parts:
        path = (model_path.parent / relative).resolve()
        beside = path.parent == model_path.resolve().parent
        if beside or path.is_relative_to(model_path.parent.resolve()):
            return path
    raise UnsupportedError(
        f"The external data {location!r} lies outside the model's folder, and is not read. Save "
        "the model with its data beside it."
    )
