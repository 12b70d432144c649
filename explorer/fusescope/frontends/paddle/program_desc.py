"""Reads ProgramDesc, the protobuf format of Paddle 1 and 2."""

import functools
from typing import Any

from fusescope.errors import MissingToolError
from fusescope.frontends.paddle.description import (
    DTYPE_CODES,
    Description,
    FormatError,
    Op,
    Slots,
    Tensor,
    check_op_count,
)

SCHEMA = {
    "Program": {"blocks": (1, "Block*")},
    "Block": {"variables": (3, "Variable*"), "ops": (4, "Op*")},
    "Variable": {"name": (1, "bytes"), "type": (2, "Type"), "persistable": (3, "bool")},
    "Type": {"kind": (1, "int32"), "dense": (3, "Dense")},
    "Dense": {"tensor": (1, "Tensor")},
    "Tensor": {"dtype": (1, "int32"), "shape": (2, "int64*")},
    "Op": {
        "inputs": (1, "Slot*"),
        "outputs": (2, "Slot*"),
        "kind": (3, "bytes"),
        "attributes": (4, "Attribute*"),
    },
    "Slot": {"name": (1, "bytes"), "variables": (2, "bytes*")},
    "Attribute": {
        "name": (1, "bytes"),
        "int": (3, "int32"),
        "float": (4, "float"),
        "string": (5, "bytes"),
        "ints": (6, "int32*"),
        "floats": (7, "float*"),
        "strings": (8, "bytes*"),
        "bool": (10, "bool"),
        "bools": (11, "bool*"),
        "long": (13, "int64"),
        "longs": (15, "int64*"),
        "doubles": (16, "double*"),
        "variable": (17, "bytes"),
        "variables": (18, "bytes*"),
        "double": (19, "double"),
        "scalar": (20, "Scalar"),
        "scalars": (21, "Scalar*"),
    },
    "Scalar": {"bool": (2, "bool"), "long": (3, "int64"), "double": (4, "double")},
}
"""The fields that are read, each with its number and type. A star marks a repeated one."""

DENSE_TENSOR = 7


def read_program_desc(content: bytes, file: str) -> Description:
    program = _program_class()()
    from google.protobuf.message import DecodeError

    try:
        program.ParseFromString(content)
    except DecodeError:
        program.Clear()
    if not program.blocks:
        raise FormatError(
            f"{file} is cut off, damaged, or not a Paddle program: it does not parse as a "
            "ProgramDesc. Copy or export the model again."
        )
    # The other blocks are the bodies of loops and branches, whose ops are refused by name.
    block = program.blocks[0]
    check_op_count(len(block.ops), file)
    ops = [_op(op) for op in block.ops]
    dense = {_text(each.name): each for each in block.variables if each.type.kind == DENSE_TENSOR}
    types = {name: _tensor(each.type.dense.tensor) for name, each in dense.items()}
    inputs = _by_column(ops, "feed", file)
    weights = [name for name, each in dense.items() if each.persistable and name not in inputs]
    return Description(
        ops,
        types,
        inputs={name: name for name in inputs},
        weights={name: name for name in weights},
        outputs=_by_column(ops, "fetch", file),
        is_pir=False,
    )


@functools.cache
def _program_class() -> Any:
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ImportError:
        raise MissingToolError(
            "Reading a .pdmodel or __model__ file needs protobuf. Run: pip install protobuf"
        ) from None
    kinds = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="program_desc.proto", syntax="proto2")
    for name, fields in SCHEMA.items():
        message = schema.message_type.add(name=name)
        for field_name, (number, spelling) in fields.items():
            kind = spelling.rstrip("*")
            label = kinds.LABEL_OPTIONAL if kind == spelling else kinds.LABEL_REPEATED
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Program"))


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _tensor(tensor: Any) -> Tensor:
    return Tensor(tuple(tensor.shape), DTYPE_CODES.get(tensor.dtype, f"number {tensor.dtype}"))


def _slots(slots: Any) -> Slots:
    return {_text(slot.name): tuple(map(_text, slot.variables)) for slot in slots}


def _op(op: Any) -> Op:
    operands, attributes = dict(_slots(op.inputs)), {}
    for attribute in op.attributes:
        name = _text(attribute.name)
        if attribute.variable or attribute.variables:
            operands[name] = tuple(map(_text, attribute.variables or [attribute.variable]))
        elif name != "op_callstack":
            attributes[name] = _contents(attribute)
    layer = str(attributes.get("op_namescope", "")).strip("/")
    return Op(_text(op.kind), operands, _slots(op.outputs), attributes, layer and f"/{layer}/")


def _contents(value: Any) -> Any:
    """A message holds its value in whichever field is set. An empty list sets none."""
    if isinstance(value, bytes):
        return _text(value)
    if isinstance(value, int | float):
        return value
    if hasattr(value, "ListFields"):
        held = [each for field, each in value.ListFields() if field.name != "name"]
        return _contents(held[0]) if held else []
    return [_contents(each) for each in value]


def _by_column(ops: list[Op], kind: str, file: str) -> list[str]:
    """The variables that the feed ops write, or that the fetch ops read."""
    columns = []
    for op in ops:
        if op.kind == kind:
            column, names = op.attributes.get("col"), op.writes if kind == "feed" else op.reads
            if not isinstance(column, int) or len(names) != 1:
                raise FormatError(f"{file} is damaged: a {kind} op lacks its col or its variable.")
            columns.append((column, names[0]))
    return [name for _, name in sorted(columns)]
