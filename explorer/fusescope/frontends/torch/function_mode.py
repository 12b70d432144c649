"""Catches the PyTorch functions that ask about a tensor or read it, but dispatch no op."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fusescope.frontends.torch.call_state import QUESTIONS
from fusescope.frontends.torch.private import (
    HigherOrderOperator,
    no_modes,
    tree_leaves,
    tree_map_only,
)
from fusescope.frontends.torch.tracer import Tracer, unwrapped
from fusescope.frontends.torch.with_sizes import WITH_SIZES

if TYPE_CHECKING:
    from fusescope.frontends.torch.trace import Trace

_BACKWARD = "backward() leaves its results in .grad. Return torch.func.grad(f)(x) instead."
_MEMORY = "A tensor has no memory while it is traced. Use PyTorch's ops on it."

REFUSED: dict[Any, str] = {
    Tensor.backward: _BACKWARD,
    torch.autograd.backward: _BACKWARD,
    Tensor.data.__set__: "Assigning to .data is not supported. Use copy_().",  # type: ignore[attr-defined]
    Tensor.__dlpack__: _MEMORY,
    Tensor.__deepcopy__: "A tensor cannot be deep-copied while it is traced. Use clone().",
    Tensor.apply_: _MEMORY,
    Tensor.map_: _MEMORY,
    Tensor.map2_: _MEMORY,
}
READ_VALUES = frozenset({Tensor.tolist, Tensor.numpy, Tensor.__array__})
READ_LISTS = frozenset({torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor})
READ_SECOND = frozenset({torch.tensor_split, Tensor.tensor_split})
PLAIN_CALLS = ("custom_function_call", "wrap_with_autocast", "wrap_with_set_grad_enabled")
"""The higher-order ops that only call their function."""


class FunctionMode(TorchFunctionMode):
    """Its presence also turns off the fused inference paths of PyTorch's attention layers."""

    def __init__(self, trace: "Trace") -> None:
        self._trace = trace

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        trace, kwargs = self._trace, kwargs or {}
        if func in QUESTIONS:
            trace.questions[QUESTIONS[func]] = None
        trace.saw_attention |= func is torch.nn.functional.multi_head_attention_forward
        if func in REFUSED:
            trace.refuse(REFUSED[func])
        if isinstance(func, HigherOrderOperator) and func.__name__ not in PLAIN_CALLS:
            trace.refuse(f"{func.__name__} is not supported. Use torch.where, or a Python loop.")
        if func in READ_VALUES:
            values = self._known(args[0])
            with no_modes():
                return func(values, *args[1:], **kwargs)
        instead = WITH_SIZES.get(func) if trace.has_sizes else None
        if instead and (result := instead(*args, **kwargs)) is not NotImplemented:
            return result
        if func in READ_LISTS:
            args = [self._numbers(x) if isinstance(x, list | tuple) else x for x in args]
        if func in READ_SECOND and len(args) > 1 and type(args[1]) is Tracer:
            args = [args[0], self._numbers(args[1]), *args[2:]]
        return func(*args, **kwargs)

    def _known(self, tensor: Tensor) -> Tensor:
        return self._trace.known(unwrapped(tensor))

    def _numbers(self, items: Any) -> Any:
        """`torch.tensor([a, b])` reads the tensors a and b."""
        if not any(isinstance(item, Tensor) for item in tree_leaves(items)):
            return items
        return tree_map_only(Tensor, self._known, items)
