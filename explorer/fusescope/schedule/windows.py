"""Finds loads of sliding windows that a thread can fetch once, as aligned vectors.

Element `k` of one row of a window, for result `v` of a thread's vector, lies at
`stride * v + dilation * k`. So the thread's windows together cover one short span of each row.
"""

from dataclasses import dataclass, replace

from fusescope.fusion.dataflow import Access, Dataflow, Value
from fusescope.ir.access import COLUMN, ROW
from fusescope.ir.index import Condition, Expr, Variable, of_atom, substitute, variable
from fusescope.ir.sizes import is_dynamic
from fusescope.plan import ALIGNMENT
from fusescope.schedule.vectors import ELEMENT, bytes_at_once, major, straight_run

SPAN, TAP = "span", "tap"
MOST_ELEMENTS = 128
"""Of the spans that a thread holds in registers."""


@dataclass(frozen=True)
class Window:
    """`spans` loads element SPAN of window row COLUMN, for the vector of results from ROW on."""

    load: Value
    spans: Value
    side: int  # the elements in a row of one window
    stride: int
    dilation: int
    first: int  # where the first window starts in the span
    vectors: int  # in a span
    width: int  # of each


def windows_of(flow: Dataflow, vector: int) -> tuple[Window, ...]:
    large = major(flow.accesses) if vector > 1 else []
    found = (
        _window(flow, load, access, vector)
        for load, access in zip(flow.of_kind("load"), flow.accesses, strict=False)
        if access in large and not load.needs
    )
    windows = tuple(filter(None, found))
    held = sum(flow.domain.columns // w.side * (w.stride * vector + w.side) for w in windows)
    return windows if held <= MOST_ELEMENTS else ()


def _window(flow: Dataflow, load: Value, access: Access, vector: int) -> Window | None:
    rows, length = flow.domain.rows, flow.domain.columns
    side = straight_run([access], COLUMN, length)
    v, k = variable(ELEMENT, vector), variable(TAP, side)
    start = of_atom(Variable(ROW, 0, rows - vector, vector))
    binding = {ROW: start + v, COLUMN: variable(COLUMN, length // side) * side + k}
    offset = substitute(load.offset, binding)
    steps = {of_atom(atom): step for atom, step in offset.terms}
    stride, dilation = steps.get(v, 0), steps.get(k, 0)
    if is_dynamic(stride, dilation) or stride < 1 or dilation < 1:
        return None
    place = v * stride + k * dilation
    for width in (8, 4, 2):
        if is_dynamic(first := offset.constant % width):
            continue
        vectors, nbytes = (first + place.high) // width + 1, width * load.node.dtype.itemsize
        # A vector that holds one element of the array must lie wholly inside it.
        if nbytes > ALIGNMENT or load.node.size % width or 2 * vectors > vector * side:
            continue
        shift = variable(SPAN, vectors * width) - first - place
        moved = [_moved(substitute(c.expr, binding), shift) for c in load.guard]
        guard = tuple(Condition(x, c.low, c.high) for x, c in zip(moved, load.guard, strict=True))
        if any(x.variables & {ELEMENT, TAP} for x in (offset + shift, *moved)):
            return None
        spans = access._replace(offset=offset + shift, guard=guard)
        if bytes_at_once(spans, SPAN, vectors * width, width) == nbytes:
            whole = replace(load, offset=spans.offset, guard=guard)
            return Window(load, whole, side, stride, dilation, first, vectors, width)
    return None


def _moved(expr: Expr, shift: Expr) -> Expr:
    return expr + shift if expr.variables & {ELEMENT, TAP} else expr
