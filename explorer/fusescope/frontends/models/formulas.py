"""Evaluates the arithmetic that a model does on shapes, where some sizes are given at run time.

A value that holds one is an array of objects, each a number, a `Size` or a `Real`. A comparison
takes the example's outcome, and is a guard unless it is proven. Integers of 32 bits or more are
taken not to overflow.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from fusescope.errors import SizeNeededError
from fusescope.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, DType, Shape, is_float
from fusescope.ir.evaluator import evaluate_node
from fusescope.ir.graph import Node
from fusescope.ir.ops import COMBINERS
from fusescope.ir.shapes import normal_axis
from fusescope.ir.sizes import Real, divides, is_dynamic, length_of, maximum, minimum, multiple_of
from fusescope.ir.sizes.numbers import real

LARGEST_EXACT = 1 << 24
"""float32 holds every whole number up to this."""

Ratio = tuple[int, int]


def array_of(elements: Iterable[Any], shape: Shape, dtype: DType) -> Array:
    listed = list(elements)
    return np.fromiter(listed, object if is_dynamic(*listed) else dtype).reshape(shape)


def evaluated(node: Node, operands: Sequence[Array], dtypes: Sequence[DType]) -> Array:
    """`dtypes` are those of the operands' nodes."""
    if node.op == "size":
        return array_of([node.attrs["formula"]], (), node.dtype)
    if not (formulas := [x for each in operands if each.dtype == object for x in each.flat]):
        result: Array = evaluate_node(node, operands)
        return result
    first_index = node.record.first_index or len(operands)
    if node.is_elementwise:
        elements = _elementwise(node, operands, dtypes)
    elif node.op in ("sum", "prod", "max", "min", "cumsum", "cumprod"):
        elements = _combined(node, operands[0])
    elif (node.record.moves or node.attrs.get("combine") == "set") and all(
        index.dtype != object for index in operands[first_index:]
    ):
        elements = _moved(node, operands[:first_index], operands[first_index:])
    else:
        _refuse(node.op, *formulas)
    return array_of(elements, node.shape, node.dtype)


def _refuse(op: str, *operands: Any) -> NoReturn:
    formula = next(filter(is_dynamic, operands))
    raise SizeNeededError(
        f"A shape or a setting follows by {op} from `{formula}`, which is given only at run time, "
        "and no exact formula gives the result."
    )


def _moved(node: Node, sources: Sequence[Array], indices: Sequence[Array]) -> list[Any]:
    """The op moves each element's number instead."""
    elements = [x for each in sources for x in each.ravel().tolist()]
    starts = itertools.accumulate((each.size for each in sources), initial=0)
    numbers = [
        np.arange(x.size).reshape(x.shape) + k for x, k in zip(sources, starts, strict=False)
    ]
    return [elements[k] for k in evaluate_node(node, [*numbers, *indices], INT64).flat]


def _combined(node: Node, x: Array) -> list[Any]:
    pairwise = replace(node, op=COMBINERS[node.op].elementwise, attrs={})
    step = functools.partial(_element, pairwise, [node.dtype] * 2)
    axes = node.attrs["axes"] if "axes" in node.attrs else [node.attrs["axis"]]
    last = range(-len(axes), 0)
    moved = np.moveaxis(x, axes, last)
    rows = moved.reshape(-1, math.prod(x.shape[axis] for axis in axes)).tolist()
    totals = [list(itertools.accumulate(row, step)) for row in rows]
    if "axes" in node.attrs:
        return [row[-1] for row in totals]
    scanned = array_of(itertools.chain(*totals), moved.shape, node.dtype)
    return list(np.moveaxis(scanned, last, axes).flat)


def _elementwise(node: Node, operands: Sequence[Array], dtypes: Sequence[DType]) -> list[Any]:
    columns = [np.broadcast_to(x, node.shape).ravel().tolist() for x in operands]
    return [_element(node, dtypes, *row) for row in zip(*columns, strict=True)]


def _element(node: Node, dtypes: Sequence[DType], *operands: Any) -> Any:
    op, dtype = node.op, node.dtype
    if not is_dynamic(*operands):
        return evaluate_node(node, [*map(np.asarray, operands, dtypes)]).item()
    if op == "where":
        return operands[1] if operands[0] else operands[2]
    if op == "copy":
        return operands[0]
    if op == "cast":
        return _cast(operands[0], dtype)
    table = _ON_FLOATS if is_float(dtypes[-1]) else _ON_INTEGERS
    return table[op](*operands) if op in table else _refuse(op, *operands)


