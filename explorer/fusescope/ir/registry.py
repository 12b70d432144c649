"""The ops and kernels that users have registered, by name.

Registering a name again makes a new declaration. Graphs keep the one that they were built with.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from fusescope.errors import OptionError, ShapeError, UnsupportedError
from fusescope.ir import graph
from fusescope.ir.builder import Builder
from fusescope.ir.declarations import ANY_LAYOUT, DeclaredKernel, DeclaredOp, Key
from fusescope.ir.graph import Node
from fusescope.ir.ops import ELEMENTWISE

BACKEND = "cuda"
LAYOUT_ATTRIBUTES = ("layout", "data_format", "data_layout")
BUILT_IN = frozenset(ELEMENTWISE).union(
    graph.SOURCES,
    graph.VIEWS,
    graph.SELECTIONS,
    graph.REDUCTIONS,
    graph.SCANS,
    ["gather", "scatter", "matmul", "convolution", "call", "result"],
)

Kernels = Mapping[Key, DeclaredKernel]

REGISTERED: dict[str, DeclaredOp | Kernels] = {}


class Revision(str):
    """The name of one registration of an op, as the op table and nodes hold it.

    It equals the plain name but no other revision, so the table keeps a row for each.
    """

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Revision) else str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def add_op(op: DeclaredOp) -> None:
    _check_name(op.name)
    ELEMENTWISE[op.row.name] = op.row
    REGISTERED[op.name] = op


def add_kernel(kernel: DeclaredKernel) -> None:
    _check_name(kernel.name)
    REGISTERED[kernel.name] = {**kernels_named(kernel.name), kernel.key: kernel}


def _check_name(name: str) -> None:
    if name in BUILT_IN:
        raise OptionError(f"{name} is built in and cannot be replaced. Choose another name.")


def kernels_named(name: str) -> Kernels:
    found = REGISTERED.get(name, {})
    return {} if isinstance(found, DeclaredOp) else found


def choose_kernel(
    name: str, kernels: Kernels, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> DeclaredKernel:
    """By the operands' dtype, and by the layout that an attribute names."""
    if not operands:
        raise ShapeError(f"{name} takes at least one array, and was given none.")
    layout = next((str(attributes[k]) for k in LAYOUT_ATTRIBUTES if k in attributes), ANY_LAYOUT)
    position = min(next(iter(kernels.values())).keyed_by, len(operands) - 1)
    key = Key(BACKEND, layout, operands[position].dtype)
    fitting = [each for each in kernels if each.dtype == key.dtype]
    if layout == ANY_LAYOUT and len(fitting) == 1:
        return kernels[fitting[0]]
    if kernel := kernels.get(key) or kernels.get(key._replace(layout=ANY_LAYOUT)):
        return kernel
    raise UnsupportedError(
        f"{name} has no kernel for the backend, layout and dtype {key}. It has "
        f"{', '.join(map(str, kernels))}. Cast the inputs, pass layout=, or register one."
    )


def _registered_name(name: str) -> str | None:
    """A model's `pd_op.swish` or `library::swish` may be registered with or without its prefix."""
    dotted = name.replace("::", ".").removesuffix(".default")
    spellings = (name, dotted, dotted.replace(".", "::"), dotted.rpartition(".")[2])
    return next((spelling for spelling in spellings if spelling in REGISTERED), None)


def is_registered(name: str) -> bool:
    return _registered_name(name) is not None


def stand_in(
    builder: Builder, name: str, operands: Sequence[Node], attributes: Mapping[str, Any]
) -> list[Node]:
    """The results of a model's op that no importer knows.

    Models carry much bookkeeping among their attributes, so undeclared ones are passed over.
    """
    if (known := _registered_name(name)) is None:
        raise UnsupportedError(
            f"The op {name} is not supported. Add it with register_op or register_kernel."
        )
    found = REGISTERED[known]
    if isinstance(found, DeclaredOp):
        return [found.lower(builder, operands, _declared(found, attributes))]
    kernel = choose_kernel(known, found, operands, attributes)
    return builder.call(kernel.specialise(operands, _declared(kernel, attributes)), operands)


def _declared(by: DeclaredOp | DeclaredKernel, attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name in by.attributes}
