"""The copies that `reshape` and `contiguous` make at some sizes only. At others they give a view.

That matters only if a write to one side is followed by a read of the other, which costs guards.
"""

from itertools import pairwise

from fusescope.frontends.torch.tracer import Tracer
from fusescope.frontends.tracing.aliases import Storage
from fusescope.ir.resizing import size_of, substituted
from fusescope.ir.sizes import are_equal, same, symbols_in
from fusescope.ir.sizes.numbers import proven
from fusescope.ir.sizes.polynomials import Symbol


class Copies:
    def __init__(self) -> None:
        self._sources: list[Tracer] = []

    def note(self, source: Tracer, copy: Tracer) -> None:
        bit = 1 << len(self._sources)
        self._sources.append(source)
        source.memory.storage.copies.append((copy.memory.storage, bit))
        copy.memory.storage.copies.append((source.memory.storage, bit))

    def rely_on(self, storage: Storage) -> None:
        for position, source in enumerate(self._sources):
            if storage.relies_on >> position & 1:
                _guard_gaps(source)


def _guard_gaps(source: Tracer) -> None:
    """No axis shrinks to one element, and none comes to follow on from the next in memory.

    Where one does in the example, its sizes are fixed, and the next trace has them as numbers.
    """
    assert source.named_layout is not None
    every = zip(source.memory.node.shape, source.named_layout.strides, strict=True)
    axes = [(size, stride) for size, stride in every if not same(size, 1)]

    def when_longer(symbol: Symbol) -> int:
        is_axis = any(same(size_of(symbol), size) for size, _ in axes)
        return size_of(symbol._replace(low=2) if is_axis else symbol)

    pairs = [(size, 1) for size, _ in axes]
    for (_, outer), (size, inner) in pairwise([*axes, (1, 1)]):
        if not proven(substituted(outer - size * inner, when_longer), "!=", 0):
            pairs.append((outer, size * inner))
    for symbol in symbols_in([(a, b) for a, b in pairs if not same(a, b) and a == b]):
        are_equal(size_of(symbol), symbol.example)
