"""What a user declares of an op or a kernel, and how a call of it becomes nodes."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fusescope.errors import OptionError, ShapeError, SizeNeededError, UnsupportedError
from fusescope.extensions.constants import with_constants
from fusescope.frontends.written import require_fixed
from fusescope.ir.builder import Builder
from fusescope.ir.calls import WrittenKernel, operands_then_results
from fusescope.ir.dtypes import Array, DType, Shape, describe, is_float
from fusescope.ir.graph import Node
from fusescope.ir.ops import Elementwise, class_of
from fusescope.ir.sizes import holds_sizes, whole

Attributes = Mapping[str, Any]
"""Declared, each name maps to its default, or to a type where a call must give the value."""

BACKEND = "cuda"
ANY_LAYOUT = "any"
LAYOUT_ATTRIBUTES = ("layout", "data_format", "data_layout")
ATTRIBUTE_TYPES: dict[type, tuple[type, ...]] = {
    bool: (bool,),
    int: (int, bool),
    float: (float, int),
    str: (str,),
    tuple: (tuple, list),
}


class Key(NamedTuple):
    """Chooses among the kernels of one name."""

    backend: str
    layout: str
    dtype: DType

    def __str__(self) -> str:
        return f"({self.backend}, {self.layout}, {self.dtype.name})"


class Operand(NamedTuple):
    """What the rules for shapes and launches see of an array."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)


def bind_attributes(name: str, declared: Attributes, given: Attributes) -> dict[str, Any]:
    """Every declared attribute's value, as its declared type."""
    for unknown in given.keys() - declared.keys():
        known = f"It has {', '.join(declared)}" if declared else "It has none"
        raise OptionError(f"{name} has no attribute {unknown!r}. {known}.")
    values = {}
    for attribute, default in declared.items():
        kind = default if isinstance(default, type) else type(default)
        value = given.get(attribute, default)
        require_fixed(f"The attribute {attribute} of {name}", value)
        if value is kind:
            raise OptionError(f"{name} needs the attribute {attribute} ({kind.__name__}).")
        if type(value) is np.ndarray or issubclass(type(value), np.generic):
            value = value.tolist()
        if kind is bool and type(value) is int and value in (0, 1):  # as ONNX stores it
            value = bool(value)
        if type(value) not in ATTRIBUTE_TYPES[kind]:
            raise OptionError(
                f"The attribute {attribute} of {name} must be a constant {kind.__name__}, "
                f"not {value!r}."
            )
        values[attribute] = kind(value)
    return values


@dataclass(frozen=True, eq=False)
class DeclaredOp:
    """An elementwise op. Its attributes are the row's last operands, and so become literals."""

    name: str
    row: Elementwise
    attributes: Attributes

    @property
    def arity(self) -> int:
        return self.row.arity - len(self.attributes)

    def check_count(self, count: int) -> None:
        if count != self.arity:
            raise ShapeError(f"{self.name} takes {self.arity} arrays, not {count}.")

    def scalars(self, dtype: DType, attributes: Attributes) -> list[Array]:
        """The attributes in the operands' dtype."""
        values = bind_attributes(self.name, self.attributes, attributes)
        with np.errstate(all="ignore"):
            scalars = [np.asarray(value).astype(dtype) for value in values.values()]
        for (attribute, value), scalar in zip(values.items(), scalars, strict=True):
            if not is_float(dtype) and scalar.item() != value:
                raise OptionError(f"{attribute}={value} in {self.name} does not fit {dtype.name}.")
        return scalars

    def lower(self, builder: Builder, operands: Sequence[Node], attributes: Attributes) -> Node:
        self.check_count(len(operands))
        dtype = operands[0].dtype
        if (kind := class_of(dtype)) not in self.row.cuda:
            raise UnsupportedError(
                f"{self.name} has no CUDA expression for {dtype.name}, only for "
                f"{', '.join(self.row.cuda)}. Cast the operands, or register it with "
                f'cuda={{"{kind}": ...}} too.'
            )
        scalars = map(builder.constant, self.scalars(dtype, attributes))
        return builder.elementwise(self.name, *operands, *scalars, row=self.row)

    def stand_in(self, builder: Builder, operands: Sequence[Node], given: Attributes) -> list[Node]:
        return [self.lower(builder, operands, _only(self.attributes, given))]


