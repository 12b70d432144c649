"""Mutable arrays that share memory, on a graph whose values never change.

The arrays that share memory form a tree of views. A write makes a new value for its view and for
each view above it. The others are out of date, and replay their view ops when they are next read.

A view op may share memory only under assumptions, which are bits of an integer. They matter only if
a write on one side of the op is read on the other, so each value that the write reaches
notes them in `relies_on`.
"""

from dataclasses import dataclass, field

from fusescope.errors import UnsupportedError
from fusescope.frontends.composites.bits import bitcast
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.sizes import same


@dataclass(eq=False, slots=True)
class Storage:
    writes: int = 0
    relies_on: int = 0
    is_blank: bool = False  # from `empty`, and not written since. The graph holds zeros for it
    copies: list[tuple["Storage", int]] = field(default_factory=list)
    """Storages that are this one's copy, or it theirs, each under some assumptions only."""


@dataclass(eq=False, slots=True)
class View:
    node: Node
    storage: Storage = field(default_factory=Storage)
    read_only: str = ""  # why, if it is
    parent: "View | None" = None
    step: Node | None = None  # the op that first made this view from its parent, if it took one
    step_assumes: int = 0  # the assumptions under which that op shares memory
    writes: int = 0  # how many of the storage's writes `node` includes
    relies_on: int = 0

    @property
    def is_current(self) -> bool:
        return self.writes == self.storage.writes

    def child(self, step: Node | None, read_only: str = "", assumes: int = 0) -> "View":
        """The view that one view op makes of this one, which must be current."""
        node, why = step or self.node, self.read_only or read_only
        return View(node, self.storage, why, self, step, assumes, self.writes, self.relies_on)

    def steps_to(self, builder: Builder, node: Node) -> list[Node]:
        """The view ops that made `node` from this view's value, in order."""
        steps = []
        while node is not self.node:
            steps.append(node)
            node = builder.nodes[node.inputs[0]]
        return steps[::-1]

    def through(self, builder: Builder, node: Node) -> "View":
        """The view whose value is `node`, where every view op shares memory."""
        view = self
        for step in self.steps_to(builder, node):
            repeats = step.op == "window" or (
                step.op == "broadcast" and not same(step.size, view.node.size)
            )
            view = view.child(step, _REPEATS if repeats else "")
        return view

    def read(self, builder: Builder) -> Node:
        stale = []
        above = self
        while not above.is_current and above.parent:
            stale.append((above, above.parent, above.step))
            above = above.parent
        for child, parent, step in reversed(stale):
            child.node = parent.node
            if step is not None:
                operands = [parent.node, *(builder.nodes[name] for name in step.inputs[1:])]
                child.node = builder.add(step.op, operands, step.shape, step.dtype, **step.attrs)
            child.writes = parent.writes
            child.relies_on |= parent.relies_on | child.step_assumes
        return self.node

    def write(self, builder: Builder, value: Node) -> None:
        """`value` has the view's shape and dtype."""
        if self.read_only:
            raise UnsupportedError(self.read_only)
        self.read(builder)
        view, assumed = self, 0
        self.storage.writes += 1
        self.storage.is_blank = False
        while True:
            view.node, view.writes = value, self.storage.writes
            view.relies_on |= assumed
            if view.parent is None:
                break
            if view.step is not None:
                value = _written_through(builder, view.step, view.parent.node, value)
            assumed |= view.step_assumes
            view = view.parent
        _spread_to_copies(self.storage)

    def whole(self) -> "View":
        """The array that this one only reshapes, or else itself. A kernel that is given an
        address has no use for a shape, and a reshape in between would cost it a copy."""
        view = self
        while view.parent is not None:
            if view.step is not None and view.step.op != "reshape":
                return self
            view = view.parent
        return view

    def write_whole(self, builder: Builder, value: Node) -> None:
        """`value` has the shape of `whole()`."""
        view, whole = self, self.whole()
        whole.write(builder, value)
        while view is not whole and view.parent is not None:
            whole.relies_on |= view.step_assumes
            view = view.parent


_REPEATS = (
    "This writes to an expanded or unfolded view, whose elements may share memory. Write to a "
    "copy of it."
)


def _written_through(builder: Builder, step: Node, base: Node, value: Node) -> Node:
    """The new value of `base`, given that of its view."""
    if step.op in ("reshape", "broadcast"):
        return builder.reshape(value, base.shape)
    if step.op == "bitcast":
        return bitcast(builder, value, base.dtype)
    if step.op == "transpose":
        axes = step.attrs["axes"]
        return builder.transpose(value, [axes.index(axis) for axis in range(len(axes))])
    if step.op == "slice":
        return builder.add("update", [base, value], base.shape, base.dtype, **step.attrs)
    # A gather is a view where its indices are scalars, as in x[x.argmax()].
    indices = [builder.nodes[name] for name in step.inputs[1:]]
    return builder.scatter(base, indices, step.attrs["follows"], value, "set")


def _spread_to_copies(written: Storage) -> None:
    """Where the assumptions fail, a copy is a view, and the write would have reached it."""
    pending = list(written.copies)
    while pending:
        other, assumes = pending.pop()
        if other is not written and assumes & ~other.relies_on:
            other.relies_on |= assumes
            pending += [(further, assumes | more) for further, more in other.copies]
