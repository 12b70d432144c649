"""Launches that no template writes: library GEMMs and hand-written kernels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from fusescope.codegen.identifiers import identifier
from fusescope.fusion.group import Group
from fusescope.ir.calls import Pointer, Scalar, SizeArgument, WrittenKernel
from fusescope.ir.dtypes import FLOAT32
from fusescope.ir.graph import Node
from fusescope.ir.sizes import smaller
from fusescope.ir.strides import blas_strides, strides_of
from fusescope.options import Options
from fusescope.plan import (
    FLAGS,
    Argument,
    Author,
    BufferArgument,
    Code,
    Gemm,
    Launch,
    Loader,
    Matrices,
    Step,
    accesses_of,
)
from fusescope.targets import DEFAULT_TARGET, Target


def library_call(name: str, group: Group, options: Options) -> Launch | None:
    """None unless the group is a GEMM that the library does, with nothing but views around."""
    graph, nodes = group.graph, group.nodes
    matmuls = [node for node in nodes if node.attrs.get("library")]
    if not matmuls:
        return None
    (matmul,), (out,) = matmuls, group.stores
    batch, stacks = matmul.shape[:-2], []
    for operand in graph.operands(matmul):
        found = strides_of(graph.by_name, operand, set(group.loads))
        strides = found and blas_strides(operand.shape, found[2])
        if found is None or strides is None:
            return None
        padded = (0,) * (len(matmul.shape) - len(strides)) + strides
        stacks.append(Matrices(found[0].name, found[1], padded))
    k = graph[matmul.inputs[0]].shape[-1]
    tf32 = options.fast and options.target.architecture >= 80 and matmul.dtype == FLOAT32
    gemm = Gemm(batch, matmul.shape[-2], matmul.shape[-1], k, stacks[0], stacks[1], out, tf32)
    library = "cuBLAS" if options.target.is_gpu else "BLAS"

    def step(node: Node) -> Step:
        if node is matmul:
            return Step(f"Call {library}", f"{library} computes {node.name}.", node.name, (), "op")
        why = f"It becomes an offset and strides in the call to {library}."
        return Step(f"{node.name} = {node.op}", why, node.name, (), "silent")

    read = dict.fromkeys(stack.buffer for stack in stacks)
    arguments = [BufferArgument(identifier(each), each, "read") for each in read]
    operands = zip(stacks, graph.operands(matmul), strict=True)
    return Launch(
        name=name,
        kind="library",
        nodes=tuple(node.name for node in nodes),
        code=None,
        steps=tuple(map(step, nodes)),
        schedule={},
        grid=(1, 1, 1),
        block=(1, 1, 1),
        arguments=(*arguments, BufferArgument("out", out, "write")),
        bytes=matmul.nbytes + sum(smaller(x.nbytes, graph[m.buffer].nbytes) for m, x in operands),
        flops=2 * matmul.size * k,
        gemm=gemm,
    )


def written_call(name: str, group: Group, options: Options) -> Launch | None:
    """None unless the group is a hand-written kernel."""
    if group.domain.kind != "call":
        return None
    graph, nodes = group.graph, group.nodes
    (call,) = (node for node in nodes if node.op == "call")
    kernel: WrittenKernel = call.attrs["kernel"]
    results = sorted((n for n in nodes if n.op == "result"), key=lambda n: n.attrs["position"])
    if kernel.loader is None:
        code = _registered_code(name, kernel, options)
    else:
        code = loaded_code(kernel.loader, kernel.source, options.target)
    every = [k for k, line in enumerate(code.source.split("\n"), 1) if line.strip()]
    own = code.loaded.lines if code.loaded else None
    lines = tuple(k for k in every if own is None or k in own)
    arguments = tuple(_bound(each, call, results) for each in kernel.parameters)
    buffers = accesses_of(arguments)
    why = f"{kernel.op} is a hand-written kernel, so it runs as it stands and fuses with nothing."
    steps = [Step(f"{call.name} = {kernel.op}", why, call.name, lines, "op")]
    if others := tuple(sorted({*every} - {*lines})):
        why = "The kernel may use these declarations and functions. Host code is never run."
        steps.insert(0, Step("The rest of the source", why, None, others, "helpers"))
    for node in nodes:
        if node is not call:
            why = "It is one of the kernel's arguments."
            steps.append(Step(f"{node.name} = {node.op}", why, node.name, (), "silent"))
    return Launch(
        name=name,
        kind="loaded" if code.loaded else "registered",
        nodes=tuple(node.name for node in nodes),
        code=code,
        steps=tuple(steps),
        schedule={},
        grid=kernel.grid,
        block=kernel.block,
        arguments=arguments,
        bytes=sum(graph[x].nbytes * (1 + (access == "update")) for x, access in buffers.items()),
        flops=0,
        shared_bytes=code.shared_bytes(kernel.shared_bytes),
    )


def _registered_code(name: str, kernel: WrittenKernel, options: Options) -> Code:
    flags = FLAGS[options.precision]
    author: Author = "built_in" if kernel.trusted else "registered"
    code = Code.written(kernel.entry, kernel.source, flags, author)
    text = re.sub(rf"\b{re.escape(kernel.entry)}\b(?=\s*\()", name, code.source)
    return replace(code, source=f"// Compile with {' '.join(flags)}\n{text}")


def loaded_code(loader: Loader, source: str, target: Target) -> Code:
    """It keeps its own name and flags. A CPU simulates it as the default GPU would run it."""
    return loader.code(source, (target if target.is_gpu else DEFAULT_TARGET).architecture)


def _bound(
    parameter: Pointer | Scalar | SizeArgument, call: Node, results: Sequence[Node]
) -> Argument:
    """An operand that is updated lives in its result's buffer, whichever parameter names it."""
    if not isinstance(parameter, Pointer):
        return cast(Argument, parameter)  # see `Variant`
    name, operand, result = parameter.name, parameter.operand, parameter.result
    if result is not None:
        return BufferArgument(name, results[result].name, "write" if operand is None else "update")
    assert operand is not None
    updates = call.attrs["kernel"].updates
    buffer = results[updates[operand]].name if operand in updates else call.inputs[operand]
    return BufferArgument(name, buffer, "read")
