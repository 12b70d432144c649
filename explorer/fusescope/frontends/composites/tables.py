"""Tables of positions and weights that follow from sizes alone.

NumPy computes one while tracing if the sizes are numbers. If they are given at run time, the same
formulas are applied to a `Computed`, which adds them to the graph.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import BOOL, INT64, DType, Shape
from fusescope.ir.graph import Node
from fusescope.ir.ops import ELEMENTWISE
from fusescope.ir.sizes import is_dynamic

Table = Any
"""A NumPy array or a `Computed`."""

_OPS = {row.numpy: name for name, row in ELEMENTWISE.items()} | {np.power: "pow"}


def arange(builder: Builder, count: int, dtype: Any = INT64, *, using: Any = ()) -> Table:
    """`using` has the other sizes that the table will be combined with."""
    if is_dynamic(count, *using):
        return Computed(builder, builder.iota(count, np.dtype(dtype)))
    return np.arange(count, dtype=dtype)


def as_node(builder: Builder, table: Table, dtype: DType | None = None) -> Node:
    if type(table) is not Computed:
        return builder.constant(table, dtype)
    return table.node if dtype is None else builder.cast(table.node, dtype)


@dataclass(frozen=True, eq=False)
class Computed(NDArrayOperatorsMixin):
    """It takes operators, ufuncs, `np.where`, `np.clip` and `np.stack`, with NumPy's dtypes."""

    builder: Builder
    node: Node

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def _of(self, node: Node) -> "Computed":
        return Computed(self.builder, node)

    def astype(self, dtype: Any) -> "Computed":
        return self._of(self.builder.cast(self.node, np.dtype(dtype)))

    def reshape(self, *shape: int) -> "Computed":
        return self._of(self.builder.reshape(self.node, shape))

    def sum(self, axis: int, keepdims: bool = False) -> "Computed":
        terms = self.astype(INT64) if self.dtype == BOOL else self
        return self._of(self.builder.reduce("sum", terms.node, [axis], keepdims))

    def __getitem__(self, key: tuple[Any, ...]) -> "Computed":
        """Each axis has a slice or a number, and None adds one."""
        parts = [k if type(k) is slice else slice(k, k + 1) for k in key if k is not None]
        chosen = self.builder.slice(self.node, parts)
        sizes = iter(chosen.shape)
        shape = [(k, 1 if k is None else next(sizes)) for k in key]
        return self._of(chosen).reshape(*(n for k, n in shape if not isinstance(k, int)))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """`a /= b` gives a new table, since none shares memory with another."""
        if method != "__call__" or ufunc not in _OPS:
            return NotImplemented
        dtypes = ufunc.resolve_dtypes((*map(_kind, inputs), None))
        operands = (as_node(self.builder, *pair) for pair in zip(inputs, dtypes, strict=False))
        return self._of(self.builder.elementwise(_OPS[ufunc], *operands))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.clip:
            return np.minimum(np.maximum(args[0], args[1]), args[2])
        if function is np.where:
            kinds = map(_kind, args[1:])
            dtype = np.result_type(*(kind() if type(kind) is type else kind for kind in kinds))
            operands = map(as_node, [self.builder] * 3, args, [BOOL, dtype, dtype])
            return self._of(self.builder.elementwise("where", *operands))
        if function is np.stack and options == {"axis": 1}:
            columns = [each[:, None].node for each in args[0]]
            return self._of(self.builder.concat(columns, 1))
        return NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("A table that follows from run-time sizes has no values yet.")


def _kind(operand: Any) -> Any:
    """Python's numbers, and sizes, take the dtype of the other operand."""
    return getattr(operand, "dtype", BOOL if type(operand) is bool else operand.__class__)
