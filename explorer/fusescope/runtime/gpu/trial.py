"""Tries a user's kernels on the GPU before this process runs them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fusescope.errors import KernelError
from fusescope.ir.dtypes import Array
from fusescope.plan import Plan
from fusescope.runtime.arrays import to_numpy
from fusescope.runtime.executable import Executable
from fusescope.runtime.faults import Finding
from fusescope.runtime.gpu.device import Gpu
from fusescope.runtime.worker import Worker
from fusescope.targets import Target


class GpuTrial:
    """Runs a plan once in a process of its own: a bad address ruins a process's CUDA context."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, self._target, self._passed = plan, target, False

    def __call__(self, inputs: Sequence[Any]) -> None:
        if self._passed:
            return
        import cupy

        task = functools.partial(_run_on_gpu, self._target, cupy.cuda.runtime.getDevice())
        worker = Worker()
        try:
            findings = worker.run(task, self._plan, list(map(to_numpy, inputs)), timed=True)
        finally:
            worker.stop()  # its context holds GPU memory
        if findings:
            raise KernelError(findings[0])
        self._passed = True


def _run_on_gpu(
    target: Target,
    device: int,
    plan: Plan,
    inputs: Sequence[Array],
    limit: float,
    begin: Callable[[int], None],
) -> list[Finding]:
    import cupy

    cupy.cuda.runtime.setDevice(device)
    bound = Executable(plan, "gpu", Gpu(target), lambda: target.name).bind(inputs)
    bound.reset()
    for index, launch in enumerate(plan.launches):
        begin(index)
        bound.launch(index)
        try:
            cupy.cuda.runtime.deviceSynchronize()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            message = f"Crash: {error}. check() may find the line."
            return [Finding(launch.name, None, message, "crash")]
    return []
