"""Neural-network layers for NumPy code. They trace, and they work on real arrays too.

Arrays are laid out as (batch, channels, *space), and arguments mean what they do in PyTorch.
"""

from collections.abc import Sequence
from typing import Any

from fusescope.errors import OptionError
from fusescope.frontends.composites import convolution, layers, pooling, resizing
from fusescope.frontends.numpy.layers import apply_layer, per_axis, spatial_rank
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "gelu",
    "global_avg_pool",
    "group_norm",
    "layer_norm",
    "log_softmax",
    "max_pool",
    "relu",
    "resize",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
]

_Sizes = int | Sequence[int]


def _convolve(
    name: str, rank: int, *arrays: Any, padding: Any, groups: int, **sizes: _Sizes
) -> Any:
    def lower(builder: Builder, x: Node, weight: Node, bias: Node | None) -> Node:
        spatial_rank(x, expected=rank)
        stride, dilation, *extra = (per_axis(key, value, rank) for key, value in sizes.items())
        if padding == "same" and not extra and len(weight.shape) == rank + 2:
            pads = convolution.same_pads(x.shape[2:], weight.shape[2:], stride, dilation)
        else:
            widths = per_axis("padding", 0 if padding == "valid" else padding, rank)
            pads = [(width, width) for width in widths]
        if extra:
            settings = stride, pads, dilation, groups, extra[0]
            return convolution.transposed_convolution(builder, x, weight, bias, *settings)
        return convolution.convolution(builder, x, weight, bias, stride, pads, dilation, groups)

    return apply_layer(name, lower, *arrays)


def conv1d(
    x: Any, weight: Any, bias: Any = None, stride: _Sizes = 1, padding: _Sizes | str = 0,
    dilation: _Sizes = 1, groups: int = 1,
) -> Any:  # fmt: skip
    """`weight` is (outputs, channels / groups, width). `padding` may be "same"."""
    sizes = {"stride": stride, "dilation": dilation}
    return _convolve("conv1d", 1, x, weight, bias, padding=padding, groups=groups, **sizes)


def conv2d(
    x: Any, weight: Any, bias: Any = None, stride: _Sizes = 1, padding: _Sizes | str = 0,
    dilation: _Sizes = 1, groups: int = 1,
) -> Any:  # fmt: skip
    """`weight` is (outputs, channels / groups, height, width). `padding` may be "same"."""
    sizes = {"stride": stride, "dilation": dilation}
    return _convolve("conv2d", 2, x, weight, bias, padding=padding, groups=groups, **sizes)


def conv_transpose1d(
    x: Any, weight: Any, bias: Any = None, stride: _Sizes = 1, padding: _Sizes = 0,
    output_padding: _Sizes = 0, groups: int = 1, dilation: _Sizes = 1,
) -> Any:  # fmt: skip
    """`weight` is (channels, outputs / groups, width)."""
    sizes = {"stride": stride, "dilation": dilation, "output_padding": output_padding}
    return _convolve("conv_transpose", 1, x, weight, bias, padding=padding, groups=groups, **sizes)


def conv_transpose2d(
    x: Any, weight: Any, bias: Any = None, stride: _Sizes = 1, padding: _Sizes = 0,
    output_padding: _Sizes = 0, groups: int = 1, dilation: _Sizes = 1,
) -> Any:  # fmt: skip
    """`weight` is (channels, outputs / groups, height, width)."""
    sizes = {"stride": stride, "dilation": dilation, "output_padding": output_padding}
    return _convolve("conv_transpose", 2, x, weight, bias, padding=padding, groups=groups, **sizes)


def _windows(x: Node, size: _Sizes, stride: _Sizes | None, padding: _Sizes, ceil: bool) -> Any:
    rank = spatial_rank(x)
    kernel = per_axis("kernel_size", size, rank)
    strides = kernel if stride is None else per_axis("stride", stride, rank)
    pads = [(width, width) for width in per_axis("padding", padding, rank)]
    return pooling.Windows(kernel, strides, pads, ceil_mode=ceil)


def max_pool(
    x: Any, kernel_size: _Sizes, stride: _Sizes | None = None, padding: _Sizes = 0,
    *, ceil_mode: bool = False,
) -> Any:  # fmt: skip
    def lower(builder: Builder, x: Node) -> Node:
        return pooling.max_pool(builder, x, _windows(x, kernel_size, stride, padding, ceil_mode))

    return apply_layer("max_pool", lower, x)


