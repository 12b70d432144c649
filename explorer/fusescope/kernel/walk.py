"""The two walks over a kernel's tree that its readers share."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from fusescope.ir.index import Condition, Digit, Expr, Integer, Variable
from fusescope.kernel.expressions import Held, Name, Operated, is_wide
from fusescope.kernel.statements import For, If, Scope, Statement

BLOCKS = (For, If, Scope)


def statements(body: list[Statement]) -> Iterator[Statement]:
    """Each before those inside it."""
    for statement in body:
        yield statement
        if isinstance(statement, BLOCKS):
            yield from statements(statement.body)


def leaves(tree: Any) -> list[Any]:
    """The names, numbers, dtypes, tags and so on, in order. Each tuple or list is announced by its
    type and its length, so no two trees have the same leaves."""
    found: list[Any] = []
    _collect((tree,), found)
    return found


def _collect(parts: Any, found: list[Any]) -> None:
    for part in parts:
        if isinstance(part, (tuple, list)):
            found += type(part), len(part)
            _collect(part, found)
        elif type(part) is Expr:
            found += _of_index(part)
        elif type(part) is Condition:  # a bound at the end of the range is tested with ==
            found += Condition, part.high == part.expr.low
            _collect((part.low, part.high), found)
            found += _of_index(part.expr)
        else:
            found.append(part)


@lru_cache(maxsize=4096)
def _of_index(index: Expr) -> tuple[Any, ...]:
    """The atoms' ranges have been used up by now, except in choosing 64-bit arithmetic."""
    wide = is_wide(index)
    found: list[Any] = [Expr, len(index.terms), index.constant, wide]
    for atom, factor in index.terms:
        found += factor, wide and atom.high, *_of_atom(atom)
    return tuple(found)


def _of_atom(atom: Integer) -> list[Any]:
    if isinstance(atom, Digit):
        return [Digit, atom.stride, atom.extent, *_of_index(atom.of)]
    if isinstance(atom, Operated):
        return [atom.operator, *_of_index(atom.left), *_of_index(atom.right)]
    if isinstance(atom, Held):
        return leaves(atom.place)
    assert isinstance(atom, Variable)
    return [atom.name if is_built_in(atom) else Name(atom.name)]


def is_built_in(variable: Variable) -> bool:
    """As `threadIdx.x` is."""
    return "." in variable.name
