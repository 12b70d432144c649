"""A group as the scalar program that one position of its domain runs.

Views have dissolved into offsets by now. What is left are loads, arithmetic and stores, still
in terms of the domain's variables: the schedule decides which thread gets which position.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from fusescope.fusion.group import Domain, Group
from fusescope.ir.access import (
    COLUMN,
    FEATURE,
    INNER,
    Lookup,
    Point,
    branches,
    indexed_place,
    indexed_point,
    lookups_in,
    operand_points,
    visited_shape,
)
from fusescope.ir.dtypes import FLOAT32, is_half
from fusescope.ir.graph import MATMULS, REDUCTIONS, SCANS, SELECTIONS, SORTS, VIEWS, Graph, Node
from fusescope.ir.index import ZERO, Expr, Guard, both, constant, flatten, unflatten
from fusescope.ir.liveness import reachable
from fusescope.ir.sizes import Size, smaller, typical

Kind = Literal[
    "load",
    "literal",
    "iota",
    "real",
    "op",
    "select",
    "lookup",
    "reduce",
    "scan",
    "sort",
    "matmul",
    "scores",
]
"""`scores` is the matmul inside attention. A run-time size is an `iota`, unless it is a `real`."""


@dataclass(eq=False)
class Value:
    """One register's worth: an element of `node`, or for a lookup a checked index of it."""

    kind: Kind
    node: Node
    operands: tuple["Value", ...] = field(default=(), repr=False)
    offset: Expr = ZERO  # of a load; the value of an iota; the rank of a sort
    guard: Guard = ()  # of a load or a lookup
    choices: tuple[Guard, ...] = ()  # of a select: when each operand but the last is taken
    extent: int = 0  # of a lookup
    maximum: "Value | None" = field(default=None, repr=False)  # of an online sum of exponentials
    needs: tuple["Value", ...] = field(default=(), repr=False)  # operands, then lookups
    variables: frozenset[str] = frozenset()
    depth: int = 0  # how many reductions, one after another, come before it
    rank: tuple[int, int] = (0, 0)  # sorts values into an order in which they can be computed


@dataclass(frozen=True, eq=False)
class Store:
    node: Node
    value: Value
    offset: Expr
    guard: Guard = ()
    lookups: tuple[Value, ...] = ()
    only_if: tuple[Value, ...] = ()  # at most one flag
    chunk: int = 0  # it stores the sum of the value over each chunk of this many rows

    @property
    def combines(self) -> bool:
        """Whether several threads may each add their part to one element."""
        return bool(self.node.attrs.get("combine", "set") != "set")

    @property
    def roots(self) -> tuple[Value, ...]:
        return self.value, *self.only_if


class Access(NamedTuple):
    """A load or a store, and about how many distinct bytes it touches."""

    node: Node
    offset: Expr
    guard: Guard
    nbytes: int


@dataclass(frozen=True, eq=False)
class Dataflow:
    graph: Graph
    domain: Domain
    nodes: list[Node]  # the group's members, in the graph's order
    values: list[Value]
    stores: list[Store]
    lookups: dict[Lookup, Value]

    @cached_property
    def used(self) -> set[Value]:
        """The values that another value or a store reads."""
        used = {need for value in self.values for need in value.needs}
        return used.union(*((*store.roots, *store.lookups) for store in self.stores))

    def of_kind(self, kind: Kind) -> list[Value]:
        return [value for value in self.values if value.kind == kind]

    def footprint(self, node: Node, offset: Expr) -> int:
        distinct = 1
        for atom, _ in offset.terms:
            distinct *= atom.high - atom.low + 1
        if offset.variables.isdisjoint((INNER, FEATURE)):
            distinct = smaller(distinct, self.domain.evaluations(offset.variables))
        return smaller(distinct, node.size) * node.dtype.itemsize

    @cached_property
    def accesses(self) -> list[Access]:
        return [
            Access(
                each.node, each.offset, each.guard, typical(self.footprint(each.node, each.offset))
            )
            for each in [*self.of_kind("load"), *self.stores]
            if isinstance(each, (Value, Store))
        ]


