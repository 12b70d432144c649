"""A compiler explorer for tensor fusion."""

import sys
from collections.abc import Sequence
from typing import Any

from fusescope import nn
from fusescope.errors import FusescopeError, FusescopeWarning
from fusescope.extensions.functions import register_kernel, register_op, registry
from fusescope.frontends import spec
from fusescope.frontends.numpy.extras import cut, erf, rsqrt
from fusescope.program import Kernel, Program, compile
from fusescope.targets import target

__all__ = [
    "FusescopeError",
    "FusescopeWarning",
    "Kernel",
    "Program",
    "compare",
    "compile",
    "cut",
    "erf",
    "explore",
    "load_kernel",
    "nn",
    "register_kernel",
    "register_op",
    "registry",
    "rsqrt",
    "spec",
    "target",
]


def explore(source: Any, /, *examples: Any, **options: Any) -> Any:
    """The explorer widget, for what `compile` takes or a Program. `.program` is its Program."""
    from fusescope.interactive.explorer import Explorer
    from fusescope.views.scope import Scope

    scope = Scope.of_call(sys._getframe(1), (source, *examples))
    return Explorer(compile(source, *examples, **options), scope)


def compare(a: Program, b: Program, /) -> Any:
    """A widget of two Programs side by side. `.table` holds their figures, with no Jupyter too."""
    from fusescope.interactive.comparison import Comparison

    try:
        from fusescope.interactive.comparison_widget import ComparisonWidget
    except ModuleNotFoundError:
        return Comparison(a, b)
    return ComparisonWidget(a, b)


def load_kernel(source: Any, name: str | None = None, flags: Sequence[str] = ()) -> Any:
    """Anyone's kernel, to launch as `kernel[grid, block](*args)`.

    `source` is CUDA or PTX text, the path of such a file, a `cupy.RawKernel` or a `triton.jit`
    function. `name` may be a template instance, and is optional where there is one kernel.
    """
    from fusescope.loaded import kernels

    return kernels.load_kernel(source, name, flags)
