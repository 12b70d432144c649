"""What a rule sees of one of the model's ops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites.arithmetic import apply
from fusescope.frontends.models import Lowering
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.shapes import normal_axis

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Tensors:
    """One of ONNX's sequences."""

    items: tuple[Node, ...]


Value = Node | Tensors


def tensor(value: Value) -> Node:
    if isinstance(value, Tensors):
        raise UnsupportedError("It meets a sequence where it takes a tensor. Export it without.")
    return value


@dataclass(frozen=True)
class Op:
    """`version` is the opset in which the op last changed. `op["axis"]` is an attribute, with
    the default that ONNX's schema gives it, or None."""

    lowering: Lowering
    version: int
    attributes: Mapping[str, Any]
    outputs: int

    @property
    def builder(self) -> Builder:
        return self.lowering.builder

    def __getitem__(self, name: str) -> Any:
        return self.attributes.get(name)

    def axis(self, x: Node) -> int:
        return normal_axis(self["axis"], len(x.shape))

    def choose(self, name: str, table: Mapping[Any, Choice], default: Any = None) -> Choice:
        """The entry that an attribute names."""
        key = self.attributes.get(name, default)
        if key not in table:
            known = ", ".join(map(str, table))
            raise UnsupportedError(f"{name}={key!r} is not supported. Use one of {known}.")
        return table[key]

    def numbers(self, operand: Node) -> list[Any]:
        """The values of an operand that has to be known now, such as a shape."""
        return list(self.lowering.value(operand).ravel().tolist())

    def number(self, operand: Node) -> Any:
        if any(size != 1 for size in operand.shape):
            raise ShapeError(f"An operand of shape {operand.shape} should be a single number.")
        return self.numbers(operand)[0]

    def setting(self, name: str, operand: Node | None) -> Any:
        """A list that older opsets give as an attribute and newer ones as an operand."""
        return self[name] if operand is None else self.numbers(operand)

    def apply(self, name: str, *operands: Node | float) -> Node:
        """An elementwise op in the dtype of the first node."""
        return apply(self.builder, name, *operands)

    def where(self, condition: Node, x: Node, other: Node | float) -> Node:
        other = other if isinstance(other, Node) else self.builder.constant(other, x.dtype)
        return self.builder.elementwise("where", condition, x, other)

    def positions(self, shape: Sequence[int], axis: int) -> Node:
        """0, 1, 2... along one axis of `shape`, ready to broadcast."""
        trailing = len(shape) - 1 - normal_axis(axis, len(shape))
        return self.builder.reshape(self.builder.iota(shape[axis]), [shape[axis], *[1] * trailing])


Rule = Callable[..., Value | Sequence[Value | None]]
"""Takes the Op, then a value for each operand, or None where an optional one is left out. It gives
None for an output that it does not compute."""
