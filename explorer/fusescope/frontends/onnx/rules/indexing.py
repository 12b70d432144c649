"""Reading and writing at positions that other values give."""

from fusescope.errors import ShapeError
from fusescope.frontends.composites import indexing, movement
from fusescope.frontends.models import formulas
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.ir.dtypes import INT64
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis

_COMBINERS = {"none": "set", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def _tuples(op: Op, data: Node, indices: Node, batch: int = 0) -> indexing.Selection:
    """The places named by the last axis of `indices`, after `batch` axes that both share."""
    leading = indices.shape[:-1]
    if not indices.shape or not 1 <= indices.shape[-1] <= len(data.shape) - batch:
        raise ShapeError(f"Indices of shape {indices.shape} do not fit the shape {data.shape}.")
    columns = [op.positions(leading, axis) for axis in range(batch)]
    columns += movement.unstack(op.builder, indices, -1)
    return indexing.select(op.builder, data.shape, dict(enumerate(columns)), 0)


def _gather_tuples(op: Op, data: Node, indices: Node) -> Node:
    return indexing.gather(op.builder, data, _tuples(op, data, indices, op["batch_dims"] or 0))


def _scatter(op: Op, data: Node, places: indexing.Selection, updates: Node) -> Node:
    combine = op.choose("reduction", _COMBINERS, "none")
    return indexing.scatter(op.builder, data, places, updates, combine)


def _scatter_elements(op: Op, data: Node, indices: Node, updates: Node) -> Node:
    return _scatter(op, data, indexing.select_along_axis(data.shape, indices, op["axis"]), updates)


def _update_cache(op: Op, cache: Node, update: Node, starts: Node | None = None) -> Node:
    axis = op.axis(cache)
    index = op.positions(update.shape, axis)
    if starts is not None:
        per_batch = op.builder.reshape(starts, [starts.size, *[1] * (len(cache.shape) - 1)])
        index = op.apply("add", index, per_batch)
    if op.choose("mode", {"linear": False, "circular": True}):
        index = op.apply("mod", index, cache.shape[axis])
    return _scatter_elements(op, cache, op.builder.broadcast(index, update.shape), update)


def _one_hot(op: Op, indices: Node, depth: Node, values: Node) -> Node:
    builder, count = op.builder, formulas.truncated(op.number(depth))
    index = movement.expand_dims(builder, builder.cast(indices, INT64), [op["axis"]])
    if op.version >= 11:
        index = op.where(op.apply("lt", index, 0), op.apply("add", index, count), index)
    shape = list(index.shape)
    shape[op["axis"]] = count
    off, on = movement.unstack(builder, values, 0)
    return op.where(op.apply("eq", index, op.positions(shape, op["axis"])), on, off)


def _reverse_sequences(op: Op, x: Node, lengths: Node) -> Node:
    rank, time, batch = len(x.shape), op["time_axis"], op["batch_axis"]
    ones = [1] * (rank - 1 - normal_axis(batch, rank))
    per_batch = op.builder.reshape(lengths, [lengths.size, *ones])
    step = op.positions(x.shape, time)
    mirrored = op.apply("sub", op.apply("sub", op.builder.cast(per_batch, INT64), 1), step)
    index = op.builder.broadcast(op.where(op.apply("ge", mirrored, 0), mirrored, step), x.shape)
    return indexing.take_along_axis(op.builder, x, index, time)


RULES: dict[str, Rule] = {
    "Gather": lambda op, data, index: indexing.take(op.builder, data, index, op["axis"]),
    "GatherElements": lambda op, data, index: indexing.take_along_axis(
        op.builder, data, index, op["axis"]
    ),
    "GatherND": _gather_tuples,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequences,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda op, data, index, new: _scatter(op, data, _tuples(op, data, index), new),
    "TensorScatter": _update_cache,
}
