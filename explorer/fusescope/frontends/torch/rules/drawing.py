"""Ops that draw random numbers."""

from typing import Any

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.torch.rules.table import Op, Operand, lowers
from fusescope.ir.dtypes import BOOL, INT64, is_float
from fusescope.ir.graph import Node
from fusescope.ir.sizes import is_dynamic


def _require(holds: bool, expectation: str) -> None:
    """PyTorch checks these in its kernels, and not where it works out shapes."""
    if not holds:
        raise ShapeError(f"PyTorch rejects this: it expects {expectation}.")


def _require_floats(op: Op) -> None:
    _require(is_float(op.dtype), "a floating-point dtype")


@lowers("rand", "rand_like")
def rand(op: Op, *_: Any, dtype: Any = None) -> Node:
    return uniform(op, None, 0, 1)


@lowers("uniform")
def uniform(op: Op, like: Node | None, low: float, high: float) -> Node:
    _require_floats(op)
    _require(low <= high, "a range whose start is not above its end")
    return op.draws().uniform(op.shape, op.dtype, low, high)


@lowers("randn", "randn_like")
def randn(op: Op, *_: Any, dtype: Any = None) -> Node:
    _require_floats(op)
    return op.draws().normal(op.shape, op.dtype)


@lowers("normal")
def normal(op: Op, mean: Operand, deviation: Operand, *size: Any, dtype: Any = None) -> Node:
    _require(isinstance(deviation, Node) or deviation >= 0, "a deviation of at least 0")
    return op.apply("add", op.apply("mul", randn(op), deviation), mean)


@lowers("normal_functional")
def normal_like(op: Op, like: Node, mean: float, deviation: float) -> Node:
    return normal(op, mean, deviation)


@lowers("exponential")
def exponential(op: Op, like: Node, rate: float) -> Node:
    _require_floats(op)
    _require(rate > 0, "a rate above 0")
    return op.apply("div", op.draws().exponential(op.shape, op.dtype), rate)


def _integers(op: Op, low: int, high: int) -> Node:
    _require(low < high, "a range whose start is below its end")
    ends = [x for x in (low, high - 1) if not (is_dynamic(x) and op.dtype == INT64)]
    fits = is_float(op.dtype) or all(op.value(int(x)).attrs["value"] == x for x in ends)
    _require(fits, f"a range that fits {op.dtype.name}")
    return op.draws().integers(op.shape, low, high)


@lowers("randint")
def randint(op: Op, *bounds_and_size: Any, dtype: Any = None) -> Node:
    return _integers(op, *(0, *bounds_and_size[:-1])[-2:])


@lowers("randint_like.default", "randint_like.low_dtype", "random.to")
def randint_like(op: Op, like: Node, *bounds: int, dtype: Any = None) -> Node:
    return _integers(op, *(0, *bounds)[-2:])


@lowers("random.from")
def random_from(op: Op, like: Node, low: int, high: int | None) -> Node:
    if high is None:
        raise UnsupportedError("random_ needs an upper bound here. Pass one.")
    return _integers(op, low, high)


@lowers("bernoulli")
def bernoulli(op: Op, x: Node, chance: Operand | None = None) -> Node:
    chance = x if chance is None else chance
    if isinstance(chance, Node):
        _require(is_float(chance.dtype), "probabilities of a floating-point dtype")
        chance = op.builder.broadcast(chance, op.shape)
    else:
        _require(0 <= chance <= 1, "a probability from 0 to 1")
    return op.draws().bernoulli(op.shape, chance)


@lowers("native_dropout")
def dropout(op: Op, x: Node, rate: float, training: bool | None) -> list[Node]:
    """With the mask, which the gradient needs."""
    if training is False:
        return [x, op.builder.full(x.shape, True, BOOL)]
    kept = bernoulli(op, x, 1 - rate)
    scale = 1 / (1 - rate) if rate < 1 else 0
    return [op.apply("mul", op.apply("mul", op.wide(x), kept), scale), kept]


@lowers("multinomial")
def multinomial(op: Op, weights: Node, count: int, replacement: bool) -> Node:
    _require(is_float(weights.dtype), "weights of a floating-point dtype")
    _require(count > 0, "at least one sample")
    _require(weights.shape[-1] >= (1 if replacement else count), "a weight for each sample")
    return op.draws().categorical(weights, count, replacement)
