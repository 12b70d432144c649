"""Ranks schedules by timing them, and verifies their results."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor

from fusescope.build import Build
from fusescope.plan import Plan, portable
from fusescope.timing import trials
from fusescope.timing.executors import Dispatcher
from fusescope.timing.stopwatch import WORTHWHILE
from fusescope.timing.trials import Outcome
from fusescope.timing.tuning.rows import WHOLE, Row, Settings, with_winner
from fusescope.timing.tuning.steps import Steps
from fusescope.timing.tuning.sweeps import Sweep
from fusescope.verify.check import oracle_of
from fusescope.verify.examples import examples_of
from fusescope.verify.noise import Style
from fusescope.verify.oracle import Oracle
from fusescope.verify.subprograms import inputs_of_part

NOT_ALONE = (
    "This kernel cannot run alone, so these are the times of the whole program, without edits."
)
NO_BASELINE = "No speedup, because the current schedule's time is unreliable."
WITHIN_NOISE = "The gain is within the noise."


class Clock:
    def __init__(self, build: Build, device: str, executor: Executor | None, steps: Steps) -> None:
        self.device, self._build, self._steps = device, build, steps
        self._dispatcher = Dispatcher(executor, steps.pause)
        self._inputs = examples_of(build).arrays
        self._oracle = oracle_of(build, self._inputs, steps.pause)

    def kernel(self, sweep: Sweep) -> list[Row]:
        self._steps.begin(f"Tuning {sweep.kernel}")
        given = dict(zip(self._build.plan.inputs, self._inputs, strict=True))
        inputs = inputs_of_part(sweep.graph, given)
        style = Style(self._build.options.fast)
        oracle = Oracle(sweep.graph, inputs, sweep.graph.outputs, style, self._steps.pause)
        in_place, *candidates = sweep.entries
        calls = [({"old": in_place.plan, "new": each.plan}, inputs, None) for each in candidates]
        rows: list[Row] = []
        for entry, both in zip(candidates, self._dispatcher.map(trials.race, calls), strict=True):
            timed = [(entry, both["new"])]
            for each, new in timed if rows else [(in_place, both["old"]), *timed]:
                row = self._row(sweep.kernel, each.settings, each.plan, new, both["old"], oracle)
                rows.append(row)
            self._steps.begin(f"Tuning {sweep.kernel}")
        rows[0] = rows[0].noting("" if sweep.is_alone else NOT_ALONE)
        return with_winner(rows)

    def whole(self, changes: Sequence[Settings]) -> list[Row]:
        """Kernels that won alone must win together too, and give the right results."""
        self._steps.begin("Timing the whole program")
        build = self._build
        plans = {
            str(k): portable(build.with_options(build.options.changed(each)).plan)
            for k, each in enumerate(changes)
        }
        outcomes = self._dispatcher.run(trials.race, plans, self._inputs, None)
        return with_winner(
            self._row(WHOLE, settings, plan, outcomes[name], outcomes["0"], self._oracle)
            for settings, (name, plan) in zip(changes, plans.items(), strict=True)
        )

    def _row(
        self,
        kernel: str,
        settings: Settings,
        plan: Plan,
        new: Outcome,
        old: Outcome,
        oracle: Oracle,
    ) -> Row:
        """`chosen` says only that it beats `old`, until the winner is picked."""
        if new.timing is None:
            return Row(kernel, settings, new.device, ok=False, note=new.note)
        fault = "" if new.device == self.device else f"It did not run on {self.device}."
        if not oracle.accepts(dict(zip(plan.outputs, new.outputs, strict=True))):
            fault = "Its results are wrong."
        doubt = new.doubt or (old.doubt and NO_BASELINE)
        speedup = old.reliable_ms / new.reliable_ms
        beats = old.timing is not None and new.timing.beats(old.timing)
        return Row(
            kernel,
            settings,
            new.device,
            new.timing.median_ms,
            speedup,
            ok=not fault,
            chosen=beats and not fault,
            note=fault or doubt or (WITHIN_NOISE if speedup >= WORTHWHILE and not beats else ""),
            baseline_ms=old.timing.median_ms if old.timing else math.nan,
            reliable=not doubt,
        )
