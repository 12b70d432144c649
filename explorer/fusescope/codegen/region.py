"""Emits values for one thread's vector of adjacent positions. Every template is built from this.

A region has three parts: what the elements share, vector loads included; a loop over the elements
with one statement per op; and the vector stores. Values enter and leave it in four ways: loaded
from or stored to global memory, or taken from or left in a register that the template names.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fusescope.codegen import explanations
from fusescope.codegen.indices import TRIP, guarded
from fusescope.codegen.sizes import length_of
from fusescope.codegen.vectors import Register, Vector
from fusescope.codegen.writer import Writer
from fusescope.fusion.dataflow import Store, Value, needed
from fusescope.ir.access import Lookup
from fusescope.ir.dtypes import BOOL, INT32, DType, is_half
from fusescope.ir.graph import Node
from fusescope.ir.index import (
    ZERO,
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
from fusescope.kernel.expressions import (
    Cast,
    CheckedIndex,
    Choice,
    Combine,
    Comparison,
    Constant,
    Element,
    Expression,
    Global,
    Held,
    Load,
    Name,
    Narrowed,
    Operation,
    Rounded,
    Test,
    Traffic,
    either,
    index_dtype,
)
from fusescope.kernel.statements import (
    Accumulate,
    Assign,
    Declare,
    Evaluate,
    If,
    Let,
    Return,
    Statement,
    Tag,
    Unroll,
)
from fusescope.plan import Access
from fusescope.schedule.vectors import ELEMENT

LONGEST_TEST = 48

Binding = Mapping[str, Expr]
"""The domain's variables, in terms of a thread's own."""


@dataclass(frozen=True)
class Keep:
    """Values that outlive the region. They are declared in `scope`, with a row for each trip."""

    values: Collection[Value] = ()
    scope: list[Statement] = field(default_factory=list)
    trips: int = 1
    nested: bool = True  # the region's own statements will stand in an inner scope
    part: str = ""  # tells apart the names of two regions that keep the same values


class Region(ABC):
    """This one reads and writes memory an element at a time. A GPU's adds vector accesses."""

    unroll: Unroll
    """Of a loop over a vector's elements."""

    def __init__(
        self,
        writer: Writer,
        binding: Binding,
        vector: Vector,
        known: Mapping[Value, Register] | None = None,
        keep: Keep | None = None,
        guard: Guard = (),
        sweep: int = 0,
    ) -> None:
        """`guard` protects every access of the region."""
        self.writer, self.binding, self.vector = writer, binding, vector
        self.registers = dict(known or {})
        self.keep, self.guard, self.sweep = keep or Keep(), guard, sweep
        self._before: list[Statement] = []
        self._each: list[Statement] = []
        self._after: list[Statement] = []
        self._loop_tag: Tag | None = None
        self._in_arrays: set[Value] = set()
        self._tests: dict[Guard, Name] = {}

    def emit(self, roots: Iterable[Value], stores: Sequence[Store] = ()) -> None:
        """Computes `roots` and the values of `stores`. Call `store` for each of those next."""
        for value in needed(
            [*roots, *(x for store in stores for x in store.roots)], self.registers
        ):
            self.registers[value] = getattr(self, f"_{value.kind}")(value)

    def run(
        self, roots: Iterable[Value], stores: Sequence[Store], only_if: Guard = ()
    ) -> list[Statement]:
        self.emit(roots, stores)
        for store in stores:
            self.store(store, only_if)
        return self.statements()

    def receive(self, value: Value, computed: Expression, why: str) -> None:
        """Takes a value that the template has computed for each element."""
        self.loop_body()
        tag = self.writer.op_step(value.node, why)
        self.registers[value] = self._define(tag, value, computed, varies=self.vector.width != 1)

    def loop_body(self) -> list[Statement]:
        """The list to which statements for each element are added."""
        if self.vector.width == 1:
            return self._before
        self._loop_tag = self._loop_tag or self.writer.step(
            "Loop over the elements", self._why_loop()
        )
        return self._each

    def statements(self) -> list[Statement]:
        unroll = self.unroll or ("independent" if self.writer.overlapping else None)
        loop = self.vector.loop(self._loop_tag, self._each, unroll) if self._loop_tag else []
        return [*self._before, *loop, *self._after]

    def kept(self) -> dict[Value, Register]:
        return {
            value: self.registers[value] for value in self.keep.values if value in self.registers
        }

    @abstractmethod
    def _why_loop(self) -> str: ...

    @abstractmethod
    def _update(self, tag: Tag, place: Global, value: Expression, combine: Combine) -> Statement:
        """What a scatter does to one element. It also gives the step its reason."""

    # Indices

    def bind(self, expr: Expr, lowest_lookup: int = 0) -> Expr:
        """An expression over the domain, in terms of this thread's own variables."""

        def leaf(atom: Integer) -> Expr:
            if isinstance(atom, Lookup):
                place = self.registers[self.writer.flow.lookups[atom]].value
                return of_atom(Held(place, lowest_lookup, atom.high))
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
            ELEMENT in expr.variables for expr in expressions
        )

    def _test(self, tag: Tag, guard: Guard, varies: bool) -> Expression:
        """A long guard gets a name."""
        if length_of(guard) <= LONGEST_TEST:
            return Test(guard)
        if guard not in self._tests:
            self._tests[guard] = name = self.writer.fresh("inside")
            self._place(varies).append(Let(tag, BOOL, name, Test(guard)))
        return self._tests[guard]

    # Registers

    def _place(self, varies: bool) -> list[Statement]:
        return self.loop_body() if varies else self._before

    def _declare(self, tag: Tag, value: Value, name: Name, varies: bool, zeroed: bool) -> Register:
        """A variable that is assigned later: a kept value, or a vector."""
        kept, vector = value in self.keep.values, self.vector if varies else Vector()
        trips = self.keep.trips if kept else 1
        shape = (trips, *vector.shape) if trips > 1 else vector.shape
        declaration = Declare(tag, _dtype(value), name, shape, [] if zeroed else None)
        (self.keep.scope if kept else self._before).append(declaration)
        return vector.register(Element(name, variable(TRIP, trips)) if trips > 1 else name)

    def _define(self, tag: Tag, value: Value, computed: Expression, varies: bool) -> Register:
        name = self.writer.name_of(value, part=self.keep.part if value in self.keep.values else "")
        outlives = value in self.keep.values and (varies or self.keep.nested)
        if outlives or (varies and value in self._in_arrays):
            register = self._declare(tag, value, name, varies, zeroed=False)
            self._place(varies).append(Assign(tag, register.value, computed))
            return register
        if value.kind == "lookup" and value not in self.writer.flow.used:
            self._place(varies).append(Evaluate(tag, computed))
        else:
            # A segment has no use for the parts of a concatenation that lie outside it.
            spare = self.vector.part is not None and value.kind != "lookup"
            self._place(varies).append(Let(tag, _dtype(value), name, computed, spare))
        return Register(name, varies)

    # One method for each kind of value, named after it

    def _literal(self, value: Value) -> Register:
        return Register(Constant.of(value.node.attrs["value"], value.node.dtype))

    def _iota(self, value: Value) -> Register:
        offset = self.bind(value.offset)
        varies = self._varies(value.needs, offset)
        self._place(varies)
        why = "An arange's value is its index, so it needs no load."
        if value.node.op == "size":
            why = "It follows from the kernel's size arguments, so it needs no load."
        return self._define(self.writer.op_step(value.node, why), value, offset, varies)

    def _real(self, value: Value) -> Register:
        why = "The host works it out from the sizes, and passes it as an argument."
        tag = self.writer.op_step(value.node, why)
        argument = self.writer.sizes.real(value.node.attrs["formula"], value.node.dtype)
        return self._define(tag, value, argument, varies=False)

    def _op(self, value: Value) -> Register:
        node, writer, varies = value.node, self.writer, self._varies(value.needs)
        operands = tuple(self.registers[operand].value for operand in value.operands)
        op, dtype = node.row, writer.graph[node.inputs[-1]].dtype
        computed: Expression = Operation(op, dtype, operands, writer.fast)
        if node.op == "cast":
            computed = Cast(operands[0], dtype, node.dtype)
        elif op.rounds:
            computed = writer.rounded(computed, node.dtype)
        self._place(varies)
        tag = writer.op_step(node, explanations.why_op(writer.graph, node, writer.fast))
        return self._define(tag, value, computed, varies)

    def _select(self, value: Value) -> Register:
        guards = [self._bind_guard(guard) for guard in (*value.choices, ())]
        last = guards.index(())
        parts = [self.registers[operand].value for operand in value.operands[: last + 1]]
        cases = [(Test(guard), part) for guard, part in zip(guards, parts, strict=False) if guard]
        varies = self._varies(value.needs, *guards)
        self._place(varies)
        tag = self.writer.op_step(
            value.node,
            "The index decides which operand supplies the value. Only that one was loaded, and "
            "no array is assembled in memory.",
        )
        return self._define(tag, value, Choice(tuple(cases), parts[last]), varies)

    def _lookup(self, value: Value) -> Register:
        guard = self._bind_guard(value.guard, self.guard)
        varies = self._varies(value.needs, guard)
        self._place(varies)
        tag = self.writer.op_step(
            value.node,
            f"The index is checked against an axis of {value.extent:,} elements. One that is out "
            "of range is skipped, and sets a status word that makes the call raise an error.",
        )
        self.writer.name_of(value, "_index")
        index, status = self.registers[value.operands[0]].value, self.writer.status(value, tag)
        position: Expression = CheckedIndex(index, _dtype(value), value.extent, *status)
        if guard != ():
            position = either(Test(guard) if guard else Constant.of(False, BOOL), position, -1)
        return self._define(tag, value, position, varies)

    def _scan(self, value: Value) -> Register:
        """A thread that has a row to itself keeps the running total in a register."""
        total = self.vector.register(self.writer.total_of(value))
        body, node = self.loop_body(), value.node
        tag = self.writer.op_step(
            node, "The running total takes in this element, and is the result."
        )
        operand = self.registers[value.operands[0]].value
        body.append(Accumulate(tag, total.value, operand, Combine(node.op, node.dtype)))
        if is_half(node.dtype) and not self.writer.fast:
            return self._define(tag, value, Rounded(total.value, node.dtype), total.varies)
        return total

    def _load(self, value: Value) -> Register:
        offset, guard = self.bind(value.offset), self._bind_guard(value.guard, self.guard)
        if guard is None:
            return Register(Constant.of(0, value.node.dtype))
        return self._load_at(value, offset, guard)

    # Global memory

    def _load_at(self, value: Value, offset: Expr, guard: Guard) -> Register:
        node, varies = value.node, self._varies(value.needs, offset, guard)
        self._place(varies)
        tag, source = self._load_step(value, offset, guard, self._why_load(node, varies))
        self.writer.name_of(value, "_row" if value in self.keep.values and varies else "_val")
        loaded = self._read(source, node.dtype)
        if guard:
            test = self._test(tag, guard, self._varies(value.needs, guard))
            loaded = either(test, loaded, Constant.of(0, node.dtype))
        return self._define(tag, value, loaded, varies)

    def _why_load(self, node: Node, varies: bool) -> str:
        if not varies and self.vector.width != 1:
            return f"All {self.vector.width} elements use one value of {node.name}: one load."
        return f"One element of {node.name} goes from memory into a register."

    def _read(self, source: Global, dtype: DType) -> Expression:
        return Load(source, dtype)

    def _load_step(self, value: Value, offset: Expr, guard: Guard, why: str) -> tuple[Tag, Global]:
        why += " Where its guard fails, nothing is read." if guard else ""
        tag = self.writer.step(f"Load {value.node.name}", why, value.node, "load", offset)
        return tag, self._global(value, "read", offset, tag)

    def store(self, store: Store, only_if: Guard = ()) -> None:
        guard = self._bind_guard(store.guard, (*self.guard, *only_if))
        assert guard is not None
        self._store_at(store, self.bind(store.offset), guard)

    def _store_at(self, store: Store, offset: Expr, guard: Guard) -> None:
        node, body, value = store.node, self.loop_body(), self.registers[store.value].value
        tag, place = self._store_step(store, offset, ".")
        statement: Statement = Assign(tag, place, Narrowed(value, node.dtype))
        if store.combines:
            statement = self._update(tag, place, value, Combine(node.attrs["combine"], node.dtype))
        body += self._where_it_counts(store, tag, guard, statement)

    def _where_it_counts(
        self, store: Store, tag: Tag, guard: Guard, statement: Statement
    ) -> list[Statement]:
        for flag in store.only_if:
            tag.why += " A value counts only if every index is in range" + (
                "." if store.combines else ", and no later value has the same one."
            )
            statement = If(tag, self.registers[flag].value, [statement])
        return guarded(tag, guard, [statement])

    def _store_step(self, store: Store, offset: Expr, ending: str) -> tuple[Tag, Global]:
        node, outputs = store.node, self.writer.graph.outputs
        purpose = "is an output" if node.name in outputs else "is read by a later kernel"
        why = f"{node.name} {purpose}, so it goes to memory{ending}"
        if node.op == "assign":
            why = f"{node.name} is updated in place, so only what changes goes to memory{ending}"
        tag = self.writer.step(f"Store {node.name}", why, node, "store", offset)
        return tag, self._global(store, "update" if store.node.updates else "write", offset, tag)

    def _global(self, made: Value | Store, access: Access, offset: Expr, tag: Tag) -> Global:
        node, nbytes = made.node, self.writer.flow.footprint(made.node, made.offset)
        traffic = Traffic(made, nbytes, node.nbytes, (f"{access} {node.name}", self.sweep))
        return Global(self.writer.pointer(node, access, tag), offset, traffic)


def unless_failed(writer: Writer) -> list[Statement]:
    """What a kernel that updates part of an argument starts with."""
    if not (writer.may_have_failed and any(x.node.op == "assign" for x in writer.flow.stores)):
        return []
    why = "If an earlier kernel met an index out of range, the argument stays as it is."
    tag = writer.step("Stop after a bad index", why)
    failed = Comparison(Load(Global(writer.status_word(tag), ZERO), INT32), "!=", 0)
    return [If(tag, failed, [Return(tag)])]


def _dtype(value: Value) -> DType:
    return index_dtype(value.extent) if value.kind == "lookup" else value.node.dtype
