"""Nodes and graphs. Nodes name their inputs, so nothing recurses on a graph's depth."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from fusescope.ir.dtypes import DType, Shape, describe
from fusescope.ir.ops import ELEMENTWISE, Elementwise
from fusescope.ir.sizes import SizeGuard, is_dynamic
from fusescope.ir.structural import ANY_ELEMENTWISE, STRUCTURAL, Structural, ops_of

MAX_OPS = 50_000
MAX_RANK = 16

SOURCES, VIEWS, SELECTIONS = ops_of("source"), ops_of("view"), ops_of("selection")
SORTS = ops_of("sort")
REDUCTIONS, SCANS, CALLS = ops_of("reduction"), ops_of("scan"), ops_of("call")
MATMULS = ops_of("matmul")
ARG_REDUCTIONS = frozenset({"argmax", "argmin"})


class Line(NamedTuple):
    """A line as it ran. The lines of one call of a function, or one trip of a loop, share `run`."""

    file: str
    number: int
    run: int


@dataclass(frozen=True)
class Origin:
    """The op that the user wrote. Every node that it was lowered to shares one `call` number.

    `stack` holds a traced op's own line, and then the lines that called it. `module` is the path
    of the module that ran it, such as `layers.0.attention`.
    """

    op: str = ""
    file: str | None = None
    line: int | None = None
    call: int = 0
    module: str = ""
    stack: tuple[Line, ...] = field(default=(), repr=False, compare=False, kw_only=True)

    def __str__(self) -> str:
        if self.file is None:
            return self.op
        name = PurePath(self.file).name
        return name if self.line is None else f"{name}:{self.line}"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """One value, and the op that computes it from the nodes that `inputs` names."""

    name: str
    op: str
    inputs: tuple[str, ...]
    shape: Shape
    dtype: DType
    attrs: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin = Origin()

    @property
    def record(self) -> Structural:
        return STRUCTURAL.get(self.op, ANY_ELEMENTWISE)

    @property
    def row(self) -> Elementwise:
        """Of an elementwise op. A registered one carries its own, as it may be registered anew."""
        return self.attrs.get("row") or ELEMENTWISE[self.op]

    @property
    def is_elementwise(self) -> bool:
        return self.op not in STRUCTURAL

    @property
    def updates(self) -> str | None:
        """The operand whose memory it changes in place, and takes over."""
        position = self.record.updates
        return None if position is None else self.inputs[position]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_literal(self) -> bool:
        """A constant of one element, which is written into the source and needs no buffer."""
        return self.op == "constant" and self.size == 1

    @property
    def computes(self) -> bool:
        return self.op not in SOURCES and self.op not in VIEWS

    def __repr__(self) -> str:
        operands = str(self.attrs["value"].flat[0]) if self.is_literal else ", ".join(self.inputs)
        attrs = "".join(
            f", {key}={value}" for key, value in self.attrs.items() if key not in ("value", "row")
        )
        return f"{self.name}: {describe(self.shape, self.dtype)} = {self.op}({operands}{attrs})"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes in an order in which they can be computed.

    Outputs are distinct nodes, and none is an input or a constant: each gets a buffer of its own.
    `merged` names, for a node that a pass removed, the node that has the same value or that
    now does its work.
    `overwrites` names, for an output that is an argument's new value, that input.
    Shapes and attributes may hold run-time sizes, and it is right for those that pass `guards`.
    """

    name: str
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    cuts: frozenset[str] = frozenset()
    merged: Mapping[str, str] = field(default_factory=dict)
    overwrites: Mapping[str, str] = field(default_factory=dict)
    guards: tuple[SizeGuard, ...] = ()

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def position(self) -> dict[str, int]:
        return {node.name: position for position, node in enumerate(self.nodes)}

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes if node.op == "input")

    @cached_property
    def is_dynamic(self) -> bool:
        return any(node.op == "size" or is_dynamic(*node.shape) for node in self.nodes)

    @cached_property
    def named_axes(self) -> dict[str, str]:
        """For each run-time size, where a call gives it."""
        found: dict[str, str] = {}
        for node in map(self.__getitem__, self.inputs):
            for axis, size in enumerate(node.shape):
                if is_dynamic(size):
                    found.setdefault(str(size), f"axis {axis} of {node.name}")
        return found

    def __getitem__(self, name: str) -> Node:
        return self.by_name[name]

    def operands(self, node: Node) -> list[Node]:
        return [self.by_name[name] for name in node.inputs]

    def updated_by_call(self, node: Node) -> tuple[int, Node] | None:
        """If the node is the new value of a call's operand: its position, and that operand."""
        if node.op == "result":
            call = self[node.inputs[0]]
            for position, result in call.attrs["kernel"].updates.items():
                if result == node.attrs["position"]:
                    return position, self[call.inputs[position]]
        return None

    def __repr__(self) -> str:
        lines = [f"graph {self.name}", *map(repr, self.nodes), f"return {', '.join(self.outputs)}"]
        return "\n  ".join(lines)
