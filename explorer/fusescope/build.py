"""A user's program compiled for one call: what running, measuring and exporting start from."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from fusescope.codegen.calls import loaded_code
from fusescope.errors import OptionError
from fusescope.frontends import differentiable, open_source
from fusescope.frontends.base import Call, Capture, Source
from fusescope.frontends.dynamic import SizedCapture, capture_with_sizes
from fusescope.frontends.gradients import Differentiable, Split
from fusescope.options import Options
from fusescope.pipeline import Compilation, compile_for_sizes, compile_graph
from fusescope.plan import Code, Launch, Plan, Step
from fusescope.plan.geometry import block_of, grid_of, shared_bytes_of

_TILING = re.compile(
    r"computes[\s/]+a[\s/]+(\d+)[\s/]+x[\s/]+(\d+)[\s/]+tile[^{;]*?__launch_bounds__\((\d+)"
)
_HEADING = re.compile(
    r"// \w+, (\w+\[[\d, ]*\]): [^{;]*?__launch_bounds__\(\d+\)\s*\w+\(([^()]*)\)"
)


@dataclass(frozen=True, eq=False)
class Build:
    """`given` is what the user passed as the program, and `call` holds the examples.

    `edits` holds the user's own kernels, by name. A gradient has the `forward` build that it is of.
    """

    given: Any
    source: Source
    call: Call
    capture: Capture
    compilation: Compilation
    edits: Mapping[str, Launch] = field(default_factory=dict)
    forward: "Build | None" = None
    original: "Build | None" = field(default=None, init=False)  # that it was resized from
    _other_gradients: list["Build"] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if self.options.dtype is not None and self.options.backward:
            raise OptionError(
                "dtype= would change the results that autograd has gradients for, so it does not "
                "go with backward=True. Pass tensors of that dtype, or use torch.autocast."
            )
        if self.options.dtype is not None and self.capture.effects.writes:
            raise OptionError(
                f"{self.source.name} writes to an argument or a buffer, and dtype= would round "
                "the parts of it that were left alone. Return the new value, or pass arrays of "
                "that dtype."
            )

    @classmethod
    def of(cls, given: Any, source: Source, call: Call, options: Options) -> "Build":
        source = differentiable(source, call) if options.backward else source
        capture = capture_with_sizes(source, call, options.dynamic)
        return cls(given, source, call, capture, compile_capture(capture, options))

    @property
    def options(self) -> Options:
        return self.compilation.options

    @cached_property
    def plan(self) -> Plan:
        """The compiler's plan, with the edits in their places."""
        plan = self.compilation.plan
        launches = tuple(self.edits.get(k.name, k) for k in plan.launches)
        return replace(plan, launches=launches).with_copies_counted()

    @property
    def split(self) -> Split | None:
        """Of a forward pass under `backward=True`, or of its gradient."""
        is_split = self.forward or self.options.backward
        return cast(Differentiable, self.capture).split if is_split else None

    @property
    def own_outputs(self) -> tuple[str, ...]:
        """Without those that are only saved for the gradient."""
        outputs = self.capture.graph.outputs
        return outputs[: self.split.own] if self.split and not self.forward else outputs

    @cached_property
    def backward(self) -> "Build | None":
        """The gradient, under those of the options that are not about this graph alone."""
        if self.forward or self.split is None:
            return None
        source, call = cast(Differentiable, self.capture).gradient(self.call)
        if self.original and (first := self.original.backward):
            return first.resized(call) or first.for_call(call)
        is_sized = isinstance(self.capture, SizedCapture)
        capture = capture_with_sizes(source, call, is_sized)
        cuts = tuple(name for name in self.options.cuts if name in capture.graph.by_name)
        options = replace(self.options, cuts=cuts, schedule={}, reference=None, backward=False)
        compilation = compile_capture(capture, replace(options, dynamic=is_sized))
        return Build(self.given, source, call, capture, compilation, forward=self)

    def generated(self, name: str) -> Launch:
        """A kernel as the compiler wrote it."""
        launches = {launch.name: launch for launch in self.compilation.plan.launches}
        if not isinstance(name, str) or name not in launches:
            known = ", ".join(list(launches)[:20]) or "none"
            raise OptionError(f"There is no kernel {name!r}. The kernels are: {known}.")
        return launches[name]

    def with_options(self, options: Options) -> "Build":
        """Keeps the edits, and refuses if a kernel that one replaces would change."""
        if (options.backward, options.dynamic) == (self.options.backward, self.options.dynamic):
            build = replace(self, compilation=compile_capture(self.capture, options))
        elif self.forward:
            raise OptionError(
                f"{self.source.name} is a gradient, which has its program's sizes and cannot be "
                "differentiated again. Take the first gradient inside the compiled function."
            )
        else:
            source = open_source(self.given, self.call.args)
            build = replace(Build.of(self.given, source, self.call, options), edits=self.edits)
        after = {launch.name: launch for launch in build.compilation.plan.launches}
        for name in self.edits:
            if name not in after or identity_of(after[name]) != identity_of(self.generated(name)):
                raise OptionError(
                    f"These options change {name}, which you have edited. Set the options first "
                    "and then edit the kernel that they give."
                )
        return build

    def variant(self, **changes: Any) -> "Build":
        """The same program under other options, to compare with: no edits and no schedule."""
        return self._unscheduled(self.capture, self.options.changed(changes))

    def resized(self, call: Call) -> "Build | None":
        """The same kernels, if the call differs only in run-time sizes that pass the guards."""
        capture = self.capture.resized(call) if isinstance(self.capture, SizedCapture) else None
        compilation = capture and self.compilation.at(capture.sizes)
        return self._resized(call, capture, compilation) if capture and compilation else None

    def at_sizes(self, sizes: Mapping[str, int], examples: Call) -> "Build | None":
        """As `resized`, with the value of every size. It keeps the examples that still fit."""
        assert isinstance(self.capture, SizedCapture)
        if (compilation := self.compilation.at(sizes)) is None:
            return None
        call = self.source.call_at(examples, self.capture.axes, sizes)
        capture = replace(self.capture, sizes=sizes, signature=self.source.signature(call))
        return self._resized(call, capture, compilation)

    def _resized(self, call: Call, capture: Capture, compilation: Compilation) -> "Build | None":
        build = replace(self, call=call, capture=capture, compilation=compilation, edits={})
        first = self.original or self  # it has the edits of launches that are empty at some sizes
        launches = {x.name: x for x in compilation.plan.launches} if first.edits else {}
        edits = {x: first._resized_edit(launches[x]) for x in first.edits if x in launches}
        build = replace(build, edits=edits)
        vars(build)["original"] = first
        return build

    def _resized_edit(self, generated: Launch) -> Launch:
        edit, before = self.edits[generated.name], self.generated(generated.name)
        if generated.source != before.source or edit.grid != before.grid:
            cause = "another variant of it" if edit.grid == before.grid else "another grid"
            raise OptionError(
                f"{edit.name} was edited for the example's sizes, and these may need {cause}. "
                "Compile for these, and edit that."
            )
        changed = {name: getattr(edit, name) for name in ("code", "steps", "block", "shared_bytes")}
        return replace(generated, in_place=(), **changed)

    def for_call(self, call: Call) -> "Build":
        """The same options for other arguments. If the graph changes, its schedule is dropped."""
        # Each size has a Program for its gradient, and those share what they compile.
        others = (self.original or self)._other_gradients
        if found := next(filter(None, (each.resized(call) for each in others)), None):
            return found
        capture = self.capture.again(call)
        if capture.graph is self.capture.graph:
            return replace(self, call=call, capture=capture)
        if self.edits:
            raise OptionError(
                f"{', '.join(self.edits)} was edited for the shapes, dtypes and scalars of the "
                "examples, and these arguments give another program. Compile for these, and edit "
                "that."
            )
        build = replace(self._unscheduled(capture, self.options), call=call)
        if self.forward and not isinstance(build.compilation.general, Plan):
            others.append(build)
        return build

    def _unscheduled(self, capture: Capture, options: Options) -> "Build":
        # Nodes that a pass makes, such as partial sums, depend on the shapes and the target.
        cuts = tuple(name for name in options.cuts if name in capture.graph.by_name)
        compilation = compile_capture(capture, replace(options, cuts=cuts, schedule={}))
        return replace(self, capture=capture, compilation=compilation, edits={})

    def with_edit(
        self, name: str, source: str, grid: Any, block: Any, shared_bytes: Any = None
    ) -> "Build":
        generated = self.generated(name)
        if generated.source is None:
            raise OptionError(f'{name} is a library call. matmul="generated" gives it a source.')
        if not isinstance(source, str):
            raise OptionError(f"A kernel's source is text, not {type(source).__name__}.")
        current, code = self.edits.get(name, generated), self._edited_code(generated, source)
        if grid is None and block is None and name not in self.edits:
            _refuse_another_tiling(generated, source)
            _refuse_other_work(generated, source)
        asked = current.shared_bytes if shared_bytes is None else shared_bytes_of(shared_bytes)
        launch = replace(
            generated,
            code=code,
            steps=_carried_steps(generated, code.source),
            grid=current.grid if grid is None else grid_of(grid),
            block=current.block if block is None else block_of(block),
            shared_bytes=code.shared_bytes(asked),
            in_place=(),  # nothing says that it still reads each element before it writes there
        )
        if code.language == "triton" and (launch.block, asked) != (
            current.block,
            current.shared_bytes,
        ):
            raise OptionError(
                f"Triton chooses the block and the shared memory of {name}. Pass num_warps= and "
                "num_stages= where it is launched."
            )
        return replace(self, edits={**self.edits, name: launch})

    def _edited_code(self, generated: Launch, source: str) -> Code:
        name, graph = generated.name, self.compilation.graph
        if generated.loaded is None:
            return Code.written(name, source, generated.flags, "edited", generated.architecture)
        (call,) = (graph[each] for each in generated.nodes if graph[each].op == "call")
        code = loaded_code(call.attrs["kernel"].loader, source, self.options.target)
        assert code.loaded is not None
        return replace(code, loaded=replace(code.loaded, edited=True))


