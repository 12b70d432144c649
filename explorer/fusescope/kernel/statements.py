"""The statements of a kernel, each tagged with the step that it belongs to."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from fusescope.ir.dtypes import DType
from fusescope.ir.index import Expr
from fusescope.kernel.expressions import (
    Candidate,
    Combine,
    Expression,
    Global,
    Name,
    Pointer,
    Scalar,
    SortEntry,
)
from fusescope.plan import StepKind


@dataclass(eq=False)
class Tag:
    """A step whose line numbers are not known yet."""

    title: str
    why: str
    node: str | None = None
    kind: StepKind = "scaffold"
    index: Expr | None = None
    arguments: list[str] = field(default_factory=list)


# Types. A dtype stands for the register that holds it, which for a half is a float.


class Stored(NamedTuple):
    """A dtype as memory holds it."""

    dtype: DType


class Candidates(NamedTuple):
    """One `Candidate`, or an array of values beside an array of positions."""

    value: DType
    position: DType
    shape: tuple[int, ...] = ()


class Swizzled(NamedTuple):
    """A tile in shared memory whose 16-byte pieces are permuted, `span` of them together."""

    dtype: DType
    rows: int
    columns: int
    span: int = 1


class Accumulators(NamedTuple):
    """A block's tile of a GEMM's result, spread over a `grid` of warps or of threads."""

    engine: Literal["mma", "wgmma", "lanes", "wmma", "registers"]
    dtype: DType  # of the operands
    tile: tuple[int, int, int]  # M, N and K
    grid: tuple[int, int]
    k_major: tuple[bool, bool]  # whether K is the contiguous axis of A's tile, and of B's


class OnlineSoftmax(NamedTuple):
    """The largest score and the sum of weights so far, for each of a thread's rows."""

    dtype: DType  # of the values
    rows: int
    is_exact: bool = False  # it calls expf


class Sorter(NamedTuple):
    """Rows that a block sorts together, or that its one thread sorts."""

    kind: Literal["block", "serial"]
    entry: SortEntry
    sizes: tuple[int, ...]


class Divisor(NamedTuple):
    """A run-time size that indices are divided by. A narrow one holds its inverse too."""

    is_wide: bool


Type: TypeAlias = (
    Divisor | DType | Stored | Candidates | Swizzled | Accumulators | OnlineSoftmax | Sorter
)


# Variables


class Let(NamedTuple):
    """A constant. An optional one is left out if nothing after it uses its name."""

    tag: Tag
    dtype: DType
    name: Name
    value: Expression
    optional: bool = False


class Declare(NamedTuple):
    """A variable. An array may start from a list of values, and is zero where that ends."""

    tag: Tag
    type: Type
    name: Name
    shape: tuple[int, ...] = ()
    start: Expression | list[Expression] | None = None
    shared: bool = False


class DynamicShared(NamedTuple):
    """Names the bytes of shared memory that the launch asks for."""

    tag: Tag
    name: Name
    alignment: int = 128


class Overlay(NamedTuple):
    """Names an array of arrays of `shape`, which starts some bytes into dynamic shared memory.
    With no shape, it names one value."""

    tag: Tag
    type: Type
    name: Name
    shape: tuple[int, ...] | None
    memory: Name
    start: int


class Assign(NamedTuple):
    """A store, if the place is in global memory."""

    tag: Tag
    place: Expression
    value: Expression


class Accumulate(NamedTuple):
    tag: Tag
    place: Expression
    value: Expression | Candidate
    combine: Combine


class Rank(NamedTuple):
    """Accumulates a candidate into one element of an array of them."""

    tag: Tag
    candidates: Name
    subscript: Expr
    value: Candidate
    combine: Combine


class AddExponential(NamedTuple):
    """Adds `exp(value - maximum)` to a sum, which it first rescales if `value` is the greater."""

    tag: Tag
    place: Expression
    maximum: Name
    value: Expression


class Evaluate(NamedTuple):
    """For the effect alone, as of an index check whose position nothing uses."""

    tag: Tag
    value: Expression


# Memory


class LoadVector(NamedTuple):
    """Fills an array from aligned memory. With `valid`, only that many elements are read."""

    tag: Tag
    array: Expression
    source: Expression
    valid: Name | None = None


