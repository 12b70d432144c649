"""A view as its difference from another, which `saved.js` puts together again."""

from typing import Any


def patch(base: Any, own: Any) -> Any:
    """`[value]` replaces a value. A dict patches the entries, or the lines, that differ."""
    if isinstance(base, str) and isinstance(own, str) and "\n" in own:
        return patch(base.split("\n"), own.split("\n"))
    if isinstance(base, list | tuple) and isinstance(own, list | tuple) and len(base) == len(own):
        base, own = dict(enumerate(base)), dict(enumerate(own))
    if isinstance(base, dict) and isinstance(own, dict) and base.keys() == own.keys():
        return {key: patch(base[key], each) for key, each in own.items() if each != base[key]}
    return [own]
