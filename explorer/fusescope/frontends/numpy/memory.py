"""Which NumPy arrays share memory. For a reshape that depends on the layout, which is known only
under assumptions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from fusescope.frontends.numpy import layout
from fusescope.frontends.numpy.layout import Layout
from fusescope.frontends.tracing.aliases import View
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.sizes import Guards, at_most, is_dynamic, recording

READ_ONLY = (
    "A broadcast, a sliding window, a diagonal, a view as a dtype of another size or a captured "
    "array is read-only. Write to its .copy()."
)

Answer = TypeVar("Answer")


class Placed(NamedTuple):
    view: View
    layout: Layout


def allocate(node: Node, assumes: int) -> Placed:
    """A new array. With one long axis or none, all orders are the same."""
    ordered = sum(not at_most(size, 1) for size in node.shape) < 2
    return Placed(View(node), layout.contiguous(node.shape, 0 if ordered else assumes))


def derive(builder: Builder, array: Placed, node: Node, guards: Guards) -> Placed:
    """The array that holds `node`, which a chain of view ops made from the value of `array`."""
    for step in array.view.steps_to(builder, node):
        array, placed = _asked(partial(layout.viewed, view=step), array, step, guards)
        if placed is None:
            array = _copy(array, step)
            continue
        merges = step.op == "reshape" and layout.merges_axes(array.view.node.shape, step.shape)
        read_only = READ_ONLY if step.op in ("broadcast", "window") else ""
        array = Placed(array.view.child(step, read_only, array.layout.assumes * merges), placed)
    return array


def derive_read_only(builder: Builder, array: Placed, node: Node) -> Placed:
    for step in array.view.steps_to(builder, node):
        unknown = layout.contiguous(step.shape, layout.UNKNOWN)
        array = Placed(array.view.child(step, READ_ONLY), unknown)
    return array


def _asked(
    question: Callable[[Layout], Answer], array: Placed, result: Node, guards: Guards
) -> tuple[Placed, Answer]:
    """Whether the result shares memory. If that is not so for all sizes, the example's decide."""
    if not is_dynamic(*array.layout.shape, *array.layout.strides, *result.shape):
        return array, question(array.layout)
    with recording(Guards()):
        if answer := question(array.layout):
            return array, answer
    assuming = replace(array.layout, assumes=array.layout.assumes | layout.SIZES)
    with recording(guards):
        return Placed(array.view, assuming), question(assuming)


def contiguous(array: Placed, guards: Guards) -> Placed:
    array, shares = _asked(lambda each: each.is_contiguous, array, array.view.node, guards)
    if shares:
        return Placed(array.view.child(None, assumes=array.layout.assumes), array.layout)
    return _copy(array, array.view.node)


def _copy(array: Placed, node: Node) -> Placed:
    """In another layout than the one assumed, it could be a view."""
    copy, assumes = View(node), array.layout.assumes
    if assumes:
        copy.storage.copies.append((array.view.storage, assumes))
        array.view.storage.copies.append((copy.storage, assumes))
    return Placed(copy, layout.contiguous(node.shape, assumes))
