"""Index expressions: sums of variables and their digits, simplified as they are built.

Every atom knows its range and a number that divides it. That is enough to turn
`(row * 1024 + col) // 1024` back into `row`, to drop dead guards and to prove alignment.
The operand of a digit is never negative, so C's `/` and `%` mean what Python's do.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from fusescope.ir.dtypes import Shape

remembered = lru_cache(maxsize=2048)
"""Expressions never change, and the kernels of one program build the same ones again and again."""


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
        self.key = f"{name}<{low}:{high}:{multiple}>"
        self.variables = frozenset({name})


class Digit(Integer):
    """`of // stride % extent`; an extent of None leaves the remainder out."""

    __slots__ = ("extent", "of", "stride")

    def __init__(self, of: "Expr", stride: int, extent: int | None) -> None:
        self.of, self.stride, self.extent = of, stride, extent
        self.key = f"({of.key})/{stride}%{extent}"
        self.variables = of.variables
        exact = of.multiple // stride if of.multiple % stride == 0 else 1
        self.multiple = math.gcd(exact, extent or 0)
        self.low = 0 if extent else of.low // stride
        self.high = extent - self.multiple if extent else of.high // stride


class Expr(Integer):
    """`constant + sum(coefficient * atom)`. Build these with operators and `total`."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: Iterable[tuple[Integer, int]] = (), constant: int = 0) -> None:
        self.terms = tuple(sorted(terms, key=lambda term: (-abs(term[1]), term[0].key)))
        self.constant = constant
        self.key = "".join(f"{k}*{atom.key}+" for atom, k in self.terms) + str(constant)
        self.low = constant + sum(k * (a.low if k > 0 else a.high) for a, k in self.terms)
        self.high = constant + sum(k * (a.high if k > 0 else a.low) for a, k in self.terms)
        self.multiple = math.gcd(constant, *(k * atom.multiple for atom, k in self.terms))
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
    return of_atom(Variable(name, 0, extent - 1)) if extent > 1 else ZERO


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
    terms = sorted(expr.terms, key=lambda term: -abs(term[1]) * term[0].multiple)
    for count in range(1, len(terms) + 1):
        grain = math.gcd(divisor, *(k * atom.multiple for atom, k in terms[:count]))
        if grain == 1:
            break
        small = Expr(terms[count:], expr.constant)
        if small.low // grain == small.high // grain:
            base = small.low // grain * grain
            return Expr(terms[:count], base), small - base
    return expr, ZERO


def _common_factor(expr: Expr, divisor: int) -> tuple[int, Expr]:
    factor = math.gcd(divisor, expr.constant, *(k for _, k in expr.terms))
    return factor, Expr([(a, k // factor) for a, k in expr.terms], expr.constant // factor)


@remembered
def _quotient(expr: Expr, divisor: int) -> Expr:
    if divisor == 1:
        return expr
    if expr.low // divisor == expr.high // divisor:
        return constant(expr.low // divisor)
    rest = Expr([term for term in expr.terms if term[1] % divisor], expr.constant)
    periods = rest.low // divisor
    if periods or len(rest.terms) < len(expr.terms):
        whole = Expr([(a, k // divisor) for a, k in expr.terms if k % divisor == 0], periods)
        return whole + (rest - periods * divisor) // divisor
    large, small = _without_carry(expr, divisor)
    if small != ZERO:
        return large // divisor
    factor, reduced = _common_factor(expr, divisor)
    if factor > 1:
        return reduced // (divisor // factor)
    if isinstance(inner := expr.atom, Digit) and (inner.extent or 0) % divisor == 0:
        higher = inner.of // (inner.stride * divisor)
        return higher % (inner.extent // divisor) if inner.extent else higher
    return of_atom(Digit(expr, divisor, None))


@remembered
def _remainder(expr: Expr, divisor: int) -> Expr:
    expr = Expr([(a, k) for a, k in expr.terms if k * a.multiple % divisor], expr.constant)
    expr -= expr.low // divisor * divisor
    if expr.high < divisor:
        return expr
    large, small = _without_carry(expr, divisor)
    if small != ZERO:
        return large % divisor + small
    factor, reduced = _common_factor(expr, divisor)
    if factor > 1:
        return reduced % (divisor // factor) * factor
    if isinstance(inner := expr.atom, Digit) and (inner.extent or 0) % divisor == 0:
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


Guard = tuple[Condition, ...]
"""Conditions that must all hold. Functions return None for a guard that never holds."""


def within(expr: Expr, low: int | None, high: int | None) -> Guard | None:
    """The guard `low <= expr <= high`, less what the range of `expr` settles."""
    low = None if low is None or low <= expr.low else low - expr.constant
    high = None if high is None or high >= expr.high else high - expr.constant
    expr = Expr(expr.terms)
    if low is None and high is None:
        return ()
    if (low is not None and low > expr.high) or (high is not None and high < expr.low):
        return None
    large, small = _without_carry(expr, math.gcd(low or 0, 0 if high is None else high + 1))
    return (Condition(expr, low, high),) if small == ZERO else within(large, low, high)


def both(first: Guard | None, second: Guard | None) -> Guard | None:
    """The two guards at once, with the bounds on each expression merged."""
    if first is None or second is None:
        return None
    merged = {condition.expr: condition for condition in first}
    for new in second:
        old = merged.get(new.expr, new)
        low = max((bound for bound in (old.low, new.low) if bound is not None), default=None)
        high = min((bound for bound in (old.high, new.high) if bound is not None), default=None)
        if low is not None and high is not None and low > high:
            return None
        merged[new.expr] = Condition(new.expr, low, high)
    return tuple(merged.values())
