"""Writes formulas of the run-time sizes in C++ and in Python. A number stays as it is."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fusescope.ir.dtypes import Shape
from fusescope.ir.sizes import Real, Size, SizeGuard, at_most, bound_of, is_dynamic, mapped
from fusescope.ir.sizes.numbers import of_terms, terms_of


@dataclass(frozen=True)
class Language:
    """Formats. `checked_quotient` gives 0 for a divisor of 0, and no float operation raises."""

    quotient: str
    checked_quotient: str
    as_double: str
    power: str
    not_finite: Mapping[str, str]
    both: str
    greatest: str


C = Language(
    quotient="{} / {}",
    checked_quotient="quotient({}, {})",
    as_double="double({})",
    power="std::pow({}, {})",
    not_finite={"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"},
    both=" && ",
    greatest="std::max<int64_t>({{{}}})",
)
PYTHON = Language(
    quotient="{} // {}",
    checked_quotient="_quotient({}, {})",
    as_double="np.float64({})",
    power="np.power({}, {})",
    not_finite={"inf": "np.inf", "-inf": "-np.inf", "nan": "np.nan"},
    both=" and ",
    greatest="max({})",
)


@dataclass(frozen=True)
class Formulas:
    """`names` has the parameter that holds each size."""

    names: Mapping[str, str]
    language: Language

    def __call__(self, value: Any) -> str:
        if type(value) is Size:
            return value.written(self.names.__getitem__, self._quotient)
        if type(value) is not Real:
            return str(value) if math.isfinite(value) else self.language.not_finite[str(value)]
        a, b = map(self._double, value.operands)
        return self.language.power.format(a, b) if value.op == "**" else f"{a} {value.op} {b}"

    def _quotient(self, of: str, by: str, may_be_zero: bool) -> str:
        if may_be_zero:
            return self.language.checked_quotient.format(of, by)
        return self.language.quotient.format(of, by)

    def _double(self, value: Any) -> str:
        if type(value) is Size:
            return self.language.as_double.format(self(value))
        if type(value) is not Real:
            return self(float(value))
        return self(value) if value.op == "**" else f"({self(value)})"

    def condition(self, guards: Iterable[SizeGuard]) -> str:
        return self.language.both.join(self.conditions(guards))

    def conditions(self, guards: Iterable[SizeGuard]) -> list[str]:
        return [f"{self(x.left)} {x.relation} {self(x.right)}" for x in guards]

    def greatest(self, sizes: Iterable[int]) -> str:
        kept: list[int] = []
        for size in sizes:
            if not any(at_most(size, other) for other in kept):
                kept = [*(other for other in kept if not at_most(other, size)), size]
        listed = ", ".join(map(self, kept))
        return listed if len(kept) == 1 else self.language.greatest.format(listed)

    def tuple_of(self, sizes: Iterable[int]) -> str:
        parts = list(map(self, sizes))
        return f"({', '.join(parts)}{',' * (len(parts) == 1)})"

    def in_words(self, value: Any) -> str:
        """A formula or a guard, for people."""
        is_number = type(value) in (int, float)
        return str(value) if is_number else value.written(name=self.names.__getitem__)

    def described(self, shape: Shape) -> tuple[int | str, ...]:
        return tuple(self.in_words(size) if is_dynamic(size) else size for size in shape)


def divides_by_a_size(formulas: Any) -> bool:
    found: list[bool] = []

    def note(of: str, by: str, may_be_zero: bool) -> str:
        found.append(may_be_zero)
        return of

    mapped(formulas, lambda formula: formula.written(quotient=note))
    return any(found)


def bound_of_all(formulas: Any) -> int:
    """Of every size in them, up to a constant."""
    sizes: list[int] = []

    def include(formula: Any) -> None:
        if type(formula) is Real:
            mapped(formula.operands, include)
        else:
            sizes.append(formula)

    mapped(formulas, include)
    return of_terms(tuple(term for term in terms_of(bound_of(sizes)) if term[0]))
