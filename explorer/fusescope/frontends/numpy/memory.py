"""NumPy's mutable, overlapping arrays, on a graph whose values never change.

The arrays that share memory form a tree of views. A write makes a new value for its view and for
each view above it. The others are out of date, and replay their view ops when they are next read.

Whether a reshape shares memory depends on the layout, which is known only under assumptions. They
matter only if a write on one side of the reshape is read on the other, so they travel as the
`doubts` of the values that the write reaches.
"""

from dataclasses import dataclass, field

from fusescope.errors import UnsupportedError
from fusescope.frontends.numpy import layout
from fusescope.frontends.numpy.layout import Layout
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node


@dataclass(eq=False, slots=True)
class Storage:
    writes: int = 0
    doubts: int = 0
    twins: list[tuple["Storage", int]] = field(default_factory=list)
    """Copies that a reshape made, each with the assumptions under which it is not a view."""


@dataclass(eq=False, slots=True)
class View:
    node: Node
    layout: Layout
    storage: Storage
    parent: "View | None" = None
    step: Node | None = None  # the op that first made this view from its parent, if it took one
    step_assumes: int = 0  # the assumptions under which that op shares memory
    writes: int = 0  # how many of the storage's writes `node` includes
    doubts: int = 0
    is_read_only: bool = False

    @property
    def is_current(self) -> bool:
        return self.writes == self.storage.writes


def allocate(node: Node, assumes: int) -> View:
    """A new array. With one long axis or none, all orders are the same."""
    ordered = sum(size > 1 for size in node.shape) < 2
    return View(node, layout.contiguous(node.shape, 0 if ordered else assumes), Storage())


def derive(builder: Builder, view: View, node: Node) -> View:
    """The array that holds `node`, which a chain of view ops made from the value of `view`."""
    for step in _steps(builder, view.node, node):
        merges = step.op == "reshape" and layout.merges_axes(view.node.shape, step.shape)
        assumes = view.layout.assumes if merges else 0
        placed = layout.viewed(view.layout, step)
        view = _child(view, step, placed, assumes) if placed else _twin(view, step)
    return view


def derive_read_only(builder: Builder, view: View, node: Node) -> View:
    for step in _steps(builder, view.node, node):
        view = _child(view, step, layout.contiguous(step.shape, layout.UNKNOWN), 0)
        view.is_read_only = True
    return view


def contiguous(view: View) -> View:
    if view.layout.is_contiguous:
        return _child(view, None, view.layout, view.layout.assumes)
    return _twin(view, view.node)


def _steps(builder: Builder, first: Node, last: Node) -> list[Node]:
    steps = []
    while last is not first:
        steps.append(last)
        last = builder.nodes[last.inputs[0]]
    return steps[::-1]


def _child(view: View, step: Node | None, placed: Layout, assumes: int) -> View:
    read_only = view.is_read_only or (step is not None and step.op in ("broadcast", "window"))
    node = step or view.node
    return View(
        node, placed, view.storage, view, step, assumes, view.writes, view.doubts, read_only
    )


def _twin(view: View, node: Node) -> View:
    assumes = view.layout.assumes
    copy = View(node, layout.contiguous(node.shape, assumes), Storage())
    if assumes:
        copy.storage.twins.append((view.storage, assumes))
        view.storage.twins.append((copy.storage, assumes))
    return copy


def read(builder: Builder, view: View) -> Node:
    stale = []
    above = view
    while not above.is_current and above.parent:
        stale.append((above, above.parent, above.step))
        above = above.parent
    for child, parent, step in reversed(stale):
        child.node = parent.node
        if step is not None:
            operands = [parent.node, *(builder.nodes[name] for name in step.inputs[1:])]
            child.node = builder.add(step.op, operands, step.shape, step.dtype, **step.attrs)
        child.writes = parent.writes
        child.doubts |= parent.doubts | child.step_assumes
    return view.node


def write(builder: Builder, view: View, value: Node) -> None:
    """`value` has the view's shape and dtype."""
    if view.is_read_only:
        raise UnsupportedError(
            "A broadcast, a sliding window, a diagonal or a captured array is read-only. "
            "Write to its .copy()."
        )
    read(builder, view)
    storage, doubts = view.storage, 0
    storage.writes += 1
    while True:
        view.node, view.writes = value, storage.writes
        view.doubts |= doubts
        if view.parent is None:
            break
        if view.step is not None:
            value = _written_through(builder, view.step, view.parent.node, value)
        doubts |= view.step_assumes
        view = view.parent
    _cast_doubt_on_twins(storage)


def _written_through(builder: Builder, step: Node, base: Node, value: Node) -> Node:
    """The new value of `base`, given that of its view."""
    if step.op == "reshape":
        return builder.reshape(value, base.shape)
    if step.op == "transpose":
        axes = step.attrs["axes"]
        return builder.transpose(value, [axes.index(axis) for axis in range(len(axes))])
    if step.op == "slice":
        return builder.add("update", [base, value], base.shape, base.dtype, **step.attrs)
    # A gather is a view where its indices are scalars, as in x[x.argmax()].
    indices = [builder.nodes[name] for name in step.inputs[1:]]
    return builder.scatter(base, indices, step.attrs["follows"], value, "set")


def _cast_doubt_on_twins(written: Storage) -> None:
    pending = list(written.twins)
    while pending:
        twin, assumes = pending.pop()
        if twin is not written and assumes & ~twin.doubts:
            twin.doubts |= assumes
            pending += [(other, assumes | more) for other, more in twin.twins]
