"""Importers: each turns one framework's programs into the graph IR."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from fusescope.errors import OptionError, UnsupportedError
from fusescope.frontends.base import Source, Spec
from fusescope.frontends.numpy.source import NumpySource
from fusescope.ir.dtypes import as_dtype

FRONTENDS: tuple[tuple[Callable[[Any], bool], Callable[[Any], Source]], ...] = (
    (callable, NumpySource),
)
"""What each frontend recognises, and how it opens it. The first that recognises a source wins."""


def open_source(source: object) -> Source:
    for recognises, opens in FRONTENDS:
        if recognises(source):
            return opens(source)
    raise UnsupportedError(
        f"A value of type {type(source).__name__} is not a program. Pass a function written with "
        "NumPy and then its example arguments, as in fs.compile(softmax, x)."
    )


def spec(shape: int | Iterable[int], dtype: Any = "float32") -> Spec:
    """Stands for an array without allocating it."""
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        sizes = None
    if sizes is None or min(sizes, default=0) < 0:
        raise OptionError(f"{shape!r} is not a shape. Give sizes of 0 or more, such as (64, 1024).")
    return Spec(sizes, as_dtype(dtype))
