"""Recurrent layers, unrolled over their static length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import layers, movement
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.ir.graph import Node

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = ("sigmoid", "tanh", "relu")


@dataclass(frozen=True)
class Cell:
    """The weights of one direction. `recurrent` is (hidden, gates * hidden)."""

    op: Op
    recurrent: Node
    bias: Node | None
    peepholes: Sequence[Node]
    activations: Sequence[str]

    def gates(self, x: Node) -> list[Node]:
        hidden = self.recurrent.shape[0]
        return movement.split(self.op.builder, x, -1, range(hidden, x.shape[-1], hidden))

    def recur(self, hidden: Node) -> list[Node]:
        product = self.op.builder.matmul(hidden, self.recurrent)
        return self.gates(self.op.apply("add", product, self.bias) if self.bias else product)

    def activate(self, which: int, x: Node, *terms: Node) -> Node:
        for term in terms:
            x = self.op.apply("add", x, term)
        name = self.activations[which]
        return layers.relu(self.op.builder, x) if name == "relu" else self.op.apply(name, x)


Step = Callable[..., list[Node]]
"""Takes the Cell, the projected input of each gate and the states, and gives the new states."""


def _plain_step(cell: Cell, given: Sequence[Node], hidden: Node) -> list[Node]:
    return [cell.activate(0, *given, *cell.recur(hidden))]


def _gated_step(cell: Cell, given: Sequence[Node], hidden: Node) -> list[Node]:
    op, recurred = cell.op, cell.recur(hidden)
    update, reset = (cell.activate(0, given[k], recurred[k]) for k in range(2))
    if op["linear_before_reset"]:
        remembered = op.apply("mul", reset, recurred[2])
    else:
        remembered = cell.recur(op.apply("mul", reset, hidden))[2]
    new = op.apply("mul", op.apply("sub", 1, update), cell.activate(1, given[2], remembered))
    return [op.apply("add", new, op.apply("mul", update, hidden))]


def _memory_step(cell: Cell, given: Sequence[Node], hidden: Node, memory: Node) -> list[Node]:
    """The gates come in the order input, output, forget, cell."""
    op, recurred = cell.op, cell.recur(hidden)

    def gate(k: int, seen: Node) -> Node:
        peeped = [op.apply("mul", weight, seen) for weight in cell.peepholes[k : k + 1]]
        return cell.activate(0, given[k], recurred[k], *peeped)

    written = op.apply("mul", gate(0, memory), cell.activate(1, given[3], recurred[3]))
    memory = op.apply("add", op.apply("mul", gate(2, memory), memory), written)
    return [op.apply("mul", gate(1, memory), cell.activate(2, memory)), memory]


def _activations(op: Op, defaults: Sequence[str], direction: int) -> Sequence[str]:
    names = [name.lower() for name in op["activations"] or [*defaults, *defaults]]
    if op["clip"] is not None or op["input_forget"] or not set(names) <= set(_ACTIVATIONS):
        raise UnsupportedError(
            "Only Sigmoid, Tanh and Relu are supported, without clip or input_forget. Export "
            "the layer as separate ops."
        )
    return names[direction * len(defaults) :]


def _unrolled(
    cell: Cell, step: Step, projected: Node, states: list[Node], lengths: Node | None, back: bool
) -> list[Node]:
    """Every hidden state, then the last states. A sequence that has ended keeps its states."""
    op, history = cell.op, []
    times = list(enumerate(movement.unstack(op.builder, projected, 0)))
    for time, given in times[::-1] if back else times:
        new = step(cell, cell.gates(given), *states)
        if lengths is None:
            history.append(new[0])
        else:
            running = op.apply("gt", op.builder.reshape(lengths, [-1, 1]), time)
            history.append(op.where(running, new[0], 0))
            new = [op.where(running, now, old) for now, old in zip(new, states, strict=True)]
        states = new
    return [movement.stack(op.builder, history[::-1] if back else history, 0), *states]


def _layer(step: Step, state_count: int, activations: Sequence[str]) -> Rule:
    def rule(op: Op, x: Node, weights: Node, recurrent: Node, *optional: Node | None) -> list[Node]:
        builder, directions = op.builder, op.choose("direction", _BACKWARDS)
        biases, lengths, *starts, peepholes = [*optional, *[None] * 5][:5]
        if op["layout"]:
            x = movement.swap_axes(builder, x, 0, 1)
            starts = [each and movement.swap_axes(builder, each, 0, 1) for each in starts]
        if len(x.shape) != 3 or x.shape[0] == 0 or weights.shape[0] != len(directions):
            raise ShapeError(f"The input {x.shape} and the weights {weights.shape} do not fit.")
        zeros = builder.full([x.shape[1], recurrent.shape[-1]], 0, x.dtype)

        def run(direction: int) -> list[Node]:
            def own(stacked: Node) -> Node:
                return movement.unstack(builder, stacked, 0)[direction]

            def parts(stacked: Node, count: int) -> list[Node]:
                return movement.unstack(builder, builder.reshape(own(stacked), [count, -1]), 0)

            projected, bias = builder.matmul(x, builder.transpose(own(weights), [1, 0])), None
            if biases is not None:
                first, bias = parts(biases, 2)
                projected = op.apply("add", projected, first)
            cell = Cell(
                op,
                builder.transpose(own(recurrent), [1, 0]),
                bias,
                parts(peepholes, 3) if peepholes else [],
                _activations(op, activations, direction),
            )
            states = [own(start) if start else zeros for start in starts[:state_count]]
            return _unrolled(cell, step, projected, states, lengths, directions[direction])

        history, *last = zip(*map(run, range(len(directions))), strict=True)
        stacked = movement.stack(builder, history, 1)
        return [
            builder.transpose(stacked, [2, 0, 1, 3]) if op["layout"] else stacked,
            *(movement.stack(builder, each, 1 if op["layout"] else 0) for each in last),
        ]

    return rule


RULES: dict[str, Rule] = {
    "GRU": _layer(_gated_step, 1, ["sigmoid", "tanh"]),
    "LSTM": _layer(_memory_step, 2, ["sigmoid", "tanh", "tanh"]),
    "RNN": _layer(_plain_step, 1, ["tanh"]),
}
