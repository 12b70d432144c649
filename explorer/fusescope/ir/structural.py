"""The table of structural ops: those that are not elementwise. Each is one record.

The comment over a record lists the op's inputs, and after a semicolon its attributes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from fusescope.ir import access, numpy_ops

Kind = Literal[
    "source",
    "elementwise",
    "view",
    "selection",
    "indexing",
    "reduction",
    "scan",
    "sort",
    "matmul",
    "call",
]


@dataclass(frozen=True)
class Structural:
    kind: Kind
    numpy: Callable[..., Any]  # takes the node, then its operands' values
    index_map: Callable[..., Sequence[access.Point | None]]  # see `access.operand_points`
    why_no_code: str = ""  # why a kernel has no statement for it; {0} is its first operand
    why_stored: str = ""  # why no reader can compute it, if none can; {0} is the node
    flops: int = 1  # roughly the instructions per element
    pointwise: bool = False  # one element needs only a fixed few elements of the operands
    moves: bool = False  # it only moves elements, and so is exact in any dtype that holds them
    one_to_one: bool = False  # it takes each element of an operand of its own size once
    in_loader: bool = False  # a matmul can apply it while it loads a tile
    updates: int | None = None  # the operand that it updates in place
    visits: int | None = None  # the operand whose elements its threads visit, if not its own
    first_index: int | None = None  # the operands from this one on are indices into the first


_source = partial(Structural, "source", index_map=access.whole, flops=0)
_view = partial(Structural, "view", flops=0, pointwise=True, moves=True, in_loader=True)
_selection = partial(
    Structural,
    "selection",
    index_map=access.selection,
    why_no_code="No array is assembled: the index decides which operand is read.",
    pointwise=True,
    moves=True,
)

STRUCTURAL = {
    "input": _source(lambda node, given: given),
    # ; value: an array of the node's shape and dtype, view_of: what it was folded from
    "constant": _source(
        lambda node: node.attrs["value"],
        why_no_code="It is written into the source as a literal, so it needs no load.",
        moves=True,
    ),
    "iota": _source(lambda node: np.arange(node.size)),
    # ; formula: a `Size` or a `Real`. A graph at given sizes has a constant in its place
    "size": _source(lambda node: node.attrs["formula"].example),
    # x
    "reshape": _view(
        lambda node, x: x.reshape(node.shape),
        access.reshape,
        "A reshape keeps the order of the elements, so it only regroups the index.",
        one_to_one=True,
    ),
    # x; axes
    "transpose": _view(
        lambda node, x: x.transpose(node.attrs["axes"]),
        access.transpose,
        "A transpose moves no data: it swaps the parts of the index that reads {0}.",
        one_to_one=True,
    ),
    # x
    "broadcast": _view(
        lambda node, x: np.broadcast_to(x, node.shape),
        access.broadcast,
        "A broadcast copies nothing: the index that reads {0} ignores the new axes.",
    ),
    # x; starts, steps: one of each per axis
    "slice": _view(
        numpy_ops.sliced,
        access.sliced,
        "A slice copies nothing: it shifts and scales the index that reads {0}.",
    ),
    # x; axes, steps, dilations. The windows are the trailing axes
    "window": _view(
        numpy_ops.window,
        access.window,
        "Windows copy nothing: {0} is read at the window's start plus the offset within it.",
    ),
    # parts...; axis, of_weights: present if a matmul is to read the parts where they are
    "concat": _selection(lambda node, *parts: np.concatenate(parts, node.attrs["axis"])),
    # x, fill (rank 0); before: the elements added in front of each axis
    "pad": _selection(numpy_ops.pad, in_loader=True),
    # base, values; starts, steps. A copy of base with that slice replaced
    "update": _selection(numpy_ops.update, in_loader=True),
    # x; axes, keepdims
    **dict.fromkeys(
        ["sum", "prod", "max", "min", "any", "all"],
        Structural("reduction", numpy_ops.reduce, access.reduce),
    ),
    **dict.fromkeys(
        ["argmax", "argmin"], Structural("reduction", numpy_ops.arg_reduce, access.reduce)
    ),
    # x; axis
    **dict.fromkeys(
        ["cumsum", "cumprod", "cummax", "cummin"],
        Structural("scan", numpy_ops.scan, access.broadcast),
    ),
    # x, and for argsort perhaps the positions to give and break ties by; axis, descending,
    # first: the rank of its first result, run: each run of that many elements is already sorted
    **dict.fromkeys(["sort", "argsort"], Structural("sort", numpy_ops.sort, access.sort)),
    # data, indices...; follows: see `Builder.gather`, error: what a bad index means, if given
    "gather": Structural(
        "indexing",
        numpy_ops.gather,
        access.gather,
        "Its indices only follow the result's own axes, so it is a view of {0}.",
        pointwise=True,
        moves=True,
        first_index=1,
    ),
    # base (its own `copy`), values, indices...; follows, combine
    "scatter": Structural(
        "indexing",
        numpy_ops.scatter,
        access.scatter,
        why_stored="{0} is written by a scatter, so it is complete only after that kernel ends.",
        updates=0,
        visits=1,
        first_index=2,
    ),
    # A scatter into an argument. After the values, a flag says which of them count;
    # follows, combine, place: the view that is indexed
    "assign": Structural(
        "indexing",
        numpy_ops.assign,
        access.scatter,
        why_stored="{0} is updated in place, so it is complete only after that kernel ends.",
        updates=0,
        visits=1,
        first_index=3,
    ),
    # x
    "stash": Structural(
        "elementwise",
        lambda node, x: x,
        access.broadcast,
        "The value is already in a register, so it needs no code until it is stored.",
        "{0} is looked up, or read from the array that it updates. So all of it is read before "
        "any of that array changes.",
        flops=0,
        moves=True,
        one_to_one=True,
    ),
    # a, b, of rank 2 or more; library: present if BLAS or cuBLAS computes it
    "matmul": Structural("matmul", numpy_ops.matmul, access.matmul),
    # scores, values; zeroes: which rows give zeros and not NaN: None, "masked" (all -inf) or "nan"
    # (any whose weights are NaN). Each column that the result has beyond the values' holds, by
    # turns, the row's largest score and its sum of weights
    "softmax_matmul": Structural("matmul", numpy_ops.softmax_matmul, access.softmax_matmul),
    # operands...; kernel: a WrittenKernel. It has no value of its own
    "call": Structural("call", numpy_ops.call, access.whole),
    # call; position: which of the kernel's results it is
    "result": Structural(
        "call",
        lambda node, own: own,
        access.whole,
        why_stored="A hand-written kernel writes {0} to memory, and nothing can be fused into it.",
    ),
}

ANY_ELEMENTWISE = Structural(
    "elementwise",
    lambda node, *operands: node.row.numpy(*operands),
    access.broadcast,
    pointwise=True,
    one_to_one=True,
)
"""The one structure that all the rows of `ops.ELEMENTWISE` share."""


def ops_of(kind: Kind) -> frozenset[str]:
    return frozenset(name for name, record in STRUCTURAL.items() if record.kind == kind)
