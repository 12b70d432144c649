"""Walks a description's ops in order, and lowers each by its row of the tables."""

from collections.abc import Callable, Mapping, Sequence

from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends import registry
from fusescope.frontends.models import Bounded, Lowering, refuse_missing
from fusescope.frontends.paddle import pir
from fusescope.frontends.paddle.description import Description, FormatError, Op, walk
from fusescope.frontends.paddle.rows import Result
from fusescope.frontends.paddle.tables import row_for
from fusescope.frontends.paddle.weights import Weights
from fusescope.ir.dtypes import describe
from fusescope.ir.graph import SOURCES, Node

GROUPS = ("cinn_op.group", "cinn_op.fusion", "builtin.group")
IF = "pd_op.if"
INTERFACE = frozenset([*pir.INPUTS, *pir.WEIGHTS, *pir.STORES, pir.FETCH, "feed", "fetch"])
"""Ops that only say what comes in and goes out."""
STRUCTURE = INTERFACE | {*GROUPS, IF}
ASSIGNMENTS = ("set_value", "index_put")


def lower(
    description: Description, load: Callable[[], Weights], lowering: Lowering
) -> list[Node | Bounded]:
    missing = (
        (op.kind, position)
        for position, op in enumerate(walk(description.ops))
        if op.kind not in STRUCTURE and not row_for(op.kind) and not registry.is_registered(op.kind)
    )
    refuse_missing(lowering.model, missing)
    weights = load()
    lowering.notes += [*description.notes, *weights.notes]
    lowering.warnings += weights.warnings
    return _Walk(description, weights, lowering).run()


