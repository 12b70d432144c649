"""The arrays to measure with: the user's examples, and seeded data where there are only shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusescope.build import Build
from fusescope.frontends.base import Spec
from fusescope.ir.access import indexed_place
from fusescope.ir.dtypes import BOOL, Array, is_float, is_integer
from fusescope.ir.graph import SELECTIONS, VIEWS, Graph, Node
from fusescope.runtime.arrays import to_numpy
from fusescope.runtime.memory import check_memory, free_memory

SEED = 0
SMALL_INTEGERS = 10
NEED_POSITIVES = frozenset({"sqrt", "rsqrt", "log", "log2", "log10", "log1p"})


@dataclass(frozen=True)
class Examples:
    arrays: list[Array]
    notes: tuple[str, ...]


def examples_of(build: Build) -> Examples:
    given, graph = build.capture.inputs(build.call), build.capture.graph
    drawn = [name for name, x in zip(graph.inputs, given, strict=True) if isinstance(x, Spec)]
    check_memory(build.plan, sum(graph[name].nbytes for name in drawn), free_memory)
    names = ", ".join(drawn) if len(drawn) <= 6 else f"{len(drawn)} inputs"
    notes = (f"Data for {names} was drawn from a fixed seed.",) if drawn else ()
    return Examples(with_data(graph, given), (*build.capture.notes, *notes))


def with_data(graph: Graph, given: Sequence[Any]) -> list[Array]:
    """A NumPy array for each input. A Spec gets values that make sense for what reads them."""
    limits, positive = index_limits(graph), wanted_positive(graph)
    return [
        draw(Spec(array.shape, graph[name].dtype), position, limits.get(name), name in positive)
        if isinstance(array, Spec)
        else to_numpy(array).astype(graph[name].dtype, copy=False)
        for position, (name, array) in enumerate(zip(graph.inputs, given, strict=True))
    ]


def draw(spec: Spec, seed: int, limit: int | None, is_positive: bool) -> Array:
    """`limit` is for values that end up in an index."""
    random, dtype = np.random.default_rng([SEED, seed]), spec.dtype
    values: Any
    if dtype == BOOL:
        values = random.integers(0, 2, spec.shape, np.uint8)
    elif is_integer(dtype):
        below = min(limit or SMALL_INTEGERS, np.iinfo(dtype).max)
        values = random.integers(0, below, spec.shape, dtype)
    elif limit:
        values = random.integers(0, min(limit, 256), spec.shape)
    else:
        values = random.standard_normal(spec.shape, np.float32)
        values = np.abs(values) + np.float32(0.1) if is_positive else values
    return np.asarray(values).astype(dtype, copy=False)


def indexed_axes(node: Node, data_shape: Sequence[int]) -> list[int]:
    """The size of the axis that each index of a gather or scatter, its last inputs, runs along."""
    axes = zip(indexed_place(node, tuple(data_shape)).shape, node.attrs["follows"], strict=True)
    return [size for size, followed in axes if followed is None]


def index_limits(graph: Graph) -> dict[str, int]:
    """For each value that ends up in an index, a bound that keeps the index in range."""
    limits: dict[str, int] = {}

    def demand(name: str, limit: int) -> None:
        limits[name] = max(1, min(limit, limits.get(name, limit)))

    for node in reversed(graph.nodes):
        operands = graph.operands(node)
        if node.record.first_index:
            sizes = indexed_axes(node, operands[0].shape)
            for size, index in zip(reversed(sizes), reversed(operands), strict=False):
                demand(index.name, size)
        if node.name in limits and node.op not in ("argmax", "argmin", "argsort"):
            for operand in operands:
                if operand.dtype != BOOL:
                    demand(operand.name, _operand_limit(node, operands, limits[node.name]))
    return limits


def _operand_limit(node: Node, operands: Sequence[Node], limit: int) -> int:
    known = [
        abs(float(x.attrs["value"].max())) if x.op == "constant" else x.size - 1
        for x in operands
        if x.op in ("constant", "iota") and x.size
    ]
    if node.op == "add":
        return int(max(1, limit - known[0])) if known else limit // 2
    if node.op == "mul":
        return int(limit // max(1, known[0])) if known else int(limit**0.5)
    if node.op in ("sum", "cumsum"):
        return limit // max(1, operands[0].size)
    return limit


def wanted_positive(graph: Graph) -> set[str]:
    """Values under a root or a logarithm, where a negative one would only make NaNs."""
    wanted: set[str] = set()
    for node in reversed(graph.nodes):
        scaled = node.op in ("mul", "div") and any(x.is_literal for x in graph.operands(node))
        keeps_sign = scaled or node.op in ("add", "cast", *VIEWS, *SELECTIONS)
        if node.op in NEED_POSITIVES or (node.name in wanted and keeps_sign):
            wanted.update(name for name in node.inputs if is_float(graph[name].dtype))
    return wanted
