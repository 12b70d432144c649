"""Recurrent layers, unrolled over their static length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fusescope.errors import SizeNeededError
from fusescope.frontends.composites import layers, movement
from fusescope.frontends.composites.arithmetic import apply
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic


@dataclass(frozen=True)
class Cell:
    """The weights of one direction. `recurrent` is (hidden, gates * hidden).

    `order` says where the weights keep each of the gates that a step names, if not in its order.
    """

    builder: Builder
    recurrent: Node
    bias: Node | None
    activations: Sequence[str]
    order: Sequence[int] = ()
    peepholes: Sequence[Node] = ()
    resets_after_matmul: bool = True

    def gates(self, x: Node) -> list[Node]:
        hidden = self.recurrent.shape[0]
        parts = movement.split(self.builder, x, -1, range(hidden, x.shape[-1], hidden))
        return [parts[k] for k in self.order] or parts

    def recur(self, hidden: Node) -> list[Node]:
        product = self.builder.matmul(hidden, self.recurrent)
        return self.gates(apply(self.builder, "add", product, self.bias) if self.bias else product)

    def activate(self, which: int, x: Node, *terms: Node) -> Node:
        for term in terms:
            x = apply(self.builder, "add", x, term)
        name = self.activations[which]
        return layers.relu(self.builder, x) if name == "relu" else apply(self.builder, name, x)


Step = Callable[..., list[Node]]
"""Takes the Cell, the projected input of each gate and the states, and gives the new states."""


def plain_step(cell: Cell, given: Sequence[Node], hidden: Node) -> list[Node]:
    return [cell.activate(0, *given, *cell.recur(hidden))]


def gru_step(cell: Cell, given: Sequence[Node], hidden: Node) -> list[Node]:
    """The gates are update, reset and candidate."""
    builder, recurred = cell.builder, cell.recur(hidden)
    update, reset = (cell.activate(0, given[k], recurred[k]) for k in range(2))
    if cell.resets_after_matmul:
        remembered = apply(builder, "mul", reset, recurred[2])
    else:
        remembered = cell.recur(apply(builder, "mul", reset, hidden))[2]
    share = apply(builder, "sub", 1, update)
    new = apply(builder, "mul", share, cell.activate(1, given[2], remembered))
    return [apply(builder, "add", new, apply(builder, "mul", update, hidden))]


def lstm_step(cell: Cell, given: Sequence[Node], hidden: Node, memory: Node) -> list[Node]:
    """The gates are input, output, forget and cell."""
    builder, recurred = cell.builder, cell.recur(hidden)

    def gate(k: int, seen: Node) -> Node:
        peeped = [apply(builder, "mul", weight, seen) for weight in cell.peepholes[k : k + 1]]
        return cell.activate(0, given[k], recurred[k], *peeped)

    written = apply(builder, "mul", gate(0, memory), cell.activate(1, given[3], recurred[3]))
    memory = apply(builder, "add", apply(builder, "mul", gate(2, memory), memory), written)
    return [apply(builder, "mul", gate(1, memory), cell.activate(2, memory)), memory]


def unrolled(
    cell: Cell, step: Step, projected: Node, states: list[Node], lengths: Node | None, back: bool
) -> list[Node]:
    """Every hidden state, then the last states. A sequence that has ended keeps its states.

    `projected` is (time, batch, gates * hidden).
    """
    if is_dynamic(steps := projected.shape[0]):
        raise SizeNeededError(
            f"A recurrent layer is unrolled, so it needs its number of steps, and `{steps}` is "
            "given only at run time. Take the time axis out of dynamic=. The batch may stay."
        )
    builder, history = cell.builder, []
    times = list(enumerate(movement.unstack(builder, projected, 0)))
    for time, given in times[::-1] if back else times:
        new = step(cell, cell.gates(given), *states)
        if lengths is None:
            history.append(new[0])
        else:
            running = apply(builder, "gt", builder.reshape(lengths, [lengths.size, 1]), time)
            zero = builder.constant(0, new[0].dtype)
            history.append(builder.elementwise("where", running, new[0], zero))
            pairs = zip(new, states, strict=True)
            new = [builder.elementwise("where", running, now, old) for now, old in pairs]
        states = new
    return [movement.stack(builder, history[::-1] if back else history, 0), *states]
