"""Run-time sizes as PyTorch's `SymInt`, `SymFloat` and `SymBool`, whose nodes are made here.

A comparison becomes a guard. The exception is a question that PyTorch asks only to take a short
cut, such as whether an axis has one element. That is answered as for large sizes, with no guard,
because the long way is right for all.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from fusescope.frontends.torch import private, strides
from fusescope.frontends.tracing import trees
from fusescope.ir.resizing import Substitution, substituted
from fusescope.ir.sizes import Real, Size, at_example, at_most, is_dynamic
from fusescope.ir.sizes.guards import MIRRORED, OPPOSITES, TESTS, Relation
from fusescope.ir.sizes.numbers import compared, proven, real

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
LARGE = 10**6
LIBRARY = ("torch.", f"{__package__}.decompositions")


def lengths(sizes: Sequence[int]) -> list[Any]:
    """A tensor's shape or strides."""
    wrapped: Any = torch.SymInt
    return [wrapped(Number(x, is_length=True)) if type(x) is Size else x for x in sizes]


def ours(value: Any) -> Any:
    """With a `Size` or a `Real` for each symbolic number. A truth is decided."""
    return private.tree_map_only(SYMBOLIC, our_number, value)


def our_number(value: Any) -> Any:
    if type(value) is torch.SymBool:
        return bool(value)
    number = value.node.value
    return real("*", number, 1.0) if value.node.is_float() and type(number) is Size else number


def with_our_sizes(result: Any) -> Any:
    """The same for a function's result. A `torch.Size` cannot hold them, and becomes a tuple."""

    def holds_one(value: Any) -> bool:
        return any(type(x) in SYMBOLIC for x in (value if type(value) is torch.Size else [value]))

    def opened(value: Any) -> Any:
        return None if holds_one(value) else trees.members(value)

    def changed(_: str, x: Any) -> Any:
        return ours(tuple(x) if type(x) is torch.Size else x) if holds_one(x) else x

    if not any(map(holds_one, trees.leaves(result, opened))):
        return result
    return trees.map_leaves(changed, result, opened=opened)


class _Node:
    """What PyTorch asks of every node. With no hint, it leaves questions of layout to the node."""

    _hint = hint = constant = None

    def is_int(self) -> bool:
        return False

    is_float = is_bool = is_nested_int = has_hint = is_int

    def is_constant(self) -> bool:
        raise NotImplementedError

    def is_symbolic(self) -> bool:
        return not self.is_constant()

    def wrap_int(self, value: int) -> "Number":
        return Number(value, is_length=value >= 0)

    def wrap_float(self, value: float) -> "Number":
        return Number(value, is_real=True)

    def wrap_bool(self, value: bool) -> "Condition":
        return Known(value)

    def clone(self) -> Any:
        return self

    def _graph_repr(self) -> str:
        return repr(self)

    str = _graph_repr


@dataclass(frozen=True, eq=False, repr=False)
class Number(_Node):
    """`is_length` is for the sizes of axes and their products. A float may hold a `Size`."""

    value: Any
    is_real: bool = False
    is_length: bool = False

    def __repr__(self) -> str:
        return repr(self.value)

    def __getattr__(self, name: str) -> Any:
        """Any other function of a size, and anything that only PyTorch's own nodes can do."""
        if name.startswith("__") or not is_dynamic(self.value):
            raise AttributeError(name)
        self.value.needed()

    def is_int(self) -> bool:
        return not self.is_real

    def is_float(self) -> bool:
        return self.is_real

    def is_constant(self) -> bool:
        return not is_dynamic(self.value)

    def maybe_as_int(self) -> int | None:
        return self.value if type(self.value) is int else None

    def int_(self, *_: Any) -> Any:
        return self.value if self.is_constant() else self.value.needed()

    guard_int = guard_float = int_

    def bool_(self) -> bool:
        return bool(self.value)

    def sym_float(self) -> "Number":
        return Number(float(self.value) if self.is_constant() else self.value, is_real=True)

    def sym_sum(self, terms: Sequence["Number"]) -> "Number":
        return Number(sum(term.value for term in terms))

    def sym_max(self, other: "Number") -> "Number":
        return other if _is_less(self, other) else self

    def sym_min(self, other: "Number") -> "Number":
        return self if _is_less(self, other) else other

    def pos(self) -> "Number":
        return self


