"""What a program has to do with PyTorch's generator: while it is traced, called and checked."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fusescope.errors import UnsupportedError
from fusescope.frontends.composites.draws import Draws
from fusescope.frontends.torch import private
from fusescope.frontends.torch.private import OpOverload, tree_leaves
from fusescope.frontends.torch.settings import composites_for, plain_ops
from fusescope.frontends.torch.tensors import to_tensor
from fusescope.ir.dtypes import INT64, Array
from fusescope.ir.graph import Node

if TYPE_CHECKING:
    from fusescope.frontends.torch.trace import Trace

KEY = "random_key"
EXAMPLE_KEY = 0x243F6A8885A308D3
"""For all but calls, so that compiling, checking and exporting leave the generator alone."""
STREAMS_PER_OP = 4  # a normal float64 takes the most
SETTERS = frozenset({"manual_seed", "set_rng_state"})


def is_random(func: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in func.tags


def example_key() -> Array:
    return np.array(EXAMPLE_KEY, INT64)


def fresh_key(device: torch.device) -> Tensor:
    """On a GPU it is drawn there, so nothing waits, and a CUDA graph draws anew at each replay."""
    return torch.empty((), dtype=torch.int64, device=device).random_()


class Streams:
    """Numbers the draws of one run by the state that the generator is in, and moves it on.

    So a draw that is made again from a saved state, as under `checkpoint`, has its stream again.
    """

    def __init__(self, trace: "Trace") -> None:
        self.key: Node | None = None
        self.results: list[Node] = []  # of the program's random ops, in order
        self._trace = trace
        self._numbers: dict[bytes, int] = {}
        with private.untraced():
            self._start, self._expected = torch.get_rng_state(), _state_of(torch.default_generator)

    def next(self) -> Draws:
        """For one op."""
        builder = self._trace.builder
        self.key = self.key or builder.input(KEY, (), INT64)
        with private.untraced():
            state = _state_of(torch.default_generator)
            if state not in self._numbers:
                self._refuse_if_set(state)
                self._numbers[state] = len(self._numbers)
            fresh_key(torch.device("cpu"))
            self._expected = _state_of(torch.default_generator)
        first = STREAMS_PER_OP * self._numbers[state]
        return Draws(builder, self.key, iter(range(first, first + STREAMS_PER_OP)).__next__)

    def rewind(self) -> None:
        if self.key is not None:
            torch.set_rng_state(self._start)

    def _refuse_if_set(self, state: bytes) -> None:
        """A change alone does not show it: another thread may have drawn, and a seed may have
        been set just before the trace too."""
        changed = state != self._expected
        seeded = state == _state_of(torch.Generator().manual_seed(torch.initial_seed()))
        codes = self._trace.codes.values() if changed != seeded else ()
        if (changed and seeded) or any(SETTERS.intersection(code.co_names) for code in codes):
            self._trace.refuse(
                "The function sets the state of PyTorch's generator and then draws from it, but a "
                "compiled program draws afresh at each call. Seed it before the call."
            )


def _state_of(generator: torch.Generator) -> bytes:
    return generator.get_state().numpy().tobytes()


class _Replay(private.TorchDispatchMode):
    def __init__(self, results: Iterable[Array]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._results = iter(results)

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if private.can_decompose(func):
            with self:
                return func.decompose(*args, **(kwargs or {}))
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves(result) if is_random(func) else ():
            drawn = next(self._results, None)
            if drawn is None or drawn.shape != tensor.shape:
                raise UnsupportedError("it draws other random numbers than the program")
            tensor.copy_(to_tensor(np.array(drawn)))
        return result


@contextmanager
def replaying(results: Iterable[Array], has_sizes: bool) -> Iterator[None]:
    """Inside it, eager PyTorch's random ops give these results, in order."""
    with (
        torch.random.fork_rng(devices=[]),
        plain_ops(),
        composites_for(has_sizes),
        _Replay(results),
    ):
        yield
