"""What a user can change from the explorer. Each gives a build, and a phrase for undo.

With `every`, a change goes to all the launches of the kernel.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fusescope.build import Build, compile_capture, identity_of
from fusescope.errors import OptionError
from fusescope.options import Options
from fusescope.plan import Launch
from fusescope.views import repeats

Change = tuple[Build, str]
RESETS = ", which resets a kernel's schedule"


def option(build: Build, name: str, value: Any) -> Change:
    changed, lost = _regrouped(build, build.options.changed({name: value}))
    return _with_edits(build, changed), f"{name}={value!r}{lost}"


def cut(build: Build, name: str, every: bool = False) -> Change:
    """Sends a value through memory, or undoes that."""
    names, before = repeats.counterparts(build, name) if every else [name], {*build.options.cuts}
    verb, cuts = ("rejoin", before - {*names}) if name in before else ("cut", before | {*names})
    changed, lost = _regrouped(build, build.options.changed({"cuts": cuts}))
    return _with_edits(build, changed), f"{verb} {_and_others(name, len(cuts ^ before))}{lost}"


def schedule(build: Build, kernel: str, name: str, value: Any, every: bool = False) -> Change:
    """A value of None gives the setting back to the scheduler."""
    kernels, settings = _launches(build, kernel, every), dict(build.options.schedule)
    for each in kernels:
        own = {**settings.get(each, {}), name: value}
        settings[each] = {key: chosen for key, chosen in own.items() if chosen is not None}
    kept = {key: each for key, each in settings.items() if each}
    changed = _compiled(build, build.options.changed({"schedule": kept}))
    shown = "auto" if value is None else value
    return _with_edits(build, changed), f"{_and_others(kernel, len(kernels))}: {name}={shown}"


def edit(
    build: Build,
    kernel: str,
    source: str,
    grid: str,
    block: str,
    shared: str = "",
    every: bool = False,
) -> Change:
    """Text that the kernel has already changes nothing, and the compiler's own is no edit."""
    sizes = _sizes(shared)
    shared_bytes = sizes[0] if isinstance(sizes, list) and len(sizes) == 1 else shared or None
    geometry, generated = (_sizes(grid), _sizes(block)), build.generated(kernel)
    edited = build.with_edit(kernel, source, *geometry, shared_bytes)
    own = edited.edits[kernel]
    if _is_same(own, generated):
        return revert(build, kernel, every) if kernel in build.edits else (build, "")
    kernels = _launches(build, kernel, every)
    for name in (name for name in kernels if name != kernel):
        text = source if generated.loaded else repeats.renamed(source, kernel, name)
        edited = edited.with_edit(name, text, *geometry, own.shared_bytes)
    if all(x in build.edits and _is_same(edited.edits[x], build.edits[x]) for x in kernels):
        return build, ""
    return edited, f"edit {_and_others(kernel, len(kernels))}"


def revert(build: Build, kernel: str, every: bool = False) -> Change:
    kernels = _launches(build, kernel, every)
    edits = {name: launch for name, launch in build.edits.items() if name not in kernels}
    restored = _and_others(kernel, len(build.edits) - len(edits))
    return replace(build, edits=edits), f"restore {restored}"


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


def edits_rewritten(before: Build, after: Build, kernel: str | None) -> list[str]:
    """The edits that a change loses, apart from the text of `kernel`, which is being replaced."""
    names = [launch.name for launch in before.plan.launches]
    groups = ([names[k] for k in each] for each in repeats.alike(before.plan))
    replaced = next((each for each in groups if kernel in each), [])
    kept = {name: launch.code for name, launch in after.edits.items()}
    lost = (name for name, launch in before.edits.items() if kept.get(name) is not launch.code)
    return [name for name in lost if name not in replaced]


def _launches(build: Build, kernel: str, every: bool) -> list[str]:
    return repeats.siblings(build, kernel) if every else [kernel]


def _and_others(name: str, count: int) -> str:
    return f"{name} and {count - 1} like it" if count > 1 else name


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
