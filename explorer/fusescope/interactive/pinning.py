"""A state of the explorer that the others are compared with."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fusescope.interactive.pair import LivePair
from fusescope.views.profiles import Profiles
from fusescope.views.versus import Side

if TYPE_CHECKING:
    from fusescope.interactive.history import Entry


class Pin:
    """It has profiles of its own, because a state that is left gives up its slow ones."""

    def __init__(self, entry: "Entry") -> None:
        self._entry, self._profiles = entry, Profiles(entry.build)
        self._side = Side("pinned", self._profiles)

    def compare_with(self, entry: "Entry") -> None:
        if entry is not self._entry and entry.pair is None:
            entry.pair = LivePair(self._side, Side("now", entry.catalogue.profiles))

    def remove(self, entries: Iterable["Entry"]) -> None:
        self._profiles.leave()
        for entry in entries:
            if entry.pair:
                entry.pair.stop_jobs()
            entry.pair = None
