"""Index expressions: sums of variables and their digits, simplified as they are built.

Every atom knows its range and a number that divides it. That is enough to turn
`(row * 1024 + col) // 1024` back into `row`, to drop dead guards and to prove alignment.
The operand of a digit is never negative, so C's `/` and `%` mean what Python's do.

Any of the numbers may be a run-time size. Nothing here records a guard: it simplifies only what
holds for all sizes. A divisor is taken to be positive, since an empty axis has no index.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from fusescope.ir.dtypes import Shape
from fusescope.ir.sizes import (
    Size,
    at_most,
    common_divisor,
    divides,
    grown,
    is_dynamic,
    magnitude,
    may_exceed,
    periods_above,
    periods_below,
)

remembered = lru_cache(maxsize=2048)
"""Expressions never change, and the kernels of one program build the same ones again and again."""


def _key(number: int | None) -> object:
    return number.key if type(number) is Size else number


class Integer:
    """An integer in `low..high` that `multiple` divides. Equal keys mean equal expressions."""

    __slots__ = ("high", "key", "low", "multiple", "variables")
    key: str
    low: int
    high: int
    multiple: int
    variables: frozenset[str]

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.key == other.key

    def __repr__(self) -> str:
        return self.key


class Variable(Integer):
    __slots__ = ("name",)

    def __init__(self, name: str, low: int, high: int, multiple: int = 1) -> None:
        self.name, self.low, self.high, self.multiple = name, low, high, multiple
        self.key = f"{name}<{_key(low)}:{_key(high)}:{_key(multiple)}>"
        self.variables = frozenset({name})


class Digit(Integer):
    """`of // stride % extent`; an extent of None leaves the remainder out."""

    __slots__ = ("extent", "of", "stride")

    def __init__(self, of: "Expr", stride: int, extent: int | None) -> None:
        self.of, self.stride, self.extent = of, stride, extent
        self.key = f"({of.key})/{_key(stride)}%{_key(extent)}"
        self.variables = of.variables
        exact = of.multiple // stride if divides(stride, of.multiple) else 1
        self.multiple = common_divisor(exact, extent or 0)
        self.low = 0 if extent or is_dynamic(of.low, stride) else of.low // stride
        self.high = extent - self.multiple if extent else periods_above(of.high, stride)


class Expr(Integer):
    """`constant + sum(coefficient * atom)`. Build these with operators and `total`."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: Iterable[tuple[Integer, int]] = (), constant: int = 0) -> None:
        self.terms = tuple(sorted(terms, key=lambda term: (-abs(grown(term[1])), term[0].key)))
        self.constant = self.low = self.high = constant
        self.key = "".join(f"{_key(k)}*{atom.key}+" for atom, k in self.terms) + f"{_key(constant)}"
        for atom, k in self.terms:
            if at_most(0, k):
                ends = k * atom.low, k * atom.high
            elif at_most(k, 0):
                ends = k * atom.high, k * atom.low
            else:
                reach = magnitude(k) * (magnitude(atom.low) + magnitude(atom.high))
                ends = -reach, reach
            self.low, self.high = self.low + ends[0], self.high + ends[1]
        self.multiple = common_divisor(constant, *(k * atom.multiple for atom, k in self.terms))
        self.variables = frozenset().union(*(atom.variables for atom, _ in self.terms))

    def __add__(self, other: "Expr | int") -> "Expr":
        if isinstance(other, int):
            return total([(self, 1)], other) if other else self
        return total([(self, 1), (other, 1)])

    def __sub__(self, other: "Expr | int") -> "Expr":
        return self + other * -1

    def __mul__(self, factor: int) -> "Expr":
        return self if factor == 1 else total([(self, factor)])

    def __floordiv__(self, divisor: int) -> "Expr":
        return _quotient(self, divisor)

    def __mod__(self, divisor: int) -> "Expr":
        return _remainder(self, divisor)

    @property
    def atom(self) -> Integer | None:
        """The atom, if this is one and nothing more."""
        lone = len(self.terms) == 1 and self.terms[0][1] == 1 and self.constant == 0
        return self.terms[0][0] if lone else None


ZERO = Expr()


def constant(value: int) -> Expr:
    return Expr((), value)


@remembered
def of_atom(atom: Integer) -> Expr:
    return Expr([(atom, 1)])


