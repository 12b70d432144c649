"""Builds graphs: infers each node's shape, and refuses what does not fit.

Nothing here promotes dtypes, because each framework has its own rules. Frontends cast first.
"""

import builtins
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fusescope.errors import IndexRangeError, LimitError, ShapeError, UnsupportedError
from fusescope.ir.calls import WrittenKernel
from fusescope.ir.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Shape,
    as_dtype,
    describe,
    is_half,
    is_integer,
)
from fusescope.ir.graph import ARG_REDUCTIONS, MAX_OPS, MAX_RANK, SOURCES, Graph, Node, Origin
from fusescope.ir.naming import Names
from fusescope.ir.ops import ELEMENTWISE, Elementwise, class_of
from fusescope.ir.shapes import broadcast_shapes, normal_axis, resolved
from fusescope.ir.sizes import (
    Real,
    Size,
    are_equal,
    same,
    typical,
    whole,
)

MAX_CONCAT_PARTS = 16
"""A longer concatenation becomes a tree of them, so that no kernel runs out of parameters."""


Follows = tuple[int | None, ...]


class Builder:
    """Collects nodes in order. Set `origin` before lowering each of the user's ops.

    An op that changes nothing, such as a reshape to the same shape, returns its operand.
    """

    def __init__(self, name: str, taken: Iterable[str] = ()) -> None:
        self.name = name
        self.origin = Origin()
        self.prefix = ""  # of new nodes' names
        self.nodes: dict[str, Node] = {}
        self.cuts: set[str] = set()
        self._names = Names(taken)
        self._ops = 0

    def add(
        self, op: str, inputs: Sequence[Node], shape: Sequence[int], dtype: DType, **attrs: Any
    ) -> Node:
        """A node with no checks but the limits."""
        return self._add(self.prefix + op, op, inputs, shape, dtype, attrs)

    def _add(
        self,
        name: str,
        op: str,
        inputs: Sequence[Node],
        shape: Sequence[int],
        dtype: DType,
        attrs: dict[str, Any],
    ) -> Node:
        self._ops += op not in SOURCES
        if self._ops > MAX_OPS:
            raise LimitError(f"The program has more than {MAX_OPS:,} ops. Compile it in parts.")
        if len(shape) > MAX_RANK:
            raise LimitError(f"A value has {len(shape)} axes and the limit is rank {MAX_RANK}.")
        sizes = tuple([size if type(size) is Size else int(size) for size in shape])
        examples = [*map(typical, sizes)] if Size in map(type, sizes) else sizes
        if min(examples, default=0) < 0 or math.prod(examples) >= 2**62:
            raise ShapeError(f"No array can have the shape {sizes}.")
        names = tuple(node.name for node in inputs)
        node = Node(self._names.fresh(name), op, names, sizes, dtype, attrs, self.origin)
        self.nodes[node.name] = node
        return node

    def finish(self, outputs: Sequence[Node]) -> Graph:
        """The graph. An output that is an input, a constant or a repeat is copied."""
        names: dict[str, None] = {}
        for node in outputs:
            if node.op in SOURCES or node.name in names:
                self.origin = node.origin
                node = self.copy(node)
            names[node.name] = None
        return Graph(self.name, tuple(self.nodes.values()), tuple(names), frozenset(self.cuts))

    def renamed(self, latest: Node, stem: str) -> Node:
        """Gives the node that was added last a more telling name."""
        node = replace(self.nodes.pop(latest.name), name=self._names.fresh(self.prefix + stem))
        self.nodes[node.name] = node
        return node

    def cut(self, x: Node) -> Node:
        self.cuts.add(x.name)
        return x

    # Sources

    def input(self, name: str, shape: Sequence[int], dtype: DType) -> Node:
        return self._add(name, "input", (), shape, as_dtype(dtype), {})

    def constant(self, value: Any, dtype: DType | None = None) -> Node:
        """The array is not copied: the caller passes one that will not change."""
        if type(value) is Size or type(value) is Real:
            return self._size(value, dtype)
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        array = array.astype(as_dtype(array.dtype), copy=False)
        return self.add("constant", (), array.shape, array.dtype, value=array)

    def _size(self, value: Any, dtype: DType | None) -> Node:
        """The host works out a float, so that no thread computes in double precision."""
        own = INT64 if type(value) is Size else FLOAT64
        dtype = own if dtype is None else as_dtype(dtype)
        if own == FLOAT64 and (dtype == FLOAT32 or is_half(dtype)):
            own = FLOAT32
        return self.cast(self.add("size", (), (), own, formula=value), dtype)

    def full(self, shape: Sequence[int], value: Any, dtype: DType) -> Node:
        return self.broadcast(self.constant(value, dtype), shape)

    def iota(self, size: int, dtype: DType = INT64) -> Node:
        return self.cast(self.add("iota", (), (_checked(size),), INT64), dtype)

    # Elementwise

    def elementwise(self, op: str, *operands: Node, **attrs: Elementwise) -> Node:
        row = attrs.get("row") or ELEMENTWISE[op]
        dtype = operands[-1].dtype
        expected = [BOOL, dtype, dtype] if op == "where" else [dtype] * row.arity
        if [node.dtype for node in operands] != expected:
            raise ShapeError(f"{op} cannot combine {_listed(operands)}. Cast them to one dtype.")
        if class_of(dtype) not in row.cuda:
            raise UnsupportedError(f"{op} is not defined for {dtype.name}. Cast the value first.")
        shape = broadcast_shapes(op, [node.shape for node in operands])
        aligned = [self._with_ones(x, shape) for x in operands]
        return self.add(op, aligned, shape, BOOL if row.predicate else dtype, **attrs)

    def _with_ones(self, x: Node, shape: Sequence[int]) -> Node:
        """A run-time size that is broadcast is 1 by a guard, and index maps must see that."""
        if Size not in map(type, x.shape):
            return x
        pairs = zip(x.shape, shape[len(shape) - len(x.shape) :], strict=True)
        return self.reshape(x, [n if same(n, 1) or are_equal(n, full) else 1 for n, full in pairs])

    def cast(self, x: Node, dtype: DType) -> Node:
        dtype = as_dtype(dtype)
        return x if x.dtype == dtype else self.add("cast", [x], x.shape, dtype)

    def copy(self, x: Node) -> Node:
        """The same value under a new name. No pass merges or removes a copy that is in use."""
        return self.add("copy", [x], x.shape, x.dtype)

    # Views

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        """One size may be -1."""
        sizes = list(shape)
        open_axes = [axis for axis, size in enumerate(sizes) if same(size, -1)]
        if len(open_axes) == 1 and typical(rest := -math.prod(sizes)) > 0:
            sizes[open_axes[0]] = x.size // rest
        if not are_equal(math.prod(sizes), x.size) or any(size < 0 for size in sizes):
            raise ShapeError(f"{_listed([x])} cannot be reshaped to {tuple(shape)}.")
        return x if same(tuple(sizes), x.shape) else self.add("reshape", [x], sizes, x.dtype)

    def transpose(self, x: Node, axes: Sequence[int]) -> Node:
        order = tuple(normal_axis(axis, len(x.shape)) for axis in axes)
        identity = tuple(range(len(x.shape)))
        if tuple(sorted(order)) != identity:
            raise ShapeError(f"{tuple(axes)} is not an order of the axes of {_listed([x])}.")
        if order == identity:
            return x
        return self.add("transpose", [x], [x.shape[a] for a in order], x.dtype, axes=order)

    def broadcast(self, x: Node, shape: Sequence[int]) -> Node:
        shape = tuple(map(_checked, shape))
        if not are_equal(broadcast_shapes("broadcast", [shape, x.shape]), shape):
            raise ShapeError(f"{_listed([x])} cannot be broadcast to {shape}.")
        x = self._with_ones(x, shape)
        return x if same(shape, x.shape) else self.add("broadcast", [x], shape, x.dtype)

    def slice(self, x: Node, slices: Sequence[slice]) -> Node:
        """Python's slices, for the leading axes."""
        starts, steps, shape = resolved(slices, x.shape)
        if same(shape, x.shape) and all(step == 1 for step in steps):
            return x
        return self.add("slice", [x], shape, x.dtype, starts=starts, steps=steps)

    def window(
        self,
        x: Node,
        axes: Sequence[int],
        sizes: Sequence[int],
        steps: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
    ) -> Node:
        """Sliding windows: each of `axes` counts windows, and their elements are new last axes."""
        axes = tuple(normal_axis(axis, len(x.shape)) for axis in axes)
        if len(set(axes)) < len(axes):
            raise UnsupportedError("An axis is windowed twice. Take one window after the other.")
        steps, dilations = tuple(steps or [1] * len(axes)), tuple(dilations or [1] * len(axes))
        shape = list(x.shape)
        for axis, size, step, dilation in zip(axes, sizes, steps, dilations, strict=True):
            span = (size - 1) * dilation + 1
            if span > shape[axis] or size < 1 or step < 1 or dilation < 1:
                raise ShapeError(f"A window of {span} does not fit axis {axis} of {_listed([x])}.")
            shape[axis] = (shape[axis] - span) // step + 1
        shape += sizes
        return self.add("window", [x], shape, x.dtype, axes=axes, steps=steps, dilations=dilations)

    # Values assembled from several others

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        first = parts[0]
        axis = normal_axis(axis, len(first.shape))

        def others(node: Node) -> Shape:
            return len(node.shape), *node.shape[:axis], *node.shape[axis + 1 :]

        for part in parts:
            if part.dtype != first.dtype or not are_equal(others(part), others(first)):
                raise ShapeError(f"{_listed([first, part])} cannot be joined along axis {axis}.")
        if len(parts) == 1:
            return first
        if len(parts) > MAX_CONCAT_PARTS:
            starts = range(0, len(parts), MAX_CONCAT_PARTS)
            return self.concat(
                [self.concat(parts[k : k + MAX_CONCAT_PARTS], axis) for k in starts], axis
            )
        shape = list(first.shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add("concat", parts, shape, first.dtype, axis=axis)

    def pad(self, x: Node, widths: Sequence[tuple[int, int]], fill: Node) -> Node:
        """`widths` has a (before, after) pair for every axis."""
        if len(widths) != len(x.shape) or any(n < 0 for pair in widths for n in pair):
            raise ShapeError(f"{_listed([x])} cannot be padded by {list(widths)}.")
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
        if same(shape, x.shape):
            return x
        operands = [x, self.cast(self.reshape(fill, ()), x.dtype)]
        return self.add("pad", operands, shape, x.dtype, before=tuple(whole(b) for b, _ in widths))

    def update(self, base: Node, slices: Sequence[Any], values: Node) -> Node:
        """`base` with `values`, cast and broadcast, in the place of `base[slices]`."""
        starts, steps, shape = resolved(slices, base.shape)
        values = self.broadcast(self.cast(values, base.dtype), shape)
        if same(shape, base.shape) and all(step == 1 for step in steps):
            return values
        return self.add(
            "update", [base, values], base.shape, base.dtype, starts=starts, steps=steps
        )

    # Reductions and scans

    def reduce(
        self,
        op: str,
        x: Node,
        axes: Iterable[int],
        keepdims: bool = False,
        may_be_empty: bool = False,
    ) -> Node:
        """The result keeps the dtype. An arg-reduction gives int64, row-major over `axes`.

        With `may_be_empty`, the maximum of nothing is the lowest value, as a softmax needs.
        """
        axes = tuple(sorted(normal_axis(axis, len(x.shape)) for axis in axes))
        if len(set(axes)) < len(axes):
            raise ShapeError(f"{op} names an axis twice: {axes}.")
        needs_one = op in ("max", "min", *ARG_REDUCTIONS) and not may_be_empty
        if needs_one and any(x.shape[axis] < 1 for axis in axes):
            raise ShapeError(f"{op} over an empty axis of {_listed([x])} has no result.")
        if op in ("any", "all"):
            x = self.cast(x, BOOL)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        if not keepdims:
            shape = [size for axis, size in enumerate(shape) if axis not in axes]
        dtype = INT64 if op in ARG_REDUCTIONS else x.dtype
        return self.add(op, [x], shape, dtype, axes=axes, keepdims=bool(keepdims))

    def scan(self, op: str, x: Node, axis: int) -> Node:
        return self.add(op, [x], x.shape, x.dtype, axis=normal_axis(axis, len(x.shape)))

    def sort(
        self,
        op: str,
        operands: Sequence[Node],
        axis: int,
        descending: bool,
        ranks: "range | builtins.slice",
        run: int = 1,
    ) -> Node:
        x = operands[0]
        shape = (*x.shape[:axis], ranks.stop - ranks.start, *x.shape[axis + 1 :])
        dtype = x.dtype if op == "sort" else operands[1].dtype if operands[1:] else INT64
        attrs = {"axis": axis, "descending": descending, "first": ranks.start, "run": run}
        return self.add(op, operands, shape, dtype, **attrs)

    # Indexing by values

    def gather(
        self, data: Node, indices: Sequence[Node], follows: Follows, shape: Sequence[int]
    ) -> Node:
        """The element of `data` for each position of `shape`.

        `follows` has an entry for each axis of `data`: the axis of the result whose position it
        takes, or None to take its position from the next of `indices`. Those broadcast to `shape`,
        and negative ones count from the end. `table[ids]` with ids of shape (B, S) is
        `gather(table, [ids reshaped to (B, S, 1)], (None, 2), (B, S, D))`.
        """
        _check_indexing(data, indices, follows, tuple(shape))
        indices = [self._with_ones(x, shape) for x in indices]
        return self.add("gather", [data, *indices], shape, data.dtype, follows=tuple(follows))

    def scatter(
        self, base: Node, indices: Sequence[Node], follows: Follows, values: Node, combine: str
    ) -> Node:
        """`base` with `values` combined into the places that `gather` would read them from.

        `combine` is "set" (the last index wins), "sum", "prod", "max" or "min".
        """
        _check_indexing(base, indices, follows, values.shape)
        indices = [self._with_ones(x, values.shape) for x in indices]
        operands = [self.copy(base), self.cast(values, base.dtype), *indices]
        return self.add(
            "scatter", operands, base.shape, base.dtype, follows=tuple(follows), combine=combine
        )

    # Matmuls and hand-written kernels

    def matmul(self, a: Node, b: Node, **attrs: bool) -> Node:
        fits = min(len(a.shape), len(b.shape)) > 1 and are_equal(a.shape[-1], b.shape[-2])
        if not fits or a.dtype != b.dtype:
            cause = ": their dtypes differ" if a.dtype != b.dtype else ""
            raise ShapeError(f"{_listed([a, b])} cannot be multiplied as matrices{cause}.")
        batch = broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]])
        a, b = (self._with_ones(x, (*batch, *x.shape[-2:])) for x in (a, b))
        return self.add("matmul", [a, b], (*batch, a.shape[-2], b.shape[-1]), a.dtype, **attrs)

    def call(self, kernel: WrittenKernel, operands: Sequence[Node]) -> list[Node]:
        """A node for each result of a hand-written kernel."""
        for operand, result in kernel.updates.items():
            if kernel.results[result] != (operands[operand].shape, operands[operand].dtype):
                raise ShapeError(
                    f"{kernel.op} updates {_listed([operands[operand]])} in place, so it cannot "
                    "give it another shape or dtype."
                )
        operands = [self.copy(x) if x.op in ("iota", "size") else x for x in operands]
        call = self.renamed(self.add("call", operands, (), BOOL, kernel=kernel), kernel.op)
        return [
            self.add("result", [call], shape, dtype, position=position)
            for position, (shape, dtype) in enumerate(kernel.results)
        ]


