"""Index maps: which elements of its operands an op reads to make one element of its result.

Fusion and code generation know ops only through these maps, which is why a view costs nothing
and why equivalent spellings of a program fuse alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fusescope.ir.dtypes import Shape
from fusescope.ir.index import (
    ZERO,
    Condition,
    Expr,
    Guard,
    Integer,
    Variable,
    atoms,
    both,
    constant,
    flatten,
    of_atom,
    total,
    unflatten,
    variable,
    within,
)
from fusescope.ir.sizes import at_most, is_dynamic, may_exceed

if TYPE_CHECKING:
    from fusescope.ir.graph import Graph, Node

ROW, COLUMN, BATCH, INNER = "row", "col", "batch", "k"
"""The variables of a kernel's domain. A reduction runs along COLUMN, a matmul along INNER."""
FEATURE = "feature"
"""In attention INNER counts the keys, so the matmul that makes the scores runs along this."""

MAX_INDEX_COMPLEXITY = 2000
"""In characters of an index's key: roughly forty divisions. No view is followed past this."""

Index = tuple[Expr, ...]


class Point(NamedTuple):
    """One element of a node. Where the guard fails, the index is meaningless and unused."""

    index: Index  # type: ignore[assignment]  # hides tuple.index, which nothing needs
    guard: Guard = ()
    in_memory: bool = False  # the reader can only load it, not compute it

    @property
    def expressions(self) -> list[Expr]:
        return [*self.index, *(condition.expr for condition in self.guard)]

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(expr.variables for expr in self.expressions))

    @property
    def complexity(self) -> int:
        return sum(len(expr.key) for expr in self.expressions)


class Strided(NamedTuple):
    """A view of a buffer, in elements. An axis of size 1 has a stride of 0."""

    shape: Shape
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def whole(cls, shape: Shape) -> Strided:
        strides = (math.prod(shape[k + 1 :]) * may_exceed(size, 1) for k, size in enumerate(shape))
        return cls(shape, 0, tuple(strides))

    def offset_of(self, index: Index) -> Expr:
        return total(zip(index, self.strides, strict=True)) + self.offset


def indexed_place(node: Node, shape: Shape) -> Strided:
    """What a gather's or a scatter's indices count in. `shape` is that of its first operand."""
    place: Strided = node.attrs.get("place") or Strided.whole(shape)
    return place


class Lookup(Integer):
    """A position that a gather or scatter (`user`) reads from the index array `source`.

    At run time it is -1 for an index out of range, so whatever uses it is guarded by `valid`.
    """

    __slots__ = ("extent", "point", "source", "user")

    def __init__(self, user: str, source: str, point: Point, extent: int) -> None:
        self.user, self.source, self.point, self.extent = user, source, point, extent
        self.key = f"{user!r}:{source!r}{point.index}{point.guard}<{constant(extent)}>"
        self.low, self.high, self.multiple = 0, extent - 1, 1
        self.variables = point.variables

    @property
    def valid(self) -> Guard:
        return (Condition(of_atom(self), 0, None),)


def lookups_in(expressions: Sequence[Expr]) -> list[Lookup]:
    found = (atom for expr in expressions for atom in atoms(expr) if isinstance(atom, Lookup))
    return list(dict.fromkeys(found))


def operand_points(graph: Graph, node: Node, point: Point) -> Sequence[Point | None]:
    """A point for each operand; None for one that is not read. `point` is in `visited_shape`."""
    return node.record.index_map(node, graph.operands(node), point)


def view_point(view: Node, operand: Node, point: Point) -> Point:
    (found,) = view.record.index_map(view, [operand], point)
    assert found is not None
    return found


def visited_shape(node: Node, operands: Sequence[Node]) -> Shape:
    """The shape whose positions the op's threads visit."""
    visits = node.record.visits
    return node.shape if visits is None else operands[visits].shape


def reduced_length(graph: Graph, node: Node) -> int:
    """How many elements a reduction or a scan runs along."""
    axes = (node.attrs["axis"],) if node.record.kind == "scan" else node.attrs["axes"]
    return math.prod(graph[node.inputs[0]].shape[axis] for axis in axes)


