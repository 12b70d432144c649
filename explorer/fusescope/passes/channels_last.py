"""Gives a large convolution its image with the channels last, and its weights to match.

With the channels first, a row of the GEMM's tile starts at any element, because each tap shifts it
by one. So it takes a load and an index for each element. With the channels last and K ordered by
tap, every row is a run of adjacent channels, and goes to shared memory 16 bytes at a time.
"""

import math
from typing import NamedTuple

from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import is_float
from fusescope.ir.graph import Graph, Node
from fusescope.ir.sizes import typical
from fusescope.ir.strides import strides_of
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite
from fusescope.plan import ALIGNMENT

FEWEST_PRODUCTS = 1 << 26
"""Fewer take about as long as the launches that lay out the operands."""


class Convolution(NamedTuple):
    image: Node  # (batch, channels, *space)
    views: list[Node]  # the pads and slices of its space, and then the window


def channels_last(graph: Graph, options: Options) -> Graph:
    """Lays out a large convolution's operands with the channels last, to load them as vectors."""
    if not (options.target.is_gpu and options.fuse):
        return graph
    found = {x.name: each for x in graph.nodes if (each := _convolution(graph, x))}
    images = {x.image.name for name, x in found.items() if _pays(graph, graph[name], x)}
    laid: dict[str, Node] = {}

    def laid_out(builder: Builder, x: Node) -> Node:
        laid[x.name] = laid.get(x.name) or _with_channels_last(builder, x)
        return laid[x.name]

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.name in found and (image := found[node.name].image).name in images:
            x = laid_out(builder, builder.nodes[image.name])
            return _by_taps(builder, node, operands[0], x, found[node.name].views)
        # A residual reads the same copy, so that the value is stored only once.
        if node.is_elementwise and any(x.name in laid and x.op != "input" for x in operands):
            operands = [laid.get(x.name, x) for x in operands]
            return builder.add(node.op, operands, node.shape, node.dtype, **node.attrs)
        return None

    return rewrite(graph, rule) if images else graph


def _convolution(graph: Graph, node: Node) -> Convolution | None:
    """A generated matmul whose K runs through a group's channels, and through each one's taps."""
    if node.op != "matmul" or node.attrs.get("library") or not (is_float(node.dtype) and node.size):
        return None
    chain = [graph[node.inputs[1]]]
    for op in ("reshape", "transpose", "window"):
        if chain[-1].op != op:
            return None
        chain.append(graph[chain[-1].inputs[0]])
    (columns, turned, window, image), weights = chain, graph[node.inputs[0]]
    space, taps = range(2, len(image.shape)), range(len(image.shape), len(window.shape))
    if (
        window.attrs["axes"] != tuple(space)
        or turned.attrs["axes"] != (0, 1, *taps, *space)
        or columns.shape[0] != image.shape[0]
        or columns.shape[-1] != math.prod(window.shape[axis] for axis in space)
        or columns.shape[-2] % math.prod(window.shape[axis] for axis in taps)
        or columns.shape[1:-2] != weights.shape[:-2]
        or len(columns.shape) < 3
    ):
        return None
    views = [window]
    while image.op in ("pad", "slice") and _keeps_channels(graph, image):
        views.insert(0, image)
        image = graph[image.inputs[0]]
    is_cut = any(x.name in graph.cuts for x in (columns, turned, *views))
    return None if is_cut else Convolution(image, views)


def _keeps_channels(graph: Graph, view: Node) -> bool:
    zero = view.op == "slice" or graph[view.inputs[1]].is_literal
    return zero and view.shape[:2] == graph[view.inputs[0]].shape[:2]


def _pays(graph: Graph, node: Node, found: Convolution) -> bool:
    image, window = found.image, found.views[-1]
    taps = math.prod(window.shape[len(image.shape) :])
    channels = graph[node.inputs[0]].shape[-1] // taps
    is_large = typical(node.size * channels * taps) >= FEWEST_PRODUCTS
    return is_large and taps != 1 and channels * image.dtype.itemsize % ALIGNMENT == 0


def _with_channels_last(builder: Builder, x: Node) -> Node:
    """The same value, as a view of memory in that order."""
    rank, found = len(x.shape), strides_of(builder.nodes, x, builder.cuts)
    if found and found[2][1] == 1:
        return x
    copy = builder.copy(builder.transpose(x, [0, *range(2, rank), 1]))
    copy = builder.renamed(copy, "channels_last")
    return builder.transpose(copy, [0, rank - 1, *range(1, rank - 1)])


def _by_taps(builder: Builder, node: Node, weights: Node, x: Node, views: list[Node]) -> Node:
    """The batch joins the columns, since no run of memory crosses from one column to the next."""
    rank, (batch, *groups, outputs, columns) = len(x.shape), node.shape
    for view in views:
        operands = [x, *(builder.nodes[name] for name in view.inputs[1:])]
        x = builder.add(view.op, operands, view.shape, view.dtype, **view.attrs)
    k, taps = weights.shape[-1], math.prod(x.shape[rank:])
    x = builder.reshape(x, [batch, math.prod(groups), k // taps, *x.shape[2:]])
    x = builder.transpose(x, [1, *range(rank + 1, len(x.shape)), 2, 0, *range(3, rank + 1)])
    weights = builder.reshape(weights, [math.prod(groups), outputs, k // taps, taps])
    weights = builder.renamed(builder.copy(builder.transpose(weights, [0, 1, 3, 2])), "weights")
    a, b = builder.reshape(weights, [-1, outputs, k]), builder.reshape(x, [-1, k, batch * columns])
    product = builder.add("matmul", [a, b], (b.shape[0], outputs, batch * columns), node.dtype)
    product = builder.reshape(product, [-1, batch, columns])
    return builder.reshape(builder.transpose(product, [1, 0, 2]), node.shape)
