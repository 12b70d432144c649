"""Chooses what a drawing of the graph holds: boxes, the frames around them, and arrows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fusescope.fusion.decisions import Decision
from fusescope.ir.graph import SOURCES, VIEWS, Graph, Node
from fusescope.ir.sizes import is_dynamic
from fusescope.pipeline import Compilation
from fusescope.plan import Launch
from fusescope.views import wording
from fusescope.views.colours import NEUTRAL
from fusescope.views.layers import Layers, Stack, span

MOST_OPS = 150
"""Past this many, each kernel is one box until it is opened."""
MOST_KERNELS = 12
"""Past this many, or if it is large, a program is shown as a model: by its distinct kernels."""
PAGE = 150
"""Layout time grows much faster than a drawing, so one holds at most this many kernels or ops."""
WIDTH = 34  # of a label, in characters
WIDE = 44  # and of a closed kernel's, or of a shape with names
SLIGHT = 0.2  # of the bytes of the largest arrow into a kernel
MOST_NEIGHBOURS = 12  # on each side of a kernel that is open

_Place = TypeVar("_Place")


@dataclass(frozen=True)
class Box:
    """An op, or a whole kernel when `node` is None."""

    title: str
    detail: str
    colour: str
    node: str | None
    kernel: int | None
    shape: str  # "op", "view", "array" or "kernel"
    framed: bool = True  # false for an array that the kernel reads
    stack: int | None = None  # the first launch of the repeated layer that a kernel is in

    @property
    def frame(self) -> int | None:
        """Its key in the diagram's frames, if the diagram has that one."""
        return self.stack if self.shape == "kernel" else self.kernel if self.framed else None


@dataclass(frozen=True)
class Arrow:
    """`value` is the computed node that flows along it, which is what a cut names."""

    tail: int
    head: int
    value: str | None = None
    decision: Decision | None = None
    label: str = ""  # set where the value goes through memory
    is_slight: bool = False  # beside the others into its box, so that it is drawn faintly


@dataclass
class Diagram:
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    frames: dict[int, str] = field(default_factory=dict)  # the title of each open kernel or stack
    is_column: bool = False  # whether the boxes stand under each other, in their order

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1


def drawn(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if not node.is_literal and node.op != "size"]


def is_large(compilation: Compilation) -> bool:
    graph = compilation.graph
    shown = (name for launch in compilation.plan.launches for name in launch.nodes)
    return sum(not graph[name].is_literal for name in shown) > MOST_OPS


def is_model(compilation: Compilation) -> bool:
    count = len(compilation.plan.launches)
    return count > MOST_KERNELS or (count > 1 and is_large(compilation))


