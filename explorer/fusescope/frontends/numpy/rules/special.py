"""The functions of scipy.special that are not ufuncs. Each rule is its own key."""

from typing import Any

import numpy as np

from fusescope.frontends.composites import layers
from fusescope.frontends.numpy.rules.operands import axes_of, common_dtype, operand
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.graph import Node
from fusescope.ir.sizes import at_most


def _in_floats(x: Any) -> Any:
    return x.astype(np.exp.resolve_dtypes((x.dtype, None))[-1], copy=False)


def _finite_max(x: Any, axis: Any) -> Any:
    largest = x.max(axis, keepdims=True, initial=None if at_most(1, x.size) else -np.inf)
    return np.where(np.isfinite(largest), largest, 0)


def softmax(trace: Trace, x: Any, axis: Any = None) -> Node:
    node = trace.node(_in_floats(trace.array(x)))
    return layers.softmax(trace.builder, node, axes_of(axis, len(node.shape)))


def log_softmax(trace: Trace, x: Any, axis: Any = None) -> Any:
    x = _in_floats(trace.array(x))
    shifted = x - _finite_max(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def logsumexp(
    trace: Trace,
    a: Any,
    axis: Any = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    a = np.atleast_1d(trace.array(a))
    if b is None:
        a = a.astype(common_dtype([a, 1.0]), copy=False)
    else:
        b = operand(trace, b)
        b = trace.new(trace.node(b, common_dtype([a, b, 1.0])))
        a = np.where(b == 0, -np.inf, a.astype(b.dtype))
    largest = _finite_max(a, axis)
    powers = np.exp(a - largest)
    total = (powers if b is None else b * powers).sum(axis, keepdims=keepdims)
    result = np.log(abs(total) if return_sign else total) + largest.reshape(total.shape)
    return (result, np.sign(total)) if return_sign else result


BY_NAME: dict[str, Rule] = {rule.__name__: rule for rule in (softmax, log_softmax, logsumexp)}
RULES: dict[Any, Rule] = {rule: rule for rule in BY_NAME.values()}
