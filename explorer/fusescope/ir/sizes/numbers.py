"""`Size` and `Real`: stand-ins for the ints and floats that follow from run-time sizes."""

import hashlib
import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from fusescope.errors import SizeNeededError
from fusescope.ir.sizes import polynomials as poly
from fusescope.ir.sizes.guards import MIRRORED, OPPOSITES, TESTS, NumpyTrace, Relation, current
from fusescope.ir.sizes.polynomials import Polynomial, Symbol
from fusescope.ir.sizes.text import Quotient, in_python, in_whole_sizes, written

if TYPE_CHECKING:  # so that shapes stay tuples of ints
    _Int: TypeAlias = int
    _Float: TypeAlias = float
else:
    _Int = _Float = object


class _Formula:
    """What the two kinds share."""

    __slots__ = ()
    example: Any

    def written(self, name: Callable[[str], str] = str, quotient: Quotient = in_python) -> str:
        raise NotImplementedError

    def symbols(self) -> Iterator[Symbol]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.written()

    __str__ = __repr__

    def __format__(self, specification: str) -> str:
        return self.written()

    def __copy__(self, memo: object = None) -> Any:
        return self

    __deepcopy__ = __pos__ = __copy__

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """An operand with a protocol of its own comes first."""
        kinds = {type(x) for x in inputs} - {Size, Real, np.ndarray}
        if (trace := _numpy_trace()) is None or any(hasattr(x, "__array_ufunc__") for x in kinds):
            return NotImplemented
        return trace.ufunc_of_sizes(ufunc, method, *inputs, **options)

    @property
    def __array_interface__(self) -> NoReturn:
        """NumPy would make an array of objects, whose results have other dtypes than an int's."""
        if _numpy_trace():
            self.needed()
        raise AttributeError("__array_interface__")

    def needed(self, *_: Any) -> NoReturn:
        names = " and ".join(dict.fromkeys(symbol.name for symbol in self.symbols()))
        error = SizeNeededError(
            f"This needs the value of `{self}`, which is given only at run time. A size may be "
            "compared, computed with and used in shapes, but a loop over it, int() or math.sqrt() "
            f"would fix it. Write n ** 0.5 and array ops, or take {names} out of dynamic=."
        )
        if trace := _numpy_trace():
            trace.needs_size(error)
        raise error

    def _refuse_as_a_key(self) -> None:
        """`n in {1, 2}` would be False with no comparison, and so with no guard."""
        if (guards := current()) is not None and guards.is_tracing:
            caller = sys._getframe(2).f_globals.get("__name__") or ""
            if not caller.startswith("fusescope.") or caller.startswith("fusescope.examples"):
                self.needed()


def _numpy_trace() -> NumpyTrace | None:
    guards = current()
    return None if guards is None else guards.numpy


