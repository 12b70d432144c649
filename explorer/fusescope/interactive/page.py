"""The explorer as one file that works offline."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fusescope.build import Build
from fusescope.errors import OptionError
from fusescope.interactive.patches import patch
from fusescope.plan import Plan
from fusescope.runtime.disk import write_whole
from fusescope.runtime.progress import Progress
from fusescope.views.catalogue import Catalogue
from fusescope.views.drawing import KERNELS, Sheet
from fusescope.views.scope import Scope
from fusescope_widgets import assets

if TYPE_CHECKING:
    from fusescope.views.profiles import Profiles

DETAILED_KERNELS = 16
"""So many distinct kernels also get their PTX, SASS and unfused form, which take a compile each."""
OPENED_KERNELS = 64
PROFILED_KERNELS = 64
"""Distinct ones, the costliest first. The launches of any others have only their lower bounds."""
PARTS_OF_A_PASS = 4
MOST_UNFUSED_KERNELS = 12
"""The page has only the unfused total, so a program with more distinct kernels gets its bound."""
HELD_ONCE = "This page holds that only for {}, the first launch of this kernel."

_COMPILED = ("resources", "ptx", "sass")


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
    program, launches = catalogue.answer("overview"), build.plan.launches
    profiled = _profile(catalogue.profiles)
    if len(catalogue.unfused_profiles.build.plan.kernels) <= MOST_UNFUSED_KERNELS:
        _profile(catalogue.unfused_profiles)
    catalogue.answers["estimates"] = catalogue.profiles.estimates()
    catalogue.answers["unfused"] = catalogue.unfused_profiles.totals()

    kernels = _ranked(catalogue) if program["model"] else [[k] for k in range(len(launches))]
    catalogue.draw(_sheets(program, kernels))
    firsts = _firsts(build.plan, kernels)
    detailed = [k for each in kernels[:DETAILED_KERNELS] for k in each]
    keys = ["decisions", *(f"kernel/{k}" for k in firsts), *(f"profile/{k}" for k in profiled)]
    keys += [f"variants/{k}" for k in firsts if program["sizes"]]
    keys += ["drawing"] if program["large"] else []
    keys += [f"{topic}/{k}" for k in detailed if firsts[k] == k for topic in _COMPILED]
    keys += [f"comparison/{each[0]}" for each in kernels[:DETAILED_KERNELS]]
    with Progress("Writing the page", len(keys), "view") as progress:
        for done, key in enumerate(keys, 1):
            catalogue.answer(key)
            progress.reach(done)
    views = _each_kernel_once(catalogue.answers, build.plan, kernels)
    return assets.page(program["name"], {"revision": 0, "views": views})


def _ranked(catalogue: Catalogue) -> list[list[int]]:
    """The launches of each distinct kernel, in the order of the overview."""
    estimates, launches = catalogue.answers["estimates"]["kernels"], catalogue.build.plan.launches
    costs = [own["ms"] if own else x.bytes for own, x in zip(estimates, launches, strict=True)]
    return sorted(catalogue.profiles.costliest_first, key=lambda x: -sum(costs[k] for k in x))


def _sheets(program: dict[str, Any], kernels: Sequence[Sequence[int]]) -> list[Sheet]:
    sheets = [(KERNELS, page, -1) for page in range(program["pages"])]
    if program["large"]:
        count, drawn = len(program["kernels"]), (x["drawn_as"] for x in program["kernels"])
        opened = list(dict.fromkeys([*(x[0] for x in kernels), *drawn, *range(count)]))
        sheets += [(KERNELS, 0, k) for k in opened[:OPENED_KERNELS]]
    for k, stage in enumerate(program["stages"]):
        parts = range(min(stage["pages"], PARTS_OF_A_PASS))
        sheets += [(k, page, -1) for page in parts if stage["same_as"] == k]
    return sheets


def _firsts(plan: Plan, kernels: Sequence[Sequence[int]]) -> dict[int, int]:
    """For each launch, the first of its kernel that has the same statements on the same lines."""
    firsts = {}
    for each in kernels:
        layouts: dict[int | None, int] = {}
        for k in each:
            outline = code.outline if (code := plan.launches[k].code) else None
            firsts[k] = layouts.setdefault(outline.layout if outline else None, k)
    return firsts


def _each_kernel_once(
    answers: Mapping[str, Any], plan: Plan, kernels: Sequence[Sequence[int]]
) -> dict[str, Any]:
    """A later launch's view is `like` the first's, with a `patch` for the names that differ. What
    takes a compile is the first's own, and says whose it is."""
    views = dict(answers)
    for k, first in _firsts(plan, kernels).items():
        for topic in ("kernel", "profile", "variants", *_COMPILED):
            key, like = f"{topic}/{k}", f"{topic}/{first}"
            if k != first and like in answers:
                whose = {"of": [plan.launches[first].name]}
                differences = patch(answers[like], answers[key]) if key in answers else whose
                views[key] = {"like": like, "patch": differences}
    for first, *others in kernels:
        if f"comparison/{first}" in answers:
            refusal = {"error": HELD_ONCE.format(plan.launches[first].name)}
            views |= {f"comparison/{k}": refusal for k in others}
    return views


def _profile(profiles: "Profiles") -> list[int]:
    """Profiles the launches of the costliest distinct kernels, and gives their positions."""
    from fusescope.timing.profiler.launches import compile_ahead

    plan = profiles.build.plan
    if not plan.target.is_gpu:
        return []
    chosen = [k for each in profiles.costliest_first[:PROFILED_KERNELS] for k in each]
    compile_ahead([(plan, plan.launches[k]) for k in chosen if plan.launches[k].code])
    with Progress("Profiling", len(chosen), "launch") as progress:
        for done, k in enumerate(chosen, 1):
            profiles.of(k)
            progress.reach(done)
    return chosen
