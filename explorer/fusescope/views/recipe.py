"""The Python that makes a build again."""

import functools
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from os import PathLike, fspath
from typing import Any

import numpy as np

from fusescope import machine
from fusescope.build import Build
from fusescope.frontends.models import LARGEST_FIXED, ModelSource
from fusescope.options import Options
from fusescope.plan import Launch
from fusescope.runtime.faults import code_of
from fusescope.targets import TARGETS, Target
from fusescope.views.expressions import Expressions, Unwritable
from fusescope.views.scope import Scope
from fusescope.views.sizes import example_of, written

WIDTH = 88


def recipe(build: Build, scope: Scope | None = None) -> str:
    """Where something cannot be written, a comment names the variable to set first."""
    example, sizes = example_of(build), build.compilation.sizes
    call = _call(example, scope or Scope())
    if sizes == example.compilation.sizes:
        return call
    return f"{call}\n# Shown at {written(sizes)}: pass such arrays to check, profile or benchmark."


def _call(build: Build, scope: Scope) -> str:
    ways = [functools.partial(_from_source, build)]
    if isinstance(given := getattr(scope.source, "_build", None), Build):
        ways.append(functools.partial(_from_program, build, given))
    for way in ways:
        writer = Expressions(scope)
        try:
            return _lines(build, writer, way(writer))
        except Unwritable:
            continue
    writer = _WithBlanks(scope)
    return _lines(build, writer, _from_source(build, writer))


class _WithBlanks(Expressions):
    """Gives a value that cannot be written a name that is not defined yet."""

    def value(self, value: Any) -> str:
        try:
            return super().value(value)
        except Unwritable:
            own = getattr(value, "__name__", "")
            about = own if isinstance(own, str) and own.isidentifier() else type(value).__name__
            name = self.new_name(own if about == own else about.lower(), value)
            self.preamble.append(f"# First set {name} to the {about} that was compiled.")
            return name


def _lines(build: Build, writer: Expressions, parts: list[str]) -> str:
    """The result does not replace a variable that the call starts from, so it can be run again."""
    name = (
        "rebuilt" if any(re.search(r"(?<![\w.#])program\b", each) for each in parts) else "program"
    )
    start = f"{name} = {writer.module('fusescope')}.compile("
    call = f"{start}{', '.join(parts)})"
    if len(call) > WIDTH:
        call = f"{start}\n" + "".join(f"    {part},\n" for part in parts) + ")"
    edits = (_edits(build, name, each) for each in _copies(build.edits.values()))
    return "\n".join([*writer.preamble, call, *edits])


def _from_source(build: Build, writer: Expressions) -> list[str]:
    """Arrays are written as specs, because names such as `x` are soon used again."""
    if forward := build.forward:
        parts = ", ".join(_from_source(example_of(forward), writer))
        before = replace(forward.options, backward=False, dynamic=False)
        source = f"{writer.module('fusescope')}.compile({parts}).backward"
        return [source, *_options(replace(build.options, dynamic=False), before, writer)]
    source = writer.value(fspath(build.given) if isinstance(build.given, PathLike) else build.given)
    is_model = isinstance(build.source, ModelSource)
    arrays = [each for each in _leaves(build.call.args) if hasattr(each, "shape")]
    uses = Counter(map(id, arrays))
    for array in {id(each): each for each in arrays if uses[id(each)] > 1}.values():
        writer.share(array)
    example = functools.partial(_model_input, writer) if is_model else writer.example
    return [source, *map(example, build.call.args), *_options(build.options, None, writer)]


def _from_program(build: Build, given: Build, writer: Expressions) -> list[str]:
    """From the Program that the user passed. It keeps its edits, so they must still hold."""
    if given.compilation.sizes != build.compilation.sizes:  # it was traced again
        raise Unwritable
    if given.edits and (given.options != build.options or given.edits.keys() - build.edits.keys()):
        raise Unwritable
    return [writer.value(writer.scope.source), *_options(build.options, given.options, writer)]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _model_input(writer: Expressions, value: Any) -> str:
    """A model may take a shape or a setting from a small input's elements."""
    if isinstance(value, Mapping):
        items = (f"{key!r}: {_model_input(writer, item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, np.ndarray) and value.size <= LARGEST_FIXED:
        return writer.value(np.array(value))  # a copy has no name
    return writer.example(value)


def _options(options: Options, before: Options | None, writer: Expressions) -> list[str]:
    """Those that differ from the defaults or from `before`, and always the target."""
    plain = Options()
    return [
        f"{name}={writer.value(_AS_GIVEN.get(name, lambda value: value)(value))}"
        for name in (field.name for field in fields(options))
        for value in [getattr(options, name)]
        if name == "target"
        or any(_differs(value, getattr(o, name)) for o in (plain, before or plain))
    ]


def _differs(a: Any, b: Any) -> bool:
    """NumPy holds float64 equal to None."""
    return (a is None) != (b is None) or a != b


def _target(target: Target) -> Target | str | None:
    """None stands for the GPU that is present."""
    if TARGETS.get(target.name) == target:
        return target.name
    return None if target == machine.present_target() else target


_AS_GIVEN: Mapping[str, Callable[[Any], Any]] = {
    "target": _target,
    "cuts": list,
    "schedule": lambda schedule: {name: dict(each) for name, each in schedule.items()},
    "dtype": lambda dtype: None if dtype is None else dtype.name,
}


def _copies(edits: Iterable[Launch]) -> list[list[Launch]]:
    """Edits that differ only in the kernel's name go together."""
    found: dict[object, list[Launch]] = {}
    for x in edits:
        text = tuple((x.source or "").split(f"{x.name}("))
        found.setdefault((text, x.grid, x.block, x.shared_bytes), []).append(x)
    return list(found.values())


def _edits(build: Build, program: str, copies: list[Launch]) -> str:
    """One text for several launches is written once, in a loop."""
    first, text = copies[0], copies[0].source or ""
    plain = all(each.isprintable() or each in "\n\t" for each in text)
    fits = plain and "'''" not in text and not text.endswith(("'", "\\"))
    literal = f"r'''{text}'''" if fits else repr(text)
    is_copied = len(copies) > 1  # without its geometry, a copy could be refused as another's text
    own = [build.generated(each.name) for each in copies]
    parts = [f"{literal}.replace({first.name + '('!r}, _name + '(')" if is_copied else literal]
    parts += [f"grid={first.grid}"] if is_copied or first.grid != own[0].grid else []
    parts += [f"block={first.block}"] if is_copied or first.block != own[0].block else []
    is_resized = any(first.shared_bytes != each.shared_bytes for each in own)
    if is_resized and code_of(first).language != "triton":
        parts.append(f"shared_bytes={first.shared_bytes}")
    if not is_copied:
        return f"{program} = {program}.edit({first.name!r}, {', '.join(parts)})"
    names = textwrap.fill(repr([x.name for x in copies]), WIDTH, subsequent_indent=" " * 4)
    return f"for _name in {names}:\n    {program} = {program}.edit(_name, {', '.join(parts)})"
