"""A group: the ops of one future kernel, and the elements of each that its threads need."""

import heapq
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal, cast

from fusescope.ir.access import (
    BATCH,
    COLUMN,
    FEATURE,
    INNER,
    ROW,
    Point,
    operand_points,
    visited_shape,
)
from fusescope.ir.graph import REDUCTIONS, SCANS, SORTS, Graph, Node
from fusescope.ir.index import Expr, flatten, substitute, unflatten, variable
from fusescope.ir.layout import visits_each_once
from fusescope.ir.sizes import typical

Kind = Literal["elementwise", "reduction", "scan", "sort", "scatter", "matmul", "call"]
Demands = dict[str, dict[Point, None]]


@dataclass(frozen=True)
class Domain:
    """The positions that a kernel visits. An elementwise kernel has only rows, of one element."""

    kind: Kind
    rows: int
    columns: int = 1
    batches: int = 1
    keys: int = 0  # a sort's operand and attention's scores are computed along this many
    sorts: Hashable = None  # what is sorted and how: a kernel has room for only one order

    @property
    def is_attention(self) -> bool:
        return self.kind == "matmul" and self.keys != 0

    @property
    def in_place(self) -> bool:
        """Whether the kernel updates a buffer that an earlier one filled."""
        return self.kind == "scatter"

    @property
    def row(self) -> Expr:
        return variable(ROW, self.rows)

    @property
    def column(self) -> Expr:
        return variable(COLUMN, self.columns)

    @property
    def batch(self) -> Expr:
        return variable(BATCH, self.batches)

    @property
    def size(self) -> int:
        return self.batches * self.rows * self.columns

    def extents(self, variables: frozenset[str]) -> dict[str, int]:
        """What a value of these variables is computed over: each row, or each position."""
        if self.kind == "reduction" and COLUMN not in variables:
            return {ROW: self.rows}
        if self.keys and INNER in variables and COLUMN not in variables:
            return {BATCH: self.batches, ROW: self.rows, INNER: self.keys}
        return {BATCH: self.batches, ROW: self.rows, COLUMN: self.columns}

    def evaluations(self, variables: frozenset[str]) -> int:
        return math.prod(self.extents(variables).values())


def is_free(node: Node) -> bool:
    """A value that any kernel can make from nothing."""
    return node.is_literal or node.op in ("iota", "size")


