"""Polynomials in named sizes and in quotients of them, and what can be proven of one.

A polynomial is a tuple of (monomial, coefficient), the leading term first. A monomial is a sorted
tuple of atoms. No atom is ever negative, which is what the proofs rest on.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias


class Symbol(NamedTuple):
    """The size `name` divided by `unit`, which is known to divide it. The rest describe that."""

    name: str
    example: int
    low: int = 0
    high: int | None = None
    unit: int = 1
    facts: tuple["Polynomial", ...] = ()  # that are never negative, of `Symbol(name, 0)`s


class Floor(NamedTuple):
    """`of // by`, and zero if `by` is."""

    of: "Polynomial"
    by: "Polynomial"


Atom: TypeAlias = Symbol | Floor
Monomial: TypeAlias = tuple[Atom, ...]
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]

remembered = lru_cache(maxsize=8192)
DEEPEST_PROOF = 6


@remembered
def _order(atom: Atom) -> tuple[bool, str]:
    return type(atom) is Floor, repr(atom)


def _leading_first(term: tuple[Monomial, int]) -> object:
    return -len(term[0]), [*map(_order, term[0])]


def summed(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    totals: dict[Monomial, int] = {}
    for monomial, k in terms:
        totals[monomial] = totals.get(monomial, 0) + k
    return tuple(sorted((x for x in totals.items() if x[1]), key=_leading_first))  # type: ignore[arg-type]


def number(value: int) -> Polynomial:
    return (((), value),) if value else ()


def of_atom(atom: Atom) -> Polynomial:
    return (((atom,), 1),)


def as_number(p: Polynomial) -> int | None:
    return 0 if not p else None if p[0][0] else p[0][1]


@remembered
def plus(p: Polynomial, q: Polynomial, weight: int = 1) -> Polynomial:
    return summed([*p, *((monomial, k * weight) for monomial, k in q)])


@remembered
def times(p: Polynomial, q: Polynomial) -> Polynomial:
    return summed((tuple(sorted(a + b, key=_order)), j * k) for a, j in p for b, k in q)


def content(p: Polynomial) -> int:
    return math.gcd(*(k for _, k in p))


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


@remembered
def divided(p: Polynomial, by: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A quotient and a remainder, by long division. The remainder may have any sign and size."""
    (lead, lead_k), quotient, remainder = by[0], [], []
    while p:
        monomial, k = p[0]
        if (rest := _without(monomial, lead)) is None or k % lead_k:
            remainder.append(p[0])
            p = p[1:]
        else:
            quotient.append((rest, k // lead_k))
            p = plus(p, times((quotient[-1],), by), -1)
    return summed(quotient), summed(remainder)


@remembered
def factors(p: Polynomial) -> tuple[int, tuple[Polynomial, ...]]:
    """A number and the factors that are easy to find, which include those of any shape's size."""
    if as_number(p) is not None:
        return as_number(p) or 0, ()
    k = content(p) * (1 if p[0][1] > 0 else -1)
    p = tuple((monomial, each // k) for monomial, each in p)
    for atom in dict.fromkeys(atom for monomial, _ in p for atom in monomial):
        slope = summed((m, j) for x, j in p if (m := _without(x, (atom,))) is not None)
        for candidate in (of_atom(atom), *factors(slope)[1]):
            quotient, remainder = divided(p, candidate)
            if not remainder and as_number(quotient) is None:
                sign, others = factors(quotient)
                return k * sign, tuple(sorted((candidate, *others), key=repr))
    return k, (p,)


@remembered
def common_factor(p: Polynomial, q: Polynomial) -> Polynomial:
    """One that is never negative, unless it is all of `p` or `q`."""
    if not p or not q:
        return p or q
    (j, ours), (k, theirs) = factors(p), factors(q)
    found, left = number(math.gcd(j, k)), list(theirs)
    for factor in ours:
        if factor in left:
            left.remove(factor)
            found = times(found, factor)
    return found if found in (p, q) or is_never_negative(found) else number(math.gcd(j, k))


@remembered
def floor(p: Polynomial, by: Polynomial) -> Polynomial | None:
    """`p // by` for a positive `by`; None if that needs `p` to be proven not negative."""
    if (divisor := as_number(by)) is not None:
        return _floor_by_number(p, divisor)
    quotient, remainder = divided(p, by)
    small, least = as_number(remainder), content(by)
    if small is not None and -least <= small < least:
        return plus(quotient, number(-(small < 0)))
    for periods in (0, -1):
        rest = plus(remainder, by, -periods)
        if is_never_negative(rest) and is_never_negative(plus(plus(by, rest, -1), number(-1))):
            return plus(quotient, number(periods))
    if (common := common_factor(p, by)) != number(1):
        return floor(divided(p, common)[0], divided(by, common)[0])
    return of_atom(Floor(p, by)) if is_never_negative(p) else None


def _floor_by_number(p: Polynomial, divisor: int) -> Polynomial:
    if p and p[0][0] and all(k < 0 for monomial, k in p if monomial) and divisor > 1:
        return plus((), _floor_by_number(plus(number(divisor - 1), p, -1), divisor), -1)
    whole = summed((monomial, k // divisor) for monomial, k in p)
    rest = summed((monomial, k % divisor) for monomial, k in p)
    if is_never_negative(plus(number(divisor - 1), rest, -1)):
        return whole
    if (common := math.gcd(divisor, *(k for monomial, k in rest if monomial))) > 1:
        rest = summed((monomial, k // common) for monomial, k in rest)
        divisor //= common
    for monomial, k in rest:
        inner = monomial[0] if len(monomial) == k == 1 else None
        if type(inner) is Floor and (by := as_number(inner.by)):
            others = plus(rest, of_atom(inner), -1)
            return plus(whole, _floor_by_number(plus(inner.of, others, by), divisor * by))
    return plus(whole, of_atom(Floor(rest, number(divisor))))


def value(p: Polynomial, of_symbol: Callable[[Symbol], int]) -> int:
    total = 0
    for monomial, k in p:
        for atom in monomial:
            if isinstance(atom, Symbol):
                k *= of_symbol(atom)
            else:
                by = value(atom.by, of_symbol)
                k *= value(atom.of, of_symbol) // by if by else 0
        total += k
    return total


def replaced(p: Polynomial, of_atom: Callable[[Atom], Polynomial]) -> Polynomial:
    terms: list[tuple[Monomial, int]] = []
    for monomial, k in p:
        term = number(k)
        for atom in monomial:
            term = times(term, of_atom(atom))
        terms += term
    return summed(terms)


def substituted(p: Polynomial, of_symbol: Callable[[Symbol], Polynomial]) -> Polynomial:
    def new(atom: Atom) -> Polynomial:
        if isinstance(atom, Symbol):
            return of_symbol(atom)
        of, by = (substituted(part, of_symbol) for part in atom)
        found = floor(of, by) if by else ()
        return of_atom(Floor(of, by)) if found is None else found

    return replaced(p, new)


def symbols(p: Polynomial) -> Iterator[Symbol]:
    for atom in (atom for monomial, _ in p for atom in monomial):
        yield from [atom] if isinstance(atom, Symbol) else (*symbols(atom.of), *symbols(atom.by))


def _least(atom: Atom) -> int:
    if isinstance(atom, Symbol):
        return atom.low
    by = as_number(atom.by)
    return sum(k * math.prod(map(_least, m)) for m, k in atom.of) // by if by else 0


@remembered
def is_never_negative(p: Polynomial, depth: int = DEEPEST_PROOF) -> bool:
    """False means only that no proof was found."""
    if all(k > 0 for _, k in p):
        return True
    if all(k > 0 for _, k in replaced(p, lambda x: plus(of_atom(x), number(_least(x))))):
        return True
    if not depth or value(p, lambda symbol: symbol.example) < 0:
        return False
    k, parts = factors(p)
    if len(parts) > 1 and k > 0 and all(is_never_negative(x, depth - 1) for x in parts):
        return True
    if any(is_never_negative(lower, depth - 1) for lower in _lower_bounds(p)):
        return True
    return any(all(is_never_negative(x, depth - 1) for x in pair) for pair in _by_facts(p))


def _by_facts(p: Polynomial) -> Iterator[tuple[Polynomial, Polynomial]]:
    """Its quotient and remainder by each fact that speaks only of its own symbols."""
    bare = {symbol.name: symbol._replace(facts=()) for symbol in symbols(p)}
    for fact in dict.fromkeys(fact for symbol in symbols(p) for fact in symbol.facts):
        if all(symbol.name in bare for symbol in symbols(fact)):
            own = substituted(fact, lambda x: plus((), of_atom(bare[x.name]), bare[x.name].unit))
            if own:
                yield divided(substituted(p, lambda x: of_atom(bare[x.name])), own)


def as_remainder(p: Polynomial) -> Floor | None:
    """The quotient of which it is the remainder, if there is one."""
    quotients = (atom for monomial, _ in p for atom in monomial if isinstance(atom, Floor))
    return next((x for x in quotients if p == plus(x.of, times(of_atom(x), x.by), -1)), None)


def _lower_bounds(p: Polynomial) -> Iterator[Polynomial]:
    """Each has one atom fewer, and is a positive multiple of something no greater than `p`."""
    for atom in dict.fromkeys(atom for monomial, _ in p for atom in monomial):
        slope = summed((m, k) for x, k in p if (m := _without(x, (atom,))) is not None)
        rest = tuple(term for term in p if atom not in term[0])
        if any(atom in monomial for monomial, _ in slope):
            continue
        falls = is_never_negative(plus((), slope, -1), 1)
        if isinstance(atom, Symbol):
            if falls and atom.high is not None:
                yield plus(rest, slope, atom.high)
        elif (by := as_number(atom.by)) is None:
            if falls:  # the quotient times its divisor is at most what was divided
                share, left = divided(slope, atom.by)
                yield plus(rest, times(slope if left else share, atom.of))
        elif falls or is_never_negative(slope, 1):
            bound = atom.of if falls else plus(atom.of, number(1 - by))
            yield plus(plus(times(slope, bound), rest, by), number(by - 1))  # it is whole


@remembered
def upper_bound(p: Polynomial) -> Polynomial:
    """Of its magnitude, with no quotients and no negative coefficients."""
    terms: list[tuple[Monomial, int]] = []
    for monomial, k in p:
        term, divisor = number(abs(k)), 1
        for atom in monomial:
            term = times(term, of_atom(atom) if isinstance(atom, Symbol) else upper_bound(atom.of))
            divisor *= 1 if isinstance(atom, Symbol) else as_number(atom.by) or 1
        terms += [(each, -(-j // divisor)) for each, j in term]
    return summed(terms)