def _checked(size: int) -> int:
    """A size that the user has computed may be negative at other sizes than the example's."""
    if type(size) is Size and size < 0:
        raise ShapeError(f"No axis can have {size} elements: that is {size.example} here.")
    return size


def _listed(nodes: Sequence[Node]) -> str:
    return " and ".join(describe(node.shape, node.dtype) for node in nodes)


def _check_indexing(data: Node, indices: Sequence[Node], follows: Follows, shape: Shape) -> None:
    if len(follows) != len(data.shape) or follows.count(None) != len(indices):
        raise ShapeError(f"{len(indices)} indices do not fit {_listed([data])}.")
    for index in indices:
        if not is_integer(index.dtype):
            raise ShapeError(f"An index must be an integer, not {index.dtype.name}.")
        if not are_equal(broadcast_shapes("indexing", [shape, index.shape]), shape):
            raise ShapeError(f"An index of shape {index.shape} does not broadcast to {shape}.")
    for axis, (size, followed) in enumerate(zip(data.shape, follows, strict=True)):
        if followed is None and same(size, 0) and not any(n == 0 for n in shape):
            raise IndexRangeError(f"Axis {axis} of {_listed([data])} is empty, so no index fits.")
        if followed is not None and shape[followed] > size:
            raise ShapeError(f"Axis {axis} of {_listed([data])} is shorter than {shape[followed]}.")
