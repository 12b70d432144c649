"""Slow work in the background, with progress, that the user can cancel."""

import threading
import time
from collections.abc import Callable
from typing import Any

from fusescope.errors import FusescopeError
from fusescope.measure.progress import Reporter

SECONDS_BETWEEN_REPORTS = 0.1

_TURN = threading.Lock()
"""Jobs of all explorers take turns, because one would spoil another's timings."""


class _Cancelled(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failure of the work."""


def message_of(error: Exception) -> str:
    return str(error) if isinstance(error, FusescopeError) else f"{type(error).__name__}: {error}"


class Job:
    """`state` is replaced whole at each change, and then `changed` is called."""

    def __init__(self, work: Callable[[Reporter], Any], changed: Callable[[], None]) -> None:
        self.state: dict[str, Any] = {"status": "running", "progress": 0, "text": "Waiting"}
        self._work, self._changed = work, changed
        self._lock = threading.Lock()
        self._reported = 0.0
        self.thread = threading.Thread(target=self._run, name="fusescope job", daemon=True)

    @property
    def is_running(self) -> bool:
        return bool(self.state["status"] == "running")

    def cancel(self) -> None:
        """Ends at once for the user. The work itself ends at its next report."""
        self._become({"status": "cancelled", "text": "Cancelled"})

    def _become(self, state: dict[str, Any]) -> None:
        with self._lock:
            if not self.is_running:
                return
            self.state = state
        self._changed()

    def _report(self, done: float, total: float, text: str) -> None:
        if not self.is_running:
            raise _Cancelled
        now = time.monotonic()
        if text != self.state["text"] or now - self._reported > SECONDS_BETWEEN_REPORTS:
            self._reported = now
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
