"""Turns kernels' CUDA into C++ translation units, one kernel or many to a unit.

Each kernel keeps its own line numbers, so a fault names the line that the user sees.
"""

import functools
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fusescope.codegen.identifiers import KEYWORDS
from fusescope.plan import Launch
from fusescope.runtime.faults import KERNEL_FILE, source_of, without_comments

INCLUDE = Path(__file__).with_name("include")
ALONE = "fusescope_entry"

_DYNAMIC_SHARED = re.compile(
    r"\b(?:extern\s+__shared__|__shared__\s+extern)\s+(?:(?:__align__|alignas)\s*\(.*?\)\s)?"
    r"(?P<type>[^;\[]+?)\b(?P<name>\w+)\s*\[\s*\]"
)
_SIGNATURE = 'extern "C" __global__'
_INCLUDE = re.compile(r"^#include <[\w.]+>", re.MULTILINE)
_DIRECTIVE = re.compile(r"#(?!pragma unroll\b)")
_CONDITIONAL = re.compile(r"#(?:if|else|endif)\b")
_WORD = re.compile(r"(?<![\w.])[A-Za-z]\w*")
_MEMBER = re.compile(r"\.\s*(\w+)")
_SELF = "fusescope_self"


@dataclass(frozen=True)
class Piece:
    """A generated kernel without its comments and its own names, so that twins are equal."""

    includes: tuple[str, ...]
    helpers: str
    function: str
    arity: int

    @functools.cached_property
    def symbol(self) -> str:
        return f"fusescope_{hashlib.sha256(repr(self).encode()).hexdigest()[:32]}"

    @property
    def has_shared_arrays(self) -> bool:
        return "__shared__" in self.helpers or "__shared__" in self.function


def piece_of(launch: Launch) -> Piece | None:
    """None for text that might affect its neighbours, such as a user's or one with macros."""
    if launch.edited:
        return None
    code = _host_code(launch)
    includes = tuple(_INCLUDE.findall(code))
    helpers, _, function = _INCLUDE.sub("", code).partition(_SIGNATURE)
    if not function or '"' in helpers + function or _DIRECTIVE.search(function):
        return None
    if _DIRECTIVE.search(_CONDITIONAL.sub("", helpers)):
        return None
    kept, members = _foreign_words(helpers), set(_MEMBER.findall(function))
    if launch.name in kept or any(flag.startswith("-D") for flag in launch.flags):
        return None
    names = {launch.name: _SELF}

    def rename(word: re.Match[str]) -> str:
        if word[0] in kept or word[0] in members:
            return word[0]
        return names.setdefault(word[0], f"fusescope_{len(names)}")

    return Piece(includes, helpers, _WORD.sub(rename, function), len(launch.arguments))


@functools.lru_cache(maxsize=256)
def _foreign_words(helpers: str) -> frozenset[str]:
    """The words that may mean something outside a kernel's function. The others are its own."""
    return _header_words() | frozenset(re.findall(r"\w+", helpers))


@functools.cache
def _header_words() -> frozenset[str]:
    """With those that the headers' macros paste together, such as `sinf` and `make_int4`."""
    text = " ".join(without_comments(path.read_text()) for path in INCLUDE.iterdir())
    words = set(re.findall(r"\w+", f"{text} {KEYWORDS} pragma unroll"))
    vectors = {f"{word}{count}" for word in words if word.isalpha() for count in (2, 4)}
    return frozenset(words | vectors | {f"make_{v}" for v in vectors} | {f"{w}f" for w in words})


def _host_code(launch: Launch) -> str:
    code = without_comments(source_of(launch))
    if "__shared__" not in code:
        return code
    return _DYNAMIC_SHARED.sub(
        r"static \g<type>* const \g<name> = ::fusescope::AnyPointer{::fusescope::dynamic_shared}",
        code,
    )


def _entry(symbol: str, function: str, arity: int) -> str:
    signature = ", ".join([f"decltype({function})", *map(str, range(arity))])
    return f"FUSESCOPE_ENTRY({symbol}, {function}, {signature})"


def unit_of_one(launch: Launch) -> str:
    """The text as it is. Its entry is called `ALONE`."""
    entry = _entry(ALONE, f"::{launch.name}", len(launch.arguments))
    return f'{_host_code(launch)}\n#line 1 "launcher"\n{entry}\n'


def unit_of_many(pieces: Sequence[Piece]) -> str:
    """Kernels with the same helpers share one copy of them, in a namespace."""
    lines = sorted({include for piece in pieces for include in piece.includes})
    families: dict[str, list[Piece]] = {}
    for piece in pieces:
        families.setdefault(piece.helpers, []).append(piece)
    for number, (helpers, family) in enumerate(families.items()):
        lines += [f"namespace fusescope_family_{number} {{", f'#line 1 "{KERNEL_FILE}"', helpers]
        first_line = helpers.count("\n") + 1
        for piece in family:
            name = f"{piece.symbol}_kernel"
            lines += [
                f"#line {first_line}",
                f"{_SIGNATURE}{piece.function.replace(_SELF, name)}",
                _entry(piece.symbol, name, piece.arity),
            ]
        lines.append("}")
    return "\n".join([*lines, ""])
