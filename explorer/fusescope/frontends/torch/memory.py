"""Views and writes, over a graph whose values never change.

A storage holds the node that is its present value. A view remembers the IR views that lead there
from its storage: a read repeats them on the present value, and a write undoes them one by one.
"""

from dataclasses import dataclass, field

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node


@dataclass(eq=False)
class Storage:
    value: Node
    read_only: str = ""  # why, if it is
    writes: int = 0


@dataclass(eq=False)
class View:
    storage: Storage
    steps: tuple[Node, ...] = ()
    _seen: int = field(init=False)

    def __post_init__(self) -> None:
        self._seen = self.storage.writes

    @property
    def current(self) -> Node | None:
        """Its value, unless a write has made that out of date."""
        if not self.steps:
            return self.storage.value
        return self.steps[-1] if self._seen == self.storage.writes else None

    def read(self, builder: Builder) -> Node:
        if self.current is None:
            node, steps = self.storage.value, []
            for step in self.steps:
                node = builder.add(step.op, [node], step.shape, step.dtype, **step.attrs)
                steps.append(node)
            self.steps, self._seen = tuple(steps), self.storage.writes
        return (self.storage.value, *self.steps)[-1]

    def through(self, builder: Builder, node: Node) -> "View":
        """The view whose value is `node`, which IR views alone have made from this one's."""
        start = self.read(builder)
        steps: list[Node] = []
        while node is not start:
            steps.insert(0, node)
            node = builder.nodes[node.inputs[0]]
        return View(self.storage, (*self.steps, *steps))

    def write(self, builder: Builder, value: Node) -> None:
        if self.storage.read_only:
            raise UnsupportedError(self.storage.read_only)
        self.read(builder)
        bases = (self.storage.value, *self.steps)[:-1]
        for step, base in zip(reversed(self.steps), reversed(bases), strict=True):
            value = _undo(builder, step, base, value)
        self.storage.value = value
        self.storage.writes += 1


def _undo(builder: Builder, step: Node, base: Node, value: Node) -> Node:
    """What `base` becomes when its view `step` is given `value`."""
    if step.op == "transpose":
        return builder.transpose(value, np.argsort(step.attrs["axes"]).tolist())
    if step.op == "slice":
        axes = zip(step.attrs["starts"], step.attrs["steps"], step.shape, strict=True)
        cells = [slice(start, start + stride * size, stride) for start, stride, size in axes]
        return builder.update(base, cells, value)
    if step.op == "window" or step.size != base.size:
        raise UnsupportedError(
            "This writes to a view from expand or unfold, whose elements may share memory. "
            "Write to a clone() of it."
        )
    return builder.reshape(value, base.shape)
