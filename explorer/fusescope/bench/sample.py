"""Judges a sample of a workload's results by the oracle, which is too slow for all of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusescope.export.sampling import sampled_graph
from fusescope.ir.dtypes import Array
from fusescope.ir.graph import Graph
from fusescope.runtime.arrays import to_numpy
from fusescope.verify.noise import Style
from fusescope.verify.oracle import Oracle

ELEMENTS = 1 << 16  # of each output, unless they need values of more than `MOST_ELEMENTS`
MOST_ELEMENTS = 1 << 25
STYLES = {"fused": Style(), "unfused": Style(), "library": Style(), "fast": Style(fast=True)}
PEER_STYLE = Style(fast=True, naive_sums=True, rewritten=True)


class Sample:
    """Evenly spaced rows of each output. Arrays may be NumPy's or CuPy's."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self._sampled = sampled_graph(graph, ELEMENTS)
        if any(node.computes and node.size > MOST_ELEMENTS for node in self._sampled.graph.nodes):
            self._sampled = sampled_graph(graph, 1)
        given = dict(zip(graph.inputs, inputs, strict=True))
        self._inputs = [self._part(name, given[name]) for name in self._sampled.graph.inputs]
        self._oracles: dict[Style, Oracle] = {}

    def accepts(self, entry: str, results: Sequence[Any]) -> bool:
        graph, style = self._sampled.graph, STYLES.get(entry, PEER_STYLE)
        if style not in self._oracles:
            self._oracles[style] = Oracle(graph, self._inputs, graph.outputs, style)
        named = zip(graph.outputs, results, strict=True)
        return self._oracles[style].accepts({name: self._part(name, x) for name, x in named})

    def _part(self, name: str, array: Any) -> Array:
        kept = [slice(r.start, r.stop, r.step) for r in self._sampled.indices[name]]
        part = to_numpy(array[(*kept, ...)])
        return np.asarray(part, self._sampled.graph[name].dtype)
