"""The sizes that an exported program, or a graph of Dynamo's, leaves open."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram

from fusescope.frontends.base import Axes
from fusescope.frontends.torch import private


def declared_axes(program: ExportedProgram, arrays: Sequence[str]) -> Axes:
    """`arrays` names its examples, if it has any. Its own code checks the sizes' ranges."""
    values = {x.name: x.meta.get("val") for x in program.graph.find_nodes(op="placeholder")}
    given = [x for x in program.graph_signature.user_inputs if isinstance(values.get(x), Tensor)]
    axes = _named_axes({name: values[name] for name in given})
    return {x: axes[name] for x, name in zip(arrays or given, given, strict=True) if name in axes}


def _named_axes(tensors: Mapping[str, Tensor]) -> Axes:
    """A size that is derived, or has no `Dim`, is named after the first axis that has it. The
    trace then finds how it follows from the others."""
    names: dict[str, str] = {}
    axes: dict[str, dict[int, str]] = {}
    for array, tensor in tensors.items():
        for axis, size in enumerate(tensor.shape):
            if _is_open(size):
                name = private.declared_name(size)
                name = name if name.isidentifier() else f"{array}_{axis}"
                axes.setdefault(array, {})[axis] = names.setdefault(str(size), name)
    return axes


def _is_open(value: object) -> bool:
    return isinstance(value, torch.SymInt) and not str(value).lstrip("-").isdigit()


@dataclass(frozen=True)
class OpenGraph:
    """A graph of Dynamo's that reads its sizes from its tensors, and is not also given them.

    A number that is no tensor's size becomes the length of a tensor with no elements.
    """

    module: fx.GraphModule
    axes: Axes
    kept: Sequence[int]  # the positions of the arguments that it still takes
    lengths: frozenset[int]  # and of the numbers among those that become tensors

    @classmethod
    def of(cls, module: fx.GraphModule) -> "OpenGraph | None":
        graph = copy.deepcopy(module.graph)
        given = graph.find_nodes(op="placeholder")
        values = {node: node.meta.get("val") for node in given}
        tensors = {node: x for node, x in values.items() if isinstance(x, Tensor)}
        axes = dict(_named_axes({str(node.target): x for node, x in tensors.items()}))
        places = {str(n): (x, k) for x in reversed(tensors) for k, n in enumerate(tensors[x].shape)}
        start, kept, lengths = given[-1].next if given else None, [], set()
        for position, node in enumerate(given):
            if _is_open(values[node]):
                holder, axis = places.setdefault(str(values[node]), (node, 0))
                users = list(node.users)
                with graph.inserting_before(start):
                    size = graph.call_function(torch.ops.aten.sym_size.int, (holder, axis))
                node.replace_all_uses_with(size, users.__contains__)
                if holder is not node:
                    graph.erase_node(node)
                    continue
                axes[str(node.target)] = {0: f"{node.target}_value"}
                lengths.add(position)
            kept.append(position)
        return cls(fx.GraphModule(module, graph), axes, kept, frozenset(lengths)) if axes else None

    def arguments(self, given: Sequence[Any]) -> list[Any] | None:
        """None if a number is negative, and so cannot be a length."""
        if any(given[position] < 0 for position in self.lengths):
            return None
        device = next((x.device for x in given if isinstance(x, Tensor) and x.is_cuda), "cpu")
        return [
            torch.empty(given[k], 0, dtype=torch.uint8, device=device)
            if k in self.lengths
            else given[k]
            for k in self.kept
        ]