def needed(roots: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """What must be computed to get `roots` from `known`, in order."""
    return sorted(reachable(roots, lambda value: value.needs, known), key=lambda value: value.rank)


def dataflow(group: Group) -> Dataflow:
    graph, lowering = group.graph, _Lowering(group)
    nodes = group.nodes
    stores = [lowering.store(node) for node in nodes if node.name in group.stores]
    roots = [*(root for store in stores for root in store.roots), *lowering.lookups.values()]
    return Dataflow(graph, group.domain, nodes, needed(roots), stores, lowering.lookups)


_Key = tuple[str, Point]


class _Lowering:
    """Makes a Value for each (node, point) on demand, with a stack in place of recursion."""

    def __init__(self, group: Group) -> None:
        self.group, self.graph = group, group.graph
        self.values: dict[_Key, Value] = {}
        self.lookups: dict[Lookup, Value] = {}
        self.count = 0

    def store(self, node: Node) -> Store:
        offset, operands = self.group.stores[node.name], self.graph.operands(node)
        if term := self.group.column_sums.get(node.name):
            chunk = operands[0].size // node.size
            return Store(node, self._value((node.inputs[0], term)), offset, chunk=chunk)
        point = Point(unflatten(offset, visited_shape(node, operands)))
        if not node.updates:
            return Store(node, self._value((node.name, point)), offset)
        value, *more = [self._value(x) for x in self._operands(node, point)[node.record.visits :]]
        flags = tuple(x for x in more[: node.op == "assign"] if x.kind != "literal")
        target = indexed_point(node, operands, point)
        lookups = tuple(map(self._lookup, lookups_in(target.expressions)))
        offset = indexed_place(node, node.shape).offset_of(target.index)
        return Store(node, value, offset, target.guard, lookups, flags)

    def _operands(self, node: Node, point: Point) -> list[_Key]:
        if node.name not in self.group.members:
            return []
        points = zip(node.inputs, operand_points(self.graph, node, point), strict=True)
        return [(name, point) for name, point in points if point is not None]

    def _value(self, root: _Key) -> Value:
        stack: list[tuple[_Key, list[_Key] | None]] = [(root, None)]
        while stack:
            key, operands = stack.pop()
            node, point = self.graph[key[0]], key[1]
            if key in self.values:
                continue
            if operands is None:
                operands = self._operands(node, point)
                stack.append((key, operands))
                # A gather's indices come last among its operands, and must be made first.
                order = operands if node.record.first_index else operands[::-1]
                stack += [(operand, None) for operand in order]
            else:
                self.values[key] = self._lower(node, point, [self.values[k] for k in operands])
        return self.values[root]

    def _lookup(self, lookup: Lookup) -> Value:
        if lookup not in self.lookups:
            index = self.values[lookup.source, lookup.point]
            user, guard = self.graph[lookup.user], lookup.point.guard
            value = Value("lookup", user, (index,), guard=guard, extent=lookup.extent)
            self.lookups[lookup] = self._finish(value, self.graph[lookup.source])
        return self.lookups[lookup]

    def _lower(self, node: Node, point: Point, operands: list[Value]) -> Value:
        if node.is_literal:
            return self._finish(Value("literal", node))
        if node.name not in self.group.members:
            offset = flatten(point.index, node.shape)
            return self._finish(Value("load", node, offset=offset, guard=point.guard))
        if node.op == "iota":
            return self._finish(Value("iota", node, offset=point.index[0]))
        if node.op == "size" and type(formula := node.attrs["formula"]) is Size:
            return self._finish(Value("iota", node, offset=constant(formula)))
        if node.op == "size":
            return self._finish(Value("real", node))
        if node.record.first_index:  # its indices are checked even if no load depends on them
            for lookup in lookups_in(indexed_point(node, self.graph.operands(node), point).index):
                self._lookup(lookup)
        if emits_nothing(self.graph, node):
            return operands[0]
        if node.op in SELECTIONS:
            return self._select(node, point, operands)
        if node.op in SORTS:
            rank = point.index[node.attrs["axis"]] + node.attrs["first"]
            return self._finish(Value("sort", node, (*operands,), rank))
        kind: Kind = "reduce" if node.op in REDUCTIONS else "scan" if node.op in SCANS else "op"
        if node.op in MATMULS:
            kind = "scores" if INNER in point.variables else "matmul"
        return self._finish(Value(kind, node, (*operands,)))

    def _select(self, node: Node, point: Point, operands: list[Value]) -> Value:
        live = branches(node, self.graph.operands(node), point)
        if not live:  # the point's own guard never holds, so the value is never used
            return self._finish(Value("select", node))
        by_position = dict(zip(sorted(position for position, _ in live), operands, strict=True))
        ordered = tuple(by_position[position] for position, _ in live)
        if len(ordered) == 1 or _pads_itself(ordered, live[0][1].guard):
            return ordered[0]
        choices = tuple(branch.guard for _, branch in live[:-1])
        return self._finish(Value("select", node, ordered, choices=choices))

    def _finish(self, value: Value, ranked_as: Node | None = None) -> Value:
        guards = (value.guard, *value.choices)
        expressions = [value.offset, *(condition.expr for guard in guards for condition in guard)]
        value.needs = (*value.operands, *map(self._lookup, lookups_in(expressions)))
        value.variables = frozenset().union(
            *(expr.variables for expr in expressions), *(need.variables for need in value.needs)
        )
        value.depth = max((need.depth for need in value.needs), default=0)
        if value.kind == "reduce":
            value.variables -= {COLUMN}
            value.depth += 1
        elif value.kind == "scan":
            value.variables |= {COLUMN}
        elif value.kind in ("matmul", "sort"):
            value.variables -= {INNER}
        elif value.kind == "scores":
            value.variables = value.variables - {FEATURE} | {INNER}
        self.count += 1
        position = self.graph.position[(ranked_as or value.node).name]
        value.rank = (max([position, *(need.rank[0] for need in value.needs)]), self.count)
        return value


def _pads_itself(choices: tuple[Value, ...], guard: Guard) -> bool:
    """A load gives zero where its guard fails, so choosing between it and zero changes nothing."""
    load, other, *more = choices
    zero = other.kind == "literal" and not any(other.node.attrs["value"].tobytes())
    return zero and not more and load.kind == "load" and both(load.guard, guard) == load.guard


def emits_nothing(graph: Graph, node: Node) -> bool:
    """Whether the node's value is already in its first operand's register."""
    widens = node.op == "cast" and node.dtype == FLOAT32 and is_half(graph[node.inputs[0]].dtype)
    return widens or node.op in VIEWS or node.op in ("copy", "stash", "gather")