def compile_capture(capture: Capture, options: Options) -> Compilation:
    if isinstance(capture, SizedCapture):
        return compile_for_sizes(capture.named_graph, options, capture.sizes)
    return compile_graph(capture.graph, options)


def _refuse_another_tiling(generated: Launch, source: str) -> None:
    """The text of a GEMM that was generated under another schedule, or by another release, would
    run in this one's grid and leave part of its result out."""
    ours, theirs = (_TILING.search(text or "") for text in (generated.source, source))
    if ours and theirs and ours.groups() != theirs.groups():
        m, n, threads = theirs.groups()
        raise OptionError(
            f"This text is for tiles of {m} x {n} and {threads} threads, but {generated.name} now "
            f"has {ours[1]} x {ours[2]} and {ours[3]}. Pass grid=, block= and shared_bytes=, or "
            f"first set its schedule to tile_m={m}, tile_n={n} and threads={threads}."
        )


def _refuse_other_work(generated: Launch, source: str) -> None:
    """Text that was generated for another array and for other parameters is another kernel's,
    such as one that wrote all of an array of which this one writes a part."""
    ours, theirs = (_HEADING.search(text or "") for text in (generated.source, source))
    if ours and theirs and ours[1] != theirs[1]:
        names, given = (re.findall(r"(\w+)\s*(?:,|$)", each[2]) for each in (ours, theirs))
        if names != given and len(names) == len(given):
            raise OptionError(
                f"This text is for {theirs[1]} and takes {', '.join(given)}, but {generated.name} "
                f"is now for {ours[1]} and takes {', '.join(names)}. If it fits all the same, pass "
                "grid= and block=."
            )


def identity_of(launch: Launch) -> object:
    """Equal for launches that an edit of one would fit. Triton's code is for one architecture."""
    geometry = launch.grid, launch.block, launch.shared_bytes
    return (
        launch.source,
        launch.flags,
        launch.arguments,
        geometry,
        launch.loaded and launch.loaded.ptx,
    )


def _carried_steps(generated: Launch, text: str) -> tuple[Step, ...]:
    """Lines that the edit left alone keep their steps, and the others form one of their own."""
    old, new = (generated.source or "").split("\n"), text.split("\n")
    moved = {
        block.a + k + 1: block.b + k + 1
        for block in difflib.SequenceMatcher(None, old, new).get_matching_blocks()
        for k in range(block.size)
    }
    steps = [
        replace(step, lines=tuple(moved[line] for line in step.lines if line in moved))
        for step in generated.steps
    ]
    claimed = {line for step in steps for line in step.lines}
    own = tuple(k for k, line in enumerate(new, 1) if line.strip() and k not in claimed)
    steps.append(Step("Your edit", "These lines are yours, not the compiler's.", None, own))
    return tuple(step for step in steps if step.lines or step.kind == "silent")
