"""Looks for faults in a plan's kernels. PTX runs in this process, and anything that the host's
compiler built runs in the worker."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fusescope.errors import KernelError
from fusescope.ir.dtypes import Array
from fusescope.plan import Launch, Plan
from fusescope.runtime.arrays import to_numpy
from fusescope.runtime.compilers.ptx import Ptx
from fusescope.runtime.compilers.toolchain import find_compiler
from fusescope.runtime.cpu.kernels import HostKernel
from fusescope.runtime.executable import check_inputs
from fusescope.runtime.faults import Finding
from fusescope.runtime.memory import check_memory, free_memory, out_of_memory
from fusescope.runtime.progress import Progress
from fusescope.runtime.worker import shared_worker, timeout_seconds
from fusescope.simulator.checking import watch
from fusescope.simulator.emulator.kernels import runner_of
from fusescope.simulator.emulator.watcher import WatchedKernel
from fusescope.simulator.runners import load_kernels, ptx_to_run

HISTORY_BYTES = 17  # that the checks keep for each element that a kernel may write


def sanitize(plan: Plan, inputs: Sequence[Any]) -> list[Finding]:
    """Runs the plan under checks. Kernels after a fatal fault are not run."""
    arrays = list(map(to_numpy, check_inputs(plan, inputs)))
    find_compiler()
    check_memory(plan, _bytes_to_check(plan), free_memory)
    try:
        return run_checked(plan, arrays, ptx_to_run(plan, everything=True), thorough=True)
    except MemoryError as error:
        raise out_of_memory(plan, error) from None
    except KernelError as error:
        if not isinstance(error.args[0], Finding):
            raise
        return [error.args[0]]


def run_checked(
    plan: Plan, inputs: Sequence[Array], simulated: dict[Launch, Ptx], thorough: bool
) -> list[Finding]:
    task = functools.partial(_watch, [simulated.get(x) for x in plan.launches], thorough)
    if any(launch.code and launch not in simulated for launch in plan.launches):
        return shared_worker().run(task, plan, inputs)
    with Progress("Checking", len(plan.launches), "kernel") as progress:
        return task(plan, inputs, timeout_seconds(), progress.reach)


def _watch(
    listed: Sequence[Ptx | None],
    thorough: bool,
    plan: Plan,
    inputs: Sequence[Array],
    limit: float,
    begin: Callable[[int], None],
) -> list[Finding]:
    def builds(launch: Launch) -> type[HostKernel]:
        return WatchedKernel if thorough or launch.is_users else runner_of(plan, launch)

    simulated = {launch: ptx for launch, ptx in zip(plan.launches, listed, strict=True) if ptx}
    return watch(plan, load_kernels(plan, simulated, builds, {}), inputs, limit, begin, thorough)


def _bytes_to_check(plan: Plan) -> int:
    """Inputs are copied twice on their way, and what a kernel writes is kept in two copies."""
    held = plan.workspace_bytes + sum(
        plan.buffers[name].nbytes for name in (*plan.inputs, *plan.inputs, *plan.outputs)
    )
    written = (
        [plan.buffers[name] for name, access in launch.accesses.items() if access != "read"]
        for launch in plan.launches
    )
    traced = (
        sum(2 * b.nbytes + HISTORY_BYTES * b.nbytes // b.dtype.itemsize for b in buffers)
        for buffers in written
    )
    return held + max(traced, default=0)
