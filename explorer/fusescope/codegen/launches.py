"""Makes one generated launch: runs its template, and hands the tree to each of its readers."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from fusescope.codegen import cpu, gpu
from fusescope.codegen.identifiers import identifier
from fusescope.codegen.printer import Printed, print_kernel
from fusescope.codegen.writer import Memory, Writer
from fusescope.fusion.cost import instructions_of
from fusescope.fusion.dataflow import Dataflow, Value
from fusescope.ir.dtypes import describe
from fusescope.ir.sizes import grown
from fusescope.kernel.expressions import narrow_indices
from fusescope.kernel.hashing import structural_hash
from fusescope.kernel.pruning import pruned
from fusescope.kernel.statements import Declare, For, Kernel, Statement
from fusescope.kernel.traffic import bytes_moved
from fusescope.kernel.walk import statements
from fusescope.options import Options
from fusescope.plan import FLAGS, Code, Launch, Outline, architecture_flags
from fusescope.schedule.matmul import FIRST_ARCHITECTURES, MatmulSchedule
from fusescope.schedule.settings import Schedule


class Draft(NamedTuple):
    """What a template wrote, before it is printed. It is right only for sizes at which each of
    `reaches` fits an int, and for all if that is None."""

    writer: Writer
    schedule: Schedule
    body: list[Statement]
    summary: str
    reaches: list[int] | None


def draft(
    flow: Dataflow,
    schedule: Schedule,
    options: Options,
    memory: Memory,
    in_place: Mapping[str, str],
    is_wide: bool = False,
) -> Draft:
    writer, reaches = Writer(flow, options, memory, in_place), None if is_wide else list[int]()
    templates = gpu if options.target.is_gpu else cpu
    with narrow_indices(reaches):
        body, summary = templates.TEMPLATES[schedule.kind](writer, schedule)
    return Draft(writer, schedule, body, summary, reaches)


def generated_launch(name: str, written: Draft, options: Options) -> Launch:
    writer, schedule, body, summary, reaches = written
    flow, (pointers, buffers), sizes = writer.flow, writer.signature(), writer.sizes
    if writer.graph.is_dynamic:
        with narrow_indices(reaches):
            body = sizes.lowered(body, writer.tags, is_wide=reaches is None)
    else:
        body = pruned(body)
    kernel = Kernel(schedule.threads, (*pointers, *sizes.parameters), body)

    flags = FLAGS[options.precision]
    engine = schedule.engine if isinstance(schedule, MatmulSchedule) else None
    architecture = FIRST_ARCHITECTURES.get(engine, 0)
    named = (*flags, *architecture_flags(architecture, engine == "wgmma"))
    printed = print_kernel(
        kernel, name, _comment(flow, summary), named, writer.all_tags(), sizes.tag
    )
    source, digest = printed.opening + printed.function, structural_hash(kernel, flags)
    return Launch(
        name=name,
        kind=schedule.kind,
        nodes=tuple(node.name for node in flow.nodes),
        code=Code(
            source,
            flags,
            digest,
            "generated",
            architecture,
            _outline(kernel, printed, writer.graph.is_dynamic),
        ),
        steps=printed.steps,
        schedule=schedule.settings,
        grid=(schedule.blocks, 1, 1),
        block=(schedule.threads, 1, 1),
        arguments=cast(Any, (*buffers, *sizes.arguments)),
        bytes=bytes_moved(kernel),
        flops=sum(_flops(flow, value) for value in flow.values),
        shared_bytes=schedule.shared_bytes,
        in_place=tuple(writer.in_place),
    )


def _comment(flow: Dataflow, summary: str) -> str:
    reduced = [
        flow.graph[total.node.inputs[0]]
        for total in (*flow.of_kind("reduce"), *flow.of_kind("sort"))
    ]
    stored = (x.node for x in flow.stores)
    written = (flow.graph[node.inputs[1]] if node.op == "assign" else node for node in stored)
    subject = max([*written, *reduced], key=lambda node: grown(node.size))
    return f"{identifier(flow.graph.name)}, {describe(subject.shape, subject.dtype)}: {summary}."


def _outline(kernel: Kernel, printed: Printed, is_dynamic: bool) -> Outline:
    every = list(statements(kernel.body))
    shares = any(type(each) is Declare and each.shared for each in every)
    return Outline(
        headers=printed.preamble.headers,
        function_start=len(printed.opening),
        layout=hash(tuple(step.lines for step in printed.steps if step.lines)),
        has_shared_arrays=shares or printed.preamble.has_shared_arrays,
        has_rolled_loops=any(type(each) is For and each.unroll != "fully" for each in every),
        serves_other_sizes=is_dynamic,
    )


def _flops(flow: Dataflow, value: Value) -> int:
    """Arithmetic over the whole grid, with a costly function counted as its instructions."""
    if value.kind in ("matmul", "scores"):
        return 2 * value.node.size * flow.graph[value.node.inputs[0]].shape[-1]
    if value.kind in ("reduce", "scan"):
        return flow.domain.size
    if value.kind == "sort" and value is flow.of_kind("sort")[0]:
        return flow.domain.rows * flow.domain.keys * flow.domain.keys.bit_length()
    if value.kind == "op":
        return flow.domain.evaluations(value.variables) * instructions_of(value.node)
    return 0
