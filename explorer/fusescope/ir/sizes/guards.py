"""The conditions on sizes that a trace or a compile has relied on."""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from fusescope.errors import SizeNeededError

Relation = Literal["==", "!=", "<=", ">=", "<", ">"]
TESTS: dict[Relation, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
OPPOSITES: dict[Relation, Relation] = {
    "==": "!=",
    "!=": "==",
    "<=": ">",
    ">=": "<",
    "<": ">=",
    ">": "<=",
}
MIRRORED: dict[Relation, Relation] = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}


@dataclass(frozen=True, eq=False)
class SizeGuard:
    """Each side is a number, a `Size` or a `Real`. `place` is the user's line, or a reason."""

    left: Any
    relation: Relation
    right: Any
    place: str = ""

    def holds(self, sizes: Mapping[str, int]) -> bool:
        sides = (x if type(x) in (int, float) else x.at(sizes) for x in (self.left, self.right))
        return TESTS[self.relation](*sides)

    def written(self, **style: Any) -> str:
        """`style` is as `Size.written` takes it."""
        left, right = (
            repr(x) if type(x) in (int, float) else x.written(**style)
            for x in (self.left, self.right)
        )
        return f"{left} {self.relation} {right}"

    def __repr__(self) -> str:
        return self.written()


class NumpyTrace(Protocol):
    """What a size needs of a trace of NumPy code, where it is an operand like any number."""

    def ufunc_of_sizes(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any: ...

    def needs_size(self, error: SizeNeededError) -> None: ...


@dataclass
class Guards:
    """While a user's function runs, `==` means what it does for ints, and so needs a guard.
    In the compiler it asks whether two sizes are provably equal."""

    is_tracing: bool = False
    place: Callable[[], str] = str
    found: dict[str, SizeGuard] = field(default_factory=dict)
    numpy: NumpyTrace | None = None

    def add(self, left: Any, relation: Relation, right: Any) -> None:
        if (text := repr(SizeGuard(left, relation, right))) not in self.found:
            self.found[text] = SizeGuard(left, relation, right, self.place())

    def __iter__(self) -> Iterator[SizeGuard]:
        return iter(self.found.values())


_current: ContextVar[Guards | None] = ContextVar("where guards on sizes go", default=None)
current = _current.get


@contextmanager
def recording(guards: Guards) -> Iterator[Guards]:
    """Outside any, a size compares as the example's does, as for a drawing."""
    token = _current.set(guards)
    try:
        yield guards
    finally:
        _current.reset(token)


@contextmanager
def because(reason: str) -> Iterator[None]:
    """Gives the compiler's own guards a reason, where a user's have a line."""
    with recording(Guards(False, lambda: reason, (current() or Guards()).found)):
        yield


@contextmanager
def proving() -> Iterator[None]:
    """For a part of a frontend that is right if `==` is False whenever it cannot be proven."""
    outer = current() or Guards()
    with recording(Guards(False, outer.place, outer.found)):
        yield
