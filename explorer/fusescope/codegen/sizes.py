"""Gives a kernel its run-time sizes as parameters.

A template writes indices whose numbers may be sizes. Here each size becomes arithmetic on the
parameters, and each division by one uses a `Divisor`. The printer then meets only names.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fusescope.codegen import numbers
from fusescope.codegen.identifiers import TEMPLATE_VARIABLES
from fusescope.ir.calls import SizeArgument
from fusescope.ir.dtypes import INT32, INT64, DType, as_dtype
from fusescope.ir.graph import Graph
from fusescope.ir.index import Condition, Digit, Expr, Guard, Integer, Variable, constant
from fusescope.ir.sizes import Size, at_most, grown, is_dynamic, magnitude, named
from fusescope.ir.sizes.numbers import of_terms
from fusescope.ir.sizes.polynomials import Atom, Polynomial, Symbol, as_number, factors, of_atom
from fusescope.ir.sizes.text import in_whole_sizes
from fusescope.kernel.expressions import (
    INT_MAX,
    Held,
    Name,
    Operated,
    Scalar,
    index_dtype,
    narrow_indices,
)
from fusescope.kernel.pruning import pruned
from fusescope.kernel.statements import Declare, Divisor, For, Gap, Let, Statement, Tag
from fusescope.kernel.walk import is_built_in, leaves, statements

BEYOND_AN_INT = 1 << 40
UINT64 = as_dtype("uint64")


def length_of(guard: Guard) -> int:
    """About how many characters it takes to write."""
    if any("[" in repr(each) or is_dynamic(each.low, each.high) for each in guard):
        plain = SizeParameters(Graph("", (), ()), Name)
        with narrow_indices([]):
            guard = plain.tree(guard)
    return len(numbers.condition(guard))


class SizeParameters:
    """A range matters from here on only for choosing 64-bit arithmetic, and says no more."""

    def __init__(self, graph: Graph, fresh: Callable[[str], Name]) -> None:
        self._graph, self._fresh = graph, fresh
        self._is_wide = False
        self._taken: set[str] = set()
        self._found: dict[Any, SizeArgument] = {}
        self._divisors: dict[Polynomial, tuple[Name, list[Any]]] = {}
        self._origins: dict[str, str] = {}
        self._indices: dict[Expr, Expr] = {}
        self.arguments: list[SizeArgument] = []
        self.tag: Tag | None = None

    @property
    def parameters(self) -> list[Scalar]:
        return [Scalar(Name(each.name), each.dtype) for each in self.arguments]

    def real(self, formula: float, dtype: DType) -> Name:
        key = str(formula), dtype
        if key not in self._found:
            self._found[key] = SizeArgument(self._fresh("factor"), dtype, formula)
            self._origins[self._found[key].name] = f"{formula}, which the host works out"
        return Name(self._found[key].name)

    def lowered(self, body: list[Statement], tags: Sequence[Tag], is_wide: bool) -> list[Statement]:
        """The body, pruned. `arguments` then has what it still needs."""
        self._is_wide, self._taken = is_wide, _declared(body)
        body = pruned(self.tree(body))
        for tag in tags:
            tag.index = self.tree(tag.index)
        self.tag, used = Tag("Sizes", ""), _names(body)
        divisors: list[Statement] = [
            Declare(self.tag, Divisor(is_wide), name, start=start)
            for name, start in self._divisors.values()
            if name in used
        ]
        used |= _names(divisors)
        order = list(self._graph.named_axes)
        needed = [(key, x) for key, x in self._found.items() if x.name in used]
        needed.sort(key=lambda pair: order.index(pair[0]) if pair[0] in order else len(order))
        self.arguments = [argument for _, argument in needed]
        self.tag.arguments = [str(each.name) for each in self.arguments]
        self.tag.why = " ".join(f"{x} is {self._origins[x]}." for x in self.tag.arguments)
        self.tag.why += " Each launch passes them, so the same code serves other sizes."
        return [*divisors, Gap(), *body] if divisors else body

    def tree(self, part: Any) -> Any:
        kind = type(part)
        if kind is Expr:
            return self._index(part)
        if kind is Size:
            return self._index(constant(part))
        if kind is Condition:
            return Condition(self._index(part.expr), self.tree(part.low), self.tree(part.high))
        if kind is list or kind is tuple:
            return kind(map(self.tree, part))
        return kind(*map(self.tree, part)) if issubclass(kind, tuple) else part

    # Indices

    def _index(self, expr: Expr) -> Expr:
        if expr not in self._indices:
            ends = [x for atom, _ in expr.terms for x in (atom.low, atom.high)]
            if is_dynamic(expr.constant, *ends, *(k for _, k in expr.terms)):
                reaches = (magnitude(k) * _reach(atom) for atom, k in expr.terms)
                index_dtype(magnitude(expr.constant) + sum(reaches))
            terms = [self._term(self._atom(atom), k) for atom, k in expr.terms]
            rest = self._size(expr.constant)
            self._indices[expr] = Expr([*terms, *rest.terms], rest.constant)
        return self._indices[expr]

    def _high(self, high: int) -> int:
        if not is_dynamic(high):
            return high
        if not self._is_wide:
            return 1
        return INT_MAX if at_most(high, INT_MAX) else BEYOND_AN_INT

    def _atom(self, atom: Integer) -> Integer:
        low, high = -1 if is_dynamic(atom.low) else atom.low, self._high(atom.high)
        if isinstance(atom, Held):
            return Held(self.tree(atom.place), low, high)
        if isinstance(atom, Variable):
            high = min(high, INT_MAX) if is_built_in(atom) else high
            return Variable(atom.name, low, high, grown(atom.multiple))
        assert isinstance(atom, Digit)
        found = self._index(atom.of)
        if not is_dynamic(atom.stride, atom.extent):
            digit = Digit(found, atom.stride, atom.extent)
            digit.low, digit.high, digit.multiple = low, high, grown(atom.multiple)
            return digit
        for operator, by in (("/", atom.stride), ("%", atom.extent)):
            if by is not None and by != 1:
                divisor = self._divisor(by) if type(by) is Size else constant(by)
                found = Expr([(Operated(found, operator, divisor, max(high, found.high)), 1)])
        return found.terms[0][0]

    def _term(self, atom: Integer, k: int) -> tuple[Integer, int]:
        if type(k) is not Size:
            return atom, k
        number, parts = factors(in_whole_sizes(k.terms))
        return self._product(atom, [*map(self._polynomial, parts)], abs(grown(k) // number)), number

    def _product(self, first: Integer, others: Sequence[Expr], weight: int = 1) -> Integer:
        for other in others:
            high = BEYOND_AN_INT if self._is_wide else 1
            first = Operated(Expr([(first, 1)]), "*", other, high, weight)
            first.low = -1  # the factor's sign is not known
        return first

    # Sizes

    def _size(self, size: int) -> Expr:
        return (
            self._polynomial(in_whole_sizes(size.terms)) if type(size) is Size else constant(size)
        )

    def _polynomial(self, p: Polynomial) -> Expr:
        number, parts = factors(p)
        if len(parts) > 1 and len(p) > 1:
            first, *others = map(self._polynomial, parts)
            high = BEYOND_AN_INT if self._is_wide else 1
            product = Operated(first, "*", others[0], high)
            return Expr([(self._product(product, others[1:]), number)])
        terms = []
        for monomial, k in (term for term in p if term[0]):
            first, *others = (Expr([(self._size_atom(atom), 1)]) for atom in monomial)
            terms.append((self._product(first.terms[0][0], others), k))
        return Expr(terms, sum(k for monomial, k in p if not monomial))

    def _size_atom(self, atom: Atom) -> Integer:
        high = BEYOND_AN_INT if self._is_wide else 1
        if isinstance(atom, Symbol):
            size = named(atom.name, atom.example)
            origin = self._graph.named_axes.get(atom.name, "a size given at run time")
            return Variable(self._argument(atom.name, atom.name, size, origin), 0, high, 0)
        size = of_terms(of_atom(atom))
        if (by := as_number(atom.by)) is None:
            origin = f"{size}, which the host works out"
            return Variable(self._argument(size.terms, "quotient", size, origin), 0, high, 0)  # type: ignore[attr-defined]
        index_dtype(of_terms(atom.of))
        digit = Digit(self._polynomial(atom.of), by, None)
        digit.low, digit.high, digit.multiple = 0, high, 0
        return digit

    def _argument(self, key: Any, stem: str, size: int, origin: str) -> str:
        if key not in self._found:
            index_dtype(size)
            is_spare = stem in TEMPLATE_VARIABLES.split() and stem not in {*self._taken, "status"}
            name = (
                stem if is_spare else self._fresh(f"{stem}_size" if stem in self._taken else stem)
            )
            self._found[key] = SizeArgument(name, INT64 if self._is_wide else INT32, size)
            self._origins[name] = origin
        return self._found[key].name

    def _divisor(self, size: Size) -> Expr:
        terms = in_whole_sizes(size.terms)
        if terms not in self._divisors:
            stem = "_".join(dict.fromkeys(symbol.name for symbol in size.symbols()))
            is_named = terms == named(stem, size.example).terms  # type: ignore[attr-defined]
            stem = stem if is_named else f"{stem}_span"
            start: list[Any] = [self._index(constant(size))]
            if not self._is_wide:
                inverse = SizeArgument(self._fresh(f"{stem}_inverse"), UINT64, size)
                self._found["inverse", terms] = replace(inverse, is_inverse=True)
                self._origins[inverse.name] = f"what divides by {size} with one multiplication"
                start.append(Name(inverse.name))
            self._divisors[terms] = self._fresh(f"by_{stem}"), start
        return Expr([(Variable(self._divisors[terms][0], 0, 1), 1)])


def _reach(atom: Integer) -> int:
    """A range that is empty at some sizes has a highest value below zero there."""
    return magnitude(atom.high + 1) + (0 if at_most(0, atom.low) else magnitude(atom.low))


def _names(body: list[Statement]) -> set[str]:
    return {leaf for leaf in leaves(body) if type(leaf) is Name}


def _declared(body: list[Statement]) -> set[str]:
    return {each.name for each in statements(body) if isinstance(each, (Let, For, Declare))}
