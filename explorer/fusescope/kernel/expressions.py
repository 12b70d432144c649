"""The expressions of a kernel. Each is a tuple of its parts, so one walk serves every reader."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fusescope.ir.dtypes import INT32, INT64, DType, accumulator_of
from fusescope.ir.index import Expr, Guard, Integer, Variable
from fusescope.ir.ops import Elementwise
from fusescope.ir.sizes import at_most, is_dynamic
from fusescope.plan import Access

INT_MAX = 2**31 - 1


class Name(str):
    """A variable, which an index expression calls by the same letters. Only the printer reads
    them. To every other reader, a name is equal to another or it is not."""

    __slots__ = ()


class Constant(NamedTuple):
    """`bits` are those of the register that holds a value of `dtype`."""

    dtype: DType
    bits: bytes

    @classmethod
    def of(cls, value: Any, dtype: DType) -> "Constant":
        return cls(dtype, np.asarray(value).astype(dtype).astype(accumulator_of(dtype)).tobytes())


# Places


class Element(NamedTuple):
    """Of an array in registers or in shared memory."""

    array: "Expression"
    subscript: "Expression"


class Held(Variable):
    """An atom of an index whose value is read from a register, as a gather's is."""

    __slots__ = ("place",)

    def __init__(self, place: "Expression", low: int, high: int) -> None:
        label, inner = "", place
        while isinstance(inner, Element):
            assert isinstance(inner.subscript, Expr)
            label, inner = f"[{''.join(inner.subscript.variables)}]{label}", inner.array
        super().__init__(f"{inner}{label}", low, high)
        self.place = place


class Operated(Integer):
    """An atom of an index that multiplies or divides by a run-time size."""

    __slots__ = ("left", "operator", "right")

    def __init__(self, left: Expr, operator: str, right: Expr, high: int, weight: int = 1) -> None:
        """`weight` only orders the terms of a sum."""
        self.left, self.operator, self.right = left, operator, right
        self.low, self.high, self.multiple = min(left.low, 0), high, weight
        self.key = f"({left.key}){operator}({right.key})<{high}:{weight}>"
        self.variables = left.variables | right.variables


class Pointer(NamedTuple):
    """A parameter that points to a buffer."""

    name: Name
    dtype: DType
    access: Access
    may_overlap: bool = False  # with another one: an argument, and its new value


class Scalar(NamedTuple):
    """A parameter that is passed by value. An index or a loop's end may use an integer one."""

    name: Name
    dtype: DType


@dataclass(frozen=True)
class Traffic:
    """The bytes of a buffer that one load or store moves over the whole grid."""

    access: object  # several statements may share one out among them
    nbytes: int
    limit: int  # the buffer's size
    stream: tuple[str, int]  # the buffer with the direction, and the sweep


class Global(NamedTuple):
    """An element of global memory."""

    pointer: Name
    offset: Expr
    traffic: Traffic | None = None


# Values


class Load(NamedTuple):
    """A half is widened to float."""

    source: Global
    dtype: DType


class LoadByte(NamedTuple):
    """A bool, read as a byte and compared with zero."""

    source: Global


class Operation(NamedTuple):
    """An elementwise op on operands of `dtype`, before any rounding to half."""

    op: Elementwise
    dtype: DType
    operands: tuple["Expression", ...]
    fast: bool = False


class Cast(NamedTuple):
    value: "Expression"
    source: DType
    target: DType


class Rounded(NamedTuple):
    """To `dtype` if that is a half, and still in a float register."""

    value: "Expression"
    dtype: DType


class Narrowed(NamedTuple):
    """As memory holds a value of `dtype`."""

    value: "Expression"
    dtype: DType


class Signed(NamedTuple):
    """An index computed with `threadIdx.x` as an int. CUDA's own is unsigned."""

    value: Expr


class Test(NamedTuple):
    guard: Guard


class Comparison(NamedTuple):
    left: "Expression"
    relation: Literal["<", ">=", "!="]
    right: "Expression"


class Choice(NamedTuple):
    """The value of the first case whose test holds. No other is evaluated."""

    cases: tuple[tuple["Expression", "Expression"], ...]
    otherwise: "Expression"


class CheckedIndex(NamedTuple):
    """A position below `extent`. Out of range it is -1, and `code` goes to the status word."""

    value: "Expression"
    dtype: DType
    extent: int
    status: Name
    code: int


class Candidate(NamedTuple):
    """A value with its position, as argmax and argmin compare them."""

    value: "Expression"
    position: "Expression"


class Position(NamedTuple):
    """An index, converted to the type that a candidate keeps."""

    value: Expr
    dtype: DType


class RowStatistic(NamedTuple):
    """Of one of the thread's rows in an online softmax: its maximum or its sum, by the lane."""

    softmax: Name
    row: Expr


class SortEntry(NamedTuple):
    """The type of a sorter's elements. A `placed` one carries its position."""

    dtype: DType
    descending: bool
    placed: bool


class NewEntry(NamedTuple):
    type: SortEntry
    value: "Expression"
    position: "Expression"


class Sorted(NamedTuple):
    """An entry of a sorter, or a part of it."""

    sorter: Name
    row: Expr
    column: Expr
    part: str | None


class Member(NamedTuple):
    """Of a candidate."""

    of: "Expression"
    member: Literal["value", "position"]


class Combine(NamedTuple):
    """The way in which the reduction or scan `op` merges two values of `dtype`."""

    op: str
    dtype: DType


class Reduce(NamedTuple):
    """A collective: every one that takes part gets the combination of all their values.

    Those are `sizes[0]` threads of a warp or a block; the threads of a block of `sizes[0]` that lie
    `sizes[1]` apart; or one thread's array of values or of candidates.
    """

    among: Literal["warp", "block", "column", "array", "ranked_array"]
    sizes: tuple[int, ...]
    value: "Expression"
    combine: Combine


Expression: TypeAlias = (
    int
    | Name
    | Expr
    | Constant
    | Element
    | Global
    | Load
    | LoadByte
    | Operation
    | Cast
    | Rounded
    | Narrowed
    | Signed
    | Test
    | Comparison
    | Choice
    | CheckedIndex
    | Candidate
    | Position
    | RowStatistic
    | NewEntry
    | Sorted
    | Member
    | Reduce
)


def element(array: Expression, *subscripts: Expression) -> Expression:
    for subscript in subscripts:
        array = Element(array, subscript)
    return array


def either(test: Expression, value: Expression, otherwise: Expression) -> Choice:
    return Choice(((test, value),), otherwise)


def least(a: Expression, b: Expression) -> Choice:
    return either(Comparison(a, "<", b), a, b)


_taken_to_fit: ContextVar[list[int] | None] = ContextVar("sizes that fit an int", default=None)


@contextmanager
def narrow_indices(reaches: list[int] | None) -> Iterator[None]:
    """With a list, an index whose range depends on run-time sizes is an int. Its highest value is
    added to the list, and the kernel is right only for sizes at which all of those fit."""
    token = _taken_to_fit.set(reaches)
    try:
        yield
    finally:
        _taken_to_fit.reset(token)


def index_dtype(highest: int) -> DType:
    if at_most(highest, INT_MAX):
        return INT32
    if not is_dynamic(highest) or (reaches := _taken_to_fit.get()) is None:
        return INT64
    reaches.append(highest)
    return INT32


def is_wide(index: Expr) -> bool:
    """Whether a partial sum of the index may need more than 32 bits."""
    reach = sum(abs(k) * max(abs(atom.low), abs(atom.high)) for atom, k in index.terms)
    return abs(index.constant) + reach > INT_MAX
