"""Two kernels' lines set against each other, with the words that differ."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from fusescope.plan import Launch
from fusescope.views.code import NO_SOURCE

LEAST_SHARED, LEAST_SHARED_ACROSS_KINDS = 0.35, 0.65
"""Of their lines. Two kernels with less in common are shown as they are, with nothing marked."""
LEAST_ALIKE = 0.5  # of two lines' words
LOOK_AHEAD = 12

_WORD = re.compile(r"\w+(?:\.\d\w*)?|\S")
_NAME = re.compile(r"\b[A-Za-z_]\w*\b(?!\s*[(<])")
_DECLARED = re.compile(r"\w>?[*&]?(?<!return) ([A-Za-z_]\w*)(?= =|[;,\[)])")

Span = tuple[int, int]


class _Line(NamedTuple):
    number: int
    text: str


class Row(NamedTuple):
    """A line of each side, or of one. Spans count UTF-16 units, as a browser does."""

    a: int | None
    b: int | None
    change: Literal["none", "names", "code"] = "code"
    a_spans: Sequence[Span] = ()
    b_spans: Sequence[Span] = ()


def alignment(a: Launch, b: Launch) -> dict[str, Any]:
    """The helpers are aligned apart, and do not count towards how alike the kernels are."""
    (a_helpers, a_body), (b_helpers, b_body) = _parts(a), _parts(b)
    body = list(_rows(a_body, b_body))
    worded = {line.number for line in a_body if any(map(str.isalnum, line.text))}
    shared = sum(row.a in worded and row.b is not None for row in body)
    mean = sum(any(map(str.isalnum, line.text)) for line in (*a_body, *b_body)) / 2
    least = LEAST_SHARED if a.kind == b.kind else LEAST_SHARED_ACROSS_KINDS
    if (a.source is None) != (b.source is None) or shared < least * mean:
        return {"helpers": None, "body": None}
    return {"helpers": list(_rows(a_helpers, b_helpers)), "body": _with_renames(body, a, b)}


def _with_renames(rows: Sequence[Row], a: Launch, b: Launch) -> list[Row]:
    """Sets apart the lines where all that differs is a name which one kernel has for the other's
    throughout. A name that both declare is none, or swapped operands would pass for it."""
    if a.code and b.code and a.code.digest == b.code.digest:
        return [row._replace(change="names") if row.change == "code" else row for row in rows]
    texts = [(each.source or NO_SOURCE).split("\n") for each in (a, b)]
    own, other = (
        {x.entry, x.name.rpartition("_")[0], *_DECLARED.findall(x.source or "")} for x in (a, b)
    )
    swaps: dict[int, set[tuple[str, str]]] = {}
    for k, row in enumerate(rows):
        if row.change == "code" and row.a and row.b:
            old, new = _WORD.findall(texts[0][row.a - 1]), _WORD.findall(texts[1][row.b - 1])
            found = {(x, y) for x, y in zip(old, new, strict=False) if x != y}
            if len(old) == len(new) and all(
                x in own - other and y in other - own for x, y in found
            ):
                swaps[k] = found
    uses = Counter(name for swap in set().union(*swaps.values()) for name in swap)
    renamed = {k for k, found in swaps.items() if all(uses[x] == uses[y] == 1 for x, y in found)}
    return [row._replace(change="names") if k in renamed else row for k, row in enumerate(rows)]


def _parts(launch: Launch) -> tuple[list[_Line], list[_Line]]:
    texts = (launch.source or NO_SOURCE).removesuffix("\n").split("\n")
    lines = [_Line(number, text) for number, text in enumerate(texts, 1)]
    helpers = (step.lines for step in launch.steps if step.kind == "helpers")
    end = max(itertools.chain(*helpers), default=0)
    if launch.edited:  # a line of the kernel may have been taken for one of a helper's
        end = min([end, *(x.number - 1 for x in lines if "__global__" in x.text)])
    return lines[:end], lines[end:]


def _rows(a: Sequence[_Line], b: Sequence[_Line]) -> Iterator[Row]:
    """Equal lines are matched first, then those equal but for names, and then similar ones."""
    for same, xs, ys in _blocks(a, b, r"(?!)"):
        if same:
            yield from (Row(x.number, y.number, "none") for x, y in zip(xs, ys, strict=True))
            continue
        for is_renamed, ps, qs in _blocks(xs, ys, _NAME):
            yield from map(_changed, ps, qs) if is_renamed else _similar(ps, qs)


def _blocks(
    a: Sequence[_Line], b: Sequence[_Line], ignored: str | re.Pattern[str]
) -> Iterator[tuple[bool, Sequence[_Line], Sequence[_Line]]]:
    old, new = ([re.sub(ignored, "_", line.text.strip()) for line in each] for each in (a, b))
    matcher = difflib.SequenceMatcher(lambda text: len(text) < 2, old, new, False)
    for change, i, i_end, j, j_end in matcher.get_opcodes():
        yield change == "equal", a[i:i_end], b[j:j_end]


def _similar(a: Sequence[_Line], b: Sequence[_Line]) -> Iterator[Row]:
    done = 0
    for x in a:
        near = range(done, min(len(b), done + LOOK_AHEAD))
        ratios = {k: _matcher(x, b[k]).ratio() for k in near}
        best = max(ratios, key=ratios.__getitem__, default=None)
        if best is None or ratios[best] < LEAST_ALIKE:
            yield Row(x.number, None)
        else:
            yield from (Row(None, y.number) for y in b[done:best])
            yield _changed(x, b[best])
            done = best + 1
    yield from (Row(None, y.number) for y in b[done:])


def _matcher(x: _Line, y: _Line) -> "difflib.SequenceMatcher[str]":
    return difflib.SequenceMatcher(None, _WORD.findall(x.text), _WORD.findall(y.text), False)


def _changed(x: _Line, y: _Line) -> Row:
    if x.text.strip() == y.text.strip():
        return Row(x.number, y.number, "none")
    changes = [each for each in _matcher(x, y).get_opcodes() if each[0] != "equal"]
    return Row(
        x.number,
        y.number,
        "code",
        _spans(x.text, [each[1:3] for each in changes]),
        _spans(y.text, [each[3:5] for each in changes]),
    )


def _spans(text: str, runs: Sequence[Span]) -> list[Span]:
    def units(end: int) -> int:
        return len(text[:end].encode("utf-16-le", "replace")) // 2

    words = list(_WORD.finditer(text))
    return [(units(words[i].start()), units(words[j - 1].end())) for i, j in runs if i < j]
