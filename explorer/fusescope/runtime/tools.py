"""Which of the tools that the runtime can use are on this machine, and what each is needed for."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from fusescope.errors import MissingToolError
from fusescope.runtime import cache
from fusescope.runtime.cublas import find_cublas
from fusescope.runtime.gpu import has_driver, present_target
from fusescope.runtime.host import blocks_library
from fusescope.runtime.nvrtc import INSTALL, find_nvdisasm, find_nvrtc
from fusescope.runtime.toolchain import find_compiler


@dataclass(frozen=True)
class Tool:
    name: str
    found: bool
    detail: str  # what was found, or how to get it
    cost: str  # what is lost without it


def _compiler() -> str:
    compiler = find_compiler()
    return f"{shutil.which(compiler.command[0])} ({compiler.version})"


def _openmp() -> str:
    library = blocks_library(find_compiler())
    if not library.has_openmp():
        raise MissingToolError("The C++ compiler has none. Use g++, or install libomp for clang++.")
    return f"{library.thread_count()} threads"


def _cupy() -> str:
    try:
        import cupy
    except ImportError:
        raise MissingToolError(INSTALL) from None
    return str(cupy.__version__)


def _nvrtc() -> str:
    nvrtc = find_nvrtc()
    return f"{nvrtc.version} ({nvrtc.path})"


def _headers() -> str:
    if not (folders := find_nvrtc().headers):
        raise MissingToolError(INSTALL)
    return ", ".join(folders)


def _cublas() -> str:
    find_cublas()
    return "through CuPy"


def _gpu() -> str:
    if target := present_target():
        return f"{target.name} (sm_{target.architecture})"
    if has_driver():
        raise MissingToolError(
            "There is an NVIDIA driver, but CuPy is missing or sees no device. "
            "A driver older than 580 needs the cuda12 extra."
        )
    raise MissingToolError("There is no NVIDIA driver.")


_PROBES: tuple[tuple[str, Callable[[], str], str], ...] = (
    ("C++ compiler", _compiler, "No emulator, no CPU schedule and no checking mode."),
    ("OpenMP", _openmp, "The CPU schedule uses one core."),
    ("CuPy", _cupy, "No PTX, SASS, register counts or GPU runs."),
    ("NVRTC", _nvrtc, "No PTX, SASS, register counts or GPU runs."),
    ("CUDA headers", _headers, "NVRTC cannot compile float16 or bfloat16 kernels."),
    ("nvdisasm", find_nvdisasm, "No SASS."),
    ("cuBLAS", _cublas, 'No matmul="library" on a GPU. The CPU uses the BLAS of NumPy.'),
    ("GPU", _gpu, "Kernels run under the emulator, and timings are the CPU schedule's."),
    ("Cache", lambda: str(cache.folder()), "Every kernel is compiled again."),
)


def survey() -> list[Tool]:
    tools = []
    for name, probe, cost in _PROBES:
        try:
            tools.append(Tool(name, True, probe(), cost))
        except MissingToolError as error:
            tools.append(Tool(name, False, str(error), cost))
    return tools
