"""The widget's controller: answers the page's messages, and keeps the history for undo."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from fusescope.build import Build
from fusescope.interactive import downloads, tasks
from fusescope.interactive.changes import CHANGES, EditsInTheWay
from fusescope.interactive.jobs import Job, message_of
from fusescope.interactive.page import page_html
from fusescope.measure.progress import Reporter
from fusescope.program import Program
from fusescope.views import measurements, reprs
from fusescope.views.catalogue import Catalogue
from fusescope.views.drawing import KERNELS
from fusescope_widgets.widget import ExplorerWidget

MOST_UNDOS = 50
READERS = 3  # so that a slow compile does not hold up a drawing
STALE = {"error": "The program changed in the meantime. Try again."}


def explore(program: Program) -> "Explorer":
    return Explorer(program)


@dataclass(eq=False)
class _Moment:
    """One state of the explorer. Undo brings its results back with it."""

    program: Program
    catalogue: Catalogue
    change: str | None = None  # what led to it
    jobs: dict[str, Job] = field(default_factory=dict)

    @property
    def build(self) -> Build:
        return self.catalogue.build


class Explorer(ExplorerWidget):
    """The compiler explorer. `program` follows what is changed in it."""

    def __init__(self, program: Program) -> None:
        self._history = [_Moment(program, Catalogue(program._build))]
        self._position = self._revision = 0
        self._guard = threading.RLock()
        self._readers = ThreadPoolExecutor(READERS, "fusescope view")
        super().__init__(_state=self._describe())
        self.on_msg(lambda widget, message, buffers: self._receive(message))

    @property
    def program(self) -> Program:
        return self._now.program

    @property
    def _now(self) -> _Moment:
        return self._history[self._position]

    def __repr__(self) -> str:
        return f"<Explorer of {self.program!r}>"

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        """Viewers that run no widgets show the HTML."""
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        drawing = self._now.catalogue.answer(f"graph/{KERNELS}/0/-1")
        html = reprs.program_with(self._now.build, drawing.get("svg", ""))
        return {**data, "text/html": html}, metadata

    def _receive(self, message: dict[str, Any]) -> None:
        """Reading runs in the background, on the state that it was asked of."""
        action = message["action"]
        details = {k: v for k, v in message.items() if k not in ("id", "action", "revision")}
        with self._guard:
            if message["revision"] != self._revision and action not in ("undo", "redo", "option"):
                self._reply(message, STALE)
            elif action in _READINGS:
                reading = functools.partial(_READINGS[action], self._now, **details)
                self._readers.submit(self._answer, message, reading)
            else:
                self._answer(message, functools.partial(self._act, action, details))

    def _answer(self, message: dict[str, Any], work: Callable[[], Any]) -> None:
        try:
            answer = work() or {}
        except Exception as error:
            answer = {"error": message_of(error), "edits": isinstance(error, EditsInTheWay)}
        self._reply(message, answer)

    def _act(self, action: str, details: dict[str, Any]) -> None:
        if action in CHANGES:
            self._advance(*CHANGES[action](self._now.build, **details))
            if action == "edit":
                self._start("check")
        elif action in ("undo", "redo"):
            self._move_to(self._position + (1 if action == "redo" else -1))
        elif action == "start":
            self._start(details["job"])
        elif job := self._now.jobs.get(details["job"]):
            job.cancel()

    def _advance(self, build: Build, change: str) -> None:
        moment = _Moment(Program(build), Catalogue(build, self._now.build), change)
        moment.catalogue.first_view()
        self._stop_jobs()
        self._history = [*self._history[: self._position + 1][-MOST_UNDOS:], moment]
        self._position = len(self._history) - 1
        self._publish()

    def _move_to(self, position: int) -> None:
        if 0 <= position < len(self._history):
            self._stop_jobs()
            self._position = position
            self._publish()

    def _stop_jobs(self) -> None:
        jobs = self._now.jobs
        for name in [name for name, job in jobs.items() if job.is_running]:
            jobs.pop(name).cancel()

    def _start(self, name: str) -> None:
        jobs = self._now.jobs
        if name in jobs and jobs[name].is_running:
            return
        task = self._tune if name == "tune" else tasks.TASKS[name]
        jobs[name] = Job(functools.partial(task, self._now.build), self._publish_jobs)
        self._publish_jobs()
        jobs[name].thread.start()

    def _tune(self, build: Build, report: Reporter) -> dict[str, Any]:
        """A faster schedule is a change like any other, and the job moves on with it."""
        tuned, result = tasks.tune(build, report)
        with self._guard:
            report(1, 1, "Applying")  # raises if the user has cancelled, or changed the program
            if tuned is not build:
                job = self._now.jobs.pop("tune")
                self._advance(tuned, "tune")
                self._now.jobs["tune"] = job
        return result

    def _publish(self) -> None:
        self._revision += 1
        with self.hold_sync():
            self._publish_jobs()
            self._state = self._describe()

    def _publish_jobs(self) -> None:
        with self._guard:
            states = {name: job.state for name, job in self._now.jobs.items()}
            self._jobs = {"revision": self._revision, "jobs": states}

    def _describe(self) -> dict[str, Any]:
        now, later = self._now, self._history[self._position + 1 :]
        before = self._position and measurements.totals(
            self._history[self._position - 1].build.plan
        )
        return {
            "revision": self._revision,
            "views": now.catalogue.first_view(),
            "undo": now.change if self._position else None,
            "redo": later[0].change if later else None,
            "before": before or None,
            "formats": downloads.formats(),
            "on_gpu": tasks.runs_on_gpu(now.build),
            "check_at_once": tasks.is_quick_to_check(now.build),
        }


_READINGS: dict[str, Callable[..., Any]] = {
    "view": lambda moment, key: moment.catalogue.answer(key),
    "archive": lambda moment, format: downloads.archive(moment.build, format),
    "page": lambda moment: page_html(moment.build).encode(errors="replace"),
}