class StoreVector(NamedTuple):
    tag: Tag
    place: Expression
    array: Expression
    valid: Name | None = None


class Atomic(NamedTuple):
    tag: Tag
    place: Global
    value: Expression
    combine: Combine


class Prefetch(NamedTuple):
    tag: Tag
    source: Global
    elements: Expression


class CopyAsync(NamedTuple):
    """Starts a copy of 16 bytes to shared memory. Unless `inside`, they are zeros."""

    tag: Tag
    place: Expression
    source: Global
    inside: Expression | None


class CommitCopies(NamedTuple):
    """Makes one group of the copies that the thread has started since the last."""

    tag: Tag


class WaitForCopies(NamedTuple):
    tag: Tag
    pending: int  # the newest groups, which may still be under way


# Collectives and GEMM steps


class Barrier(NamedTuple):
    tag: Tag


class BlockScan(NamedTuple):
    """Scans the arrays of `threads` threads in place, starting from `carry`, which it updates."""

    tag: Tag
    threads: int
    array: Name
    carry: Name
    combine: Combine


class Sort(NamedTuple):
    """Sorts a sorter's first `rows`, in which each `run` of entries is already in order."""

    tag: Tag
    sorter: Name
    run: int
    rows: Expression


class MultiplyAccumulate(NamedTuple):
    """The block adds the matmul of two tiles in shared memory to its `Accumulators`."""

    tag: Tag
    accumulators: Name
    a: Expression
    b: Expression


class WaitForAccumulators(NamedTuple):
    """With wgmma, a `MultiplyAccumulate` only starts the work."""

    tag: Tag
    accumulators: Name


class ProxyFence(NamedTuple):
    """Makes the thread's stores to shared memory visible to wgmma."""

    tag: Tag


class WriteAccumulators(NamedTuple):
    tag: Tag
    accumulators: Name
    tile: Name
    transposed: bool


class TakeAccumulators(NamedTuple):
    """Fills an array with one of the thread's runs of adjacent results. All lanes take part."""

    tag: Tag
    accumulators: Name
    array: Name
    run: Expr


class PutAccumulators(NamedTuple):
    """Replaces a run of two."""

    tag: Tag
    accumulators: Name
    array: Name
    run: Expr


class SoftmaxStep(NamedTuple):
    tag: Tag
    softmax: Name
    action: Literal[
        "rescale",
        "exponentiate",
        "weigh",
        "normalise",
        "normalise_or_zero",
        "normalise_without_nan",
    ]
    operands: tuple[Expression, ...]


class MultiplyTiles(NamedTuple):
    """One thread adds the matmul of two of its own arrays to a third."""

    tag: Tag
    result: Name
    a: Name
    b: Name


# Control

Unroll: TypeAlias = int | Literal["fully", "independent"] | None
"""The last tells a host compiler that no trip reads what another writes."""


class For(NamedTuple):
    """Counts from `start` while it is below all of `ends`."""

    tag: Tag
    dtype: DType
    name: Name
    start: Expression
    ends: tuple[Expression, ...]
    body: list["Statement"]
    step: int = 1
    unroll: Unroll = None


class If(NamedTuple):
    tag: Tag
    test: Expression
    body: list["Statement"]


class Scope(NamedTuple):
    """Statements whose names are their own."""

    tag: Tag
    body: list["Statement"]


class Return(NamedTuple):
    tag: Tag


class Gap(NamedTuple):
    """An empty line."""


Block: TypeAlias = For | If | Scope
Statement: TypeAlias = (
    Let
    | Declare
    | DynamicShared
    | Overlay
    | Assign
    | Accumulate
    | Rank
    | AddExponential
    | Evaluate
    | LoadVector
    | StoreVector
    | Atomic
    | Prefetch
    | CopyAsync
    | CommitCopies
    | WaitForCopies
    | Barrier
    | BlockScan
    | Sort
    | MultiplyAccumulate
    | WaitForAccumulators
    | ProxyFence
    | WriteAccumulators
    | TakeAccumulators
    | PutAccumulators
    | SoftmaxStep
    | MultiplyTiles
    | Block
    | Return
    | Gap
)


class Kernel(NamedTuple):
    """All that decides what a kernel does. Its own name and its comment are the printer's."""

    threads: int
    parameters: tuple[Pointer | Scalar, ...]
    body: list[Statement]
