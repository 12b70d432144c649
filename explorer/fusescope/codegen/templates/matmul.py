"""Matrix products: a thread sums one element of the result, then runs its epilogue."""

from fusescope.codegen import spelling
from fusescope.codegen.region import Lanes, Region, Register
from fusescope.codegen.statements import Gap, Loop, Statement, Verbatim
from fusescope.codegen.templates.elementwise import for_each_position
from fusescope.codegen.writer import Writer
from fusescope.ir.access import BATCH, COLUMN, INNER, ROW
from fusescope.ir.dtypes import FLOAT64, is_float, is_half
from fusescope.ir.index import Expr, unflatten, variable
from fusescope.schedule.elementwise import FlatSchedule


def matmul(writer: Writer, schedule: FlatSchedule) -> tuple[list[Statement], str]:
    flow = writer.flow
    (product,) = flow.of_kind("product")
    node, shape = product.node, (flow.domain.batches, flow.domain.rows, flow.domain.columns)
    depth = writer.graph[node.inputs[0]].shape[-1]

    def work(position: Expr, lanes: Lanes) -> list[Statement]:
        binding = dict(zip((BATCH, ROW, COLUMN), unflatten(position, shape), strict=True))
        inner = Region(writer, {**binding, INNER: variable(INNER, depth)}, lanes)
        inner.emit(product.operands)
        tag = writer.op_step(node, "The thread multiplies a row by a column, pair by pair.")
        name, (a, b) = writer.name_of(product), (inner.registers[x].text for x in product.operands)
        if is_float(node.dtype):
            text = f"{name} = {'fma' if node.dtype == FLOAT64 else 'fmaf'}({a}, {b}, {name});"
        else:
            term = spelling.operation("mul", node.dtype, [a, b])
            text = spelling.accumulation("sum", node.dtype, name, f"({term})")
        zero = spelling.literal(0, node.dtype)
        header = f"{spelling.index_type(depth)} k = 0; k < {depth}; ++k"
        body: list[Statement] = [
            Verbatim(tag, f"{spelling.register_type(node.dtype)} {name} = {zero};"),
            Loop(tag, header, [*inner.statements(), Verbatim(tag, text)]),
        ]
        if is_half(node.dtype) and not writer.fast:
            body.append(Verbatim(tag, f"{name} = {spelling.rounded(name, node.dtype)};"))
        epilogue = Region(writer, binding, lanes, {product: Register(name)})
        return [*body, Gap(), *epilogue.run(flow.of_kind("lookup"), flow.stores)]

    return for_each_position(writer, schedule, work), "each thread sums one element of a product"