@remembered
def variable(name: str, extent: int) -> Expr:
    """A variable that counts to `extent`. One that can only be zero is zero."""
    return of_atom(Variable(name, 0, extent - 1)) if is_dynamic(extent) or extent > 1 else ZERO


def total(parts: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """A weighted sum, in which neighbouring digits of one number are joined again."""
    return _total(tuple(parts), offset)


@remembered
def _total(parts: tuple[tuple[Expr, int], ...], offset: int) -> Expr:
    terms: dict[Integer, int] = {}
    for expr, weight in parts:
        offset += expr.constant * weight
        for atom, k in expr.terms:
            terms[atom] = terms.get(atom, 0) + k * weight
    terms = {atom: k for atom, k in terms.items() if k}
    digits = {(a.of, a.stride, k): a for a, k in terms.items() if isinstance(a, Digit)}
    for (of, stride, k), lower in digits.items():
        if lower.extent and (upper := digits.get((of, stride * lower.extent, k * lower.extent))):
            del terms[lower], terms[upper]
            joined = of // stride % (lower.extent * upper.extent) if upper.extent else of // stride
            return total([(Expr(terms.items(), offset), 1), (joined, k)])
    return Expr(terms.items(), offset)


def _without_carry(expr: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Splits off the terms that are too small ever to carry into a multiple of `divisor`.

    In `i + v`, with i a multiple of 4 and v below 4, v never changes `(i + v) // 1024`.
    """
    terms = sorted(expr.terms, key=lambda term: -abs(grown(term[1] * term[0].multiple)))
    for count in range(1, len(terms) + 1):
        grain = common_divisor(divisor, *(k * atom.multiple for atom, k in terms[:count]))
        if grain == 1:
            break
        small = Expr(terms[count:], expr.constant)
        if (period := _only_period(small, grain)) is not None:
            return Expr(terms[:count], period * grain), small - period * grain
    return expr, ZERO


def _only_period(expr: Expr, divisor: int) -> int | None:
    """The quotient, if the range of `expr` leaves only one."""
    period = periods_below(expr.low, divisor)
    return None if period is None or may_exceed(expr.high + 1, (period + 1) * divisor) else period


def _common_factor(expr: Expr, divisor: int) -> tuple[int, Expr]:
    factor = common_divisor(divisor, expr.constant, *(k for _, k in expr.terms))
    return factor, Expr([(a, k // factor) for a, k in expr.terms], expr.constant // factor)


@remembered
def _quotient(expr: Expr, divisor: int) -> Expr:
    if divisor == 1:
        return expr
    if (period := _only_period(expr, divisor)) is not None:
        return constant(period)
    rest = Expr([term for term in expr.terms if not divides(divisor, term[1])], expr.constant)
    periods = periods_below(rest.low, divisor)
    if periods or len(rest.terms) < len(expr.terms):
        whole = Expr([(a, k // divisor) for a, k in expr.terms if divides(divisor, k)])
        return whole + (periods or 0) + (rest - (periods or 0) * divisor) // divisor
    if periods is None:
        shift = magnitude(expr.low)
        return of_atom(Digit(expr + shift * divisor, divisor, None)) - shift
    large, small = _without_carry(expr, divisor)
    if small != ZERO:
        return large // divisor
    factor, reduced = _common_factor(expr, divisor)
    if factor != 1:
        return reduced // (divisor // factor)
    if isinstance(inner := expr.atom, Digit) and divides(divisor, inner.extent or 0):
        higher = inner.of // (inner.stride * divisor)
        return higher % (inner.extent // divisor) if inner.extent else higher
    return of_atom(Digit(expr, divisor, None))


@remembered
def _remainder(expr: Expr, divisor: int) -> Expr:
    expr = Expr(
        [(a, k) for a, k in expr.terms if not divides(divisor, k * a.multiple)], expr.constant
    )
    if (periods := periods_below(expr.low, divisor)) is None:
        return of_atom(Digit(expr + magnitude(expr.low) * divisor, 1, divisor))
    expr -= periods * divisor
    if at_most(expr.high + 1, divisor):
        return expr
    large, small = _without_carry(expr, divisor)
    if small != ZERO:
        return large % divisor + small
    factor, reduced = _common_factor(expr, divisor)
    if factor != 1:
        return reduced % (divisor // factor) * factor
    if isinstance(inner := expr.atom, Digit) and divides(divisor, inner.extent or 0):
        if inner.extent:
            return inner.of // inner.stride % divisor
        return of_atom(Digit(inner.of, inner.stride, divisor))
    return of_atom(Digit(expr, 1, divisor))


def flatten(index: Sequence[Expr], shape: Shape) -> Expr:
    """The row-major offset of `index`."""
    return total((part, math.prod(shape[axis + 1 :])) for axis, part in enumerate(index))


@remembered
def unflatten(offset: Expr, shape: Shape) -> tuple[Expr, ...]:
    """The index at a row-major offset, which is taken to lie inside `shape`."""
    index, stride, size = [], math.prod(shape), math.prod(shape)
    for extent in shape:
        leading = stride == size
        stride //= extent
        digit = offset // stride
        index.append(ZERO if extent == 1 else digit if leading else digit % extent)
    return tuple(index)


def rebuild(expr: Expr, leaf: Callable[[Integer], Expr]) -> Expr:
    """The expression with each atom other than a digit replaced, and simplified again."""
    parts = []
    for atom, k in expr.terms:
        if isinstance(atom, Digit):
            digit = rebuild(atom.of, leaf) // atom.stride
            parts.append((digit % atom.extent if atom.extent else digit, k))
        else:
            parts.append((leaf(atom), k))
    return total(parts, expr.constant)


def substitute(expr: Expr, binding: Mapping[str, Expr]) -> Expr:
    def leaf(atom: Integer) -> Expr:
        bound = isinstance(atom, Variable) and binding.get(atom.name)
        return bound or of_atom(atom)

    return rebuild(expr, leaf)


def with_sizes(expr: Expr, new: Callable[[int], int]) -> Expr:
    """The expression of variables with each of its numbers replaced, and simplified again."""
    parts = []
    for atom, k in expr.terms:
        if isinstance(atom, Digit):
            part = with_sizes(atom.of, new) // new(atom.stride)
            part = part % new(atom.extent) if atom.extent else part
        else:
            assert isinstance(atom, Variable)
            part = variable(atom.name, new(atom.high + 1))
        parts.append((part, new(k)))
    return total(parts, new(expr.constant))


def atoms(expr: Expr) -> Iterator[Integer]:
    """Every atom, those inside digits included."""
    for atom, _ in expr.terms:
        yield atom
        if isinstance(atom, Digit):
            yield from atoms(atom.of)


@dataclass(frozen=True)
class Condition:
    """`low <= expr <= high`, where None is no bound."""

    expr: Expr
    low: int | None
    high: int | None

    def __repr__(self) -> str:
        """It goes into a lookup's key."""
        return f"Condition(expr={self.expr}, low={_key(self.low)}, high={_key(self.high)})"


Guard = tuple[Condition, ...]
"""Conditions that must all hold. Functions return None for a guard that never holds."""


def within(expr: Expr, low: int | None, high: int | None) -> Guard | None:
    """The guard `low <= expr <= high`, less what the range of `expr` settles."""
    low = None if low is None or at_most(low, expr.low) else low - expr.constant
    high = None if high is None or at_most(expr.high, high) else high - expr.constant
    expr = Expr(expr.terms)
    if low is None and high is None:
        return ()
    if _is_empty(low, expr.high) or _is_empty(expr.low, high):
        return None
    large, small = _without_carry(expr, common_divisor(low or 0, 0 if high is None else high + 1))
    return (Condition(expr, low, high),) if small == ZERO else within(large, low, high)


def both(first: Guard | None, second: Guard | None) -> Guard | None:
    """The two guards at once, with the bounds on each expression merged."""
    if first is None or second is None:
        return None
    merged = list(first)
    for new in second:
        for k, old in enumerate(merged):
            if old.expr == new.expr and (joined := _joined(old, new)):
                if _is_empty(joined.low, joined.high):
                    return None
                merged[k] = joined
                break
        else:
            merged.append(new)
    return tuple(merged)


def _is_empty(low: int | None, high: int | None) -> bool:
    return low is not None and high is not None and at_most(high + 1, low)


def _joined(a: Condition, b: Condition) -> Condition | None:
    """None if it depends on the sizes which of two bounds is the tighter."""
    bounds = []
    for ours, theirs, sign in ((a.low, b.low, 1), (a.high, b.high, -1)):
        if ours is None or (theirs is not None and at_most(sign * ours, sign * theirs)):
            bounds.append(theirs)
        elif theirs is None or at_most(sign * theirs, sign * ours):
            bounds.append(ours)
        else:
            return None
    return Condition(a.expr, *bounds)
