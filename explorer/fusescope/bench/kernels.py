"""Races each workload's entries in turns, after checking that each gives the right answer."""

import ctypes
import math
import os
import platform
import statistics
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fusescope import machine
from fusescope.bench.peers import Peers, Run, has_matmul
from fusescope.bench.sample import Sample
from fusescope.errors import KernelError
from fusescope.examples.workloads import BIAS_GELU_TANH, MEMORY_BOUND, WORKLOADS, Argument, Workload
from fusescope.ir.dtypes import FLOAT32, Array
from fusescope.program import Program, compile
from fusescope.runtime.executable import Kind
from fusescope.targets import MIB
from fusescope.timing.estimates import estimate_of, profiles_by_launch
from fusescope.timing.profiler.launches import data_of
from fusescope.timing.stopwatch import time_call
from fusescope.verify.progress import quietly

ROUNDS = 3
SLICE_ELEMENTS = 1 << 22
RACED = {"bias_gelu_tanh": BIAS_GELU_TANH, **WORKLOADS}
TOLERANCES = {"float32": 2e-3, "float16": 2e-2, "bfloat16": 6e-2}
"""A screen for every element, as a share of the largest. It is blind to small ones, so the oracle
also judges a sample."""

SQUARE = {"M": 4096, "N": 4096}
CPU_SIZES: dict[str, Mapping[str, int]] = {
    "chain20": {"N": 1 << 24},
    "adam": {"N": 1 << 24},
    "masked_softmax": {"B": 2, "H": 8, "S": 1024},
    "cross_entropy": {"M": 512, "V": 50257},
    "column_sum": {"M": 16384, "N": 1024},
    "layernorm_backward": {"M": 8192, "N": 2048},
    "rope": {"B": 2, "H": 16, "S": 4096, "D": 128},
    "embedding_layernorm": {"B": 16, "S": 1024, "V": 50257, "N": 1024},
    "matmul_bias_gelu": {"M": 1024, "K": 1024, "N": 4096},
    "matmul_bias_residual": {"M": 2048, "K": 1024, "N": 2048},
    "mlp": {"M": 512, "K": 1024, "N": 4096},
    "attention": {"B": 2, "H": 8, "S": 1024, "D": 64},
    "conv_bn_relu": {"B": 8, "C": 128, "N": 128, "H": 56, "W": 56},
    "depthwise_bn_relu": {"B": 16, "N": 144, "H": 56, "W": 56},
}
"""Where it is not 4096 x 4096. The memory-bound ones read 64 MB or more, in float32."""


def level_the_field() -> None:
    """Gives every entry huge pages, and memory that it has used before, as on a GPU.

    NumPy asks for huge pages and PyTorch does not, which alone would double the apparent lead.
    This must run before PyTorch is imported.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, -1)


def device() -> tuple[Kind, str]:
    target = None if machine.present_target() else "cpu"
    executable = compile(np.negative, np.ones(1), target=target)._executable
    if executable.kind == "emulator":
        raise KernelError(f"Kernels run on the {executable.device}, which is never timed.")
    return executable.kind, executable.device


def copy_bandwidth(kind: Kind) -> float:
    """In GB/s, read and written together, by the faster of a plain copy and a copying kernel."""
    peers = Peers(WORKLOADS["adam"], [np.ones(64 * MIB, FLOAT32)], kind == "gpu")
    (x,) = peers.arrays
    kernel = compile(np.copy, x, target=None if kind == "gpu" else "cpu")
    runs = (x.copy, lambda: kernel(x))
    return float(2 * x.nbytes / min(time_call(run, kind).median_ms for run in runs) / 1e6)


def full_inputs(workload: Workload) -> list[Array]:
    """Drawn in slices on every core. One core takes over a minute for all the workloads."""

    def fill(argument: Argument, part: Array, seed: tuple[int, int]) -> None:
        part[...] = argument.draw(np.random.default_rng(seed), part.shape, workload.full)

    specs = workload.specs(workload.full, workload.dtype)
    arrays = [np.empty(spec.shape, spec.dtype) for spec in specs]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [
            pool.submit(fill, argument, part, (position, k))
            for position, (argument, x) in enumerate(zip(workload.arguments, arrays, strict=True))
            for k, part in enumerate(np.array_split(x, min(len(x), 1 + x.size // SLICE_ELEMENTS)))
        ]
    for job in jobs:
        job.result()
    return arrays


def race(name: str, kind: Kind, bandwidth: float) -> Iterator[dict[str, Any]]:
    """A row for each entry. `ratio` is its time over `fused`'s, with its range over the rounds.

    On a GPU, fusescope's entries also have the model's `estimated_ms`, and its relative `error`.
    """
    workload = RACED[name]
    sizes = workload.full if kind == "gpu" else CPU_SIZES.get(name, SQUARE)
    dtype = workload.dtype if kind == "gpu" else FLOAT32
    inputs = full_inputs(workload) if kind == "gpu" else workload.inputs(sizes, dtype)
    peers = Peers(workload, inputs, kind == "gpu")
    runs, refused = _checked(peers, TOLERANCES[dtype.name])
    times: dict[str, list[float]] = {entry: [] for entry in runs}
    for _ in range(ROUNDS):
        for entry, run in runs.items():
            times[entry].append(time_call(run, kind, seconds=0.1).median_ms)
    least = least_bytes(workload, sizes, dtype)
    for entry, samples in times.items():
        ratios = [theirs / ours for theirs, ours in zip(samples, times["fused"], strict=True)]
        milliseconds = statistics.median(samples)
        row = {
            "workload": name,
            "entry": entry,
            "ms": milliseconds,
            "ratio": statistics.median(ratios),
            "low": min(ratios),
            "high": max(ratios),
            "share_of_copy": least / milliseconds / 1e6 / bandwidth,
        }
        if kind == "gpu" and entry in peers.programs:
            row |= _estimated(peers.programs[entry], milliseconds)
        yield row
    yield from ({"workload": name, "entry": entry, "note": why} for entry, why in refused.items())


def _estimated(program: Program, measured_ms: float) -> dict[str, Any]:
    """A lower bound has no error, since it is not the model's estimate."""
    profiles = profiles_by_launch(data_of(program._build), quietly)
    estimate = estimate_of(profiles, program._build.plan.target)
    if any(each.basis == "lower_bound" for each in profiles.values()):
        return {"estimated_ms": estimate.ms, "note": estimate.note}
    return {"estimated_ms": estimate.ms, "error": estimate.ms / measured_ms - 1}


