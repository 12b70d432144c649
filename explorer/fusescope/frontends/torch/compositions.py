"""Ops that are written in PyTorch's other ops before anything else looks at them: those that work
in place, have no shapes without data, or need a rule for some operands only.

One that gives NotImplemented leaves these operands to the op's rule.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fusescope.frontends.torch import private
from fusescope.frontends.torch.foreach import for_each
from fusescope.frontends.torch.private import OpOverload
from fusescope.frontends.torch.rnn_cells import CELLS
from fusescope.frontends.torch.rules import name_of
from fusescope.frontends.torch.symbolic import ours

aten = torch.ops.aten


def normal_(x: Tensor, mean: float = 0, std: float = 1, generator: None = None) -> Tensor:
    """`normal` would take `x` for the mean."""
    return x.copy_(aten.normal_functional(x, mean, std))


def bernoulli_(x: Tensor, p: Tensor | float = 0.5, generator: None = None) -> Tensor:
    """Without `p`, `bernoulli` would take `x` for the probabilities."""
    return x.copy_((aten.bernoulli.Tensor if isinstance(p, Tensor) else aten.bernoulli.p)(x, p))


def randperm(count: int, dtype: torch.dtype = torch.int64, device: Any = None, **_: Any) -> Tensor:
    return torch.rand(count, dtype=torch.float64, device=device).argsort().to(dtype)


def batch_norm(x: Tensor, scale: Any, shift: Any, mean: Any, *others: Any) -> Any:
    """An empty batch leaves the running statistics alone, so it must have a trace of its own."""
    if isinstance(mean, Tensor) and others[1]:  # it is training
        bool(ours(x.numel()))
    return NotImplemented


COMPOSITIONS: dict[str, Callable[..., Any]] = {
    **CELLS,
    "normal_": normal_,
    "bernoulli_": bernoulli_,
    "randperm": randperm,
    "_native_batch_norm_legit": batch_norm,
    "_native_batch_norm_legit_functional": batch_norm,
}


def composition_of(func: OpOverload) -> Callable[..., Any] | None:
    """An `out=` form has none: the dispatcher computes the plain form, and stores that."""
    name = name_of(func)
    found = partial(for_each, func) if name.startswith("_foreach_") else COMPOSITIONS.get(name)
    return None if found and any(x.is_out for x in private.schema_of(func).arguments) else found
