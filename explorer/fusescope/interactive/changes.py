"""What a user can change from the explorer. Each gives a new build, and a phrase for undo."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fusescope.build import Build
from fusescope.errors import OptionError
from fusescope.options import Options
from fusescope.pipeline import compile_graph

Change = tuple[Build, str]


class EditsInTheWay(OptionError):
    """A change would rewrite kernels that the user has edited."""


def option(build: Build, name: str, value: Any, discard: bool = False) -> Change:
    changed, lost = _regrouped(build, build.options.changed({name: value}))
    return _with_edits(build, changed, discard), f"{name}={value!r}{lost}"


def cut(build: Build, name: str, discard: bool = False) -> Change:
    """Sends a value through memory, or undoes that."""
    cuts = set(build.options.cuts) ^ {name}
    changed, lost = _regrouped(build, build.options.changed({"cuts": cuts}))
    verb = "cut" if name in cuts else "rejoin"
    return _with_edits(build, changed, discard), f"{verb} {name}{lost}"


def schedule(build: Build, kernel: str, name: str, value: Any, discard: bool = False) -> Change:
    """A value of None gives the setting back to the scheduler."""
    settings = {**build.options.schedule.get(kernel, {}), name: value}
    own = {key: each for key, each in settings.items() if each is not None}
    every = {key: each for key, each in {**build.options.schedule, kernel: own}.items() if each}
    changed = _compiled(build, build.options.changed({"schedule": every}))
    shown = "auto" if value is None else value
    return _with_edits(build, changed, discard), f"{kernel}: {name}={shown}"


def edit(build: Build, kernel: str, source: str, grid: str, block: str) -> Change:
    return build.edited(kernel, source, _sizes(grid), _sizes(block)), f"edit {kernel}"


def revert(build: Build, kernel: str) -> Change:
    edits = {name: launch for name, launch in build.edits.items() if name != kernel}
    return replace(build, edits=edits), f"restore {kernel}"


CHANGES: Mapping[str, Callable[..., Change]] = {
    change.__name__: change for change in (option, cut, schedule, edit, revert)
}


def _sizes(text: str) -> list[int] | str:
    """`256, 1, 1` or `(16, 16)`. Anything else is passed on, to be refused with the limits."""
    words = text.strip("() ").replace(",", " ").split()
    return list(map(int, words)) if all(w.isdecimal() and len(w) < 20 for w in words) else text


def _compiled(build: Build, options: Options) -> Build:
    return replace(build, compilation=compile_graph(build.capture.graph, options), edits={})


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
    return scheduled, ", which resets a kernel's schedule" * (len(kept) < len(before))


def _with_edits(build: Build, changed: Build, discard: bool) -> Build:
    """Carries over each edit whose kernel is still the same. Others go only if the user says so."""
    after = {launch.name: launch for launch in changed.plan.launches}
    kept = {}
    for name, launch in build.edits.items():
        old, new = build.generated(name), after.get(name)
        fields = ("source", "arguments", "grid", "block")
        if new and all(getattr(old, each) == getattr(new, each) for each in fields):
            kept[name] = launch
    if not discard and (lost := [name for name in build.edits if name not in kept]):
        raise EditsInTheWay(f"This would rewrite {', '.join(lost)}, which you have edited.")
    return replace(changed, edits=kept)
