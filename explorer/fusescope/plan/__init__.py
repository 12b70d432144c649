"""The launch plan: the compiler's whole output, as plain data.

The GPU launcher, the emulator, the CPU runner and the exporters all read this and nothing else.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol, get_args

import numpy as np

from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import Array, DType, Shape
from fusescope.targets import HOPPER, Target

ALIGNMENT = 16
"""Kernels assume that every buffer is C-contiguous and starts at a multiple of this."""

FLAGS = {
    "exact": ("--std=c++17", "--fmad=false"),
    "fast": ("--std=c++17", "--fmad=true", "--prec-div=false", "--prec-sqrt=false"),
}

COPIED = (
    "A thread or a later kernel may still need the old values, so the result goes to an array of "
    "its own. The call then copies that over the argument, and this kernel's bytes include it."
)

Dim3 = tuple[int, int, int]
Role = Literal["input", "constant", "output", "temporary", "status"]
Access = Literal["read", "write", "update"]
_STRENGTH = get_args(Access).index
Author = Literal["generated", "built_in", "registered", "loaded", "edited"]
Language = Literal["cuda", "ptx", "triton"]
StepKind = Literal["scaffold", "helpers", "load", "op", "silent", "store", "main_loop"]


def normalised(source: str) -> str:
    """Without what an editor, a web page or a chat adds to a kernel's text, on the same lines."""
    source = re.sub(r"\r\n?", "\n", source).replace("\xa0", " ")
    return re.sub(r"(?m)[\ufeff\u200b]|^ *```[\w+]* *$", "", source)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that kernels use, named after the node whose value it holds.

    The one status buffer, if any, is an int32 that must be zero before a run. A kernel that meets
    an index out of range writes k + 1 there, and `Plan.index_errors[k]` is the message.

    Kernels never name an input's buffer to change it. They write an output that `overwrites` it,
    or update one that `starts_as` a copy of it. Where `Plan.in_place` allows, both may have one
    address. Otherwise a call copies the output over the argument in the end.
    """

    name: str
    shape: Shape
    dtype: DType
    role: Role
    offset: int = 0  # a temporary's first byte in the workspace; dead ones are overlaid
    value: Array | None = field(default=None, repr=False)  # a constant's contents
    starts_as: str | None = None  # of an output: the input whose value it has before any launch
    overwrites: str | None = None  # of an output: the argument whose new value it is

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class BufferArgument:
    """A pointer parameter and its buffer. "write" fills the whole buffer without reading what it
    held. "update" may read it and change any part."""

    name: str
    buffer: str
    access: Access


Argument = BufferArgument | Scalar


def accesses_of(arguments: Iterable[Argument]) -> dict[str, Access]:
    """What a kernel does to each buffer. One that is passed twice has the stronger access."""
    found: dict[str, Access] = {}
    for each in arguments:
        if isinstance(each, BufferArgument):
            found[each.buffer] = max(found.get(each.buffer, "read"), each.access, key=_STRENGTH)
    return found


@dataclass(frozen=True)
class Step:
    """What one op, or one piece of scaffolding, added to a kernel's source."""

    title: str
    why: str
    node: str | None
    lines: tuple[int, ...]
    kind: StepKind = "scaffold"
    index: str | None = None  # the offset expression of a load or store
    arguments: tuple[str, ...] = ()  # the parameters that this step was first to need


@dataclass(frozen=True)
class Matrices:
    """A stack of matrices in a buffer. Offset and strides count elements, and none is negative.

    There is a stride for each batch axis (0 where it is broadcast), then for rows and for columns.
    One of the last two is 1, and the other is a valid leading dimension for BLAS.
    """

    buffer: str
    offset: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Gemm:
    """A library call: `out[*batch, m, n] = a[*batch, m, k] @ b[*batch, k, n]`.

    All three have one floating-point dtype, `out` is contiguous, and halves accumulate in float32.
    """

    batch: Shape
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices
    out: str
    tf32: bool = False


