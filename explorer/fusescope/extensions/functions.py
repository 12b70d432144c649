"""Users' own ops and kernels. Registering one gives a function that traces, and that runs the
reference on real arrays."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fusescope.errors import OptionError
from fusescope.extensions.declarations import (
    ANY_LAYOUT,
    BACKEND,
    Attributes,
    DeclaredOp,
    Kernels,
    Key,
)
from fusescope.extensions.signatures import Arrays, declare_kernel, declare_op
from fusescope.frontends import registry as table
from fusescope.frontends.base import is_cupy
from fusescope.frontends.numpy.known import is_traced, leaves, plain
from fusescope.frontends.numpy.rules import RULES
from fusescope.frontends.numpy.rules.operands import common_dtype, is_weak, operand
from fusescope.frontends.numpy.trace import Trace, real_array
from fusescope.frontends.numpy.tracer import Tracer
from fusescope.ir.calls import WrittenKernel
from fusescope.ir.dtypes import as_dtype
from fusescope.ir.ops import ELEMENTWISE

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("name", "kind", "backend", "layout", "dtype", "inputs", "outputs", "attributes")


def register_op(
    name: str,
    cuda: str | Mapping[str, str],
    reference: Callable[..., Any],
    *,
    attributes: Attributes | None = None,
) -> Callable[..., Any]:
    """Adds an elementwise op, which fuses like any other, and returns it as a function.

    `cuda` is an expression over `{0}`, `{1}`... and `{attribute}` for float32 and the halves, or
    a dict of them by "float", "double", "signed", "unsigned" and "bool". `reference` computes
    the same with NumPy. `attributes` maps each name to its default, or to its type.
    """
    op = declare_op(name, cuda, reference, attributes or {})
    table.REGISTERED[name] = op

    def traced(trace: Trace, arrays: tuple[Any, ...], given: Attributes) -> Any:
        values = [operand(trace, x) for x in arrays]
        dtype = common_dtype(values)
        return op.lower(trace.builder, [trace.node(x, dtype) for x in values], given)

    def eager(arrays: tuple[Any, ...], given: Attributes) -> Any:
        op.check_count(len(arrays))
        values = [x if is_weak(x) else _real(x) for x in arrays]
        dtype = common_dtype(values)
        operands = [np.asarray(x, dtype) if is_weak(x) else x.astype(dtype) for x in values]
        return op.row.numpy(*operands, *op.scalars(dtype, given))[()]

    return _function(name, traced, eager)


def register_kernel(
    name: str,
    source: str,
    *,
    inputs: Arrays,
    outputs: Arrays,
    shapes: Callable[..., Any],
    launch: Callable[..., Any],
    reference: Callable[..., Any],
    attributes: Attributes | None = None,
    backend: str = BACKEND,
    layout: str = ANY_LAYOUT,
    dtype: Any = "float32",
) -> Callable[..., Any]:
    """Adds a hand-written kernel under a name and a key, and returns it as a function.

    `source` defines one `extern "C" __global__` function of a pointer to each input and then each
    output. `shapes`, `launch` and `reference` take the inputs, and the attributes by name. They
    return the outputs' shapes, `(grid, block)`, and the outputs as NumPy computes them.
    """
    key = Key(backend, str(layout), as_dtype(dtype))
    rules = {"shapes": shapes, "launch": launch, "reference": reference}
    own = declare_kernel(name, key, source, inputs, outputs, attributes or {}, **rules)

    def with_namesakes() -> Kernels:
        found = table.REGISTERED.get(name)
        return Kernels({**(found if isinstance(found, Kernels) else {}), key: own})

    table.REGISTERED[name] = with_namesakes()

    def specialised(operands: list[Any], given: Attributes) -> WrittenKernel:
        kernel = with_namesakes().choose(operands, given)
        chooses = {"layout"} - kernel.attributes.keys()
        return kernel.specialise(operands, {k: v for k, v in given.items() if k not in chooses})

    def traced(trace: Trace, arrays: tuple[Any, ...], given: Attributes) -> Any:
        nodes = [trace.node(x) for x in arrays]
        results = trace.builder.call(specialised(nodes, given), nodes)
        return _one_or_tuple([trace.new_in_c_order(node) for node in results])

    def eager(arrays: tuple[Any, ...], given: Attributes) -> Any:
        values = [x.astype(as_dtype(x.dtype)) for x in map(_real, arrays)]
        kernel = specialised(values, given)
        pairs = zip(kernel.reference(*values), kernel.results, strict=True)
        return _one_or_tuple([x.astype(dtype, order="C") for x, (_, dtype) in pairs])

    return _function(name, traced, eager)


def registry() -> "pd.DataFrame":
    """A row for each registered op and each key of a registered kernel, then the built-in ops."""
    import pandas as pd

    def elementwise(name: str, kind: str, classes: Any, arity: int, attributes: Any) -> Any:
        operands = ", ".join(f"{{{k}}}" for k in range(arity))
        fields = ", ".join(classes), operands, "result", ", ".join(attributes)
        return name, kind, BACKEND, ANY_LAYOUT, *fields

    rows = []
    for name, found in table.REGISTERED.items():
        if isinstance(found, DeclaredOp):
            rows.append(elementwise(name, "op", found.row.cuda, found.arity, found.attributes))
        for key, kernel in found.items() if isinstance(found, Kernels) else ():
            declared = map(", ".join, (kernel.inputs, kernel.outputs, kernel.attributes))
            rows.append((name, "kernel", key.backend, key.layout, key.dtype.name, *declared))
    for name, row in ELEMENTWISE.items():
        rows.append(elementwise(name, "built in", row.cuda, row.arity, ()))
    return pd.DataFrame(rows, columns=list(COLUMNS))


def _function(
    name: str, traced: Callable[..., Any], eager: Callable[..., Any]
) -> Callable[..., Any]:
    def function(*arrays: Any, **attributes: Any) -> Any:
        if any(map(is_traced, leaves(attributes))):
            raise OptionError(f"{name} takes its arrays by position. Attributes are constants.")
        arrays = plain(arrays)
        if tracer := [x for x in arrays if type(x) is Tracer]:
            return tracer[0].owner.apply(traced, arrays, attributes)
        return eager(arrays, attributes)

    # The rule is its own key, and its name is the op's in `Origin`.
    function.__name__ = function.__qualname__ = traced.__name__ = name
    RULES[traced] = traced
    return function


def _real(value: Any) -> Any:
    return value if is_cupy(value) else real_array(value)


def _one_or_tuple(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
