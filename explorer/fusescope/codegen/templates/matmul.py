"""Matrix products: a main loop over tiles of the operands, then the epilogue on each element.

The tile loader reads an operand through its index map, so a transposed matrix and a
convolution's padded windows need no code of their own.
"""

from fusescope.codegen import spelling
from fusescope.codegen.region import Lanes, Region
from fusescope.codegen.statements import Barrier, Gap, If, Let, Loop, Statement, Tag, Verbatim
from fusescope.codegen.templates.tiles import Cover
from fusescope.codegen.writer import Writer, block_index, define
from fusescope.ir.access import BATCH, COLUMN, INNER, ROW
from fusescope.ir.dtypes import CTYPES, FLOAT32, accumulator_of
from fusescope.ir.index import Expr, both, unflatten, variable, within
from fusescope.plan import ALIGNMENT
from fusescope.schedule.matmul import MatmulSchedule, Operand, depth_of, operand_dtype
from fusescope.schedule.settings import ceil_div

ENGINES = {
    "tensor_cores": "on tensor cores",
    "registers": "in registers",
    "loops": "in vector registers",
}


def matmul(writer: Writer, schedule: MatmulSchedule) -> tuple[list[Statement], str]:
    kernel = _Product(writer, schedule)
    body = [*kernel.find_tile(), Gap(), *kernel.main_loop(), Gap(), *kernel.epilogue()]
    tile = f"{schedule.tile_m} x {schedule.tile_n}"
    return body, f"each block sums a {tile} tile {ENGINES[schedule.engine]}"


