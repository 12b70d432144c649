"""Prepares a graph of Dynamo's to be compiled once for all its sizes."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from fusescope.frontends.base import Axes
from fusescope.frontends.torch import private
from fusescope.frontends.torch.declared import is_open, named_axes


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
        numbers = [node for node in given if is_open(values[node])]
        axes = dict(named_axes({str(node.target): x for node, x in tensors.items()}))
        if not axes and not numbers:
            return None
        users = {node: [*node.users] for node in given}
        with graph.inserting_before(given[-1].next):
            tracer = fx.proxy.GraphAppendingTracer(graph)
            proxies: dict[fx.Node, Any] = {node: fx.Proxy(node, tracer) for node in given}
            known: dict[str, Any] = {}  # by the formula that Dynamo has for each
            for node, tensor in tensors.items():
                for axis, size in enumerate(tensor.shape):
                    if is_open(size) and str(size) not in known:
                        known[str(size)] = proxies[node].size(axis)
            lengths = []
            for node in sorted(numbers, key=lambda node: not str(values[node]).isidentifier()):
                if private.computed(values[node], known) is None:
                    lengths.append(node)
                    known[str(values[node])] = proxies[node].size(0)
                    axes[str(node.target)] = {0: f"{node.target}_value"}
            new = {node: private.computed(values[node], known) for node in numbers}
            for node, tensor in tensors.items():
                if any(is_open(n) and not str(n).isidentifier() for n in tensor.shape):
                    # This tells the trace how a size such as batch * length follows from others.
                    shape = [private.computed(n, known) if is_open(n) else -1 for n in tensor.shape]
                    new[node] = proxies[node].expand(shape)
        for node, proxy in new.items():
            node.replace_all_uses_with(proxy.node, users[node].__contains__)
        dropped = [node for node in numbers if node not in lengths]
        for node in dropped:
            graph.erase_node(node)
        kept = [position for position, node in enumerate(given) if node not in dropped]
        return cls(fx.GraphModule(module, graph), axes, kept, frozenset(map(given.index, lengths)))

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
