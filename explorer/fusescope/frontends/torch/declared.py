"""The sizes that an exported program leaves open. Its own code checks their ranges and ties."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.export import ExportedProgram

from fusescope.frontends.base import Axes
from fusescope.frontends.torch import private


def declared_axes(program: ExportedProgram, arrays: Sequence[str]) -> Axes:
    """`arrays` names its examples, if it has any. A size that is derived, or whose `Dim` is not
    known, is named after the first axis that has it."""
    values = {x.name: x.meta.get("val") for x in program.graph.find_nodes(op="placeholder")}
    given = [x for x in program.graph_signature.user_inputs if isinstance(values.get(x), Tensor)]
    names: dict[str, str] = {}
    axes: dict[str, dict[int, str]] = {}
    for array, placeholder in zip(arrays or given, given, strict=True):
        for axis, size in enumerate(values[placeholder].shape):
            if isinstance(size, torch.SymInt) and not str(size).isdigit():
                name = private.declared_name(size)
                name = name if name.isidentifier() else f"{placeholder}_{axis}"
                axes.setdefault(array, {})[axis] = names.setdefault(str(size), name)
    return axes
