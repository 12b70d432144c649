"""What a self-check runs: the example's test vector, and one for each of a few other sizes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fusescope.build import Build
from fusescope.errors import UnsupportedError
from fusescope.export.sizes import Sizes
from fusescope.export.trials import trial_sizes
from fusescope.export.vector import Vector
from fusescope.frontends.dynamic import SizedCapture
from fusescope.ir.dtypes import is_float
from fusescope.verify.check import _framework_results
from fusescope.verify.gradients import with_forward_pass


@dataclass(frozen=True)
class Case:
    """`is_confirmed` says that the source framework ran on it, and agrees with its bounds."""

    sizes: Mapping[str, int]
    vector: Vector
    prefix: str  # of its files in data/
    is_confirmed: bool = False

    @property
    def files(self) -> dict[str, bytes]:
        return self.vector.files(f"data/{self.prefix}")


def cases_of(
    build: Build, sizes: Sizes, vector_of: Callable[[Build], Vector], stem: str = ""
) -> list[Case]:
    cases, capture = [Case(sizes.example, vector_of(build), stem)], build.capture
    if not isinstance(capture, SizedCapture) or not sizes.example or _takes_offsets(build):
        return cases
    for values in trial_sizes(sizes, capture.named_graph):
        other = _at(build, values)
        vector, graph = vector_of(other), other.capture.graph
        is_empty = not any(graph[name].size for name in graph.outputs)
        # With no bounds, an index may be out of range for these sizes.
        if any(x.size for x in vector.bounds) or (is_empty and not build.plan.index_errors):
            is_confirmed = _confirm((stem and with_forward_pass(other)) or other, vector, values)
            cases.append(Case(values, vector, f"sizes_{len(cases)}/{stem}", is_confirmed))
    return cases


def _takes_offsets(build: Build) -> bool:
    """To a loaded kernel integers may be offsets, which are right for the example's sizes alone."""
    dtypes = (build.plan.buffers[name].dtype for name in build.plan.inputs)
    return build.plan.has_loaded and not all(map(is_float, dtypes))


def _at(build: Build, values: Mapping[str, int]) -> Build:
    """Its call is still the example's, whose start a pattern repeats."""
    assert isinstance(build.capture, SizedCapture)
    sizes = {**build.capture.sizes, **values}
    return replace(
        build,
        capture=replace(build.capture, sizes=sizes),
        compilation=replace(build.compilation, sizes=sizes),
        edits={},
    )


def _confirm(build: Build, vector: Vector, values: Mapping[str, int]) -> bool:
    """The graph was traced at other sizes, so it cannot vouch for itself at these."""
    graph = build.capture.graph
    if build.plan.has_loaded or len(vector.patterns) != len(graph.inputs):
        return False
    pairs = zip(graph.inputs, vector.patterns, strict=True)
    inputs = [np.resize(pattern, graph[name].shape) for name, pattern in pairs]
    results, disputes = _framework_results(build, inputs, [], lambda: None)
    for name, dispute in disputes.items():
        where = ", ".join(f"{size} = {value}" for size, value in values.items())
        raise UnsupportedError(
            f"With {where}, {name} would be wrong, so {build.source.name} is not exported with "
            f"these sizes left open. {dispute}"
        )
    return bool(results)