def avg_pool(
    x: Any, kernel_size: _Sizes, stride: _Sizes | None = None, padding: _Sizes = 0,
    *, ceil_mode: bool = False, count_include_pad: bool = True,
) -> Any:  # fmt: skip
    def lower(builder: Builder, x: Node) -> Node:
        windows = _windows(x, kernel_size, stride, padding, ceil_mode)
        return pooling.average_pool(builder, x, windows, count_include_pad)

    return apply_layer("avg_pool", lower, x)


def _adaptive(name: str, op: str, x: Any, size: _Sizes) -> Any:
    def lower(builder: Builder, x: Node) -> Node:
        return pooling.adaptive_pool(builder, x, per_axis("output_size", size, spatial_rank(x)), op)

    return apply_layer(name, lower, x)


def adaptive_avg_pool(x: Any, output_size: _Sizes) -> Any:
    return _adaptive("adaptive_avg_pool", "mean", x, output_size)


def adaptive_max_pool(x: Any, output_size: _Sizes) -> Any:
    return _adaptive("adaptive_max_pool", "max", x, output_size)


def global_avg_pool(x: Any) -> Any:
    """The spatial axes stay, with size 1."""
    return _adaptive("global_avg_pool", "mean", x, 1)


def resize(x: Any, size: _Sizes, mode: str = "nearest", align_corners: bool = False) -> Any:
    """`mode` is "nearest" or "linear" (also spelled "bilinear"), over all the spatial axes."""

    def lower(builder: Builder, x: Node) -> Node:
        if mode not in ("linear", "bilinear") and (mode != "nearest" or align_corners):
            raise OptionError(
                f'mode must be "nearest" or "linear", and only the second has align_corners; '
                f"{mode!r} was given."
            )
        rule = "align_corners" if align_corners else "half_pixel"
        samples = {
            axis: resizing.positions(
                "asymmetric" if mode == "nearest" else rule, x.shape[axis], new, builder
            )
            for axis, new in enumerate(per_axis("size", size, spatial_rank(x)), 2)
        }
        if mode != "nearest":
            return resizing.linear(builder, x, samples)
        for axis, where in samples.items():
            x = resizing.pick(builder, x, axis, where.astype(int))
        return x

    return apply_layer("resize", lower, x)


def batch_norm(
    x: Any, mean: Any, variance: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5
) -> Any:
    """With the running statistics given, as in inference."""

    def lower(
        builder: Builder, x: Node, mean: Node, variance: Node, weight: Any, bias: Any
    ) -> Node:
        return layers.batch_norm(builder, x, mean, variance, weight, bias, eps)

    return apply_layer("batch_norm", lower, x, mean, variance, weight, bias)


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, axis: _Sizes = -1, eps: float = 1e-5
) -> Any:
    def lower(builder: Builder, x: Node, weight: Any, bias: Any) -> Node:
        return layers.layer_norm(builder, x, _axes(axis), weight, bias, eps)

    return apply_layer("layer_norm", lower, x, weight, bias)


def rms_norm(x: Any, weight: Any = None, *, axis: _Sizes = -1, eps: float = 1e-6) -> Any:
    def lower(builder: Builder, x: Node, weight: Any) -> Node:
        return layers.rms_norm(builder, x, _axes(axis), weight, eps)

    return apply_layer("rms_norm", lower, x, weight)


def group_norm(
    x: Any, groups: int, weight: Any = None, bias: Any = None, *, eps: float = 1e-5
) -> Any:
    """With a group for each channel, this is instance norm."""

    def lower(builder: Builder, x: Node, weight: Any, bias: Any) -> Node:
        return layers.group_norm(builder, x, groups, weight, bias, eps)

    return apply_layer("group_norm", lower, x, weight, bias)


def _axes(axis: _Sizes) -> Sequence[int]:
    return axis if isinstance(axis, Sequence) else [axis]


def softmax(x: Any, axis: _Sizes = -1) -> Any:
    return apply_layer("softmax", lambda builder, x: layers.softmax(builder, x, _axes(axis)), x)


def log_softmax(x: Any, axis: _Sizes = -1) -> Any:
    return apply_layer("log_softmax", lambda b, x: layers.log_softmax(b, x, _axes(axis)), x)


def relu(x: Any) -> Any:
    return apply_layer("relu", layers.relu, x)


def sigmoid(x: Any) -> Any:
    return apply_layer("sigmoid", lambda builder, x: builder.elementwise("sigmoid", x), x)


def silu(x: Any) -> Any:
    return apply_layer("silu", layers.silu, x)


def gelu(x: Any, approximate: str = "none") -> Any:
    """`approximate="tanh"` gives the tanh form."""
    if approximate not in ("none", "tanh"):
        raise OptionError(f'approximate must be "none" or "tanh", not {approximate!r}.')
    return apply_layer("gelu", lambda builder, x: layers.gelu(builder, x, approximate == "tanh"), x)
