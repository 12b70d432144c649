"""Finds the tensors in nested arguments and results, such as a model's output with its cache."""

import copy
import dataclasses
import enum
from collections.abc import Callable, Hashable, Iterable
from types import ModuleType
from typing import Any

from torch import Tensor

from fusescope.errors import LimitError, UnsupportedError
from fusescope.frontends.base import Spec
from fusescope.frontends.torch.tensors import TORCH_DTYPES

MAX_DEPTH = 64
_TENSORS = Tensor | Spec


def children(value: Any, depth: int = 0) -> Iterable[tuple[Any, Any]] | None:
    """The keys and items of a container, or the attributes of an object; None for a leaf."""
    if depth > MAX_DEPTH:
        raise LimitError(f"An argument or result contains itself, or is over {MAX_DEPTH} deep.")
    if isinstance(value, (tuple, list)):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, Tensor | Spec | enum.Enum | ModuleType) or callable(value):
        return None
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return vars(value).items() if hasattr(value, "__dict__") else None


def leaves(value: Any, depth: int = 0) -> list[Any]:
    items = None if type(value) is Tensor else children(value, depth)
    if items is None:
        return [value]
    return [leaf for _, item in items for leaf in leaves(item, depth + 1)]


def tensors_in(value: Any) -> list[Any]:
    """In the order in which `map_tensors` meets them. A Spec counts as one."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, _TENSORS)]


def map_tensors(change: Callable[[str, Any], Any], value: Any, name: str = "") -> Any:
    """New containers around changed tensors. A tensor is named like `layers_0_weight`."""
    if isinstance(value, _TENSORS):
        return change(name, value)
    items = children(value)
    if items is None:
        return value
    changed = {key: map_tensors(change, item, f"{name}_{key}") for key, item in items}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(list(changed.values()))
    rebuilt = copy.copy(value)
    assign = type(value).__setitem__ if isinstance(value, dict) else object.__setattr__
    for key, item in changed.items():
        assign(rebuilt, key, item)
    return rebuilt


def filled(template: Any, tensors: Iterable[Any]) -> Any:
    """`template` with these tensors in the places of its own."""
    remaining = iter(tensors)
    return map_tensors(lambda name, _: next(remaining), template)


def fingerprint(value: Any, depth: int = 0) -> Hashable:
    """Equal for two arguments exactly when a function traces alike on both."""
    kind: Any = type(value)
    if isinstance(value, Tensor) and not value.is_nested:
        return value.shape, value.dtype
    if kind is Spec:
        return value.shape, TORCH_DTYPES[value.dtype]
    if (items := children(value, depth)) is not None:
        return kind, *[(key, fingerprint(item, depth + 1)) for key, item in items]
    if isinstance(value, float) or kind is slice:
        return kind, repr(value)  # which tells -0.0 from 0.0, and equals itself for NaN
    if isinstance(value, Hashable):
        return kind, value
    advice = "torch.as_tensor(...) of it" if hasattr(value, "shape") else "tensors and numbers"
    raise UnsupportedError(
        f"A value of type {kind.__name__} cannot be an argument of a PyTorch program. "
        f"Pass {advice}."
    )
