"""Evaluates a graph as some other correct implementation might.

Each op is computed in float64, moved by a little more than its rounding error could be, and
rounded to its dtype. How far the outputs then move is how far a right result may lie from float64,
element by element, with cancellation and near-ties taken into account.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from fusescope.ir.dtypes import FLOAT32, FLOAT64, Array, DType, accumulator_of, is_float, is_half
from fusescope.ir.evaluator import evaluate_node
from fusescope.ir.graph import SCANS, Graph, Node
from fusescope.ir.ops import ELEMENTWISE
from fusescope.measure.examples import indexed_axes

CORRECTLY_ROUNDED = frozenset({"add", "sub", "mul", "div", "sqrt", "cast"})
EXACT = frozenset({"floor_div", "fmod"})
LIBRARY_ULPS = 4  # the most that CUDA documents for a function of the op table
NEAR_ULPS = 64  # apart, two values may be the same one computed in two ways
TF32_EPSILON = 2.0**-10
LONGEST_RUN = 1 << 15  # of terms that a kernel may add one after the other
LANES = (32, 4, 256, 2, 1024, 8)  # how many running sums share a row, by seed


@dataclass(frozen=True)
class Style:
    """The liberties that an implementation may take."""

    fast: bool = False
    naive_sums: bool = False  # any number of terms in a row, halves in half, as NumPy does


@dataclass(frozen=True)
class Noise:
    """Two with one seed and opposite signs fall on both sides of every near-tie."""

    style: Style
    seed: int
    sign: int


def epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


def smallest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_subnormal)  # type: ignore[no-untyped-call]


def in_float64(graph: Graph, inputs: Sequence[Array], wanted: Collection[str]) -> dict[str, Array]:
    return _walk(graph, inputs, wanted, _wide)


def with_noise(
    graph: Graph, inputs: Sequence[Array], wanted: Collection[str], noise: Noise
) -> dict[str, Array]:
    random = np.random.default_rng(noise.seed)
    narrowest = _narrowest_by_call(graph) if noise.style.naive_sums else {}
    inexact: set[str] = set()
    compared = {name for node in graph.nodes if node.op in ("eq", "ne") for name in node.inputs}
    moves: dict[str, Array] = {}  # the reach of each value that is compared

    def step(node: Node, operands: list[Array]) -> Array:
        value = _wide(node, operands)
        if inexact.intersection(node.inputs):
            inexact.add(node.name)
            if node.op in ("eq", "ne") and noise.sign > 0 and operands[0].dtype == FLOAT64:
                # Noise alone would hardly ever make two values equal.
                dtype = graph[node.inputs[0]].dtype
                relative = 2 * epsilon(dtype) + NEAR_ULPS * epsilon(accumulator_of(dtype))
                slack = relative * np.abs(operands[1]) + sum(moves.get(x, 0) for x in node.inputs)
                gap = np.abs(operands[0] - operands[1])
                close = (operands[0] == operands[1]) | (np.isfinite(gap) & (gap <= slack))
                return np.asarray(close == (node.op == "eq"))
        if not is_float(node.dtype) or not node.size:
            return value
        summed_in = narrowest.get(node.origin.call, accumulator_of(node.dtype))
        reach = _reach(node, operands, value, summed_in, noise)
        if reach is None:
            return value
        if noise.style.fast and node.op in ("add", "sub"):
            # An FMA sees a product unrounded, while another reader of it sees it rounded.
            for name, operand in zip(node.inputs, operands, strict=True):
                if name in inexact:
                    reach = reach + epsilon(node.dtype) * np.abs(operand)
        inexact.add(node.name)
        if node.name in compared:
            moves[node.name] = 2 * reach
        # One part is shared by all elements, for errors that have a bias.
        shift = random.random(node.shape, np.float32) * 1.5 + (random.random() * 0.5 - 1)
        moved = np.where(
            np.isfinite(value) & (reach > 0), value + noise.sign * shift * reach, value
        )
        # Under "fast" a half is rounded if it goes through memory, and else not.
        stays_wide = noise.style.fast and noise.seed % 2 and node.op != "cast"
        return moved.astype(accumulator_of(node.dtype) if stays_wide else node.dtype).astype(
            FLOAT64
        )

    return _walk(graph, inputs, wanted, step)


def _walk(
    graph: Graph,
    inputs: Sequence[Array],
    wanted: Collection[str],
    step: Callable[[Node, list[Array]], Array],
) -> dict[str, Array]:
    needed = ancestors(graph, wanted)
    nodes = [node for node in graph.nodes if node.name in needed]
    last_use = {name: node.name for node in nodes for name in node.inputs}
    given = dict(zip(graph.inputs, inputs, strict=True))
    values: dict[str, Array] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            if node.op == "input":
                values[node.name] = given[node.name].astype(_wide_dtype(node), copy=False)
            elif node.op == "call":
                values[node.name] = _called(graph, node, [values[name] for name in node.inputs])
            else:
                values[node.name] = step(node, [values[name] for name in node.inputs])
            for name in node.inputs:
                if last_use[name] == node.name and name not in wanted:
                    values.pop(name, None)
    return values


def _called(graph: Graph, call: Node, operands: Sequence[Array]) -> Any:
    """A registered kernel's results, in float64 unless its reference needs its own dtypes."""
    kernel = call.attrs["kernel"]
    with contextlib.suppress(Exception):
        results = kernel.reference(*(x.copy() for x in operands))
        if [np.shape(x) for x in results] == [shape for shape, _ in kernel.results]:
            return results
    return kernel.reference(
        *(x.astype(node.dtype) for x, node in zip(operands, graph.operands(call), strict=True))
    )


