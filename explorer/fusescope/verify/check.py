"""Runs a program's kernels under checks, and compares their results with independent ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fusescope import machine
from fusescope.build import Build
from fusescope.errors import (
    IndexRangeError,
    KernelError,
    LimitError,
    MissingToolError,
    UnsupportedError,
)
from fusescope.ir.dtypes import Array, describe
from fusescope.ir.graph import Graph
from fusescope.plan import Plan
from fusescope.runtime.executable import Executable
from fusescope.runtime.faults import Finding
from fusescope.runtime.memory import check_memory, free_memory
from fusescope.verify.comparison import first_wrong, largest_error, row_of
from fusescope.verify.drift import first_drift, has_drifted
from fusescope.verify.examples import examples_of
from fusescope.verify.gradients import backward_inputs, with_forward_pass
from fusescope.verify.noise import Style
from fusescope.verify.oracle import Oracle, near
from fusescope.verify.probes import judge_beyond_example
from fusescope.verify.progress import Reporter, reporting
from fusescope.verify.reference import NO_REFERENCE, Expected
from fusescope.verify.report import UNJUDGED, Report, Row
from fusescope.verify.ties import partitioned_before, tied_before

__all__ = ["Report", "check", "oracle_of"]

STAGES = (
    "Computing the reference",
    "Looking for faults in the kernels",
    "Running the kernels",
    "Comparing the results",
    "Trying other inputs",
    "Looking for where the results drift",
)
SAME_DRAWS = "The random numbers come from one fixed key, and the reference is given the same."
WATCHED_BYTES, WATCHED_FLOPS = 2**28, 2**32
"""Past either, the checking mode takes minutes, so the compiler's own kernels are spared it."""
BYTES_PER_ELEMENT = 40  # of the largest value that is computed


def check(build: Build, progress: Reporter | None = None) -> Report:
    with reporting(progress, "Checking") as report:
        result = _check(build, lambda stage: report(stage, len(STAGES), STAGES[stage]))
        report(len(STAGES), len(STAGES), "Done")
    return result


def oracle_of(
    build: Build, inputs: Sequence[Array], pause: Callable[[], object] = lambda: None
) -> Oracle:
    """Judges by the graph as imported, so that a fault in a pass cannot vouch for itself."""
    graph = build.compilation.retyped
    return Oracle(graph, inputs, graph.outputs, Style(build.options.fast), pause)


def bytes_to_judge(build: Build) -> int:
    computed = (node.size for node in build.capture.graph.nodes if node.computes)
    return BYTES_PER_ELEMENT * max(computed, default=0)


def _check(build: Build, reach: Callable[[int], object]) -> Report:
    plan, graph = build.plan, build.compilation.graph
    check_memory(plan, bytes_to_judge(build), free_memory)
    reach(0)
    whole = with_forward_pass(build)
    examples = examples_of(whole or build)
    inputs, notes = examples.arrays, list(examples.notes)
    inputs = backward_inputs(build, inputs) if whole else inputs
    notes += [SAME_DRAWS] * (build.capture.effects.key is not None)
    expected = Expected(build, inputs) if build.options.reference is not None else None
    notes += expected.notes if expected else ()
    if not plan.has_loaded:
        reference, disputes = framework_results(
            whole or build, examples.arrays, notes, lambda: reach(0)
        )

    reach(1)
    executable = machine.load(plan, as_ptx=True)
    findings = _faults(executable, inputs, notes)
    reach(2)
    results = _results(executable, inputs, findings)
    if results is None:
        rows = [Row(name, _type(graph, name), False, note="Not run.") for name in plan.outputs]
        return Report(tuple(rows), findings, None, executable.device, tuple(notes))

    reach(3)
    judged = expected.rows(results) if expected else {}
    if plan.has_loaded:  # the graph cannot say what such a kernel computes
        rows = [*judged.values()] or [Row(n, _type(graph, n), True, note=UNJUDGED) for n in results]
        notes += () if expected else [NO_REFERENCE]
        return Report(tuple(rows), findings, None, executable.device, tuple(notes))
    oracle, style = oracle_of(build, inputs, lambda: reach(3)), Style(build.options.fast)
    errors = {
        name: largest_error(reference.pop(name, oracle.plain[name]), oracle.wide[name])
        for name in results
    }
    wrong = oracle.wrong(results)
    rows = [
        _disputed(row_of(name, results[name], wrong[name], oracle, errors[name]), disputes)
        for name in results
    ]
    imprecise = [name for name in results if has_drifted(results[name], oracle.wide[name])]
    del oracle, results, wrong  # what follows needs their memory

    if not findings and all(row.ok for row in rows):
        verdict = judge_beyond_example(build, executable, inputs, lambda: reach(4))
        rows = [verdict.rows.get(row.output, row) for row in rows]
        findings += verdict.findings
        notes += verdict.notes
        if verdict.rows:
            inputs, style = list(verdict.inputs), replace(style, rewritten=True)

    failed = [row.output for row in rows if row.wrong]
    drift = None
    if drifted := failed or imprecise:
        try:
            drift = first_drift(build, inputs, drifted, style if failed else None, lambda: reach(5))
        except (LimitError, KernelError, IndexRangeError) as error:
            notes.append(f"Values before the outputs could not be read. {error}")
        drift = drift or drifted[0]
        notes.append(_drift_note(build, drift, bool(failed)))
    rows = [*(judged | {row.output: row for row in rows if not (row.ok and judged)}).values()]
    return Report(tuple(rows), findings, drift, executable.device, tuple(notes))


