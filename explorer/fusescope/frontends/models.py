"""What model files share: declared inputs, a listing of their ops, and values that shapes need.

An importer reads its file into a `Model`, whose `lower` walks the ops. `ModelSource` does the rest.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fusescope.errors import (
    FusescopeError,
    LimitError,
    OptionError,
    ShapeError,
    UnsupportedError,
    advice,
)
from fusescope.frontends.base import (
    Call,
    Eager,
    Effects,
    Kernels,
    Listing,
    Spec,
    Warnings,
    is_array,
    is_cupy,
    with_data,
)
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import Array, DType, describe, is_float
from fusescope.ir.evaluator import evaluate_node
from fusescope.ir.graph import Graph, Node, Origin
from fusescope.ir.liveness import needed, pruned
from fusescope.ir.naming import name_nodes

MAX_NESTING = 64
LARGEST_FIXED = 64
"""An input with more elements is data, and a program is not specialised on it."""
LARGEST_KNOWN = 1 << 24
"""The most elements that are computed at import, on the way to a shape."""
LONGEST_LABEL = 36

_MISFITS = (ValueError, TypeError, LookupError, ArithmeticError)


@dataclass(frozen=True)
class Declared:
    """An input. A size is a number, the name of a dynamic size, or None; a shape may be None."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"{self.name}: {self.dtype.name}[{', '.join(map(str, sizes))}]"

    @property
    def flag_advice(self) -> str:
        """An `--input` that fits, with 1 for each open size."""
        shape = [None] if self.shape is None else self.shape
        sizes = ",".join(str(size) if isinstance(size, int) else "1" for size in shape)
        return f"Give it as in --input '{self.name}={self.dtype.name}[{sizes}]'."


@dataclass(frozen=True)
class ListedOp:
    """A line of the listing: the op's type, its name or layer path (or ""), and how it reads."""

    kind: str
    name: str
    text: str

    @property
    def module(self) -> str:
        """Exporters name an op after the modules around it, as in `/encoder/layer.2/Add`."""
        return ".".join(filter(None, self.name.split("/")[:-1]))


@dataclass(frozen=True)
class Bounded:
    """An output of which only the first `count` rows hold results. `count` has one element."""

    rows: Node
    count: Node


@dataclass(frozen=True, eq=False)
class Model:
    """`file` is what messages call it. `reference` runs it on arrays by name, if it can."""

    name: str
    framework: str
    file: str
    inputs: Sequence[Declared]
    ops: Sequence[ListedOp]
    lower: Callable[["Lowering"], Sequence[Node | Bounded]]
    reference: Callable[[Mapping[str, Array]], list[Array] | None] | None = None

    @cached_property
    def listing(self) -> Listing:
        return Listing(self.file, 1, "\n".join(" ".join(op.text.split()) for op in self.ops))

    def place(self, position: int) -> str:
        """Names `ops[position]` in a message."""
        op = self.ops[position]
        return f"{op.kind}{f' {op.name!r}' if op.name else ''} (op {position + 1} of {self.file})"


def refuse_missing(model: Model, missing: Iterable[tuple[str, int]]) -> None:
    """One error for all the ops without a lowering, each given with its position in `ops`."""
    found = list(missing)
    if not found:
        return
    first = dict(reversed(found))
    lines = [
        f"  {kind}: {count} use{'s' * (count > 1)}, first at {model.place(first[kind])}"
        for kind, count in Counter(kind for kind, _ in found).items()
    ]
    cure = advice(
        "Take them out of the model, or add them with fs.register_op or fs.register_kernel.",
        "Take them out of the model. Only the Python API can add ops.",
    )
    heading = f"{model.file} uses ops that are not supported:"
    raise UnsupportedError("\n".join([heading, *lines, cure]))