def pages(count: int) -> int:
    return max(1, -(-count // PAGE))


def of_graph(graph: Graph, colours: Mapping[str, str], page: int = 0) -> Diagram:
    """The ops alone, as before fusion."""
    diagram, places = Diagram(), dict[str, int]()
    for node in drawn(graph)[page * PAGE : (page + 1) * PAGE]:
        head = places[node.name] = diagram.add(_op_box(graph, node.name, colours, None))
        tails = (places[name] for name in dict.fromkeys(node.inputs) if name in places)
        diagram.arrows += [Arrow(tail, head) for tail in tails]
    return diagram


def of_kernels(compilation: Compilation, colours: Mapping[str, str]) -> Diagram:
    """Each kernel as a frame around its ops. An op that two kernels compute is drawn in both."""
    diagram, flows = Diagram(), _Flows(compilation)
    in_memory: dict[str, int] = {}  # the box from which a later kernel reads each value
    for index, launch in enumerate(compilation.plan.launches):
        inside = _add_open(diagram, index, launch, in_memory, flows, colours)
        _note_stores(in_memory, launch, inside)
    return diagram


def of_layers(compilation: Compilation, layers: Layers, page: int = 0) -> Diagram:
    """Each kernel as one box. Of repeated layers only the first, in a frame with their count."""
    diagram, flows = Diagram(is_column=True), _Flows(compilation)
    shown = set(layers.drawn[page * PAGE : (page + 1) * PAGE])
    stacks = {k: each for each in layers.stacks for k in range(each.first, each.end)}
    in_memory: dict[str, int] = {}
    boxes: dict[int, int] = {}
    for index, launch in enumerate(compilation.plan.launches):
        if index in shown:
            box = _kernel_box(index, launch, layers)
            if stack := stacks.get(index):
                diagram.frames[stack.first], box = _in_stack(box, stack, layers)
            boxes[index] = _add_closed(diagram, box, launch, in_memory, flows)
        if (place := boxes.get(layers.stand_ins[index])) is not None:
            _note_stores(in_memory, launch, dict.fromkeys(launch.nodes, place))
    return diagram


def of_one_kernel(
    compilation: Compilation, layers: Layers, colours: Mapping[str, str], opened: int
) -> Diagram:
    """A kernel's ops, between the kernels that it reads from and those that read from it."""
    launches = compilation.plan.launches
    diagram, flows = Diagram(), _Flows(compilation)
    in_memory: dict[str, int] = {}
    for index in _neighbourhood(compilation, layers, opened):
        launch = launches[index]
        if index == opened:
            inside = _add_open(diagram, index, launch, in_memory, flows, colours)
            in_memory = {}
        else:
            box = _kernel_box(index, launch, layers)
            place = _add_closed(diagram, box, launch, in_memory if index > opened else {}, flows)
            inside = dict.fromkeys(launch.nodes, place) if index < opened else {}
        _note_stores(in_memory, launch, inside)
    return diagram


def _neighbourhood(compilation: Compilation, layers: Layers, opened: int) -> list[int]:
    """Of the readers in repeated layers, the first stands for all."""
    graph, launches = compilation.graph, compilation.plan.launches
    writers: dict[str, int] = {}
    before: set[int] = set()
    after: dict[int, int] = {}
    for index, launch in enumerate(launches):
        sources = {writers[name] for name in _reads(graph, launch) if name in writers}
        if index == opened:
            before = sources
        elif opened in sources:
            after.setdefault(layers.stand_ins[index], index)
        _note_stores(writers, launch, dict.fromkeys(launch.nodes, index))
    return [*sorted(before)[-MOST_NEIGHBOURS:], opened, *[*after.values()][:MOST_NEIGHBOURS]]


def of_everything(compilation: Compilation, colours: Mapping[str, str]) -> list[Diagram]:
    """Every op of every kernel, in parts of about `PAGE` ops that Graphviz lays out quickly."""
    graph, flows = compilation.graph, _Flows(compilation)
    parts, ops = [Diagram()], 0
    in_memory: dict[str, int] = {}
    writers: dict[str, str] = {}
    for index, launch in enumerate(compilation.plan.launches):
        nodes = [graph[name] for name in launch.nodes if not graph[name].is_literal]
        if ops and ops + len(nodes) > PAGE:
            parts.append(Diagram())
            in_memory, ops = {}, 0
        ops += len(nodes)
        for name in dict.fromkeys(name for node in nodes for name in node.inputs):
            if name in writers and name not in in_memory and name not in launch.nodes:
                title, detail = wording.clipped(name, WIDTH), f"from {writers[name]}"
                box = Box(title, detail, colours[name], name, index, "array", framed=False)
                in_memory[name] = parts[-1].add(box)
        inside = _add_open(parts[-1], index, launch, in_memory, flows, colours)
        _note_stores(in_memory, launch, inside)
        _note_stores(writers, launch, dict.fromkeys(inside, launch.name))
    return parts


def _note_stores(in_memory: dict[str, _Place], launch: Launch, inside: dict[str, _Place]) -> None:
    # A scatter's base is written into the scatter's buffer, so buffers' names do not suffice.
    written = {each.buffer for each in launch.pointers if each.access != "read"}
    in_memory |= {n: place for n, place in inside.items() if n in written or n not in in_memory}


class _Flows:
    """Finds the decision behind an arrow. Decisions look through views, and arrows do not."""

    def __init__(self, compilation: Compilation) -> None:
        self.graph, decisions = compilation.graph, compilation.decisions
        self.named = compilation.named_passes[-1].graph  # for labels
        self._exact = {(each.producer, each.consumer): each for each in decisions}
        self._any = {(each.producer, each.fused): each for each in self._exact.values()}

    def arrow(self, tail: int, head: int, name: str, consumer: Node, fused: bool) -> Arrow:
        value = producer = self.graph[name]
        while producer.op in VIEWS:
            producer = self.graph[producer.inputs[0]]
        label = "" if fused or value.op in SOURCES else wording.size(value.nbytes)
        if not producer.computes:
            return Arrow(tail, head, label=label)
        decision = self._exact.get((producer.name, consumer.name))
        if decision is None or decision.fused != fused:
            decision = self._any.get((producer.name, fused), decision)
        return Arrow(tail, head, producer.name, decision, label)


def _add_open(
    diagram: Diagram,
    index: int,
    launch: Launch,
    in_memory: Mapping[str, int],
    flows: _Flows,
    colours: Mapping[str, str],
) -> dict[str, int]:
    """Each kernel gets its own box for an input, which saves arrows across the whole drawing."""
    graph = flows.graph
    diagram.frames[index] = wording.clipped(launch.name, WIDTH)
    inside: dict[str, int] = {}
    arrays: dict[str, int] = {}
    for node in (graph[name] for name in launch.nodes if not graph[name].is_literal):
        operands = [graph[name] for name in dict.fromkeys(node.inputs)]
        for each in operands:
            known = each.name in arrays or each.name in inside
            if each.op in SOURCES and not each.is_literal and not known:
                arrays[each.name] = diagram.add(
                    replace(_op_box(flows.named, each.name, colours, index), framed=False)
                )
        head = inside[node.name] = diagram.add(_op_box(flows.named, node.name, colours, index))
        for name in (each.name for each in operands):
            if (tail := inside.get(name, arrays.get(name, in_memory.get(name)))) is not None:
                diagram.arrows.append(flows.arrow(tail, head, name, node, name in inside))
    return inside


def _add_closed(
    diagram: Diagram, box: Box, launch: Launch, in_memory: Mapping[str, int], flows: _Flows
) -> int:
    """One arrow from each box, with the bytes of all its values and the largest one's reason."""
    head, graph, users = diagram.add(box), flows.graph, _reads(flows.graph, launch)
    values: dict[int, list[Node]] = {}
    for name in (name for name in users if name in in_memory):
        values.setdefault(in_memory[name], []).append(graph[name])
    sizes = {tail: sum(each.nbytes for each in own) for tail, own in values.items()}
    for tail, own in values.items():
        name = max(own, key=lambda node: node.nbytes).name
        arrow = flows.arrow(tail, head, name, users[name], False)
        is_slight = sizes[tail] < SLIGHT * max(sizes.values())
        label = "" if is_slight else wording.size(sizes[tail])
        diagram.arrows.append(replace(arrow, label=label, is_slight=is_slight))
    return head


def _reads(graph: Graph, launch: Launch) -> dict[str, Node]:
    """Each value that it takes from another kernel, with an op that uses it."""
    inside = set(launch.nodes)
    uses = ((each, graph[name]) for name in launch.nodes for each in graph.operands(graph[name]))
    return {x.name: user for x, user in uses if x.name not in inside and x.op not in SOURCES}


def _kernel_box(index: int, launch: Launch, layers: Layers) -> Box:
    title = wording.clipped(layers.titles[index], WIDE)
    detail = wording.tail(layers.modules[index] or launch.name, WIDE)
    return Box(title, detail, NEUTRAL, None, index, "kernel")


def _in_stack(box: Box, stack: Stack, layers: Layers) -> tuple[str, Box]:
    """The title of the frame, and the box without the part of its path that the title has."""
    count, box = f"\N{MULTIPLICATION SIGN}{stack.layers}", replace(box, stack=stack.first)
    if not (ends := layers.modules_of(stack)) or box.kernel is None:
        return count, box
    within = layers.modules[box.kernel].removeprefix(f"{ends[0]}.")
    title = f"{count}  {wording.tail(span(*ends), WIDTH)}"
    return title, replace(box, detail=wording.tail(within, WIDE) or box.detail)


def _op_box(graph: Graph, name: str, colours: Mapping[str, str], kernel: int | None) -> Box:
    node = graph[name]
    role = " output" * (node.name in graph.outputs)
    title = wording.statement(graph, node)
    if len(title) > WIDTH and node.op not in SOURCES:  # the arrows show the operands
        title = f"{title[: title.index('(', len(node.name))]}(…)"
    if len(title) > WIDTH and len(node.name) > WIDTH // 2:  # leaves room for the op
        title = "…" + title[len(node.name) - WIDTH // 2 + 1 :]
    is_named = is_dynamic(*node.shape)
    shape = "array" if node.op in SOURCES else "view" if node.op in VIEWS else "op"
    return Box(
        title=wording.clipped(title, WIDTH),
        detail=wording.clipped(wording.short_type(node), WIDE if is_named else WIDTH) + role,
        colour=colours[node.name],
        node=node.name,
        kernel=kernel,
        shape=shape,
    )
