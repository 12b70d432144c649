"""How fast the simulator runs PTX, and how soon a user has its verdict."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fusescope.bench.fresh import command_for, result_of
from fusescope.examples.workloads import WORKLOADS, Sizes
from fusescope.ir.dtypes import FLOAT16, FLOAT32, DType
from fusescope.program import compile
from fusescope.runtime.compilers.ptx import ptx_of
from fusescope.runtime.executable import slots_of
from fusescope.runtime.worker import timeout_seconds
from fusescope.simulator.checking import watch
from fusescope.simulator.ptx.kernels import PtxKernel
from fusescope.simulator.ptx.native import interpreter
from fusescope.simulator.report import Conditions, Region, Report

ROUNDS = 3
ROWS, GEMM = {"M": 2048, "N": 2048}, {"M": 512, "K": 512, "N": 512}
SIMULATED: tuple[tuple[str, Sizes, DType], ...] = (
    ("bias_gelu", ROWS, FLOAT32),
    ("softmax", ROWS, FLOAT32),
    ("layernorm", ROWS, FLOAT16),
    ("column_sum", ROWS, FLOAT32),
    ("transpose_add", ROWS, FLOAT32),
    ("matmul_bias_gelu", GEMM, FLOAT32),
    ("matmul_bias_gelu", GEMM, FLOAT16),
)


class _TimedKernel(PtxKernel):
    """Keeps the instructions, processor seconds and seconds of its first run."""

    spent: tuple[int, float, float] | None = None

    def watch(self, table: Any, regions: Mapping[str, Region], conditions: Conditions) -> Report:
        processor, wall = time.process_time(), time.perf_counter()
        report = super().watch(table, regions, conditions)
        spent = self.executed, time.process_time() - processor, time.perf_counter() - wall
        self.spent = self.spent or spent
        return report


def throughput() -> Iterator[dict[str, Any]]:
    """In millions of warp instructions a second of one core's time, and the cores kept busy."""
    for name, sizes, dtype in SIMULATED:
        inputs = WORKLOADS[name].inputs(sizes, dtype)
        plan = compile(WORKLOADS[name].function, *inputs, target="h100")._build.plan
        compiled = {x: ptx_of(x, plan.target.architecture) for x in plan.launches}
        row: dict[str, Any] = {"workload": name, "dtype": dtype.name}
        for column, thorough in (("checked", True), ("plain", False)):
            rounds = []
            for _ in range(ROUNDS):
                kernels = [_TimedKernel(plan, x, slots_of(plan), compiled[x], {}) for x in compiled]
                watch(plan, kernels, inputs, timeout_seconds(), lambda _: None, thorough)
                count, processor, wall = np.sum([x.spent for x in kernels if x.spent], axis=0)
                rounds.append((count / processor / 1e6, processor / wall))
            row[column], row["cores"] = np.median(rounds, axis=0)
        yield row


def seconds_to_build() -> float:
    began = time.perf_counter()
    interpreter()
    return time.perf_counter() - began


def waits() -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as cache:
        seconds = result_of(command_for(seconds_to_build), {"FUSESCOPE_CACHE_DIR": cache})
    yield {"what": "building the simulator, once", "seconds": seconds}

    softmax = WORKLOADS["softmax"]
    program = compile(softmax.function, *softmax.inputs({"M": 64, "N": 256}), target="h100")
    (kernel,), times = program.kernels, []
    for _ in range(1 + ROUNDS):  # the first one imports and loads the tools
        unseen = f"{kernel.source}// {time.time_ns()}\n"
        began = time.perf_counter()
        program.edit(kernel.name, unseen).check()
        times.append(time.perf_counter() - began)
    yield {"what": "compiling and checking an edit", "seconds": np.median(times[1:])}
