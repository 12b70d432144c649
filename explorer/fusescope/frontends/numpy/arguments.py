"""Walks the nested tuples, lists, dicts and dataclasses that hold arguments and results."""

import copy
import dataclasses
import enum
import struct
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.base import Spec

_PLAIN = frozenset({int, bool, str, bytes, range, type(None), type(...)})
_bits = struct.Struct("d").pack


def is_cupy(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and type(value) is cupy.ndarray


def is_array(value: object) -> bool:
    """Other subclasses of ndarray change what operators mean. A memmap does not."""
    return type(value) in (np.ndarray, Spec, np.memmap) or is_cupy(value)


def children(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The keys and items of a container; None for anything else."""
    if isinstance(value, tuple | list):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    if hasattr(type(value), "__dataclass_fields__") and type(value) is not Spec:
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def map_leaves(change: Callable[[str, Any], Any], value: Any, name: str = "") -> Any:
    """The same containers around changed leaves. A leaf is named like `layers_0_weight`."""
    items = children(value)
    if items is None:
        return change(name, value)
    changed = {key: map_leaves(change, item, f"{name}_{key}") for key, item in items}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(changed.values())
    rebuilt = copy.copy(value)
    if isinstance(value, dict):
        rebuilt.update(changed)
    else:
        for key, item in changed.items():
            object.__setattr__(rebuilt, key, item)
    return rebuilt


def collect_arrays(values: Iterable[Any], found: list[Any]) -> list[Any]:
    """Appends the arrays in the order in which `map_leaves` meets them."""
    for value in values:
        if type(value) is np.ndarray or is_array(value):
            found.append(value)
        elif type(value) is not float and (items := children(value)) is not None:
            collect_arrays([item for _, item in items], found)
    return found


def fingerprint(value: Any) -> Hashable:
    """Equal for two arguments exactly when a function traces alike on both."""
    kind: Any = type(value)
    if kind is np.ndarray:
        return value.shape, value.dtype
    if kind is float:
        return kind, _bits(value)
    if kind in _PLAIN:
        return kind, value
    if is_array(value):
        return value.shape, value.dtype
    if isinstance(value, np.generic):
        return kind, value.dtype, value.tobytes()
    if (items := children(value)) is not None:
        return kind, *[(fingerprint(key), fingerprint(item)) for key, item in items]
    if kind is slice:
        return kind, fingerprint((value.start, value.stop, value.step))
    if isinstance(value, np.dtype | enum.Enum) or (callable(value) and isinstance(value, Hashable)):
        return kind, value
    raise unsupported_value(value)


def unsupported_value(value: object) -> UnsupportedError:
    name = type(value).__name__
    if isinstance(value, np.ma.MaskedArray):
        advice = "Pass its .filled(value), and its mask as an array of its own."
    elif hasattr(value, "__array__"):
        advice = "It has rules of its own. Convert it with np.asarray(...) first."
    else:
        advice = "Use arrays, numbers and strings, or tuples, lists, dicts and dataclasses of them."
    return UnsupportedError(f"A value of type {name} cannot be traced. {advice}")
