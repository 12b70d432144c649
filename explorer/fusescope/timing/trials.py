"""Times plans on this process's device. It takes and gives only plain data, so that an executor
can run it on another machine."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fusescope import machine
from fusescope.errors import IndexRangeError, KernelError, MissingToolError
from fusescope.frontends.base import Eager
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import Array
from fusescope.plan import Argument, Launch, Plan
from fusescope.runtime.cpu.device import processor_name
from fusescope.runtime.executable import Bound, Executable, Kind
from fusescope.timing.stopwatch import Timing, time_call
from fusescope.verify.progress import Reporter

NO_CPU_SCHEDULE = "{} has no CPU schedule, so only a GPU can time it."
ON_THE_CPU = "It was timed on the CPU, because it does not run on the GPU as it stands: {}"
UNRELIABLE = "This time is unreliable, because {}. The machine may be busy."
ROUNDS = 3
MOST_ROUNDS = 6  # the last three count, so a short disturbance is outlasted
ROUND_SECONDS = 0.05
SECONDS_PER_ENTRY = 0.5  # a slow entry gets fewer rounds

_device_lock = threading.Lock()  # an executor's threads share one device


@dataclass(frozen=True)
class Outcome:
    """No timing means that the entry could not run, and `note` says why."""

    device: str
    timing: Timing | None = None
    outputs: list[Array] = field(default_factory=list)
    note: str = ""
    is_apart: bool = False  # on another device than the plans, so no speedup compares them

    @property
    def reliable_ms(self) -> float:
        """The time to compute a speedup from, which is NaN if there is none or it is in doubt."""
        timing = self.timing
        return timing.median_ms if timing and timing.median_ms and not timing.doubt else math.nan

    @property
    def doubt(self) -> str:
        return UNRELIABLE.format(self.timing.doubt) if self.timing and self.timing.doubt else ""


def fingerprint(plan: Plan) -> str:
    """Equal for plans that do the same work in the same way, whatever their names and weights."""
    numbers: dict[str, int] = {}

    def described(argument: Argument) -> object:
        if isinstance(argument, Scalar):
            return argument.dtype, argument.bits
        buffer = plan.buffers[argument.buffer]
        return numbers.setdefault(buffer.name, len(numbers)), buffer.shape, buffer.dtype

    def kernel(launch: Launch) -> object:
        if gemm := launch.gemm:
            return replace(gemm, a=replace(gemm.a, buffer=""), b=replace(gemm.b, buffer=""), out="")
        return launch.code and launch.code.digest, launch.grid, launch.block

    return repr([(kernel(x), [described(a) for a in x.arguments]) for x in plan.launches])


def where(plan: Plan, report: Reporter) -> tuple[Kind, str]:
    """What would run the plan in this process, and its name."""
    executable = machine.load(plan)
    return executable.kind, executable.device


def race(
    plans: Mapping[str, Plan],
    inputs: Sequence[Array],
    eager: Mapping[str, Eager] | None,
    report: Reporter,
) -> dict[str, Outcome]:
    """Times the plans and `eager` in turns. Each plan has its memory before the clock starts.

    With no plans, `eager` runs on the CPU.
    """
    executables = {name: machine.load(plan) for name, plan in plans.items()}
    kind: Kind = next(iter(executables.values())).kind if plans else "cpu"
    total = len(plans) + ROUNDS
    outcomes: dict[str, Outcome] = {}
    bound: dict[str, Bound] = {}
    runs: dict[str, Callable[[], object]] = {}
    for done, (name, executable) in enumerate(executables.items()):
        report(done, total, f"Compiling {name}")
        outcomes[name] = Outcome(executable.device)
        if note := _why_untimed(executable):
            outcomes[name] = replace(outcomes[name], note=note)
            continue
        try:
            ready = executable.bind(inputs)
            ready.run()
            ready.outputs()
            bound[name], runs[name] = ready, _as_a_call(executable, inputs) or ready.run
        except (KernelError, MissingToolError, IndexRangeError) as error:
            outcomes[name] = replace(outcomes[name], note=str(error))
    kinds = dict.fromkeys([*runs, *(eager or ())], kind)
    processor = f"cpu ({processor_name()})"
    for name, function in (eager or {}).items():
        device = outcomes[next(iter(plans))].device if kind == "gpu" else processor
        outcomes[name] = Outcome(device)
        try:
            runs[name] = _eager_run(function, inputs, kind)
        except Exception as error:  # the user's code, which may not suit arrays on a GPU
            outcomes[name] = Outcome(device, note=f"It does not run as it stands: {error}")
            if kind == "gpu" and name != "cupy":
                with suppress(Exception):
                    runs[name], kinds[name] = _eager_run(function, inputs, "cpu"), "cpu"
                    outcomes[name] = Outcome(
                        processor, note=ON_THE_CPU.format(error), is_apart=True
                    )

    timings = _in_turns(runs, kinds, lambda turn, text: report(len(plans) + turn, total, text))
    for name, timing in timings.items():
        outputs = bound[name].outputs() if name in bound else []
        outcomes[name] = replace(outcomes[name], timing=timing, outputs=outputs)
    return outcomes


def time_launches(
    plan: Plan, inputs: Sequence[Array], report: Reporter
) -> tuple[list[Array], list[Timing]]:
    """The outputs, and the times. A launch is timed in its turn, when its operands are live."""
    executable, total = machine.load(plan), len(plan.launches)
    report(0, total, "Compiling")
    bound = executable.bind(inputs)
    bound.reset()
    seconds = ROUNDS * ROUND_SECONDS / max(1.0, total / 8)
    timings: list[Timing] = []
    with _device_lock:
        for index, launch in enumerate(plan.launches):
            report(index, total, f"Timing {launch.name}")
            timings.append(time_call(partial(bound.launch, index), executable.kind, seconds))
    if not plan.outputs:
        return [], timings
    bound.run()
    return bound.outputs(), timings


def _as_a_call(executable: Executable, inputs: Sequence[Array]) -> Callable[[], None] | None:
    """For a program that writes to arguments: a run that does so too, to copies of them."""
    plan = executable.plan
    replaced = (plan.buffers[name].overwrites for name in plan.outputs)
    writes = {plan.inputs.index(old): k for k, old in enumerate(replaced) if old}
    if not writes:
        return None
    bound = executable.bind([x.copy() if k in writes else x for k, x in enumerate(inputs)], writes)

    def run() -> None:
        bound.run()
        bound.copy_back()

    return run


def _why_untimed(executable: Executable) -> str:
    names = [launch.name for launch in executable.plan.launches if launch.is_handwritten]
    if names and executable.kind != "gpu":
        return NO_CPU_SCHEDULE.format(names[0])
    return "The emulator is never timed." if executable.kind == "emulator" else ""


def _eager_run(eager: Eager, inputs: Sequence[Array], kind: Kind) -> Callable[[], object]:
    if kind == "gpu":
        import cupy

        copies = [cupy.asarray(array) for array in inputs]
    else:
        copies = [array.copy() for array in inputs]

    def run() -> None:
        with np.errstate(all="ignore"):
            eager(copies)

    run()
    return run


def _in_turns(
    runs: Mapping[str, Callable[[], object]],
    kinds: Mapping[str, Kind],
    reach: Callable[[int, str], object],
) -> dict[str, Timing]:
    """Taking turns spreads a slow spell of the machine over all the entries."""
    rounds: dict[str, list[Timing]] = {name: [] for name in runs}
    spent = dict.fromkeys(runs, 0.0)
    with _device_lock:
        for turn in range(MOST_ROUNDS):
            for name, run in runs.items():
                if spent[name] < SECONDS_PER_ENTRY:
                    reach(min(turn, ROUNDS - 1), f"Timing {name}")
                    began = time.perf_counter()
                    rounds[name].append(time_call(run, kinds[name], ROUND_SECONDS))
                    spent[name] += time.perf_counter() - began
            timings = {name: Timing.over(each[-ROUNDS:]) for name, each in rounds.items()}
            if turn + 1 >= ROUNDS and not any(timing.doubt for timing in timings.values()):
                break
    return timings
