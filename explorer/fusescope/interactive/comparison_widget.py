"""The controller of `fs.compare`'s widget. Like the explorer's, it sends only when spoken to."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor, wait
from html import escape
from typing import Any

from fusescope.interactive.comparison import Comparison
from fusescope.interactive.jobs import QUICK_SECONDS, Message, outcome_of
from fusescope.program import Program
from fusescope_widgets.widget import ExplorerWidget


class ComparisonWidget(Comparison, ExplorerWidget):
    """Two programs side by side, called A and B. `table` holds their figures."""

    def __init__(self, a: Program, b: Program) -> None:
        Comparison.__init__(self, a, b)
        self._reader = ThreadPoolExecutor(1, "fusescope view")
        self._profiler = ThreadPoolExecutor(1, "fusescope profile")
        self._readings: dict[Future[Any], Message] = {}
        self._saved = self._known()
        views = {"pair_outline": self._pair.answer("pair_outline")}
        pair = {"is_quick": self._pair.is_quick}
        state = {"revision": 0, "is_pair": True, "views": views, "pair": pair}
        ExplorerWidget.__init__(self, _state=state)
        self.on_msg(lambda widget, message, buffers: self._receive(message))

    def _receive(self, message: Message) -> None:
        action, key = message["action"], message.get("key")
        if action in ("view", "pair_page"):
            pool = self._reader if key not in (None, "pair_figures") else self._profiler
            reading = functools.partial(self._pair.answer, key) if key else self._pair.page_file
            future = pool.submit(outcome_of, reading)
            self._readings[future] = message
            if wait([future], QUICK_SECONDS).not_done:
                self._acknowledge(message, "reading")
            self._publish()
            return
        actions = {
            "start": lambda: self._pair.start(message["job"]),
            "cancel": lambda: self._pair.cancel(message["job"]),
            "snapshot": self._snapshot,
            "poll": lambda: None,
        }
        answer = outcome_of(actions[action])
        self._publish()
        self._reply(message, answer)

    def _publish(self) -> None:
        with self.hold_sync():
            self._jobs = {"revision": 0, "jobs": self._pair.job_states()}
            known = self._known()
            if known != self._saved and self._snapshot_of is not None:
                self._snapshot_of = known
                self._update_snapshot()
            self._saved = known
        for future in [each for each in self._readings if each.done()]:
            self._reply(self._readings.pop(future), future.result())

    def _known(self) -> object:
        """It changes when the snapshot should."""
        return self._pair.left == 0, repr(self._pair.agreement), self._pair.timings

    def _snapshot_html(self) -> str:
        found = self._pair.settled if self._pair.agreement is None else self._pair.agreement
        verdict = "The results have not been compared." if found is None else repr(found)
        labels = [
            f"<strong>{letter}</strong>: "
            + escape(", ".join([side["label"], side["target"], *side["traits"]]))
            for letter, side in zip("AB", self._pair.answer("pair_outline")["sides"], strict=True)
        ]
        shown = self._table()._repr_html_()
        return (
            "<p><em>The comparison as it was last seen. Running the cell starts a new one.</em></p>"
            f"<p>{'<br>'.join(labels)}</p><p>{escape(verdict)}</p>{shown}"
        )
