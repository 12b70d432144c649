"""Covariance and correlation matrices."""

from typing import Any

import numpy as np

from fusescope.errors import ShapeError
from fusescope.frontends.numpy.rules.operands import at_least
from fusescope.frontends.numpy.trace import Rule, Trace
from fusescope.ir.dtypes import FLOAT64


def _cov(
    trace: Trace,
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [trace.array(each).astype(dtype or FLOAT64) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise ShapeError("np.cov takes vectors and matrices.")
    # NumPy's versions differ on whether one row is a variable under rowvar=False.
    turned = [
        not rowvar and each.ndim == 2 and (each.shape[0] != 1 or (k == 0 and _turns_one_row()))
        for k, each in enumerate(given)
    ]
    x = np.vstack([each.T if turns else each for each, turns in zip(given, turned, strict=True)])
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = x - x.mean(1, keepdims=True)
        weighted, count = centred, at_least(trace, x.shape[1] - ddof, 0, x.dtype)
    else:
        f, a = (1 if w is None else trace.array(w).astype(FLOAT64) for w in (fweights, aweights))
        weights: Any = f * a
        centred = (x - np.average(x, 1, weights, keepdims=True)).astype(x.dtype)
        weighted, total = centred * weights, weights.sum()
        count = np.maximum(total - ddof * (weights * a).sum() / total, 0)
    return (centred @ weighted.T / count).squeeze()


def _turns_one_row() -> bool:
    return np.lib.NumpyVersion(np.__version__) >= "2.2.0"


def _corrcoef(
    trace: Trace, x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None
) -> Any:
    c = np.cov(trace.array(x), y, rowvar, dtype=dtype)
    if not c.shape:
        return c / c
    deviation = np.sqrt(np.diagonal(c))
    return np.clip(c / deviation[:, None] / deviation, -1, 1)


RULES: dict[Any, Rule] = {np.cov: _cov, np.corrcoef: _corrcoef}
