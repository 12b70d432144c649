"""Cuts an axis into equal chunks, for the passes that share one long job among many blocks."""

from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.ops import COMBINERS
from fusescope.ir.sizes import typical


def chunk_length(length: int, wanted: int, alignment: int) -> int:
    """For about `wanted` chunks: a multiple of `alignment`, and if it can, a divisor.

    If the length is given at run time, the chunk stays as it is and their number varies.
    """
    length = typical(length)
    nearest = sorted(range(max(2, wanted // 2), wanted * 2), key=lambda count: abs(count - wanted))
    for count in nearest:
        if length % (count * alignment) == 0:
            return length // count
    return -(-length // (wanted * alignment)) * alignment


def chunked(builder: Builder, x: Node, op: str, axis: int, chunk: int) -> Node:
    """`x` with one axis as (chunks, chunk), padded with the identity of `op`."""
    count = -(-x.shape[axis] // chunk)
    widths = [(0, count * chunk - size if a == axis else 0) for a, size in enumerate(x.shape)]
    if count * chunk != x.shape[axis]:
        x = builder.pad(x, widths, builder.constant(COMBINERS[op].identity(x.dtype), x.dtype))
    return builder.reshape(x, (*x.shape[:axis], count, chunk, *x.shape[axis + 1 :]))


def with_one_axis(
    builder: Builder, x: Node, axes: tuple[int, ...], across: bool
) -> tuple[Node, int]:
    """`x` with `axes` as one, and its place: such that partial results lie as their inputs do."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    at, sizes = 0 if across else len(kept), [x.shape[axis] for axis in kept]
    x = builder.transpose(x, [*kept[:at], *axes, *kept[at:]])
    return builder.reshape(x, [*sizes[:at], -1, *sizes[at:]]), at
