"""What NVIDIA's compiler makes of a kernel: PTX, SASS, resources, and which line became what."""

import functools
import math
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from fusescope.errors import MissingToolError
from fusescope.plan import Launch
from fusescope.runtime.cache import cached_text
from fusescope.runtime.compilers.compiled import Compiled
from fusescope.runtime.compilers.nvrtc import OLDEST_IN_CUDA_13, find_nvdisasms
from fusescope.runtime.compilers.ptx import compile_for_gpu
from fusescope.runtime.faults import KERNEL_FILE
from fusescope.targets import DEFAULT_TARGET, WARP, Target, reserved_shared_bytes

REGISTERS_PER_PARTITION = 16_384
PARTITIONS = 4  # of a multiprocessor; a warp's registers lie within one
REGISTER_GRANULE = 256
PTX_FILE = ".nv_debug_ptx_txt"  # a cubin's section, and the file that nvdisasm gives for its lines

LineMap = Mapping[int, tuple[int, ...]]
Listing = tuple[str, LineMap]

_PTX_PLACE = re.compile(r"\s*\.loc\s+(\d+ \d+ \d+)(?:.*inlined_at (\d+ \d+ \d+))?")
_PTX_INSTRUCTION = re.compile(r"\s*\{?\s*[@a-z].*;")
_SASS_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s+(.*;)")


@dataclass(frozen=True, eq=False)
class Inspection:
    """A real compile for `architecture`. What depends on the SASS is worked out on first use.

    `ptx_lines` and `sass_lines` map a CUDA line to the lines that came from it, all 1-based.
    Inlined code counts for its own line and for each line that called it.
    """

    architecture: int
    registers: int
    shared_bytes: int  # static and dynamic
    local_bytes: int  # stack and spills
    occupancy: float  # the share of a multiprocessor's warps that can be resident
    ptx: str = field(repr=False)
    ptx_lines: LineMap = field(repr=False)
    _compiled: Compiled = field(repr=False)

    @functools.cached_property
    def _sass(self) -> Listing:
        return _listing(_sass_with_origins(disassemble(self._compiled, self.architecture)))

    @property
    def sass(self) -> str:
        return self._sass[0]

    @property
    def sass_lines(self) -> LineMap:
        return self._sass[1]

    @property
    def instructions(self) -> int:
        """SASS instructions in the kernel's text, without the NOPs that pad it."""
        return sum(not text.startswith("NOP") for text in _SASS_INSTRUCTION.findall(self.sass))


def inspect(launch: Launch, target: Target) -> Inspection:
    target = target if target.is_gpu else DEFAULT_TARGET
    compiled = compile_for_gpu(launch, target.architecture)
    report = compiled.log.partition(f"Compiling entry function '{compiled.entry}'")[2]
    report = report.partition("Compiling entry function")[0]

    def count(what: str) -> int:
        found = re.search(rf"(\d+) {what}", report)
        return int(found[1]) if found else 0

    registers, shared_bytes = count("registers"), count("bytes smem") + launch.shared_bytes
    if not registers:
        raise MissingToolError(f"NVRTC reported no register count. It said: {compiled.log!r}")
    return Inspection(
        target.architecture,
        registers,
        shared_bytes,
        max(count("bytes stack frame"), count("bytes cumulative stack size")),
        occupancy(target, math.prod(launch.block), registers, shared_bytes),
        *_listing(_ptx_with_origins(compiled.ptx)),
        compiled,
    )


def occupancy(target: Target, threads: int, registers: int, shared_bytes: int) -> float:
    blocks = min(room_for_blocks(target, threads, registers, shared_bytes).values())
    return blocks * _round_up(threads, WARP) / target.threads_per_multiprocessor


