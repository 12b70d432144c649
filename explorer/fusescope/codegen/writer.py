"""What the parts of one kernel share while it is written: names, arguments and steps."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from fusescope.codegen import explanations
from fusescope.codegen.identifiers import called_by, identifier, reserved
from fusescope.codegen.sizes import SizeParameters
from fusescope.fusion.dataflow import Dataflow, Value
from fusescope.ir.dtypes import INT32, DType, is_half
from fusescope.ir.graph import Node
from fusescope.ir.index import Expr
from fusescope.ir.naming import Names
from fusescope.ir.numpy_ops import index_error
from fusescope.kernel.expressions import Expression, Name, Pointer, Rounded
from fusescope.kernel.statements import Statement, Tag
from fusescope.options import Options
from fusescope.plan import Access, BufferArgument, StepKind


@dataclass
class Memory:
    """The program's buffers as its kernels see them."""

    status: str
    aliases: Mapping[str, str]  # a scatter's base lives in the scatter's own buffer
    successors: Mapping[str, str]  # of a value that is updated in place: its next version
    lookups: dict[Hashable, tuple[int, Node, int]] = field(default_factory=dict)
    repeated: set[int] = field(default_factory=set)
    may_have_failed: bool = False  # an earlier launch checks an index

    def code_for(self, node: Node, size: int) -> int:
        """A line has one code however often it runs, so that equal layers get equal kernels."""
        origin = node.origin
        place = (origin.op, *((x.file, x.number) for x in origin.stack))
        key = (place if origin.stack else node.name, str(size))
        code, first, _ = self.lookups.setdefault(key, (len(self.lookups) + 1, node, size))
        if first.name != node.name:
            self.repeated.add(code)
        return code

    @property
    def index_errors(self) -> tuple[str, ...]:
        return tuple(
            index_error(node, size, code in self.repeated)
            for code, node, size in self.lookups.values()
        )


class Writer:
    def __init__(
        self, flow: Dataflow, options: Options, memory: Memory, in_place: Mapping[str, str]
    ) -> None:
        """`in_place` has the outputs that may have an input's memory, each with that input."""
        loaded = {load.node.name for load in flow.of_kind("load")} if in_place else set()
        self.overlapping = {name for pair in in_place.items() if pair[1] in loaded for name in pair}
        self.flow, self.graph, self.memory, self.in_place = flow, flow.graph, memory, in_place
        self.fast, self.may_have_failed = options.fast, memory.may_have_failed
        self.tags: list[Tag] = []
        self._pointers: dict[str, Pointer] = {}  # by buffer
        registered = [called_by(node.row) for node in flow.nodes if "row" in node.attrs]
        self._names = Names(chain(reserved(), *registered))
        self._value_names: dict[tuple[Value, str], Name] = {}
        self._folded: Tag | None = None
        self.sizes = SizeParameters(self.graph, self.fresh)

    def step(
        self,
        title: str,
        why: str,
        node: Node | None = None,
        kind: StepKind = "scaffold",
        index: Expr | None = None,
    ) -> Tag:
        if self._folded:
            return self._folded
        self.tags.append(Tag(title, why, node.name if node else None, kind, index))
        return self.tags[-1]

    @contextmanager
    def folded_into(self, tag: Tag) -> Iterator[None]:
        """Everything that is emitted meanwhile belongs to this one step."""
        self._folded = tag
        yield
        self._folded = None

    def op_step(self, node: Node, why: str) -> Tag:
        return self.step(explanations.title(self.graph, node), why, node, "op")

    def fresh(self, stem: str) -> Name:
        return Name(self._names.fresh(identifier(stem)))

    def own(self, stem: str, reserves: str) -> Name:
        """A variable of a template's, which leaves the parameters with their released names: none
        takes the name `reserves`, and none yields to `stem`."""
        self.fresh(reserves)
        stem = identifier(stem)
        loads = (identifier(_stem(load.node)) for load in self.flow.of_kind("load"))
        return Name(f"{stem}_") if any(x.startswith(stem) for x in loads) else self.fresh(stem)

    def name_of(self, value: Value, suffix: str = "", part: str = "") -> Name:
        """The same name in every loop that computes the value. Each `part` has its own."""
        if (value, part) not in self._value_names:
            self._value_names[value, part] = self.fresh(_stem(value.node) + (part or suffix))
        return self._value_names[value, part]

    def total_of(self, scan: Value) -> Name:
        return self.name_of(scan, part="_total")

    def rounded(self, value: Expression, dtype: DType) -> Expression:
        """A half is rounded after each op, unless precision is fast."""
        return Rounded(value, dtype) if is_half(dtype) and not self.fast else value

    def pointer(self, node: Node, access: Access, tag: Tag) -> Name:
        """The parameter that points to a node's buffer, registered on first use."""
        following = self.memory.successors.get(node.name)
        if access == "read" and any(store.node.name == following for store in self.flow.stores):
            node, access = self.graph[str(following)], "update"
        only_output = self.graph.outputs == (node.name,)
        stem = _stem(node) if access == "read" else "out" if only_output else f"{node.name}_out"
        buffer = self.memory.aliases.get(node.name, node.name)
        return self._register(buffer, stem, node.dtype, access, tag)

    def status(self, lookup: Value, tag: Tag) -> tuple[Name, int]:
        """The pointer and the code with which a lookup reports an index out of range."""
        return self.status_word(tag), self.memory.code_for(lookup.node, lookup.extent)

    def status_word(self, tag: Tag) -> Name:
        return self._register(self.memory.status, None, INT32, "update", tag)

    def _register(
        self, buffer: str, stem: str | None, dtype: DType, access: Access, tag: Tag
    ) -> Name:
        if buffer not in self._pointers:
            name = Name("status") if stem is None else self.fresh(stem)
            self._pointers[buffer] = Pointer(name, dtype, access, buffer in self.overlapping)
            tag.arguments.append(str(name))
        return self._pointers[buffer].name

    def signature(self) -> tuple[tuple[Pointer, ...], tuple[BufferArgument, ...]]:
        """Inputs first, then outputs, each in the order of first use."""
        order = {"read": 0, "write": 1, "update": 2}
        bound = sorted(self._pointers.items(), key=lambda each: order[each[1].access])
        arguments = (BufferArgument(str(each.name), buffer, each.access) for buffer, each in bound)
        return tuple(pointer for _, pointer in bound), tuple(arguments)

    def all_tags(self) -> list[Tag]:
        """The steps so far, with one in its place for each op that has emitted nothing."""
        position = self.graph.position
        spoken = {tag.node for tag in self.tags if tag.kind != "store"}
        silent = [node for node in reversed(self.flow.nodes) if node.name not in spoken]
        tags = []
        for tag in [*self.tags, None]:
            if tag is None or (tag.node and tag.kind in ("op", "store", "main_loop")):
                reached = position[tag.node] if tag and tag.node else len(position)
                while silent and position[silent[-1].name] <= reached:
                    node = silent.pop()
                    title = explanations.title(self.graph, node)
                    tags.append(Tag(title, explanations.why_silent(node), node.name, "silent"))
            tags += [tag] if tag else []
        return tags


def _stem(node: Node) -> str:
    return str(node.attrs.get("view_of", node.name))


Template = Callable[[Writer, Any], tuple[list[Statement], str]]
"""From a writer and a schedule: the kernel's body, and a phrase that sums it up."""
