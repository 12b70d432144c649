"""What can go wrong in a kernel, and the launches that CUDA itself would refuse."""

import ctypes
import math
import re
from dataclasses import dataclass, field
from typing import Literal, get_args

from fusescope.errors import KernelError
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import CTYPES, is_float
from fusescope.plan import Argument, Code, Gemm, Launch, Plan
from fusescope.plan.geometry import MAX_BLOCK
from fusescope.targets import (
    MAX_GRID,
    MAX_PARAMETER_BYTES,
    MAX_STATIC_SHARED_BYTES,
    MAX_THREADS,
    Target,
    most_shared_bytes,
)

KERNEL_FILE = "kernel.cu"  # what compilers are told that the source is called
POINTER_BYTES = 8
LIBRARY_CALL = (
    "This launch is a call of cuBLAS or BLAS, so it has no CUDA to compile or inspect. "
    'Use matmul="generated" for a kernel.'
)

_BOUNDS = re.compile(r"__launch_bounds__\s*\(\s*(\d+)\s*[,)][^;{(]*?\b(\w+)\s*\(")
PTX_PARAMETER = re.compile(r"\.param\b[^,]*?\.([usfb])(\d+)[^,\[]*(?:\[(\d+)\])?")
_COMMENT_OR_LITERAL = re.compile(
    r"""(//(?:\\\n|[^\n])*|/\*.*?\*/)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL
)


FindingKind = Literal[
    # What a running kernel does wrong, in the order of `Kind` in simulator/native/findings.h. A
    # kind names the fault and not how it was found, so any way of running a kernel can report it.
    "out_of_bounds",
    "misaligned",
    "read_only_write",
    "unwritten_output",
    "unwritten_read",
    "uninitialised_variable",
    "block_race",
    "missing_barrier",
    "missing_wait",
    "order_dependence",
    "divergent_barrier",
    "divergent_warp",
    "bad_shuffle",
    "bad_operand",
    "crash",
    "hang",
    "missing_fence",
    "failed_assert",
    # Why a kernel does not start.
    "compile_error",
    "bad_launch",
]


class Fault(ctypes.Structure):
    """Laid out as in simulator/native/findings.h."""

    _fields_ = (
        ("line", ctypes.c_int),
        ("number", ctypes.c_int),
        ("code", ctypes.c_longlong),
        ("block", ctypes.c_longlong),
        ("message", ctypes.c_char * 400),
    )

    @property
    def kind(self) -> FindingKind:
        kind: FindingKind = get_args(FindingKind)[self.number]
        return kind


@dataclass(frozen=True)
class Finding:
    """A fault in a kernel. `line` is 1-based in its source. `message` is for people, and `kind`
    is for code. A note is worth knowing, and is no fault."""

    kernel: str
    line: int | None
    message: str
    kind: FindingKind = "crash"
    is_note: bool = field(default=False, repr=False)

    def __str__(self) -> str:
        place = self.kernel if self.line is None else f"{self.kernel}, line {self.line}"
        return f"{place}: {self.message}"


def kernel_error(
    launch: Launch, message: str, line: int | None = None, kind: FindingKind = "bad_launch"
) -> KernelError:
    """An error whose one argument is the Finding."""
    return KernelError(Finding(launch.name, line, message, kind))


def compile_error(launch: Launch, message: str, line: int | None) -> KernelError:
    """In a generated kernel, the only text that is not fusescope's own is a registered op's."""
    lines = source_of(launch).split("\n")
    if not launch.is_handwritten and line and line <= len(lines):
        message += (
            f"\n  {lines[line - 1].strip()}\n"
            "If this line holds a registered op, correct its CUDA expression."
        )
    return kernel_error(launch, message, line, "compile_error")


def missing_entry(launch: Launch) -> KernelError:
    linkage = "" if launch.loaded else 'extern "C" '
    message = f"The source must define `{linkage}__global__ void {launch.entry}(...)`."
    return kernel_error(launch, message, kind="compile_error")


def code_of(launch: Launch) -> Code:
    if launch.code is None:
        raise kernel_error(launch, LIBRARY_CALL)
    return launch.code


def source_of(launch: Launch) -> str:
    return code_of(launch).source


def without_comments(source: str) -> str:
    """The same code on the same lines."""
    return _COMMENT_OR_LITERAL.sub(
        lambda match: " " + "\n" * match[0].count("\n") if match[1] else match[0], source
    )


def check_launch(launch: Launch) -> None:
    """Refuses a geometry or a parameter list that no GPU accepts."""
    for name, sizes, least, limits in (
        ("grid", launch.grid, 0, MAX_GRID),
        ("block", launch.block, 1, MAX_BLOCK),
    ):
        if not all(least <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
            raise kernel_error(launch, f"CUDA allows a {name} of 1 up to {limits}, not {sizes}.")
    threads = math.prod(launch.block)
    if threads > MAX_THREADS:
        raise kernel_error(launch, f"CUDA allows {MAX_THREADS} threads in a block, not {threads}.")
    # A scalar counts as a pointer, since the host passes every argument in a word.
    if len(launch.arguments) * POINTER_BYTES > MAX_PARAMETER_BYTES:
        raise kernel_error(
            launch,
            f"CUDA allows {MAX_PARAMETER_BYTES} bytes of parameters, which is "
            f"{MAX_PARAMETER_BYTES // POINTER_BYTES} pointers, not {len(launch.arguments)}.",
        )
    if launch.is_handwritten and not launch.loaded:
        _check_signature(launch, threads)


def _check_signature(launch: Launch, threads: int) -> None:
    code = without_comments(source_of(launch))
    if launch.name not in re.findall(r"\b(\w+)\s*\(", code) or not re.search(
        r'\bextern\s*"C"', code
    ):
        raise missing_entry(launch)
    bounds = next((each for each in _BOUNDS.finditer(code) if each[2] == launch.name), None)
    if bounds and threads > int(bounds[1]):
        raise kernel_error(
            launch,
            f"The block has {threads} threads, but __launch_bounds__ allows {bounds[1]}. "
            "Change one to match the other.",
            code.count("\n", 0, bounds.start()) + 1,
        )


def checked_gemm(plan: Plan, launch: Launch) -> Gemm:
    """cuBLAS or BLAS checks no bounds, and the checking mode cannot see into it."""
    gemm = launch.gemm
    if gemm is None:
        raise kernel_error(launch, "This launch has neither CUDA nor a GEMM to compute.")
    out = plan.buffers[gemm.out]
    fits = math.prod(out.shape) == math.prod(gemm.batch) * gemm.m * gemm.n
    for matrices, sizes in ((gemm.a, (gemm.m, gemm.k)), (gemm.b, (gemm.k, gemm.n))):
        buffer, shape = plan.buffers[matrices.buffer], (*gemm.batch, *sizes)
        reach = sum((n - 1) * step for n, step in zip(shape, matrices.strides, strict=True))
        fits &= not all(shape) or matrices.offset + reach < math.prod(buffer.shape)
        fits &= buffer.dtype == out.dtype and min(matrices.offset, *matrices.strides) >= 0
    if not fits:
        message = f"Out of bounds: the buffers do not hold {gemm}."
        raise kernel_error(launch, message, kind="out_of_bounds")
    return gemm


def check_shared_memory(launch: Launch, target: Target, static_bytes: int) -> None:
    if static_bytes > MAX_STATIC_SHARED_BYTES:
        raise kernel_error(
            launch,
            f"CUDA allows {MAX_STATIC_SHARED_BYTES} bytes of __shared__ arrays, and these take "
            f"about {static_bytes}. Make them smaller.",
        )
    limit = max(most_shared_bytes(target), MAX_STATIC_SHARED_BYTES)
    if launch.shared_bytes < 0 or static_bytes + launch.shared_bytes > limit:
        raise kernel_error(
            launch,
            f"A block on {target.name} may use {limit} bytes of shared memory, "
            f"not {static_bytes + launch.shared_bytes}.",
        )


def wrong_parameters(launch: Launch) -> str:
    listed = ", ".join(
        f"{CTYPES[x.dtype].memory} {x.name}"
        if isinstance(x, Scalar) and not x.is_struct
        else x.name
        for x in launch.arguments
    )
    noun = "pointers" if len(launch.pointers) == len(launch.arguments) else "pointers and scalars"
    return f"Compile error: {launch.entry} must take exactly these {noun}: {listed}."


def check_parameters(launch: Launch, ptx: str, entry: str) -> None:
    """A launch on a GPU checks nothing, and would read bytes that were never passed."""
    found = re.search(rf"\.entry\s+{re.escape(entry)}\s*\(([^)]*)", without_comments(ptx))
    declared = PTX_PARAMETER.findall(found[1]) if found else []
    if len(declared) != len(launch.arguments) or not all(map(_fits, launch.arguments, declared)):
        raise kernel_error(launch, wrong_parameters(launch), kind="compile_error")


def _fits(argument: Argument, declared: tuple[str, str, str]) -> bool:
    """PTX declares a struct as an array of bytes, and may declare any number as bits."""
    letter, bits, count = declared
    if not isinstance(argument, Scalar):
        return letter in "usb" and bits == "64" and not count
    same_kind = letter == "b" or argument.is_struct or (letter == "f") == is_float(argument.dtype)
    return same_kind and int(bits) // 8 * int(count or 1) == argument.dtype.itemsize
