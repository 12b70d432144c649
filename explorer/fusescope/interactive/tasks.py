"""The slow work that the explorer offers, each from a build to plain data."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fusescope import machine
from fusescope.build import Build
from fusescope.verify.progress import Reporter, half
from fusescope.views import measurements

QUICK_BYTES, QUICK_FLOPS, QUICK_KERNELS = 2**26, 2**28, 8


def is_quick_to_check(build: Build) -> bool:
    """Whether a check takes a few seconds, so that nobody minds that it runs unasked."""
    launches = build.plan.launches
    held = sum(buffer.nbytes for buffer in build.plan.buffers.values())
    return (
        len(launches) <= QUICK_KERNELS
        and max(held, sum(launch.bytes for launch in launches)) <= QUICK_BYTES
        and sum(launch.flops for launch in launches) <= QUICK_FLOPS
    )


def runs_on_gpu(build: Build) -> bool:
    return machine.load(build.plan).kind == "gpu"


def _check(build: Build, report: Reporter) -> dict[str, Any]:
    from fusescope.verify.check import check

    return measurements.check_view(check(build, report))


def _benchmark(build: Build, report: Reporter) -> dict[str, Any]:
    from fusescope.timing.benchmark import benchmark

    variants = benchmark(build, "variant", half(report, 0))
    kernels = benchmark(build, "kernel", half(report, 1))
    return measurements.timing_view(variants, kernels, runs_on_gpu(build))


def _race(build: Build, report: Reporter) -> dict[str, Any]:
    """Each edited kernel's time, and the time of the one that the compiler wrote."""
    from fusescope.timing.benchmark import benchmark

    def times(each: Build, which: int) -> dict[str, dict[str, Any]]:
        rows = measurements.records(benchmark(each, "kernel", half(report, which)))
        return {row["kernel"]: row for row in rows}

    original, edited = times(replace(build, edits={}), 0), times(build, 1)
    return {name: measurements.race_view(original[name], edited[name]) for name in build.edits}


def tune(build: Build, report: Reporter) -> tuple[Build, dict[str, Any]]:
    """Unlike the other tasks, it may give a new build. Whoever presses Tune wants a new search."""
    from fusescope.timing import tune

    tuned, table = tune.tune(build, progress=report, afresh=True)
    return tuned, measurements.tuning_view(table, changed=tuned is not build)


TASKS: Mapping[str, Callable[[Build, Reporter], Any]] = {
    "check": _check,
    "benchmark": _benchmark,
    "race": _race,
}
