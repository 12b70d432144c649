"""RNN, GRU and LSTM: their settings, and the layout of their weights and states."""

from collections.abc import Sequence

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import movement, recurrence
from fusescope.frontends.onnx.op import Op, Rule
from fusescope.ir.graph import Node
from fusescope.ir.sizes import same

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = ("sigmoid", "tanh", "relu")


def _activations(op: Op, defaults: Sequence[str], direction: int) -> Sequence[str]:
    names = [name.lower() for name in op["activations"] or [*defaults, *defaults]]
    if op["clip"] is not None or op["input_forget"] or not set(names) <= set(_ACTIVATIONS):
        raise UnsupportedError(
            "Only Sigmoid, Tanh and Relu are supported, without clip or input_forget. Export "
            "the layer as separate ops."
        )
    return names[direction * len(defaults) :]


def _layer(step: recurrence.Step, state_count: int, activations: Sequence[str]) -> Rule:
    def rule(op: Op, x: Node, weights: Node, recurrent: Node, *optional: Node | None) -> list[Node]:
        builder, directions = op.builder, op.choose("direction", _BACKWARDS)
        biases, lengths, *starts, peepholes = [*optional, *[None] * 5][:5]
        if op["layout"]:
            x = movement.swap_axes(builder, x, 0, 1)
            starts = [each and movement.swap_axes(builder, each, 0, 1) for each in starts]
        if len(x.shape) != 3 or same(x.shape[0], 0) or weights.shape[0] != len(directions):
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
            cell = recurrence.Cell(
                builder,
                builder.transpose(own(recurrent), [1, 0]),
                bias,
                _activations(op, activations, direction),
                peepholes=parts(peepholes, 3) if peepholes else [],
                resets_after_matmul=bool(op["linear_before_reset"]),
            )
            states = [own(start) if start else zeros for start in starts[:state_count]]
            back = directions[direction]
            return recurrence.unrolled(cell, step, projected, states, lengths, back)

        history, *last = zip(*map(run, range(len(directions))), strict=True)
        stacked = movement.stack(builder, history, 1)
        return [
            builder.transpose(stacked, [2, 0, 1, 3]) if op["layout"] else stacked,
            *(movement.stack(builder, each, 1 if op["layout"] else 0) for each in last),
        ]

    return rule


RULES: dict[str, Rule] = {
    "GRU": _layer(recurrence.gru_step, 1, ["sigmoid", "tanh"]),
    "LSTM": _layer(recurrence.lstm_step, 2, ["sigmoid", "tanh", "tanh"]),
    "RNN": _layer(recurrence.plain_step, 1, ["tanh"]),
}
