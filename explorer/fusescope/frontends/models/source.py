"""A model as a Source, and its capture for one call."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusescope.errors import OptionError, UnsupportedError
from fusescope.frontends.base import (
    Axes,
    Call,
    Eager,
    Effects,
    Kernels,
    Listing,
    Shaped,
    Spec,
    Warnings,
    shape_at,
    with_data,
)
from fusescope.frontends.models.description import Bounded, Model
from fusescope.frontends.models.inputs import bind, contents, declared_axes, refuse_fixed_axes
from fusescope.frontends.models.lowering import Lowering
from fusescope.ir.dtypes import Array
from fusescope.ir.graph import Graph
from fusescope.ir.sizes import Guards, recording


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
        return all(contents(examples[name]) == contents(x) for name, x in self.fixed.items())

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
        return tuple(call.shape_of(name, x.shape) for name, x in bind(self.model, call).items())

    def shapes(self, call: Call) -> list[Shaped]:
        return [Shaped(name, name, x.shape) for name, x in bind(self.model, call).items()]

    def declared_axes(self) -> Axes:
        return declared_axes(self.model)

    def call_at(self, call: Call, axes: Axes, sizes: Mapping[str, int]) -> Call:
        arrays = bind(self.model, call)
        for name, names in axes.items():
            if (shape := shape_at(arrays[name].shape, names, sizes)) != arrays[name].shape:
                arrays[name] = Spec(shape, arrays[name].dtype)
        by_name = len(call.args) == 1 and isinstance(call.args[0], Mapping)
        return replace(call, args=(arrays,) if by_name else tuple(arrays.values()), kwargs={})

    def capture(self, call: Call) -> ModelCapture:
        examples = bind(self.model, call)
        refuse_fixed_axes(self.model, call)
        lowering = Lowering(self.model, examples, call)
        with recording(Guards(True, lowering.place)) as guards:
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
            replace(lowering.finish(nodes), guards=tuple(guards)),
            Effects(range(len(outputs)), counts=counts),
            (*lowering.notes, *notes),
            lowering.warnings,
            lowering.fixed,
        )
