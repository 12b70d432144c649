"""Times fused against unfused and eager execution, or launch by launch, beside the estimates."""

import math
import pickle
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from fusescope import nn
from fusescope.build import Build
from fusescope.errors import OptionError
from fusescope.frontends.base import Eager
from fusescope.ir.dtypes import Array
from fusescope.ir.graph import Graph
from fusescope.pipeline import compile_graph
from fusescope.plan import Launch, Plan, portable
from fusescope.runtime.executable import Kind
from fusescope.targets import TARGETS
from fusescope.timing import trials
from fusescope.timing.estimates import Estimate, estimate_of, profiles_by_launch
from fusescope.timing.executors import Dispatcher
from fusescope.timing.generated import generated_part
from fusescope.timing.profiler.launches import LaunchProfile, data_of
from fusescope.timing.stopwatch import Timing
from fusescope.timing.trials import NO_CPU_SCHEDULE, Outcome, fingerprint
from fusescope.verify.check import oracle_of
from fusescope.verify.examples import Examples, examples_of
from fusescope.verify.oracle import Oracle
from fusescope.verify.progress import Reporter, half, reporting
from fusescope.verify.reference import Expected
from fusescope.verify.subprograms import inputs_of_part, options_for_part, part_of

if TYPE_CHECKING:
    import pandas as pd

WRONG = "Its results are wrong; check() says more."
ON_THE_HOST = "fs.nn computes real arrays on the host, so this is not a GPU's time."
NO_BASELINE = "No speedup, because the unfused time is unreliable."
FUSION_IS_OFF = "This is the program as it stands, and its fusion is off."
OTHER_GPU = "The estimate is for the {}."
DRAWN_OPERANDS = "{} was not run, so its results were drawn and nothing was verified."


class Row(NamedTuple):
    device: str
    launches: int | None
    bytes: int | None
    median_ms: float
    iqr_ms: float
    speedup: float
    gb_per_s: float
    estimated_gpu_ms: float
    note: str
    reliable: bool | None  # None where nothing was timed


def benchmark(
    build: Build,
    by: str = "variant",
    progress: Reporter | None = None,
    executor: Executor | None = None,
    torch_compile: bool = False,
) -> "pd.DataFrame":
    """With an executor, one of its workers does the timing, on its own device."""
    import pandas as pd

    if not isinstance(by, str) or by not in TABLES:
        raise OptionError(f'by must be "variant" or "kernel", not {by!r}.')
    if torch_compile and (build.source.framework != "torch" or by != "variant"):
        raise OptionError('torch_compile=True adds a row for a PyTorch program, with by="variant".')
    with reporting(progress, "Timing") as report:
        estimating, timing = half(report, 0), half(report, 1)
        rows = TABLES[by](Bench(build, Dispatcher(executor, timing), estimating, torch_compile))
        report(1, 1, "Done")
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name=by), Row._fields)
    return table.astype({"launches": "Int64", "bytes": "Int64", "reliable": "boolean"})


