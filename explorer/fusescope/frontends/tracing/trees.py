"""Walks the nested containers and objects that hold a function's arguments and results."""

import copy
import dataclasses
import enum
import random
import struct
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cached_property
from types import MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from fusescope.errors import LimitError
from fusescope.frontends.base import Spec
from fusescope.ir.sizes import Real, Size

MAX_DEPTH = 64
PLAIN = frozenset({int, bool, str, bytes, range, type(None), type(...)})

Items = Iterable[tuple[Any, Any]]
Opener = Callable[[Any], Items | None]

_SEALED = (Spec, enum.Enum, ModuleType, str, bytes, int, float, set, deque, random.Random)
"""Their attributes are not all that they hold."""
_bits = struct.Struct("d").pack


class Slot:
    """The place of one array in a tree. `form` is the framework's note on how to hand it out."""

    __slots__ = ("form", "is_argument", "position")

    def __init__(self, position: int, is_argument: bool, form: Hashable = None) -> None:
        self.position, self.is_argument, self.form = position, is_argument, form

    def __eq__(self, other: object) -> bool:
        return type(other) is Slot and attributes(self) == attributes(other)

    def __hash__(self) -> int:
        return self.position


class _Attribute(str):
    """A key that is an attribute, in a container whose other keys may be items."""


def attributes(value: Any) -> dict[str, Any]:
    return {**getattr(value, "__dict__", {}), **slot_values(value)}


def slot_values(value: Any) -> dict[str, Any]:
    found = {}
    for kind in type(value).__mro__:
        for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(member) is MemberDescriptorType:
                with suppress(AttributeError):  # the slot is empty
                    found[name] = member.__get__(value)
    return found


def children(value: Any) -> Items | None:
    """The items of a container, or the fields or attributes of an object; None for a leaf."""
    kind = type(value)
    if kind in PLAIN or kind is float or kind is Size or kind is Real or hasattr(kind, "__array__"):
        return None
    if issubclass(kind, tuple | list):
        return enumerate(value)
    if issubclass(kind, dict):
        return list(value.items())
    if issubclass(kind, _SEALED):
        return None
    if dataclasses.is_dataclass(kind):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None if callable(value) or not hasattr(value, "__dict__") else attributes(value).items()


def extras(container: Any, items: Items) -> Items:
    """The attributes that are not among its children, such as those that `__post_init__` sets."""
    if type(container) in (tuple, list, dict):
        return ()
    own = dict(items)
    return [
        (_Attribute(name), item)
        for name, item in attributes(container).items()
        if item is not container and (name not in own or own[name] is not item)
    ]


def members(value: Any) -> Items | None:
    """The children, and the extras that may hold arrays. A result is opened this way."""
    if (items := children(value)) is None:
        return None
    items = list(items)
    return items + [(name, item) for name, item in extras(value, items) if _may_be_data(item)]


def _may_be_data(value: Any) -> bool:
    kind = type(value)
    is_container = issubclass(kind, tuple | list | dict) or dataclasses.is_dataclass(kind)
    return is_container or kind is Slot or hasattr(kind, "__array__")


def _deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise LimitError(f"An argument or result contains itself, or is over {MAX_DEPTH} deep.")
    return depth + 1


def leaves(value: Any, opened: Opener = children, depth: int = 0) -> list[Any]:
    """In the order in which `map_leaves` meets them."""
    if (items := opened(value)) is None:
        return [value]
    return [leaf for _, item in items for leaf in leaves(item, opened, _deeper(depth))]


def map_leaves(
    change: Callable[[str, Any], Any], value: Any, name: str = "", opened: Opener = children
) -> Any:
    """New containers around changed leaves. A leaf is named like `layers_0_weight`."""
    if (items := opened(value)) is None:
        return change(name, value)
    changed = [(key, map_leaves(change, item, f"{name}_{key}", opened)) for key, item in items]
    rebuilt: Any
    if isinstance(value, tuple | list):
        sequence = [item for key, item in changed if type(key) is int]
        rebuilt = getattr(value, "_make", type(value))(sequence)
        changed = [*extras(value, ()), *changed[len(sequence) :]]
    else:
        rebuilt = copy.copy(value)
    for key, item in changed:
        if isinstance(value, dict) and type(key) is not _Attribute:
            rebuilt[key] = item
        else:
            object.__setattr__(rebuilt, str(key), item)
    return rebuilt


