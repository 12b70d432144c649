"""Emits values for one thread's vector of adjacent positions. Every template is built from this.

A region has three parts: what the lanes share, vector loads included; a loop over the lanes with
one statement per op; and the vector stores. Values enter and leave it in four ways: loaded from or
stored to global memory, or taken from or left in a register that the template names.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fusescope.codegen import explanations, spelling
from fusescope.codegen.statements import Let, Loop, Statement, Tag, Traffic, Verbatim
from fusescope.codegen.writer import Writer, guarded
from fusescope.fusion.dataflow import Store, Value, needed
from fusescope.ir.access import Lookup
from fusescope.ir.dtypes import BOOL, is_half
from fusescope.ir.graph import Node
from fusescope.ir.index import (
    Expr,
    Guard,
    Integer,
    Variable,
    both,
    of_atom,
    rebuild,
    variable,
    within,
)
from fusescope.ir.ops import ELEMENTWISE
from fusescope.plan import ALIGNMENT, Access
from fusescope.schedule.vectors import LANE, vector_base

LONGEST_TEST = 48

Binding = Mapping[str, Expr]
"""The domain's variables, in terms of a thread's own."""


class Register(NamedTuple):
    """Where a value is: an expression for this lane's, and the array of all lanes' if any."""

    text: str
    varies: bool = False
    array: str | None = None


@dataclass(frozen=True)
class Lanes:
    count: int = 1
    ragged: bool = False  # only the first `count` lanes, a variable in the source, are valid
    part: range | None = None  # the lanes of one segment

    @property
    def index(self) -> Expr:
        if self.part:
            return of_atom(Variable(LANE, self.part[0], self.part[-1]))
        return variable(LANE, self.count)

    def register(self, name: str) -> Register:
        return Register(f"{name}[{LANE}]", True, name) if self.count > 1 else Register(name)

    def declarator(self, name: str) -> str:
        return f"{name}[{self.count}]" if self.count > 1 else name

    def loop(self, tag: Tag, body: list[Statement], unroll: bool) -> list[Statement]:
        if self.count == 1 or not body:
            return body
        part = self.part or range(self.count)
        bound = f"{LANE} < {part.stop}"
        if self.ragged:
            bound = f"{bound} && {LANE} < count" if unroll else f"{LANE} < count"
        header = f"int {LANE} = {part.start}; {bound}; ++{LANE}"
        return [Loop(tag, header, body, "unroll" if unroll else None)]


@dataclass(frozen=True)
class Keep:
    """Values that outlive the region. They are declared in `scope`, with a row for each trip."""

    values: Collection[Value] = ()
    scope: list[Statement] = field(default_factory=list)
    trips: int = 1
    nested: bool = True  # the region's own statements will stand in an inner scope
    part: str = ""  # tells apart the names of two regions that keep the same values


class Region:
    def __init__(
        self,
        writer: Writer,
        binding: Binding,
        lanes: Lanes,
        known: Mapping[Value, Register] | None = None,
        keep: Keep | None = None,
        guard: Guard = (),
        sweep: int = 0,
    ) -> None:
        """`guard` protects every access of the region."""
        self.writer, self.binding, self.lanes = writer, binding, lanes
        self.registers = dict(known or {})
        self.keep, self.guard, self.sweep = keep or Keep(), guard, sweep
        self._shared: list[Statement] = []
        self._each_lane: list[Statement] = []
        self._stores: list[Statement] = []
        self._loop_tag: Tag | None = None
        self._in_arrays: set[Value] = set()
        self._tests: dict[Guard, str] = {}

    def emit(self, roots: Iterable[Value], stores: Sequence[Store] = ()) -> None:
        """Computes `roots` and the values of `stores`. Call `store` for each of those next."""
        if self.writer.gpu:
            self._in_arrays |= {store.value for store in stores if self._stores_vector(store)}
        for value in needed([*roots, *(store.value for store in stores)], self.registers):
            self.registers[value] = _EMITTERS[value.kind](self, value)

    def run(self, roots: Iterable[Value], stores: Sequence[Store]) -> list[Statement]:
        self.emit(roots, stores)
        for store in stores:
            self.store(store)
        return self.statements()

    def receive(self, value: Value, text: str, why: str) -> None:
        """Takes a value that the template has computed, given as an expression for each lane."""
        self.lane_body()
        tag = self.writer.op_step(value.node, why)
        self.registers[value] = self._define(tag, value, text, varies=self.lanes.count > 1)

    def copy_async(self, load: Value, cell: str, tag: Tag) -> None:
        """Sends a vector that is proven to be aligned straight to shared memory."""
        base = self._vector_base(load.node, self.bind(load.offset))
        assert base is not None
        arguments = [cell, self.writer.pointer(load.node, "read", tag), spelling.index(base)]
        arguments += [spelling.condition(self.guard)] if self.guard else []
        traffic = self._traffic(load)
        self._shared.append(Verbatim(tag, f"copy_async({', '.join(arguments)});", traffic))

    def lane_body(self) -> list[Statement]:
        """The list to which statements for each lane are added."""
        if self._loop_tag is None and self.lanes.count > 1:
            self._loop_tag = self.writer.step(
                "Loop over the lanes",
                f"The thread computes its {self.lanes.count} elements one by one. The loop is "
                "unrolled, so arrays that it indexes stay in registers."
                if self.writer.gpu
                else "A plain loop over adjacent elements, which the host compiler vectorises."
                + (" It is split where a guard changes." if self.lanes.part else ""),
            )
        return self._each_lane if self.lanes.count > 1 else self._shared

    def statements(self) -> list[Statement]:
        tag = self._loop_tag
        loop = self.lanes.loop(tag, self._each_lane, self.writer.gpu) if tag else []
        return [*self._shared, *loop, *self._stores]

    def kept(self) -> dict[Value, Register]:
        return {
            value: self.registers[value] for value in self.keep.values if value in self.registers
        }

    # Indices

    def bind(self, expr: Expr, lowest_lookup: int = 0) -> Expr:
        """An expression over the domain, in terms of this thread's own variables."""

        def leaf(atom: Integer) -> Expr:
            if isinstance(atom, Lookup):
                name = self.registers[self.writer.flow.lookups[atom]].text
                return of_atom(Variable(name, lowest_lookup, atom.high))
            assert isinstance(atom, Variable)
            return self.binding[atom.name]

        return rebuild(expr, leaf)

    def _bind_guard(self, guard: Guard, outer: Guard = ()) -> Guard | None:
        bound: Guard | None = outer
        for each in guard:
            expr = self.bind(each.expr, -1 if isinstance(each.expr.atom, Lookup) else 0)
            bound = both(bound, within(expr, each.low, each.high))
        return bound

    def _varies(self, needs: Iterable[Value], *parts: Expr | Guard | None) -> bool:
        expressions = [p for p in parts if isinstance(p, Expr)]
        expressions += [each.expr for p in parts if isinstance(p, tuple) for each in p]
        return any(self.registers[need].varies for need in needs) or any(
            LANE in expr.variables for expr in expressions
        )

    def _test(self, tag: Tag, guard: Guard, varies: bool) -> str:
        """The guard as an expression. A long one gets a name, and a line for each condition."""
        text = spelling.condition(guard)
        if len(text) <= LONGEST_TEST:
            return text
        if guard not in self._tests:
            self._tests[guard] = name = self.writer.fresh("inside")
            lines = " &&\n    ".join(spelling.condition((each,)) for each in guard)
            self._place(varies).append(Let(tag, "bool", name, lines))
        return self._tests[guard]

    # Registers

    def _place(self, varies: bool) -> list[Statement]:
        return self.lane_body() if varies else self._shared

    def _array(self, tag: Tag, value: Value, name: str, varies: bool, zeroed: bool) -> Register:
        """Declares a variable that is assigned later: a kept value, or a vector."""
        kept, trips = value in self.keep.values, self.keep.trips
        lanes = self.lanes if varies else Lanes()
        declarator = lanes.declarator(f"{name}[{trips}]" if kept and trips > 1 else name)
        text = f"{self._type(value)} {declarator}{' = {}' if zeroed else ''};"
        (self.keep.scope if kept else self._shared).append(Verbatim(tag, text))
        return lanes.register(f"{name}[j]" if kept and trips > 1 else name)

    def _type(self, value: Value) -> str:
        if value.kind == "lookup":
            return spelling.index_type(value.extent)
        return spelling.register_type(value.node.dtype)

    def _define(
        self, tag: Tag, value: Value, text: str, varies: bool, traffic: Traffic | None = None
    ) -> Register:
        name = self.writer.name_of(value, part=self.keep.part if value in self.keep.values else "")
        outlives = value in self.keep.values and (varies or self.keep.nested)
        if outlives or (varies and value in self._in_arrays):
            register = self._array(tag, value, name, varies, zeroed=False)
            self._place(varies).append(Verbatim(tag, f"{register.text} = {text};", traffic))
            return register
        if value.kind == "lookup" and value not in self.writer.flow.used:
            self._place(varies).append(Verbatim(tag, f"(void)({text});"))
        else:
            # A segment has no use for the parts of a concatenation that lie outside it.
            spare = self.lanes.part is not None and value.kind != "lookup"
            self._place(varies).append(Let(tag, self._type(value), name, text, traffic, spare))
        return Register(name, varies)

    # One emitter for each kind of value

    def _literal(self, value: Value) -> Register:
        return Register(spelling.literal(value.node.attrs["value"], value.node.dtype))

    def _iota(self, value: Value) -> Register:
        offset = self.bind(value.offset)
        varies = self._varies(value.needs, offset)
        self._place(varies)
        tag = self.writer.op_step(value.node, "A count is its own index, so it needs no load.")
        return self._define(tag, value, spelling.index(offset), varies)

    def _op(self, value: Value) -> Register:
        node, writer, varies = value.node, self.writer, self._varies(value.needs)
        operands = [self.registers[operand].text for operand in value.operands]
        dtype = writer.graph[node.inputs[-1]].dtype
        if node.op == "cast":
            text = spelling.cast(operands[0], dtype, node.dtype)
        else:
            text = spelling.operation(node.op, dtype, operands, writer.fast)
            if ELEMENTWISE[node.op].rounds and not writer.fast:
                text = spelling.rounded(text, node.dtype)
        self._place(varies)
        tag = writer.op_step(node, explanations.why_op(writer.graph, node, writer.fast))
        return self._define(tag, value, text, varies)

    def _select(self, value: Value) -> Register:
        guards = [self._bind_guard(guard) for guard in (*value.choices, ())]
        parts = []
        for guard, operand in zip(guards, value.operands, strict=False):
            if guard is not None:
                text = self.registers[operand].text
                parts.append(f"{spelling.condition(guard)} ? {text}" if guard else text)
            if guard == ():
                break
        text = (" : " if len(parts) < 3 else "\n    : ").join(parts)
        varies = self._varies(value.needs, *guards)
        self._place(varies)
        tag = self.writer.op_step(
            value.node,
            "The position decides which part supplies the value. Only that part was loaded, and "
            "no array is assembled in memory.",
        )
        return self._define(tag, value, text or spelling.literal(0, value.node.dtype), varies)

    def _lookup(self, value: Value) -> Register:
        guard = self._bind_guard(value.guard, self.guard)
        varies = self._varies(value.needs, guard)
        self._place(varies)
        tag = self.writer.op_step(
            value.node,
            f"The index becomes a position along an axis of {value.extent:,}. One out of range "
            "is skipped and sets the status word, which makes the call raise.",
        )
        self.writer.name_of(value, "_index")
        index, status = self.registers[value.operands[0]].text, self.writer.status(value, tag)
        text = f"checked_index<{self._type(value)}>({index}, {value.extent}, {status})"
        if guard != ():
            text = f"{spelling.condition(guard) if guard else 'false'} ? {text} : -1"
        return self._define(tag, value, text, varies)

    def _scan(self, value: Value) -> Register:
        """A thread that has a row to itself keeps the running total in a register."""
        total = self.lanes.register(self.writer.total_of(value))
        body, node = self.lane_body(), value.node
        tag = self.writer.op_step(node, "The running total, once updated, is this element.")
        operand = self.registers[value.operands[0]].text
        body.append(Verbatim(tag, spelling.accumulation(node.op, node.dtype, total.text, operand)))
        if is_half(node.dtype) and not self.writer.fast:
            return self._define(tag, value, spelling.rounded(total.text, node.dtype), total.varies)
        return total

    # Global memory

    def _traffic(self, access: Value | Store) -> Traffic:
        node, direction = access.node, "store" if isinstance(access, Store) else "load"
        nbytes = self.writer.flow.footprint(node, access.offset)
        return Traffic(access, f"{direction} {node.name}", nbytes, node.nbytes, self.sweep)

    def _vector_base(self, node: Node, offset: Expr) -> Expr | None:
        return (
            vector_base(offset, self.lanes.count, node.dtype.itemsize) if self.writer.gpu else None
        )

    def _vector_call(self, helper: str, first: str, second: str) -> str:
        if self.lanes.ragged:
            return f"{helper}_first(count, {first}, {second});"
        return f"{helper}({first}, {second});"

    def _as_vector(self, node: Node) -> str:
        nbytes = self.lanes.count * node.dtype.itemsize
        count = -(-nbytes // ALIGNMENT)
        accesses = f"one {nbytes}-byte access" if count == 1 else f"{count} 16-byte accesses"
        return f"{self.lanes.count} adjacent values of {node.name} in {accesses}"

    def _load(self, value: Value) -> Register:
        node, writer = value.node, self.writer
        offset, guard = self.bind(value.offset), self._bind_guard(value.guard, self.guard)
        if guard is None:
            return Register(spelling.literal(0, node.dtype))
        traffic = self._traffic(value)
        base = None if self._varies(value.needs, guard) else self._vector_base(node, offset)
        varies = self._varies(value.needs, offset, guard)
        if base is not None:
            why = f"Each thread loads {self._as_vector(node)}, whose alignment is proven."
        elif varies and writer.gpu:
            why = f"The lanes of {node.name} are not adjacent and aligned, so each is its own load."
        elif not varies and self.lanes.count > 1:
            why = f"All {self.lanes.count} lanes share one element of {node.name}: one load."
        else:
            why = f"One element of {node.name} goes from memory into a register."
        why += " Where its guard fails, nothing is read." if guard else ""
        self._place(varies and base is None)
        index = spelling.index(offset if base is None else base)
        tag = writer.step(f"Load {node.name}", why, node, "load", index)
        element = f"{writer.pointer(node, 'read', tag)}[{index}]"
        kept = value in self.keep.values and varies
        name = writer.name_of(value, "_row" if kept else "_val" if base is None else "_vec")
        if base is not None:
            register = self._array(tag, value, name, varies=True, zeroed=bool(guard))
            call = self._vector_call("load", register.array or name, f"&{element}")
            self._shared += guarded(tag, guard, [Verbatim(tag, call, traffic)])
            return register
        text = spelling.from_memory(element, node.dtype)
        if node.dtype == BOOL and not writer.gpu:  # g++ vectorises no loop that loads a bool
            text = f"*reinterpret_cast<const unsigned char*>(&{element}) != 0"
        if guard:
            test = self._test(tag, guard, self._varies(value.needs, guard))
            text = f"{test} ? {text} : {spelling.literal(0, node.dtype)}"
        return self._define(tag, value, text, varies, traffic)

    def _stores_vector(self, store: Store) -> bool:
        return store.node.op != "scatter" and bool(
            self._vector_base(store.node, self.bind(store.offset))
        )

    def store(self, store: Store, only_if: Guard = ()) -> None:
        node, writer = store.node, self.writer
        offset, register = self.bind(store.offset), self.registers[store.value]
        guard = self._bind_guard(store.guard, (*self.guard, *only_if))
        assert guard is not None
        base = self._vector_base(node, offset) if self._stores_vector(store) else None
        if base is None or register.array is None:
            self.lane_body()
        purpose = (
            "is an output" if node.name in writer.graph.outputs else "is read by a later kernel"
        )
        why = f"{node.name} {purpose}, so it goes to memory"
        why += "." if base is None else f": {self._as_vector(node)}."
        index = spelling.index(offset if base is None else base)
        tag = writer.step(f"Store {node.name}", why, node, "store", index)
        access: Access = "update" if node.op == "scatter" else "write"
        element = f"{writer.pointer(node, access, tag)}[{index}]"
        traffic = self._traffic(store)
        if base is not None:
            array = register.array
            if array is None:
                array = writer.fresh(f"{node.name}_vec")
                declarator = f"{spelling.register_type(node.dtype)} {self.lanes.declarator(array)}"
                self._shared.append(Verbatim(tag, f"{declarator};"))
                self._each_lane.append(Verbatim(tag, f"{array}[{LANE}] = {register.text};"))
            call = self._vector_call("store", f"&{element}", array)
            self._stores += guarded(tag, guard, [Verbatim(tag, call, traffic)])
            return
        if node.op != "scatter":
            text = f"{element} = {spelling.to_memory(register.text, node.dtype)};"
        elif writer.gpu:
            tag.why = "Other threads may aim at the same element, so the update is atomic."
            text = spelling.atomic(node.attrs["combine"], node.dtype, f"&{element}", register.text)
        else:
            tag.why = "One thread makes all the updates, in order, so they need no atomics."
            text = spelling.accumulation(node.attrs["combine"], node.dtype, element, register.text)
        self.lane_body().extend(guarded(tag, guard, [Verbatim(tag, text, traffic)]))


_EMITTERS = {
    "literal": Region._literal,
    "iota": Region._iota,
    "load": Region._load,
    "op": Region._op,
    "select": Region._select,
    "lookup": Region._lookup,
    "scan": Region._scan,
}
