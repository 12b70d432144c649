"""The PTX and the cubin of any launch, from whichever of NVIDIA's compilers takes its source."""

import re
from dataclasses import dataclass, field

from fusescope.errors import KernelError, MissingToolError
from fusescope.plan import Launch
from fusescope.runtime.compilers import nvcc, nvrtc, ptx_functions
from fusescope.runtime.compilers.compiled import SOURCE_FILE, Compiled
from fusescope.runtime.faults import KERNEL_FILE, code_of, compile_error, without_comments

_HOST_CODE = re.compile(r"<<<|\b(?:int|void)\s+main\s*\(")
_INLINE_PTX = re.compile(r"\b(?:__)?asm(?:__)?\b")
_NEEDS_NVCC = re.compile("cannot open source file|JIT mode|std|cuda[A-Z]")


@dataclass(frozen=True)
class Ptx:
    text: str = field(repr=False)
    entry: str  # the name of the `.entry`, mangled if it is
    file: str | None  # how the name of the source's `.file` ends; None if the source is this PTX
    first_line: int = 1  # the line of that file which is the source's first
    log: str = field(default="", repr=False)  # the compiler's warnings


def ptx_of(launch: Launch, architecture: int) -> Ptx:
    """PTX text and Triton need none of NVIDIA's compilers for this. A generated kernel needs ptxas
    only to judge its inline PTX, which nothing before ptxas reads."""
    code = code_of(launch)
    if code.loaded is None or code.language == "cuda":
        is_plain = code.author == "generated" and not _INLINE_PTX.search(code.source)
        compiled = (nvrtc.compile_to_ptx if is_plain else compile_for_gpu)(launch, architecture)
        return Ptx(compiled.ptx, compiled.entry, KERNEL_FILE, log=compiled.log)
    if code.loaded.error:
        raise compile_error(launch, *code.loaded.error)
    if code.language == "triton":
        return Ptx(code.loaded.ptx, code.loaded.name, KERNEL_FILE)
    if code.loaded.name not in ptx_functions.kernels(code.source):
        raise compile_error(launch, f"The source must define `.entry {code.loaded.name}`.", None)
    return Ptx(code.source, code.loaded.name, None)


def compile_for_gpu(launch: Launch, architecture: int) -> Compiled:
    """The one compile that is inspected and run. Its PTX is what is simulated."""
    code = code_of(launch)
    if code.language != "cuda":
        ptx = ptx_of(launch, architecture)
        text = ptx.text if ptx.file else _with_own_lines(ptx.text)
        return nvcc.assemble(
            launch, ptx_functions.with_only(ptx.entry, text), ptx.entry, architecture
        )
    if not launch.is_users:
        return nvrtc.compile_cuda(launch, architecture)
    nvrtc.find_nvrtc()
    if _HOST_CODE.search(without_comments(code.source)):
        return nvcc.compile_file(launch, architecture)
    try:
        return nvrtc.compile_cuda(launch, architecture)
    except KernelError as error:
        refusal = error.args[0]
    try:
        return nvcc.compile_file(launch, architecture)
    except MissingToolError as error:
        limit = f"\n{error}" if _NEEDS_NVCC.search(refusal.message) else ""
        raise compile_error(launch, refusal.message + limit, refusal.line) from None


def _with_own_lines(ptx: str) -> str:
    """With line tables that name its own lines, in the place of any that it has."""
    code = re.sub(r"\.section\s+\.debug\w*\s*\{[^}]*\}", _line_ends, without_comments(ptx))
    lines, ended = [], True
    for number, line in enumerate(code.split("\n"), 1):
        if not (bare := line.strip()) or re.match(r"\.(?:loc|file)\b", bare):
            continue
        if ended and re.match(r"(?:[\w$]+:\s*)?\{?\s*[@a-z]", bare):
            lines.append(f"\t.loc 1 {number} 0")
        lines.append(line)
        ended = bare.endswith((";", "{", "}", ":"))
    return "\n".join([*lines, f'\t.file 1 "{SOURCE_FILE}"', ""])


def _line_ends(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")