def _checked(peers: Peers, tolerance: float) -> tuple[dict[str, Run], dict[str, str]]:
    """A wrong result of ours stops the benchmark. A peer that fails is left out, with a note."""
    wanted, runs, refused = peers.reference(), {}, {}
    sample = Sample(peers.programs["fused"].passes[0].graph, peers.arrays)
    for entry, run in peers.entries():
        try:
            results = peers.results(run())
            for got, want in zip(results, wanted, strict=True):
                error = float(abs(got - want).max() / abs(want).max())
                if got.shape != want.shape or not error <= tolerance:
                    raise KernelError(f"{peers.name}, {entry}: off by {error:.1e} of its scale.")
            if not sample.accepts(entry, results):
                raise KernelError(f"{peers.name}, {entry}: off by more than rounding allows.")
            del results  # they may be large
            runs[entry] = run
        except Exception as failure:
            if entry in ("fused", "fast"):
                raise
            refused[entry] = str(failure).strip().partition("\n")[0]
    return runs, refused


def least_bytes(workload: Workload, sizes: Mapping[str, int], dtype: Any) -> int:
    """Every argument read once and every result written once; of a table, only the rows used."""
    graph = compile(workload.function, *workload.specs(sizes, dtype), target="cpu").passes[0].graph
    picked = {node.inputs[0]: node.nbytes for node in graph.nodes if node.op == "gather"}
    stored = (graph[name] for name in graph.inputs + graph.outputs)
    return sum(min(node.nbytes, picked.get(node.name, node.nbytes)) for node in stored)


def geometric_means(rows: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """Over the memory-bound workloads that were raced."""
    timed = [row for row in rows if row["workload"] in MEMORY_BOUND and "ratio" in row]
    for entry in dict.fromkeys(row["entry"] for row in timed):
        ratios = [row["ratio"] for row in timed if row["entry"] == entry]
        mean = math.prod(ratios) ** (1 / len(ratios))
        yield {"entry": entry, "workloads": len(ratios), "ratio": mean, "worst": min(ratios)}


def model_errors(rows: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """For each entry, the errors of its estimates, with the matmuls apart from the rest."""
    groups: dict[tuple[str, str], list[float]] = {}
    for row in (row for row in rows if "error" in row):
        group = "matmuls" if has_matmul(row["workload"]) else "memory-bound"
        groups.setdefault((group, row["entry"]), []).append(row["error"])
    for (group, entry), errors in groups.items():
        yield {
            "group": group,
            "entry": entry,
            "workloads": len(errors),
            "median": statistics.median(errors),
            "mean_size": statistics.mean(map(abs, errors)),
            "worst": max(errors, key=abs),
        }
