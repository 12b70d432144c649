"""What `fs.compare` gives, apart from its widget."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fusescope.errors import FusescopeError, OptionError
from fusescope.interactive.page import write_html
from fusescope.interactive.pair import LivePair
from fusescope.program import Program
from fusescope.timing.executors import POLL_SECONDS
from fusescope.verify.agreement import Agreement
from fusescope.verify.progress import reporting
from fusescope.views import figures
from fusescope.views.profiles import Profiles
from fusescope.views.scope import Scope
from fusescope.views.versus import Side

if TYPE_CHECKING:
    import pandas as pd

    from fusescope.views.figure_table import FigureTable


def _side(program: Any) -> Side:
    """It is labelled with the variable that holds the program, or else with the program's name."""
    if not isinstance(program, Program):
        hint = "its .program" if hasattr(program, "program") else "what fs.compile makes of it"
        raise OptionError(f"compare takes Programs, not {type(program).__name__}. Pass {hint}.")
    build = program._build
    return Side(Scope().name_of(program) or build.plan.name, Profiles(build))


class Comparison:
    """Two programs side by side, called A and B."""

    def __init__(self, a: Program, b: Program) -> None:
        self._pair = LivePair(_side(a), _side(b))

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each figure. It waits for the profiles, and for the check of small programs."""
        self._complete()
        return self._table()

    def check(self) -> Agreement:
        """Runs both on the same data. `.ok` says whether they agree, or is None if none can say."""
        if self._pair.agreement is None:
            self._wait_for("agreement", "Comparing")
        assert self._pair.agreement is not None
        return self._pair.agreement

    def benchmark(self) -> "pd.DataFrame":
        """Times both, and gives the table. With no GPU, the times are the CPU schedule's."""
        self._wait_for("time_both", "Timing")
        return self.table

    def to_html(self, path: str | PathLike[str]) -> Path:
        """Writes the comparison as one file that works offline."""

        def html() -> str:
            self._complete()
            return self._pair.page()

        return write_html(Path(path), html)

    def __repr__(self) -> str:
        a, b = (side.label for side in self._pair.sides)
        return f"<Comparison of {a} (A) with {b} (B)>"

    def _publish(self) -> None:
        """Called when work that Python asked for has ended."""

    def _complete(self) -> None:
        self._pair.profile_all()
        if self._pair.is_quick:
            self.check()
        self._publish()

    def _table(self) -> "FigureTable":
        """Of what is known so far."""
        from fusescope.views.figure_table import figure_table

        pair = self._pair
        errors = figures.from_agreement(pair.agreement)
        return figure_table([*pair.figures(), *pair.timings, *errors])

    def _wait_for(self, name: str, title: str) -> None:
        """As a job, so that it takes turns with the page's, and the page shows its result."""
        self._pair.start(name)
        job = self._pair.jobs[name]
        try:
            with reporting(None, title) as report:
                while job.is_running:
                    job.thread.join(POLL_SECONDS)
                    report(int(100 * job.state.get("progress", 1)), 100, title)
        finally:
            job.cancel()  # after an interrupt
            self._publish()
        if not job.is_done:
            raise FusescopeError(job.state["text"])