def along_rows(graph: Graph, node: Node) -> Point:
    """The natural point of a reduction or scan: ROW counts its rows, and COLUMN runs along one."""
    if node.record.kind == "reduction":
        return Point(unflatten(variable(ROW, node.size), node.shape))
    axis, length = node.attrs["axis"], reduced_length(graph, node)
    others = unflatten(
        variable(ROW, node.size // length), node.shape[:axis] + node.shape[axis + 1 :]
    )
    return Point((*others[:axis], variable(COLUMN, length), *others[axis:]))


def _aligned(point: Point, shape: Shape, operand: Node) -> Point:
    """NumPy's broadcasting."""
    if operand.shape == shape:
        return point
    trailing = point.index[len(shape) - len(operand.shape) :]
    index = tuple(ZERO if n == 1 else i for i, n in zip(trailing, operand.shape, strict=True))
    # Where the smaller operand's index is always valid, it can be computed outside the guard.
    safe = all(
        at_most(0, i.low) and at_most(i.high + 1, n) and (not is_dynamic(n) or _is_of(i, n))
        for i, n in zip(index, operand.shape, strict=True)
    )
    return Point(index, () if safe and not lookups_in(index) else point.guard, point.in_memory)


def _is_of(index: Expr, size: int) -> bool:
    """Whether the axis has an element. A digit's range only takes that for granted."""
    return at_most(1, size) or isinstance(index.atom, Variable)


def broadcast(node: Node, operands: list[Node], point: Point) -> list[Point]:
    return [_aligned(point, node.shape, operand) for operand in operands]


def _matching_runs(first: Shape, second: Shape) -> Iterator[tuple[slice, slice]]:
    """Pairs the shortest runs of axes that hold the same number of elements."""
    i = j = 0
    for end in range(1, len(first) + 1):
        size = math.prod(first[i:end])
        ends = [k for k in range(j, len(second) + 1) if math.prod(second[j:k]) == size]
        if ends:
            yield slice(i, end), slice(j, ends[0])
            i, j = end, ends[0]
    yield slice(i, None), slice(j, None)


def reshape(node: Node, operands: list[Node], point: Point) -> list[Point]:
    index: list[Expr] = []
    for ours, theirs in _matching_runs(node.shape, operands[0].shape):
        index += unflatten(flatten(point.index[ours], node.shape[ours]), operands[0].shape[theirs])
    return [point._replace(index=tuple(index))]


def transpose(node: Node, operands: list[Node], point: Point) -> list[Point]:
    axes = node.attrs["axes"]
    return [point._replace(index=tuple(point.index[axes.index(a)] for a in range(len(axes))))]


def sliced(node: Node, operands: list[Node], point: Point) -> list[Point]:
    elements = zip(point.index, node.attrs["starts"], node.attrs["steps"], strict=True)
    return [point._replace(index=tuple(i * step + start for i, start, step in elements))]


def window(node: Node, operands: list[Node], point: Point) -> list[Point]:
    rank, attrs = len(operands[0].shape), node.attrs
    index = list(point.index[:rank])
    for axis, step, dilation, element in zip(
        attrs["axes"], attrs["steps"], attrs["dilations"], point.index[rank:], strict=True
    ):
        index[axis] = index[axis] * step + element * dilation
    return [point._replace(index=tuple(index))]


def _inside(index: Index, shape: Shape, part: Shape, starts: Shape, steps: Shape) -> Point | None:
    """The element of a part that is laid into `shape` at `starts`, guarded by its being there."""
    guard: Guard | None = ()
    inner = []
    for i, whole, size, start, step in zip(index, shape, part, starts, steps, strict=True):
        low, high = (start, start + step * (size - 1))[:: 1 if step > 0 else -1]
        guard = both(guard, within(i, low or None, high if may_exceed(whole - 1, high) else None))
        distance = (i - start) * (1 if step > 0 else -1)
        guard = both(guard, within(distance % abs(step), 0, 0))
        inner.append(distance // abs(step) if may_exceed(size, 1) else ZERO)
    return None if guard is None else Point(tuple(inner), guard)


def branches(node: Node, operands: list[Node], point: Point) -> list[tuple[int, Point]]:
    """The operands that a concat, pad or update chooses between: the first whose guard holds.

    These guards leave out the point's own. The last branch is taken when no other is.
    """
    ones = (1,) * len(node.shape)
    found: list[Point | None]
    if node.op == "concat":
        found, starts = [], [0] * len(node.shape)
        for part in operands:
            found.append(_inside(point.index, node.shape, part.shape, tuple(starts), ones))
            starts[node.attrs["axis"]] += part.shape[node.attrs["axis"]]
        order = list(enumerate(found))
    elif node.op == "pad":
        inner = _inside(point.index, node.shape, operands[0].shape, node.attrs["before"], ones)
        order = [(0, inner), (1, Point(()))]
    else:
        region = operands[1].shape, node.attrs["starts"], node.attrs["steps"]
        order = [(1, _inside(point.index, node.shape, *region)), (0, Point(point.index))]
    live = []
    for position, branch in order:
        if branch is not None and both(point.guard, branch.guard) is not None:
            live.append((position, branch))
            if not branch.guard:
                break
    return live


def selection(node: Node, operands: list[Node], point: Point) -> list[Point | None]:
    points: list[Point | None] = [None] * len(operands)
    for position, branch in branches(node, operands, point):
        guard = both(point.guard, branch.guard) or ()
        points[position] = Point(branch.index, guard, point.in_memory)
    return points


def reduce(node: Node, operands: list[Node], point: Point) -> list[Point]:
    shape, axes = operands[0].shape, node.attrs["axes"]
    sizes = tuple(shape[axis] for axis in axes)
    running = dict(
        zip(axes, unflatten(variable(COLUMN, math.prod(sizes)), sizes), strict=True),
    )
    kept = (
        i for axis, i in enumerate(point.index) if not (node.attrs["keepdims"] and axis in axes)
    )
    return [Point(tuple(running.get(axis) or next(kept) for axis in range(len(shape))))]


def sort(node: Node, operands: list[Node], point: Point) -> list[Point]:
    """Any rank needs the whole row, along which INNER runs."""
    index, axis = list(point.index), node.attrs["axis"]
    index[axis] = variable(INNER, operands[0].shape[axis])
    return [Point(tuple(index))] * len(operands)


def indexed_point(node: Node, operands: list[Node], point: Point) -> Point:
    """The element of its first operand that a gather reads or a scatter changes."""
    shape = visited_shape(node, operands)
    sources, guard, index = iter(operands[node.record.first_index :]), point.guard, []
    extents = indexed_place(node, operands[0].shape).shape
    for extent, followed in zip(extents, node.attrs["follows"], strict=True):
        if followed is None:
            source = next(sources)
            lookup = Lookup(node.name, source.name, _aligned(point, shape, source), extent)
            guard += lookup.valid
            index.append(of_atom(lookup))
        else:
            index.append(point.index[followed])
    return Point(tuple(index), guard)


def gather(node: Node, operands: list[Node], point: Point) -> list[Point]:
    return [indexed_point(node, operands, point), *broadcast(node, operands[1:], point)]


def scatter(node: Node, operands: list[Node], point: Point) -> list[Point]:
    (base,) = whole(node, operands[:1], point)
    return [base, *(_aligned(point, operands[1].shape, operand) for operand in operands[1:])]


def whole(node: Node, operands: list[Node], point: Point) -> list[Point]:
    """Operands that must simply be in memory. Which elements are read is not known."""
    return [Point((ZERO,) * len(operand.shape), in_memory=True) for operand in operands]


def matmul(node: Node, operands: list[Node], point: Point) -> list[Point]:
    a, b = operands
    *batch, row, column = point.index
    is_scores = INNER in point.variables  # a query is then loaded once, so it may be computed
    k = variable(FEATURE if is_scores else INNER, a.shape[-1])
    padding = point.guard if is_scores else ()
    return [
        _aligned(Point((*batch, row, k), (), not is_scores), node.shape[:-2] + a.shape[-2:], a),
        _aligned(Point((*batch, k, column), padding, True), node.shape[:-2] + b.shape[-2:], b),
    ]


def softmax_matmul(node: Node, operands: list[Node], point: Point) -> list[Point]:
    """Each score is needed once, so it may be computed on the spot."""
    scores, values = matmul(node, operands, point)
    return [scores._replace(in_memory=False), values]