class Size(_Formula, _Int):
    """A whole number. `isinstance` takes it for an int, and `type` tells the two apart."""

    if not TYPE_CHECKING:
        __slots__ = ("_hash", "example", "terms")
    terms: Polynomial

    def __init__(self, terms: Polynomial) -> None:
        self.terms, self._hash = terms, hash(terms)
        self.example = poly.value(terms, operator.attrgetter("example"))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __reduce_ex__(self, protocol: Any) -> Any:
        return of_terms, (self.terms,)

    @property
    def key(self) -> str:
        """A digest that covers what is known of its symbols too."""
        return _key(self.terms)

    def at(self, sizes: Mapping[str, int]) -> int:
        return poly.value(self.terms, lambda symbol: sizes[symbol.name] // symbol.unit)

    def substituted(self, of_symbol: Callable[[Symbol], int]) -> int:
        return of_terms(poly.substituted(self.terms, lambda symbol: terms_of(of_symbol(symbol))))

    def symbols(self) -> Iterator[Symbol]:
        return poly.symbols(self.terms)

    def written(self, name: Callable[[str], str] = str, quotient: Quotient = in_python) -> str:
        return written(self.terms, name, quotient)

    def __hash__(self) -> int:
        self._refuse_as_a_key()
        return self._hash

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> int:
        return self * -1

    def __invert__(self) -> int:
        return -1 - self

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __round__(self, digits: Any = None) -> int:
        return self if not digits else self.needed()

    __floor__ = __ceil__ = __trunc__ = _Formula.__copy__
    __index__ = __int__ = __float__ = __complex__ = bit_length = _Formula.needed


class Real(_Formula, _Float):
    """A float, such as `length ** -0.5`. `op` is one of `+ - * / **`, in double precision."""

    if not TYPE_CHECKING:
        __slots__ = ("example", "op", "operands")

    def __init__(self, op: str, *operands: Any) -> None:
        self.op, self.operands = op, operands
        self.example = _computed(op, *(getattr(x, "example", x) for x in operands))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __reduce_ex__(self, protocol: Any) -> Any:
        return real, (self.op, *self.operands)

    def at(self, sizes: Mapping[str, int]) -> float:
        return _computed(self.op, *(x.at(sizes) if _is_formula(x) else x for x in self.operands))

    def substituted(self, of_symbol: Callable[[Symbol], int]) -> float:
        parts = (x.substituted(of_symbol) if _is_formula(x) else x for x in self.operands)
        return real(self.op, *parts)

    def symbols(self) -> Iterator[Symbol]:
        return (symbol for x in self.operands if _is_formula(x) for symbol in x.symbols())

    def written(self, name: Callable[[str], str] = str, quotient: Quotient = in_python) -> str:
        parts = (x.written(name, quotient) if _is_formula(x) else repr(x) for x in self.operands)
        return f" {self.op} ".join(f"({x})" if " " in x or x[0] == "-" else x for x in parts)

    def __hash__(self) -> int:
        self._refuse_as_a_key()
        return hash(self.written())

    def __bool__(self) -> bool:
        return self != 0.0

    def __neg__(self) -> float:
        return self * -1.0

    def __abs__(self) -> float:
        return self if self >= 0 else -self

    def __floor__(self) -> int:
        """Of `n / 2` or `n * 1.5`, which a double holds well enough for any array's size."""
        (a, b), op = self.operands, self.op
        a, b = (b, a) if op == "*" and type(a) is float else (a, b)
        if op == "/" and isinstance(a, int) and isinstance(b, int):
            return a // b
        if op in ("*", "/") and type(a) is Size and type(b) is float and math.isfinite(b):
            ratio = Fraction(b) if op == "*" else 1 / Fraction(b)
            if Fraction(b).limit_denominator(1024) == b:
                return a * ratio.numerator // ratio.denominator
        self.needed()

    def __ceil__(self) -> int:
        a, b = self.operands
        return -Real(self.op, -a, b).__floor__() if self.op in ("*", "/") else self.needed()

    def __trunc__(self) -> int:
        return self.__floor__() if self >= 0 else self.__ceil__()

    __int__ = __float__ = __complex__ = __round__ = is_integer = _Formula.needed


@poly.remembered
def _key(terms: Polynomial) -> str:
    return f"[{hashlib.blake2b(repr(terms).encode(), digest_size=6).hexdigest()}]"


def named(name: str, example: int) -> int:
    return Size(poly.of_atom(Symbol(name, example)))


def of_terms(terms: Polynomial) -> int:
    value = poly.as_number(terms)
    return Size(terms) if value is None else value


def terms_of(size: int) -> Polynomial:
    return size.terms if type(size) is Size else poly.number(int(size))


def real(op: str, a: Any, b: Any) -> float:
    return Real(op, a, b) if _is_formula(a) or _is_formula(b) else _computed(op, a, b)


def _is_formula(value: object) -> bool:
    return type(value) is Size or type(value) is Real


_REAL_OPS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}


def _computed(op: str, a: float, b: float) -> float:
    """As C does it: a division by zero is infinite."""
    with np.errstate(all="ignore"):
        return float(_REAL_OPS[op](float(a), float(b)))


# Arithmetic


def _floor_divided(a: int, b: int) -> int:
    if type(b) is not Size and b == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    quotient, remainder = poly.divided(terms_of(a), terms_of(b))
    if not remainder:
        return of_terms(quotient)
    if getattr(b, "example", b) < 0:
        a, b = -a, -b
    guards = current()
    if guards is not None and guards.is_tracing and not b > 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    if (found := poly.floor(terms_of(a), terms_of(b))) is not None:
        return of_terms(found)
    if a >= 0:
        return of_terms(poly.of_atom(poly.Floor(terms_of(a), terms_of(b))))
    return -1 - _floor_divided(-1 - a, b)


def _power(base: int, exponent: int) -> Any:
    if type(exponent) is Size:
        exponent.needed()
    return math.prod([base] * exponent) if exponent >= 0 else Real("**", base, exponent)


_ON_WHOLE_NUMBERS: dict[str, Callable[[int, int], Any]] = {
    "add": lambda a, b: of_terms(poly.plus(terms_of(a), terms_of(b))),
    "sub": lambda a, b: of_terms(poly.plus(terms_of(a), terms_of(b), -1)),
    "mul": lambda a, b: of_terms(poly.times(terms_of(a), terms_of(b))),
    "truediv": lambda a, b: Real("/", a, b),
    "pow": _power,
    "floordiv": _floor_divided,
    "mod": lambda a, b: a - a // b * b,
    "divmod": lambda a, b: (a // b, a % b),
    "lshift": lambda a, b: a * 2**b,
    "rshift": lambda a, b: a // 2**b,
    "and": lambda a, b: a % (b + 1) if type(b) is int and b >= 0 and not b & (b + 1) else None,
    "or": lambda a, b: None,
    "xor": lambda a, b: None,
}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}


