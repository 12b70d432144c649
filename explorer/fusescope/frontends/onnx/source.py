"""Turns an ONNX file or ModelProto into a Source."""

import functools
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, NodeProto, helper

from fusescope.errors import FusescopeError, UnsupportedError
from fusescope.frontends.models import Declared, ListedOp, Model, ModelSource, refuse_missing
from fusescope.frontends.onnx import protos, reading, walk
from fusescope.frontends.onnx.tensors import dtype_of
from fusescope.ir.dtypes import Array

LONGEST_ATTRIBUTE = 200
"""In bytes. The listing shows only the type of a longer one."""


def open_source(source: object) -> ModelSource:
    path = Path(source).expanduser() if isinstance(source, str | PathLike) else None
    file = path.name if path else "the ONNX model"
    try:
        if not isinstance(given := path or source, Path | ModelProto):
            raise UnsupportedError(f"It is a {type(source).__name__}. Pass a whole ModelProto.")
        contents = reading.read(given)
        graph = contents.skeleton.graph
        inputs = [_declared(each) for each in graph.input]
    except FusescopeError as error:
        raise type(error)(f"{file}: {error}") from None
    model = Model(
        name=path.stem if path else graph.name or "model",
        framework="onnx",
        file=file,
        inputs=inputs,
        ops=[_listed(node, contents.weights) for node in graph.node],
        lower=functools.partial(walk.lower, contents),
        reference=functools.partial(_reference, contents),
    )
    opsets = protos.opsets_of(contents.skeleton.opset_import)
    refuse_missing(
        model,
        (
            (protos.full_name(inner), position)
            for position, node in enumerate(graph.node)
            for inner in protos.with_inner([node])
            if not walk.is_supported(inner, opsets)
        ),
    )
    return ModelSource(model)


def _declared(value: onnx.ValueInfoProto) -> Declared:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        raise UnsupportedError(
            f"The input {value.name!r} has {kind or 'no type'}. Export it with tensors as inputs."
        )
    tensor = value.type.tensor_type
    shape = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or None
        for size in tensor.shape.dim
    )
    return Declared(
        value.name, shape if tensor.HasField("shape") else None, dtype_of(tensor.elem_type)
    )


def _listed(node: NodeProto, weights: Mapping[str, Array]) -> ListedOp:
    def operand(name: str) -> str:
        if name in weights and weights[name].size <= 4:
            return np.array2string(weights[name], separator=", ", formatter={"all": str})
        return name.removesuffix("_output_0") or "None"

    arguments = [*map(operand, node.input), *map(_shown, node.attribute)]
    kind = protos.full_name(node)
    results = ", ".join(name.removesuffix("_output_0") or "_" for name in node.output)
    text = f"{results} = {kind}({', '.join(arguments)})"
    is_named = not node.name or node.name in text
    return ListedOp(kind, node.name, text if is_named else f"{text} # {node.name}")


def _shown(attribute: AttributeProto) -> str:
    numbers = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOATS)
    if attribute.ByteSize() > LONGEST_ATTRIBUTE or attribute.ref_attr_name:
        return f"{attribute.name}=..."
    if attribute.type == AttributeProto.FLOAT:
        return f"{attribute.name}={np.float32(attribute.f)!s}"
    if attribute.type == AttributeProto.STRING:
        return f"{attribute.name}={attribute.s.decode(errors='replace')!r}"
    value = helper.get_attribute_value(attribute) if attribute.type in numbers else "..."
    return f"{attribute.name}={value}"


def _reference(contents: reading.Contents, inputs: Mapping[str, Array]) -> list[Array] | None:
    from fusescope.frontends.onnx.reference import reference  # onnx's evaluator is slow to import

    return reference(contents, inputs)
