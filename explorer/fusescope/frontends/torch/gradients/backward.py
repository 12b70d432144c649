"""The gradient as a program of its own: from saved values and results' gradients to gradients."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from torch import Tensor

from fusescope.errors import OptionError, ShapeError
from fusescope.frontends.base import Call, Eager, Effects, Kernels, Spec, with_data
from fusescope.frontends.gradients import Split
from fusescope.frontends.torch.gradients.absent import without
from fusescope.frontends.torch.gradients.eager import TimedGradient
from fusescope.frontends.torch.tensors import check_plain, on_stream_of, to_array, to_tensor
from fusescope.frontends.tracing import trees
from fusescope.ir.dtypes import Array, describe
from fusescope.ir.graph import Graph

if TYPE_CHECKING:
    from fusescope.frontends.torch.gradients.forward import ForwardCapture

FROM_FORWARD = "The saved values come from evaluating the forward pass on its examples."


class BackwardSource:
    """It takes a tensor for each input of the backward graph, or None for a result's gradient."""

    framework = "torch"

    def __init__(self, forward: "ForwardCapture", split: Split, call: Call) -> None:
        self.forward, self.split, self.forward_call = forward, split, call
        graph, self.name = split.backward, split.backward.name
        specs = (Spec(graph[name].shape, graph[name].dtype) for name in graph.inputs)
        self.examples = Call(tuple(specs), are_examples=True)

    def signature(self, call: Call) -> Hashable:
        names, first = self.split.backward.inputs, len(self.split.saved)
        given = [x for k, x in enumerate(call.args) if x is not None or k < first]
        fits = not call.kwargs and len(call.args) == len(names) and len(given) > first
        if not fits or not all(isinstance(x, Tensor | Spec) for x in given):
            raise OptionError(
                f"{self.name} takes the tensors {', '.join(names)}, in this order. All but one of "
                "the results' gradients may be None."
            )
        return tuple(x is None for x in call.args)

    def capture(self, call: Call) -> "BackwardCapture":
        signature, graph = self.signature(call), self.split.backward
        if absent := [name for name, x in zip(graph.inputs, call.args, strict=True) if x is None]:
            graph = without(graph, absent)
        return BackwardCapture(self, graph, signature)


class BackwardCapture:
    notes: Sequence[str] = ()

    def __init__(self, source: BackwardSource, graph: Graph, signature: Hashable) -> None:
        self.source, self.graph, self.signature = source, graph, signature
        self.effects = Effects(range(len(graph.outputs)))
        self.listings = source.forward.listings

    def fits(self, call: Call) -> bool:
        return True

    def again(self, call: Call) -> "BackwardCapture":
        return self.source.capture(call)

    def inputs(self, call: Call) -> list[Any]:
        self.source.forward.check_constants()
        given = [x for x in call.args if x is not None]
        for tensor in (x for x in given if type(x) is not Spec):
            check_plain(tensor)
        arrays = list(map(to_array, given))
        for name, array in zip(self.graph.inputs, arrays, strict=True):
            self._check_type(name, array)
        return arrays

    def _check_type(self, name: str, array: Any) -> None:
        """A size that is not a number is whatever the call gives."""
        node = self.graph[name]
        sizes = zip(node.shape, array.shape, strict=False)
        differs = any(type(ours) is int and ours != theirs for ours, theirs in sizes)
        if differs or (len(node.shape), node.dtype) != (len(array.shape), array.dtype):
            raise ShapeError(
                f"{self.graph.name} takes {name} of {describe(node.shape, node.dtype)}, not "
                f"{describe(array.shape, array.dtype)}. Its shapes are those of the forward pass."
            )

    def run(self, kernels: Kernels, call: Call) -> tuple[Tensor | None, ...]:
        gpus = {x.get_device() for x in call.args if isinstance(x, Tensor) and x.is_cuda}
        if len(gpus) > 1:
            raise OptionError("The arguments are on several GPUs. Move them to one.")
        with on_stream_of(gpus.pop()) if gpus else nullcontext():
            outputs = map(to_tensor, kernels(with_data(self.inputs(call))))
            found = dict(zip(self.graph.outputs, outputs, strict=True))
        return tuple(map(found.get, self.source.split.backward.outputs))

    def reference(self, inputs: Sequence[Array]) -> list[Array] | None:
        """PyTorch cannot start from saved values. It can from the inputs of `whole`."""
        return None

    def whole(self, call: Call) -> "WholeCapture | None":
        graph = self.source.split.whole
        is_opaque = any(x.op == "call" and x.attrs["kernel"].loader for x in graph.nodes)
        if call.args is not self.source.examples.args or is_opaque:
            return None
        return WholeCapture(self.source, graph, self.signature)

    def results_of(
        self, function: Callable[..., Any], call: Call, inputs: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        tensors = iter(copies := [to_tensor(array.copy()) for array in inputs])
        returned = function(*(x if x is None else next(tensors) for x in call.args))
        results = [x for x in trees.leaves(returned) if x is not None]
        if len(results) != len(self.graph.outputs):
            counts = f"{len(self.graph.outputs)} values, and the reference {len(results)}"
            raise OptionError(f"The program returns {counts}.")
        on_host = self.source.forward.on_host
        return list(map(on_host, results)), list(map(on_host, copies))

    def rivals(self, compiled: bool) -> Mapping[str, Eager]:
        forward = self.source.forward
        if self.graph is not self.source.split.backward:
            return {}
        examples = [*forward.source.arrays(self.source.forward_call), *forward.state]
        return {"torch": TimedGradient(forward.eager_gradient(), examples)}


class WholeCapture(BackwardCapture):
    """Its inputs are the forward pass's examples, and then the results' gradients."""

    notes = (FROM_FORWARD,)

    def inputs(self, call: Call) -> list[Any]:
        source = self.source
        return [*source.forward.inputs(source.forward_call), *call.args[len(source.split.saved) :]]

    def reference(self, inputs: Sequence[Array]) -> list[Array] | None:
        forward, count = self.source.forward, len(self.source.split.forward.inputs)
        gradients = forward.reference_gradients(inputs[:count], inputs[count:])
        return None if gradients is None else list(map(forward.on_host, gradients))