@dataclass
class Bench:
    """A program, its data, and the place where it is timed."""

    build: Build
    dispatcher: Dispatcher
    estimating: Reporter
    torch_compile: bool = False
    _examples: Examples | None = field(default=None, init=False)

    def draw_inputs(self) -> Examples:
        """Where nothing can be timed, this is never called, so any size will do."""
        self._examples = self._examples or examples_of(self.build)
        return self._examples

    @property
    def inputs(self) -> Sequence[Array]:
        return self.draw_inputs().arrays

    @property
    def notes(self) -> Sequence[str]:
        return self._examples.notes if self._examples else self.build.capture.notes

    def profiles(self, builds: Sequence[Build]) -> dict[Launch, LaunchProfile]:
        """Of the launches of them all. The cpu target has none."""
        found: dict[Launch, LaunchProfile] = {}
        first: dict[str, Plan] = {}
        total = sum(len(build.plan.launches) for build in builds)

        def reach(done: int, _: int, text: str) -> None:
            self.estimating(len(found) + done, total, text)

        for build in builds if self.build.plan.target.is_gpu else ():
            same = first.setdefault(fingerprint(build.plan), build.plan)
            if same is build.plan:
                found |= profiles_by_launch(data_of(build), reach)
            found |= zip(build.plan.launches, [found[x] for x in same.launches], strict=True)
        return found

    @cached_property
    def eager(self) -> dict[str, Eager]:
        """The rows that the source's own framework runs."""
        if self.build.plan.has_loaded:  # the function would only launch the same kernels
            return {}
        rows = self.build.capture.rivals(self.torch_compile)
        renamed = {"numpy": "cupy"} if self.place[0] == "gpu" else {}
        return {renamed.get(name, name): eager for name, eager in rows.items()}

    @cached_property
    def place(self) -> tuple[Kind, str]:
        return self.dispatcher.device_for(self.build.compilation.plan)

    @property
    def stands_in(self) -> bool:
        """Whether the CPU schedule is timed in the place of a GPU's."""
        return self.place[0] == "emulator"

    @cached_property
    def timer(self) -> str:
        """The name of the device that does the timing."""
        if not self.stands_in:
            return self.place[1]
        plan = self.build.plan
        return self.dispatcher.device_for(replace(plan, target=TARGETS["cpu"], launches=()))[1]

    def on_cpu(self, build: Build) -> Build:
        return build.variant(target="cpu") if self.stands_in else build

    def only_for_gpus(self, launches: Sequence[Launch]) -> str:
        names = [launch.name for launch in launches if launch.is_handwritten]
        return NO_CPU_SCHEDULE.format(names[0]) if names and self.place[0] != "gpu" else ""

    def is_right(self, outputs: Sequence[Array]) -> bool:
        results = dict(zip(self.build.plan.outputs, outputs, strict=True))
        if not self.build.plan.has_loaded:
            return self._oracle.accepts(results)
        if self.build.options.reference is None:  # nothing says what a loaded kernel should give
            return True
        return all(row.ok for row in Expected(self.build, self.inputs).rows(results).values())

    @cached_property
    def _oracle(self) -> Oracle:
        return oracle_of(self.build, self.inputs, lambda: self.dispatcher.report(1, 1, "Verifying"))

    def row(
        self,
        outcome: Outcome,
        launches: Sequence[Launch],
        profiles: Mapping[Launch, LaunchProfile],
        baseline: Outcome | None = None,
        note: str = "",
    ) -> Row:
        """Counts and the estimate describe `launches`, whichever schedule was timed."""
        moved = sum(launch.bytes for launch in launches)
        stand_in = "Measured as the CPU schedule." if self.stands_in and outcome.timing else ""
        target, (kind, device) = self.build.plan.target, self.place
        estimate = Estimate()
        if target.is_gpu:
            estimate = estimate_of({x: profiles[x] for x in launches}, target)
        other = OTHER_GPU.format(target.name) if kind == "gpu" and device != target.name else ""
        notes = [note, stand_in, estimate.note, other, *self.notes]
        return _measured(outcome, baseline, notes)._replace(
            launches=len(launches),
            bytes=moved,
            gb_per_s=moved / outcome.reliable_ms / 1e6,
            estimated_gpu_ms=estimate.ms,
        )


def _measured(outcome: Outcome, baseline: Outcome | None, notes: Sequence[str]) -> Row:
    """A row with only what the clock gives."""
    timing, nan = outcome.timing or Timing(math.nan, math.nan, 0), math.nan
    speedup = baseline.reliable_ms / outcome.reliable_ms if baseline else nan
    doubt = outcome.doubt or (NO_BASELINE if outcome.timing and baseline and baseline.doubt else "")
    note = " ".join(filter(None, [doubt, outcome.note, *notes]))
    reliable = not timing.doubt if outcome.timing else None
    median, iqr = timing.median_ms, timing.iqr_ms
    return Row(outcome.device, None, None, median, iqr, speedup, nan, nan, note, reliable)


def has_matmul(graph: Graph) -> bool:
    return any(node.op == "matmul" for node in graph.nodes)


def _has_layers(graph: Graph) -> bool:
    return any(node.origin.op in (*nn.__all__, "conv_transpose") for node in graph.nodes)


def _by_variant(bench: Bench) -> dict[str, Row]:
    build = bench.build
    bench.estimating(0, 1, "Preparing the variants")
    variants = {"fused": build, "unfused": build.variant(fuse=False, matmul="library")}
    if has_matmul(build.capture.graph):
        variants["library"] = build.variant(matmul="library")
    notes = {name: bench.only_for_gpus(each.plan.launches) for name, each in variants.items()}
    plans = {name: bench.on_cpu(each).plan for name, each in variants.items() if not notes[name]}
    if plans or bench.eager:
        bench.draw_inputs()  # which refuses a size that does not fit, before any wait
    profiles = bench.profiles([*variants.values()])
    outcomes = dict.fromkeys(variants, Outcome(bench.timer)) | _race(bench, plans)
    if outcomes["unfused"].timing is None and "library" in variants and bench.place[0] == "gpu":
        notes["unfused"] = (
            f"Its matmuls use generated kernels, not cuBLAS. {outcomes['unfused'].note}"
        )
        variants["unfused"] = build.variant(fuse=False, matmul="generated")
        profiles |= bench.profiles([variants["unfused"]])
        outcomes = _race(bench, plans | {"unfused": bench.on_cpu(variants["unfused"]).plan})
    if (
        bench.stands_in
        and outcomes["unfused"].timing
        and "library" in variants
        and build.options.matmul is None
    ):
        notes["fused"] = notes["fused"] or "On the CPU its matmuls call BLAS too."
    if not build.options.fuse:
        notes["fused"] = f"{FUSION_IS_OFF} {notes['fused']}".strip()

    right = {
        name: outcome.timing is not None and bench.is_right(outcome.outputs)
        for name, outcome in outcomes.items()
        if name in variants
    }
    unfused = outcomes["unfused"]
    baseline = unfused if right["unfused"] else None
    rows = {}
    for name, variant in variants.items():
        outcome, launches = outcomes[name], variant.plan.launches
        if outcome.timing and not right[name]:
            rows[name] = bench.row(outcome, launches, profiles, note=WRONG)
        else:
            rows[name] = bench.row(outcome, launches, profiles, baseline, notes[name])
    for name in bench.eager:
        caveat = ON_THE_HOST if name == "cupy" and _has_layers(build.capture.graph) else ""
        compared = None if outcomes[name].is_apart else baseline
        rows[name] = _measured(outcomes[name], compared, [caveat, *bench.notes])
    return rows


