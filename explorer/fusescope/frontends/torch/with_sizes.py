"""PyTorch's functions that would read the value of a run-time size, written in its other ones.

One that gives NotImplemented leaves these operands to the function itself.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fusescope.frontends.torch.private import tree_leaves
from fusescope.frontends.torch.strides import dense
from fusescope.frontends.torch.symbolic import SYMBOLIC, ours
from fusescope.frontends.torch.tracer import unwrapped
from fusescope.ir.sizes import is_dynamic, same


def _is_symbolic(value: object) -> bool:
    return isinstance(value, SYMBOLIC)


def tensor(data: Any, dtype: Any = None, device: Any = None, **others: Any) -> Any:
    """Of sizes, or of lists of them."""
    leaves = tree_leaves([*data] if type(data) is torch.Size else data)
    if not any(map(_is_symbolic, leaves)) or any(map(torch.is_tensor, leaves)):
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


def _narrowed(x: Tensor, key: Any) -> tuple[Tensor, Any] | None:
    """An index that is a size becomes 0, in a slice of one element."""
    key = key if type(key) is tuple else (key,)
    if torch.SymInt not in map(type, key):
        return None
    slices: list[Any] = []
    for each in key:
        if type(each) is torch.SymInt:
            slices.append(slice(each, each + 1 if each >= 0 or each < -1 else None))
        elif isinstance(each, Tensor) and each.dtype in (torch.bool, torch.uint8):
            slices += [slice(None)] * each.ndim
        elif each is not None and type(each) is not bool:
            slices.append(each if each is Ellipsis else slice(None))
    return x[tuple(slices)], tuple(0 if type(each) is torch.SymInt else each for each in key)


def get_item(x: Tensor, key: Any) -> Any:
    return found[0][found[1]] if (found := _narrowed(x, key)) else NotImplemented


def set_item(x: Tensor, key: Any, value: Any) -> Any:
    value = x.new_full((), value) if _is_symbolic(value) else value
    x, key = _narrowed(x, key) or (x, key)
    x[key] = value


def is_contiguous(x: Tensor, memory_format: Any = torch.contiguous_format) -> Any:
    """The program's own question gets the true answer, which may be another for small sizes."""
    answer = x.is_contiguous(memory_format=memory_format)
    if answer or not is_dynamic(*(shape := ours(tuple(x.shape))), *(steps := ours(x.stride()))):
        return answer
    is_plain = memory_format == torch.contiguous_format
    if not is_plain and x.ndim != (4 if memory_format == torch.channels_last else 5):
        return False
    wanted = dense(shape, range(x.ndim) if is_plain else [0, *range(2, x.ndim), 1])
    axes = zip(shape, steps, wanted, strict=True)
    return (is_plain and 0 in shape) or all(same(a, b) or n == 1 or a == b for n, a, b in axes)


def linspace(start: Any, end: Any, steps: Any, dtype: Any = None, **placement: Any) -> Any:
    if not _is_symbolic(steps) or "out" in placement:
        return NotImplemented
    wants_gradient = placement.pop("requires_grad", False)
    places = torch.arange(steps, dtype=torch.float64, **placement)
    step = (end - start) / places.new_full((), steps - 1).clamp(min=1)
    from_end = end - (steps - 1 - places) * step
    values = torch.where(places * 2 < steps, start + places * step, from_end)
    return values.to(dtype or torch.get_default_dtype()).requires_grad_(wants_gradient)


def attention(query: Tensor, *args: Any, scale: Any = None, **kwargs: Any) -> Any:
    if not _is_symbolic(scale):
        return NotImplemented
    kwargs["scale"] = 1.0
    return functional.scaled_dot_product_attention(query * scale, *args, **kwargs)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """Under a transform of `torch.func`."""
    if bias is None or input.ndim < 3 or unwrapped(input) is input:
        return NotImplemented
    return functional.linear(input, weight) + bias


def one_hot(tensor: Tensor, num_classes: Any = -1) -> Any:
    if not _is_symbolic(num_classes):
        return NotImplemented
    return tensor.new_zeros(*tensor.shape, num_classes).scatter(-1, tensor[..., None], 1)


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
    Tensor.__getitem__: get_item,
    Tensor.__setitem__: set_item,
    Tensor.is_contiguous: is_contiguous,
    torch.linspace: linspace,
    functional.scaled_dot_product_attention: attention,
    Tensor.new_tensor: new_tensor,
    functional.linear: linear,
    functional.one_hot: one_hot,
    functional.max_pool1d: max_pool1d,
}
