"""Visits a model's ops in order. Each is lowered by a rule, or by its function body from onnx."""

import itertools
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper
from onnx.defs import OpSchema

from fusescope.errors import LimitError, ShapeError, UnsupportedError
from fusescope.frontends import registry
from fusescope.frontends.models import Lowering
from fusescope.frontends.onnx import contrib
from fusescope.frontends.onnx.contrib import forms
from fusescope.frontends.onnx.functions import bind_attributes, body_of, has_body
from fusescope.frontends.onnx.op import Op, Tensors, Value, tensor
from fusescope.frontends.onnx.protos import full_name, opsets_of, schema_of
from fusescope.frontends.onnx.reading import Contents
from fusescope.frontends.onnx.rules import RULES
from fusescope.frontends.onnx.rules.attention import needs_body
from fusescope.frontends.onnx.tensors import array_of
from fusescope.ir.dtypes import Array
from fusescope.ir.graph import MAX_OPS, Node

Operands = Sequence[Value | None]
Values = MutableMapping[str, Value | Array | None]
"""A weight is an array, which gets one node when it is first read."""


@dataclass(frozen=True)
class Scope:
    """The values in sight of a graph or a function body."""

    lowering: Lowering
    opsets: Mapping[str, int]
    values: Values
    weights: dict[int, Node] = field(default_factory=dict)  # by array, which its node keeps alive
    visits: Iterator[int] = field(default_factory=itertools.count)

    def read(self, name: str) -> Value | None:
        if name and name not in self.values:
            raise ShapeError(
                f"The value {name!r} is needed, but no earlier op gives it. Export the model again."
            )
        value = self.values[name] if name else None
        if value is None or isinstance(value, Value):
            return value
        if id(value) not in self.weights:
            node = self.weights[id(value)] = self.lowering.builder.constant(value)
            if not node.is_literal:
                self.lowering.label(node, name)
        return self.weights[id(value)]

    def results(self, names: Iterable[str]) -> list[Value]:
        found = [self.read(name) for name in names]
        if None in found:
            raise ShapeError("An output is left without a value. Export the model again.")
        return [node for node in found if node is not None]


def lower(contents: Contents, lowering: Lowering) -> list[Node]:
    graph = contents.skeleton.graph
    opsets = opsets_of(contents.skeleton.opset_import)
    scope = Scope(lowering, opsets, {**contents.weights, **lowering.inputs})
    for position, node in enumerate(graph.node):
        with lowering.at(position):
            for name, value in _visit(scope, node).items():
                if isinstance(value, Node) and value.op != "size":
                    lowering.label(value, _short(name))
    results = scope.results(output.name for output in graph.output)
    nodes = [each for each in results if isinstance(each, Node)]
    if len(nodes) < len(results):
        raise UnsupportedError(
            f"An output of {lowering.model.file} is a sequence. Export it with tensors as outputs."
        )
    return nodes


def _short(name: str) -> str:
    """`/layer.0/query/MatMul_1_output_0` is `query/MatMul`. The listing has the whole path."""
    return "/".join(re.sub(r"(_\d+)?_output_\d+$", "", name).split("/")[-2:])


def has_rule(schema: OpSchema) -> bool:
    return not schema.domain and schema.name in RULES


def is_supported(node: NodeProto, opsets: Mapping[str, int]) -> bool:
    schema = schema_of(node, opsets)
    built_in = schema is not None and (has_rule(schema) or has_body(schema))
    return built_in or full_name(node) in contrib.RULES or registry.is_registered(full_name(node))


def _visit(scope: Scope, node: NodeProto) -> dict[str, Value]:
    _count_visit(scope)
    operands = [scope.read(name) for name in node.input]
    results = _results(scope, node, operands)
    outputs = {}
    for k, name in enumerate(node.output):
        if name and k >= len(results):
            raise UnsupportedError(
                f"Only the first {len(results)} of its outputs can be computed. Export the model "
                "for inference."
            )
        if name and (value := results[k]) is not None:
            outputs[name] = scope.lowering.folded(value) if isinstance(value, Node) else value
    scope.values.update(outputs)
    return outputs