@dataclass(frozen=True)
class Outline:
    """What the compiler knows of a source that it wrote, so that nothing need read it back."""

    headers: tuple[str, ...]
    function_start: int  # the characters before it are the includes and the helpers
    layout: int  # equal for equal kernels whose statements are on the same lines too
    has_shared_arrays: bool  # static ones
    has_rolled_loops: bool
    serves_other_sizes: bool = False


@dataclass(frozen=True)
class Loaded:
    """What it takes, besides its source and flags, to build a kernel of `fs.load_kernel`."""

    language: Language
    name: str  # as the source calls it, such as "reduce<float, 256>"
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # beside it: name, text
    stamp: str = ""  # a digest of the headers that it finds through -I
    lines: range | None = None  # those of the kernel itself in the source, before any edit
    edited: bool = False
    # What Triton made of it, for the plan's target:
    ptx: str = field(default="", repr=False)
    shared_bytes: int | None = None
    error: tuple[str, int | None] | None = None  # a message and its line


@dataclass(frozen=True, eq=False)
class Code:
    """A kernel: CUDA that defines an `extern "C" __global__` function with its launch's name, or
    a source that was `loaded`.

    Two with one `digest` differ at most in names and comments, so one is compiled for both.
    """

    source: str = field(repr=False)
    flags: tuple[str, ...]  # for nvcc and NVRTC, which take the architecture from the target
    digest: str
    author: Author
    architecture: int = 0  # the oldest GPU that has its instructions, where not every one does
    outline: Outline | None = None
    loaded: Loaded | None = None

    @classmethod
    def written(
        cls,
        entry: str,
        source: str,
        flags: tuple[str, ...],
        author: Author,
        architecture: int = 0,
        loaded: Loaded | None = None,
    ) -> "Code":
        """Text that has no kernel IR is equal only to the same text, entered at the same place."""
        source = normalised(source)
        identity = entry, source, flags, author, loaded and vars(loaded)
        digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
        return cls(source, flags, digest, author, architecture, loaded=loaded)

    @property
    def language(self) -> Language:
        return self.loaded.language if self.loaded else "cuda"

    def shared_bytes(self, asked: int) -> int:
        """The dynamic shared memory of a launch. Triton decides its own."""
        own = self.loaded.shared_bytes if self.loaded else None
        return asked if own is None else own


