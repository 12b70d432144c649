"""Builds many launches at once. A compiler takes longer to start than to compile a small kernel."""

import functools
import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fusescope import codegen
from fusescope.plan import Launch
from fusescope.runtime import cache
from fusescope.runtime.compilers.toolchain import (
    BuildError,
    Compiler,
    Mode,
    build_kernel,
    build_unit,
    flags_for,
    identity,
)
from fusescope.runtime.compilers.translation import ALONE, argument_types, unit_of_many
from fusescope.runtime.faults import code_of
from fusescope.runtime.progress import compile_all

MOST_KERNELS = 128
FEWEST_KERNELS = 4  # worth a second compiler on another core
# The emulator sees only the sum of a batch's __shared__ arrays, and poisons it for each block.
MOST_WITH_SHARED_ARRAYS = 8
LITTLE_WORK = 100_000  # bytes and flops; below it, optimising takes longer than emulating


@dataclass(frozen=True)
class Built:
    """A shared object, and the name of a kernel's entry in it."""

    path: Path
    symbol: str = ALONE


@dataclass(frozen=True)
class _Recipe:
    """What the kernels of one batch agree on."""

    mode: Mode
    flags: tuple[str, ...]
    has_shared_arrays: bool


@dataclass(frozen=True)
class _Batch:
    recipe: _Recipe
    members: Sequence[tuple[str, Launch]]  # with the symbols of their entries


def build_all(compiler: Compiler, requests: Sequence[tuple[Launch, Mode]]) -> list[Built]:
    """Equal kernels compile once, and so does a kernel that an earlier batch held."""
    jobs = [(_recipe(compiler, *request), _symbol(*request)) for request in requests]
    distinct: dict[tuple[_Recipe, str], Launch] = {}
    for job, (launch, _) in zip(jobs, requests, strict=True):
        distinct.setdefault(job, launch)

    built: dict[tuple[_Recipe, str], Built] = {}
    waiting: dict[_Recipe, list[tuple[str, Launch]]] = {}
    batches, follow = [], cache.follower()
    for (recipe, symbol), launch in distinct.items():
        if launch.is_handwritten:  # its macros must not reach other kernels
            batches.append(_Batch(recipe, [(symbol, launch)]))
        elif path := follow(_key(compiler, recipe, symbol)):
            built[recipe, symbol] = Built(path, symbol)
        else:
            waiting.setdefault(recipe, []).append((symbol, launch))
    for recipe, members in waiting.items():
        count = _batch_count(recipe, len(members))
        batches += [_Batch(recipe, members[start::count]) for start in range(count)]

    results = compile_all(lambda batch: _build(compiler, batch), batches, unit="batch")
    for batch, result in zip(batches, results, strict=True):
        for (symbol, _), each in zip(batch.members, result, strict=True):
            built[batch.recipe, symbol] = each
    return [built[job] for job in jobs]


def _recipe(compiler: Compiler, launch: Launch, mode: Mode) -> _Recipe:
    outline, flags = code_of(launch).outline, flags_for(compiler, launch.flags, mode)
    is_small = launch.bytes + launch.flops < LITTLE_WORK
    if mode == "emulator" and is_small and not (outline and outline.serves_other_sizes):
        flags += ("-Og",)
    return _Recipe(mode, flags, outline is not None and outline.has_shared_arrays)


def _symbol(launch: Launch, mode: Mode) -> str:
    """The emulator reports lines, and longer names can move a statement to another one."""
    code = code_of(launch)
    if launch.is_handwritten:  # each way of calling it is checked against its parameters
        return f"{code.digest} {argument_types(launch)}"
    lines = abs(code.outline.layout) if code.outline and mode != "cpu" else 0
    return f"fusescope_{code.digest}_{lines:x}"


def _batch_count(recipe: _Recipe, kernels: int) -> int:
    most = MOST_KERNELS
    if recipe.has_shared_arrays:
        # When checking, an overrun must not land in another kernel's array.
        most = 1 if recipe.mode == "watched" else MOST_WITH_SHARED_ARRAYS
    return max(math.ceil(kernels / most), min(os.cpu_count() or 1, kernels // FEWEST_KERNELS))


def _key(compiler: Compiler, recipe: _Recipe, symbol: str) -> list[str]:
    return [symbol, *recipe.flags, identity(compiler), _printer_identity()]


@functools.cache
def _printer_identity() -> str:
    """Another release may print the same tree otherwise."""
    folder = Path(codegen.__file__).parent
    files = sorted([*folder.glob("*.py"), *folder.glob("helpers/*")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _build(compiler: Compiler, batch: _Batch) -> list[Built]:
    recipe, (_, first) = batch.recipe, batch.members[0]
    if not first.is_handwritten:
        try:
            path = build_unit(compiler, unit_of_many(batch.members), recipe.flags)
        except BuildError:
            pass  # Built alone, the kernel at fault is named, with its own names and line.
        else:
            for symbol, _ in batch.members:
                cache.point(_key(compiler, recipe, symbol), path)
            return [Built(path, symbol) for symbol, _ in batch.members]
    return [Built(build_kernel(compiler, launch, recipe.mode)) for _, launch in batch.members]
