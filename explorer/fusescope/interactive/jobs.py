"""Slow work in the background, with progress, that the user can cancel."""

import threading
from collections.abc import Callable
from typing import Any

from fusescope.errors import FusescopeError, OptionError
from fusescope.verify.progress import Reporter

QUICK_SECONDS = 0.03  # a reading that ends within this needs no poll

Message = dict[str, Any]

_TURN = threading.Lock()
"""Jobs of all explorers take turns, because one would spoil another's timings."""


class _Cancelled(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failure of the work."""


class EditsInTheWay(OptionError):
    """A change would lose text that the user has written."""


def message_of(error: Exception) -> str:
    return str(error) if isinstance(error, FusescopeError) else f"{type(error).__name__}: {error}"


def outcome_of(work: Callable[[], Any]) -> Any:
    """The page waits for every answer, so a failure is one too."""
    try:
        return work() or {}
    except KeyboardInterrupt:
        return {"error": "Interrupted."}
    except Exception as error:
        return {"error": message_of(error), "edits": isinstance(error, EditsInTheWay)}


class Job:
    """Starts at once. It tells nobody of its progress: `state` is there to be polled.

    `earlier` is the last run of the same work, whose result comes back if this one is cancelled.
    """

    def __init__(self, work: Callable[[Reporter], Any], earlier: "Job | None" = None) -> None:
        self.state: dict[str, Any] = {"status": "running", "progress": 0, "text": "Waiting"}
        self._work = work
        self._if_cancelled: dict[str, Any] = {"status": "cancelled", "text": "Cancelled"}
        if earlier and earlier.is_done:
            self._if_cancelled = earlier.state
        self._lock = threading.Lock()
        self.thread = threading.Thread(target=self._run, name="fusescope job", daemon=True)
        self.thread.start()

    @property
    def is_running(self) -> bool:
        return bool(self.state["status"] == "running")

    @property
    def is_done(self) -> bool:
        return bool(self.state["status"] == "done")

    def cancel(self) -> None:
        """Ends at once for the user. The work itself ends at its next report."""
        self._become(self._if_cancelled)

    def _become(self, state: dict[str, Any]) -> None:
        with self._lock:
            if self.is_running:
                self.state = state

    def _report(self, done: float, total: float, text: str) -> None:
        if not self.is_running:
            raise _Cancelled
        self._become({"status": "running", "progress": done / max(total, 1), "text": text})

    def _run(self) -> None:
        try:
            with _TURN:
                self._report(0, 1, "Starting")
                result = self._work(self._report)
            self._become({"status": "done", "result": result})
        except _Cancelled:
            pass
        except Exception as error:
            self._become({"status": "failed", "text": message_of(error)})
