"""The table of rules, and what each is told about its op.

A rule takes an `Op`, then the arguments of the op's schema with a node for each tensor. It
returns a node for each result, and the caller casts those to the dtypes that PyTorch gives them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from fusescope.errors import UnsupportedError
from fusescope.frontends.composites.draws import Draws
from fusescope.frontends.torch.private import OpOverload, schema_of
from fusescope.frontends.torch.tensors import dtype_of
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import DType, Shape, accumulator_of
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic

Operand = Node | float
Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
"""By an op's name, such as `max`, or by one overload's, such as `max.dim`, which wins."""


def name_of(func: OpOverload) -> str:
    return str(schema_of(func).name).removeprefix("aten::")


def lowers(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@dataclass(frozen=True)
class Op:
    """`results` and `given` are the op's results and positional arguments, as meta tensors."""

    builder: Builder
    results: Sequence[Tensor]
    given: Sequence[Any]
    on_gpu: bool
    draws: Callable[[], Draws]
    named_shape: Callable[[], Shape] | None = None  # the meta tensors have the example's sizes

    @property
    def shape(self) -> Shape:
        return self.named_shape() if self.named_shape else tuple(self.results[0].shape)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.results[0].dtype)

    def value(self, x: Operand, dtype: DType | None = None) -> Node:
        """A tensor or a number in `dtype`, by default the result's. Integers wrap around."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(x, Node):
            return self.builder.cast(x, dtype)
        if is_dynamic(x):
            return self.builder.constant(x, dtype)
        if isinstance(x, complex):
            raise UnsupportedError("Complex numbers are not supported. Use a real one.")
        with np.errstate(all="ignore"):
            return self.builder.constant(np.asarray(x).astype(dtype))

    def wide(self, x: Operand) -> Node:
        """In the dtype that PyTorch computes the result in: float32, for halves."""
        return self.value(self.value(x) if isinstance(x, Node) else x, accumulator_of(self.dtype))

    def apply(self, name: str, first: Node, *others: Operand) -> Node:
        """An elementwise op of the IR, in the dtype of `first`."""
        return self.builder.elementwise(name, first, *(self.value(x, first.dtype) for x in others))

    def where(self, condition: Node, a: Operand, b: Operand, dtype: DType | None = None) -> Node:
        choices = self.value(a, dtype), self.value(b, dtype)
        return self.builder.elementwise("where", condition, *choices)