@dataclass(frozen=True, eq=False)
class DeclaredKernel:
    """A whole kernel. `shapes`, `launch` and `reference` take the inputs, then the attributes."""

    name: str
    key: Key
    entry: str
    source: str
    inputs: Mapping[str, DType]
    outputs: Mapping[str, DType]
    attributes: Attributes
    shapes: Callable[..., Any]
    launch: Callable[..., Any]
    reference: Callable[..., Any]

    @property
    def keyed_by(self) -> int:
        """The position of the first input that has the key's dtype."""
        return list(self.inputs.values()).index(self.key.dtype)

    def specialise(self, operands: Sequence[Any], attributes: Attributes) -> WrittenKernel:
        """The kernel for operands of these shapes, if they are what it declares."""
        given = [Operand(tuple(x.shape), x.dtype) for x in operands]
        if [x.dtype for x in given] != list(self.inputs.values()):
            wanted = ", ".join(f"{name}: {dtype.name}" for name, dtype in self.inputs.items())
            passed = ", ".join(describe(*x) for x in given)
            raise ShapeError(f"{self.name} takes ({wanted}), not ({passed}).")
        values = bind_attributes(self.name, self.attributes, attributes)
        results = self._results(given, values)
        arrays = dict(zip([*self.inputs, *self.outputs], [*given, *results], strict=True))

        def reference(*inputs: Array) -> list[Array]:
            """The inputs have the values of any run-time sizes."""
            wanted = results
            if holds_sizes(results):
                wanted = self._results(
                    [Operand(x.shape, y.dtype) for x, y in zip(inputs, given, strict=True)], values
                )
            return self._checked(self.reference(*inputs, **values), wanted)

        source, sizes = with_constants(self.source, self.entry, arrays, values)
        return WrittenKernel(
            self.name,
            self.entry,
            source,
            (*operands_then_results(len(given), len(results)), *sizes),
            tuple((x.shape, x.dtype) for x in results),
            reference,
            *self._geometry(given, values),
        )

    def _ask(self, rule: str, given: list[Operand], values: Attributes) -> Any:
        try:
            return getattr(self, rule)(*given, **values)
        except SizeNeededError:
            raise
        except Exception as error:
            passed = ", ".join(describe(*x) for x in given)
            raise ShapeError(
                f"The `{rule}` rule of {self.name} refuses ({passed}): "
                f"{type(error).__name__}: {error}"
            ) from error

    def _results(self, given: list[Operand], values: Attributes) -> list[Operand]:
        answer = self._ask("shapes", given, values)
        try:
            shapes = [answer] if len(self.outputs) == 1 else answer
            pairs = zip(shapes, self.outputs.values(), strict=True)
            return [Operand(_sizes(shape), dtype) for shape, dtype in pairs]
        except (TypeError, ValueError):
            raise ShapeError(
                f"The `shapes` rule of {self.name} must return a shape for each of "
                f"{', '.join(self.outputs)}, not {answer!r}."
            ) from None

    def _geometry(self, given: list[Operand], values: Attributes) -> tuple[Any, Any, int]:
        answer = self._ask("launch", given, values)
        try:
            grid, block, shared_bytes = answer if len(answer) == 3 else (*answer, 0)
            require_fixed(f"The block of {self.name}", block)
            require_fixed(f"The shared memory of {self.name}", shared_bytes)
            return _dim3(grid), _dim3(block), operator.index(shared_bytes)
        except (TypeError, ValueError):
            raise OptionError(
                f"The `launch` rule of {self.name} must return (grid, block) or (grid, block, "
                f"shared_bytes), with one to three integers in a grid or a block, not {answer!r}."
            ) from None

    def _checked(self, answer: Any, results: list[Operand]) -> list[Array]:
        several = len(results) > 1 and isinstance(answer, tuple | list)
        arrays = [
            x if hasattr(x, "astype") else np.asarray(x) for x in (answer if several else [answer])
        ]
        got, wanted = [x.shape for x in arrays], [x.shape for x in results]
        if got != wanted:
            raise ShapeError(
                f"The reference of {self.name} returns arrays of shapes {got}, but its `shapes` "
                f"rule says {wanted}. Make the two agree."
            )
        return arrays


class Kernels(dict[Key, DeclaredKernel]):
    """The kernels that are registered under one name."""

    def choose(self, operands: Sequence[Any], given: Attributes) -> DeclaredKernel:
        """By the operands' dtype, and by the layout that an attribute names."""
        first = next(iter(self.values()))
        if not operands:
            raise ShapeError(f"{first.name} takes at least one array, and was given none.")
        layout = next((str(given[k]) for k in LAYOUT_ATTRIBUTES if k in given), ANY_LAYOUT)
        key = Key(BACKEND, layout, operands[min(first.keyed_by, len(operands) - 1)].dtype)
        fitting = [each for each in self if each.dtype == key.dtype]
        if layout == ANY_LAYOUT and len(fitting) == 1:
            return self[fitting[0]]
        if kernel := self.get(key) or self.get(key._replace(layout=ANY_LAYOUT)):
            return kernel
        raise UnsupportedError(
            f"{first.name} has no kernel for the backend, layout and dtype {key}. It has "
            f"{', '.join(map(str, self))}. Cast the inputs, pass layout=, or register one."
        )

    def stand_in(self, builder: Builder, operands: Sequence[Node], given: Attributes) -> list[Node]:
        kernel = self.choose(operands, given)
        return builder.call(kernel.specialise(operands, _only(kernel.attributes, given)), operands)


def _only(declared: Attributes, given: Attributes) -> Attributes:
    return {name: value for name, value in given.items() if name in declared}


def _sizes(sizes: Any) -> Shape:
    result = tuple(map(whole, sizes if np.iterable(sizes) else [sizes]))
    if any(size < 0 for size in result):
        raise ValueError(sizes)
    return result


def _dim3(sizes: Any) -> tuple[int, int, int]:
    given = _sizes(sizes)
    x, y, z = given + (1,) * min(3 - len(given), 2)
    return x, y, z
