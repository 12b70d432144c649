"""A launch inside a traced function: a call in its graph, and writes to its arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.tracing.aliases import View
from fusescope.frontends.tracing.trace import Trace
from fusescope.ir.calls import Pointer, Scalar, SizeArgument, WrittenKernel
from fusescope.ir.dtypes import Array, DType
from fusescope.ir.strides import strides_of
from fusescope.loaded import eager
from fusescope.loaded.launches import Request, Span, is_packed
from fusescope.loaded.parameters import Argument, Passed, pointer_to


def record(request: Request, trace: Trace) -> None:
    trace.begin(request.name)
    builder, views = trace.builder, [_view(request, trace, each) for each in request.arrays]
    sharers = request.sharers(list(map(_span, views)))
    written = {
        first
        for first, passed, view in zip(sharers, request.arrays, views, strict=True)
        if _is_written(request, passed, view)
    }
    blank = {k for k in sharers if views[k].storage.is_blank and not views[k].read_only}
    read, results = sorted(set(sharers) - blank), sorted(written | blank)
    wholes = {first: views[first].whole() for first in {*read, *results}}
    operands = [wholes[first].read(builder) for first in read]
    firsts = iter(sharers)

    def parameter(argument: Argument) -> Pointer | Scalar | SizeArgument:
        if not isinstance(argument, Passed):
            return argument
        first, own = next(firsts), argument.parameter
        if first in blank:
            return Pointer(own.name, result=results.index(first))
        result = results.index(first) if first in written and own.writes != "never" else None
        return Pointer(own.name, read.index(first), result)

    parameters = tuple(map(parameter, request.arguments))
    types = tuple((wholes[first].node.shape, wholes[first].node.dtype) for first in results)
    bare = [replace(x, array=None) if isinstance(x, Passed) else x for x in request.arguments]
    dtypes = [each.dtype for each in operands]
    kernel = _LoadedKernel(
        request.name,
        request.name,
        request.source,
        parameters,
        types,
        _Reference(replace(request, arguments=bare), dtypes, parameters, types),
        request.grid,
        request.block,
        request.shared_bytes,
        loader=request.loader,
    )
    for first, result in zip(results, builder.call(kernel, operands), strict=True):
        views[first].write_whole(builder, result)


def _view(request: Request, trace: Trace, passed: Passed) -> View:
    """With its axes in the order of its memory."""
    view, strides = trace.memory_of(passed.array)
    order = request.memory_order(passed, strides)
    return view.through(trace.builder, trace.builder.transpose(view.read(trace.builder), order))


def _span(view: View) -> Span:
    """In elements of the array that all its views were made from."""
    steps, root = [], view
    while root.parent is not None:
        steps += [root.step] if root.step else []
        root = root.parent
    node = replace(root.node, name="", op="input")
    nodes = {node.name: node}
    for step in reversed(steps):
        node = nodes[step.name] = replace(step, inputs=(node.name,))
    found = strides_of(nodes, node, ())
    if found is None or found[0].name:
        return Span(view.storage, 0, math.inf, view)
    _, start, strides = found
    last = start + sum((size - 1) * step for size, step in zip(node.shape, strides, strict=True))
    layout = None if is_packed(node.shape, strides) else (node.shape, strides)
    return Span(view.storage, start, last + 1, layout)


def _is_written(request: Request, passed: Passed, view: View) -> bool:
    """Where only a run can tell, a read-only array is passed as that, and a write is a finding."""
    if view.read_only and passed.parameter.writes == "yes":
        raise UnsupportedError(f"{request.name} writes to {passed.parameter}. {view.read_only}")
    return passed.parameter.writes != "never" and not view.read_only


@dataclass(frozen=True)
class _Reference:
    """The call's value, for the graph's evaluator. Only the kernel itself can say what that is."""

    request: Request
    dtypes: Sequence[DType]  # of the operands
    parameters: Sequence[Pointer | Scalar | SizeArgument]
    types: Sequence[Any]  # of the results

    def __call__(self, *operands: Array) -> list[Array]:
        pairs = zip(operands, self.dtypes, strict=True)
        arrays = [np.array(x, dtype, order="C") for x, dtype in pairs]
        results = [np.zeros(shape, dtype) for shape, dtype in self.types]
        arguments: list[Any] = []
        for argument, parameter in zip(self.request.arguments, self.parameters, strict=True):
            if not isinstance(argument, Passed) or not isinstance(parameter, Pointer):
                arguments.append(parameter)
                continue
            array = arrays[parameter.operand] if parameter.operand is not None else None
            if parameter.result is not None:
                array = results[parameter.result] if array is None else array
                results[parameter.result] = array
            arguments.append(pointer_to(argument.parameter, array))
        if 0 not in self.request.grid:
            eager.run(replace(self.request, arguments=arguments), self.request.loader)
        return results


class _LoadedKernel(WrittenKernel):
    def resized(self, new: Callable[[Any], Any]) -> WrittenKernel:
        """The reference launches the kernel, so it needs the sizes too."""
        kernel, old = super().resized(new), cast(_Reference, self.reference)
        if kernel is self:
            return self
        request = replace(old.request, grid=kernel.grid)
        reference = _Reference(request, old.dtypes, kernel.parameters, kernel.results)
        return replace(kernel, reference=reference)