class _Walk:
    """Every value is a list of nodes, which has one entry unless it is a list in Paddle too."""

    def __init__(self, description: Description, weights: Weights, lowering: Lowering) -> None:
        self.description, self.weights, self.lowering = description, weights, lowering
        self.positions = {op: position for position, op in enumerate(walk(description.ops))}
        self.values = {value: [lowering.inputs[name]] for value, name in description.inputs.items()}
        self.counts: dict[str, Node] = {}  # of the rows in use, by the name of a bounded node
        self.left_out: dict[str, str] = {}  # the op of each result that no rule computes

    def run(self) -> list[Node | Bounded]:
        self.region(self.description.ops)
        for node in self.lowering.builder.nodes.values():
            if node.op == "call":
                self.lowering.label(node, node.attrs["kernel"].op)
        try:
            nodes = [node for name in self.description.outputs for node in self.read(name)]
        except (FormatError, UnsupportedError) as error:
            raise type(error)(f"An output of {self.lowering.model.file}: {error}") from None
        return [Bounded(x, self.counts[x.name]) if x.name in self.counts else x for x in nodes]

    def region(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if op.kind in GROUPS or op.kind == IF:
                self.inline(op)
                continue
            with self.lowering.at(self.positions[op]):
                if op.kind == pir.STORE_TO_GLOBAL:
                    self.store_to_global(op)
                elif op.kind not in INTERFACE:
                    self.compute(op)

    def inline(self, op: Op) -> None:
        with self.lowering.at(self.positions[op]):
            body = op.regions[self.branch(op) if op.kind == IF else 0]
        self.region(body)
        with self.lowering.at(self.positions[op]):
            yielded = body[-1].reads if body and body[-1].kind == pir.YIELD else []
            for name, inner in zip(op.writes, yielded, strict=True):
                self.values[name] = self.read(inner)

    def branch(self, op: Op) -> int:
        (condition,) = self.read(op.reads[0])
        if self.lowering.depends_on_inputs(condition):
            raise UnsupportedError(
                "Its condition depends on the values of the inputs, which are not known while "
                "compiling. Compute both branches and choose with paddle.where."
            )
        return 0 if self.lowering.value(condition).item() else 1

    def store_to_global(self, op: Op) -> None:
        destination, name = op.reads
        (value,), declared = self.read(name), self.description.types[destination]
        builder = self.lowering.builder
        shape = [1] * (len(declared.shape) - len(value.shape)) + list(value.shape)
        shape = [own if size < 0 else size for size, own in zip(declared.shape, shape, strict=True)]
        self.values[pir.stored_by(op)] = [
            builder.broadcast(builder.cast(value, declared.dtype), shape)
        ]

    def read(self, name: str) -> list[Node]:
        if name not in self.values and name in self.description.weights:
            label = self.description.weights[name]
            if label not in self.weights.arrays:
                raise UnsupportedError(
                    f"It uses the parameter {label}, which is not persistable, so Paddle did not "
                    "save its value. Make it persistable, and export the model again."
                )
            self.values[name] = [self.lowering.builder.constant(self.weights.arrays[label])]
            self.lowering.label(self.values[name][0], label)
        if name in self.values:
            return self.values[name]
        if name in self.left_out:
            raise UnsupportedError(
                f"It uses {name}, a side result of {self.left_out[name]} that is not computed. "
                "Export the model for inference."
            )
        raise FormatError(f"It uses {name}, which no earlier op defines. Export the model again.")

    def compute(self, op: Op) -> None:
        row = row_for(op.kind)
        operands = {
            slot: [node for name in names for node in self.read(name)]
            for slot, names in op.operands.items()
            if row is None or row.parameter_for(slot)
        }
        nodes = [node for listed in operands.values() for node in listed]
        results: Sequence[Result]
        if row:
            _refuse_backend_fusion(op.attributes)
            results = row.apply(self.lowering, operands, op.attributes)
            targets = row.targets(op)
        else:
            results = registry.stand_in(self.lowering.builder, op.kind, nodes, op.attributes)
            targets = [(name,) for name in op.writes]
        if any(x.name in self.counts and x not in results for x in nodes):
            raise UnsupportedError(
                "It reads detections, whose number is known only when the model runs. End the "
                "model at the non-maximum suppression, and do the rest on its results."
            )
        if op.kind.removeprefix("pd_op.").startswith(ASSIGNMENTS):
            self.refuse_state(op.reads[:1] if _is_in_place(op) else op.writes)
        self.left_out |= dict.fromkeys(op.writes, op.kind)
        for names, result in zip(targets, results, strict=False):
            self.bind(op, names, result)
        if _is_in_place(op):
            self.overwrite(op.reads[0], self.values[op.writes[0]])

    def refuse_state(self, written: Sequence[str]) -> None:
        """Paddle would keep the change for the next call, and here weights are constants."""
        for name in filter(self.description.weights.__contains__, written):
            raise UnsupportedError(
                f"It assigns to the weight {self.description.weights[name]}, and a model cannot "
                "keep state between calls. Make that an input, and return its new value."
            )

    def bind(self, op: Op, names: Sequence[str], result: Result) -> None:
        if result is None:
            return
        if isinstance(result, Bounded):
            self.counts[result.rows.name], result = result.count, result.rows
        nodes = [*map(self.lowering.folded, result if isinstance(result, list) else [result])]
        if len(names) == 1:
            self.values[names[0]] = [self.as_declared(names[0], node) for node in nodes]
        elif names:
            self.values |= {name: [node] for name, node in zip(names, nodes, strict=True)}
        for name in names:
            for node in self.values[name]:
                if node.origin is self.lowering.builder.origin and node.op not in SOURCES:
                    self.lowering.label(node, _label(op, name, self.description.is_pir))

    def as_declared(self, name: str, node: Node) -> Node:
        """PIR declares every type, so an op that means something else here cannot go unnoticed."""
        declared = self.description.types.get(name)
        if declared is None or node.name in self.counts:
            return node
        if not node.shape and declared.shape == (1,):  # Paddle had no rank 0 before 2.5
            return self.lowering.builder.reshape(node, (1,))
        fits = len(declared.shape) == len(node.shape) and all(
            size < 0 or size == own for size, own in zip(declared.shape, node.shape, strict=True)
        )
        if self.description.is_pir and not (fits and declared.element == node.dtype.name):
            raise ShapeError(
                f"Its operands give {describe(node.shape, node.dtype)}, but the program declares "
                f"{declared}. Check the examples, or export the model again."
            )
        return node

    def overwrite(self, name: str, result: list[Node]) -> None:
        """Later readers of an in-place op's operand see its result."""
        if [x.shape for x in self.values[name]] == [x.shape for x in result]:
            self.values[name] = result


def _is_in_place(op: Op) -> bool:
    """Whether its first result replaces its first operand."""
    return op.kind.endswith("_") and op.kind not in ("pd_op.batch_norm_", "pd_op.rnn_")


def _label(op: Op, name: str, is_pir: bool) -> str:
    """The layer and the op. A ProgramDesc has the layer in the name, as in `conv2d_0.tmp_1`."""
    layer, is_temporary, _ = name.partition(".tmp_")
    if not is_pir and not is_temporary:
        return name
    layers = op.layer.strip("/").split("/")[-2:] if is_pir else [layer]
    kind = op.kind.rpartition(".")[2]
    says_kind = layers[-1].lower().replace("_", "").startswith(kind.replace("_", ""))
    return " ".join(layers if says_kind else [*layers, kind])


def _refuse_backend_fusion(attributes: Mapping[str, object]) -> None:
    """Paddle's optimisers leave flags on an op that change what it computes."""
    for name, value in attributes.items():
        is_set = value is True or (isinstance(value, str) and value)
        if is_set and (name.startswith("fuse_") or name == "enable_int8"):
            raise UnsupportedError(
                f"Its attribute {name} comes from optimising for one of Paddle's backends. "
                "Pass the model as it was exported."
            )
