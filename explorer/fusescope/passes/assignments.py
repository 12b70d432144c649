"""Turns writes to parts of an argument into kernels that touch only what changes.

Tracing gives each write as a whole new array. Here it becomes an `assign` to a copy of the
last version, and `fusion/in_place.py` drops that copy once the launches are known.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from fusescope.ir.access import MAX_INDEX_COMPLEXITY, Point, Strided
from fusescope.ir.builder import Builder
from fusescope.ir.graph import VIEWS, Graph, Node
from fusescope.ir.index import Expr, flatten, variable
from fusescope.ir.sizes import typical
from fusescope.ir.strides import strided_view
from fusescope.options import Options
from fusescope.passes.last_writers import counted
from fusescope.passes.rewrite import rewrite
from fusescope.targets import LAUNCH_BYTES

MOST_POINTS = 256  # that are followed to learn whether a value reads what it replaces


class Write(NamedTuple):
    """`leaf` is the update or scatter that changes `place`, a view of the version `before`."""

    before: Node
    place: Strided
    leaf: Node
    passed: tuple[Node, ...]  # the leaf, and the updates that carry it out to the whole array


def assignments(graph: Graph, options: Options) -> Graph:
    """Makes a write to part of an argument an update in place."""
    chains = {
        output: writes
        for output, argument in graph.overwrites.items()
        if output in graph.outputs and (writes := _writes(graph, graph[output], graph[argument]))
    }
    owners = {x.name: (o, w) for o, writes in chains.items() for w in writes for x in w.passed}
    versions = {output: [graph[graph.overwrites[output]]] for output in chains}

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.name not in owners:
            return None
        output, write = owners[node.name]
        if node.name == write.leaf.name:
            versions[output].append(_written(builder, write, operands, versions[output]))
        value = builder.reshape(versions[output][-1], write.before.shape)
        for view in _behind(graph, _base(graph, graph[node.name]))[1]:
            value = builder.add(view.op, [value], view.shape, view.dtype, **view.attrs)
        # The new version keeps its own name until it is known to be the last.
        return builder.add("reshape", [value], value.shape, value.dtype)

    if not chains:
        return graph
    return _as_outputs(rewrite(graph, rule), {each[-1].name: o for o, each in versions.items()})


def _base(graph: Graph, write: Node) -> Node:
    base = graph[write.inputs[0]]
    return graph[base.inputs[0]] if write.op == "scatter" else base


def _behind(graph: Graph, node: Node) -> tuple[Node, list[Node]]:
    """What `node` is a view of, and the views that lead from there to it."""
    views = []
    while node.op in VIEWS:
        views.append(node)
        node = graph[node.inputs[0]]
    return node, views[::-1]


def _writes(graph: Graph, output: Node, argument: Node) -> list[Write]:
    """The writes that lead from an argument to its new value, if they should be made in place."""
    writes, version = list[Write](), output
    while version is not argument:
        found = _write(graph, version)
        if found is None or found[0] != Strided.whole(version.shape):
            return []
        writes.append(found[1])
        if (version := found[1].before).size != argument.size:
            return []
    changed = sum(graph[each.leaf.inputs[1]].nbytes for each in writes)
    launches = (len(writes) - 1) * LAUNCH_BYTES
    is_worth_it = typical(2 * changed + launches) <= typical(argument.nbytes)
    return writes[::-1] if is_worth_it or any(x.leaf.op == "scatter" for x in writes) else []


def _write(graph: Graph, node: Node) -> tuple[Strided, Write] | None:
    """The write that made `node`, after the view of the version before it that `node` replaces."""
    made, views = _behind(graph, node)
    # Atomics take at least four bytes, so a narrower array is widened as a whole.
    is_scatter = made.op == "scatter" and (
        made.attrs["combine"] == "set" or made.dtype.itemsize >= 4
    )
    if not (made.op == "update" or is_scatter) or not graph[made.inputs[1]].size:
        return None
    (before, reaching), values = _behind(graph, _base(graph, made)), graph[made.inputs[1]]
    part = replace(made, op="slice", shape=values.shape)
    whole = strided_view(before, [*reaching, *views])
    place = strided_view(before, reaching if is_scatter else [*reaching, part])
    is_cut = any(x.name in graph.cuts for x in (*views, *reaching, made, graph[made.inputs[0]]))
    repeats = any(x.op in ("broadcast", "window") for x in (*reaching, *views))
    if whole is None or place is None or is_cut or repeats:
        return None
    inner = None if is_scatter else _nested(graph, values, before)
    if inner and inner[0] == place:
        return whole, inner[1]._replace(passed=(*inner[1].passed, made))
    return whole, Write(before, place, made, (made,))


def _nested(graph: Graph, values: Node, before: Node) -> tuple[Strided, Write] | None:
    """A write through a slice of a slice is an update whose values are themselves updated."""
    made, _ = _behind(graph, values)
    is_write = made.op in ("update", "scatter")
    is_nested = is_write and _behind(graph, _base(graph, made))[0] is before
    return _write(graph, values) if is_nested else None


def _written(builder: Builder, write: Write, operands: list[Node], versions: list[Node]) -> Node:
    """The next version of the argument."""
    leaf, (_, values, *indices) = write.leaf, operands
    names = {version.name for version in versions}

    def read_first(x: Node, own: Strided | None = None) -> Node:
        """A thread may read only the element that it then writes, and look nothing up, since an
        index may turn out to be out of range after other threads have written."""
        index = tuple(variable(f"axis {axis}", size) for axis, size in enumerate(x.shape))
        allowed = own and (versions[-1].name, own.offset_of(index))
        is_safe = all(
            each and each == allowed for each in _reads(builder.nodes, x, Point(index), names)
        )
        return x if is_safe else builder.add("stash", [x], x.shape, x.dtype)

    values = read_first(values, write.place if leaf.op == "update" else None)
    indices = [read_first(index) for index in indices]
    follows = leaf.attrs.get("follows", tuple(range(len(values.shape))))
    combine = leaf.attrs.get("combine", "set")
    counts = counted(builder, write.place.shape, indices, follows, values.shape, combine)
    last = versions[-1]
    base = builder.add("copy", [last], last.shape, last.dtype, provisional=True)
    return builder.add(
        "assign",
        [base, values, counts, *indices],
        last.shape,
        last.dtype,
        follows=follows,
        combine=combine,
        place=write.place,
    )


def _reads(
    nodes: Mapping[str, Node], root: Node, start: Point, versions: Collection[str]
) -> Iterator[tuple[str, Expr] | None]:
    """Where a kernel that computes `root` could read the versions. None stands for anywhere."""
    pending, seen = [(root, start)], set()
    for node, point in pending:
        if node.name in versions:
            yield node.name, flatten(point.index, node.shape)
        elif (
            len(pending) > MOST_POINTS
            or point.complexity > MAX_INDEX_COMPLEXITY
            or node.op == "gather"
        ):
            yield None
            return
        elif node.record.pointwise and node.size:
            operands = [nodes[name] for name in node.inputs]
            for x, at in zip(operands, node.record.index_map(node, operands, point), strict=True):
                if at is not None and (x.name, at) not in seen:
                    seen.add((x.name, at))
                    pending.append((x, at))


def _as_outputs(graph: Graph, names: Mapping[str, str]) -> Graph:
    """Each last version takes the place and the name of the output, which only views it."""
    views = set(names.values())
    nodes = (
        replace(x, name=names.get(x.name, x.name), inputs=tuple(names.get(n, n) for n in x.inputs))
        for x in graph.nodes
        if x.name not in views
    )
    return replace(graph, nodes=tuple(nodes))
