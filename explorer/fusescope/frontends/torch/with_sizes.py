"""PyTorch's functions that would read the value of a run-time size, written in its other ones.

One that gives NotImplemented leaves these operands to the function itself.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fusescope.frontends.torch.private import tree_leaves
from fusescope.frontends.torch.symbolic import SYMBOLIC


def tensor(data: Any, dtype: Any = None, device: Any = None, **others: Any) -> Any:
    """Of sizes, or of lists of them."""
    leaves = tree_leaves([*data] if type(data) is torch.Size else data)
    if not any(isinstance(x, SYMBOLIC) for x in leaves) or any(map(torch.is_tensor, leaves)):
        return NotImplemented
    if dtype is None and any(isinstance(x, float | torch.SymFloat) for x in leaves):
        dtype = torch.get_default_dtype()
    elif dtype is None:
        are_truths = all(isinstance(x, bool | torch.SymBool) for x in leaves)
        dtype = torch.bool if are_truths else torch.int64

    def made(x: Any) -> Tensor:
        if isinstance(x, list | tuple):
            return torch.stack([*map(made, x)])
        return torch.full((), x, dtype=dtype, device=device)

    return made(data).requires_grad_(others.get("requires_grad", False))


def new_tensor(like: Tensor, data: Any, dtype: Any = None, device: Any = None, **rest: Any) -> Any:
    return tensor(data, dtype or like.dtype, device or like.device, **rest)


def max_pool1d(*args: Any, return_indices: bool = False, **kwargs: Any) -> Any:
    both = functional.max_pool1d_with_indices(*args, **kwargs)
    return both if return_indices else both[0]


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None, **out: Any) -> Any:
    if out or indices.dtype != torch.int64:
        return NotImplemented
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    x, indices = input.movedim(dim, -1), indices.movedim(dim, -1)
    x, indices = (a.expand(*_batch(x, indices), -1) for a in (x, indices))
    return x.gather(-1, indices % x.shape[-1]).movedim(-1, dim)


def _batch(a: Tensor, b: Tensor) -> Any:
    return torch.broadcast_shapes(a.shape[:-1], b.shape[:-1])  # type: ignore[no-untyped-call]


WITH_SIZES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((torch.tensor, torch.as_tensor, torch.asarray), tensor),
    **dict.fromkeys((torch.take_along_dim, Tensor.take_along_dim), take_along_dim),
    Tensor.new_tensor: new_tensor,
    functional.max_pool1d: max_pool1d,
}