def _race(bench: Bench, plans: Mapping[str, Plan]) -> dict[str, Outcome]:
    """Variants that come to the same kernels share one timing, or noise would tell them apart."""
    if not plans and not bench.eager:
        return {}
    first: dict[str, str] = {}
    timed_as = {name: first.setdefault(fingerprint(plan), name) for name, plan in plans.items()}
    outcomes = _race_with_eager(bench, {name: portable(plans[name]) for name in first.values()})
    return outcomes | {name: outcomes[timed] for name, timed in timed_as.items()}


def _race_with_eager(bench: Bench, plans: Mapping[str, Plan]) -> dict[str, Outcome]:
    eager = bench.eager
    try:
        return bench.dispatcher.run(trials.race, plans, bench.inputs, eager)
    except (pickle.PickleError, AttributeError, TypeError, ImportError) as error:
        if bench.dispatcher.executor is None or not eager:
            raise
        unsent = Outcome("", note=f"The executor cannot send the function to its worker: {error}")
    return bench.dispatcher.run(trials.race, plans, bench.inputs, None) | dict.fromkeys(
        eager, unsent
    )


def _by_kernel(bench: Bench) -> dict[str, Row]:
    launches = bench.build.plan.launches
    timeable = [launch for launch in launches if not bench.only_for_gpus([launch])]
    if timeable:
        bench.draw_inputs()
    profiles = bench.profiles([bench.build])
    found, verdict = _time_launches(bench) if timeable else ({}, "")
    rows = {}
    for launch in launches:
        if note := bench.only_for_gpus([launch]):
            timing = None
        else:
            timing = found.get(_work_of(launch)) or _time_apart(bench, launch)
            note = verdict if timing else NO_CPU_SCHEDULE.format(launch.name)
        rows[launch.name] = bench.row(Outcome(bench.timer, timing), [launch], profiles, note=note)
    return rows


def _time_launches(bench: Bench) -> tuple[dict[object, Timing], str]:
    """Each launch's time, by its work, and what is to be said of the results."""
    build = bench.on_cpu(bench.build)
    # Off a GPU, the compiler's kernel runs in an edited one's place, for the others' operands.
    plan = build.plan if bench.place[0] == "gpu" else build.compilation.plan
    skipped = [launch.name for launch in plan.launches if bench.only_for_gpus([launch])]
    inputs = bench.inputs
    if skipped:
        plan, inputs = generated_part(plan, build.compilation.graph, inputs)
    outputs, timings = bench.dispatcher.run(trials.time_launches, portable(plan), inputs)
    found = dict(zip(map(_work_of, plan.launches), timings, strict=True))
    if skipped:
        return found, DRAWN_OPERANDS.format(skipped[0])
    return found, "" if bench.is_right(outputs) else WRONG


def _work_of(launch: Launch) -> object:
    return launch.nodes, frozenset(launch.accesses)


def _time_apart(bench: Bench, launch: Launch) -> Timing | None:
    """Where the CPU groups ops in another way, a launch's ops become a program of their own."""
    if (part := part_of(bench.build.compilation, launch)) is None:
        return None
    options = options_for_part(bench.build.options).changed({"target": "cpu"})
    inputs = inputs_of_part(part, dict(zip(bench.build.plan.inputs, bench.inputs, strict=True)))
    plans = {launch.name: portable(compile_graph(part, options).plan)}
    return bench.dispatcher.run(trials.race, plans, inputs, None)[launch.name].timing


TABLES = {"variant": _by_variant, "kernel": _by_kernel}