class Loader(Protocol):
    """Gives a loaded kernel's code once the target is known. `source` is its own, or an edit."""

    def code(self, source: str, architecture: int) -> Code: ...


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel with its arguments and its geometry, or a call of a library."""

    name: str
    kind: str
    nodes: tuple[str, ...]
    code: Code | None  # in this launch's own names; None for a library call
    steps: tuple[Step, ...] = field(repr=False)
    schedule: Mapping[str, Any]
    grid: Dim3
    block: Dim3
    arguments: tuple[Argument, ...]  # in the order of the kernel's parameters
    bytes: int
    flops: int
    shared_bytes: int = 0  # dynamic shared memory
    gemm: Gemm | None = None  # what a launch of kind "library" does
    in_place: tuple[
        str, ...
    ] = ()  # the outputs that it can write over the inputs that they replace
    copied_bytes: int = 0  # the part of `bytes` for copying an output of its over an argument

    @property
    def pointers(self) -> list[BufferArgument]:
        return [each for each in self.arguments if isinstance(each, BufferArgument)]

    @property
    def accesses(self) -> dict[str, Access]:
        return accesses_of(self.arguments)

    @property
    def source(self) -> str | None:
        return self.code.source if self.code else None

    @property
    def flags(self) -> tuple[str, ...]:
        return self.code.flags if self.code else ()

    @property
    def architecture(self) -> int:
        return self.code.architecture if self.code else 0

    @property
    def is_specific(self) -> bool:
        """Whether it runs on its own architecture and on no later one, as wgmma does."""
        if loaded := self.loaded:
            return f".target sm_{self.architecture}a" in loaded.ptx
        return self.architecture == HOPPER

    @property
    def edited(self) -> bool:
        if loaded := self.loaded:
            return loaded.edited
        return self.code is not None and self.code.author == "edited"

    @property
    def loaded(self) -> Loaded | None:
        return self.code.loaded if self.code else None

    @property
    def entry(self) -> str:
        """What its source calls the kernel."""
        return self.loaded.name if self.loaded else self.name

    @property
    def is_users(self) -> bool:
        """Whether a user wrote the kernel, so that it is tried in the worker before it runs."""
        return self.code is not None and self.code.author in ("registered", "loaded", "edited")

    @property
    def is_handwritten(self) -> bool:
        """Such a kernel is for a GPU whatever the target, so a CPU can only emulate it."""
        return self.code is not None and self.code.author != "generated"


@dataclass(frozen=True, eq=False)
class Plan:
    """Launches in order, over named buffers. An empty output has a buffer and no launch."""

    name: str
    target: Target
    buffers: Mapping[str, Buffer]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # distinct, and never inputs or constants
    launches: tuple[Launch, ...]
    workspace_bytes: int = 0
    index_errors: tuple[str, ...] = ()

    @cached_property
    def in_place(self) -> Mapping[str, str]:
        """The outputs that may have the memory of the input that they start as or overwrite,
        because no thread needs an element of it that has changed. Each maps to its input."""
        first: dict[str, int] = {}
        last: dict[str, int] = {}
        for index, launch in enumerate(self.launches):
            for name in launch.accesses:
                first.setdefault(name, index)
                last[name] = index
        starts = {name: self.buffers[name].starts_as for name in self.outputs}
        updated = {
            output: start
            for output, start in starts.items()
            if start is not None and last.get(start, -1) < first.get(output, len(self.launches))
        }
        written = (name for launch in self.launches for name in launch.in_place)
        return updated | {name: str(self.buffers[name].overwrites) for name in written}

    @cached_property
    def copied_back(self) -> Mapping[str, str]:
        """The outputs that a call must copy over an argument, each with that argument."""
        replaced = {name: self.buffers[name].overwrites for name in self.outputs}
        return {k: old for k, old in replaced.items() if old and self.in_place.get(k) != old}

    def with_copies_counted(self) -> "Plan":
        """Those copies are no launches, so the last launch that writes the output is charged."""
        if not self.copied_back:
            return self
        pending, launches = set(self.copied_back), []
        for launch in reversed(self.launches):
            own = [self.buffers[x] for x, how in launch.accesses.items() if how != "read"]
            copied = sum(x.nbytes * (4 if x.starts_as else 2) for x in own if x.name in pending)
            pending -= {buffer.name for buffer in own}
            if more := copied - launch.copied_bytes:
                steps = (*launch.steps, Step("Copy over the argument", COPIED, None, (), "silent"))
                launch = replace(
                    launch, bytes=launch.bytes + more, copied_bytes=copied, steps=steps
                )
            launches.append(launch)
        return replace(self, launches=tuple(launches[::-1]))

    @cached_property
    def calls_library(self) -> bool:
        """Whether any launch is a call of cuBLAS or BLAS."""
        return any(launch.code is None for launch in self.launches)

    @cached_property
    def has_loaded(self) -> bool:
        return any(launch.loaded for launch in self.launches)

    @cached_property
    def kernels(self) -> Mapping[str, Sequence[Launch]]:
        """The launches of each distinct kernel, by its digest."""
        found: dict[str, list[Launch]] = {}
        for launch in self.launches:
            if launch.code:
                found.setdefault(launch.code.digest, []).append(launch)
        return found


def portable(plan: Plan) -> Plan:
    """Without what only explains the plan, and does not pickle."""
    launches = tuple(replace(launch, steps=(), schedule={}) for launch in plan.launches)
    return replace(plan, buffers=dict(plan.buffers), launches=launches)


def architecture_flags(architecture: int, is_specific: bool = False) -> tuple[str, ...]:
    """What a compiler that is given no target needs besides a launch's `flags`. CUDA 13 compiles
    for sm_75 by default, and refuses anything older."""
    return (
        (f"--gpu-architecture=sm_{architecture}{'a' * is_specific}",) if architecture > 75 else ()
    )
