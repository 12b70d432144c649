"""Questions about numbers that may be run-time sizes. Only those that say so record a guard."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

from fusescope.ir.sizes import polynomials as poly
from fusescope.ir.sizes.guards import because, proving
from fusescope.ir.sizes.numbers import Real, Size, compared, of_terms, proven, terms_of
from fusescope.ir.sizes.polynomials import Symbol
from fusescope.ir.sizes.text import in_whole_sizes

GROWTH = 1009


def is_dynamic(*values: object) -> bool:
    return any(type(value) is Size or type(value) is Real for value in values)


def whole(value: Any) -> int:
    """`operator.index`, which lets a size through."""
    return value if type(value) is Size else operator.index(value)


def typical(size: int) -> int:
    """The example's value, and at least 1, for a choice that only decides the speed."""
    return max(size.example, 1) if type(size) is Size else size


def grown(size: int) -> int:
    """A rank for sorting, in which `n * m` comes after `n` whatever the example."""
    if type(size) is not Size:
        return size
    return _grown(size.terms)


@poly.remembered
def _grown(terms: poly.Polynomial) -> int:
    """Factor by factor, since a difference of sizes may not grow with them."""
    number, parts = poly.factors(terms)
    values = (poly.value(part, lambda symbol: symbol.example + GROWTH) for part in parts)
    return number * math.prod(max(abs(each), 2) for each in values)


def smaller(a: int, b: int) -> int:
    """Of two estimates."""
    return a if (typical(a), grown(a)) <= (typical(b), grown(b)) else b


def maximum(a: int, b: int) -> int:
    """`max`, with a guard only if neither is always the greater."""
    return b if at_most(a, b) else a if a >= b else b


def minimum(a: int, b: int) -> int:
    return b if at_most(b, a) else a if a <= b else b


def at_most(a: int, b: int) -> bool:
    """Whether `a <= b` for all sizes."""
    return proven(a, "<=", b) if type(a) is Size or type(b) is Size else a <= b


def may_exceed(a: int, b: int) -> bool:
    return not at_most(a, b)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two shapes, are equal for all sizes."""
    if type(a) is int and type(b) is int:
        return a == b
    if type(a) is tuple and type(b) is tuple and Size not in map(type, a + b):
        return a == b
    with proving():
        return bool(a == b)


def are_equal(a: Any, b: Any) -> bool:
    """Of two sizes or two shapes, as in the example. If they are, that may be a guard."""
    if type(a) is tuple:
        alike = at_example(a) == at_example(tuple(b))
        return alike and all(map(are_equal, a, b))
    if type(a) is not Size and type(b) is not Size:
        return bool(a == b)
    return at_example(a) == at_example(b) and compared(a, "==", b)


def bounded(size: int, most: int, reason: str) -> bool:
    """Whether `size <= most` in the example. If so, that may be a guard."""
    with because(reason):
        return at_example(size) <= most and size <= most


def divides(divisor: int, size: int) -> bool:
    """For all sizes."""
    if type(divisor) is Size or type(size) is Size:
        return not poly.divided(terms_of(size), terms_of(divisor))[1]
    return size % divisor == 0


def multiple_of(size: int) -> int:
    """A number that always divides it."""
    return poly.content(size.terms) if type(size) is Size else size


def common_divisor(*sizes: int) -> int:
    """`math.gcd`. With run-time sizes it may be one itself, and need not be the greatest."""
    if Size not in map(type, sizes):
        return math.gcd(*sizes)
    return of_terms(reduce(poly.common_factor, map(terms_of, sizes), ()))


def magnitude(size: int) -> int:
    """At least its absolute value."""
    if type(size) is not Size:
        return abs(size)
    if at_most(0, size) or at_most(size, 0):
        return size if at_most(0, size) else -size
    return of_terms(poly.upper_bound(size.terms))


def bound_of(sizes: Iterable[int]) -> int:
    """One size, with no quotient and no negative term, that is at least the magnitude of each."""
    most: dict[poly.Monomial, int] = {}
    for size in sizes:
        for monomial, k in poly.upper_bound(in_whole_sizes(terms_of(size))):
            most[monomial] = max(most.get(monomial, 0), k)
    return of_terms(poly.summed(most.items()))


def periods_below(size: int, divisor: int) -> int | None:
    """A simple `q` for which `q * divisor <= size` is proven, given a positive divisor. With
    numbers it is the quotient."""
    if type(size) is not Size and type(divisor) is not Size:
        return size // divisor
    quotient, remainder = map(of_terms, poly.divided(terms_of(size), terms_of(divisor)))
    if type(divisor) is not Size:
        floored = of_terms(poly.summed((x, k // divisor) for x, k in terms_of(size)))
        tried = [quotient + remainder // divisor] * (type(remainder) is int) + [0, floored]
    else:
        tried = [quotient, quotient - 1, 0]
    spare = divisor - multiple_of(divisor)  # never negative, though that has no proof
    fits = (q for q in tried if at_most(q * divisor, size) or at_most(q * divisor + spare, size))
    return next(fits, None)


def periods_above(size: int, divisor: int) -> int:
    """At least `size // divisor`, given a positive divisor."""
    if type(divisor) is not Size:
        return size // divisor
    found = (poly.floor(terms_of(x), divisor.terms) for x in (size, magnitude(size)))
    return next((of_terms(terms) for terms in found if terms is not None), magnitude(size))


def length_of(start: int, stop: int, step: int = 1) -> int:
    """`len(range(start, stop, step))`. That the range does not run backwards may be a guard."""
    span = stop - start if step > 0 else start - stop
    return (span + abs(step) - 1) // abs(step) if span + abs(step) - 1 >= 0 else 0


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """With each `Size` and `Real` replaced, through tuples, lists, dicts and slices."""
    kind = type(value)
    if kind is Size or kind is Real:
        return function(value)
    if kind is dict:
        return {key: mapped(each, function) for key, each in value.items()}
    if kind is slice:
        return slice(*mapped((value.start, value.stop, value.step), function))
    if kind is tuple or kind is list:
        return kind([x if type(x) is int else mapped(x, function) for x in value])
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make(mapped(tuple(value), function))
    return value


def evaluated(value: Any, sizes: Mapping[str, int]) -> Any:
    return mapped(value, lambda formula: formula.at(sizes))


def at_example(value: Any) -> Any:
    return mapped(value, operator.attrgetter("example"))


def symbols_in(value: Any) -> list[Symbol]:
    found: list[Symbol] = []
    mapped(value, lambda formula: found.extend(formula.symbols()))
    return list(dict.fromkeys(found))


def holds_sizes(value: Any) -> bool:
    return bool(symbols_in(value))