def _results(scope: Scope, node: NodeProto, operands: Operands) -> Operands:
    schema = schema_of(node, scope.opsets)
    if schema is None or not (has_rule(schema) or has_body(schema)):
        return _listed(_without_schema(scope, node, _tensors(operands)))
    _check_form(node, schema, operands)
    defaults = {k: a.default_value for k, a in schema.attributes.items() if a.default_value.type}
    protos = defaults | {each.name: each for each in node.attribute}
    if not has_rule(schema) or (schema.name == "Attention" and needs_body(node.output, protos)):
        return _expand(scope, body_of(node, schema, _tensors(operands)), operands, protos)
    attributes = {
        name: _subgraph(scope, each.g) if each.HasField("g") else _value(each)
        for name, each in protos.items()
    }
    op = Op(scope.lowering, schema.since_version, attributes, len(node.output))
    return _listed(RULES[schema.name](op, *operands))


def _listed(results: Value | Operands) -> Operands:
    return [results] if isinstance(results, Value) else results


def _tensors(operands: Operands) -> list[Node | None]:
    return [None if x is None else tensor(x) for x in operands]


def _without_schema(
    scope: Scope, node: NodeProto, operands: Sequence[Node | None]
) -> Value | Operands:
    """A registered op comes first, so that it can supply what a contrib op's rule refuses."""
    name, attributes = full_name(node), {each.name: _value(each) for each in node.attribute}
    if name not in contrib.RULES or registry.is_registered(name):
        given = [operand for operand in operands if operand is not None]
        return registry.stand_in(scope.lowering.builder, name, given, attributes)
    op = Op(scope.lowering, 1, attributes, len(node.output))
    return forms.call(contrib.RULES[name], op, operands)


def _check_form(node: NodeProto, schema: OpSchema, operands: Operands) -> None:
    """An attribute that a rule does not know of would be ignored, and the answer wrong."""
    given = {each.name: each.type for each in node.attribute if not each.name.startswith("__")}
    known: Mapping[str, Any] = schema.attributes
    optional = [each.option == OpSchema.FormalParameterOption.Optional for each in schema.inputs]
    left_out = [k for k, x in enumerate(operands) if x is None and not any(optional[k : k + 1])]
    formals = [*schema.inputs, *list(schema.inputs[-1:]) * len(operands)]  # the last may repeat
    problems = [
        *(f"has no attribute {name!r}" for name in given if name not in known),
        *(f"needs the attribute {k!r}" for k in known if known[k].required and k not in given),
        *(
            f"takes {name!r} as {known[name].type.name}"
            for name, kind in given.items()
            if name in known and kind != known[name].type.value
        ),
        *(f"needs operand {k + 1}" for k in left_out),
    ]
    for k, (x, formal) in enumerate(zip(operands, formals, strict=False)):
        kinds = {name.startswith("seq") for name in formal.types}
        if x is not None and isinstance(x, Tensors) not in kinds:
            problems.append(
                f"takes no {'sequence' if True not in kinds else 'tensor'} as operand {k + 1}"
            )
    if not schema.min_input <= len(operands) <= schema.max_input:
        problems.append(f"does not take {len(operands)} operands")
    if problems:
        raise ShapeError(
            f"{schema.name} of opset {schema.since_version} {problems[0]}. Check the model with "
            "onnx.checker, or export it again."
        )


def _value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [each.decode() for each in value]
    if attribute.type == AttributeProto.TENSOR:
        return array_of(value)
    return value.decode() if attribute.type == AttributeProto.STRING else value


def _expand(
    scope: Scope,
    body: FunctionProto,
    operands: Operands,
    attributes: Mapping[str, AttributeProto],
) -> Operands:
    values: Values = dict.fromkeys([*body.input, *body.output])
    values.update(zip(body.input, operands, strict=False))
    opsets = {**scope.opsets, **opsets_of(body.opset_import)}
    inner = replace(scope, opsets=opsets, values=values)
    bind_attributes(body, attributes)
    for each in body.node:
        _visit(inner, each)
    return [inner.read(name) for name in body.output]


def _subgraph(scope: Scope, graph: GraphProto) -> Callable[..., list[Value]]:
    weights = {each.name: array_of(each) for each in graph.initializer}
    names = [each.name for each in graph.input]

    def run(*operands: Value) -> list[Value]:
        _count_visit(scope)
        own: Values = {**weights, **dict(zip(names, operands, strict=True))}
        inner = replace(scope, values=ChainMap(own, scope.values))
        for node in graph.node:
            _visit(inner, node)
        return inner.results(output.name for output in graph.output)

    return run


def _count_visit(scope: Scope) -> None:
    """The builder's own limit would not stop a loop of ops that add no nodes."""
    if next(scope.visits) > MAX_OPS + len(scope.lowering.model.ops):
        raise LimitError(f"Unrolled, it has more than {MAX_OPS:,} ops. Compile it in parts.")