def visit(note: Callable[[str, Any], None], value: Any, name: str) -> None:
    """Calls `note` with each leaf, named as `map_leaves` names it."""
    if (items := children(value)) is None:
        note(name, value)
    for key, item in items or ():
        visit(note, item, f"{name}_{key}")


def filled(template: Any, fill: Callable[[Slot], Any], opened: Opener = children) -> Any:
    kind = type(template)
    if kind is Slot:
        return fill(template)
    if kind is tuple or kind is list:  # the usual result of a call, which has no extras
        return kind([filled(item, fill, opened) for item in template])
    return map_leaves(lambda _, x: fill(x) if type(x) is Slot else x, template, "", opened)


def contents(value: Any) -> list[Any]:
    """Everything inside, at any depth. What a `cached_property` keeps does not count."""
    if (items := children(value)) is None:
        return []
    items = list(items)
    inner = [each for _, item in items for each in (item, *contents(item))]
    cached = {name for kind in type(value).__mro__ for name in _cached_properties(kind)}
    return inner + [item for name, item in extras(value, items) if name not in cached]


def _cached_properties(kind: type) -> list[str]:
    return [name for name, member in vars(kind).items() if type(member) is cached_property]


def constants(value: Any, name: str) -> list[tuple[str, Any]]:
    """The leaves, the extras and the containers' classes, each with its path."""
    if (items := children(value)) is None:
        return [(name, value)]
    items = list(items)
    step = "{}[{!r}]" if isinstance(value, tuple | list | dict) else "{}.{}"
    inner = [pair for key, item in items for pair in constants(item, step.format(name, key))]
    named = [(f"{name}.{key}", item) for key, item in extras(value, items)]
    return [*inner, *named, *(("", kind) for kind in type(value).__mro__[:-1])]


def fingerprint(value: Any, of_leaf: Callable[[Any], Hashable], depth: int = 0) -> Hashable:
    """Equal for two trees of one structure with equal scalars. `of_leaf` describes other leaves."""
    kind: Any = type(value)
    if kind is float:
        return kind, _bits(value)  # which tell -0.0 from 0.0, and equal themselves for NaN
    if kind in PLAIN:
        return kind, value
    if (items := children(value)) is not None:
        items, depth = list(items), _deeper(depth)
        inner = [(fingerprint(key, _itself), fingerprint(x, of_leaf, depth)) for key, x in items]
        return kind, *inner, *[(name, _of_extra(item)) for name, item in extras(value, items)]
    if issubclass(kind, np.generic):
        return kind, value.dtype, value.tobytes()
    if kind is slice:
        return kind, fingerprint((value.start, value.stop, value.step), of_leaf, depth)
    return of_leaf(value)


def _itself(value: Any) -> Any:
    return type(value), value


def _of_extra(value: Any) -> Hashable:
    """It is a constant, and may be anything. The capture keeps it alive, and watches inside it."""
    return fingerprint(value, _itself) if _is_scalar(value) else id(value)


def _is_scalar(value: Any) -> bool:
    """Or a tuple of them, such as a shape."""
    kind = type(value)
    if issubclass(kind, tuple):
        return all(map(_is_scalar, value))
    return kind in PLAIN or kind is float or issubclass(kind, np.number | np.bool_)


def are_equal_scalars(a: Any, b: Any) -> bool:
    return _is_scalar(a) and _is_scalar(b) and _of_extra(a) == _of_extra(b)


def outline(result: Any) -> Hashable:
    """Equal for two results with the same containers, keys, constants and slots."""
    if (items := members(result)) is None:
        return fingerprint(result, _itself)
    return type(result), *[(key, outline(item)) for key, item in items]
