"""The node of PyTorch's autograd that stands for one call of a Program."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fusescope.errors import AutogradError
from fusescope.frontends.gradients import Split
from fusescope.frontends.torch import private


@dataclass(frozen=True)
class ForwardPass:
    """One that has run. `results` are its outputs that have a gradient."""

    split: Split
    results: Sequence[Tensor]
    saved: Sequence[Tensor]
    backward: Callable[..., Sequence[Tensor | None]]


class Fusescope(torch.autograd.Function):
    """Takes the inputs that have a gradient. Its name is that of a result's `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, done: ForwardPass, *leaves: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*done.saved)
        ctx.set_materialize_grads(False)
        ctx.split, ctx.program = done.split, done.backward
        ctx.devices = [leaf.device for leaf in leaves]
        ctx.versions = [(weakref.ref(x), _version(x)) for x in done.saved]
        return tuple(done.results)

    @staticmethod
    def backward(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise AutogradError(
                f"The gradient of {ctx.split.forward.name} cannot be differentiated again, as "
                "create_graph=True asks. Take the first gradient inside the function that you "
                "compile."
            )
        gradients = [None] * len(ctx.devices)
        if any(each is not None for each in tangents):
            gradients = ctx.program(*_saved(ctx), *tangents)
        pairs = zip(gradients, ctx.devices, strict=True)
        return None, *(x if x is None else x.to(device) for x, device in pairs)


def _version(tensor: Tensor | None) -> int | None:
    return None if tensor is None or tensor.is_inference() else private.version_of(tensor)


def _saved(ctx: Any) -> Sequence[Tensor]:
    try:
        saved: Sequence[Tensor] = ctx.saved_tensors
    except RuntimeError as error:
        if "inplace" not in str(error):
            raise
        pairs = zip(ctx.split.backward.inputs, ctx.versions, strict=False)
        changed = (name for name, (x, before) in pairs if _version(x()) not in (None, before))
        raise AutogradError(
            f"{ctx.split.forward.name} saved {next(changed, 'a tensor')} for its gradient, and it "
            "has been modified by an inplace operation since. Change a clone of it, or call "
            "backward() first."
        ) from None
    return saved
