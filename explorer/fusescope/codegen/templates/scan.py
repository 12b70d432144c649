"""Running sums and products, with the elementwise work before and after them."""

from fusescope.codegen import spelling
from fusescope.codegen.region import Binding, Keep, Lanes, Region, Register
from fusescope.codegen.statements import Gap, Loop, Statement, Verbatim
from fusescope.codegen.templates.rows import Rows
from fusescope.codegen.writer import Writer, guarded
from fusescope.fusion.dataflow import Value, needed
from fusescope.ir.dtypes import is_half
from fusescope.ir.ops import COMBINERS
from fusescope.schedule.rows import RowSchedule
from fusescope.schedule.vectors import LANE


def scan(writer: Writer, schedule: RowSchedule) -> tuple[list[Statement], str]:
    flow, rows = writer.flow, Rows(writer, schedule)
    (value,) = flow.of_kind("scan")
    node, combiner = value.node, COMBINERS[value.node.op]
    identity = spelling.literal(combiner.identity(node.dtype), node.dtype)
    why = f"The {combiner.noun} of all that comes earlier in the row starts out neutral."
    tag, total = writer.step(f"Start {node.name}", why, node, "op"), writer.total_of(value)
    rows.body.append(Gap())
    rows.declare(tag, spelling.register_type(node.dtype), total, identity, rows.lanes)

    def alone(binding: Binding, lanes: Lanes) -> list[Statement]:
        return Region(writer, binding, lanes).run([value, *flow.of_kind("lookup")], flow.stores)

    if schedule.across or not writer.gpu:
        rows.sweep(writer.step("Sweep the row", "The thread walks along the row in order."), alone)
    else:
        _together(rows, value, identity)
    return rows.finished(), rows.summary()


def _together(rows: Rows, value: Value, identity: str) -> None:
    """The row's threads scan one stretch of it at a time, and carry its total to the next."""
    writer, schedule, node = rows.writer, rows.schedule, value.node
    flow, name, inner = writer.flow, writer.name_of(value), list[Statement]()
    loop = writer.step(
        "Sweep the row",
        f"The threads take the row {schedule.row_threads * schedule.vector} elements at a time.",
    )
    guard, column = rows.trip(inner, loop)
    binding, lanes = rows.at(inner, loop, column)
    roots = [*flow.of_kind("lookup"), *(store.value for store in flow.stores)]
    before = set(needed(value.operands))
    after = needed(roots, before | {value})
    crossing = before & {*roots, *(need for later in after for need in later.needs)}

    region = Region(writer, binding, lanes, keep=Keep(crossing, inner))
    region.emit(value.operands)
    lane_body = region.lane_body()
    tag = writer.step(f"Collect {node.name}", "The thread lines up its own elements.", node, "op")
    element = f"{name}[{LANE if lanes.count > 1 else 0}]"
    lane_body.append(Verbatim(tag, f"{element} = {region.registers[value.operands[0]].text};"))
    padding = f" = {{{', '.join([identity] * lanes.count)}}}" if guard else ""
    kind = spelling.register_type(node.dtype)
    inner.append(Verbatim(tag, f"{kind} {name}[{lanes.count}]{padding};"))
    inner += guarded(loop, guard, region.statements())

    tag = writer.op_step(node, "Shuffles turn the threads' elements into running totals.")
    arguments = f"{name}, {writer.total_of(value)}, {spelling.functor(node.op, node.dtype)}"
    inner.append(Verbatim(tag, f"block_scan<{schedule.row_threads}>({arguments});"))
    if is_half(node.dtype) and not writer.fast:
        inner += rows.each_lane(tag, lanes, f"{element} = {spelling.rounded(element, node.dtype)};")

    known = region.kept() | {value: Register(element, lanes.count > 1, name)}
    inner += guarded(loop, guard, Region(writer, binding, lanes, known).run(roots, flow.stores))
    header = f"{spelling.index_type(schedule.trips)} j = 0; j < {schedule.trips}; ++j"
    rows.body.append(Loop(loop, header, inner))
