"""Shows a program at other run-time sizes, and makes changes to it while it is there.

A change is made to the program at its example's sizes, which is then resized. So each state is a
program that `fs.compile` and `edit` can make, seen at some sizes.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

from fusescope.build import Build, compile_capture
from fusescope.errors import LimitError, OptionError
from fusescope.frontends import open_source
from fusescope.frontends.base import shape_at
from fusescope.frontends.dynamic import SizedCapture
from fusescope.interactive import changes
from fusescope.interactive.jobs import message_of
from fusescope.options import Options
from fusescope.views import wording
from fusescope.views.sizes import example_of, guards_of, place_of, written

MOST_ELEMENTS = 2**40
RESET = "A schedule that you set no longer fits its kernel, and is reset. Undo brings it back."
NOT_EDITABLE = (
    "An edit must also serve the example's sizes, and this one has another variant or grid. "
    'Press "Compile for these" and edit that, or go back to the example.'
)
_NUMBER = re.compile(r"[0-9]+|[0-9]{1,3}([,_ ][0-9]{3})+")

Sizes = Mapping[str, int]


class Outcome(NamedTuple):
    """`change` is a phrase for undo, and `notice` is what the user should be told."""

    build: Build
    change: str
    notice: str = ""


def changed(build: Build, first: Build, action: str, **details: Any) -> Outcome:
    """One of `CHANGES`, at the present sizes. `first` is the build that the explorer opened on."""
    example, sizes = example_of(build), build.compilation.sizes
    before = build if action == "edit" else example
    after, change = changes.CHANGES[action](before, **details)
    notice = RESET * change.endswith(changes.RESETS)
    if after is before or example is build:
        return Outcome(build if after is before else after, change, notice)
    if action == "edit":
        after = _with_its_edits(after, example)
    shown, why = _at(after, first, sizes)
    return Outcome(shown, change, why or notice)


def resize(build: Build, first: Build, sizes: Mapping[str, Any]) -> Outcome:
    """`sizes` has what the user typed for some of them."""
    now = build.compilation.sizes
    typed = {name: _read(name, text, now) for name, text in sizes.items()}
    if not (new := {name: size for name, size in typed.items() if size != now[name]}):
        return Outcome(build, "")
    try:
        shown, why = _at(example_of(build), first, {**now, **new})
    except Exception as error:  # the user's function may raise anything
        raise OptionError(f"{written(new)} is refused. {message_of(error)}") from None
    return Outcome(shown, written(new), why)


def recompile(build: Build, first: Build) -> Outcome:
    """Makes the present sizes the example, for which fusion and schedules are chosen."""
    sizes = build.compilation.sizes
    notice = RESET * bool(build.options.schedule)
    return Outcome(_traced(build, first, sizes), f"compile for {written(sizes)}", notice)


def _read(name: str, text: Any, known: Sizes) -> int:
    if name not in known:
        raise OptionError(f"The program has no size {name!r}.")
    digits = str(text).strip()
    if not _NUMBER.fullmatch(digits):
        raise OptionError(
            f"{name} is a whole number, 0 or more, and {wording.clipped(digits, 30)!r} is not one."
        )
    digits = re.sub(r"\D", "", digits).lstrip("0") or "0"
    if len(digits) > len(str(MOST_ELEMENTS)) or int(digits) > MOST_ELEMENTS:
        raise OptionError(f"{name} can be at most {MOST_ELEMENTS:,}.")
    return int(digits)


def _at(example: Build, first: Build, sizes: Sizes) -> tuple[Build, str]:
    """The build at these sizes, and why it is of another trace if it is."""
    if sizes == example.compilation.sizes:
        return example, ""
    axes = cast(SizedCapture, first.capture).axes
    given = first.source.shapes(first.call)
    _refuse_huge({x.name: shape_at(x.shape, axes.get(x.name, {}), sizes) for x in given})
    failed = next((guard for guard in guards_of(example) if not guard.holds(sizes)), None)
    is_later_trace = first.compilation.at(example.compilation.sizes) is None
    if (failed or is_later_trace) and (shown := _as_first_traced(example, first, sizes)):
        why = "These sizes pass the guards of the first trace, which is shown again."
    elif failed:
        shown = _traced(example, first, sizes)
        why = f"The program was traced again, as the guard {failed} fails: {place_of(failed)}."
    else:
        shown, why = _resized(example, first, sizes), ""
    why += f" {RESET}" * bool(why and example.options.schedule)
    _refuse_huge({name: buffer.shape for name, buffer in shown.plan.buffers.items()})
    return shown, why


def _refuse_huge(shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        if (count := math.prod(shape)) > MOST_ELEMENTS:
            raise LimitError(
                f"{name} would have {count:,} elements, and the explorer goes up to "
                f"{MOST_ELEMENTS:,}."
            )


def _resized(example: Build, first: Build, sizes: Sizes) -> Build:
    """An edit is left behind if these sizes take another variant of its kernel, or none."""
    plain = replace(example, edits={}).at_sizes(sizes, first.call)
    assert plain is not None
    sources = {launch.name: launch.source for launch in plain.plan.launches}
    kept = {
        name: edit
        for name, edit in example.edits.items()
        for own in [example.generated(name)]
        if (sources.get(name), edit.grid) == (own.source, own.grid)
    }
    shown = replace(example, edits=kept).at_sizes(sizes, first.call) if kept else plain
    assert shown is not None
    return shown


def _with_its_edits(shown: Build, example: Build) -> Build:
    with suppress(OptionError):
        if back := shown.at_sizes(example.compilation.sizes, example.call):
            return replace(example, edits=back.edits)
    raise OptionError(NOT_EDITABLE)


def _as_first_traced(build: Build, first: Build, sizes: Sizes) -> Build | None:
    """The trace that the explorer opened with, under the present options, if it serves."""
    first = example_of(first)
    if first.compilation.at(sizes) is None:
        return None
    again = _under(build.options, first)
    if sizes == again.compilation.sizes:
        return again
    return again.at_sizes(sizes, first.call)


def _traced(build: Build, first: Build, sizes: Sizes) -> Build:
    """A gradient has no trace of its own, and follows its forward pass."""
    if first.forward:
        forward = _traced(
            first.forward, first.forward, {**first.forward.compilation.sizes, **sizes}
        )
        assert forward.backward is not None
        return _under(build.options, forward.backward)
    call = first.source.call_at(first.call, cast(SizedCapture, first.capture).axes, sizes)
    source = open_source(first.given, call.args) if first.options.backward else first.source
    plain = replace(build.options, cuts=(), schedule={})
    return _under(build.options, Build.of(first.given, source, call, plain))


def _under(options: Options, build: Build) -> Build:
    """Another trace may have other kernels, so it takes no schedule and only the cuts it knows."""
    known = {name for each in build.compilation.named_passes for name in each.graph.by_name}
    options = replace(options, cuts=tuple(x for x in options.cuts if x in known), schedule={})
    if options == build.options:
        return replace(build, edits={})
    return replace(build, compilation=compile_capture(build.capture, options), edits={})