def _is_less(a: Number, b: Number) -> bool:
    """Either answer is right where they are equal."""
    if not (a.is_real or b.is_real) and (at_most(a.value, b.value) or at_most(b.value, a.value)):
        return at_most(a.value, b.value)
    return _compare(a, "<=", b, sys._getframe(2)).bool_()


def _arithmetic(name: str, function: Callable[..., Any], is_real: bool | None = None) -> None:
    def method(*operands: Number) -> Number:
        value = function(*(x.value for x in operands))
        is_length = name == "mul" and all(x.is_length for x in operands)
        kind = any(x.is_real for x in operands) if is_real is None else is_real
        return Number(value, kind, is_length)

    setattr(Number, name, method)


for _name in ("add", "sub", "mul", "mod", "neg", "abs", "lshift", "rshift"):
    _arithmetic(_name, getattr(operator, _name))
for _names, _function, _is_real in (
    ("floordiv int_floordiv", operator.floordiv, False),
    ("truediv int_truediv float_truediv", operator.truediv, True),
    ("pow pow_by_natural float_pow", operator.pow, None),
    ("sym_sqrt", lambda x: x**0.5, True),
    ("floor", math.floor, False),
    ("ceil", math.ceil, False),
    ("trunc sym_int", lambda x: math.floor(x) if _is_never_negative(x) else math.trunc(x), False),
):
    for _name in _names.split():
        _arithmetic(_name, _function, _is_real)


class Condition(_Node):
    """It is also its own `expr` and `shape_env`, which is where PyTorch's Python asks about it."""

    def decided(self, guess: bool | None = None, is_demanded: bool = False) -> bool:
        """`guess` is an answer that PyTorch can go on with at any size."""
        raise NotImplementedError

    def in_example(self) -> bool:
        raise NotImplementedError

    def sym_not(self) -> "Condition":
        raise NotImplementedError

    def is_bool(self) -> bool:
        return True

    def is_constant(self) -> bool:
        return type(self) is Known

    def sym_and(self, other: "Condition") -> "Condition":
        return _joined(all, self, other)

    def sym_or(self, other: "Condition") -> "Condition":
        return _joined(any, self, other)

    and_, or_ = sym_and, sym_or

    def sym_ite(self, then: _Node, otherwise: _Node) -> _Node:
        return then if self.decided() else otherwise

    def sym_float(self) -> Number:
        return self.wrap_float(float(self.decided()))

    def bool_(self, *_: Any) -> bool:
        return self.decided()

    guard_bool = guard_size_oblivious = bool_

    def expect_true(self, *_: Any) -> bool:
        return self.decided(is_demanded=True)

    def guard_or_false(self, *_: Any) -> bool:
        return self.decided(False)

    def guard_or_true(self, *_: Any) -> bool:
        return self.decided(True)

    def statically_known_true(self, *_: Any) -> bool:
        return self.is_constant() and self.decided()

    @property
    def expr(self) -> "Condition":
        return self

    shape_env = expr

    def evaluate_sym_node(self, node: Any, fallback_value: bool | None = None, **_: Any) -> bool:
        return self.decided(fallback_value)

    def _maybe_evaluate_static(self, *_: Any, **__: Any) -> bool | None:
        return self.decided() if self.is_constant() else None


@dataclass(frozen=True, eq=False)
class Known(Condition):
    value: bool

    def decided(self, guess: bool | None = None, is_demanded: bool = False) -> bool:
        return self.value

    in_example = decided

    def sym_not(self) -> Condition:
        return Known(not self.value)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Condition):
    left: Any
    relation: Relation
    right: Any
    is_short_cut: bool

    def __repr__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"

    def in_example(self) -> bool:
        return TESTS[self.relation](*at_example((self.left, self.right)))

    def sym_not(self) -> Condition:
        return Comparison(self.left, OPPOSITES[self.relation], self.right, self.is_short_cut)

    def decided(self, guess: bool | None = None, is_demanded: bool = False) -> bool:
        """A size whose example is 1 may be meant to broadcast, so that one gets the truth."""
        if guess is not None or self.is_short_cut:
            when_large = self._holds(lambda _: LARGE)
            keeping_ones = self._holds(lambda x: LARGE if x.example > 1 else x.example)
            answer = when_large if guess is None else guess
            if answer == self.in_example() or (keeping_ones == when_large and not is_demanded):
                return answer
        return compared(self.left, self.relation, self.right)

    def _holds(self, value_of: Substitution) -> bool:
        return TESTS[self.relation](*substituted((self.left, self.right), value_of))


