"""The same data for two programs, and which of their results correspond."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fusescope.build import Build
from fusescope.errors import ShapeError
from fusescope.frontends.base import Spec
from fusescope.ir.dtypes import Array, describe, is_float, is_integer
from fusescope.ir.graph import Node
from fusescope.runtime.arrays import to_numpy
from fusescope.runtime.memory import check_memory, free_memory
from fusescope.verify.examples import draw, index_limits, wanted_positive, with_data
from fusescope.verify.oracle import same

DRAWN = "Arguments that have no data were drawn from a fixed seed."
ROUNDED = "Where their dtypes differ, both were given values that the narrower one holds."
OTHER_EXAMPLES = "Their examples hold different values, so both ran on A's."


class Match(NamedTuple):
    """A result of both programs. It is an output of each graph, or an input that stays as it is."""

    label: str
    nodes: tuple[Node, Node]
    is_argument: bool = False


@dataclass(frozen=True)
class SharedInputs:
    arrays: tuple[list[Array], list[Array]]
    notes: tuple[str, ...]


def arguments_of(build: Build) -> list[int]:
    """Positions among the graph's inputs, without a model's own state and the random key."""
    effects = build.capture.effects
    own = {*effects.state, effects.key}
    return [k for k in range(len(build.capture.graph.inputs)) if k not in own]


def refuse_other_arguments(a: Build, b: Build) -> None:
    """Arguments are matched by position. Floats may differ in width, and so may integers."""
    first, second = ([_input(each, k) for k in arguments_of(each)] for each in (a, b))
    if len(first) != len(second):
        counts = f"A takes {_arrays(len(first))} and B takes {len(second)}."
        raise ShapeError(" ".join([counts, *dict.fromkeys([*a.capture.notes, *b.capture.notes])]))
    for x, y in zip(first, second, strict=True):
        kinds = {(is_float(each.dtype), is_integer(each.dtype)) for each in (x, y)}
        if x.shape != y.shape or len(kinds) > 1:
            raise ShapeError(f"A takes {x.name}: {type_of(x)} where B takes {type_of(y)}.")


def matches_of(a: Build, b: Build) -> list[Match]:
    """What they return, in order, and then each array that either writes to."""
    first, second = _returned(a), _returned(b)
    if len(first) != len(second):
        raise ShapeError(f"A returns {_arrays(len(first))} and B returns {len(second)}.")
    matches = [
        Match("the result" if len(first) == 1 else f"result {k}", nodes)
        for k, nodes in enumerate(zip(first, second, strict=True))
    ]
    state = {path: k for k, path in b.capture.effects.state.items()}
    places = [*zip(arguments_of(a), arguments_of(b), strict=True)]
    places += [(k, state[path]) for k, path in a.capture.effects.state.items() if path in state]
    for i, j in places:
        nodes = _in_the_end(a, i), _in_the_end(b, j)
        is_written = i in a.capture.effects.writes or j in b.capture.effects.writes
        if is_written and nodes not in [each.nodes for each in matches]:
            matches.append(Match(f"the argument {_input(a, i).name}", nodes, True))
    for label, (x, y), _ in matches:
        if [n for n in x.shape if n != 1] != [n for n in y.shape if n != 1]:
            raise ShapeError(f"For {label} A gives {type_of(x)} and B gives {type_of(y)}.")
    return matches


def shared_inputs(a: Build, b: Build) -> SharedInputs:
    """A's examples where they have data, else B's, else values that suit both."""
    graphs = a.capture.graph, b.capture.graph
    given: list[list[Any]] = [list(each.capture.inputs(each.call)) for each in (a, b)]
    missing = [
        graph[name].nbytes
        for graph, arrays in zip(graphs, given, strict=True)
        for name, array in zip(graph.inputs, arrays, strict=True)
        if isinstance(array, Spec)
    ]
    check_memory(a.plan, sum(missing), free_memory)
    limits, positive = [index_limits(x) for x in graphs], [wanted_positive(x) for x in graphs]
    notes = []
    for i, j in zip(arguments_of(a), arguments_of(b), strict=True):
        x, y = _input(a, i), _input(b, j)
        real = [to_numpy(v) for v in (given[0][i], given[1][j]) if not isinstance(v, Spec)]
        if not real:
            limit = min(filter(None, [limits[0].get(x.name), limits[1].get(y.name)]), default=None)
            is_positive = x.name in positive[0] or y.name in positive[1]
            real = [draw(Spec(x.shape, x.dtype), i, limit, is_positive)]
            notes.append(DRAWN)
        with np.errstate(over="ignore"):
            values = [each.astype(x.dtype, copy=False).astype(y.dtype, copy=False) for each in real]
        given[0][i], given[1][j] = values[0].astype(x.dtype, copy=False), values[0]
        notes += [ROUNDED] * (x.dtype != y.dtype)
        notes += [OTHER_EXAMPLES] * (len(values) == 2 and not _are_equal(values))
    arrays = with_data(graphs[0], given[0]), with_data(graphs[1], given[1])
    return SharedInputs(arrays, tuple(dict.fromkeys([*a.capture.notes, *b.capture.notes, *notes])))


def type_of(node: Node) -> str:
    return describe(node.shape, node.dtype)


def _are_equal(values: Sequence[Array]) -> bool:
    return values[0] is values[1] or bool(same(*values).all())


def _arrays(count: int) -> str:
    return f"{count} array{'s' * (count != 1)}"


def _input(build: Build, position: int) -> Node:
    graph = build.capture.graph
    return graph[graph.inputs[position]]


def _in_the_end(build: Build, position: int) -> Node:
    graph, output = build.capture.graph, build.capture.effects.writes.get(position)
    return _input(build, position) if output is None else graph[graph.outputs[output]]


def _returned(build: Build) -> list[Node]:
    graph = build.capture.graph
    count = len(graph.outputs)
    return [
        graph[graph.outputs[k]] if k < count else _in_the_end(build, k - count)
        for k in build.capture.effects.returns
    ]
