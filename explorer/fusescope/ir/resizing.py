"""Replaces a graph's run-time sizes: by numbers, or by sizes of which more is known."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from fusescope.ir.graph import Graph, Node
from fusescope.ir.sizes import Size, SizeGuard, at_most, is_dynamic, mapped, named, symbols_in
from fusescope.ir.sizes.numbers import of_terms, proven, terms_of
from fusescope.ir.sizes.polynomials import Floor, Symbol, as_number, of_atom
from fusescope.ir.sizes.text import in_whole_sizes

Substitution = Callable[[Symbol], int]
ENDLESS = 2**62


def size_of(symbol: Symbol) -> int:
    return symbol.low if symbol.low == symbol.high else of_terms(of_atom(symbol))


def substituted(value: Any, substitution: Substitution) -> Any:
    return mapped(value, lambda formula: formula.substituted(substitution))


def resized(graph: Graph, substitution: Substitution) -> Graph:
    new = cache(lambda formula: formula.substituted(substitution))
    return replace(graph, nodes=tuple(_resized(node, new) for node in graph.nodes))


def _resized(node: Node, new: Callable[[Any], Any]) -> Node:
    shape, attrs = mapped(node.shape, new), mapped(node.attrs, new)
    if node.op == "size" and not is_dynamic(attrs["formula"]):
        with np.errstate(over="ignore"):
            return replace(
                node, op="constant", attrs={"value": np.array(attrs["formula"], node.dtype)}
            )
    if node.op == "call":
        attrs = {**attrs, "kernel": attrs["kernel"].resized(new)}
    return Node(node.name, node.op, node.inputs, shape, node.dtype, attrs, node.origin)


def at_sizes(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    """The graph that holds only numbers."""
    if not sizes:
        return graph
    return replace(resized(graph, lambda symbol: sizes[symbol.name] // symbol.unit), guards=())


def in_units(symbol: Symbol, unit: int) -> int:
    """The same size, known to be a multiple of `unit`."""
    low, high = -(-symbol.low // unit), None if symbol.high is None else symbol.high // unit
    example, unit_in_all = symbol.example // unit, symbol.unit * unit
    smaller = symbol._replace(example=example, low=low, high=high, unit=unit_in_all)
    return size_of(smaller) * unit


def refined(graph: Graph, examples: Mapping[str, int]) -> Graph:
    """With what its guards say of each size built into that size, so that proofs can use it.
    `examples`, which pass the guards, become the sizes' examples."""
    every = [(x.left, x.right) for x in graph.guards], [(x.shape, x.attrs) for x in graph.nodes]
    known = known_of(graph.guards, symbols_in(every), examples)
    return replace(resized(graph, known.__getitem__), guards=strongest(graph.guards))


def known_of(
    guards: Iterable[SizeGuard], symbols: Iterable[Symbol], examples: Mapping[str, int]
) -> dict[Symbol, int]:
    known = {x: size_of(x._replace(example=examples[x.name])) for x in symbols}
    whole = [x for x in guards if isinstance(x.left, int) and isinstance(x.right, int)]
    for guard in sorted(whole, key=lambda guard: guard.relation != "=="):
        gap = substituted(guard.left - guard.right, known.__getitem__)
        if is_dynamic(gap) and (found := _learnt(gap, guard)):
            known = substituted(known, only(*found))
    return known


def only(old: Symbol, new: int) -> Substitution:
    return lambda symbol: new if symbol == old else size_of(symbol)


def _learnt(gap: Size, guard: SizeGuard) -> tuple[Symbol, int] | None:
    """Only what the guard implies: a bound rules out the sizes at which it surely fails."""
    if guard.relation in ("==", "!="):
        return _solved(gap) if guard.relation == "==" else None
    spare = gap if guard.relation == ">=" else -gap
    symbol, *others = symbols_in(spare)

    def fails(**bounds: Any) -> bool:
        return at_most(substituted(spare, lambda _: size_of(symbol._replace(**bounds))), -1)

    narrower = symbol
    if not others:
        low = _last(lambda n: fails(high=n), symbol.low - 1, symbol.example) + 1
        beyond = ENDLESS if symbol.high is None else symbol.high + 1
        end = _last(lambda n: fails(low=n, example=n), beyond, symbol.example)
        narrower = symbol._replace(low=low, high=None if end == ENDLESS else end - 1)
    if not at_most(0, substituted(spare, only(symbol, size_of(narrower)))):
        whole = of_terms(in_whole_sizes(terms_of(spare)))
        fact = terms_of(substituted(whole, lambda each: named(each.name, 0)))
        narrower = narrower._replace(facts=(*symbol.facts, fact))
    return symbol, size_of(narrower)


def _last(holds: Callable[[int], bool], good: int, bad: int) -> int:
    while abs(good - bad) > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good


def _solved(gap: Size) -> tuple[Symbol, int] | None:
    """What makes `gap` zero for all sizes: a size in terms of others, or as a multiple."""
    for monomial, k in reversed(gap.terms):
        symbol = monomial[0] if len(monomial) == 1 else None
        if isinstance(symbol, Symbol) and (rest := size_of(symbol) * k - gap) % k == 0:
            others = symbols_in(rest)
            if symbol not in others and proven(rest // k, ">=", symbol.low):
                return symbol, rest // k
    for quotient in (x for monomial, _ in gap.terms for x in monomial if isinstance(x, Floor)):
        unit = as_number(quotient.by) or 1
        for symbol in (x for x in symbols_in(of_terms(quotient.of)) if x.example % unit == 0):
            is_alone = len(symbols_in(of_terms(quotient.of))) == 1
            remainder = size_of(symbol) % unit
            if is_alone and _is_multiple(gap, remainder):
                return symbol, in_units(symbol, unit)
    return None


def _is_multiple(gap: int, remainder: int) -> bool:
    """Then, where the gap is zero, so is the remainder."""
    return bool(terms_of(remainder)) and not is_dynamic(gap // remainder) and gap % remainder == 0


def strongest(guards: Iterable[SizeGuard]) -> tuple[SizeGuard, ...]:
    """Without those that follow from one other, as `n >= 1` does from `n >= 3`."""
    kept: list[SizeGuard] = []
    for guard in guards:
        if not any(_implies(other, guard) for other in kept):
            kept = [*(other for other in kept if not _implies(guard, other)), guard]
    return tuple(kept)


def _implies(first: SizeGuard, second: SizeGuard) -> bool:
    if repr(first) == repr(second):
        return True
    sides = first.left, first.right, second.left, second.right
    if not all(isinstance(side, int) for side in sides) or first.relation == "!=":
        return False
    ours, theirs = first.left - first.right, second.left - second.right
    if second.relation == "==":
        return False
    relations = ("<", ">") if second.relation == "!=" else (second.relation,)
    return any(
        first.relation in ("==", f"{relation[0]}=") and proven(theirs, relation, ours)  # type: ignore[arg-type]
        for relation in relations
    )
