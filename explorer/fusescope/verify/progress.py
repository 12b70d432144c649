"""How long work reports where it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fusescope.runtime.progress import Progress

Reporter = Callable[[int, int, str], object]
"""Takes the steps done, the steps in all, and what comes next. It may raise to cancel."""


def quietly(done: int, total: int, text: str) -> None:
    """The reporter of work that nobody watches, such as that on another machine."""


def half(report: Reporter, which: int) -> Reporter:
    """For work that is the first half of the whole (0) or the second (1)."""
    return lambda done, total, text: report(which * total + done, 2 * total, text)


@contextmanager
def reporting(progress: Reporter | None, title: str) -> Iterator[Reporter]:
    """The caller's reporter, or else a bar in percent that appears if the work is long."""
    if progress is not None:
        yield progress
        return
    with Progress(title, 100, "%") as bar:
        yield lambda done, total, text: bar.reach(100 * done // max(total, 1))