def framework_results(
    build: Build, inputs: Sequence[Array], notes: list[str], pause: Callable[[], object]
) -> tuple[dict[str, Array], dict[str, str]]:
    """With the outputs where it does not compute what the graph says: a fault of the importer."""
    graph, framework = build.capture.graph, build.source.framework
    # This comes first, since it refuses an index out of range as a call would.
    judge = Oracle(graph, inputs, graph.outputs, Style(naive_sums=True), pause)
    reference = _reference(build, inputs, notes)
    results = {} if reference is None else dict(zip(build.own_outputs, reference, strict=True))
    disputes, doubtful = {}, {}
    for name, value in results.items():
        if (found := describe(value.shape, value.dtype)) != _type(graph, name):
            disputes[name] = f"{framework} gives {found}."
        elif (apart := ~near(value, judge.plain[name])).any():
            doubtful[name] = apart
    for name, mask in judge.wrong({name: results[name] for name in doubtful}, doubtful).items():
        if mask.any() and (unordered := _unordered_before(graph, inputs, name)):
            del results[name]
            notes.append(
                f"{unordered}, which the kernels keep in order and {framework} need not. So "
                f"the reference for {name} is the graph's evaluator."
            )
        elif mask.any():
            where = first_wrong(mask, results[name], judge.wide[name])
            disputes[name] = f"{framework} disagrees with the imported graph: {where}."
    return results, disputes


def _unordered_before(graph: Graph, inputs: Sequence[Array], name: str) -> str | None:
    if partition := partitioned_before(graph, name):
        return f"{partition} has the parts of a partition"
    return (tied := tied_before(graph, inputs, name)) and f"{tied} has ties"


def _disputed(row: Row, disputes: Mapping[str, str]) -> Row:
    if row.output not in disputes:
        return row
    note = f"{disputes[row.output]} The kernels follow the graph, so do not rely on them."
    return row._replace(ok=False, note=f"{row.note} {note}".strip())


def _reference(build: Build, inputs: Sequence[Array], notes: list[str]) -> list[Array] | None:
    try:
        reference, reason = build.capture.reference(inputs), "cannot run here"
    except Exception as error:  # the user's code, on data that it may not have been written for
        reference, reason = None, f"fails on this data ({error})"
    if reference is None:
        notes.append(f"The source framework {reason}, so the reference is the graph's evaluator.")
    return reference


def _faults(executable: Executable, inputs: Sequence[Array], notes: list[str]) -> list[Finding]:
    launches = [launch for launch in executable.plan.launches if launch.source is not None]
    large = (
        sum(launch.bytes for launch in launches) > WATCHED_BYTES
        or sum(launch.flops for launch in launches) > WATCHED_FLOPS
    )
    if large and not any(launch.is_users for launch in launches):
        notes.append("At this size only results are checked. Smaller shapes check accesses too.")
        return []
    try:
        findings = machine.sanitize(executable.plan, inputs)
    except (MissingToolError, UnsupportedError) as error:
        if executable.kind != "gpu":
            raise
        notes.append(f"Only results are checked, not accesses or races. {error}")
        return []
    notes += [str(finding) for finding in findings if finding.is_note]
    return [finding for finding in findings if not finding.is_note]


def _results(
    executable: Executable, inputs: Sequence[Array], findings: list[Finding]
) -> dict[str, Array] | None:
    """None if the kernels cannot run to their end. A fault that only shows now joins `findings`."""
    plan = executable.plan
    # On the host, a user's kernel is tried in the worker first. Nothing else is that safe.
    guarded = executable.kind != "gpu" and {f.kernel for f in findings} <= set(_users_kernels(plan))
    if findings and (not guarded or any(f.kind == "hang" for f in findings)):
        return None
    try:
        return dict(zip(plan.outputs, executable(inputs), strict=True))
    except KernelError as error:
        if not isinstance(error.args[0], Finding):
            raise
        finding = error.args[0]
    except IndexRangeError as error:
        kernel = [*_users_kernels(plan), plan.launches[0].name][0]
        message = f"Every index is in range, but a kernel reports: {error}"
        finding = Finding(kernel, None, message, "out_of_bounds")
    if not findings:
        findings.append(finding)
    return None


def _users_kernels(plan: Plan) -> list[str]:
    return [launch.name for launch in plan.launches if launch.is_users]


def _type(graph: Graph, name: str) -> str:
    return describe(graph[name].shape, graph[name].dtype)


def _drift_note(build: Build, name: str, wrong: bool) -> str:
    node = build.compilation.graph[name]
    place = f"{name} ({node.origin})" if node.origin.file else name
    if not wrong:
        return (
            f"Precision is lost at {place}: the result drifts from float64 from there on, "
            "as its dtypes and formula make it. A wider dtype there may help."
        )
    edited = [x.name for x in build.edits.values() if name in x.nodes]
    more = f", which {edited[0]} stores. An edited kernel's registers are hidden" if edited else ""
    return f"The first wrong value is {place}{more}."
