"""Runs a composite as one NumPy op: into the trace if there is one, and otherwise at once."""

import functools
import importlib
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fusescope.errors import LimitError, OptionError, ShapeError
from fusescope.frontends.base import is_cupy
from fusescope.frontends.numpy.extras import float_dtype
from fusescope.frontends.numpy.known import plain
from fusescope.frontends.numpy.rules import RULES
from fusescope.frontends.numpy.trace import Trace
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.builder import Builder
from fusescope.ir.evaluator import evaluate
from fusescope.ir.graph import Node
from fusescope.ir.sizes import whole

Lowering = Callable[..., Node]
"""Takes a Builder, then a node or None for each array."""


def apply_layer(name: str, lower: Lowering, *arrays: Any) -> Any:
    """The arrays are promoted to one floating-point dtype first."""
    arrays = plain(arrays)
    if tracer := [array for array in arrays if isinstance(array, Tracer)]:
        return tracer[0].owner.apply(_traced_as(name), lower, *arrays)
    builder = Builder(name)
    nodes = [None if x is None else builder.constant(x.get() if is_cupy(x) else x) for x in arrays]
    try:
        (result,) = evaluate(builder.finish([_promoted(builder, lower, nodes)]), [])
        if any(map(is_cupy, arrays)):
            return importlib.import_module("cupy").asarray(result)
        return np.array(result, order="C")[()]
    except MemoryError as error:
        raise LimitError(f"{name} needs more memory than is free. {error}") from None


@functools.cache
def _traced_as(name: str) -> Callable[..., Node]:
    """A rule that is its own key, so that its name is the op's in `Origin`."""

    def rule(trace: Trace, lower: Lowering, *arrays: Any) -> Node:
        nodes = [None if array is None else trace.node(array) for array in arrays]
        first = len(trace.builder.nodes)
        result = _promoted(trace.builder, lower, nodes)
        return result if len(trace.builder.nodes) > first else trace.builder.copy(result)

    rule.__name__ = name
    RULES[rule] = rule
    return rule


def _promoted(builder: Builder, lower: Lowering, nodes: Sequence[Node | None]) -> Node:
    dtypes = [node.dtype for node in nodes if node]
    dtype = float_dtype(dtypes[0])
    for other in dtypes:
        dtype = np.add.resolve_dtypes((dtype, other, None))[-1]
    return lower(builder, *(node and builder.cast(node, dtype) for node in nodes))


def spatial_rank(x: Node, expected: int | None = None) -> int:
    rank = len(x.shape) - 2
    if rank < 1 or expected not in (None, rank):
        space = f"{expected} spatial" if expected else "the spatial"
        raise ShapeError(f"The shape {x.shape} is not a batch, then channels, then {space} axes.")
    return rank


def per_axis(name: str, value: Any, rank: int) -> list[int]:
    """One number for all the spatial axes, or one for each."""
    values = list(value) if isinstance(value, tuple | list) else [value] * rank
    least = 0 if "padding" in name else 1
    if len(values) != rank or not all(
        isinstance(v, Integral) and whole(v) >= least for v in values
    ):
        raise OptionError(f"{name} takes 1 or {rank} whole numbers from {least} up, not {value!r}.")
    return [whole(each) for each in values]
