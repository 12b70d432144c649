"""Every view of a build that a page can ask for, by a key such as "kernel/0"."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fusescope.build import Build
from fusescope.errors import FusescopeError
from fusescope.pipeline import Compilation
from fusescope.plan import Launch
from fusescope.runtime.faults import Finding
from fusescope.views import code, diagram, obstacles, sizes
from fusescope.views.comparison import Comparison, unfused
from fusescope.views.drawing import KERNELS, drawings, whole_drawing
from fusescope.views.edges import edge_rows
from fusescope.views.overview import overview
from fusescope.views.saving import kept_by_name, with_reasons
from fusescope.views.scope import Scope

if TYPE_CHECKING:
    from fusescope.views.profiles import Profiles

KERNELS_SENT_AT_ONCE = 12
KERNEL_PROFILES = ("profile", "earlier_profile", "original_profile")
PROGRAM_PROFILES = ("estimates", "earlier_estimates", "unfused")
"""The topics that run the profiler. A program's answer is partial while it has launches `left`."""


def first_view(build: Build) -> dict[str, Any]:
    """All the data that the widget opens with."""
    return Catalogue(build).first_view()


def refusal(error: FusescopeError) -> dict[str, Any]:
    """`finding` is set for a fault in a kernel, and not for a missing tool."""
    finding = next((asdict(each) for each in error.args if isinstance(each, Finding)), None)
    return {"error": str(error), "finding": finding}


class Catalogue:
    """Works each view out once. `before` is the build that the user changed to get this one."""

    def __init__(
        self, build: Build, before: Build | None = None, scope: Scope | None = None
    ) -> None:
        self.build, self._before, self.scope = build, before or build, scope
        self.answers: dict[str, Any] = {}

    def followed_by(self, build: Build) -> "Catalogue":
        """The catalogue after a change, which compares with the profiles that this one has."""
        following = Catalogue(build, self.build, self.scope)
        following._earlier_profiles = self.profiles
        return following

    def first_view(self) -> dict[str, Any]:
        """Small programs come whole, so that linking and stepping never wait."""
        count = len(self.build.plan.launches)
        sent = min(count, 1 if diagram.is_large(self.build.compilation) else KERNELS_SENT_AT_ONCE)
        keys = ["overview", f"graph/{KERNELS}/0/-1", *(f"kernel/{k}" for k in range(sent))]
        views = {key: self.answer(key) for key in keys}
        if views["overview"]["model"]:  # it opens on these, which are lower bounds at first
            views["estimates"] = self.profiles.estimates()
        return views

    def answer(self, key: str) -> Any:
        """The view, or its refusal."""
        if key not in self.answers or self.answers[key].get("left"):
            topic, *numbers = key.split("/")
            try:
                self.answers[key] = _TOPICS[topic](self, *map(int, numbers))
            except FusescopeError as error:
                self.answers[key] = refusal(error)
        return self.answers[key]

    def draw(self, sheets: Iterable[tuple[int, int, int]]) -> None:
        """Answers for many drawings from one run of Graphviz."""
        wanted = list(sheets)
        for (stage, page, opened), each in zip(wanted, drawings(self.build, wanted), strict=True):
            self.answers[f"graph/{stage}/{page}/{opened}"] = each

    def _launch(self, index: int) -> Launch:
        return self.build.plan.launches[index]

    @cached_property
    def profiles(self) -> "Profiles":
        return _profiles(self.build)

    @cached_property
    def _earlier_profiles(self) -> "Profiles":
        return _profiles(self._before)

    @cached_property
    def unfused_profiles(self) -> "Profiles":
        """Of the program that `benchmark()` calls unfused."""
        return _profiles(self.build.variant(fuse=False, matmul="library"))

    @cached_property
    def _original_profiles(self) -> "Profiles":
        return _profiles(replace(self.build, edits={}))

    def _earlier_profile(self, index: int) -> dict[str, Any]:
        launches, earlier = self._before.plan.launches, self._earlier(index)
        return self._earlier_profiles.summary(launches.index(earlier)) if launches else {}

    @cached_property
    def _unfused(self) -> Compilation:
        return unfused(self.build)

    @cached_property
    def _comparison(self) -> Comparison:
        return Comparison(self.build.compilation, self._unfused)

    def _earlier(self, index: int) -> Launch:
        """The kernel from before the change that shares the most ops with this one."""
        now = self._launch(index)
        own = set(now.nodes)
        launches = self._before.plan.launches

        def likeness(launch: Launch) -> tuple[int, int]:
            return len(own.intersection(launch.nodes)), -len(launch.nodes)

        return max(launches, key=likeness, default=now)

    def _changed(self) -> list[int]:
        """The kernels that the last change altered, apart from numbering them anew."""
        before = {_text(launch) for launch in self._before.plan.launches}
        return [k for k, each in enumerate(self.build.plan.launches) if _text(each) not in before]

    def _assembly(self, index: int, language: str) -> dict[str, Any]:
        return code.assembly_view(self._launch(index), self.build.plan.target, language)

    def _original(self, index: int) -> Launch:
        return self.build.compilation.plan.launches[index]


def _profiles(build: Build) -> "Profiles":
    """Imported late, so that the first view does not wait for the profiler's modules."""
    from fusescope.views.profiles import Profiles

    return Profiles(build)


def _text(launch: Launch) -> object:
    text = (launch.source or "").replace(f"{launch.name}(", "(")
    return launch.nodes, launch.grid, launch.block, launch.gemm, " ".join(text.split())


_TOPICS: dict[str, Callable[..., Any]] = {
    "overview": lambda self: overview(self.build, self.scope),
    "graph": lambda self, stage, page, opened: drawings(self.build, [(stage, page, opened)])[0],
    "drawing": lambda self: {"svg": whole_drawing(self.build)},
    "export_obstacles": lambda self: obstacles.to_exports(self.build),
    "job_obstacles": lambda self: obstacles.to_jobs(self.build),
    "changed": lambda self: {"kernels": self._changed()},
    "kernel": lambda self, k: with_reasons(
        code.kernel_view(self._launch(k)), kept_by_name(self.build)
    ),
    "variants": lambda self, k: sizes.variants_view(self.build, self._launch(k).name),
    "ptx": lambda self, k: self._assembly(k, "ptx"),
    "sass": lambda self, k: self._assembly(k, "sass"),
    "resources": lambda self, k: code.resources(self._launch(k), self.build.plan.target),
    "original": lambda self, k: code.resources(self._original(k), self.build.plan.target),
    "earlier": lambda self, k: code.resources(self._earlier(k), self._before.plan.target),
    "difference": lambda self, k: code.difference(self._earlier(k), self._launch(k)),
    "comparison": lambda self, k: self._comparison.view(k),
    "profile": lambda self, k: self.profiles.view(k),
    "earlier_profile": lambda self, k: self._earlier_profile(k),
    "original_profile": lambda self, k: self._original_profiles.summary(k),
    "estimates": lambda self: self.profiles.advance().estimates(),
    "earlier_estimates": lambda self: self._earlier_profiles.advance().totals(),
    "unfused": lambda self: self.unfused_profiles.advance().totals(),
    "decisions": lambda self: {"rows": edge_rows(self.build.compilation)},
}