def ancestors(graph: Graph, names: Collection[str]) -> set[str]:
    """These nodes, and all that they are computed from."""
    found = set(names)
    for node in reversed(graph.nodes):
        if node.name in found:
            found.update(node.inputs)
    return found


def as_rows(reduction: Node, operand: Array) -> Array:
    """A row for each element of the reduction's result."""
    axes = reduction.attrs["axes"]
    return np.moveaxis(operand, axes, range(-len(axes), 0)).reshape(reduction.size, -1)


def _wide_dtype(node: Node) -> DType:
    return FLOAT64 if is_float(node.dtype) else node.dtype


def _wide(node: Node, operands: Sequence[Array]) -> Array:
    if node.op == "result":
        return np.asarray(operands[0][node.attrs["position"]]).astype(_wide_dtype(node))
    operands = list(operands)
    if node.op in ("gather", "scatter"):  # other rounding may take a computed index out of range
        sizes = indexed_axes(node, operands[0].shape)
        for k, size in enumerate(sizes, len(operands) - len(sizes)):
            operands[k] = np.asarray(np.clip(operands[k].astype(np.int64), -size, size - 1))
    return evaluate_node(node, operands, _wide_dtype(node))


def _narrowest_by_call(graph: Graph) -> dict[int, DType]:
    """For each op of the user's, the least precise dtype that it touches."""
    dtypes: dict[int, set[DType]] = {}
    for node in graph.nodes:
        floats = {x.dtype for x in (node, *graph.operands(node)) if is_float(x.dtype)}
        if floats:
            dtypes.setdefault(node.origin.call, set()).update(floats)
    return {call: max(found, key=epsilon) for call, found in dtypes.items()}


def _reach(
    node: Node, operands: Sequence[Array], value: Array, summed_in: DType, noise: Noise
) -> Any:
    """About twice the largest error that the op may add to each element; None if it is exact."""
    combines = node.attrs.get("combine", node.op)
    size, fast = np.abs(value), noise.style.fast
    rounding = size * epsilon(node.dtype)
    if node.op in ELEMENTWISE:
        if node.op in EXACT or not ELEMENTWISE[node.op].rounds:
            return None
        if node.op == "cast":
            return np.zeros(()) if node.dtype == FLOAT64 else rounding * _rounds(value, node.dtype)
        if node.op in CORRECTLY_ROUNDED and not fast:
            return rounding * _rounds(value, node.dtype)
        if fast and node.op in ("exp", "sigmoid"):  # the intrinsic scales its operand first
            size = size * (1 + np.minimum(np.abs(operands[0]), 128) / 2)
        if fast and node.op == "log":  # the intrinsic's error near 1 is absolute
            size = size + 1
        register = accumulator_of(node.dtype)
        floor = smallest(register) * (size > 0)
        return rounding + LIBRARY_ULPS * (size * epsilon(register) + floor)
    if node.op == "result":  # nothing is known of its method, so the error is at its whole scale
        scale = np.mean(np.where(np.isfinite(size), size, 0))
        return rounding + 2 * LIBRARY_ULPS * epsilon(accumulator_of(node.dtype)) * (size + scale)
    if node.op in ("sum", "cumsum"):
        if _adds_exactly(operands[0], summed_in):
            return rounding * _rounds(value, node.dtype)
        return rounding + _ordering_error(node, operands[0], summed_in, noise)
    if combines in ("prod", "cumprod"):
        return rounding + size * epsilon(summed_in) * _terms(node, operands)
    if node.op == "matmul" or combines == "sum":
        return rounding + _dot_error(node, operands, size, summed_in, noise)
    return None


