"""How a polynomial is written, such as `batch * (height - 2) * 64`."""

from collections.abc import Callable

from fusescope.ir.sizes.polynomials import (
    Atom,
    Floor,
    Polynomial,
    Symbol,
    as_number,
    as_remainder,
    factors,
    number,
    of_atom,
    plus,
    times,
)

Quotient = Callable[[str, str, bool], str]
"""From the two operands, and whether the divisor may be zero."""


def in_python(of: str, by: str, may_be_zero: bool) -> str:
    return f"{of} // {by}"


def written(p: Polynomial, name: Callable[[str], str] = str, quotient: Quotient = in_python) -> str:
    """No operand of a quotient is negative, so C and Python agree on it."""

    def operand(q: Polynomial, is_divisor: bool = False) -> str:
        text = whole(q)
        is_product = len(q) == 1 and q[0][1] > 0
        return text if " " not in text or (is_product and not is_divisor) else f"({text})"

    def atom(x: Atom) -> str:
        if isinstance(x, Symbol):
            return name(x.name)
        return quotient(operand(x.of), operand(x.by, True), as_number(x.by) is None)

    def product(k: int, parts: list[str]) -> str:
        parts += [str(k)] * (k != 1 or not parts)
        return " * ".join(f"({x})" if " " in x and len(parts) > 1 else x for x in parts)

    def whole(q: Polynomial) -> str:
        if (remainder := as_remainder(q)) and as_number(remainder.by):
            return f"{operand(remainder.of)} % {as_number(remainder.by)}"
        k, parts = factors(q)
        if len(parts) > 1 and len(q) > 1 and k > 0:
            return product(k, [*map(whole, parts)])
        terms = sorted(q, key=lambda term: term[1] < 0)
        text = "".join(f" {'-+'[k > 0]} {product(abs(k), [*map(atom, m)])}" for m, k in terms)
        return text[3:] if text[1:2] == "+" else f"0{text}" if q and q[0][0] else str(k)

    return whole(in_whole_sizes(p))


def in_whole_sizes(p: Polynomial) -> Polynomial:
    """The same value from symbols whose unit is 1."""
    total: Polynomial = ()
    for monomial, k in p:
        term = number(1)
        for atom in monomial:
            if isinstance(atom, Floor):
                atom = Floor(in_whole_sizes(atom.of), in_whole_sizes(atom.by))
            elif k % atom.unit == 0:
                k, atom = k // atom.unit, _whole(atom)
            else:
                atom = Floor(of_atom(_whole(atom)), number(atom.unit))
            term = times(term, of_atom(atom))
        total = plus(total, term, k)
    return total


def _whole(symbol: Symbol) -> Symbol:
    return Symbol(symbol.name, symbol.example * symbol.unit)
