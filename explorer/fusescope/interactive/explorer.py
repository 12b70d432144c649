"""The widget's controller: answers the page's messages.

Colab drops what a background thread sends. So threads only compute, everything is sent from the
handler of a message, and the page polls while a reading or a job is under way.
"""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from fusescope.build import Build
from fusescope.interactive import changes, downloads, resizing, tasks
from fusescope.interactive.changes import CHANGES
from fusescope.interactive.history import Entry, History
from fusescope.interactive.jobs import QUICK_SECONDS, EditsInTheWay, Job, Message, outcome_of
from fusescope.interactive.page import page_html
from fusescope.program import Program
from fusescope.verify.progress import Reporter
from fusescope.views import diagram, measurements, reprs, wording
from fusescope.views.catalogue import KERNEL_PROFILES, PROGRAM_PROFILES, Catalogue
from fusescope.views.drawing import KERNELS
from fusescope.views.scope import Scope
from fusescope_widgets.widget import ExplorerWidget

READERS = 3  # so that a slow compile does not hold up a drawing
STALE = {"error": "The program changed in the meantime. Try again."}
FOR_ANY_REVISION = ("undo", "redo", "option", "resize", "poll", "drafts", "snapshot")


class Explorer(ExplorerWidget):
    """The compiler explorer. `program` follows what is changed in it."""

    def __init__(self, program: Program, scope: Scope) -> None:
        self._first = program._build
        self._history = History(Entry(program, Catalogue(program._build, scope=scope)))
        self._readers = ThreadPoolExecutor(READERS, "fusescope view")
        # Profiles have threads of their own, and a kernel's never waits for a whole program's.
        self._profilers = {
            topic: pool
            for topics in (KERNEL_PROFILES, (*PROGRAM_PROFILES, "pair_figures"))
            for pool in [ThreadPoolExecutor(1, "fusescope profile")]
            for topic in topics
        }
        self._readings: dict[Future[Any], Message] = {}
        super().__init__(_state=self._describe())
        self.on_msg(lambda widget, message, buffers: self._receive(message))

    @property
    def program(self) -> Program:
        return self._now.program

    @property
    def _now(self) -> Entry:
        return self._history.now

    def __repr__(self) -> str:
        return f"<Explorer of {self.program!r}>"

    def _snapshot_html(self) -> str:
        view = self._now.catalogue.answer
        drafts = [(each["kernel"], each["text"]) for each in self._drafts.values()]
        drawing, recipe = view(f"graph/{KERNELS}/0/-1"), view("overview")["recipe"]
        return reprs.snapshot_html(self._now.build, drawing, recipe, drafts)

    def _receive(self, message: Message) -> None:
        """Reading runs in the background, on the state that it was asked of."""
        action = message["action"]
        details = {k: v for k, v in message.items() if k not in ("id", "action", "revision")}
        if action not in FOR_ANY_REVISION and message["revision"] != self._history.revision:
            self._reply(message, STALE)
        elif action in _READINGS:
            reading = functools.partial(_READINGS[action], self._now, **details)
            if profiler := self._profilers.get(details.get("key", "").partition("/")[0]):
                future = profiler.submit(self._unless_stale, message["revision"], reading)
            else:
                future = self._readers.submit(outcome_of, reading)
            self._readings[future] = message
            if wait([future], QUICK_SECONDS).not_done:
                self._acknowledge(message, "reading")
            self._publish()
        else:
            if action in _CHANGES:
                self._acknowledge(message, "working")
            answer = outcome_of(functools.partial(_ACTIONS[action], self, **details))
            if action != "drafts":  # sent at every key, and followed by a poll
                self._publish()
            self._reply(message, answer)

    def _unless_stale(self, revision: int, reading: Callable[[], Any]) -> Any:
        """A profile that is still queued when the program changes is no longer wanted."""
        return outcome_of(reading) if revision == self._history.revision else STALE

    def _publish(self) -> None:
        """Sends all that has happened since the last message."""
        states = self._job_states()
        with self.hold_sync():
            self._jobs = {"revision": self._history.revision, "jobs": states}
            if self._state["revision"] != self._history.revision:
                self._state = self._describe()
            self._update_snapshot()
        for future in [each for each in self._readings if each.done()]:
            self._reply(self._readings.pop(future), future.result())

    def _job_states(self) -> dict[str, Any]:
        """A faster schedule is a change like any other, and the tune job moves on with it."""
        now = self._now
        states = {name: job.state for name, job in now.jobs.items()}
        states |= now.pair.job_states() if now.pair else {}
        if now.tuned and states.get("tune", {}).get("result") is now.tuned[0]:
            job = now.jobs["tune"]
            self._advance(now.tuned[1], "tune")
            self._now.jobs["tune"] = job
            return {"tune": states["tune"]}
        return states

    def _change(self, action: str, discard: bool = False, **details: Any) -> dict[str, Any]:
        before = self._now.build
        build, change, notice = _CHANGES[action](before, self._first, **details)
        if build is not before:
            if not discard:
                retyped = details["kernel"] if action in ("edit", "revert") else None
                self._protect_edits(build, changes.edits_rewritten(before, build, retyped))
            self._advance(build, change)
        # With no GPU, to check a whole model can take hours.
        if action == "edit" and not diagram.is_model(build.compilation):
            self._start("check")
        return {"notice": notice} if notice else {}

    def _protect_edits(self, build: Build, rewritten: list[str]) -> None:
        """Refuses, so that the page asks first, if going on to `build` loses the user's text."""
        losses = []
        if rewritten:
            losses.append(f"rewrite {wording.some(rewritten)}, which you have edited")
        if undone := self._history.edits_lost_by(build):
            losses.append(f"drop your edit of {wording.some(undone)}, which only Redo brings back")
        if losses:
            raise EditsInTheWay(f"This would {', and '.join(losses)}.")

    def _advance(self, build: Build, change: str) -> None:
        entry = Entry(Program(build), self._now.catalogue.followed_by(build), change)
        entry.catalogue.first_view()
        self._history.advance(entry)

    def _start(self, job: str, discard: bool = False) -> None:
        now = self._now
        if now.pair and now.pair.offers(job):
            return now.pair.start(job)
        earlier = now.jobs.get(job)
        if earlier and earlier.is_running:
            return
        if job == "tune" and not discard:
            self._protect_edits(now.build, [])
        work: Callable[[Reporter], Any] = (
            functools.partial(self._tune, now)
            if job == "tune"
            else functools.partial(tasks.TASKS[job], now.build)
        )
        now.jobs[job] = Job(work, earlier)

    def _cancel(self, job: str) -> None:
        if job in self._now.jobs:
            self._now.jobs[job].cancel()
        elif self._now.pair:
            self._now.pair.cancel(job)

    def _tune(self, entry: Entry, report: Reporter) -> dict[str, Any]:
        tuned, result = tasks.tune(entry.build, report)
        report(1, 1, "Applying")  # raises if the user has cancelled, or changed the program
        if tuned is not entry.build:
            entry.tuned = result, tuned
        return result

    def _describe(self) -> dict[str, Any]:
        now, past, undone = self._now, self._history.past, self._history.undone
        return {
            "revision": self._history.revision,
            "views": now.catalogue.first_view(),
            "keys": changes.kernel_keys(now.build),
            "undo": now.change if past else None,
            "redo": undone[-1].change if undone else None,
            "before": measurements.totals(past[-1].build.plan) if past else None,
            "has_pin": bool(self._history.pin),
            "pair": now.pair and {"is_quick": now.pair.is_quick},
            "formats": downloads.formats(),
            "on_gpu": tasks.runs_on_gpu(now.build),
            "check_at_once": tasks.is_quick_to_check(now.build),
        }


_CHANGES: dict[str, Callable[..., resizing.Outcome]] = {
    **{name: functools.partial(resizing.changed, action=name) for name in CHANGES},
    "resize": resizing.resize,
    "recompile": resizing.recompile,
}
_READINGS: dict[str, Callable[..., Any]] = {
    "view": lambda entry, key: (entry.pair if key[:5] == "pair_" else entry.catalogue).answer(key),
    "pair_page": lambda entry: entry.pair.page_file(),
    "archive": lambda entry, format: downloads.archive(entry.build, format),
    "page": lambda entry: page_html(entry.build, entry.catalogue.scope).encode(errors="replace"),
}
_ACTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(Explorer._change, action=name) for name in _CHANGES},
    "undo": lambda explorer: explorer._history.undo(),
    "redo": lambda explorer: explorer._history.redo(),
    "pin": lambda explorer, is_set: explorer._history.set_pin(is_set),
    "start": Explorer._start,
    "cancel": Explorer._cancel,
    "drafts": lambda explorer, drafts: explorer.set_state({"_drafts": drafts}),
    "snapshot": Explorer._snapshot,
    "poll": lambda explorer: None,
}
