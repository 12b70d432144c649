"""dot, einsum and their kin. matmul is among the ufuncs."""

from typing import Any

import numpy as np

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.composites import contractions
from fusescope.frontends.numpy.rules.operands import common_dtype, integers, sample
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.dtypes import as_dtype
from fusescope.ir.graph import VIEWS, Node
from fusescope.ir.sizes import same


def _factors(trace: Trace, a: Any, b: Any) -> tuple[Node, Node]:
    a, b = trace.array(a), trace.array(b)
    dtype = as_dtype(np.dot(sample(a), sample(b)).dtype)
    return trace.node(a, dtype), trace.node(b, dtype)


def _dot(trace: Trace, a: Any, b: Any) -> Node:
    a, b = _factors(trace, a, b)
    if not a.shape or not b.shape:
        return trace.builder.elementwise("mul", a, b)
    if len(b.shape) <= 2:
        return contractions.matmul(trace.builder, a, b)
    return contractions.tensordot(trace.builder, a, b, [-1], [-2])


def _inner(trace: Trace, a: Any, b: Any) -> Node:
    a, b = _factors(trace, a, b)
    axes = [-1] if a.shape and b.shape else []
    return contractions.tensordot(trace.builder, a, b, axes, axes)


def _tensordot(trace: Trace, a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = map(integers, axes) if np.iterable(axes) else (range(-axes, 0), range(axes))
    return trace.new_in_c_order(
        contractions.tensordot(trace.builder, *_factors(trace, a, b), left, right)
    )


def _flat(trace: Trace, value: Any) -> Any:
    return trace.array(value).flatten()


def vecdot(trace: Trace, x1: Any, x2: Any, *, axis: int = -1, keepdims: bool = False) -> Any:
    a, b = (np.moveaxis(trace.array(x), axis, -1) for x in (x1, x2))
    result = (a[..., None, :] @ b[..., None])[..., 0, 0].copy()
    return np.expand_dims(result, axis) if keepdims else result[()]


def _cross(
    trace: Trace,
    a: Any,
    b: Any,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(trace.array(a), axisa, -1), np.moveaxis(trace.array(b), axisb, -1)
    if (a.shape[-1], b.shape[-1]) == (2, 2):
        return (a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])[...]
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise ShapeError(
            f"np.cross takes two vectors of 3 or two of 2, not {a.shape} and {b.shape}."
        )
    parts = [a[..., j] * b[..., k] - a[..., k] * b[..., j] for j, k in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.stack(parts, -1), -1, axisc)


def _kron(trace: Trace, a: Any, b: Any) -> Any:
    a, b = trace.array(a), trace.array(b)
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([size for each in left for size in (each, 1)])
    b = b.reshape([size for each in right for size in (1, each)])
    product = trace.node(a * b)
    return trace.builder.reshape(product, [m * n for m, n in zip(left, right, strict=True)])


def _einsum(trace: Trace, equation: Any, *operands: Any, optimize: Any = False) -> Any:
    """`optimize` only picks an order of summation, which is the compiler's to choose."""
    if not isinstance(equation, str):
        raise UnsupportedError("np.einsum needs its subscripts as a string, such as 'ij,jk->ik'.")
    arrays = [trace.array(value) for value in operands]
    dtype = common_dtype(arrays)
    nodes = [trace.node(array, dtype) for array in arrays]
    result = contractions.einsum(trace.builder, equation, nodes)
    if len(nodes) == 1 and result.shape and _is_view_of(trace, result, nodes[0]):
        # With nothing to sum, NumPy returns a view.
        is_transpose = same(result.size, nodes[0].size)
        return (trace.view if is_transpose else trace.read_only_view)(arrays[0], result)
    trace.lose_layout()
    return result


def _is_view_of(trace: Trace, node: Node, base: Node) -> bool:
    while node is not base and (node.op in VIEWS or node.op == "gather"):
        node = trace.builder.nodes[node.inputs[0]]
    return node is base


RULES: dict[Any, Rule] = {
    np.dot: _dot,
    np.inner: _inner,
    np.vdot: lambda trace, a, b: _dot(trace, _flat(trace, a), _flat(trace, b)),
    np.outer: lambda trace, a, b: _flat(trace, a)[:, None] * _flat(trace, b),
    np.tensordot: _tensordot,
    np.einsum: _einsum,
    np.linalg.vecdot: vecdot,
    np.cross: _cross,
    np.linalg.cross: lambda trace, x1, x2, *, axis=-1: _cross(trace, x1, x2, axis=axis),
    np.kron: _kron,
}
