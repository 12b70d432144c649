"""What a self-check runs: the example's test vector, and one for each of a few other sizes."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fusescope.build import Build
from fusescope.errors import IndexRangeError, UnsupportedError
from fusescope.export.sizes import Sizes, sizes_of
from fusescope.export.trials import trial_sizes
from fusescope.export.vector import Vector, gradient_vector_of, vector_of
from fusescope.frontends.dynamic import SizedCapture
from fusescope.ir.dtypes import Array, is_float
from fusescope.ir.graph import Graph
from fusescope.verify.check import framework_results
from fusescope.verify.examples import with_data
from fusescope.verify.gradients import backward_inputs, with_forward_pass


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


def cases_of(build: Build, sizes: Sizes) -> list[Case]:
    return _cases(build, sizes, "", vector_of, _confirm)


def gradient_cases_of(backward: Build, sizes: Sizes) -> list[Case]:
    """From the forward inputs and the outputs' gradients to the inputs' gradients."""
    assert backward.forward is not None
    both = replace(sizes, guards=(*sizes_of(backward.forward).guards, *sizes.guards))
    return _cases(backward, both, "gradient_", gradient_vector_of, _confirm_gradient)


def _cases(
    build: Build,
    sizes: Sizes,
    stem: str,
    vector_of: Callable[[Build], Vector],
    confirm: Callable[[Build, Vector], bool],
) -> list[Case]:
    cases, capture = [Case(sizes.example, vector_of(build), stem)], build.capture
    if not isinstance(capture, SizedCapture) or not sizes.example or _takes_offsets(build):
        return cases
    for values in trial_sizes(sizes, capture.named_graph):
        other = _at(build, values)
        vector, graph = vector_of(other), other.capture.graph
        if not any(x.size for x in vector.bounds) and any(graph[x].size for x in graph.outputs):
            continue
        with contextlib.suppress(IndexRangeError):  # as any index into an empty axis is
            is_confirmed = confirm(other, vector)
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


def _inputs(graph: Graph, vector: Vector) -> list[Array]:
    pairs = zip(graph.inputs, vector.patterns, strict=True)
    return with_data(graph, [np.resize(pattern, graph[name].shape) for name, pattern in pairs])


def _confirm_gradient(backward: Build, vector: Vector) -> bool:
    if whole := with_forward_pass(backward):
        # The check runs all of the forward pass, with indices that the gradient may not need.
        backward_inputs(backward, _inputs(whole.capture.graph, vector))
    return whole is not None and _confirm(whole, vector)


def _confirm(build: Build, vector: Vector) -> bool:
    """The graph was traced at other sizes, so it cannot vouch for itself at these."""
    if build.plan.has_loaded:
        return False
    inputs, values = _inputs(build.capture.graph, vector), build.compilation.sizes
    results, disputes = framework_results(build, inputs, [], lambda: None)
    for name, dispute in disputes.items():
        where = ", ".join(f"{size} = {value}" for size, value in values.items())
        raise UnsupportedError(
            f"With {where}, {name} would be wrong, so {build.source.name} is not exported with "
            f"these sizes left open. {dispute}"
        )
    return bool(results)
