"""The test vector: short patterns that fill the inputs, and bounds on a sample of each output.

The bounds come from the graph's evaluator or a reference, never from the kernels to be checked.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusescope.build import Build
from fusescope.errors import IndexRangeError
from fusescope.export.sampling import SampledGraph, sampled_graph
from fusescope.frontends.base import Spec
from fusescope.ir.dtypes import FLOAT64, INT64, Array, DType, Shape, is_float, kind_of
from fusescope.ir.graph import Graph
from fusescope.runtime.progress import Progress
from fusescope.verify.examples import examples_of, with_data
from fusescope.verify.gradients import with_forward_pass
from fusescope.verify.noise import Style
from fusescope.verify.oracle import SEEDS, Oracle
from fusescope.verify.reference import Expected

PERIOD = 4093  # a prime, so that rows of a round length all differ
MOST_BOUNDS = 2048
SAMPLES = (1 << 14, 1 << 8, 1)  # elements of each output: the first that is little work
WORK = 1 << 22
"""Elements that a noisy evaluation gets through in a fraction of a second."""
MOST_WORK = 16 * WORK


@dataclass(frozen=True)
class Vector:
    """An input repeats its pattern. Bounds are records of a flat position, a low and a high."""

    patterns: list[Array]
    bounds: list[Array]

    def files(self, prefix: str) -> dict[str, bytes]:
        kinds = {"input": self.patterns, "bounds": self.bounds}
        return {
            f"{prefix}{kind}_{k}.bin": array.tobytes()
            for kind, arrays in kinds.items()
            for k, array in enumerate(arrays)
        }


def bound_type(dtype: DType) -> DType:
    return {"float": FLOAT64, "unsigned": np.dtype(np.uint64)}.get(kind_of(dtype), INT64)


def vector_of(build: Build) -> Vector:
    """It has no bounds if even a sample of the outputs is too much work to evaluate."""
    graph = build.compilation.retyped
    if build.plan.has_loaded:
        return _from_reference(build, graph)
    return _evaluated(build, graph)


def gradient_vector_of(backward: Build) -> Vector:
    """Its inputs are the forward pass's, and then the gradients of that one's outputs."""
    if whole := with_forward_pass(backward):
        return _as_far_as_it_can(whole, whole.capture.graph)
    assert backward.forward is not None and backward.split is not None
    given = vector_of(backward).patterns[len(backward.split.saved) :]
    nothing = [_records(FLOAT64, [], [], []) for _ in backward.plan.outputs]
    return Vector([*vector_of(backward.forward).patterns, *given], nothing)


def _as_far_as_it_can(build: Build, graph: Graph) -> Vector:
    """A weight's gradient sums over every row. That may be too much work where others are not."""
    if _work(sampled_graph(graph, 1).graph) <= MOST_WORK:
        return _evaluated(build, graph)
    alone = {name: sampled_graph(replace(graph, outputs=(name,)), 1) for name in graph.outputs}
    cheap = tuple(name for name, sample in alone.items() if _work(sample.graph) <= WORK)
    vector = _evaluated(build, replace(graph, outputs=cheap or graph.outputs))
    bounds, nothing = dict(zip(cheap, vector.bounds, strict=False)), _records(FLOAT64, [], [], [])
    return Vector(vector.patterns, [bounds.get(name, nothing) for name in graph.outputs])


def _evaluated(build: Build, graph: Graph) -> Vector:
    for most in SAMPLES:
        if _work((sample := sampled_graph(graph, most)).graph) <= WORK:
            break
    drawn = [Spec((min(graph[name].size, PERIOD),), graph[name].dtype) for name in graph.inputs]
    examples = [
        spec if isinstance(array, Spec) or not array.size else array.flat[: spec.shape[0]]
        for spec, array in zip(drawn, build.capture.inputs(build.call), strict=True)
    ]
    for given in (examples, drawn):  # repeating an example may take an index out of range
        patterns = with_data(graph, given)
        if _work(sample.graph) <= MOST_WORK:
            try:
                return Vector(patterns, _bounds(graph, sample, patterns, build.options.fast))
            except IndexRangeError:
                continue
        break
    return Vector(patterns, [_records(graph[name].dtype, [], [], []) for name in graph.outputs])


def _from_reference(build: Build, graph: Graph) -> Vector:
    """To a loaded kernel integers may be offsets, which are right only as a whole."""
    patterns = [
        x.ravel()[: PERIOD if is_float(x.dtype) else None] for x in examples_of(build).arrays
    ]
    size = sum(graph[name].size for name in (*graph.inputs, *graph.outputs))
    records = {name: _records(graph[name].dtype, [], [], []) for name in graph.outputs}
    if build.options.reference is not None and size <= MOST_WORK:
        pairs = zip(graph.inputs, patterns, strict=True)
        expected = Expected(build, [np.resize(x, graph[name].shape) for name, x in pairs])
        for name in expected.outputs:
            low, high, settled = expected.bounds(name)
            chosen = _spread(settled)
            records[name] = _records(graph[name].dtype, chosen, low.flat[chosen], high.flat[chosen])
    return Vector(patterns, list(records.values()))


def _spread(settled: Array) -> Array:
    """Evenly spaced flat positions among those of a mask."""
    chosen = np.flatnonzero(settled)
    return chosen[np.linspace(0, chosen.size - 1, min(chosen.size, MOST_BOUNDS), dtype=int)]


def _work(graph: Graph) -> int:
    work = 0
    for node in graph.nodes:
        operands = graph.operands(node)
        if not node.computes:
            work += 0 if operands else node.size // 8
        elif node.op == "matmul":
            work += node.size * (1 + operands[0].shape[-1] // 256)
            work += sum(x.size for x in operands) // 4
        else:
            work += max(x.size for x in (node, *operands) if x is node or node.op != "gather")
    return work


def _bounds(
    graph: Graph, sample: SampledGraph, patterns: Sequence[Array], fast: bool
) -> list[Array]:
    def positions(name: str) -> Array:
        return _positions(graph[name].shape, sample.indices[name])

    by_name = dict(zip(graph.inputs, patterns, strict=True))
    inputs = [
        np.resize(by_name[name], graph[name].shape)
        if sample.graph[name].shape == graph[name].shape
        else by_name[name][positions(name) % max(1, by_name[name].size)]
        for name in sample.graph.inputs
    ]
    work = _work(sample.graph) + 4096 * len(graph.nodes)
    seeds, done = min(max(2, WORK // (2 * work)), SEEDS), itertools.count(1)
    with Progress("Working out the test vector", 2 * seeds + 2, "evaluation") as progress:
        oracle = Oracle(
            sample.graph, inputs, graph.outputs, Style(fast), lambda: progress.reach(next(done))
        )
        found = oracle.bounds(seeds)
    records = []
    for name in graph.outputs:
        low, high, settled = found[name]
        chosen = _spread(settled)
        columns = [x.ravel()[chosen] for x in (positions(name), low, high)]
        records.append(_records(graph[name].dtype, *columns))
    return records


def _positions(shape: Shape, indices: Sequence[range]) -> Array:
    """The flat position of each element that remains."""
    flat = np.zeros((), INT64)
    for axis, kept in enumerate(indices):
        along = np.arange(kept.start, kept.stop, kept.step) * math.prod(shape[axis + 1 :])
        flat = flat[..., None] + along
    return flat


def _records(dtype: DType, positions: Any, low: Any, high: Any) -> Array:
    wide = bound_type(dtype)
    records = np.empty(len(positions), [("position", INT64), ("low", wide), ("high", wide)])
    records["position"], records["low"], records["high"] = positions, low, high
    return records
