"""Ops that find, count or place elements by their values."""

import math
from typing import Any

import torch
from torch import Tensor

from fusescope.frontends.torch.decompositions.table import decomposes
from fusescope.frontends.torch.symbolic import ours
from fusescope.ir.sizes import is_dynamic, typical


@decomposes("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A source that is too short gives an index out of range."""
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    from_one = torch.cat([source.new_zeros(1), source.flatten()])
    return torch.where(mask, from_one[mask.flatten().cumsum(0)].view(x.shape), x)


@decomposes("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if not index.numel():
        return x
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view(x.shape)


@decomposes("index_reduce")
def index_reduce(
    x: Tensor, axis: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    shape = [1] * source.ndim
    if shape:
        shape[axis] = index.numel()
    index = index.long().view(shape).expand_as(source)
    return x.scatter_reduce(axis, index, source, reduce, include_self=include_self)


@decomposes("nonzero_static")
def nonzero_static(x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    found = x.flatten() != 0
    wanted = torch.arange(1, size + 1, device=x.device)
    places = torch.searchsorted(found.cumsum(0), wanted)
    index = places.new_empty(size, x.ndim)
    for axis, extent in enumerate(x.shape):
        index[:, axis] = places // max(1, math.prod(x.shape[axis + 1 :])) % max(1, extent)
    return torch.where(places[:, None] < x.numel(), index, fill_value)


@decomposes("isin")
def isin(x: Any, options: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    """It compares every pair. PyTorch sorts where there are more than a few options."""
    if isinstance(x, Tensor) and isinstance(options, Tensor):
        found = (x[..., None] == options.flatten()).any(-1)
        return ~found if invert else found
    return NotImplemented


@decomposes("searchsorted")
def searchsorted(
    table: Tensor,
    x: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """PyTorch's own bisection, so that NaN and a table that is out of order give its answers."""
    dtype = torch.result_type(table, x)
    x = x if isinstance(x, Tensor) else table.new_full((), x, dtype=dtype)
    table = (table if sorter is None else table.gather(-1, sorter)).to(dtype)
    values, length = (x.flatten() if table.ndim == 1 else x).to(dtype), table.shape[-1]
    start = torch.zeros_like(values, dtype=torch.int64)
    end = start + length
    for _ in range(_bits(ours(length))):
        middle = (start + end) >> 1
        probe = table.gather(-1, middle.clamp(max=length - 1))
        stays = probe > values if right or side == "right" else probe >= values
        start, end = torch.where(stays, start, middle + 1), torch.where(stays, middle, end)
    return end.view(x.shape)


def _bits(length: int) -> int:
    """A longer table than the example's gets a guard. Further steps change nothing."""
    bits = typical(length).bit_length()
    return max(bits + 2, 16) if is_dynamic(length) and 0 < length < 2 ** max(bits + 2, 16) else bits


@decomposes("bucketize")
def bucketize(x: Any, boundaries: Tensor, out_int32: bool = False, right: bool = False) -> Any:
    """Of a number or a 0-d tensor, whose value PyTorch's decomposition would read, or with a
    number of boundaries that is given at run time."""
    if getattr(x, "ndim", 0) and not is_dynamic(ours(boundaries.numel())):
        return NotImplemented
    return searchsorted(boundaries, x, right=right)


@decomposes("histc")
def histc(x: Tensor, bins: int = 100, start: float = 0, end: float = 0) -> Any:
    if x.dtype not in (torch.float32, torch.float64):  # the bins of a half have rounded edges
        return NotImplemented
    x = x.flatten()
    low, high = (
        x.aminmax() if start == end and x.numel() else (x.new_full((), start), x.new_full((), end))
    )
    margin = (low == high).to(x.dtype)
    low, high = low - margin, high + margin
    inside = (x >= low) & (x <= high)
    places = torch.where(inside, (x - low) * bins / (high - low), 0).long().clamp(0, bins - 1)
    return places.new_zeros(bins).index_add(0, places, inside.long())
