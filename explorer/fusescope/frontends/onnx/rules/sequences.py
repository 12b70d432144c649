"""Sequences of tensors. Their lengths and positions are known at import, so they leave no nodes."""

from itertools import accumulate

from fusescope.errors import ShapeError
from fusescope.frontends.composites import movement
from fusescope.frontends.onnx.op import Op, Rule, Tensors, Value, tensor
from fusescope.ir.dtypes import INT64, describe
from fusescope.ir.graph import Node
from fusescope.ir.sizes import same


def _position(op: Op, sequence: Tensors, position: Node | None, places: int) -> int:
    """One of `places`, by default the last. A negative one counts from the sequence's end."""
    length = len(sequence.items)
    index = places - 1 if position is None else int(op.number(position))
    if not -length <= index < places:
        raise ShapeError(f"A sequence of {length} tensors has no position {index}.")
    return index + length if index < 0 else index


def _at(op: Op, sequence: Tensors, position: Node) -> Node:
    return sequence.items[_position(op, sequence, position, len(sequence.items))]


def _insert(op: Op, sequence: Tensors, x: Node, position: Node | None = None) -> Tensors:
    index = _position(op, sequence, position, len(sequence.items) + 1)
    return Tensors((*sequence.items[:index], x, *sequence.items[index:]))


def _erase(op: Op, sequence: Tensors, position: Node | None = None) -> Tensors:
    index = _position(op, sequence, position, len(sequence.items))
    return Tensors((*sequence.items[:index], *sequence.items[index + 1 :]))


def _split(op: Op, x: Node, split: Node | None = None) -> Tensors:
    """`split` lists the sizes, or is the size of all parts but the last.

    ONNX's text ignores `keepdims` where there is a `split`. But PyTorch exports `unbind` with a
    size of 1, and onnxruntime then drops the axis.
    """
    axis, is_list = op.axis(x), split is not None and bool(split.shape)
    size, sizes = x.shape[axis], [1] if split is None else op.numbers(split)
    if not is_list and same(sizes[0], 1) and not op["keepdims"]:
        return Tensors(tuple(movement.unstack(op.builder, x, axis)))
    if not is_list and (each := sizes[0]) > 0:
        movement.check_part_count(size // each)
        sizes = [min(each, size - start) for start in range(0, size, each)]
    if sum(sizes) != size or any(n < 0 for n in sizes):
        raise ShapeError(
            f"Axis {axis} of {describe(x.shape, x.dtype)} does not split into the sizes {sizes}."
        )
    parts = movement.split(op.builder, x, axis, list(accumulate(sizes[:-1])))
    return Tensors(tuple(parts[: len(sizes)]))


def _concat(op: Op, sequence: Tensors) -> Node:
    if not sequence.items:
        raise ShapeError("An empty sequence cannot be joined.")
    if op["new_axis"]:
        return movement.stack(op.builder, sequence.items, op["axis"])
    return op.builder.concat(sequence.items, op["axis"])


def _map(op: Op, first: Tensors, *others: Value) -> list[Tensors]:
    count = len(first.items)
    columns = [x.items if isinstance(x, Tensors) else [x] * count for x in (first, *others)]
    rounds = [op["body"](*operands) for operands in zip(*columns, strict=True)]
    return [Tensors(tuple(tensor(results[k]) for results in rounds)) for k in range(op.outputs)]


RULES: dict[str, Rule] = {
    "ConcatFromSequence": _concat,
    "SequenceAt": _at,
    "SequenceConstruct": lambda op, *items: Tensors(items),
    "SequenceEmpty": lambda op: Tensors(()),
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda op, sequence: op.builder.constant(len(sequence.items), INT64),
    "SequenceMap": _map,
    "SplitToSequence": _split,
}