def _cast(x: Any, dtype: DType) -> Any:
    if dtype in (INT32, INT64):
        return truncated(x)
    if dtype == BOOL:
        return _exact(x)[0] != 0
    return x if dtype in (FLOAT32, FLOAT64) else _refuse(f"a cast to {dtype.name}", x)


def _remainder(a: int, b: int) -> int:
    """It has the sign of `a`."""
    return a % abs(b) if a >= 0 else -(-a % abs(b))


# Floats. A formula is rounded once, so a whole number is taken from it only where float32 would
# not have rounded on the way. That bounds the sizes, by a guard.


def _exact(x: Any) -> Ratio:
    """A numerator, and a power of two that divides it."""
    if not is_dynamic(x):
        return x.as_integer_ratio()  # type: ignore[no-any-return]
    top, bottom = _ratio(x)
    if is_dynamic(bottom) or bottom.bit_count() != 1:
        _refuse("rounding", x)
    return top, bottom


def _ratio(x: Any) -> Ratio:
    """Its last op may be any division, whose rounding cannot reach a whole number."""
    top, bottom = x, 1
    if type(x) is Real:
        if x.op == "**":
            _refuse("rounding", x)
        (a, b), (c, d) = map(_exact, x.operands)
        ratios = {"+": (a * d + c * b, b * d), "-": (a * d - c * b, b * d), "*": (a * c, b * d)}
        top, bottom = ratios.get(x.op, (a * d, b * c))
        top, bottom = (-top, -bottom) if bottom < 0 else (top, bottom)
    return (top, bottom) if -LARGEST_EXACT < top < LARGEST_EXACT else _refuse("rounding", x)


def floor(x: Any) -> int:
    return operator.floordiv(*_ratio(x)) if is_dynamic(x) else math.floor(x)  # type: ignore[no-any-return]


def ceiling(x: Any) -> int:
    top, bottom = _ratio(x)
    return (top + bottom - 1) // bottom


def truncated(x: Any) -> int:
    if type(x) is not Real:
        return x if is_dynamic(x) else int(x)
    return floor(x) if _ratio(x)[0] >= 0 else ceiling(x)


def _arithmetic(sign: str, *more: float) -> Callable[..., Any]:
    def rule(*operands: Any) -> Any:
        if not all(is_dynamic(x) or math.isfinite(x) for x in operands):
            _refuse(sign, *operands)
        return real(sign, *operands, *more)

    return rule


def _comparison(test: Callable[[int, int], bool]) -> Callable[[Any, Any], bool]:
    def rule(x: Any, y: Any) -> bool:
        (a, b), (c, d) = _exact(x), _exact(y)
        return test(a * d, c * b)

    return rule


_TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_is_at_least = _comparison(operator.ge)

_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "mod", "neg", "abs")},
    **_TESTS,
    "floor_div": operator.floordiv,
    "fmod": _remainder,
    "maximum": maximum,
    "minimum": minimum,
    "pow": lambda a, b: a**b if not is_dynamic(b) and 0 <= b < 8 else _refuse("pow", a, b),
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    **{name: _comparison(test) for name, test in _TESTS.items()},
    "add": _arithmetic("+"),
    "sub": _arithmetic("-"),
    "mul": _arithmetic("*"),
    "div": _arithmetic("/"),
    "pow": _arithmetic("**"),
    "neg": _arithmetic("*", -1.0),
    "sqrt": _arithmetic("**", 0.5),
    "rsqrt": _arithmetic("**", -0.5),
    "floor": floor,
    "ceil": ceiling,
    "trunc": truncated,
    "maximum": lambda a, b: a if _is_at_least(a, b) else b,
    "minimum": lambda a, b: b if _is_at_least(a, b) else a,
}


def range_length(first: Any, last: Any, step: Any) -> int:
    """Of a range with a run-time size among its whole or float bounds."""
    if not all(isinstance(each, int) for each in (first, last, step)):
        return maximum(ceiling(real("/", real("-", last, first), step)), 0)
    return length_of(first, last, step)


def copying_zeros(sizes: Sequence[int], shape: Shape) -> list[int]:
    """A reshape's sizes, where 0 stands for the operand's size on that axis.

    That a run-time size is not 0 is a guard, unless the copy would be 0 too, or would not fit.
    """
    is_alone = sum(is_dynamic(size) or size < 1 for size in sizes) == 1

    def copies(axis: int, size: int) -> bool:
        if not is_dynamic(size):
            return size == 0
        if is_alone or axis >= len(shape) or divides(size // multiple_of(size), shape[axis]):
            return False
        return size == 0

    return [shape[normal_axis(k, len(shape))] if copies(k, n) else n for k, n in enumerate(sizes)]