@dataclass(frozen=True, eq=False)
class Joined(Condition):
    """`join` is `all` or `any`."""

    join: Callable[[Any], bool]
    parts: tuple[Condition, ...]

    def in_example(self) -> bool:
        return self.join(part.in_example() for part in self.parts)

    def sym_not(self) -> Condition:
        return Joined(any if self.join is all else all, tuple(x.sym_not() for x in self.parts))

    def decided(self, guess: bool | None = None, is_demanded: bool = False) -> bool:
        """A part that settles it goes first, so that the others cost no guard."""
        parts = sorted(self.parts, key=lambda part: part.in_example() == (self.join is all))
        return self.join(part.decided(guess, is_demanded) for part in parts)


def _joined(join: Callable[[Any], bool], a: Condition, b: Condition) -> Condition:
    for known, other in (a, b), (b, a):
        if type(known) is Known:
            return other if known.value == (join is all) else known
    return Joined(join, (a, b))


def _compare(a: Number, relation: Relation, b: Number, caller: FrameType | None) -> Condition:
    x, y = (whole_if_possible(each.value) for each in (a, b))
    if not is_dynamic(x, y):
        return Known(TESTS[relation](x, y))
    for outcome, asked in (True, relation), (False, OPPOSITES[relation]):
        if _is_proven(x, asked, y):
            return Known(outcome)
    if (asker := _asker(caller)) and not asker.startswith(LIBRARY):
        return Known(compared(x, relation, y))  # so that the program has a real bool
    return Comparison(x, relation, y, _is_short_cut(a, relation, b, asker))


def whole_if_possible(x: Any) -> Any:
    return int(x) if type(x) is float and x.is_integer() else x


def _is_proven(x: Any, relation: Relation, y: Any) -> bool:
    if isinstance(x, int) and isinstance(y, int):
        return proven(x, relation, y)
    return relation == ">=" and type(y) is int and y <= 0 and _is_never_negative(x)


def _is_never_negative(x: Any) -> bool:
    """PyTorch checks that of the base of a power."""
    if type(x) is Real:
        return x.op != "-" and all(map(_is_never_negative, x.operands[: 2 - (x.op == "**")]))
    return at_most(0, x)


def _asker(caller: FrameType | None) -> str:
    """The module that wrote a comparison. It is empty for PyTorch's C++."""
    if _module_of(caller) != private.SYM_NODE_MODULE:
        return ""
    while caller is not None and _module_of(caller) in (private.SYM_NODE_MODULE, "torch"):
        caller = caller.f_back
    return _module_of(caller)


def _is_short_cut(a: Number, relation: Relation, b: Number, asker: str) -> bool:
    """Whether it asks if a length is 0 or 1. PyTorch's Python also asks about 1 to avoid a
    division by zero, so there only 0 counts."""
    if a.is_constant():
        a, b, relation = b, a, MIRRORED.get(relation, relation)
    if not (a.is_length and type(b.value) is int):
        return False
    return bool(b.value - (relation in ("<", ">=")) <= (0 if asker else 1))


def _module_of(frame: FrameType | None) -> str:
    return str(frame and frame.f_globals.get("__name__"))


def _comparison(relation: Relation) -> Callable[[Number, Number], Condition]:
    return lambda a, b: _compare(a, relation, b, sys._getframe(1))


def _layout_question(answer: Callable[..., bool]) -> Callable[..., Condition]:
    def method(_: Number, shape: Sequence[Number], steps: Sequence[Number]) -> Condition:
        return Known(answer([x.value for x in shape], [x.value for x in steps]))

    return method


for _relation, _test in TESTS.items():
    setattr(Number, _test.__name__, _comparison(_relation))
for _name, _answer in strides.QUESTIONS.items():
    setattr(Number, _name, _layout_question(_answer))
