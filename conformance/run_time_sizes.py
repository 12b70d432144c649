"""Sets each workload with run-time sizes beside the same workload compiled for its example.

    python conformance/run_time_sizes.py [--target h100] [--all-axes] [workload ...]

For a GPU the ratio is of the profiler's estimates. For the CPU it is of the fastest of several
alternating runs, at a sixteenth of the outermost size.
"""

import argparse
import inspect
import time

import fusescope as fs
from fusescope.examples.workloads import WORKLOADS, Workload

BATCH_AND_LENGTH = {"B", "S", "M"}
RUNS = 15


def dynamic_axes(workload: Workload, every: bool) -> dict[str, dict[int, str]]:
    wanted = set(workload.full) if every else BATCH_AND_LENGTH & set(workload.full) or {"N"}
    names = inspect.signature(workload.function).parameters
    return {
        name: {axis: size for axis, size in enumerate(argument.axes.split()) if size in wanted}
        for name, argument in zip(names, workload.arguments, strict=True)
    }


def milliseconds(workload: Workload, target: str, every: bool) -> list[float]:
    options = [{}, {"dynamic": dynamic_axes(workload, every)}]
    if target != "cpu":
        specs = workload.specs(workload.full, workload.dtype)
        programs = (fs.compile(workload.function, *specs, target=target, **x) for x in options)
        return [program.summary()["estimated_ms"].sum() for program in programs]
    first = next(iter(workload.full))
    inputs = workload.inputs({**workload.full, first: max(1, workload.full[first] // 16)})
    programs = [fs.compile(workload.function, *inputs, target=target, **x) for x in options]
    best = [float("inf")] * 2
    for k, program in [*enumerate(programs)] * RUNS:
        start = time.perf_counter()
        program(*inputs)
        best[k] = min(best[k], (time.perf_counter() - start) * 1e3)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--target", default="h100")
    parser.add_argument("--all-axes", action="store_true", help="not only batch and length")
    given = parser.parse_args()
    print(f"{'workload':24}{'static ms':>12}{'dynamic ms':>12}{'ratio':>8}")
    for name in given.workloads:
        static, dynamic = milliseconds(WORKLOADS[name], given.target, given.all_axes)
        print(f"{name:24}{static:12.3f}{dynamic:12.3f}{dynamic / static:8.2f}", flush=True)


if __name__ == "__main__":
    main()
