"""Prints a statement tree: the one place where source text, steps and byte counts are made."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fusescope.codegen.library import preamble_for
from fusescope.codegen.statements import (
    Barrier,
    Gap,
    If,
    Let,
    Loop,
    Scope,
    Statement,
    Tag,
    Traffic,
    Verbatim,
)
from fusescope.plan import Step

WIDTH = 100
INDENT = "  "

_Line = tuple[str, Tag | None]


@dataclass(frozen=True)
class Function:
    name: str
    comment: str
    flags: tuple[str, ...]
    threads: int
    parameters: Sequence[str]
    body: list[Statement]
    tags: Sequence[Tag]  # in the order in which they were emitted


def print_kernel(function: Function) -> tuple[str, tuple[Step, ...]]:
    signature = Tag(
        "Signature",
        "Each array is one pointer. __restrict__ promises that none overlap, and the launch "
        "bounds tell the compiler how many registers a thread may take.",
    )
    preamble = Tag(
        "Helpers",
        "Small device functions that the kernel calls. Only those that it uses are included.",
        kind="helpers",
    )
    body = list(_lines(_pruned(function.body, set()), 1))
    kernel: list[_Line] = [(text, signature) for text in _signature(function)]
    kernel += [*body, ("}", signature)]
    blocks = preamble_for("\n".join(text for text, _ in kernel))

    lines: list[_Line] = [(f"// Compile with {' '.join(function.flags)}", signature), ("", None)]
    lines += [(text, preamble) for block in blocks for text in [*block.split("\n"), ""]]
    lines += kernel
    numbers: dict[Tag, list[int]] = {}
    for number, (text, tag) in enumerate(lines, 1):
        if text and tag:
            numbers.setdefault(tag, []).append(number)
    steps = _steps([signature, preamble, *function.tags], numbers)
    return "".join(f"{text}\n" for text, _ in lines), tuple(steps)


def _steps(tags: Sequence[Tag], numbers: dict[Tag, list[int]]) -> Iterator[Step]:
    """The tags that have lines or never had any, and one for each op whose lines were pruned."""
    shown = {tag for tag in tags if tag in numbers or tag.kind == "silent"}
    spoken = {tag.node for tag in shown}
    for tag in tags:
        if tag in shown:
            lines = tuple(numbers.get(tag, ()))
            yield Step(tag.title, tag.why, tag.node, lines, tag.kind, tag.index, (*tag.arguments,))
        elif tag.kind == "op" and tag.node not in spoken:
            spoken.add(tag.node)
            why = "No position that this kernel visits uses its value, so it emits nothing."
            yield Step(tag.title, why, tag.node, (), "silent")


def bytes_moved(body: list[Statement]) -> int:
    moves: set[Traffic] = set()
    pending = list(body)
    for statement in pending:
        if isinstance(statement, Loop | If | Scope):
            pending += statement.body
        elif isinstance(statement, Let | Verbatim) and statement.traffic:
            moves.add(statement.traffic)
    totals: dict[tuple[str, int], int] = {}
    for traffic in moves:
        key = traffic.buffer, traffic.sweep
        totals[key] = min(traffic.limit, totals.get(key, 0) + traffic.nbytes)
    return sum(totals.values())


def _signature(function: Function) -> list[str]:
    lines = [f"// {line}" for line in textwrap.wrap(function.comment, WIDTH - 3)]
    lines.append(f'extern "C" __global__ void __launch_bounds__({function.threads})')
    opening = f"{function.name}("
    line = opening
    for k, parameter in enumerate(function.parameters, 1):
        text = parameter + (") {" if k == len(function.parameters) else ", ")
        if len(line + text) > WIDTH and len(line) > len(opening):
            lines.append(line.rstrip())
            line = " " * len(opening)
        line += text
    return [*lines, line]


def _pruned(body: list[Statement], used: set[str]) -> list[Statement]:
    """Drops optional constants that nothing reads, and adds the names in the rest to `used`."""
    kept: list[Statement] = []
    words: set[str] = set()
    for statement in reversed(body):
        match statement:
            case Let(optional=True) if statement.name not in words:
                continue
            case Loop(tag, text, inner, pragma):
                statement = Loop(tag, text, _pruned(inner, words), pragma)
            case If(tag, text, inner):
                statement = If(tag, text, _pruned(inner, words))
            case Scope(tag, inner):
                statement, text = Scope(tag, _pruned(inner, words)), ""
            case Let(value=text) | Verbatim(text=text):
                pass
            case _:
                text = ""
        words.update(re.findall(r"\w+", text))
        kept.append(statement)
    used |= words
    return kept[::-1]


def _lines(body: list[Statement], depth: int) -> Iterator[_Line]:
    margin = INDENT * depth
    for k, statement in enumerate(body):
        match statement:
            case Gap():
                if 0 < k < len(body) - 1 and not isinstance(body[k + 1], Gap):
                    yield "", None
            case Let(tag, kind, name, value):
                yield from _text(margin, f"const {kind} {name} = {value};", tag)
            case Verbatim(tag, text):
                yield from _text(margin, text, tag)
            case Barrier(tag):
                yield f"{margin}__syncthreads();", tag
            case Loop(tag, header, inner, pragma):
                if pragma:
                    yield f"{margin}#pragma {pragma}", tag
                yield from _block(f"for ({header})", inner, depth, tag)
            case If(tag, condition, inner):
                yield from _block(f"if ({condition})", inner, depth, tag)
            case Scope(tag, inner) if all(isinstance(each, Loop) for each in inner):
                yield from _lines(inner, depth)
            case Scope(tag, inner):
                yield from [(margin + "{", tag), *_lines(inner, depth + 1), (margin + "}", tag)]


def _text(margin: str, text: str, tag: Tag) -> Iterator[_Line]:
    return ((margin + line, tag) for line in text.split("\n"))


def _block(header: str, body: list[Statement], depth: int, tag: Tag) -> Iterator[_Line]:
    margin, inner = INDENT * depth, list(_lines(body, depth + 1))
    simple = len(inner) == 1 and isinstance(body[0], Verbatim)
    if simple and inner[0][1] is tag and len(f"{margin}{header} {inner[0][0].strip()}") <= WIDTH:
        yield f"{margin}{header} {inner[0][0].strip()}", tag
    elif simple:
        yield from [(margin + header, tag), *inner]
    else:
        yield from [(f"{margin}{header} {{", tag), *inner, (margin + "}", tag)]
