"""The gradient as a program of its own: from saved values and results' gradients to gradients."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import Tensor

from fusescope.errors import OptionError, ShapeError
from fusescope.frontends.base import Axes, Call, Eager, Effects, Kernels, Shaped, Spec, with_data
from fusescope.frontends.dynamic import sizes_in
from fusescope.frontends.gradients import Split
from fusescope.frontends.torch.gradients.absent import without
from fusescope.frontends.torch.gradients.eager import TimedGradient
from fusescope.frontends.torch.tensors import check_plain, on_stream_of, to_array, to_tensor
from fusescope.frontends.tracing import trees
from fusescope.ir.dtypes import Array, describe
from fusescope.ir.graph import Graph, Node
from fusescope.ir.sizes import evaluated, is_dynamic, symbols_in, typical

if TYPE_CHECKING:
    from fusescope.frontends.torch.gradients.forward import ForwardCapture

FROM_FORWARD = "The saved values come from evaluating the forward pass on its examples."


class BackwardSource:
    """It takes a tensor for each input of the backward graph, or None for a result's gradient.

    With run-time sizes it has the forward pass's names and guards, and is never traced again.
    """

    framework = "torch"

    def __init__(self, forward: "ForwardCapture", split: Split, call: Call) -> None:
        self.forward, self.split, self.forward_call = forward, split, call
        self.graph = replace(split.backward, guards=forward.graph.guards)
        self.name, self._inputs = self.graph.name, [self.graph[x] for x in self.graph.inputs]
        self.examples = Call(tuple(Spec(x.shape, x.dtype) for x in self._inputs), are_examples=True)
        names = {symbol.name for symbol in symbols_in([x.shape for x in split.forward.nodes])}
        certain = self._inputs[: len(split.saved) + (len(split.differentiable) == 1)]
        axes = {
            x.name: {k: str(n) for k, n in enumerate(x.shape) if str(n) in names} for x in certain
        }
        self._axes = {name: own for name, own in axes.items() if own}

    def declared_axes(self) -> Axes:
        return self._axes

    def shapes(self, call: Call) -> list[Shaped]:
        return [Shaped(node.name, node.name, tuple(x.shape)) for node, x in self._given(call)]

    def call_at(self, call: Call, axes: Axes, sizes: Mapping[str, int]) -> Call:
        specs = (Spec(evaluated(node.shape, sizes), node.dtype) for node in self._inputs)
        pairs = zip(call.args, specs, strict=True)
        args = (x if x is None or tuple(x.shape) == spec.shape else spec for x, spec in pairs)
        return replace(call, args=tuple(args))

    def _given(self, call: Call) -> list[tuple[Node, Any]]:
        return [pair for pair in zip(self._inputs, call.args, strict=True) if pair[1] is not None]

    def signature(self, call: Call) -> Hashable:
        names, first = self.graph.inputs, len(self.split.saved)
        given = [x for k, x in enumerate(call.args) if x is not None or k < first]
        fits = not call.kwargs and len(call.args) == len(names) and len(given) > first
        if not fits or not all(isinstance(x, Tensor | Spec) for x in given):
            raise OptionError(
                f"{self.name} takes the tensors {', '.join(names)}, in this order. All but one of "
                "the results' gradients may be None."
            )
        absent = tuple(x is None for x in call.args)
        if not self._axes or call.sizes is not None:
            return absent
        return absent, *self.sizes(call).values()

    def sizes(self, call: Call) -> dict[str, int]:
        """The value of each run-time size. The graph is right only where its guards hold."""
        if not self._axes:
            return {}
        for node, x in self._given(call):
            if len(node.shape) != len(x.shape):
                raise self.mismatch(node, to_array(x))
        sizes = sizes_in(self, call, self._axes) or {}
        self._refuse_unless_guards_hold(sizes)
        return sizes

    def _refuse_unless_guards_hold(self, sizes: Mapping[str, int]) -> None:
        for guard in self.graph.guards:
            if not guard.holds(sizes):
                raise ShapeError(
                    f"{self.name} is the gradient for sizes with {guard}, which these tensors do "
                    "not have. Compile the forward pass for their sizes."
                )

    def mismatch(self, node: Node, array: Any) -> ShapeError:
        return ShapeError(
            f"{self.name} takes {node.name} of {describe(node.shape, node.dtype)}, not "
            f"{describe(array.shape, array.dtype)}. Its shapes are those of the forward pass."
        )

    def capture(self, call: Call) -> "BackwardCapture":
        signature, graph = self.signature(call), self.graph
        if call.sizes is not None:  # they become the graph's examples
            named = ((self._axes[x][k], n) for x, own in call.sizes.items() for k, n in own.items())
            self._refuse_unless_guards_hold({name: n and typical(n) for name, n in named})
        if absent := [name for name, x in zip(graph.inputs, call.args, strict=True) if x is None]:
            graph = without(graph, absent)
        return BackwardCapture(self, graph, signature)


class BackwardCapture:
    notes: Sequence[str] = ()

    def __init__(self, source: BackwardSource, graph: Graph, signature: Hashable) -> None:
        self.source, self.graph, self.signature = source, graph, signature
        self.effects = Effects(range(len(graph.outputs)))
        self.listings, self.split = source.forward.listings, source.split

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
        sizes = self.source.sizes(call)
        for node, array in zip(map(self.graph.__getitem__, self.graph.inputs), arrays, strict=True):
            if (evaluated(node.shape, sizes), node.dtype) != (array.shape, array.dtype):
                raise self.source.mismatch(node, array)
        return arrays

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
        if is_opaque or not all(type(x) is Spec for x in call.args):
            return None
        self.inputs(call)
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
        if self.graph is not self.source.graph:
            return {}
        examples = [*forward.source.arrays(self.source.forward_call), *forward.state]
        given = zip(forward.graph.inputs, examples, strict=False)
        axes = (zip(forward.graph[name].shape, x.shape, strict=True) for name, x in given)
        sizes = {str(size): n for pairs in axes for size, n in pairs if is_dynamic(size)}
        shapes = [evaluated(x.shape, sizes) for x in self.source.examples.args]
        return {"torch": TimedGradient(forward.eager_gradient(), examples, shapes)}


class WholeCapture(BackwardCapture):
    """Its inputs are the forward pass's examples, and then the results' gradients.

    An example that has other sizes than the call's gives way to a Spec.
    """

    notes = (FROM_FORWARD,)

    def inputs(self, call: Call) -> list[Any]:
        source, given = self.source, call.args[len(self.split.saved) :]
        sizes, examples = source.sizes(call), source.forward.inputs(source.forward_call)
        nodes = map(self.graph.__getitem__, self.graph.inputs)
        specs = [Spec(evaluated(node.shape, sizes), node.dtype) for node in nodes]
        pairs = zip(examples, specs, strict=False)
        return [*(x if x.shape == spec.shape else spec for x, spec in pairs), *given]

    def reference(self, inputs: Sequence[Array]) -> list[Array] | None:
        forward, count = self.source.forward, len(self.source.split.forward.inputs)
        gradients = forward.reference_gradients(inputs[:count], inputs[count:])
        return None if gradients is None else list(map(forward.on_host, gradients))
