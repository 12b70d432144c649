"""What a user can change from the explorer. Each gives a build, and a phrase for undo."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fusescope.build import Build, compile_capture, identity_of
from fusescope.errors import OptionError
from fusescope.options import Options
from fusescope.plan import Launch

Change = tuple[Build, str]
RESETS = ", which resets a kernel's schedule"


class EditsInTheWay(OptionError):
    """A change would lose text that the user has written."""


def option(build: Build, name: str, value: Any) -> Change:
    changed, lost = _regrouped(build, build.options.changed({name: value}))
    return _with_edits(build, changed), f"{name}={value!r}{lost}"


def cut(build: Build, name: str) -> Change:
    """Sends a value through memory, or undoes that."""
    cuts = set(build.options.cuts) ^ {name}
    changed, lost = _regrouped(build, build.options.changed({"cuts": cuts}))
    verb = "cut" if name in cuts else "rejoin"
    return _with_edits(build, changed), f"{verb} {name}{lost}"


def schedule(build: Build, kernel: str, name: str, value: Any) -> Change:
    """A value of None gives the setting back to the scheduler."""
    settings = {**build.options.schedule.get(kernel, {}), name: value}
    own = {key: each for key, each in settings.items() if each is not None}
    every = {key: each for key, each in {**build.options.schedule, kernel: own}.items() if each}
    changed = _compiled(build, build.options.changed({"schedule": every}))
    shown = "auto" if value is None else value
    return _with_edits(build, changed), f"{kernel}: {name}={shown}"


def edit(build: Build, kernel: str, source: str, grid: str, block: str, shared: str = "") -> Change:
    """Text that the kernel has already changes nothing, and the compiler's own is no edit."""
    sizes = _sizes(shared)
    shared_bytes = sizes[0] if isinstance(sizes, list) and len(sizes) == 1 else shared or None
    edited = build.with_edit(kernel, source, _sizes(grid), _sizes(block), shared_bytes)
    launch, generated = edited.edits[kernel], build.generated(kernel)
    if _is_same(launch, build.edits.get(kernel, generated)):
        return build, ""
    return revert(build, kernel) if _is_same(launch, generated) else (edited, f"edit {kernel}")


def revert(build: Build, kernel: str) -> Change:
    edits = {name: launch for name, launch in build.edits.items() if name != kernel}
    return replace(build, edits=edits), f"restore {kernel}"


CHANGES: Mapping[str, Callable[..., Change]] = {
    change.__name__: change for change in (option, cut, schedule, edit, revert)
}


def kernel_keys(build: Build) -> list[str]:
    """What a draft is filed under. Kernels are numbered, so a key stands for a kernel's ops."""
    seen: Counter[tuple[str, ...]] = Counter()
    keys = []
    for launch in build.plan.launches:
        seen[launch.nodes] += 1
        identity = ascii((launch.nodes, seen[launch.nodes]))
        keys.append(hashlib.blake2b(identity.encode(), digest_size=6).hexdigest())
    return keys


def _sizes(text: str) -> list[int] | str:
    """`256, 1, 1` or `(16, 16)`. Anything else is passed on, to be refused with the limits."""
    words = text.strip("() ").replace(",", " ").split()
    return list(map(int, words)) if all(w.isdecimal() and len(w) < 20 for w in words) else text


def _compiled(build: Build, options: Options) -> Build:
    return replace(build, compilation=compile_capture(build.capture, options), edits={})


def _regrouped(build: Build, options: Options) -> tuple[Build, str]:
    """Kernels are numbered, so a schedule follows its kernel's ops and not its name."""
    passes = build.compilation.passes
    try:
        plain = _compiled(build, replace(options, schedule={}))
    except OptionError:
        # A cut of a node that a pass made, and that it does not make under these options.
        made = {name for each in passes for name in each.graph.by_name} - set(
            passes[0].graph.by_name
        )
        cuts = tuple(name for name in options.cuts if name not in made)
        plain = _compiled(build, replace(options, cuts=cuts, schedule={}))
    if not (before := build.options.schedule):
        return plain, ""
    names = {launch.nodes: launch.name for launch in plain.plan.launches}
    moved = {names.get(build.generated(name).nodes): each for name, each in before.items()}
    kept = {name: each for name, each in moved.items() if name is not None}
    try:
        scheduled = _compiled(build, plain.options.changed({"schedule": kept}))
    except OptionError:
        scheduled, kept = plain, {}
    return scheduled, RESETS * (len(kept) < len(before))


def _with_edits(build: Build, changed: Build) -> Build:
    """Carries over each edit whose kernel is still the same."""
    after = {launch.name: launch for launch in changed.plan.launches}
    kept = {
        name: launch
        for name, launch in build.edits.items()
        if name in after and _is_same(after[name], build.generated(name))
    }
    return replace(changed, edits=kept)


def _is_same(a: Launch, b: Launch) -> bool:
    return identity_of(a) == identity_of(b)
