"""The sizes that an exported program, or a graph of Dynamo's, leaves open."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.export import ExportedProgram

from fusescope.frontends.base import Axes
from fusescope.frontends.torch import private


def declared_axes(program: ExportedProgram, arrays: Sequence[str]) -> Axes:
    """`arrays` names its examples, if it has any. Its own code checks the sizes' ranges."""
    values = {x.name: x.meta.get("val") for x in program.graph.find_nodes(op="placeholder")}
    given = [x for x in program.graph_signature.user_inputs if isinstance(values.get(x), Tensor)]
    axes = named_axes({name: values[name] for name in given})
    return {x: axes[name] for x, name in zip(arrays or given, given, strict=True) if name in axes}


def named_axes(tensors: Mapping[str, Tensor]) -> Axes:
    """A size that is derived, or has no `Dim`, is named after the first axis that has it. The
    trace then finds how it follows from the others."""
    names: dict[str, str] = {}
    axes: dict[str, dict[int, str]] = {}
    for array, tensor in tensors.items():
        for axis, size in enumerate(tensor.shape):
            if is_open(size):
                name = private.declared_name(size)
                name = name if name.isidentifier() else f"{array}_{axis}"
                axes.setdefault(array, {})[axis] = names.setdefault(str(size), name)
    return axes


def is_open(value: object) -> bool:
    return isinstance(value, torch.SymInt) and not str(value).lstrip("-").isdigit()
