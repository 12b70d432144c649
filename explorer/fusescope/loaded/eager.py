"""A launch on real arrays: a plan of one kernel, run at once."""

import os
import sys
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fusescope import machine
from fusescope.errors import OptionError, UnsupportedError
from fusescope.frontends.base import Spec, is_cupy
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import CTYPES, DType
from fusescope.ir.naming import Names
from fusescope.loaded.launches import Request, Span, bare_launch, target_here
from fusescope.loaded.parameters import Passed, is_tensor
from fusescope.plan import Argument, Buffer, BufferArgument, Plan
from fusescope.runtime.arrays import BYTE, bits_of, to_numpy
from fusescope.runtime.executable import Executable

MOST_EXECUTABLES = 32  # for each kernel

_executables: "WeakKeyDictionary[object, dict[Hashable, Executable]]" = WeakKeyDictionary()


def run(request: Request, kernel: object) -> None:
    """What is compiled for the launch is kept for as long as `kernel` is."""
    tensors = [each for each in request.arrays if is_tensor(each.array)]
    with _on_stream_of([each.array for each in tensors]):
        arrays = [_flat(request, each) for each in request.arrays]
        sharers = request.sharers(list(map(_span, arrays)))
        written = {
            first
            for first, passed, array in zip(sharers, request.arrays, arrays, strict=True)
            if _is_written(request, passed, array)
        }
        operands = sorted(set(sharers))
        writes = {operands.index(first): k for k, first in enumerate(sorted(written))}
        inputs = [arrays[first] for first in operands]
        plan = _plan(request, inputs, list(map(operands.index, sharers)), list(writes))
        outputs = _executable(plan, kernel)(inputs, writes)
        for position, output in writes.items():
            _write_back(inputs[position], outputs[output])
    for passed in tensors:
        if passed.parameter.writes != "never" and not passed.array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(passed.array)


def _on_stream_of(tensors: Sequence[Any]) -> AbstractContextManager[object]:
    if not (gpus := {tensor.get_device() for tensor in tensors if tensor.is_cuda}):
        return nullcontext()
    if len(gpus) > 1:
        raise OptionError("The arguments are on several GPUs. Move them to one.")
    from fusescope.frontends.torch.tensors import on_stream_of

    return on_stream_of(gpus.pop())


def _flat(request: Request, passed: Passed) -> Any:
    """The same memory as a NumPy or CuPy array of one axis. Records become bytes."""
    array = passed.array
    if is_tensor(array):
        from fusescope.frontends.torch.tensors import check_plain, to_array

        check_plain(array)
        if type(array := to_array(array)) is Spec:
            raise OptionError(f"The tensor for {passed.parameter} is a meta tensor, with no data.")
    elif not is_cupy(array):
        array = np.asarray(array)
    strides = [stride / array.itemsize for stride in array.strides]
    flat = array.transpose(request.memory_order(passed, strides)).reshape(-1)
    return flat if _is_known(flat.dtype) else flat.view(BYTE)


def _is_known(dtype: DType) -> bool:
    return CTYPES.get(dtype) is not None


def _span(array: Any) -> Span:
    start = array.data.ptr if is_cupy(array) else array.ctypes.data
    return Span(is_cupy(array), start, start + array.nbytes)


def _is_written(request: Request, passed: Passed, array: Any) -> bool:
    """Where only a run can tell, a read-only array is passed as that, and a write is a finding."""
    if getattr(array.flags, "writeable", True):
        return passed.parameter.writes != "never"
    if passed.parameter.writes == "yes":
        raise UnsupportedError(
            f"{request.name} writes to {passed.parameter}, which is read-only. Pass a copy."
        )
    return False


def _plan(
    request: Request, inputs: Sequence[Any], operands: Sequence[int], written: Sequence[int]
) -> Plan:
    """`operands` has each pointer's input. One that is written starts an output, in its memory."""
    names, target = Names(), target_here()
    own = [request.arrays[operands.index(k)].parameter.name for k in range(len(inputs))]
    used = [names.fresh(name) for name in own]
    given = [names.fresh(f"{name}_before") if k in written else name for k, name in enumerate(used)]
    buffers = {}
    for k, array in enumerate(inputs):
        buffers[given[k]] = Buffer(given[k], array.shape, array.dtype, "input")
        if k in written:
            buffers[used[k]] = Buffer(
                used[k], array.shape, array.dtype, "output", starts_as=given[k]
            )
    pointers = iter(operands)

    def bound(argument: Any) -> Argument:
        if isinstance(argument, Scalar):
            return argument
        k, parameter = next(pointers), argument.parameter
        is_updated = k in written and parameter.writes != "never"
        return BufferArgument(parameter.name, used[k], "update" if is_updated else "read")

    code = request.loader.code(request.source, target.architecture)
    launch = replace(
        bare_launch(request.name, code),
        grid=request.grid,
        block=request.block,
        arguments=tuple(map(bound, request.arguments)),
        bytes=sum(buffer.nbytes for buffer in buffers.values()),
        shared_bytes=code.shared_bytes(request.shared_bytes),
    )
    outputs = tuple(used[k] for k in written)
    return Plan(request.name, target, buffers, tuple(given), outputs, (launch,))


def _executable(plan: Plan, kernel: object) -> Executable:
    (launch,) = plan.launches
    cupy = sys.modules.get("cupy") if machine.present_target() else None
    key = (
        (*plan.kernels, launch.arguments, launch.grid, launch.block, launch.shared_bytes),
        tuple((each.shape, each.dtype) for each in plan.buffers.values()),
        (plan.target, cupy and cupy.cuda.runtime.getDevice(), os.environ.get("FUSESCOPE_EMULATE")),
    )
    kept = _executables.setdefault(kernel, {})
    recent = kept.pop(key, None)
    executable = kept[key] = recent or machine.load(plan)
    for old in list(kept)[:-MOST_EXECUTABLES]:
        kept.pop(old, None)
    return executable


def _write_back(array: Any, output: Any) -> None:
    if _span(output) == _span(array):  # it was updated in place
        return
    if not is_cupy(array):
        output = to_numpy(output)
    bits_of(array)[...] = bits_of(output)