class Lowering:
    """One walk over a model's ops, for one set of examples. `inputs` has a node for each."""

    def __init__(self, model: Model, examples: Mapping[str, Any]) -> None:
        if len(examples) < len(model.inputs):
            raise UnsupportedError(f"Two inputs of {model.file} share a name. Export it again.")
        self.model = model
        self.builder = Builder(readable(model.name) or "model")
        self.builder.origin = Origin("input")
        self.inputs = {
            each.name: self.builder.input(each.name, examples[each.name].shape, each.dtype)
            for each in model.inputs
        }
        self.notes: list[str] = []
        self.warnings: list[str] = []  # for whoever runs the program
        self.fixed: dict[str, Array] = {}
        self._examples = examples
        self._known: dict[str, Array] = {}
        self._independent: set[str] = set()
        self._labels: dict[str, str] = {}
        self._calls = 0

    @contextmanager
    def at(self, position: int) -> Iterator[None]:
        """Lowers `model.ops[position]`: new nodes have it as their origin, and errors name it."""
        self._calls += 1
        op = self.model.ops[position]
        self.builder.origin = Origin(op.kind, self.model.file, position + 1, self._calls, op.module)
        try:
            yield
        except FusescopeError as error:
            raise type(error)(f"{self.model.place(position)}: {error}") from error.__cause__
        except MemoryError:
            raise LimitError(
                f"{self.model.place(position)}: Its sizes need more memory than is free. Check the "
                "examples, or export the model again."
            ) from None
        except _MISFITS as error:
            raise ShapeError(
                f"{self.model.place(position)}: Its operands and attributes do not fit the op "
                f"({type(error).__name__}: {error}). Check the examples, or export the model again."
            ) from error

    def label(self, node: Node, name: str) -> None:
        """Calls a node after the model's name for it. The first name given stays."""
        if stem := readable(name):
            self._labels.setdefault(node.name, stem)

    def value(self, node: Node) -> Array:
        """The value now, for a shape or an axis. Inputs that it needs are specialised on."""
        for name in needed(self.builder.nodes, [node.name], self._known):
            self._known[name] = self._evaluate(self.builder.nodes[name])
        return self._known[node.name]

    def depends_on_inputs(self, node: Node) -> bool:
        """Whether it needs their values. Their shapes are constants."""
        names = set(needed(self.builder.nodes, [node.name], self._independent))
        if names.isdisjoint(self.inputs):
            self._independent |= names
        return node.name not in self._independent

    def _evaluate(self, node: Node) -> Any:
        if node.op == "input":
            return self._fix(node)
        if node.op == "call":
            raise UnsupportedError("A shape depends on a kernel's result. Shapes must be static.")
        if node.size > LARGEST_KNOWN and node.op != "constant":
            raise LimitError(
                f"A shape is computed from {node.size:,} values, and the limit is "
                f"{LARGEST_KNOWN:,}. Export the model with static shapes."
            )
        return evaluate_node(node, [self._known[name] for name in node.inputs])

    def _fix(self, node: Node) -> Array:
        example = self._examples[node.name]
        if node.size > LARGEST_FIXED:
            raise UnsupportedError(
                f"A shape or a setting depends on the values of the input {node.name}, which has "
                f"more than {LARGEST_FIXED} of them. Export the model with static shapes."
            )
        if isinstance(example, Spec) and node.size:
            raise OptionError(
                f"A shape or a setting depends on the value of the input {node.name}. "
                + advice(
                    "Pass an array for it as an example.",
                    f"Give its values, as in --input '{node.name}=[3,4]'.",
                )
            )
        self.fixed[node.name] = _copied(example).astype(node.dtype)
        return self.fixed[node.name]

    def finish(self, outputs: Sequence[Node]) -> Graph:
        """Specialised inputs become constants, and what only computed shapes is left out."""
        graph = self.builder.finish(outputs)
        nodes = tuple(
            replace(node, op="constant", attrs={"value": self.fixed[node.name]})
            if node.name in self.fixed
            else node
            for node in graph.nodes
        )
        return name_nodes(pruned(replace(graph, nodes=nodes)), self._labels)


