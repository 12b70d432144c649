"""Reads one line of printed PIR, in any of the spellings from 2023 on.

(%2) = "pd_op.add" [id:7] (%0, %1) {axis:(Int32)0} : (tensor<2xf32>, ...) -> tensor<2xf32>
"""

import re
from dataclasses import dataclass
from typing import Any

from fusescope.frontends.models import MAX_NESTING
from fusescope.frontends.paddle.description import ELEMENT_TYPES, Op, Tensor

HEAD = re.compile(
    r"""\((?P<results>\s*+(?:%\w++[\s,]*+)*+)\)\s*=\s*
        "?(?P<kind>\w+\.[\w.]+|\w+\(\w+_kernel\))"?\s*
        (?:\[id:\d+\]\s*)?""",
    re.VERBOSE,
)
_OPERANDS = re.compile(r"\(([^()]*)\)\s*")
_VALUE = re.compile(r"%\w+|<<NULL VALUE>>")
_PUNCTUATION = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][(){},]')
_TENSOR = re.compile(r"(?:\w+\.)?tensor<((?:-?\d+x)*+)(\w+)>")
_OTHER_TYPE = re.compile(r"<<NULL TYPE>>|vec\[.*\]|\w+\.(?!tensor\b)\w+(?:<.*>)?")
_TYPE_PREFIX = re.compile(r"\((?:\w+\.)?[A-Z]\w*\)\s*")
_INTEGER = re.compile(r"[-+]?\d+")
_REAL = re.compile(r"[-+]?(?:\d++\.?\d*+(?:e[-+]?\d+)?|inf|nan)")


@dataclass(frozen=True)
class Line:
    """`op.regions` holds an empty list, for the lines that follow, if the line opens a region."""

    op: Op
    types: dict[str, Tensor]


def read_line(line: str, head: re.Match[str]) -> Line:
    """`head` is a match of HEAD in the line. Raises a ValueError that says what is wrong."""
    results = _VALUE.findall(head["results"])
    listed = _OPERANDS.match(line, head.end())
    if listed is None:
        raise ValueError("the list of operands is missing")
    operands, rest = _VALUE.findall(listed[1]), line[listed.end() :].rstrip()
    opens_region = rest.endswith("{")

    attributes: dict[str, Any] = {}
    if rest.startswith("{") and rest != "{":
        entries, rest = _bracketed(rest)
        pairs = (entry.partition(":") for entry in entries)
        attributes = {key.strip(): _attribute(text.strip()) for key, colon, text in pairs if colon}

    types: dict[str, Tensor] = {}
    if rest.startswith(":"):
        operand_types, rest = _bracketed(rest[1:].lstrip())
        types |= _types(operands, operand_types)
    if rest.startswith("->"):
        # Shape analysis appends its findings in braces, and some logs a comment.
        result_types = re.split(r"\{|//|\t\(", rest[2:])[0]
        types |= _types(results, _bracketed(f"({result_types})")[0])
    elif not opens_region:
        raise ValueError("the types after -> are missing")

    op = Op(
        head["kind"],
        {k: (name,) if name.startswith("%") else () for k, name in enumerate(operands)},
        {k: (name,) for k, name in enumerate(results)},
        attributes,
        layer=str(attributes.get("struct_name", "")),
        regions=[[]] if opens_region else [],
    )
    return Line(op, types)


def _bracketed(text: str) -> tuple[list[str], str]:
    """The items between the bracket that starts `text` and its partner, and what follows them."""
    items, depth, start = [], 0, 1
    for mark in _PUNCTUATION.finditer(text) if text.startswith(("(", "[", "{")) else ():
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth > MAX_NESTING:
            raise ValueError(f"brackets are nested more than {MAX_NESTING} deep")
        if depth == 0 or (depth == 1 and mark[0] == ","):
            items.append(text[start : mark.start()].strip())
            start = mark.end()
        if depth == 0:
            return ([] if items == [""] else items), text[start:].lstrip()
    raise ValueError("a bracket or a quotation is not closed")


def _types(names: list[str], texts: list[str]) -> dict[str, Tensor]:
    if len(names) != len(texts):
        raise ValueError(f"{len(names)} values have {len(texts)} types")
    types = {}
    for name, text in zip(names, texts, strict=True):
        if tensor := _TENSOR.fullmatch(text):
            shape = tuple(int(size) for size in tensor[1].split("x")[:-1])
            types[name] = Tensor(shape, ELEMENT_TYPES.get(tensor[2], tensor[2]))
        elif not _OTHER_TYPE.fullmatch(text):
            raise ValueError(f"{text[:60]!r} is not a type")
    return types


def _attribute(text: str) -> Any:
    """What is not a list, a string, a number or a truth value stays as it was printed."""
    if prefix := _TYPE_PREFIX.match(text):
        text = text[prefix.end() :]
    if text.startswith("["):
        return [_attribute(item) for item in _bracketed(text)[0]]
    if text.startswith('"'):
        return text[1:-1]
    if _INTEGER.fullmatch(text) and text != "-0":
        return int(text)
    if _REAL.fullmatch(text):
        return float(text)
    return {"true": True, "false": False}.get(text, text)