def room_for_blocks(
    target: Target, threads: int, registers: int, shared_bytes: int
) -> dict[str, int]:
    """How many blocks each of a multiprocessor's resources has room for."""
    warps, most_warps = math.ceil(threads / WARP), target.threads_per_multiprocessor // WARP
    warp_registers = _round_up(registers * WARP, REGISTER_GRANULE)
    shared_granule = 128 if target.architecture >= 80 else 256
    block_shared = _round_up(shared_bytes + reserved_shared_bytes(target), shared_granule)
    return {
        "warps": most_warps // warps,
        "blocks": target.blocks_per_multiprocessor,
        "registers": REGISTERS_PER_PARTITION // warp_registers * PARTITIONS // warps,
        "shared memory": target.shared_bytes_per_multiprocessor // max(block_shared, 1),
    }


def _round_up(count: int, granule: int) -> int:
    return math.ceil(count / granule) * granule


def _listing(lines: Iterable[tuple[str, set[int]]]) -> Listing:
    """Joins lines that each come with the CUDA lines behind them."""
    text, produced = [], defaultdict(list)
    for number, (line, origins) in enumerate(lines, 1):
        text.append(line)
        for origin in origins - {0}:
            produced[origin].append(number)
    return "\n".join(text) + "\n", {line: tuple(produced[line]) for line in sorted(produced)}


def _ptx_with_origins(ptx: str) -> Iterator[tuple[str, set[int]]]:
    """The PTX without its line tables. A `.loc` names only its caller, whose own came earlier."""
    ours = re.search(rf'\.file\s+(\d+) "[^"]*{KERNEL_FILE}"', ptx)
    chains: dict[str | None, set[int]] = {}
    origins: set[int] = set()
    for line in re.split(r"\n\s*\.(?:file|section)\s", ptx)[0].splitlines():
        if place := _PTX_PLACE.match(line):
            sites = [site.split() for site in place.groups() if site]
            origins = {int(number) for file, number, _ in sites if ours and file == ours[1]}
            origins = chains[place[1]] = origins | chains.get(place[2], set())
        else:
            yield line, origins if _PTX_INSTRUCTION.match(line) else set()


def _without_other_kernels(sass: str, entry: str) -> str:
    sections = re.split(r"^(?=\s*\.section\s)", sass, flags=re.MULTILINE)
    own = re.compile(rf"\.text\.{re.escape(entry)}\b")
    return "".join(each for each in sections if "STO_CUDA_ENTRY" not in each or own.search(each))


def _sass_with_origins(sass: str) -> Iterator[tuple[str, set[int]]]:
    """The instructions and labels. Comments before an instruction list its chain of callers."""
    origins: set[int] = set()
    in_comments = False
    for line in sass.splitlines():
        if line.lstrip().startswith("//##") and PTX_FILE not in line:
            numbers = set(map(int, re.findall(rf'{KERNEL_FILE}", line (\d+)', line)))
            origins, in_comments = (origins | numbers if in_comments else numbers), True
        elif instruction := _SASS_INSTRUCTION.match(line):
            in_comments = False
            padding = instruction[1].startswith("NOP")
            yield f"  {line.strip()}", set() if padding else origins
        elif line.endswith(":") and not line.startswith(".text"):
            if not line.startswith(".L"):
                origins = set()  # a new function, perhaps the compiler's own
            yield line, set()


def disassemble(compiled: Compiled, architecture: int) -> str:
    """With the lines of both the CUDA and the PTX, since nvdisasm spends most of a run starting."""
    tools = find_nvdisasms()
    options = ["--print-code", "--print-line-info-inline", "--print-line-info-ptx"]

    def make() -> str:
        for tool in tools:
            command = [tool, *options, str(compiled.cubin_path())]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if not result.returncode:
                return result.stdout
        cure = "Try `pip install --upgrade nvidia-cuda-nvdisasm`."
        if architecture < OLDEST_IN_CUDA_13:
            cure = (
                f"CUDA 13 dropped sm_{architecture}, so it needs an older nvdisasm. Put CUDA 12's "
                "on PATH, from the toolkit or `conda install -c conda-forge cuda-nvdisasm=12`."
            )
        raise MissingToolError(f"{tool} cannot read this kernel ({result.stderr.strip()}). {cure}")

    sass = cached_text([*tools, *options, compiled.cubin.hex()], ".sass", make)
    return _without_other_kernels(sass, compiled.entry)
