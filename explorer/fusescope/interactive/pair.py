"""Two programs' views, with the slow work on them and their saved page."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from fusescope.interactive import tasks
from fusescope.interactive.jobs import Job
from fusescope.timing.side_by_side import time_both
from fusescope.verify.agreement import Agreement, agreement
from fusescope.verify.progress import Reporter, reporting
from fusescope.views import figures
from fusescope.views.versus import Side, Versus, agreement_view
from fusescope_widgets import assets


class LivePair(Versus):
    """What `fs.compare` and a pinned explorer both show."""

    def __init__(self, a: Side, b: Side) -> None:
        super().__init__(a, b)
        self.jobs: dict[str, Job] = {}
        self.agreement: Agreement | None = None
        self.timings = figures.from_timings(None)

    @property
    def is_quick(self) -> bool:
        """Whether the results are compared unasked."""
        return all(map(tasks.is_quick_to_check, self.builds))

    def offers(self, job: str) -> bool:
        return job in _WORK

    def start(self, job: str) -> None:
        earlier = self.jobs.get(job)
        if not (earlier and earlier.is_running):
            self.jobs[job] = Job(functools.partial(_WORK[job], self), earlier)

    def cancel(self, job: str) -> None:
        if job in self.jobs:
            self.jobs[job].cancel()

    def stop_jobs(self) -> None:
        for job in self.jobs.values():
            job.cancel()
        self.jobs = {name: job for name, job in self.jobs.items() if job.is_done}

    def job_states(self) -> dict[str, Any]:
        return {name: job.state for name, job in self.jobs.items()}

    def profile_all(self) -> None:
        total = self.left
        with reporting(None, "Profiling") as report:
            while left := self.left:
                report(total - left, total, "Profiling")
                self.advance()

    def page(self) -> str:
        """With the check and the timings, if they have been run."""
        self.profile_all()
        views = {key: self.answer(key) for key in self.all_keys()}
        jobs = {name: job.state for name, job in list(self.jobs.items()) if job.is_done}
        title = " against ".join(side.label for side in self.sides)
        return assets.page(title, {"revision": 0, "is_pair": True, "views": views, "jobs": jobs})

    def page_file(self) -> bytes:
        return self.page().encode(errors="replace")

    def _compare_results(self, report: Reporter) -> dict[str, Any]:
        found = agreement(*self.builds, report)
        report(1, 1, "Done")  # raises if the user has cancelled
        self.agreement = found
        return agreement_view(found)

    def _time_both(self, report: Reporter) -> dict[str, Any]:
        outcomes, notes = time_both(self.builds, report)
        report(1, 1, "Done")
        self.timings = figures.from_timings(outcomes, notes)
        on_cpu = all(each.device.startswith("cpu") for each in outcomes if each.timing)
        return {"figures": [each.view() for each in self.timings], "on_cpu": on_cpu}


_WORK: Mapping[str, Callable[[LivePair, Reporter], Any]] = {
    "agreement": LivePair._compare_results,
    "time_both": LivePair._time_both,
}
