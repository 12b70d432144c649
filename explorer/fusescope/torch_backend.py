"""`torch.compile(model, backend="fusescope")`.

Dynamo cuts a program into graphs, and AOTAutograd adds a backward graph to each that needs one.
Every graph becomes a Program when it first runs, and is appended to `programs`.
"""

import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from fusescope.errors import LimitError, ShapeError, UnsupportedError
from fusescope.frontends.torch import private
from fusescope.frontends.torch.generator import is_random
from fusescope.frontends.torch.open_graph import OpenGraph
from fusescope.frontends.torch.settings import plain_ops
from fusescope.frontends.torch.tensors import first_overlap
from fusescope.program import Program, compile

__all__ = ["backend", "programs"]

programs: deque[Program] = deque(maxlen=64)
"""The latest Programs, oldest first. Each holds the tensors of its first run, as its examples."""

Order = tuple[int, ...] | None
"""A tensor's axes, outermost in memory first. None for a result that is not a tensor."""

_numbers = itertools.count()


def backend(
    graph: fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Any:
    """`options` are those of `fs.compile`."""
    name, options = f"graph{next(_numbers)}", options or {}
    written: set[int] = set()

    # An optimiser's kernels write its weights. Any other Program returns the new values of its
    # inputs before its results, and users' code that calls or exports it relies on that.
    names = [str(node.target) for node in graph.graph.find_nodes(op="placeholder")]
    is_step = not torch.is_grad_enabled() and any("param_groups" in each for each in names)
    in_place = is_step and options.get("dtype") is None

    def forward(functional: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        written.update(_written(len(examples)))
        return _compiler(name, options, functional, inputs)

    with_backward = private.aot_autograd(
        fw_compiler=forward,
        bw_compiler=partial(_compiler, f"{name}_backward", options),
        partition_fn=_saving_draws,
        keep_inference_input_mutations=in_place,
    )
    with plain_ops():
        compiled = with_backward(graph, examples)
    return partial(_without_overlap, compiled, written, names) if written else compiled


def _saving_draws(joint: fx.GraphModule, *args: Any, **options: Any) -> Any:
    """The backward Program has a key of its own, so it cannot repeat a checkpoint's draws."""
    draws = _draws(joint)
    parts = [user for x in draws for user in x.users if user.target is operator.getitem]
    graphs = private.partition(joint, *args, saved=[*draws, *parts], **options)
    if sum(len(_draws(each)) for each in graphs) > len(draws):
        raise UnsupportedError(
            "This checkpoint would draw its random numbers again for the gradient. Compile the "
            "function that checkpoint calls instead."
        )
    return graphs


def _draws(graph: fx.GraphModule) -> list[fx.Node]:
    ops = [node for node in graph.graph.nodes if isinstance(node.target, private.OpOverload)]
    return [node for node in ops if is_random(node.target)]


def _written(count: int) -> Iterable[int]:
    """The inputs that the graph being compiled writes to."""
    inputs = private.written_inputs()
    if len(inputs) != count:  # AOTAutograd has merged some that overlap
        return range(count)
    return itertools.compress(range(count), inputs)


def _without_overlap(
    compiled: Callable[..., Any], written: set[int], names: Sequence[str], *arguments: Any
) -> Any:
    """Writes are made after the graph, so another input over the same memory would miss them."""
    if pair := first_overlap(arguments, written):
        first, second = (names[k].strip("_").removeprefix("L_") for k in pair)
        raise UnsupportedError(
            f"The arguments {first} and {second} overlap, and one is written to. Pass a clone."
        )
    return compiled(*arguments)


def _compiler(
    name: str, options: Mapping[str, Any], graph: fx.GraphModule, examples: Sequence[Any]
) -> Callable[[list[Any]], list[Any]]:
    returned: Any = graph.graph.output_node().args[0]
    orders = [_memory_order(node) for node in returned]
    writes = graph.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    opened = None if "dynamic" in options else OpenGraph.of(graph)
    compiled: dict[fx.GraphModule, Program] = {}

    def results(module: fx.GraphModule, arguments: list[Any], **more: Any) -> Any:
        if module not in compiled:
            module.__name__ = name  # type: ignore[assignment]
            compiled[module] = compile(module, *arguments, **options, **more)
            programs.append(compiled[module])
        return compiled[module](*arguments)

    def at_any_sizes(arguments: list[Any]) -> Any:
        """A graph that needs the value of a size is compiled for each shape instead."""
        nonlocal opened
        if opened is not None and (tensors := opened.arguments(arguments)) is not None:
            try:
                return results(opened.module, tensors, dynamic=opened.axes)
            except (UnsupportedError, ShapeError, LimitError):
                opened = None
        return results(graph, arguments)

    def run(arguments: list[Any]) -> list[Any]:
        if not writes and all(order is None for order in orders):  # it only computes on sizes
            return list(graph(*arguments))
        # Unlike detach(), .data leaves it to AOTAutograd to tell autograd of a write.
        arguments = [x.data if isinstance(x, Tensor) else x for x in arguments]
        with private.no_autocast():  # the graph has autocast's casts in it already
            return list(map(_laid_out, at_any_sizes(arguments), orders))

    return private.boxed(run)


def _memory_order(node: Any) -> Order:
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    return value.dim_order() if isinstance(value, Tensor) else None


def _laid_out(result: Any, order: Order) -> Any:
    """Kernels write contiguous results. The code after the graph counts on eager's strides."""
    if order is None or list(order) == sorted(order):
        return result
    empty = torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device)
    return empty.copy_(result)
