"""The explorer as one file that works offline."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fusescope.build import Build
from fusescope.errors import OptionError
from fusescope.plan import Plan
from fusescope.runtime.disk import write_whole
from fusescope.runtime.progress import Progress
from fusescope.views import diagram
from fusescope.views.catalogue import Catalogue
from fusescope.views.drawing import KERNELS
from fusescope.views.scope import Scope
from fusescope_widgets import assets

if TYPE_CHECKING:
    from fusescope.views.profiles import Profiles

DETAILED_KERNELS = 16
"""So many kernels also get their PTX, SASS and unfused form, which take a compile each."""
OPENED_KERNELS = 64
PROFILED_KERNELS = 32
"""Distinct ones. The launches of any others have only their lower bounds."""
MOST_UNFUSED_KERNELS = 12
"""The page has only the unfused total, so a program with more distinct kernels gets its bound."""


def write_page(build: Build, path: Path) -> Path:
    return write_html(path, lambda: page_html(build))


def write_html(path: Path, html: Callable[[], str]) -> Path:
    if path.is_dir():
        raise OptionError(f"{path} is a folder. Name the file to write, such as page.html.")
    with _writing(path):  # before the slow part
        path.parent.mkdir(parents=True, exist_ok=True)
    text = html()
    with _writing(path):
        write_whole(path, text.encode("utf-8", errors="replace"))
    return path


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OptionError(f"Cannot write {path}: {error.strerror}.") from None


def page_html(build: Build, scope: Scope | None = None) -> str:
    catalogue = Catalogue(build, scope=scope)
    program, count = catalogue.answer("overview"), len(build.plan.launches)
    sheets = [(KERNELS, page, -1) for page in range(diagram.pages(count))]
    if program["large"]:
        sheets += [(KERNELS, k // diagram.PAGE, k) for k in range(min(count, OPENED_KERNELS))]
    for k, stage in enumerate(program["stages"]):
        sheets += [(k, page, -1) for page in range(stage["pages"]) if stage["same_as"] == k]
    catalogue.draw(sheets)

    profiled = _profile(catalogue.profiles)
    if len(_distinct_kernels(catalogue.unfused_profiles.build.plan)) <= MOST_UNFUSED_KERNELS:
        _profile(catalogue.unfused_profiles)
    catalogue.answers["estimates"] = catalogue.profiles.estimates()
    catalogue.answers["unfused"] = catalogue.unfused_profiles.totals()

    keys = ["decisions", *(f"kernel/{k}" for k in range(count))]
    keys += [f"profile/{k}" for k in profiled[:OPENED_KERNELS]]
    keys += ["drawing"] if program["large"] else []
    topics = ("resources", "ptx", "sass", "comparison")
    keys += [f"{topic}/{k}" for k in range(min(count, DETAILED_KERNELS)) for topic in topics]
    with Progress("Writing the page", len(keys), "view") as progress:
        for done, key in enumerate(keys, 1):
            catalogue.answer(key)
            progress.reach(done)
    return assets.page(program["name"], {"revision": 0, "views": catalogue.answers})


def _distinct_kernels(plan: Plan) -> list[str]:
    return list(dict.fromkeys(launch.code.digest for launch in plan.launches if launch.code))


def _profile(profiles: "Profiles") -> list[int]:
    """Profiles the launches of the first distinct kernels, and gives their positions."""
    from fusescope.timing.profiler.launches import compile_ahead

    plan = profiles.build.plan
    if not plan.target.is_gpu:
        return []
    first = _distinct_kernels(plan)[:PROFILED_KERNELS]
    chosen = [k for k, x in enumerate(plan.launches) if not x.code or x.code.digest in first]
    compile_ahead([(plan, plan.launches[k]) for k in chosen if plan.launches[k].code])
    with Progress("Profiling", len(chosen), "launch") as progress:
        for done, k in enumerate(chosen, 1):
            profiles.of(k)
            progress.reach(done)
    return chosen
