"""The state of one walk over a model's ops, and the values that its shapes need."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from fusescope.errors import (
    FusescopeError,
    LimitError,
    OptionError,
    ShapeError,
    SizeNeededError,
    UnsupportedError,
    advice,
)
from fusescope.frontends.base import Call, Spec
from fusescope.frontends.models import formulas
from fusescope.frontends.models.description import Model
from fusescope.frontends.models.inputs import MISFITS, copied
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import Array, DType
from fusescope.ir.graph import SOURCES, Graph, Node, Origin
from fusescope.ir.liveness import needed, pruned
from fusescope.ir.naming import name_nodes
from fusescope.ir.resizing import resized, size_of
from fusescope.ir.sizes import Guards, are_equal, holds_sizes, is_dynamic, recording, symbols_in
from fusescope.ir.sizes.polynomials import Symbol

LARGEST_FIXED = 64
"""An input with more elements is data, and a program is not specialised on it."""
LARGEST_KNOWN = 1 << 24
"""The most elements that are computed at import, on the way to a shape."""
LONGEST_LABEL = 36


class Lowering:
    """One walk over a model's ops, for one set of examples. `inputs` has a node for each."""

    def __init__(self, model: Model, examples: Mapping[str, Any], call: Call) -> None:
        if len(examples) < len(model.inputs):
            raise UnsupportedError(f"Two inputs of {model.file} share a name. Export it again.")
        self.model = model
        self.builder = Builder(readable(model.name) or "model")
        self.builder.origin = Origin("input")
        self.inputs = {
            each.name: self.builder.input(
                each.name, call.shape_of(each.name, examples[each.name].shape), each.dtype
            )
            for each in model.inputs
        }
        self.notes: list[str] = []
        self.warnings: list[str] = []  # for whoever runs the program
        self.fixed: dict[str, Array] = {}
        self._examples = examples
        self._sizes = call.sizes or {}
        self._known: dict[str, Array] = {}
        self._pinned: dict[str, int] = {}  # the sizes of the inputs that are specialised on
        self._follows_sizes: dict[str, bool | None] = {}  # None if `folded` cannot follow it
        self._elements: dict[tuple[str, DType], Node] = {}
        self._independent: set[str] = set()
        self._labels: dict[str, str] = {}
        self._calls = 0

    @contextmanager
    def at(self, position: int) -> Iterator[None]:
        """Lowers `model.ops[position]`: new nodes have it as their origin, and errors name it."""
        self._calls += 1
        op = self.model.ops[position]
        self.builder.origin = Origin(op.kind, self.model.file, position + 1, self._calls, op.module)
        try:
            yield
        except SizeNeededError as error:
            need = str(error).partition(". ")[0].rstrip(".")
            raise SizeNeededError(
                f"{self.model.place(position)}: {need}. {self._without(need)}"
            ) from None
        except FusescopeError as error:
            raise type(error)(f"{self.model.place(position)}: {error}") from error.__cause__
        except MemoryError:
            raise LimitError(
                f"{self.model.place(position)}: Its sizes need more memory than is free. Check the "
                "examples, or export the model again."
            ) from None
        except MISFITS as error:
            raise ShapeError(
                f"{self.model.place(position)}: Its operands and attributes do not fit the op "
                f"({type(error).__name__}: {error}). Check the examples, or export the model again."
            ) from error

    def place(self) -> str:
        """Of the op that is being lowered, for a guard."""
        return f"{self.builder.origin.op} at {self.builder.origin}"

    def _without(self, need: str) -> str:
        """How to compile without the sizes that a message has in backticks."""
        names = re.findall(r"\w+", " ".join(need.split("`")[1::2]))
        others: dict[str, dict[int, str]] = {}
        for array, sizes in self._sizes.items():
            for axis, size in sizes.items():
                if is_dynamic(size) and str(size) not in names:
                    others.setdefault(array, {})[axis] = str(size)
        if not others:
            return "Compile it without dynamic=."
        return f"Keep that size fixed and name the others, as in dynamic={others}."

    def label(self, node: Node, name: str) -> None:
        """Calls a node after the model's name for it. The first name given stays."""
        if stem := readable(name):
            self._labels.setdefault(node.name, stem)

    def value(self, node: Node) -> Array:
        """The value now, for a shape or an axis. Inputs that it needs are specialised on.

        If it follows from run-time sizes, it is an array of objects: see `formulas`.
        """
        for name in needed(self.builder.nodes, [node.name], self._known):
            self._known[name] = self._evaluate(self.builder.nodes[name])
        return self._known[node.name]

    def numbers(self, values: Sequence[Any], dtype: DType) -> Node:
        """A vector, some of whose elements may be run-time sizes."""
        if not is_dynamic(*values):
            return self.builder.constant(values, dtype)
        return self._node_of(formulas.array_of(values, (len(values),), dtype), dtype)

    def folded(self, node: Node) -> Node:
        """A small result of arithmetic on run-time sizes, as `size` nodes and constants, so that
        the host computes it. Any other node, or one that would cost a guard, stays as it is."""
        if not self._sizes or node.op in SOURCES:
            return node
        for name in needed(self.builder.nodes, [node.name], self._follows_sizes):
            self._follows_sizes[name] = self._follow(self.builder.nodes[name])
        if not self._follows_sizes[node.name]:
            return node
        return self._node_of(self.value(node), node.dtype)

    def _follow(self, node: Node) -> bool | None:
        """Whether it follows from sizes, or only from constants."""
        kinds = [self._follows_sizes[name] for name in node.inputs]
        if None in kinds or node.op in ("input", "call") or is_dynamic(*node.shape):
            return None
        if node.op != "size" and not any(kinds):
            return None if holds_sizes(dict(node.attrs)) else False
        operands = [self.builder.nodes[name] for name in node.inputs]
        if any(each.size > LARGEST_FIXED for each in (node, *operands)):
            return None
        try:
            with recording(Guards(True)) as guards:
                value = self._computed(node)
        except (FusescopeError, *MISFITS):
            return None
        if guards.found:
            return None
        self._known[node.name] = value
        return True

    def _node_of(self, value: Array, dtype: DType) -> Node:
        builder = self.builder
        if value.dtype != object:
            return builder.constant(value)
        if not value.shape:
            node = builder.constant(value.item(), dtype)
        else:
            elements = [self._element(number, dtype) for number in value.flat]
            node = builder.reshape(builder.concat(elements, 0), value.shape)
        self._known[node.name], self._follows_sizes[node.name] = value, True
        return node

    def _element(self, number: Any, dtype: DType) -> Node:
        """They are shared, as a model may take thousands of shapes of the same few sizes."""
        if (key := (repr(number), dtype)) not in self._elements:
            self._elements[key] = self.builder.reshape(self.builder.constant(number, dtype), [1])
        return self._elements[key]

    def depends_on_inputs(self, node: Node) -> bool:
        """Whether it needs their values, and not only their shapes."""
        names = set(needed(self.builder.nodes, [node.name], self._independent))
        if names.isdisjoint(self.inputs):
            self._independent |= names
        return node.name not in self._independent

    def _evaluate(self, node: Node) -> Any:
        if node.op == "input":
            return self._fix(node)
        if node.op == "call":
            raise UnsupportedError("A shape depends on a kernel's result. Shapes must be static.")
        if self._pinned:
            (node,) = resized(Graph("", (node,), ()), self._pin).nodes
        if node.op != "size":
            for size in symbols_in((node.shape, dict(node.attrs))):
                raise SizeNeededError(
                    f"A shape or a setting is computed from an array that is laid out by "
                    f"`{size.name}`, which is given only at run time."
                )
        if node.size > LARGEST_KNOWN and node.op != "constant":
            raise LimitError(
                f"A shape is computed from {node.size:,} values, and the limit is "
                f"{LARGEST_KNOWN:,}. Export the model with static shapes."
            )
        return self._computed(node)

    def _computed(self, node: Node) -> Array:
        operands = [self.builder.nodes[name] for name in node.inputs]
        return formulas.evaluated(node, [*map(self.value, operands)], [x.dtype for x in operands])

    def _pin(self, symbol: Symbol) -> int:
        return self._pinned.get(symbol.name, size_of(symbol))

    def _fix(self, node: Node) -> Array:
        example = self._examples[node.name]
        count = math.prod(example.shape)
        if count > LARGEST_FIXED:
            raise UnsupportedError(
                f"A shape or a setting depends on the values of the input {node.name}, which has "
                f"more than {LARGEST_FIXED} of them. Export the model with static shapes."
            )
        if isinstance(example, Spec) and count:
            raise OptionError(
                f"A shape or a setting depends on the value of the input {node.name}. "
                + advice(
                    "Pass an array for it as an example.",
                    f"Give its values, as in --input '{node.name}=[3,4]'.",
                )
            )
        if not are_equal(node.shape, tuple(example.shape)):  # the comparison is the guard
            raise ShapeError(f"The input {node.name} is specialised on, and so are its sizes.")
        self._pinned |= {symbol.name: symbol.example for symbol in symbols_in(node.shape)}
        self.fixed[node.name] = copied(example).astype(node.dtype)
        return self.fixed[node.name]

    def finish(self, outputs: Sequence[Node]) -> Graph:
        """Specialised inputs become constants, and what only computed shapes is left out."""
        graph = self.builder.finish(outputs)
        nodes = tuple(
            replace(node, op="constant", attrs={"value": self.fixed[node.name]})
            if node.name in self.fixed
            else node
            for node in graph.nodes
        )
        return name_nodes(pruned(replace(graph, nodes=nodes)), self._labels)


def readable(name: str) -> str:
    """The end of a model's name for something, as an identifier. Empty if it is only a number."""
    words = re.findall("[a-z0-9]+", name.lower())[-LONGEST_LABEL:]
    while len(words) > 1 and len("_".join(words)) > LONGEST_LABEL:
        del words[0]
    return "_".join(words)[-LONGEST_LABEL:].lstrip("0123456789_")
