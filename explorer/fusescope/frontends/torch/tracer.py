"""The tensor that a program sees while it is traced."""

from typing import Any

import torch
from torch import Tensor

from fusescope.errors import UnsupportedError
from fusescope.frontends.torch import private
from fusescope.frontends.torch.strides import Layout, dense, of_view, order_of
from fusescope.frontends.torch.symbolic import lengths
from fusescope.frontends.tracing.aliases import View
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Node
from fusescope.ir.sizes import holds_sizes, is_dynamic


class Tracer(Tensor):
    """It claims a real device, so that the program takes the paths that it would take there.

    `meta` is a meta tensor like it, on which PyTorch works out shapes, strides and dtypes. Where
    sizes are given at run time, that has the example's, and `named_layout` has the tracer's own.
    """

    meta: Tensor
    memory: View
    named_layout: Layout | None

    __torch_function__ = private.disabled_torch_function  # type: ignore[assignment]

    @staticmethod
    def __new__(
        cls, meta: Tensor, memory: View, device: torch.device, layout: Layout | None = None
    ) -> "Tracer":
        shape = memory.node.shape
        if layout is None and is_dynamic(*shape):
            layout = Layout(dense(shape, order_of(meta)))
        form: tuple[Any, Any, Any] = meta.shape, meta.stride(), meta.storage_offset()
        if layout is not None:
            form = lengths(shape), lengths(layout.strides), lengths([layout.offset])[0]
        tracer = private.make_wrapper_subclass(cls, *form, dtype=meta.dtype, device=device)
        tracer.meta, tracer.memory, tracer.named_layout = meta, memory, layout
        return tracer

    def viewed(self, builder: Builder, meta: Tensor, node: Node, device: torch.device) -> "Tracer":
        """The view whose value is `node`."""
        layout = self.named_layout
        if layout is not None or is_dynamic(*node.shape) or holds_sizes(node.attrs):
            layout = layout or Layout(self.meta.stride(), int(self.meta.storage_offset()))
            layout = of_view(layout, self.memory.node.shape, self.memory.steps_to(builder, node))
        return Tracer(meta, self.memory.through(builder, node), device, layout)

    def become(self, other: "Tracer") -> None:
        """Takes another's shape and memory, as `unsqueeze_` does."""
        self.meta, self.memory, self.named_layout = other.meta, other.memory, other.named_layout
        layout = other.storage_offset(), other.shape, other.stride()
        with private.no_dispatch(), private.keeping_dispatch_keys():
            private.include_meta_key(True)
            self.set_(other.untyped_storage(), *layout)

    @classmethod
    def __torch_dispatch__(cls, *arguments: Any, **keywords: Any) -> Any:
        raise UnsupportedError(
            "This tensor was kept from a run that fusescope traced, and has no values. Have the "
            "function return what it computes, and not store it."
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return f"tensor(..., size={tuple(self.shape)}, dtype={self.dtype})"


def unwrapped(tensor: Tensor) -> Tensor:
    """The tensor under the wrappers of `torch.func`."""
    return torch.func.debug_unwrap(tensor, recurse=True)
