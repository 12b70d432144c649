"""The public Program and Kernel. What they use only on request, they import only then."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fusescope.errors import OptionError, warn
from fusescope.frontends import open_source
from fusescope.frontends.base import Call
from fusescope.ir.graph import Graph
from fusescope.options import Options
from fusescope.plan import Dim3, Launch, Step, architecture_flags
from fusescope.plan.titles import title_of
from fusescope.targets import DEFAULT_TARGET, Target

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

    from fusescope.build import Build
    from fusescope.frontends.gradients import Differentiable
    from fusescope.machine import Inspection
    from fusescope.pipeline import Pass
    from fusescope.runtime.executable import Executable
    from fusescope.timing.profiler.tables import Profile
    from fusescope.verify.check import Report

MAX_SPECIALISATIONS = 64


def compile(source: Any, /, *examples: Any, **options: Any) -> "Program":
    """Traces `source` on `examples`, fuses it and writes its kernels. Nothing is compiled yet.

    The options are `target`, `fuse`, `cuts`, `precision`, `matmul`, `schedule`, `dtype`,
    `reference`, `dynamic` and `backward`.
    """
    from fusescope.build import Build

    if isinstance(source, Program):
        if examples:
            raise OptionError("A Program has its examples already. Pass it alone, or call it.")
        return source.with_options(**options) if options else source
    opened, call = open_source(source, examples), Call(examples, are_examples=True)
    return Program(Build.of(source, opened, call, _changed(None, options)))


def _changed(options: Options | None, changes: Mapping[str, Any]) -> Options:
    if changes.get("target", options) is None:
        from fusescope.machine import present_target

        changes = {**changes, "target": present_target() or DEFAULT_TARGET}
    return (options or Options()).changed(changes)


def _loaded(build: "Build") -> "Executable":
    from fusescope.machine import load

    return load(build.plan)


class _DrawnGraph(Graph):
    """A graph that a notebook shows as a picture."""

    def _repr_html_(self) -> str:
        from fusescope.views.reprs import graph_html

        return graph_html(self)


class Kernel:
    """One launch: its source, the steps that explain it, and what it costs."""

    def __init__(self, launch: Launch, target: Target, graph: Graph) -> None:
        self._launch, self._target, self._graph = launch, target, graph

    @property
    def name(self) -> str:
        return self._launch.name

    @property
    def title(self) -> str:
        """What it does, in the user's terms, such as "layer_norm + gelu"."""
        return title_of(self._graph, self._launch)

    @property
    def kind(self) -> str:
        """The template, such as "elementwise" or "row_reduction"."""
        return self._launch.kind

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the nodes that it computes."""
        return self._launch.nodes

    @property
    def source(self) -> str | None:
        """A complete translation unit; None for a library call."""
        return self._launch.source

    @property
    def flags(self) -> tuple[str, ...]:
        launch = self._launch
        return (*launch.flags, *architecture_flags(launch.architecture, launch.is_specific))

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._launch.steps

    @property
    def schedule(self) -> dict[str, Any]:
        """Its settings, in the form that the `schedule` option takes."""
        return dict(self._launch.schedule)

    @property
    def grid(self) -> Dim3:
        return self._launch.grid

    @property
    def block(self) -> Dim3:
        return self._launch.block

    @property
    def bytes(self) -> int:
        """Memory traffic, counted from the generated loads and stores."""
        return self._launch.bytes

    @property
    def flops(self) -> int:
        """Arithmetic, counted from the generated statements."""
        return self._launch.flops

    def inspect(self) -> "Inspection":
        """PTX, SASS, registers and occupancy from a real compile. It needs CuPy, but no GPU."""
        return self._inspection

    @cached_property
    def _inspection(self) -> "Inspection":
        from fusescope.machine import inspect

        return inspect(self._launch, self._target)

    def _repr_html_(self) -> str:
        from fusescope.views.reprs import kernel_html

        return kernel_html(self._launch)

    def __repr__(self) -> str:
        return f"<Kernel {self.name}: {self.kind}, grid {self.grid}, block {self.block}>"


class Program:
    """A compiled program. It is immutable: methods that change it return a new one."""

    def __init__(self, build: "Build") -> None:
        self._build = build
        self._others: list[Program] = []  # for other calls, the latest first
        self._load = cache(partial(_loaded, build))  # shared by those that have the same plan
        self._tuning: pd.DataFrame | None = None
        self._lock = threading.Lock()
        self._is_differentiable = build.options.backward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(args, kwargs)
        program = self._specialised(call)
        if self._is_differentiable:
            capture = cast("Differentiable", program._build.capture)
            return capture.run_recorded(program._run, call, program._run_backward)
        return program._build.capture.run(program._run, call)

    def _run_backward(self, *tensors: Any) -> Any:
        assert self.backward is not None
        return self.backward(*tensors)

    def _run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return self._load()(inputs, self._build.capture.effects.writes)

    @property
    def graph(self) -> Graph:
        """The graph after the passes."""
        return self.passes[-1].graph

    @cached_property
    def passes(self) -> "tuple[Pass, ...]":
        """Each pass's name and the graph after it, the imported graph first."""
        from fusescope.pipeline import Pass

        return tuple(
            Pass(name, _DrawnGraph(graph.name, graph.nodes, graph.outputs, graph.cuts))
            for name, graph in self._build.compilation.named_passes
        )

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        plan, graph = self._build.plan, self._build.compilation.graph
        return tuple(Kernel(launch, plan.target, graph) for launch in plan.launches)

    @property
    def decisions(self) -> "pd.DataFrame":
        """A row for each edge between computing ops: whether it is fused, and why."""
        import pandas as pd

        from fusescope.fusion.decisions import Decision

        table = pd.DataFrame(list(self._build.compilation.decisions), columns=Decision._fields)
        return table.astype({"fused": bool, "bytes": "int64"})

    @cached_property
    def backward(self) -> "Program | None":
        """Under `backward=True`, the gradient: from saved values and the results' gradients."""
        return Program(self._build.backward) if self._build.backward else None

    @property
    def saved(self) -> "pd.DataFrame | None":
        """Under `backward=True`, a row for each value that is saved or recomputed, and why."""
        from fusescope.views.saving import table

        return table(self._build)

    def check(self, /, *args: Any, **kwargs: Any) -> "Report":
        """Runs the kernels under checks and compares their results with the source framework's."""
        from fusescope.verify.check import check

        return check(self._build_for(args, kwargs))

    def profile(self, /, *args: Any, sample: bool = True) -> "Profile":
        """Counts each launch's and each line's work, estimates its time on the target, and advises.

        It needs no GPU. `sample=False` runs every block.
        """
        from fusescope.timing.profiler.tables import profile

        return profile(self._build_for(args, {}), sample)

    def summary(self) -> "pd.DataFrame":
        """A row for each distinct kernel, the costliest first. It works at any size."""
        from fusescope.timing.profiler.tables import summary

        return summary(self._build)

    def benchmark(
        self,
        /,
        *args: Any,
        by: str = "variant",
        executor: "Executor | None" = None,
        torch_compile: bool = False,
    ) -> "pd.DataFrame":
        """Times fused against unfused and eager execution, beside the estimate for the target.

        `by="kernel"` gives a row for each launch. With no GPU, the times are the CPU schedule's.
        """
        from fusescope.timing.benchmark import benchmark

        return benchmark(self._build_for(args, {}), by, None, executor, torch_compile)

    def tune(self, executor: "Executor | None" = None) -> "Program":
        """The program with the schedules that ran fastest here, or on the executor's workers.

        With no GPU, a GPU target's schedules are ranked by the time model. `.tuning` says which.
        """
        from fusescope.timing.tune import NOISY, tune

        build, table = tune(self._build, executor)
        if not table["reliable"].all():
            warn(NOISY)
        tuned = Program(build)
        tuned._tuning = table
        return tuned

    @property
    def tuning(self) -> "pd.DataFrame | None":
        """Of a program that `tune` returned: a row for each candidate that was tried."""
        return None if self._tuning is None else self._tuning.copy()

    def export(
        self, folder: str | PathLike[str], format: str = "cuda", overwrite: bool = False
    ) -> list[Path]:
        """Writes a folder that works without fusescope, and returns the paths in it."""
        from fusescope.export import export

        return export(self._build, Path(folder), format, overwrite)

    def to_html(self, path: str | PathLike[str]) -> Path:
        """Writes the explorer as one file that works offline."""
        from fusescope.interactive.page import write_page

        return write_page(self._build, Path(path))

    def with_options(self, **options: Any) -> "Program":
        return Program(self._build.with_options(_changed(self._build.options, options)))

    def edit(
        self,
        kernel_name: str,
        source: str,
        grid: int | Sequence[int] | None = None,
        block: int | Sequence[int] | None = None,
        shared_bytes: int | None = None,
    ) -> "Program":
        """A program with `source` in the kernel's place. It must keep the name and parameters."""
        return Program(self._build.with_edit(kernel_name, source, grid, block, shared_bytes))

    @property
    def _executable(self) -> "Executable":
        return self._load()

    def _build_for(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "Build":
        """The build whose examples are these arguments, or this one if there are none."""
        if not args and not kwargs:
            return self._build
        call = Call(args, kwargs)
        return replace(self._specialised(call)._build, call=call)

    def _specialised(self, call: Call) -> "Program":
        """This program, or the one like it that is right for the call."""
        signature, capture = self._build.source.signature(call), self._build.capture
        if signature == capture.signature and capture.fits(call):
            return self
        with self._lock:
            for program in self._others:
                capture = program._build.capture
                if signature == capture.signature and capture.fits(call):
                    self._others.remove(program)
                    break
            else:
                program = Program(self._resized(call) or self._build.for_call(call))
                if program._build.compilation is self._build.compilation:
                    program._load = self._load
            self._others = [program, *self._others[: MAX_SPECIALISATIONS - 1]]
            return program

    def _resized(self, call: Call) -> "Build | None":
        """Each compile is asked once, however many sizes it has served."""
        builds = [x._build for x in (self, *self._others)] if self._build.options.dynamic else []
        compiled = {id(build.compilation.general): build for build in reversed(builds)}
        return next(filter(None, (build.resized(call) for build in compiled.values())), None)

    def _repr_html_(self) -> str:
        from fusescope.views.reprs import program_html

        return program_html(self._build)

    def __repr__(self) -> str:
        plan = self._build.plan
        count = len(plan.launches)
        return f"<Program {plan.name}: {count} kernel{'s' * (count != 1)} for {plan.target.name}>"
