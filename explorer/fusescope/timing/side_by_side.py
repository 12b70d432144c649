"""Times two programs against each other, in turns where they can share their data."""

from collections.abc import Sequence

from fusescope.build import Build
from fusescope.plan import portable
from fusescope.timing import trials
from fusescope.timing.benchmark import Bench
from fusescope.timing.executors import Dispatcher
from fusescope.timing.trials import Outcome, fingerprint
from fusescope.verify.progress import Reporter

STAND_IN = "With no GPU, a GPU target is measured as its CPU schedule, which says little of a GPU."
SAME_WORK = "Here both run the same kernels, so they share one timing."
ONLY_A_GPU = "It has a hand-written kernel, which only a GPU can time."
APART = "They take different data or run on different devices, so they were not timed in turns."


def time_both(builds: Sequence[Build], report: Reporter) -> tuple[list[Outcome], list[str]]:
    """An outcome for each, with no timing where this machine has no way to take one, and notes."""
    benches = {
        letter: Bench(build, Dispatcher(None, report), report)
        for letter, build in zip("AB", builds, strict=True)
    }
    outcomes, plans, notes = {}, {}, []
    for letter, bench in benches.items():
        if bench.only_for_gpus(bench.build.plan.launches):
            outcomes[letter] = Outcome("", note=ONLY_A_GPU)
        else:
            report(0, 1, f"Preparing {letter}")
            plans[letter] = portable(bench.on_cpu(bench.build).plan)
            notes += [STAND_IN] * bench.stands_in
    needs = {
        (
            benches[letter].timer,
            *((plan.buffers[x].shape, plan.buffers[x].dtype) for x in plan.inputs),
        )
        for letter, plan in plans.items()
    }
    if len(plans) == 2 and len(needs) == 1 and _can_share_data(builds):
        if fingerprint(plans["A"]) == fingerprint(plans["B"]):
            del plans["B"]
            notes.append(SAME_WORK)
        outcomes = trials.race(plans, benches["A"].inputs, None, report)
        outcomes.setdefault("B", outcomes["A"])
    else:
        notes += [APART] * (len(plans) == 2)
        for letter, plan in plans.items():
            outcomes |= trials.race({letter: plan}, benches[letter].inputs, None, report)
    for letter, outcome in sorted(outcomes.items()):
        notes += [f"{letter}: {text}" for text in (outcome.doubt, outcome.note) if text]
    return [outcomes["A"], outcomes["B"]], list(dict.fromkeys(notes))


def _can_share_data(builds: Sequence[Build]) -> bool:
    """One's indices may be out of the other's range."""
    a, b = builds
    return a.given is b.given or not b.plan.index_errors
