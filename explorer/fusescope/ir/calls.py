"""A hand-written kernel, specialised to its operands, as a node of the graph refers to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fusescope.ir.dtypes import Array, DType, Shape


@dataclass(frozen=True, eq=False)
class WrittenKernel:
    """`source` defines `extern "C" __global__ void <entry>(...)`.

    It takes a pointer to each operand and then to each result, all contiguous, and must write
    every element of every result. A bounded result is padded, and its count is another result.
    """

    op: str
    entry: str
    source: str = field(repr=False)
    results: tuple[tuple[Shape, DType], ...]
    reference: Callable[..., Sequence[Array]] = field(repr=False)
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int = 0
    trusted: bool = False  # part of fusescope, so it needs no trial in the worker

    def __repr__(self) -> str:
        return self.op
