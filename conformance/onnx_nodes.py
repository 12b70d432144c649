"""Runs the node cases that come with onnx through executed kernels, and prints a table.

    python conformance/onnx_nodes.py [--target cpu] [--sample 100] [--only REGEX] [--verbose]
                                     [--dynamic]

It exits with 1 if any case gives a wrong answer or crashes.
"""

import argparse
import contextlib
import copy
import random
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator
from tqdm import tqdm

import fusescope as fs
from fusescope.errors import KernelError, LimitError, UnsupportedError
from fusescope.machine import precompile

OUTCOMES = {
    "passed": "kernels ran on its inputs, and ONNX's runner accepts the result",
    "passed, no data": "the same, but the result is empty or follows from shapes and constants",
    "rounded": "outside the case's tolerance, but within two float16 steps",
    "disputed": "outside the case's tolerance, and equal to what onnx's own evaluator gives",
    "refused": "a FusescopeError names the cause",
    "wrong": "any other result",
    "crashed": "any other error",
}
FAILURES = ("wrong", "crashed")
BATCH = 200


def all_cases() -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):
        return list(collect_testcases(None))


def sample(cases: Sequence[TestCase], count: int, seed: int) -> list[TestCase]:
    ordered = sorted(cases, key=lambda case: case.name)
    return random.Random(seed).sample(ordered, min(count, len(ordered)))


def arrays(values: Sequence[Any]) -> list[Any]:
    def array(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        return np.asarray(value) if isinstance(value, np.generic) else value

    return list(map(array, values))


def agree(expected: Sequence[Any], results: Sequence[Any], rtol: float, atol: float) -> bool:
    """The runner's comparison, except that integers have to be equal."""
    try:
        Runner.assert_similar_outputs(expected, results, rtol, atol)
    except AssertionError:
        return False
    pairs = zip(expected, results, strict=True)
    return all(np.array_equal(a, b) for a, b in pairs if a.dtype.kind in "biu")


def judge(case: TestCase, inputs: list[Any], expected: list[Any], results: list[Any]) -> str:
    if agree(expected, results, case.rtol, case.atol):
        return "passed"
    if all(x.dtype == np.float16 for x in expected) and agree(expected, results, 2**-9, case.atol):
        return "rounded"
    assert case.model is not None
    feeds = dict(zip((each.name for each in case.model.graph.input), inputs, strict=True))
    evaluated = arrays(list(ReferenceEvaluator(case.model).run(None, feeds)))
    return "disputed" if agree(evaluated, results, case.rtol, case.atol) else "wrong"


def runs_on_data(program: fs.Program) -> bool:
    graph = program.graph
    read = {name for node in graph.nodes for name in node.inputs}
    return bool(program.kernels) and not read.isdisjoint(graph.inputs)


def with_open_axes(model: onnx.ModelProto) -> onnx.ModelProto:
    opened = copy.deepcopy(model)
    for each in opened.graph.input:
        for size in each.type.tensor_type.shape.dim:
            size.Clear()
    return opened


def prepare(case: TestCase, target: str | None, dynamic: bool) -> fs.Program | Exception:
    assert case.data_sets
    assert case.model is not None
    model = with_open_axes(case.model) if dynamic else case.model
    try:
        return fs.compile(model, *arrays(case.data_sets[0][0]), target=target, dynamic=dynamic)
    except Exception as error:
        return error


def run(case: TestCase, program: fs.Program | Exception) -> tuple[str, str]:
    """The outcome, and the error if there was one."""
    outcomes = []
    try:
        if isinstance(program, Exception):
            raise program
        for given, expected in case.data_sets or ():
            returned = program(*arrays(given))
            results = list(returned) if isinstance(returned, tuple) else [returned]
            outcome = judge(case, arrays(given), arrays(expected), results)
            is_folded = outcome == "passed" and not runs_on_data(program)
            outcomes.append("passed, no data" if is_folded else outcome)
    except Exception as error:
        # The cases are valid models, so a complaint about their shapes or indices is a fault.
        outcome = "refused" if isinstance(error, UnsupportedError | LimitError) else "crashed"
        return outcome, f"{type(error).__name__}: {' '.join(str(error).split())}"
    return max(outcomes, key=list(OUTCOMES).index), ""


def run_all(
    cases: Sequence[TestCase], target: str | None, dynamic: bool = False
) -> Iterator[tuple[str, str, str]]:
    """Each case's name, outcome and error. Many cases' kernels share a start of the compiler."""
    for start in range(0, len(cases), BATCH):
        batch = [(case, prepare(case, target, dynamic)) for case in cases[start : start + BATCH]]
        with contextlib.suppress(KernelError):  # The case at fault meets it again.
            precompile(each._build.plan for _, each in batch if isinstance(each, fs.Program))
        for case, program in batch:
            yield case.name, *run(case, program)


def table(counts: Counter[str]) -> str:
    rows = [f"| {name} | {counts[name]:,} | {meaning} |" for name, meaning in OUTCOMES.items()]
    total = f"| all | {counts.total():,} | onnx {onnx.__version__} |"
    return "\n".join(["| Outcome | Cases | Meaning |", "|---|---:|---|", *rows, total])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", help="as in fs.compile; a GPU that is absent is emulated")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--sample", type=int, help="run this many cases, drawn with --seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true", help="give every size at run time")
    parser.add_argument("--verbose", action="store_true", help="print every case's outcome")
    options = parser.parse_args(arguments)
    cases = [case for case in all_cases() if re.search(options.only, case.name)]
    if options.sample is not None:
        cases = sample(cases, options.sample, options.seed)
    counts: Counter[str] = Counter()
    outcomes = run_all(cases, options.target, options.dynamic)
    for name, outcome, error in tqdm(outcomes, total=len(cases), disable=None, leave=False):
        counts[outcome] += 1
        if options.verbose or outcome in FAILURES:
            tqdm.write(f"{outcome}: {name} {error}")
    print(table(counts))
    return int(any(counts[name] for name in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
