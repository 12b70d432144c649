"""Tries the user's own kernels on inputs beyond the example, where a missing epsilon, an overflow
or a wrong first value shows.

Only the program's inputs are varied and only its outputs are judged. So a kernel may rely on what
earlier ones give it, and may store other partial results than the original did.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fusescope import machine
from fusescope.build import Build, identity_of
from fusescope.errors import IndexRangeError, KernelError, MissingToolError
from fusescope.ir.dtypes import FLOAT16, Array, DType, accumulator_of, is_float, is_half
from fusescope.ir.graph import Graph, Node
from fusescope.ir.liveness import ancestors
from fusescope.plan import Launch
from fusescope.runtime.executable import Executable
from fusescope.runtime.faults import Finding
from fusescope.simulator.trials import try_on_host
from fusescope.verify.comparison import largest_error, row_of
from fusescope.verify.drift import half_the_digits
from fusescope.verify.evaluation import nodes_with_nan
from fusescope.verify.examples import SEED, index_limits, wanted_positive
from fusescope.verify.noise import Style, epsilon, smallest
from fusescope.verify.oracle import Oracle, near
from fusescope.verify.report import Row
from fusescope.verify.tiles import largest, mask_of, tiles

SLIGHT, GROSS = 1 / 4, 32  # times the root of a register's epsilon: 0.009% and 1% in float32
TIMES_THE_ORIGINAL = 16
MOST_INPUTS = 8  # past this they are a model's weights, and only the first is varied


@dataclass(frozen=True)
class Probe:
    """`make` takes standard normal values and the number that `words` shows."""

    words: str
    make: Callable[[Array, float], Any]
    number: Callable[[DType], float] = lambda dtype: 1000
    positive_others: bool = False  # so that a product with another input keeps the sign
    forgiven: float = SLIGHT  # the relative error


PROBES = (
    Probe("normal values", lambda normal, _: normal),
    Probe("large values (normal, times {:g})", np.multiply),
    Probe(
        "tiny values (normal, times {:g})", np.multiply, lambda d: 1e-3 if d == FLOAT16 else 1e-6
    ),
    Probe("a constant ({:g})", np.full_like, lambda dtype: 0.7),
    Probe(
        "negative values (below -{:g})",
        lambda normal, size: -size * (1 + np.abs(normal)),
        positive_others=True,
    ),
    # The squares of these hold no digit of their spread.
    Probe(
        "values far from zero (normal, plus {:g})",
        np.add,
        lambda d: 2 // epsilon(d) ** 0.5,
        forgiven=GROSS,
    ),
)


@dataclass(frozen=True)
class Verdict:
    """`rows` has the outputs that are wrong on `inputs`."""

    rows: Mapping[str, Row] = field(default_factory=dict)
    inputs: Sequence[Array] = ()
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()


def judge_beyond_example(
    build: Build,
    executable: Executable,
    examples: Sequence[Array],
    pause: Callable[[], object],
) -> Verdict:
    """Stops at the first inputs that expose a fault."""
    own = [launch for launch in build.plan.launches if _is_the_users(build, launch)]
    registered = any(launch.kind == "registered" for launch in own)
    graph = _with_refusals(build.compilation.retyped)
    varied = _varied(build, own, dict(zip(graph.inputs, examples, strict=True)), registered)
    if not varied:
        return Verdict()
    trial = _Trial(build, graph, executable, examples, registered, pause)
    for probe, words, inputs in _other_inputs(graph, examples, varied):
        pause()
        try:
            if verdict := trial.verdict(words, inputs, GROSS if registered else probe.forgiven):
                return verdict
        except (IndexRangeError, _OutsideDomainError):
            continue
        except MissingToolError:  # on a GPU with no host compiler, which a note has said
            return Verdict()
    held = "its reference" if registered else "the original"
    note = f"Your kernel also matches {held} on large, tiny, constant, negative and offset inputs."
    return Verdict(notes=[note])


class _OutsideDomainError(Exception):
    """A registered kernel's reference does not take these inputs."""


def _with_refusals(graph: Graph) -> Graph:
    """The same graph, in which a reference's errors can be told from all others."""

    def guarded(call: Node) -> Node:
        kernel = call.attrs["kernel"]

        def reference(*operands: Array) -> Any:
            try:
                return kernel.reference(*operands)
            except Exception as error:
                raise _OutsideDomainError from error

        return replace(call, attrs={**call.attrs, "kernel": replace(kernel, reference=reference)})

    return replace(graph, nodes=tuple(guarded(n) if n.op == "call" else n for n in graph.nodes))


def _is_the_users(build: Build, launch: Launch) -> bool:
    original = build.generated(launch.name)
    return original.is_users or identity_of(launch) != identity_of(original)


def _varied(
    build: Build, own: Sequence[Launch], examples: Mapping[str, Array], registered: bool
) -> list[str]:
    """The float inputs that reach those kernels, other than indices and masks of infinities."""
    graph = build.compilation.graph
    reaching = ancestors(graph, [name for launch in own for name in launch.nodes])
    reaching -= index_limits(graph).keys()
    names = [
        name
        for name, x in examples.items()
        if name in reaching and is_float(x.dtype) and x.size and np.isfinite(x).all()
    ]
    if registered:  # its ops are hidden, and whole numbers may be indices or counts to it
        names = [name for name in names if (examples[name] % 1).any() or _is_flat(examples[name])]
    # A lone number is a setting, such as a scale or an epsilon.
    return [name for name in names if examples[name].size > 1] or names


