"""Loads a model, parts it from its weights, and inlines its local functions."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, inliner, numpy_helper

from fusescope.errors import LimitError, OptionError, UnsupportedError
from fusescope.frontends.models import MAX_NESTING
from fusescope.frontends.onnx.tensors import array_of
from fusescope.ir.dtypes import Array
from fusescope.ir.graph import MAX_OPS

OLDEST_OPSET = 9
NEWEST_OPSET = 29
_GIT_LFS = b"version https://git-lfs"


@dataclass(frozen=True)
class Contents:
    """`skeleton` is a copy of the model without `weights`, so that they are held only once."""

    skeleton: ModelProto
    weights: Mapping[str, Array]


def load(path: Path) -> ModelProto:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise OptionError(f"It cannot be read: {error.strerror}. Check the path {path}.") from None
    if data.startswith(_GIT_LFS):
        raise UnsupportedError("It is a Git LFS pointer, not the model. Run `git lfs pull`.")
    try:
        return ModelProto.FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise LimitError(
                "Its graphs are nested past protobuf's limit of 100 messages. Flatten them."
            ) from None
        raise UnsupportedError(
            "It is not an ONNX model, or it is cut short. Download or export it again."
        ) from None


def contents_of(model: ModelProto, path: Path | None) -> Contents:
    if not model.graph.output:
        raise UnsupportedError("It holds no graph with outputs. Download or export it again.")
    if model.graph.sparse_initializer:
        raise UnsupportedError("It has sparse weights. Save it with dense ones.")
    _check_opset(opsets_of(model.opset_import))
    _check_size(model)
    weights = {tensor.name: array_of(tensor, path) for tensor in model.graph.initializer}
    skeleton = ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
    )
    for node in model.graph.node:
        if _is_weight(node):
            weights[node.output[0]] = array_of(node.attribute[0].t, path)
        else:
            skeleton.graph.node.append(node)
    skeleton.graph.input.extend(each for each in model.graph.input if each.name not in weights)
    skeleton.graph.output.extend(model.graph.output)
    if skeleton.functions:
        skeleton = _inlined(skeleton, weights)
    for tensor in _inner_tensors(skeleton.graph.node):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(array_of(tensor, path), tensor.name))
    return Contents(skeleton, weights)


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in imports}


def subgraphs(node: NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def with_inner(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """The nodes, and those of their subgraphs at any depth."""
    found = list(nodes)
    for node in found:
        found += [inner for graph in subgraphs(node) for inner in graph.node]
    return found


def _inner_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in with_inner(nodes):
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for graph in subgraphs(node):
            yield from graph.initializer


def _is_weight(node: NodeProto) -> bool:
    holds_tensor = [attribute.type for attribute in node.attribute] == [AttributeProto.TENSOR]
    is_constant = (domain_of(node.domain), node.op_type) == ("", "Constant")
    return is_constant and holds_tensor and len(node.output) == 1


def _check_opset(opsets: Mapping[str, int]) -> None:
    version = opsets.get("", OLDEST_OPSET)
    newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    if not OLDEST_OPSET <= version <= newest:
        raise UnsupportedError(
            f"It uses opset {version}, and opsets {OLDEST_OPSET} to {newest} are supported with "
            f"onnx {onnx.__version__}. Export it for one of those, or use onnx.version_converter."
        )


def _check_size(model: ModelProto) -> None:
    """Measures what inlining would give, so a function that calls itself is caught first."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    measured: dict[tuple[str, str, str], tuple[int, int]] = {}
    too_deep = LimitError(
        f"Its functions and subgraphs are nested more than {MAX_NESTING} deep, or a function "
        "calls itself. Export it with the functions inlined."
    )

    def measure(nodes: Iterable[NodeProto], depth: int) -> tuple[int, int]:
        """The number of ops, and the levels of nesting below these nodes."""
        if depth > MAX_NESTING:
            raise too_deep
        ops = levels = 0
        for node in nodes:
            inner = [measure(graph.node, depth + 1) for graph in subgraphs(node)]
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                if key not in measured:
                    measured[key] = measure(functions[key].node, depth + 1)
                inner.append(measured[key])
            is_free = depth == 0 and node.op_type == "Constant"
            ops += max(not is_free, sum(count for count, _ in inner))
            levels = max([levels, *(below + 1 for _, below in inner)])
        return ops, levels

    ops, levels = measure(model.graph.node, 0)
    if levels > MAX_NESTING:
        raise too_deep
    if ops > MAX_OPS:
        raise LimitError(f"It has {ops:,} ops and the limit is {MAX_OPS:,}. Compile it in parts.")


def _inlined(skeleton: ModelProto, weights: Iterable[str]) -> ModelProto:
    # The weights pose as inputs meanwhile, so that no inlined value takes one's name.
    count = len(skeleton.graph.input)
    skeleton.graph.input.extend(onnx.ValueInfoProto(name=name) for name in weights)
    try:
        inlined = inliner.inline_local_functions(skeleton)
    except (RuntimeError, ValueError, DecodeError, onnx.checker.ValidationError) as error:
        raise UnsupportedError(
            f"Its local functions cannot be inlined: {error}. Export it without them."
        ) from None
    del inlined.graph.input[count:]
    return inlined
