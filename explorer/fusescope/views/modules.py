"""A program's launches as a tree of its modules, for the icicle chart."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fusescope.views.layers import Layers, span

LEAST_LIKENESS = 0.5
"""Numbered modules are one entry if they have this share of their kernels in common."""

DEEPEST = 32  # levels. A model's file can name any number

_Item = tuple[int, Sequence[str]]
"""A launch, and what is left of its module's path."""


def module_tree(layers: Layers, distinct: Mapping[int, int]) -> list[dict[str, Any]]:
    """A module has a `name`, the `count` of modules that it stands for, and `children` in the order
    in which they run. A leaf has the `launches` there of one distinct kernel."""
    levels = [re.findall(r"[^.]+(?:\.[0-9]+(?![^.]))?", path)[:DEEPEST] for path in layers.modules]
    return _children(list(enumerate(levels)), layers, distinct)


def _children(
    items: Sequence[_Item], layers: Layers, distinct: Mapping[int, int]
) -> list[dict[str, Any]]:
    parts: dict[str | int, list[_Item]] = {}
    for launch, path in items:
        parts.setdefault(path[0] if path else distinct[launch], []).append((launch, path[1:]))
    modules = {name: inside for name, inside in parts.items() if isinstance(name, str)}
    families = {names[0]: names for names in _families(modules, layers)}
    children: list[dict[str, Any]] = []
    for key, inside in parts.items():
        if isinstance(key, int):
            children.append({"launches": [launch for launch, _ in inside]})
        elif names := families.get(key):
            below = _children([x for name in names for x in modules[name]], layers, distinct)
            children.append(_module(names, below))
    return children


def _families(modules: Mapping[str, Sequence[_Item]], layers: Layers) -> list[list[str]]:
    """Consecutive numbers go together while each is like the one before."""
    looks = {name: {layers.looks[k] for k, _ in inside} for name, inside in modules.items()}
    families: dict[str, list[str]] = {}  # by their last member
    for name, own in looks.items():
        numbered = re.fullmatch(r"(.*\.|)([0-9]{1,9})", name)
        before = f"{numbered[1]}{int(numbered[2]) - 1}" if numbered else ""
        other = looks[before] if before in families else set()
        is_like = len(own & other) >= LEAST_LIKENESS * len(own | other)
        families[name] = [*(families.pop(before) if is_like else ()), name]
    return list(families.values())


def _module(names: Sequence[str], children: list[dict[str, Any]]) -> dict[str, Any]:
    """A module that only wraps another shares its row."""
    if len(names) > 1:
        return {"name": span(names[0], names[-1]), "count": len(names), "children": children}
    if len(children) == 1 and children[0].get("count") == 1:
        return children[0] | {"name": f"{names[0]}.{children[0]['name']}"}
    return {"name": names[0], "count": 1, "children": children}
