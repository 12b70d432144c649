"""The shape of an op's first result where sizes are given at run time, for the rules that ask.

PyTorch works shapes out for the example's sizes only. Each function takes the schema's arguments.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fusescope.errors import SizeNeededError
from fusescope.frontends.torch.symbolic import whole_if_possible
from fusescope.ir.dtypes import Shape
from fusescope.ir.graph import Node
from fusescope.ir.shapes import broadcast_shapes
from fusescope.ir.sizes import length_of, same

Sizes = Sequence[int]


def _viewed(x: Node, shape: Sizes, *_: Any) -> Sizes:
    rest = math.prod(size for size in shape if not same(size, -1))
    return [x.size // rest if same(size, -1) else size for size in shape]


def _expanded(x: Node, shape: Sizes, *_: Any) -> Sizes:
    return [x.shape[k] if same(size, -1) else size for k, size in enumerate(shape, -len(shape))]


def _squeezed(x: Node, axes: int | Sizes | None = None) -> Sizes:
    rank = len(x.shape)
    listed = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    asked = {axis % max(rank, 1) for axis in listed}
    return [size for axis, size in enumerate(x.shape) if axis not in asked or size != 1]


def _replaced(x: Node, axis: int, count: int, sizes: Sizes) -> Sizes:
    """With `sizes` in the place of `count` axes."""
    axis %= max(len(x.shape) + (not count), 1)
    return [*x.shape[:axis], *sizes, *x.shape[axis + count :]]


def _collapsed(x: Node, first: int, last: int) -> Sizes:
    return _replaced(x, first, last + 1 - first, [math.prod(x.shape[first : last + 1])])


def _reduced(x: Node, axis: int, keepdim: bool) -> Sizes:
    return _replaced(x, axis, 1, [1] * (keepdim and bool(x.shape)))


def _range(*bounds: Any) -> Sizes:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if all(isinstance(x, int) for x in (start, stop, step)):
        return [length_of(start, stop, step)]
    start, stop, step = map(whole_if_possible, (start, stop, step))
    return [math.ceil((stop - start) / step)]


def _of_operands(*operands: Any) -> Sizes:
    return broadcast_shapes("normal", [x.shape for x in operands if isinstance(x, Node)])


def _pooled(x: Node, sizes: Sizes) -> Sizes:
    return [*x.shape[: -len(sizes)], *sizes]


def _same(x: Node, *_: Any) -> Sizes:
    return x.shape


_SHAPES: dict[str, Callable[..., Sizes]] = {
    "view _unsafe_view _reshape_alias prims::reshape": _viewed,
    "expand": _expanded,
    "squeeze prims::squeeze": _squeezed,
    "unsqueeze": lambda x, axis: _replaced(x, axis, 0, [1]),
    "select": lambda x, axis, _: _replaced(x, axis, 1, []),
    "prims::split_dim": lambda x, axis, n: _replaced(x, axis, 1, [n, x.shape[axis] // n]),
    "prims::collapse_view": _collapsed,
    "select_backward": lambda _, shape, *__: shape,
    "arange": _range,
    "prims::iota": lambda length: [length],
    "scalar_tensor median.default": lambda _: (),
    "median.dim": _reduced,
    "kthvalue": lambda x, _, axis, keepdim: _reduced(x, axis, keepdim),
    "gather": lambda x, axis, index, *_: index.shape,
    "index_select": lambda x, axis, index: _replaced(x, axis, 1, [index.size] if x.shape else []),
    "normal": _of_operands,
    "_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d": _pooled,
    "roll index_add zero fill uniform exponential bernoulli native_dropout": _same,
    "random normal_functional": _same,
}
SHAPES = {name: function for names, function in _SHAPES.items() for name in names.split()}


def shape_of(name: str, overload: str, arguments: dict[str, Any]) -> Shape:
    """`arguments` are the positional ones. An op that makes a tensor is told its `size`."""
    function = SHAPES.get(f"{name}.{overload}") or SHAPES.get(name)
    if "size" in arguments and function in (None, _of_operands) and name != "unfold":
        return tuple(arguments["size"])
    if function := _same if name.endswith("_like") else function:
        return tuple(function(*arguments.values()))
    raise SizeNeededError(
        f"{name} needs the values of these sizes, which are given only at run time. Take them out "
        "of dynamic=."
    )