def _plain(value: Any) -> Any:
    """A number as one of the four types that formulas are made of; None for anything else."""
    if type(value) is int or _is_formula(value):
        return value
    if issubclass(type(value), (int, np.integer)):
        return int(value)
    return float(value) if issubclass(type(value), numbers.Real) else None


def _operator(name: str, reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if issubclass(type(other), np.generic) and _numpy_trace():
            return NotImplemented  # NumPy's own operator gives the result the scalar's dtype
        if (other := _plain(other)) is None:
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        if type(self) is Size and (type(other) is int or type(other) is Size):
            result = _ON_WHOLE_NUMBERS[name](a, b)
            return self.needed() if result is None else result
        return Real(_SIGNS[name], a, b) if name in _SIGNS else self.needed()

    return method


# Comparisons


def proven(a: int, relation: Relation, b: int) -> bool:
    gap = poly.plus(terms_of(a), terms_of(b), -1)
    if relation == "==":
        return not gap
    if relation == "!=":
        step = math.gcd(*(k for monomial, k in gap if monomial))
        return proven(a, "<", b) or proven(a, ">", b) or bool(step and poly.content(gap) % step)
    sign = 1 if relation[0] == ">" else -1
    return poly.is_never_negative(poly.plus(poly.number(len(relation) - 2), gap, sign))


def compared(a: Any, relation: Relation, b: Any) -> bool:
    """As in the example. Unless that is proven, it becomes a guard."""
    outcome = TESTS[relation](getattr(a, "example", a), getattr(b, "example", b))
    relation = relation if outcome else OPPOSITES[relation]
    if (guards := current()) is None:
        return outcome
    if type(b) is float and type(a) is Size and not math.isfinite(b):
        return outcome
    b = int(b) if type(b) is float and type(a) is Size and b.is_integer() else b
    if not (isinstance(a, int) and isinstance(b, int)):
        guards.add(a, relation, b)
    elif not proven(a, relation, b):
        guards.add(*_tidied(a, relation, b))
    return outcome


def _tidied(a: int, relation: Relation, b: int) -> tuple[int, Relation, int]:
    """With no negative term but a lone number, and no common factor."""
    gap = a - b
    if relation in ("<", ">"):
        gap, relation = (gap + 1, "<=") if relation == "<" else (gap - 1, ">=")
    if relation == "!=" and (proven(gap, ">=", 0) or proven(gap, "<=", 0)):
        return _tidied(gap, ">" if proven(gap, ">=", 0) else "<", 0)
    terms = in_whole_sizes(terms_of(gap))
    for signed in (terms, poly.plus((), terms, -1)) if relation in ("==", "!=") else ():
        if poly.as_remainder(signed):
            return of_terms(signed), relation, 0
    if terms[0][1] < 0:
        terms, relation = poly.plus((), terms, -1), MIRRORED.get(relation, relation)
    step = math.gcd(*(k for monomial, k in terms if monomial))
    left = of_terms(tuple((monomial, k // step) for monomial, k in terms if monomial and k > 0))
    right = of_terms(poly.plus(poly.times(terms_of(left), poly.number(step)), terms, -1))
    if relation in ("==", "!=") and poly.content(terms) != step:
        return left * step, relation, right
    right = -(-right // step) if relation == ">=" else right // step
    (atom, *others), k = terms_of(left)[0]
    is_alone = len(terms_of(left)) == k == 1 and not others and relation in ("<=", ">=")
    if is_alone and isinstance(atom, poly.Floor) and (by := poly.as_number(atom.by)):
        return _tidied(of_terms(atom.of), relation, right * by + (by - 1) * (relation == "<="))
    return left, relation, right


def _comparison(relation: Relation) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if (other := _plain(other)) is None:
            return NotImplemented
        if relation in ("==", "!="):
            if type(other) is not type(self):
                are_same = False
            else:
                are_same = (
                    self.terms == other.terms if type(self) is Size else f"{self}" == f"{other}"
                )
            if are_same or (guards := current()) is None or not guards.is_tracing:
                return are_same == (relation == "==")
        return compared(self, relation, other)

    return method


for _kind in (Size, Real):
    for _name in _ON_WHOLE_NUMBERS:
        setattr(_kind, f"__{_name}__", _operator(_name, reflected=False))
        setattr(_kind, f"__r{_name}__", _operator(_name, reflected=True))
    for _relation, _test in TESTS.items():
        setattr(_kind, f"__{_test.__name__}__", _comparison(_relation))
