"""The adjacent elements that a thread works on at once, and the registers that hold them."""

from dataclasses import dataclass
from typing import NamedTuple

from fusescope.ir.dtypes import INT32
from fusescope.ir.index import Expr, Variable, constant, of_atom, variable
from fusescope.ir.sizes import is_dynamic
from fusescope.kernel.expressions import Element, Expression, Name, index_dtype, least
from fusescope.kernel.statements import For, Let, Statement, Tag, Unroll
from fusescope.schedule.vectors import ELEMENT

COUNT = Name("count")


class Register(NamedTuple):
    """Where a value is: the element at hand, and the array of the whole vector if there is one."""

    value: Expression
    varies: bool = False  # from one element of the vector to the next
    array: Expression | None = None


@dataclass(frozen=True)
class Vector:
    width: int = 1  # on the CPU it may be a run-time size, and then the vector has no arrays
    ragged: bool = False  # only the first `COUNT` elements are valid
    part: range | None = None  # the elements of one segment

    @property
    def index(self) -> Expr:
        if self.part:
            return of_atom(Variable(ELEMENT, self.part[0], self.part[-1]))
        return variable(ELEMENT, self.width)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,) if self.width != 1 else ()

    @property
    def valid(self) -> Name | None:
        return COUNT if self.ragged else None

    def register(self, name: Expression) -> Register:
        return Register(Element(name, self.index), True, name) if self.shape else Register(name)

    def loop(self, tag: Tag, body: list[Statement], unroll: Unroll) -> list[Statement]:
        if self.width == 1 or not body:
            return body
        part = self.part or slice(0, self.width)
        ends: tuple[Expression, ...] = (part.stop,)
        if self.ragged:  # only a loop with a constant end can be unrolled
            ends = (part.stop, COUNT) if unroll == "fully" else (COUNT,)
        return [
            For(tag, index_dtype(part.stop), Name(ELEMENT), part.start, ends, body, unroll=unroll)
        ]


def vector_at(body: list[Statement], tag: Tag, start: Expr, width: int, size: int) -> Vector:
    """The vector that begins at `start`. If the last one is short, `COUNT` says how short."""
    if size % width == 0:
        return Vector(width)
    is_known = not (start.terms or is_dynamic(size))
    count = min(size, width) if is_known else least(constant(size) - start, width)
    body.append(Let(tag, INT32, COUNT, count, optional=True))
    return Vector(width, ragged=True)
