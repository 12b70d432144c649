"""Lays a kernel out in lines: the one place where source text and steps are made."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fusescope.codegen import numbers
from fusescope.codegen.explanations import UNUSED
from fusescope.codegen.helper_library import Preamble, preamble_for
from fusescope.codegen.spelling import Needs, spell
from fusescope.kernel.expressions import Pointer
from fusescope.kernel.statements import Barrier, Block, For, Gap, Kernel, Let, Scope, Statement, Tag
from fusescope.kernel.walk import BLOCKS
from fusescope.plan import Step

WIDTH = 100
INDENT = "  "

_Line = tuple[str, Tag | None]


@dataclass(frozen=True)
class Printed:
    """The source is `opening` and then `function`."""

    preamble: Preamble
    opening: str
    function: str
    steps: tuple[Step, ...]


def print_kernel(
    kernel: Kernel,
    name: str,
    comment: str,
    flags: Sequence[str],
    tags: Sequence[Tag],
    sizes: Tag | None = None,
) -> Printed:
    """`tags` are in the order in which they were emitted. `sizes` is of the scalar parameters."""
    signature = Tag(
        "Signature",
        "Each array is one pointer. __restrict__ promises that none overlap, and the launch "
        "bounds tell the compiler how many registers a thread may take.",
    )
    if shared := [x.name for x in kernel.parameters if type(x) is Pointer and x.may_overlap]:
        signature.why += (
            f" {', '.join(shared)} lack it, since a call updates the argument in place by passing "
            "it as the output too."
        )
    helpers = Tag(
        "Helpers",
        "Small device functions that the kernel calls. Only those that it uses are included.",
        kind="helpers",
    )
    needs: Needs = {}
    function = _signature(kernel, name, comment, needs, (signature, sizes or signature))
    function += [*_lines(kernel.body, 1, needs), ("}", signature)]
    preamble = preamble_for(tuple(needs))
    opening: list[_Line] = [(f"// Compile with {' '.join(flags)}", signature), ("", None)]
    opening += [(text, helpers) for text in preamble.lines]

    lines: dict[Tag, list[int]] = {}
    for number, (text, tag) in enumerate([*opening, *function], 1):
        if text and tag:
            lines.setdefault(tag, []).append(number)
    first, second = ("".join([f"{text}\n" for text, _ in part]) for part in (opening, function))
    return Printed(
        preamble,
        first,
        second,
        tuple(_steps([signature, *filter(None, [sizes]), helpers, *tags], lines)),
    )


def _steps(tags: Sequence[Tag], lines: dict[Tag, list[int]]) -> Iterator[Step]:
    """The tags that have lines or never had any, and one for each op whose lines were pruned."""
    shown = {tag for tag in tags if tag in lines or tag.kind == "silent"}
    spoken = {tag.node for tag in shown}
    for tag in tags:
        if tag in shown:
            own, index = tuple(lines.get(tag, ())), numbers.index(tag.index) if tag.index else None
            yield Step(tag.title, tag.why, tag.node, own, tag.kind, index, (*tag.arguments,))
        elif tag.kind == "op" and tag.node not in spoken:
            spoken.add(tag.node)
            yield Step(tag.title, UNUSED, tag.node, (), "silent")


def _signature(
    kernel: Kernel, name: str, comment: str, needs: Needs, tags: tuple[Tag, Tag]
) -> list[_Line]:
    """Scalars start a line of their own, and have the second tag."""
    tag = tags[0]
    lines: list[_Line] = [(f"// {line}", tag) for line in textwrap.wrap(comment, WIDTH - 3)]
    lines.append((f'extern "C" __global__ void __launch_bounds__({kernel.threads})', tag))
    line = opening = f"{name}("
    for k, parameter in enumerate(kernel.parameters, 1):
        text = spell(parameter, needs) + (") {" if k == len(kernel.parameters) else ", ")
        own = tags[type(parameter) is not Pointer]
        if (len(line + text) > WIDTH or own is not tag) and len(line) > len(opening):
            lines.append((line.rstrip(), tag))
            line = " " * len(opening)
        line, tag = line + text, own
    return [*lines, (line, tag)]


def _lines(body: list[Statement], depth: int, needs: Needs) -> Iterator[_Line]:
    margin = INDENT * depth
    for k, statement in enumerate(body):
        if isinstance(statement, Gap):
            if 0 < k < len(body) - 1 and not isinstance(body[k + 1], Gap):
                yield "", None
        elif isinstance(statement, BLOCKS):
            yield from _block(statement, depth, needs)
        else:
            for line in spell(statement, needs).split("\n"):
                yield margin + line, statement.tag


def _block(block: Block, depth: int, needs: Needs) -> list[_Line]:
    margin, tag, body = INDENT * depth, block.tag, block.body
    if isinstance(block, Scope):
        if all(isinstance(each, For) for each in body):  # it declares nothing
            return list(_lines(body, depth, needs))
        return [(margin + "{", tag), *_lines(body, depth + 1, needs), (margin + "}", tag)]
    lines: list[_Line] = []
    if isinstance(block, For) and block.unroll == "independent":
        lines.append((f"{margin}#pragma GCC ivdep", tag))
    elif isinstance(block, For) and block.unroll:
        times = "" if block.unroll == "fully" else f" {block.unroll}"
        lines.append((f"{margin}#pragma unroll{times}", tag))
    header, inner = margin + spell(block, needs), list(_lines(body, depth + 1, needs))
    if len(inner) != 1 or isinstance(body[0], (Let, Barrier, Gap, *BLOCKS)):
        return [*lines, (f"{header} {{", tag), *inner, (margin + "}", tag)]
    if inner[0][1] is tag and len(together := f"{header} {inner[0][0].strip()}") <= WIDTH:
        return [*lines, (together, tag)]
    return [*lines, (header, tag), *inner]
