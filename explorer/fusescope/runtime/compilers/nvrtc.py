"""Compiles CUDA with NVRTC, which needs no GPU. The only user of CuPy's NVRTC bindings."""

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fusescope.errors import MissingToolError
from fusescope.plan import Code, Launch
from fusescope.runtime.cache import cached_text, kept_text
from fusescope.runtime.compilers import ptx_functions
from fusescope.runtime.compilers.compiled import (
    SOURCE_FILE,
    Compiled,
    architecture_name,
    first_error,
)
from fusescope.runtime.compilers.includes import (
    IN_NVRTC,
    whole_text,
    with_definitions,
    without_host_headers,
)
from fusescope.runtime.compilers.nvcc import find_programs
from fusescope.runtime.compilers.signature import probe_for, read_probe
from fusescope.runtime.faults import code_of, missing_entry

OLDEST_IN_CUDA_12 = 50
OLDEST_IN_CUDA_13 = 75
INSTALL = (
    "Install it with `pip install 'fusescope[cuda13]'`, or 'fusescope[cuda12]' beside "
    "cupy-cuda12x. NVIDIA makes no macOS build."
)


@dataclass(frozen=True)
class Nvrtc:
    bindings: Any
    version: str
    path: str
    architectures: tuple[int, ...]
    headers: tuple[str, ...]


@functools.cache
def find_nvrtc() -> Nvrtc:
    try:
        from cuda import pathfinder
        from cupy.cuda import nvrtc
    except ImportError as error:
        raise MissingToolError(
            f"PTX, SASS and GPU runs need CuPy 14 ({error}). {INSTALL}"
        ) from None
    try:
        major, minor = nvrtc.getVersion()
        path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except (RuntimeError, OSError):
        raise MissingToolError(f"CuPy is installed, but not NVIDIA's NVRTC. {INSTALL}") from None
    headers = [pathfinder.find_nvidia_header_directory("cudart")]
    # CUDA 12 ships crt/ in a wheel of its own. Asking otherwise would find a system toolkit's.
    if headers[0] and not Path(headers[0], "crt").is_dir():
        headers.append(pathfinder.find_nvidia_header_directory("nvcc"))
    architectures = tuple(nvrtc.getSupportedArchs())
    return Nvrtc(nvrtc, f"{major}.{minor}", path, architectures, tuple(filter(None, headers)))


def find_nvdisasms() -> list[str]:
    """The wheel's, then the CUDA toolkit's, which may be old enough for an old GPU."""
    find_nvrtc()
    if not (paths := find_programs("nvdisasm")):
        raise MissingToolError("SASS needs nvdisasm: `pip install nvidia-cuda-nvdisasm`.")
    return paths


def switch_to(major: int) -> str:
    """The commands that replace CuPy's build. Its two wheels overwrite each other's files."""
    return f"`pip uninstall cupy-cuda12x cupy-cuda13x`, then `pip install 'fusescope[cuda{major}]'`"


def cure_for(architecture: int, nvrtc: Nvrtc) -> str:
    """For an architecture that this NVRTC lacks."""
    if architecture < OLDEST_IN_CUDA_12:
        return f"CuPy 14 needs a GPU of sm_{OLDEST_IN_CUDA_12} or later."
    if architecture < OLDEST_IN_CUDA_13:
        return f"Only CUDA 12 has it: run {switch_to(12)}."
    package = "nvidia-cuda-nvrtc-cu12" if nvrtc.version.startswith("12.") else "nvidia-cuda-nvrtc"
    return f"It needs a newer NVRTC: run `pip install --upgrade {package}`."


def compile_cuda(launch: Launch, architecture: int) -> Compiled:
    return _Job.of(launch, architecture).result()


def compile_to_ptx(launch: Launch, architecture: int) -> Compiled:
    """It may have no cubin, because ptxas takes about as long as all the rest."""
    whole = _Job.of(launch, architecture)
    if (kept := kept_text(whole.key)) is not None:
        return Compiled.from_json(kept)
    return replace(whole, architecture=whole.architecture.replace("sm_", "compute_")).result()


@dataclass(frozen=True)
class _Job:
    launch: Launch
    text: str
    architecture: str  # as NVRTC names it
    nvrtc: Nvrtc

    @classmethod
    def of(cls, launch: Launch, architecture: int) -> "_Job":
        code, nvrtc = code_of(launch), find_nvrtc()
        if architecture not in nvrtc.architectures:
            raise MissingToolError(
                f"NVRTC {nvrtc.version} compiles for sm_{min(nvrtc.architectures)} to "
                f"sm_{max(nvrtc.architectures)}, but not sm_{architecture}. "
                f"{cure_for(architecture, nvrtc)} Or choose another target."
            )
        text = text_for_nvrtc(code) + probe_for(code)
        return cls(launch, text, architecture_name(text, architecture), nvrtc)

    @property
    def options(self) -> list[str]:
        headers = self.nvrtc.headers
        options = [*self.launch.flags, f"-arch={self.architecture}", "-lineinfo"]
        options += ["--ptxas-options=-v", *(f"-I{folder}" for folder in headers)]
        # CUDA 13 keeps CUB and libcu++ in a folder of their own.
        return options + [f"-I{folder}/cccl" for folder in headers[:1]]

    @property
    def key(self) -> list[str]:
        return [self.text, self.launch.entry, *self.options, self.nvrtc.version, self.nvrtc.path]

    def result(self) -> Compiled:
        return Compiled.from_json(cached_text(self.key, ".json", lambda: _compile(self).to_json()))


def text_for_nvrtc(code: Code) -> str:
    if code.author == "generated":
        return code.source
    return with_definitions(without_host_headers(whole_text(code, SOURCE_FILE)), IN_NVRTC)


def _compile(job: _Job) -> Compiled:
    launch, nvrtc = job.launch, job.nvrtc
    bindings, entry = nvrtc.bindings, launch.entry
    program = bindings.createProgram(job.text, SOURCE_FILE, [], [])
    try:
        if launch.loaded:
            bindings.addNameExpression(program, entry)
        # With a driver, NVRTC has a cache of its own, and a hit there logs no register count.
        uncached = ["--no-cache"] if tuple(map(int, nvrtc.version.split("."))) >= (12, 9) else []
        bindings.compileProgram(program, job.options + uncached)
        if launch.loaded:
            entry = bindings.getLoweredName(program, entry)
        ptx, signature = bindings.getPTX(program).decode(errors="replace"), ""
        if launch.is_handwritten:
            ptx, signature, _ = read_probe(ptx_functions.with_only(entry, ptx))
        if not re.search(rf"\.entry {re.escape(entry)}\b", ptx):
            raise missing_entry(launch)
        cubin = b""
        if job.architecture.startswith("sm_"):
            cubin = bindings.getCUBIN(program) + b"\0"  # CuPy drops the last byte
        return Compiled(ptx, cubin, bindings.getProgramLog(program), entry, signature)
    except bindings.NVRTCError as error:
        log = bindings.getProgramLog(program).strip() or str(error)
        if not nvrtc.headers and "cannot open source file" in log:
            raise MissingToolError(f"This kernel needs the CUDA headers. {INSTALL}") from None
        raise first_error(launch, log) from None
    finally:
        bindings.destroyProgram(program)