class _Product:
    def __init__(self, writer: Writer, schedule: MatmulSchedule) -> None:
        self.writer, self.schedule, self.domain = writer, schedule, writer.flow.domain
        (self.value,) = writer.flow.of_kind("product")
        self.dtype, self.depth = operand_dtype(writer.flow), depth_of(writer.flow)
        self.steps = ceil_div(self.depth, schedule.tile_k)
        self.origin: dict[str, Expr] = {}
        stems = ("a_tiles", "b_tiles", "totals", "result", "shared", "step")
        self.a, self.b, self.totals, self.result, self.shared, self.step = map(writer.fresh, stems)

    def find_tile(self) -> list[Statement]:
        schedule, domain, body = self.schedule, self.domain, list[Statement]()
        why = f"A block owns {schedule.tile_m} rows by {schedule.tile_n} columns of the result."
        tag = self.writer.step("Find this block's tile", why)
        tiles = ceil_div(domain.rows, schedule.tile_m), ceil_div(domain.columns, schedule.tile_n)
        batch, down, over = unflatten(block_index(schedule.blocks), (domain.batches, *tiles))
        self.origin = {
            BATCH: define(body, tag, "batch", batch),
            ROW: define(body, tag, self.writer.fresh("top"), down * schedule.tile_m),
            COLUMN: define(body, tag, self.writer.fresh("left"), over * schedule.tile_n),
        }
        return body

    def main_loop(self) -> list[Statement]:
        schedule = self.schedule
        why = (
            f"The block walks along the shared axis {schedule.tile_k} at a time, loads a tile of "
            f"each operand, and adds their product to its totals {ENGINES[schedule.engine]}."
        )
        if schedule.a.is_copied or schedule.b.is_copied:
            why += f" Copies into shared memory run {schedule.stages - 1} steps ahead."
        tag = self.writer.step("Main loop", why, self.value.node, "main_loop")
        with self.writer.folded_into(tag):
            return self._gpu_loop(tag) if self.writer.gpu else self._cpu_loop(tag)

    def _cpu_loop(self, tag: Tag) -> list[Statement]:
        schedule, kind = self.schedule, spelling.register_type(self.dtype)
        declarations = [
            f"{kind} {self.a}[{schedule.tile_m}][{schedule.tile_k}];",
            f"{kind} {self.b}[{schedule.tile_k}][{schedule.tile_n}];",
            f"{kind} {self.result}[{schedule.tile_m}][{schedule.tile_n}] = {{}};",
        ]
        multiply = Verbatim(tag, f"multiply_tiles({self.result}, {self.a}, {self.b});")
        loop = Loop(tag, self._header(self.steps), [*self._fill_both(tag, ""), multiply])
        return [*(Verbatim(tag, text) for text in declarations), loop]

    def _gpu_loop(self, tag: Tag) -> list[Statement]:
        """Step s fills stage s, and multiplies the stage that step s - `lag` filled."""
        schedule, step, stages = self.schedule, self.step, self.schedule.stages
        lag, copies = stages - 1, schedule.a.is_copied or schedule.b.is_copied
        texts, start = [f"extern __shared__ __align__(128) unsigned char {self.shared}[];"], 0
        for name, operand in ((self.a, schedule.a), (self.b, schedule.b)):
            shape = f"[{operand.lines}][{operand.cells + operand.padding}]"
            texts.append(self._overlay(name, CTYPES[self.dtype].memory, shape, start))
            start += schedule.tile_bytes(operand, self.dtype)
        texts.append(f"{self._engine_type()} {self.totals};")

        stage, ready = self.writer.fresh("stage"), self.writer.fresh("ready")
        fill = [Let(tag, "int", stage, f"{step} % {stages}"), *self._fill_both(tag, f"[{stage}]")]
        multiply: list[Statement] = [
            Let(tag, "int", ready, f"({step} - {lag}) % {stages}"),
            Verbatim(tag, f"{self.totals}.accumulate({self.a}[{ready}], {self.b}[{ready}]);"),
        ]
        inner: list[Statement] = [
            *[Verbatim(tag, f"__pipeline_wait_prior({lag - 1});")] * copies,
            Barrier(tag),
            If(tag, f"{step} < {self.steps}", fill),
            *[Verbatim(tag, "__pipeline_commit();")] * copies,
            If(tag, f"{step} >= {lag}", multiply),
        ]
        loop = Loop(tag, self._header(self.steps + lag), inner, "unroll 1")
        return [*(Verbatim(tag, text) for text in texts), loop]

    def _header(self, steps: int) -> str:
        kind = spelling.index_type(steps * self.schedule.tile_k)
        return f"{kind} {self.step} = 0; {self.step} < {steps}; ++{self.step}"

    def _overlay(self, name: str, kind: str, shape: str, start: int) -> str:
        address = f"{self.shared} + {start}" if start else self.shared
        return f"const auto {name} = reinterpret_cast<{kind} (*){shape}>({address});"

    def _engine_type(self) -> str:
        schedule = self.schedule
        sizes = (schedule.tile_m, schedule.tile_n, schedule.tile_k, *schedule.grid)
        a, b, numbers = schedule.a.along_depth, schedule.b.along_depth, ", ".join(map(str, sizes))
        if schedule.engine == "registers":
            layouts = f"{a}, {b}".lower()
            return f"RegisterTiles<{spelling.register_type(self.dtype)}, {numbers}, {layouts}>"
        layouts = f"wmma::{'row' if a else 'col'}_major, wmma::{'col' if b else 'row'}_major"
        precision = ", wmma::precision::tf32" if self.dtype == FLOAT32 else ""
        return f"TensorCores<{CTYPES[self.dtype].memory}, {numbers}, {layouts}{precision}>"

    def _fill_both(self, tag: Tag, stage: str) -> list[Statement]:
        return [
            *self._fill(tag, "a", self.a + stage, self.schedule.a, ROW, self.domain.rows),
            *self._fill(tag, "b", self.b + stage, self.schedule.b, COLUMN, self.domain.columns),
        ]

    def _fill(
        self, tag: Tag, stem: str, tile: str, operand: Operand, side: str, extent: int
    ) -> list[Statement]:
        """Cells outside the matrix become zeros, so the multiplication needs no guards."""
        writer, lanes, value = self.writer, Lanes(operand.vector), operand.value
        # Lines of 64 bytes lie 80 apart, so two that are four apart fill all the banks once.
        short = operand.cells * self.dtype.itemsize == 4 * ALIGNMENT
        cover = Cover(
            writer,
            tag,
            stem,
            self.schedule.threads,
            (operand.lines, operand.cells),
            operand.vector,
            interleaved=writer.gpu and short and operand.cells == 4 * operand.vector,
        )
        axes = [(side, self.origin[side], extent)]
        axes.append((INNER, variable(self.step, self.steps) * self.schedule.tile_k, self.depth))
        (slow, top, rows), (fast, left, columns) = axes if operand.along_depth else axes[::-1]
        row = cover.named(slow, top + cover.line)
        column = cover.named(fast, left + cover.cell) + lanes.index
        inside = both(within(row, None, rows - 1), within(column, None, columns - 1)) or ()
        region = Region(writer, {**self.origin, slow: row, fast: column}, lanes, guard=inside)
        line = f"{tile}[{spelling.index(cover.line)}]"
        if operand.is_copied:
            region.copy_async(value, f"&{line}[{spelling.index(cover.cell)}]", tag)
            return cover.around(region.statements())
        region.emit([value])
        register = region.registers[value]
        if value.kind == "load" and register.array and writer.gpu:
            text = f"store(&{line}[{spelling.index(cover.cell)}], {register.array});"
            return cover.around([*region.statements(), Verbatim(tag, text)])
        text = register.text
        if inside and value.kind != "load":
            text = f"{spelling.condition(inside)} ? {text} : {spelling.literal(0, self.dtype)}"
        text = spelling.to_memory(text, self.dtype if writer.gpu else accumulator_of(self.dtype))
        cell = spelling.index(cover.cell + lanes.index)
        region.lane_body().append(Verbatim(tag, f"{line}[{cell}] = {text};"))
        return cover.around(region.statements())

    def _hand_over(self) -> list[Statement]:
        schedule = self.schedule
        reason = (
            "Which thread holds which element of a fragment is not documented"
            if schedule.engine == "tensor_cores"
            else "A thread's totals are spread over the tile"
        )
        why = f"{reason}, so the totals pass through shared memory to the threads that store them."
        tag = self.writer.step("Hand over the totals", why, self.value.node, "op")
        shape = f"[{schedule.result_tile[1]}]"
        return [
            Barrier(tag),
            Verbatim(tag, self._overlay(self.result, spelling.register_type(self.dtype), shape, 0)),
            Verbatim(tag, f"{self.totals}.write{'<true>' * schedule.across}({self.result});"),
            Barrier(tag),
            Gap(),
        ]

    def epilogue(self) -> list[Statement]:
        writer, schedule, domain = self.writer, self.schedule, self.domain
        body = self._hand_over() if writer.gpu else []
        why = "The block walks over its tile in the order of the stores, so that they coalesce."
        axes = [(ROW, schedule.tile_m, domain.rows), (COLUMN, schedule.tile_n, domain.columns)]
        (slow, lines, rows), (fast, cells, columns) = axes[::-1] if schedule.across else axes
        tag = writer.step("Epilogue", why)
        cover = Cover(writer, tag, "out", schedule.threads, (lines, cells), schedule.vector)
        row, column, lanes = cover.clipped((self.origin[slow], rows), (self.origin[fast], columns))
        place = [cover.line, cover.cell + lanes.index]
        down, over = map(
            spelling.index, place[::-1] if schedule.across and not writer.gpu else place
        )
        text = f"{self.result}[{down}][{over}]"
        region = Region(writer, {**self.origin, slow: row, fast: column}, lanes)
        region.receive(
            self.value,
            text if writer.fast else spelling.rounded(text, self.value.node.dtype),
            "The finished total arrives in a register, without having been to global memory.",
        )
        statements = region.run(writer.flow.of_kind("lookup"), writer.flow.stores)
        return body + cover.around(statements, pragma="unroll 2")
