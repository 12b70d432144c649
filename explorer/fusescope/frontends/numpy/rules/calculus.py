"""Functions of sampled curves: grids, derivatives, integrals, polynomials and convolutions."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fusescope.errors import ShapeError
from fusescope.frontends.composites.movement import distinct_axes
from fusescope.frontends.numpy.rules.operands import (
    axes_of,
    common_dtype,
    is_weak,
    operand,
    require,
)
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.dtypes import FLOAT64, accumulator_of, is_float
from fusescope.ir.sizes import is_dynamic, same


def _meshgrid(
    trace: Trace, *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> Any:
    require("indexing", indexing, "xy", "ij")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids: Any = [
        trace.array(x).reshape([-1 if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


def _is_number(value: Any) -> bool:
    return is_weak(value) or not value.ndim


def _slopes(f: Any, spacing: Any, edge_order: int) -> list[Any]:
    """Along the last axis: at the start, inside and at the end."""
    a, b, c = f[..., :-2], f[..., 1:-1], f[..., 2:]
    if _is_number(spacing):
        count = f.shape[-1] - 1
        ones = np.ones_like(f, shape=count) if is_dynamic(count) else np.ones(count, f.dtype)
        steps = ones * spacing
        inside = (c - a) / (2.0 * spacing)
    elif np.shape(spacing) != f.shape[-1:]:
        raise ShapeError(
            f"Coordinates of shape {np.shape(spacing)} do not fit {f.shape[-1]} values."
        )
    else:
        steps = np.diff(spacing if is_float(spacing.dtype) else spacing.astype(FLOAT64))
        p, q = steps[:-1], steps[1:]
        inside = np.where(
            (steps == steps[0]).all(),
            (c - a) / (p + q),
            -q / (p * (p + q)) * a + (q - p) / (p * q) * b + p / (q * (p + q)) * c,
        )

    def at_edge(y: Any, step: Any) -> Any:
        y0, y1, y2, p, q = y[..., :1], y[..., 1:2], y[..., 2:3], step[0], step[1:2]
        if edge_order == 1:
            return (y1 - y0) / p
        return -(2 * p + q) / (p * (p + q)) * y0 + (p + q) / (p * q) * y1 - p / (q * (p + q)) * y2

    return [at_edge(f, steps), inside, at_edge(f[..., ::-1], -steps[::-1])]


def _gradient(trace: Trace, f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    require("edge_order", edge_order, 1, 2)
    f = trace.array(f)
    f = f if is_float(f.dtype) else f.astype(FLOAT64)
    axes = distinct_axes(axes_of(axis, f.ndim), f.ndim)
    spacings = [operand(trace, each) for each in varargs] or [1.0]
    if len(spacings) == 1 and _is_number(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or any(f.shape[k] <= edge_order for k in axes):
        raise ShapeError(
            f"np.gradient needs one spacing, or one for each axis, and over {edge_order} elements "
            f"along each axis of the shape {f.shape}."
        )
    results = []
    for along, spacing in zip(axes, spacings, strict=True):
        parts = _slopes(np.moveaxis(f, along, -1), spacing, edge_order)
        parts = [np.moveaxis(part, -1, along) for part in parts]
        results.append(np.concatenate(parts, along, dtype=f.dtype))
    return results[0] if len(results) == 1 else tuple(results)


def _trapezoid(trace: Trace, y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = trace.array(y)
    if x is not None and (x := trace.array(x)).ndim == 1:
        dx = np.diff(x).reshape([x.size - 1 if k == axis % y.ndim else 1 for k in range(y.ndim)])
    elif x is not None:
        dx = np.diff(x, axis=axis)
    leading = (slice(None),) * (axis % y.ndim)
    return (dx * (y[*leading, 1:] + y[*leading, :-1]) / 2.0).sum(axis)


def _polyval(trace: Trace, p: Any, x: Any) -> Any:
    x = trace.array(x)
    y = np.zeros_like(x)
    for coefficient in operand(trace, p):
        y = y * x + coefficient
    return y


def _convolve(correlates: bool, trace: Trace, a: Any, v: Any, mode: str | None = None) -> Any:
    mode = mode or ("valid" if correlates else "full")
    require("mode", mode, "full", "same", "valid")
    a, v = np.atleast_1d(trace.array(a), trace.array(v))
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ShapeError(f"The shapes {a.shape} and {v.shape} must be those of non-empty vectors.")
    dtype, swaps = common_dtype([a, v]), v.size > a.size
    v = v[::-1] if correlates else v
    long, short = (x.astype(accumulator_of(dtype)) for x in ((v, a) if swaps else (a, v)))
    reach = short.size - 1
    before = (reach + (not (correlates and swaps))) // 2
    widths = {"full": (reach, reach), "same": (before, reach - before), "valid": (0, 0)}[mode]
    terms = sliding_window_view(np.pad(long, widths), short.size) * short[::-1]
    if not same(widths, (0, 0)) and is_float(
        dtype
    ):  # the padding times an infinite weight would be NaN
        inside = sliding_window_view(np.pad(np.ones_like(long, bool), widths), short.size)
        terms = np.where(inside, terms, 0)
    return terms.sum(-1, terms.dtype).astype(dtype)


RULES: dict[Any, Rule] = {
    np.meshgrid: _meshgrid,
    np.gradient: _gradient,
    np.trapezoid: _trapezoid,
    np.polyval: _polyval,
    np.convolve: partial(_convolve, False),
    np.correlate: partial(_convolve, True),
}
