"""Tries a user's kernels where a fault does no harm, before they run where it would."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from fusescope.errors import KernelError, LimitError, MissingToolError, UnsupportedError
from fusescope.plan import Launch, Plan
from fusescope.runtime.arrays import to_numpy
from fusescope.runtime.compilers.ptx import Ptx
from fusescope.runtime.cpu.device import Host
from fusescope.runtime.executable import Executable
from fusescope.simulator.emulator.kernels import runner_of
from fusescope.simulator.ptx.kernels import PtxKernel
from fusescope.simulator.runners import load_kernels, ptx_to_run
from fusescope.simulator.sanitizer import run_checked

TRIAL_SECONDS = 0.5  # for a launch's first blocks, and as long again for its last


class HostTrial:
    """For those that only the header emulator can run, which checks no address. It is made at
    every call, because other data may take a kernel elsewhere."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @functools.cached_property
    def _simulated(self) -> dict[Launch, Ptx]:
        return ptx_to_run(self._plan, everything=False)

    def __call__(self, inputs: Sequence[Any]) -> None:
        if any(x.is_users and x not in self._simulated for x in self._plan.launches):
            _raise_first_fault(self._plan, inputs, self._simulated)


def try_on_host(plan: Plan, inputs: Sequence[Any]) -> None:
    """The whole plan, however long that takes."""
    with contextlib.suppress(UnsupportedError):  # the GPU has instructions that the simulator lacks
        _raise_first_fault(plan, inputs, ptx_to_run(plan, everything=True))


def _raise_first_fault(plan: Plan, inputs: Sequence[Any], simulated: dict[Launch, Ptx]) -> None:
    if findings := run_checked(plan, list(map(to_numpy, inputs)), simulated, thorough=False):
        raise KernelError(findings[0])


class SimulatorTrial:
    """Comes before the first run on a GPU, which would not notice most accesses out of bounds.
    Of a long launch it runs the first and the last blocks, and then nothing that follows."""

    def __init__(self, plan: Plan, then: Callable[[Sequence[Any]], None]) -> None:
        self._plan, self._then, self._passed = plan, then, False

    def __call__(self, inputs: Sequence[Any]) -> None:
        if not self._passed:
            with contextlib.suppress(MissingToolError, UnsupportedError, LimitError):
                self._run(inputs)
            self._passed = True
        self._then(inputs)

    def _run(self, inputs: Sequence[Any]) -> None:
        plan = self._plan
        simulated, builds = ptx_to_run(plan, everything=True), functools.partial(runner_of, plan)
        if any(launch.is_users and launch not in simulated for launch in plan.launches):
            return
        kernels = load_kernels(plan, simulated, builds, {})
        tried: list[Any] = [functools.partial(_try, kernel) for kernel in kernels]
        host = Executable(plan, "emulator", Host(lambda _: tried, poisons=True), lambda: "")
        with contextlib.suppress(_Unfinished):
            host.bind(list(map(to_numpy, inputs))).run()


class _Unfinished(Exception):
    pass


def _try(kernel: Any, table: Any) -> None:
    if not isinstance(kernel, PtxKernel):
        kernel(table)
    elif not kernel.run(table, seconds=TRIAL_SECONDS):
        if not kernel.is_serial:  # otherwise the last blocks may count on those before them
            kernel.run(table, backwards=True, seconds=TRIAL_SECONDS)
        raise _Unfinished
