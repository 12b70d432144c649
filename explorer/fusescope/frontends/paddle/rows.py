"""A row of an op table, and how an op's operands and attributes become its rule's arguments.

A rule is a function of a Builder. Its other positional parameters are the op's PIR operands in
order, and its keyword parameters are attributes. Paddle's versions disagree on which is which, so
either may fill any parameter. The annotation decides what the rule gets: a `Node` stays a value
of the graph, and an `int` or a `list[int]` is computed at import.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fusescope.errors import LimitError, ShapeError, UnsupportedError
from fusescope.frontends.models import Bounded, Lowering
from fusescope.frontends.paddle.description import Op, dtype_named
from fusescope.ir.dtypes import Array, DType
from fusescope.ir.graph import MAX_OPS, Node
from fusescope.ir.sizes import are_equal, typical

Result = Node | list[Node] | Bounded | None
"""None stands for a side result that is not computed."""
Rule = Callable[..., Result | tuple[Result, ...]]
Evaluate = Callable[[Node], Array]
"""A parameter of this type gets a function that computes a node's value at import."""
Vector = Callable[[Sequence[int], DType], Node]
"""One of this type gets a function that makes a node of sizes, which may be run-time ones."""

RESULT_SLOTS = ("Out", "Output", "OutputBox", "Result", "Y", "YS", "Z")
NO_DTYPE = (-1, "Undefined", "Undefined(ALL_DTYPE)", "undefined")


@dataclass(frozen=True)
class Row:
    """`renames` reads "Filter=weight ksize=kernel_size": Paddle's name, then the parameter's.

    Other slots go by their lower-case names, and `Seed=` drops one. A PIR operand's name is its
    position, from 0. `results` names the slots of a ProgramDesc op's results, if not the usual one.
    """

    rule: Rule
    renames: str = ""
    results: str = ""

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.rule).parameters.items())[1:])

    @cached_property
    def names(self) -> Mapping[str, str]:
        return dict(pair.split("=") for pair in self.renames.split())

    def parameter_for(self, slot: int | str) -> str:
        """Empty for a slot that is dropped."""
        if isinstance(slot, str) or str(slot) in self.names:
            return self.names.get(str(slot), str(slot).lower())
        for position, each in enumerate(self.parameters.values()):
            if each.kind is each.VAR_POSITIONAL or (
                each.kind is each.POSITIONAL_OR_KEYWORD and position == slot
            ):
                return each.name
        return f"number {slot + 1}"

    def targets(self, op: Op) -> list[tuple[str, ...]]:
        """The names that each of the rule's results goes to."""
        if all(isinstance(slot, int) for slot in op.results):
            return list(op.results.values())
        slots = self.results.split() or [slot for slot in RESULT_SLOTS if slot in op.results][:1]
        return [op.results.get(slot, ()) for slot in slots]

    def apply(
        self,
        lowering: Lowering,
        operands: Mapping[int | str, list[Node]],
        attributes: Mapping[str, Any],
    ) -> tuple[Result, ...]:
        given = {k: value for k, value in attributes.items() if k not in self.names}
        given |= {
            self.names[k]: value
            for k, value in attributes.items()
            if k in self.names and value not in ([], "")
        }
        variadic = next((p.name for p in self.parameters.values() if p.kind is p.VAR_POSITIONAL), 0)
        listed: list[Node] = []
        for slot, nodes in operands.items():
            name = self.parameter_for(slot)
            if name == variadic:
                listed += nodes
            elif nodes and name in self.parameters:
                given[name] = nodes
            elif nodes and name:
                raise UnsupportedError(
                    f"Its operand {name if isinstance(slot, int) else slot} is not supported. "
                    "Export the model without it."
                )
        arguments: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            if parameter.annotation == Evaluate:
                arguments[name] = lowering.value
            elif parameter.annotation == Vector:
                arguments[name] = lowering.numbers
            elif name in given and name != variadic:
                arguments[name] = _converted(lowering, name, parameter.annotation, given[name])
            elif parameter.default is parameter.empty and name != variadic:
                raise ShapeError(f"It lacks its {name}. Export the model again.")
        results = self.rule(lowering.builder, *listed, **arguments)
        return results if isinstance(results, tuple) else (results,)


def _converted(lowering: Lowering, name: str, annotation: Any, value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    is_operand = bool(items) and isinstance(items[0], Node)
    if is_operand and annotation == list[Node]:
        return items
    if is_operand and len(items) == 1 and annotation in (Node, Node | None):
        return items[0]
    if annotation == Node | float:
        if is_operand and are_equal(items[0].size, 1) and not items[0].is_literal:
            return lowering.builder.reshape(items[0], ())
        annotation = float
    if is_operand and annotation in _SETTINGS:
        if sum(typical(node.size) for node in items) > MAX_OPS:
            raise LimitError(f"Its {name} has more than {MAX_OPS:,} entries, which is the limit.")
        items = [number for node in items for number in lowering.value(node).ravel().tolist()]
    kinds, is_list = _SETTINGS.get(annotation, ((), False))
    if not all(isinstance(item, kinds) for item in items) or not (is_list or len(items) == 1):
        raise ShapeError(f"Its {name} cannot be {str(value)[:80]}. Export the model again.")
    if annotation == DType | None:
        return None if items[0] in NO_DTYPE else dtype_named(items[0])
    return items if is_list else items[0]


_SETTINGS: dict[Any, tuple[tuple[type, ...], bool]] = {
    bool: ((int,), False),
    int: ((int,), False),
    float: ((int, float), False),
    str: ((str,), False),
    DType | None: ((int, str), False),
    list[int]: ((int,), True),
    list[int] | None: ((int,), True),
    list[float]: ((int, float), True),
    list[float] | None: ((int, float), True),
    list[Any]: ((object,), True),
}
"""For each annotation, what a file may hold for it, and whether it is a list."""
