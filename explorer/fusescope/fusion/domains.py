"""Finds the domain over which a group can take in a reduction, a scan, a matmul or a sibling.

Each function proposes a change of variables that is one to one by construction. `Group.moved`
then derives every index again, so a proposal that does not fit is dropped, never trusted.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace

from fusescope.fusion.group import Domain, Group, stays_in_its_row
from fusescope.ir.access import COLUMN, INNER, ROW, along_rows, reduced_length
from fusescope.ir.graph import SCANS, Node
from fusescope.ir.index import Expr, flatten, total, unflatten
from fusescope.ir.layout import Run, runs_of, visits_each_once
from fusescope.ir.sizes import at_most, divides, grown, may_exceed, typical

MOST_READS = 4
"""Of each sorted element, on average. More would leave too much to the block that sorts."""


def _offsets(group: Group, node: Node) -> list[Expr]:
    return [flatten(point.index, node.shape) for point in group.demands[node.name]]


def _inverse(offset: Expr, value: Expr) -> Expr:
    """The row at which `offset`, which visits each element once, equals `value`."""
    runs = (runs_of(offset) or [])[::-1]
    digits = unflatten(value, tuple(run.extent for run in runs))
    return total(
        (digit if at_most(0, run.weight) else digit * -1 + (run.extent - 1), run.stride)
        for digit, run in zip(digits, runs, strict=True)
    )


def _spread(value: Expr, runs: list[Run]) -> Expr:
    """Deals the digits of `value` out to the places that `runs` name, the largest first."""
    runs = sorted(runs, key=lambda run: -grown(run.stride))
    digits = unflatten(value, tuple(run.extent for run in runs))
    return total((digit, run.stride) for digit, run in zip(digits, runs, strict=True))


def _other_digits(runs: list[Run], size: int) -> list[Run] | None:
    """The digits of a number below `size` that `runs` leave out."""
    others, reached = [], 1
    for run in [*sorted(runs, key=lambda run: grown(run.stride)), Run(ROW, size, 1, 0)]:
        if not divides(reached, run.stride):
            return None
        others.append(Run(ROW, reached, run.stride // reached, 0))
        reached = run.stride * run.extent
    return others


def as_rows(group: Group, node: Node, length: int) -> Group | None:
    """An elementwise group as rows, each of the `length` positions that share one of `node`."""
    used = runs_of(_offsets(group, node)[0])
    others = None if used is None else _other_digits(used, group.domain.rows)
    if used is None or others is None or math.prod(run.extent for run in others) != length:
        return None
    domain = Domain("reduction", group.domain.rows // length, length)
    moved = group.moved(domain, {ROW: _spread(domain.row, used) + _spread(domain.column, others)})
    if moved is None or node.name not in moved.demands:
        return None
    shared = all(COLUMN not in point.variables for point in moved.demands[node.name])
    return moved if shared else None


def as_elementwise(group: Group) -> Group | None:
    """Undoes `as_rows` for a group whose reduction went elsewhere after all."""
    if any(COLUMN not in offset.variables for offset in group.stores.values()):
        return None
    offset, domain = next(iter(group.stores.values())), Domain("elementwise", group.domain.size)
    runs = runs_of(offset)
    if runs is None or any(may_exceed(0, run.weight) for run in runs):
        return None
    digits = [(domain.row // run.weight % run.extent, run) for run in runs]
    binding = {
        name: total((digit, run.stride) for digit, run in digits if run.variable == name)
        for name in (ROW, COLUMN)
    }
    return group.moved(domain, binding)


def around(group: Group, node: Node) -> Group | None:
    """An elementwise group over the natural domain of the scan or matmul that it reads."""
    offset = group.covering_offset(node)
    if offset is None:
        return None
    if node.op in SCANS:
        length = reduced_length(group.graph, node)
        domain = Domain("scan", node.size // length, length)
        index = along_rows(group.graph, node).index
    else:
        keys = group.graph[node.inputs[0]].shape[-1] if node.op == "softmax_matmul" else 0
        domain = Domain("matmul", node.shape[-2], node.shape[-1], math.prod(node.shape[:-2]), keys)
        index = (*unflatten(domain.batch, node.shape[:-2]), domain.row, domain.column)
    moved = group.moved(domain, {ROW: _inverse(offset, flatten(index, node.shape))})
    if moved is None or [point.index for point in moved.demands.get(node.name, ())] != [index]:
        return None
    return moved if node.op not in SCANS or stays_in_its_row(moved, node) else None


def sorted_by(group: Group, node: Node) -> Hashable:
    """What a kernel must sort, if each position needs ranks of one whole row; otherwise None."""
    axis, points = node.attrs["axis"], group.demands[node.name]
    rows = {point.index[:axis] + point.index[axis + 1 :] for point in points}
    if len(rows) > 1 or any(point.guard or INNER in point.variables for point in points):
        return None
    return rows.pop(), node.inputs[0], axis, node.attrs["descending"], node.attrs["run"]


def as_sorted_rows(group: Group, node: Node) -> Group | None:
    """An elementwise group as rows, each of the positions that read one row of a sort."""
    axis, (point, *_) = node.attrs["axis"], group.demands[node.name]
    rows = node.shape[:axis] + node.shape[axis + 1 :]
    used = runs_of(flatten(point.index[:axis] + point.index[axis + 1 :], rows))
    others = None if used is None else _other_digits(used, group.domain.rows)
    if used is None or others is None:
        return None
    columns, keys = math.prod(x.extent for x in others), group.graph[node.inputs[0]].shape[axis]
    domain = Domain("sort", group.domain.rows // columns, columns, keys=keys)
    moved = group.moved(domain, {ROW: _spread(domain.row, used) + _spread(domain.column, others)})
    if moved is None or node.name not in moved.demands or typical(columns) > MOST_READS * keys:
        return None
    if not (sorts := sorted_by(moved, node)):
        return None
    (point, *_) = moved.demands[node.name]
    if any(COLUMN in x.variables for k, x in enumerate(point.index) if k != axis):
        return None
    moved.domain = replace(domain, sorts=sorts)
    return moved


def beside(group: Group, other: Group, shared: Node, may_reorder: bool) -> Group | None:
    """`other` over the domain of `group`, such that both need the same element of `shared`.

    Reordering an elementwise group uncoalesces its stores, so it needs `may_reorder`.
    """
    ours = _offsets(group, shared)
    if other.domain == group.domain and set(ours) & set(_offsets(other, shared)):
        return other
    if other.domain.kind != "elementwise" or not (group.domain.kind == "reduction" or may_reorder):
        return None
    for row in _placements(group, other, shared):
        moved = other.moved(group.domain, {ROW: row})
        if moved and shared.name in moved.demands and set(ours) & set(_offsets(moved, shared)):
            return moved
    return None


def _placements(group: Group, other: Group, shared: Node) -> Iterator[Expr]:
    domain = group.domain
    if other.domain.rows not in (domain.rows, domain.size):
        return
    if theirs := other.covering_offset(shared):
        for ours in _offsets(group, shared):
            if visits_each_once(ours, shared.size, domain.extents(ours.variables)):
                yield _inverse(theirs, ours)
    whole = other.domain.rows == domain.size
    yield domain.row * domain.columns + domain.column if whole else domain.row
