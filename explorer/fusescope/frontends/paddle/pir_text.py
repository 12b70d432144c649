"""Finds the programs in a log or a pasted message, and chooses one."""

import re
from dataclasses import dataclass, field, replace

from fusescope.errors import OptionError
from fusescope.frontends.paddle.description import (
    Description,
    FormatError,
    Op,
    Tensor,
    check_nesting,
    check_op_count,
    walk,
)
from fusescope.frontends.paddle.pir import describe_pir
from fusescope.frontends.paddle.pir_lines import HEAD, read_line

COMPILED = ("cinn_runtime.jit_kernel", "pd_op.ap_variadic", "_kernel)")
"""How the name ends of an op that stands for code which is no longer in the log."""
MOST_LISTED = 12

_INVISIBLE = re.compile("[\ufeff\u200b]|\x1b\\[[\\d;]*m")
_BANNER = re.compile(r"===-+===$")
_ELSE = re.compile(r"\}\s*else\s*\{$")
_PIECE_OF_AN_OP = re.compile(r"^\(%\w*(?:,|\)\s*(?:=|$)|$)|->\s*(?:\w+\.|vec\[)?tensor<")


@dataclass
class Printed:
    """One program of a log. A fragment is a run of ops with no braces around it."""

    title: str
    line: int
    is_fragment: bool
    ops: list[Op] = field(default_factory=list)
    types: dict[str, Tensor] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    count: int = 0
    problem: str | None = None

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be opened."""
        compiled = (op.kind for op in walk(self.ops) if op.kind.endswith(COMPILED))
        if kind := next(compiled, None):
            return f"it is already compiled, and {kind} does not say what it computes"
        return self.problem


def read_text(text: str, file: str, choice: int | None = None) -> Description:
    """Opens program number `choice`, or else the last that still holds its ops."""
    programs = _Log(file).read(text)
    if not programs:
        raise FormatError(
            f"{file} holds no Paddle program. Printed PIR is UTF-8 text with lines such as "
            '(%1) = "pd_op.relu" (%0) {} : (tensor<4xf32>) -> tensor<4xf32>. For a saved model, '
            "pass its .json, .pdmodel or __model__ file."
        )
    if choice is not None and not 1 <= choice <= len(programs):
        raise OptionError(f"{file} has no program {choice}. It has {_contents(programs)}.")
    # An op that is quoted in a message is a fragment too, so whole programs come first.
    number = choice or max(
        range(1, len(programs) + 1),
        key=lambda k: (not programs[k - 1].is_fragment, not programs[k - 1].obstacle, k),
    )
    program = programs[number - 1]
    if program.obstacle:
        raise FormatError(
            f"The program at line {program.line} of {file} cannot be opened: {program.obstacle}. "
            "Paste a whole program from before it was compiled, with each op on one line."
        )
    description = describe_pir(program.ops, program.types, file)
    if len(programs) == 1:
        return description
    note = (
        f"This is program {number} of {len(programs)} in {file}. To open another, add "
        f"#program=N to the end of the path or text: {_contents(programs)}."
    )
    return replace(description, notes=[note, *description.notes])


def _contents(programs: list[Printed]) -> str:
    entries = [
        f"{number}, at line {program.line}"
        + (f", {program.title}" if program.title else "")
        + (f" ({program.obstacle})" if program.obstacle else "")
        for number, program in enumerate(programs, 1)
    ]
    if len(entries) > MOST_LISTED:
        entries[MOST_LISTED // 2 : -MOST_LISTED // 2] = ["..."]
    return "; ".join(entries)


class _Log:
    """Reads line by line. Whatever precedes an op or a brace on its line is passed over."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.programs: list[Printed] = []
        self.current: Printed | None = None
        self.open_ops: list[Op] = []  # whose regions are being read, the innermost last
        self.title = ""

    def read(self, text: str) -> list[Printed]:
        for number, raw in enumerate(_INVISIBLE.sub("", text).splitlines(), 1):
            line = raw.strip()
            if head := HEAD.search(line):
                self.read_op(line, head, number)
            elif _PIECE_OF_AN_OP.search(line):
                self.fail(f"line {number} is only part of an op", number)
            elif _ELSE.search(line) and self.open_ops:
                self.open_ops[-1].regions.append([])
            elif line.endswith("{"):
                self.start(number, is_fragment=False, label=line[:-1].strip())
            elif line.endswith("}") and "{" not in line:
                self.close()
            elif _BANNER.search(line):
                self.abandon()
            elif "IRPrinting on" in line:
                self.title = line.partition("IRPrinting on")[2].replace("builtin.module", "")
        self.abandon()
        return [program for program in self.programs if program.count]

    def read_op(self, text: str, head: re.Match[str], number: int) -> None:
        try:
            line = read_line(text, head)
        except ValueError as error:
            self.fail(f"line {number} is cut off or damaged ({error})", number)
            return
        program = self.current
        repeats = program is not None and not program.defined.isdisjoint(line.op.writes)
        if program is None or (repeats and program.is_fragment):
            program = self.start(number, is_fragment=True)
        elif repeats:
            self.fail(f"line {number} defines {', '.join(line.op.writes)} again", number)
        program.count += 1
        check_op_count(program.count, self.file)
        program.defined.update(line.op.writes)
        for name, tensor in line.types.items():
            program.types.setdefault(name, tensor)
        self.region(program).append(line.op)
        if line.op.regions:
            self.open_ops.append(line.op)
            check_nesting(len(self.open_ops), self.file)

    def region(self, program: Printed) -> list[Op]:
        return self.open_ops[-1].regions[-1] if self.open_ops else program.ops

    def start(self, number: int, is_fragment: bool, label: str = "") -> Printed:
        self.abandon()
        self.current = Printed((self.title or label).strip(" :")[-80:], number, is_fragment)
        self.programs.append(self.current)
        self.title = ""
        return self.current

    def close(self) -> None:
        if self.open_ops:
            self.open_ops.pop()
        else:
            self.current = None

    def abandon(self) -> None:
        """Ends the current program where no brace did."""
        program = self.current
        if program and (self.open_ops or not program.is_fragment):
            program.problem = program.problem or "it is cut off before its closing brace"
        self.current, self.open_ops = None, []

    def fail(self, problem: str, number: int) -> None:
        program = self.current or self.start(number, is_fragment=True)
        program.count += 1
        program.problem = program.problem or problem
