"""Times a callable: by the wall clock on the CPU, and by events with a cold L2 on a GPU."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fusescope.errors import OptionError
from fusescope.runtime.executable import Kind
from fusescope.runtime.gpu import Attribute
from fusescope.targets import MIB

FEWEST_REPEATS = 5
MOST_REPEATS = 200
MOST_FLUSHES = 100

Run = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    median_ms: float
    iqr_ms: float
    repeats: int


def time_call(run: Run, kind: Kind, seconds: float = 0.3) -> Timing:
    """Calls `run` once to warm up, then repeatedly for about `seconds`."""
    if kind == "emulator":
        raise OptionError('The emulator says nothing about speed. Time the plan for target="cpu".')
    run()
    sample = _event_timer(run) if kind == "gpu" else lambda: _wall_ms(run)
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while len(samples) < (MOST_REPEATS if time.perf_counter() < end else FEWEST_REPEATS):
        samples.append(sample())
    low, median, high = np.percentile(samples, [25, 50, 75])
    return Timing(float(median), float(high - low), len(samples))


def _wall_ms(run: Run) -> float:
    began = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - began)


def _event_timer(run: Run) -> Callable[[], float]:
    """Overwriting a large buffer empties L2. It also keeps the GPU busy while Python queues
    `run`, so that the events enclose the kernels and not the time taken to launch them."""
    import cupy

    runtime = cupy.cuda.runtime
    l2_bytes = runtime.deviceGetAttribute(int(Attribute.L2_BYTES), runtime.getDevice())
    scratch = cupy.empty(max(4 * l2_bytes, 64 * MIB), np.uint8)
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()

    def elapsed_ms(work: Run, flushes: int) -> float:
        for _ in range(flushes):
            scratch.fill(0)
        start.record()
        work()
        stop.record()
        stop.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, stop))

    flush_ms = elapsed_ms(lambda: scratch.fill(0), 2)
    queueing_ms = _wall_ms(run)
    flushes = min(1 + math.ceil(2 * queueing_ms / max(flush_ms, 1e-3)), MOST_FLUSHES)
    return lambda: elapsed_ms(run, flushes)
