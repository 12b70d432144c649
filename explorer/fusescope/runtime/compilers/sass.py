"""A kernel's SASS as instructions, each with the line of PTX that it came from."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from fusescope.runtime.compilers import ptx_functions
from fusescope.runtime.compilers.compiled import Compiled
from fusescope.runtime.compilers.inspection import PTX_FILE, disassemble

PTX_SECTION = f"{PTX_FILE}\0".encode()

_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s+(?:@(\S+)\s+)?([A-Z][\w.]*)\s*(.*?)\s*;")
_PLACE = re.compile(rf'\s*//## File ".*{PTX_FILE}.*", line (\d+)')
_TARGET = re.compile(r"`\((.*)\)")


@dataclass(frozen=True, slots=True, eq=False)
class Sass:
    labels: tuple[str, ...]  # a function's name is one
    guard: str | None
    opcode: str  # with its modifiers, as in "LDS.128"
    operands: str
    ptx_line: int  # 0 where it is not known

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def target(self) -> str | None:
        """The label that it branches to, or calls."""
        found = _TARGET.search(self.operands) if self.name in ("BRA", "CALL") else None
        return found[1] if found else None

    @property
    def width(self) -> int:
        """The bytes that a load or a store moves for each lane."""
        found = re.search(r"\.[US]?(8|16|64|128|256)\b", self.opcode)
        return int(found[1]) // 8 if found else 4


def sass_of(compiled: Compiled, architecture: int, ptx: str) -> list[Sass]:
    """The lines are those of `ptx`, which may lack some of what was assembled."""
    lines = dict(_same_lines(_ptx_inside(compiled.cubin), ptx))
    found, labels, line = [], list[str](), 0
    for text in disassemble(compiled, architecture).splitlines():
        if instruction := _INSTRUCTION.match(text):
            guard, opcode, operands = instruction.groups()
            found.append(Sass(tuple(labels), guard, opcode, operands, line))
            labels.clear()
        elif place := _PLACE.match(text):
            line = lines.get(int(place[1]), 0)
        elif text.endswith(":"):
            labels.append(text[:-1])
    return found


def _ptx_inside(cubin: bytes) -> str:
    """The cubin's copy of its PTX, which the line table refers to. A cubin is a 64-bit ELF file."""
    start, size, count, names = struct.unpack_from("<40xQ10xHHH", cubin)
    sections = [struct.unpack_from("<I20xQQ", cubin, start + k * size) for k in range(count)]
    for name, offset, length in sections:
        if cubin.startswith(PTX_SECTION, sections[names][1] + name):
            return cubin[offset : offset + length].decode(errors="replace").replace("\0", "\n")
    return ""


def _same_lines(assembled: str, ptx: str) -> Iterator[tuple[int, int]]:
    """Each function has the same statements in both, but not the same comments and line tables."""
    theirs = _statements(assembled)
    for name, ours in _statements(ptx).items():
        numbers: dict[str, list[int]] = {}
        for number, text in reversed(ours):
            numbers.setdefault(text, []).append(number)
        for number, text in theirs.get(name, ()):
            if numbers.get(text):
                yield number, numbers[text].pop()


def _statements(ptx: str) -> dict[str, list[tuple[int, str]]]:
    code, found = ptx_functions.blanked(ptx), {}
    for function in ptx_functions.functions(ptx):
        lines = code[function.start : function.end].split("\n")
        first = code.count("\n", 0, function.start) + 1
        found[function.name] = [(k, "".join(x.split())) for k, x in enumerate(lines, first)]
    return found
