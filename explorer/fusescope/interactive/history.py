"""The states that an explorer has been in, for undo and redo."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fusescope.build import Build
from fusescope.interactive.jobs import Job
from fusescope.program import Program
from fusescope.views.catalogue import Catalogue

if TYPE_CHECKING:
    from fusescope.interactive.pair import LivePair
    from fusescope.interactive.pinning import Pin

MOST_UNDOS = 50


@dataclass(eq=False)
class Entry:
    """One state of the explorer. Undo brings its results back with it."""

    program: Program
    catalogue: Catalogue
    change: str | None = None  # what led to it
    jobs: dict[str, Job] = field(default_factory=dict)
    tuned: tuple[Any, Build] | None = None  # the tune job's result and build, until it is applied
    pair: "LivePair | None" = None  # its comparison with another state that is pinned

    @property
    def build(self) -> Build:
        return self.catalogue.build

    def stop_jobs(self) -> None:
        if self.pair:
            self.pair.stop_jobs()
        if self.tuned:
            self.tuned = None
            self.jobs.pop("tune", None)
        for name, job in list(self.jobs.items()):
            if job.is_running:
                job.cancel()
                if not job.is_done:
                    del self.jobs[name]


class History:
    """`revision` counts every move, so that it never names two states."""

    def __init__(self, first: Entry) -> None:
        self.now = first
        self.past: list[Entry] = []
        self.undone: list[Entry] = []  # the next to redo is last
        self.revision = 0
        self.pin: Pin | None = None

    def set_pin(self, is_set: bool) -> None:
        """Pins the present state, or none. It is no change to undo."""
        from fusescope.interactive.pinning import Pin

        if self.pin:
            self.pin.remove([*self.past, self.now, *self.undone])
        self.pin = Pin(self.now) if is_set else None
        self._arrive()

    def advance(self, entry: Entry) -> None:
        self._move([entry], self.past)
        del self.past[:-MOST_UNDOS]
        self.undone.clear()

    def undo(self) -> None:
        self._move(self.past, self.undone)

    def redo(self) -> None:
        self._move(self.undone, self.past)

    def edits_lost_by(self, build: Build) -> list[str]:
        """The kernels whose edited text only redo could bring back, were `build` to come next."""
        kept = [build, *(entry.build for entry in (*self.past, self.now))]
        texts = {launch.source for each in kept for launch in each.edits.values()}
        undone = (launch for entry in self.undone for launch in entry.build.edits.values())
        return sorted({launch.name for launch in undone if launch.source not in texts})

    def _move(self, source: list[Entry], destination: list[Entry]) -> None:
        if source:
            self.now.stop_jobs()
            self.now.catalogue.profiles.leave()
            destination.append(self.now)
            self.now = source.pop()
            self.now.catalogue.profiles.come_back()
            self._arrive()

    def _arrive(self) -> None:
        if self.pin:
            self.pin.compare_with(self.now)
        self.revision += 1