def _rounds(value: Array, dtype: DType) -> Any:
    return dtype == FLOAT64 or value.astype(dtype).astype(FLOAT64) != value


def _adds_exactly(x: Array, dtype: DType) -> bool:
    return bool(np.abs(x).sum() * epsilon(dtype) <= 1 and (x == np.rint(x)).all())


def _ordering_error(node: Node, x: Array, dtype: DType, noise: Noise) -> Any:
    """Really adds the terms in `dtype`, in orders that kernels use. The running sums bound the
    random part of the error, and the error itself shows any bias."""
    if dtype == FLOAT64:  # nothing more precise can measure it, so this is the worst case
        return epsilon(dtype) * _terms(node, [x]) * _wide(node, [np.abs(x)])
    if node.op == "cumsum":
        axis = node.attrs["axis"]
        running = np.cumsum(x, axis)
        bias = np.maximum.accumulate(np.abs(np.cumsum(x.astype(dtype), axis) - running), axis)
        return 3 * bias + 2 * epsilon(dtype) * np.sqrt(np.cumsum(np.square(running), axis))
    rows = as_rows(node, x)
    longest = rows.shape[1] if noise.style.naive_sums else LONGEST_RUN
    lanes = min(LANES[noise.seed % len(LANES)], rows.shape[1])
    errors = [_error_in_lanes(rows, count, longest, dtype) for count in (1, lanes)]
    return np.maximum(*errors).reshape(node.shape)


def _error_in_lanes(rows: Array, lanes: int, longest: int, dtype: DType) -> Any:
    run = -(-rows.shape[1] // lanes)
    runs = -(-run // longest)
    run = -(-run // runs)
    terms = np.zeros((len(rows), runs * run * lanes), dtype)
    terms[:, : rows.shape[1]] = rows
    running = np.cumsum(terms.reshape(-1, runs, run, lanes), axis=2, dtype=dtype)
    total = rows.sum(axis=1)
    bias = np.abs(running[:, :, -1].astype(FLOAT64).sum(axis=(1, 2)) - total)
    running = running.astype(FLOAT64).reshape(len(rows), -1)
    return 3 * bias + 2 * epsilon(dtype) * (np.sqrt(np.vecdot(running, running)) + np.abs(total))


def _terms(node: Node, operands: Sequence[Array]) -> Any:
    """How many values meet in each element of the result."""
    if node.op == "scatter":
        counting = replace(node, attrs={**node.attrs, "combine": "sum"})
        return _wide(counting, [*map(np.ones_like, operands[:2]), *operands[2:]])
    if node.op == "matmul":
        return operands[0].shape[-1]
    if node.op in SCANS:
        return np.cumsum(np.ones(node.shape), node.attrs["axis"])
    return operands[0].size // node.size


def _dot_error(
    node: Node, operands: Sequence[Array], size: Array, dtype: DType, noise: Noise
) -> Any:
    """For terms that are added one after the other, and that are never all in memory at once."""
    count = _terms(node, operands)
    absolute = _wide(node, [*map(np.abs, operands[:2]), *operands[2:]])
    norm = np.minimum(
        np.sqrt(_wide(node, [*map(np.square, operands[:2]), *operands[2:]])), absolute
    )
    dtype = accumulator_of(dtype) if node.op == "matmul" and is_half(dtype) else dtype
    error = epsilon(dtype) * (absolute + np.sqrt(count) * (size + norm) + count / 8 * size)
    if node.op == "scatter":
        overflows = noise.style.naive_sums & np.isinf(absolute.astype(dtype))
        return np.where(overflows, np.inf, error * (count > 1))
    if noise.style.fast and node.dtype == FLOAT32:
        error = error + 2 * TF32_EPSILON * (size + norm)
    return error + smallest(dtype) * np.sqrt(count) * (absolute > 0)
