"""The copies that `reshape` and `contiguous` make at some sizes only. At others they give a view.

That matters only if a write to one side is followed by a read of the other, which costs guards.
"""

from fusescope.errors import SizeNeededError
from fusescope.frontends.torch.strides import dense
from fusescope.frontends.torch.tracer import Tracer
from fusescope.frontends.tracing.aliases import Storage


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
    """No axis shrinks to one element, and no slice grows to the whole of its axis."""
    assert source.named_layout is not None
    shape, strides = source.memory.node.shape, source.named_layout.strides
    axes = zip(shape, strides, dense(shape, range(len(shape))), strict=True)
    gaps = [size != 1 and stride != wanted for size, stride, wanted in axes]
    if not any(gaps) and not source.named_layout.strides == dense(shape, range(len(shape))):
        raise SizeNeededError(
            "A write reaches this tensor only at some sizes, because reshape() or contiguous() "
            "copies at others. Use clone()."
        )