@dataclass(frozen=True, eq=False)
class ModelCapture:
    """`fixed` has the values of the inputs that it is specialised on."""

    source: "ModelSource"
    signature: Hashable
    graph: Graph
    effects: Effects
    notes: Sequence[str]
    warnings: Sequence[str]
    fixed: Mapping[str, Array]

    @property
    def listings(self) -> Sequence[Listing]:
        return (self.source.model.listing,)

    def fits(self, call: Call) -> bool:
        examples = bind(self.source.model, call) if self.fixed else {}
        return all(_contents(examples[name]) == _contents(x) for name, x in self.fixed.items())

    def again(self, call: Call) -> "ModelCapture":
        return self.source.capture(call)

    def inputs(self, call: Call) -> list[Any]:
        examples = bind(self.source.model, call)
        return [examples[name] for name in self.graph.inputs]

    def run(self, kernels: Kernels, call: Call) -> Any:
        outputs, counts = kernels(with_data(self.inputs(call))), self.effects.counts
        for message in self.warnings:
            self.source.warnings.give(message)
        trimmed = [
            outputs[k][: int(outputs[counts[k]].item())] if k in counts else outputs[k]
            for k in self.effects.returns
        ]
        return trimmed[0] if len(trimmed) == 1 else tuple(trimmed)

    def reference(self, inputs: Sequence[Array]) -> list[Array] | None:
        if (reference := self.source.model.reference) is None or self.effects.counts:
            return None
        return reference(dict(zip(self.graph.inputs, inputs, strict=True), **self.fixed))

    def results_of(
        self, function: Callable[..., Any], call: Call, inputs: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        if self.effects.counts:
            raise OptionError("reference= cannot judge outputs whose length depends on the data.")
        copies = [x.copy() for x in inputs]
        given = dict(zip(self.graph.inputs, copies, strict=True), **self.fixed)
        named = {each.name: given[each.name] for each in self.source.model.inputs}
        by_name = len(call.args) == 1 and isinstance(call.args[0], Mapping)
        returned = function(named) if by_name else function(*named.values())
        results = returned if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(self.graph.outputs):
            count = len(self.graph.outputs)
            raise OptionError(f"The model has {count} outputs, and the reference {len(results)}.")
        return list(map(np.asarray, results)), copies

    def rivals(self, compiled: bool) -> Mapping[str, Eager]:
        return {}


class ModelSource:
    def __init__(self, model: Model) -> None:
        self.model, self.name, self.framework = model, model.name, model.framework
        self.warnings = Warnings()

    def signature(self, call: Call) -> Hashable:
        return tuple(example.shape for example in bind(self.model, call).values())

    def capture(self, call: Call) -> ModelCapture:
        lowering = Lowering(self.model, bind(self.model, call))
        outputs = self.model.lower(lowering)
        if not outputs:
            raise UnsupportedError(f"{self.model.file} has no outputs. Export it with one.")
        nodes = [each.rows if isinstance(each, Bounded) else each for each in outputs]
        counts: dict[int, int] = {}
        for position, each in enumerate(outputs):
            if isinstance(each, Bounded):
                counts[position] = len(nodes)
                nodes.append(each.count)
        notes = [
            f"The program is specialised on {name} = {value.tolist()}."
            for name, value in lowering.fixed.items()
        ]
        return ModelCapture(
            self,
            self.signature(call),
            lowering.finish(nodes),
            Effects(range(len(outputs)), counts=counts),
            (*lowering.notes, *notes),
            lowering.warnings,
            lowering.fixed,
        )


def bind(model: Model, call: Call) -> dict[str, Any]:
    """An array for each input, or a Spec where none was given and the shape is known."""
    names = [each.name for each in model.inputs]
    by_name = len(call.args) == 1 and isinstance(call.args[0], Mapping)
    given = dict(call.args[0] if by_name else zip(names, call.args, strict=False))
    unknown = [name for name in (*given, *call.kwargs) if name not in names]
    if unknown or given.keys() & call.kwargs or (not by_name and len(call.args) > len(names)):
        problem = f"has no input {unknown[0]!r}" if unknown else "was given too many arrays"
        cure = advice("Pass its inputs in order, or as one dict by name", "Use --input for these")
        raise OptionError(
            f"{model.file} {problem}. {cure}: {'; '.join(map(str, model.inputs)) or 'it has none'}."
        )
    given.update(call.kwargs)
    arrays = {e.name: _checked(model, e, given[e.name]) for e in model.inputs if e.name in given}
    sizes = {
        size: actual
        for each in model.inputs
        if each.name in arrays
        for size, actual in zip(each.shape or (), arrays[each.name].shape, strict=False)
        if isinstance(size, str)
    }
    return {
        each.name: arrays[each.name] if each.name in arrays else _spec(model, each, sizes)
        for each in model.inputs
    }


def _checked(model: Model, declared: Declared, value: Any) -> Any:
    array = value if is_array(value) else _from_numbers(value, declared.dtype)
    if array is None:
        raise OptionError(
            f"{model.file} takes {declared}, and this {type(value).__name__} is not that. "
            + advice("Pass a NumPy or CuPy array, or fs.spec(shape, dtype).", declared.flag_advice)
        )
    shape = array.shape if declared.shape is None else declared.shape
    fits = len(shape) == len(array.shape) and all(
        size == actual or not isinstance(size, int)
        for size, actual in zip(shape, array.shape, strict=True)
    )
    if not fits or (array.dtype != declared.dtype and array.dtype.name != declared.dtype.name):
        cure = f"Use .astype({declared.dtype.name!r})." if fits else "Pass an array of that shape."
        raise ShapeError(
            f"{model.file} takes {declared}, not {describe(array.shape, array.dtype)}. "
            + advice(cure, declared.flag_advice)
        )
    return array


def _from_numbers(value: Any, dtype: DType) -> Array | None:
    """Numbers and lists of them have no dtype of their own, so they take the input's."""
    if not isinstance(value, int | float | list | tuple | np.generic):
        return None
    try:
        array = np.asarray(value, dtype)
    except _MISFITS:
        return None
    return array if is_float(dtype) or np.array_equal(array, value) else None


def _spec(model: Model, declared: Declared, sizes: Mapping[str, int]) -> Spec:
    shape = [sizes.get(size) if isinstance(size, str) else size for size in declared.shape or ()]
    if declared.shape is None or None in shape:
        names = ", ".join(each.name for each in model.inputs)
        cure = f"Pass an example array, or fs.spec(shape, dtype), for each of {names}."
        raise OptionError(
            f"{model.file} leaves the shape of its input open: {declared}. "
            + advice(cure, declared.flag_advice)
        )
    return Spec(tuple(size for size in shape if size is not None), declared.dtype)


def _copied(example: Any) -> Array:
    if isinstance(example, Spec):
        return np.zeros(example.shape, example.dtype)
    return np.array(example.get() if is_cupy(example) else example)


def _contents(example: Any) -> Hashable:
    if isinstance(example, Spec) and 0 not in example.shape:
        return "unknown"
    return _copied(example).astype(example.dtype.newbyteorder("=")).tobytes()


def readable(name: str) -> str:
    """The end of a model's name for something, as an identifier. Empty if it is only a number."""
    words = re.findall("[a-z0-9]+", name.lower())[-LONGEST_LABEL:]
    while len(words) > 1 and len("_".join(words)) > LONGEST_LABEL:
        del words[0]
    return "_".join(words)[-LONGEST_LABEL:].lstrip("0123456789_")