def _is_flat(x: Array) -> bool:
    return x.size > 1 and bool((x == x.flat[0]).all())


def _other_inputs(
    graph: Graph, examples: Sequence[Array], varied: Sequence[str]
) -> Iterator[tuple[Probe, str, list[Array]]]:
    """Each probe in the first input alone, and then in all of them."""
    positive = wanted_positive(graph)
    for names in (varied[:1], varied) if 1 < len(varied) <= MOST_INPUTS else (varied[:1],):
        for probe in PROBES:
            inputs = dict(zip(graph.inputs, examples, strict=True))
            for name in names:
                inputs[name] = _drawn(probe, inputs[name], graph.position[name], name in positive)
            words = probe.words.format(probe.number(graph[names[0]].dtype))
            words = f"With {', '.join(names)} set to {words}"
            others = [name for name in varied if probe.positive_others and name not in names]
            inputs |= {name: np.asarray(np.abs(inputs[name])) for name in others}
            if unsigned := others + [name for name in names if name in positive]:
                listed = ", ".join(unsigned) if len(unsigned) < MOST_INPUTS else "the others"
                words += f" and the signs of {listed} dropped"
            yield probe, words, list(inputs.values())


def _drawn(probe: Probe, like: Array, seed: int, positive: bool) -> Array:
    random, values = np.random.default_rng([SEED + 1, seed]), np.empty(like.shape, like.dtype)
    for tile in tiles(like.shape):
        part = probe.make(random.standard_normal(values[tile].shape), probe.number(like.dtype))
        values[tile] = np.abs(part) if positive else part
    return values


@dataclass(frozen=True)
class _Trial:
    build: Build
    graph: Graph
    executable: Executable
    examples: Sequence[Array]
    registered: bool
    pause: Callable[[], object]

    def verdict(self, words: str, inputs: Sequence[Array], forgiven: float) -> Verdict | None:
        """None unless the kernels fail on inputs that the program is defined for."""
        style = Style(self.build.options.fast, rewritten=True)
        oracle = Oracle(self.graph, inputs, self.graph.outputs, style, self.pause)
        try:
            if self.executable.kind == "gpu":  # where only its first call is tried apart
                try_on_host(self.executable.plan, inputs)
            results = dict(zip(self.graph.outputs, self.executable(inputs), strict=True))
        except KernelError as error:
            if not isinstance(finding := error.args[0], Finding):
                raise
            finding = replace(finding, message=f"{finding.message} ({words}.)")
            verdict = Verdict(findings=[finding])
        else:
            rows = self._wrong_rows(words, inputs, results, oracle, forgiven)
            if not rows:
                return None
            verdict = Verdict(rows, inputs, notes=[self._advice])
            del results
        del oracle
        outside = nodes_with_nan(self.graph, inputs) - nodes_with_nan(self.graph, self.examples)
        return None if outside else verdict

    @property
    def _advice(self) -> str:
        if self.registered:
            return (
                "The kernel is right on the example, but not on all that its reference takes. If "
                "it is not meant for such inputs, have the reference raise an error for them."
            )
        return "The edit is right on the example, but the original is right on these inputs too."

    def _wrong_rows(
        self,
        words: str,
        inputs: Sequence[Array],
        results: Mapping[str, Array],
        oracle: Oracle,
        forgiven: float,
    ) -> dict[str, Row]:
        results = {
            name: value
            for name, value in results.items()
            # A reference does not say how a kernel must break ties.
            if (is_float(value.dtype) or not self.registered)
            and not near(value, oracle.plain[name]).all()
        }
        if not results:
            return {}
        original = oracle.plain if self.registered else self._original(inputs)
        errors = {name: largest_error(original[name], oracle.wide[name]) for name in results}
        suspects = {
            n: _far_worse(x, original[n], oracle.wide[n], forgiven) for n, x in results.items()
        }
        del original
        wrong = oracle.wrong(results, suspects)
        rows = [row_of(n, results[n], wrong[n], oracle, errors[n]) for n in results]
        return {r.output: r._replace(note=f"{words}: {r.note}") for r in rows if not r.ok}

    def _original(self, inputs: Sequence[Array]) -> dict[str, Array]:
        plan = self.build.compilation.plan
        return dict(zip(plan.outputs, machine.load(plan)(inputs), strict=True))


def _far_worse(result: Array, original: Array, wide: Array, forgiven: float) -> Array:
    """Where the original is right and the result is far off. The example judges the last digits."""
    if not is_float(result.dtype):
        return np.asarray((original == wide) & (result != wide))
    ulp = epsilon(accumulator_of(result.dtype))
    rounding = half_the_digits(result.dtype) if is_half(result.dtype) else 0
    near_enough, off = (max(each * math.sqrt(ulp), rounding) for each in (GROSS, forgiven))
    least = ulp * largest(wide) + smallest(result.dtype) / epsilon(result.dtype)

    def is_right(original: Array, wide: Array) -> Any:
        return np.isfinite(wide) & (np.abs(original - wide) <= near_enough * np.abs(wide) + least)

    def is_off(result: Array, original: Array, wide: Array) -> Any:
        allowed = TIMES_THE_ORIGINAL * np.abs(original - wide) + off * np.abs(wide) + least
        return ~(np.abs(result - wide) <= allowed)

    right = mask_of(is_right, original, wide)
    if 2 * np.count_nonzero(right) < np.count_nonzero(np.isfinite(wide)):
        return np.zeros_like(right)  # it has broken down, and is right only by chance
    return np.asarray(right & mask_of(is_off, result, original, wide))
