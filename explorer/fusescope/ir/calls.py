"""A hand-written kernel, specialised to its operands, as a node of the graph refers to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fusescope.ir.dtypes import Array, DType, Shape
from fusescope.ir.sizes import evaluated, holds_sizes, is_dynamic, mapped

if TYPE_CHECKING:
    from fusescope.plan import Loader


@dataclass(frozen=True)
class Scalar:
    """A parameter that is passed by value. It is held as bits, so that -0.0 differs from 0.0.

    A struct has a void dtype of its size.
    """

    name: str
    dtype: DType
    bits: int

    @classmethod
    def of(cls, name: str, value: Any, dtype: DType) -> "Scalar":
        array = np.array(value, dtype)
        return cls(name, array.dtype, int.from_bytes(array.tobytes(), "little"))

    @property
    def raw(self) -> bytes:
        """As it lies among the kernel's parameters."""
        return self.bits.to_bytes(self.dtype.itemsize, "little")

    @property
    def value(self) -> Array:
        """An array of no axes."""
        return np.frombuffer(self.raw, self.dtype).reshape(()).copy()

    @property
    def is_struct(self) -> bool:
        return self.dtype.type is np.void


@dataclass(frozen=True)
class SizeArgument:
    """A parameter whose value follows from the run-time sizes: a `Size`, or a `Real`.

    An inverse lets a kernel divide any int that is not negative by `formula` with a multiplication:
    `n / d` is `n * m >> s`, where `s` is 31 plus the bits of `d - 1`, and `m` is `2 ** s / d`
    rounded up. The argument is `s << 32 | m`, and that for 1 if `d` is 0.
    """

    name: str
    dtype: DType
    formula: Any
    is_inverse: bool = False

    def at(self, sizes: Mapping[str, int]) -> Scalar:
        value = evaluated(self.formula, sizes)
        if self.is_inverse:
            shift = 31 + (max(value, 1) - 1).bit_length()
            value = shift << 32 | -(-(1 << shift) // max(value, 1))
        with np.errstate(over="ignore"):
            return Scalar.of(self.name, value, self.dtype)


@dataclass(frozen=True)
class Pointer:
    """A parameter that points to one of a call's operands or results, given by position.

    With only an operand it is read, and with only a result all of it is written. With both, the
    operand is updated in place, and the result is its new value. Parameters that name the same
    operand or the same result get the same address.
    """

    name: str
    operand: int | None = None
    result: int | None = None


def operands_then_results(operands: int, results: int) -> tuple[Pointer, ...]:
    return (
        *(Pointer(f"in_{k}", operand=k) for k in range(operands)),
        *(Pointer(f"out_{k}", result=k) for k in range(results)),
    )


@dataclass(frozen=True, eq=False)
class WrittenKernel:
    """`source` defines `extern "C" __global__ void <entry>(...)`, unless it has a `loader`.

    Its arrays are contiguous. A bounded result is padded, and its count is another result.
    `reference` takes the operands and gives the results, those that are updated in place too.
    """

    op: str
    entry: str
    source: str = field(repr=False)
    parameters: tuple[Pointer | Scalar | SizeArgument, ...]
    results: tuple[tuple[Shape, DType], ...]
    reference: Callable[..., Sequence[Array]] = field(repr=False)
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int = 0
    trusted: bool = False  # part of fusescope, so it needs no trial in the worker
    loader: "Loader | None" = field(default=None, repr=False)  # of a kernel of `fs.load_kernel`

    @property
    def updates(self) -> dict[int, int]:
        """For each operand that it updates in place, the result that takes over its memory."""
        return {
            each.operand: each.result
            for each in self.parameters
            if isinstance(each, Pointer) and each.operand is not None and each.result is not None
        }

    def resized(self, new: Callable[[Any], Any]) -> "WrittenKernel":
        """With each run-time size in its grid, its results and its arguments replaced."""
        if not holds_sizes((self.grid, self.results)) and SizeArgument not in map(
            type, self.parameters
        ):
            return self
        parameters = []
        for each in self.parameters:
            if isinstance(each, SizeArgument):
                each = replace(each, formula=mapped(each.formula, new))
                each = each if is_dynamic(each.formula) else each.at({})
            parameters.append(each)
        grid, results = mapped((self.grid, self.results), new)
        return replace(self, parameters=tuple(parameters), grid=grid, results=results)

    def __repr__(self) -> str:
        return self.op
