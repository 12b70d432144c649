"""matmul, tensordot and einsum over arrays of one dtype, as the IR's batched matmul."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from fusescope.errors import ShapeError
from fusescope.frontends.composites.movement import diagonal, distinct_axes, squeeze
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import describe
from fusescope.ir.graph import Node
from fusescope.ir.shapes import broadcast_shapes


def matmul(builder: Builder, a: Node, b: Node) -> Node:
    """A vector counts as a row on the left and as a column on the right."""
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
        raise ShapeError(
            f"{describe(a.shape, a.dtype)} and {describe(b.shape, b.dtype)} cannot be multiplied "
            "as matrices: the first needs as many columns as the second has rows."
        )
    added = []
    if len(a.shape) == 1:
        a, added = builder.reshape(a, (1, a.size)), [-2]
    if len(b.shape) == 1:
        b, added = builder.reshape(b, (b.size, 1)), [*added, -1]
    return squeeze(builder, builder.matmul(a, b), added)


@dataclass(frozen=True)
class _Term:
    """An operand with a label for each axis."""

    node: Node
    labels: tuple[Hashable, ...]

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.node.shape, strict=True))


def tensordot(
    builder: Builder, a: Node, b: Node, a_axes: Sequence[int], b_axes: Sequence[int]
) -> Node:
    a_axes, b_axes = distinct_axes(a_axes, len(a.shape)), distinct_axes(b_axes, len(b.shape))
    if [a.shape[axis] for axis in a_axes] != [b.shape[axis] for axis in b_axes]:
        raise ShapeError(
            f"The axes {tuple(a_axes)} of {describe(a.shape, a.dtype)} and {tuple(b_axes)} of "
            f"{describe(b.shape, b.dtype)} are summed together, so their sizes must be equal."
        )
    paired = dict(zip(b_axes, a_axes, strict=True))
    left = tuple(range(len(a.shape)))
    right = tuple(paired.get(axis, len(left) + axis) for axis in range(len(b.shape)))
    kept = [label for label in left + right if label not in a_axes]
    return _contract(builder, _Term(a, left), _Term(b, right), kept).node


def einsum(builder: Builder, equation: str, operands: Sequence[Node]) -> Node:
    """Operands are contracted in pairs, from the left."""
    inputs, output = _parse(equation, [len(node.shape) for node in operands])
    terms = [_without_repeats(builder, _Term(*pair)) for pair in zip(operands, inputs, strict=True)]
    result = terms[0]
    for position, term in enumerate(terms[1:], 2):
        needed = [*output, *(label for later in terms[position:] for label in later.labels)]
        result = _contract(builder, result, term, needed)
    return _arranged(builder, _summed(builder, result, output), output)


def _parse(
    equation: str, ranks: Sequence[int]
) -> tuple[list[tuple[Hashable, ...]], tuple[Hashable, ...]]:
    """The labels of each operand and of the result. An ellipsis becomes ..., -2, -1."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    misfit = ShapeError(f"The equation {equation!r} does not fit operands of rank {list(ranks)}.")

    def labels(text: str, rank: int) -> tuple[Hashable, ...]:
        head, dots, tail = text.partition("...")
        hidden = rank - len(head + tail)
        if not re.fullmatch("[a-zA-Z]*", head + tail) or hidden < 0 or (hidden and not dots):
            raise misfit
        return (*head, *range(-hidden, 0), *tail)

    if len(texts) != len(ranks):
        raise misfit
    inputs = [labels(text, rank) for text, rank in zip(texts, ranks, strict=True)]
    counts = Counter(label for term in inputs for label in term)
    if not arrow:
        right = "..." + "".join(sorted(k for k in counts if isinstance(k, str) and counts[k] == 1))
    hidden = sum(isinstance(label, int) for label in counts)
    output = labels(right, len(right.replace("...", "")) + hidden)
    if len(set(output) & set(counts)) < len(output):
        raise misfit
    return inputs, output


def _without_repeats(builder: Builder, term: _Term) -> _Term:
    for label, count in Counter(term.labels).items():
        for _ in range(count - 1):
            first, second, *_ = (k for k, other in enumerate(term.labels) if other == label)
            if term.node.shape[first] != term.node.shape[second]:
                raise ShapeError(f"The axes labelled {label} differ in size: {term.node.shape}.")
            others = (other for k, other in enumerate(term.labels) if k not in (first, second))
            term = _Term(diagonal(builder, term.node, first, second), (*others, label))
    return term


def _summed(builder: Builder, term: _Term, needed: Sequence[Hashable]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    kept = tuple(label for label in term.labels if label in needed)
    return _Term(builder.reduce("sum", term.node, axes), kept)


def _arranged(builder: Builder, term: _Term, order: Sequence[Hashable]) -> Node:
    return builder.transpose(term.node, [term.labels.index(label) for label in order])


def _common_sizes(a: _Term, b: _Term) -> Mapping[Hashable, int]:
    sizes = a.sizes
    for label, size in b.sizes.items():
        try:
            (sizes[label],) = broadcast_shapes("einsum", [(sizes.get(label, 1),), (size,)])
        except ShapeError:
            axis = f"The axis labelled {label}" if isinstance(label, str) else "An axis under ..."
            raise ShapeError(f"{axis} has the sizes {sizes[label]} and {size}.") from None
    return sizes


def _contract(builder: Builder, a: _Term, b: _Term, needed: Sequence[Hashable]) -> _Term:
    """Two terms multiplied, and summed over the labels that are not `needed`."""
    a, b = _summed(builder, a, [*needed, *b.labels]), _summed(builder, b, [*needed, *a.labels])
    sizes = _common_sizes(a, b)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    kept = (*batch, *rows, *columns)

    def spread(term: _Term, order: Sequence[Hashable]) -> Node:
        node = _arranged(builder, term, [label for label in order if label in term.labels])
        shape = [term.sizes.get(label, 1) for label in order]
        # Broadcasting supplies leading axes of size 1 by itself.
        missing = next((k for k, label in enumerate(order) if label in term.labels), len(order))
        return builder.reshape(node, shape[missing:])

    def matrices(term: _Term, first: list[Hashable], second: list[Hashable]) -> Node:
        node = _arranged(builder, term, batch + first + second)
        leading = node.shape[: len(batch)]
        node = builder.broadcast(node, [*leading, *(sizes[label] for label in first + second)])
        merged = (math.prod(sizes[label] for label in group) for group in (first, second))
        return builder.reshape(node, [*leading, *merged])

    if not inner:
        return _Term(builder.elementwise("mul", spread(a, kept), spread(b, kept)), kept)
    product = builder.matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(builder.reshape(product, [sizes[label] for label in kept]), kept)