@dataclass(eq=False)
class Group:
    """`stores` gives the offset at which each position of the domain writes each stored node.

    Everything else follows from that by index maps: `demands` holds the points at which each node
    is needed. A demanded node that is not one of `members` is loaded from memory.
    """

    graph: Graph = field(repr=False)
    domain: Domain
    stores: dict[str, Expr]
    members: set[str] = field(default_factory=set)
    demands: Demands = field(default_factory=dict)
    statements: int = 0
    parts: int = 0  # of its concatenations
    call: int | None = None  # the user's op that the first computing member came from
    # For each stored sum down the columns of a chunk of rows: the term that a position adds.
    column_sums: dict[str, Point] = field(default_factory=dict)

    @classmethod
    def storing(cls, graph: Graph, node: Node) -> "Group":
        """An elementwise group that needs each element of `node` once."""
        shape = visited_shape(node, graph.operands(node))
        domain = Domain("scatter" if node.updates else "elementwise", math.prod(shape))
        demands = {node.name: {Point(unflatten(domain.row, shape)): None}}
        return cls(graph, domain, {node.name: domain.row}, demands=demands)

    @property
    def nodes(self) -> list[Node]:
        """The members, in the graph's order."""
        return [
            self.graph[name] for name in sorted(self.members, key=self.graph.position.__getitem__)
        ]

    @property
    def is_provisional(self) -> bool:
        """Whether it only makes a copy that an update in place may turn out not to need."""
        return any("provisional" in self.graph[name].attrs for name in self.stores)

    @property
    def loads(self) -> list[str]:
        return [name for name in self.demands if name not in self.members]

    @property
    def buffers(self) -> int:
        return len(self.demands) - len(self.members) + len(self.stores)

    def assigns_beside(self, other: "Group") -> bool:
        """Whether it only assigns in place, and to arrays that the other does not read."""
        stored = [self.graph[name] for name in self.stores]
        return all(
            node.attrs.get("combine") == "set"
            and self.graph[node.inputs[0]].inputs[0] not in other.demands
            for node in stored
        )

    def evaluations(self, node: Node) -> int:
        if node.op in SORTS and self.domain.sorts:  # however many of its ranks a thread reads
            return self.domain.rows * node.shape[cast(int, node.attrs["axis"])]
        count = sum(self.domain.evaluations(point.variables) for point in self.demands[node.name])
        return node.size if self._is_padded(node, count) else count

    def _is_padded(self, node: Node, count: int) -> bool:
        """Whether these are the scores of attention whose last chunk of keys is short."""
        point, *others = self.demands[node.name]
        of_keys = point.guard and all(x.expr.variables <= {BATCH, INNER} for x in point.guard)
        return bool(self.domain.keys and of_keys and not others) and typical(count) < 2 * typical(
            node.size
        )

    def needs_once(self, node: Node) -> bool:
        count = sum(self.domain.evaluations(point.variables) for point in self.demands[node.name])
        return self.covering_offset(node) is not None or self._is_padded(node, count)

    def covering_offset(self, node: Node) -> Expr | None:
        """The offset of `node`, if this group needs each of its elements exactly once."""
        point, *others = self.demands[node.name]
        if others or point.guard or FEATURE in point.variables:
            return None
        offset = flatten(point.index, node.shape)
        covers = visits_each_once(offset, node.size, self.domain.extents(point.variables))
        return offset if covers else None

    def inline(self, node: Node) -> None:
        """Computes `node` here, so that its operands are needed in its place."""
        self.members.add(node.name)
        if node.computes:
            self.statements += len(self.demands[node.name])
            self.call = node.origin.call if self.call is None else self.call
        if node.op == "concat":
            self.parts += len(node.inputs)
        for point in self.demands[node.name]:
            points = operand_points(self.graph, node, point)
            for operand, needed in zip(self.graph.operands(node), points, strict=True):
                if needed is not None:
                    self.demands.setdefault(operand.name, {})[needed] = None
                    if is_free(operand):
                        self.members.add(operand.name)

    def moved(self, domain: Domain, binding: Mapping[str, Expr]) -> "Group | None":
        """The same work over another domain, which `binding` maps one to one onto this one.

        None if the index algebra cannot show that what is fused so far still holds there.
        """
        stores = {name: substitute(offset, binding) for name, offset in self.stores.items()}
        result = Group(self.graph, domain, stores)
        for name, offset in stores.items():
            point = Point(unflatten(offset, self.graph[name].shape))
            result.demands[name] = {point: None}
        position = self.graph.position
        pending = [-position[name] for name in self.members]
        heapq.heapify(pending)
        while pending:
            node = self.graph.nodes[-heapq.heappop(pending)]
            if node.name in result.demands:
                anchored = node.op in REDUCTIONS or node.op in SCANS
                if anchored and not stays_in_its_row(result, node):
                    return None
                result.inline(node)
        return result if result.demands.keys() <= self.demands.keys() else None

    def become(self, other: "Group") -> None:
        self.domain, self.stores, self.members = other.domain, other.stores, other.members
        self.demands, self.statements, self.parts = other.demands, other.statements, other.parts

    def absorb(self, other: "Group") -> None:
        """Takes on the work of another group over the same domain."""
        self.stores |= other.stores
        self.members |= other.members
        self.statements += other.statements
        self.parts += other.parts
        self.call = other.call if self.call is None else self.call
        for name, points in other.demands.items():
            self.demands.setdefault(name, {}).update(points)


def stays_in_its_row(group: Group, node: Node) -> bool:
    """Whether each row of the domain needs only whole rows of a reduction or a scan."""
    for point in group.demands[node.name]:
        index = list(point.index)
        if node.op in SCANS and index.pop(node.attrs["axis"]) != group.domain.column:
            return False
        if point.guard or any(COLUMN in part.variables for part in index):
            return False
    return True
