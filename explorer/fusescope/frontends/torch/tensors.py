"""Tensors as NumPy or CuPy arrays and back, over the same memory."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from fusescope.errors import MissingToolError, UnsupportedError
from fusescope.frontends.base import Spec
from fusescope.frontends.tracing.capture import overlap
from fusescope.ir.dtypes import BFLOAT16, CTYPES, DType

TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in CTYPES}
_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        names = ", ".join(each.name for each in CTYPES)
        raise UnsupportedError(f"The dtype {dtype} is not supported. Use one of {names}.")
    return _DTYPES[dtype]


def check_plain(tensor: Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("Sparse and nested tensors are not supported. Use dense ones.")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise UnsupportedError(
            f"A {type(tensor).__name__} gives ops a meaning of its own. Use a plain tensor."
        )
    if not (tensor.is_cpu or tensor.is_cuda or tensor.is_meta):
        raise UnsupportedError(f"A tensor is on {tensor.device}. Move it to the CPU or to CUDA.")
    dtype_of(tensor.dtype)


def meta_like(value: Tensor | Spec) -> Tensor:
    """The same shape, dtype, strides and offset, with no data."""
    if isinstance(value, Spec):
        return torch.empty(value.shape, dtype=TORCH_DTYPES[value.dtype], device="meta")
    return meta_with(value.dtype, value.shape, value.stride(), int(value.storage_offset()))


def meta_with(
    dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int], offset: int
) -> Tensor:
    meta = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    if offset:
        storage = meta.new_empty(offset + meta.untyped_storage().nbytes() // meta.itemsize)
        meta = storage.as_strided(shape, strides, offset)
    return meta


def to_array(tensor: Tensor | Spec) -> Any:
    """A NumPy array, a CuPy array or, for a meta tensor, a Spec."""
    if isinstance(tensor, Spec):
        return tensor
    if tensor.is_meta:
        return Spec(tuple(tensor.shape), dtype_of(tensor.dtype))
    if tensor.requires_grad or tensor.is_neg():
        tensor = tensor.detach().resolve_neg()
    if tensor.dtype == torch.bfloat16:  # neither route carries it, so its bits travel
        return to_array(tensor.view(torch.int16)).view(BFLOAT16)
    return _cupy().from_dlpack(tensor) if tensor.is_cuda else tensor.numpy()


def to_tensor(array: Any) -> Tensor:
    if array.dtype == BFLOAT16:
        return to_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else from_dlpack(array)


def first_overlap(tensors: Sequence[Any], written: Collection[int]) -> tuple[int, int] | None:
    """The positions of a written tensor and of another that shares memory with it."""
    real = [(k, x) for k, x in enumerate(tensors) if isinstance(x, Tensor) and not x.is_meta]
    storages = [(k, x.untyped_storage()) for k, x in real]
    spans = sorted((each.data_ptr(), each.data_ptr() + each.nbytes(), k) for k, each in storages)
    still_open: list[tuple[int, int]] = []
    for start, end, k in spans:
        still_open = [(stop, other) for stop, other in still_open if stop > start]
        for _, other in still_open:
            pair = (other, k) if other in written else (k, other)
            if pair[0] in written and overlap(to_array(tensors[k]), to_array(tensors[other])):
                return pair
        still_open.append((end, k))
    return None


@contextmanager
def on_stream_of(device: int) -> Iterator[None]:
    """Makes PyTorch's current stream on a CUDA device CuPy's too."""
    cuda = _cupy().cuda
    with cuda.Device(device), cuda.Stream.from_external(torch.cuda.current_stream(device)):
        yield


def _cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise MissingToolError(
            "CUDA tensors need CuPy. Install fusescope[cuda13] or fusescope[cuda12]."
        ) from None
    return cupy
