"""`rnn`, the one op behind Paddle's LSTM, GRU and SimpleRNN layers."""

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import movement, recurrence
from fusescope.frontends.composites.arithmetic import apply
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.sizes import same

MODES: dict[str, tuple[recurrence.Step, list[str], list[int]]] = {
    "LSTM": (recurrence.lstm_step, ["sigmoid", "tanh", "tanh"], [0, 3, 1, 2]),
    "GRU": (recurrence.gru_step, ["sigmoid", "tanh"], [1, 0, 2]),
    "RNN_TANH": (recurrence.plain_step, ["tanh"], []),
    "RNN_RELU": (recurrence.plain_step, ["relu"], []),
}
"""The step, its activations, and where Paddle keeps each of its gates."""


def rnn(
    builder: Builder,
    x: Node,
    pre_state: list[Node],
    weight_list: list[Node],
    sequence_length: Node | None = None,
    *,
    mode: str = "LSTM",
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0,
    is_test: bool = False,
) -> tuple[Node, None, list[Node]]:
    """`x` is (time, batch, features). The second result is the state of the dropout.

    The weights are an input and a recurrent matrix for each layer and direction, then their biases.
    """
    if dropout_prob and num_layers > 1 and not is_test:
        raise UnsupportedError("In training it is random. Call model.eval() before exporting.")
    (step, activations, order), directions = MODES[mode], 2 if is_bidirec else 1
    cells = num_layers * directions
    if len(x.shape) != 3 or same(x.shape[0], 0) or len(weight_list) != 4 * cells:
        raise ShapeError(f"The input {x.shape} and {len(weight_list)} weights do not fit.")
    starts = [movement.unstack(builder, each, 0) for each in pre_state]

    def run(x: Node, number: int) -> list[Node]:
        weight, recurrent = (builder.transpose(weight_list[2 * number + k], [1, 0]) for k in (0, 1))
        bias, recurrent_bias = (weight_list[2 * (cells + number) + k] for k in (0, 1))
        projected = apply(builder, "add", builder.matmul(x, weight), bias)
        cell = recurrence.Cell(builder, recurrent, recurrent_bias, activations, order)
        states, back = [each[number] for each in starts], number % directions == 1
        return recurrence.unrolled(cell, step, projected, states, sequence_length, back)

    last_states = []
    for first in range(0, cells, directions):
        runs = [run(x, first + k) for k in range(directions)]
        x = builder.concat([each[0] for each in runs], -1)
        last_states += [each[1:] for each in runs]
    return x, None, [movement.stack(builder, each, 0) for each in zip(*last_states, strict=True)]
