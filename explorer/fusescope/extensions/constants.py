"""Gives a registered kernel, whose source takes only pointers, its sizes and attributes."""

import math
import re
from collections.abc import Mapping
from typing import Any

from fusescope.errors import OptionError
from fusescope.frontends.written import require_fixed
from fusescope.ir.calls import SizeArgument
from fusescope.ir.dtypes import INT32, INT64
from fusescope.ir.sizes import Size

COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_CONSTANT_STATEMENT = re.compile(r"\b(?:__shared__|constexpr|static_assert)\b[^;{]*")


def with_constants(
    source: str, entry: str, arrays: Mapping[str, Any], attributes: Mapping[str, Any]
) -> tuple[str, list[SizeArgument]]:
    """Those that it mentions precede it. A run-time size becomes a last parameter instead."""
    constants: dict[str, Any] = {}
    for name, array in arrays.items():
        constants[f"{name}_size"] = array.size
        constants[f"{name}_rows"] = math.prod(array.shape[:-1])
        constants[f"{name}_columns"] = math.prod(array.shape[-1:])
        constants |= {f"{name}_shape_{axis}": size for axis, size in enumerate(array.shape)}
    for name, value in attributes.items():
        if type(value) is tuple:
            constants |= {f"{name}_{position}": item for position, item in enumerate(value)}
        constants[name] = value
    words = set(re.findall(r"\w+", source))
    sizes = {name: x for name, x in constants.items() if name in words and type(x) is Size}
    source, parameters = _with_parameters(source, entry, sizes)
    lines = [
        _definition(name, value, any(x.dtype.name == "float64" for x in arrays.values()))
        for name, value in constants.items()
        if name in words and type(value) in (bool, int, float)
    ]
    return "\n".join([*lines, "", source]) if lines else source, parameters


def _with_parameters(
    source: str, entry: str, sizes: Mapping[str, int]
) -> tuple[str, list[SizeArgument]]:
    """Each has the type that the constant would have, which is a guard."""
    if not sizes:
        return source, []
    code = COMMENT.sub(lambda comment: " " * len(comment[0]), source)
    head = re.search(rf"\b{entry}\s*\([^{{;]*(\))\s*\{{", code)
    assert head is not None
    outside = re.sub(r"(?m)^\s*#\s*define\b(?:.*\\\n)*.*", "", code[: head.start()])
    fixed = " ".join([outside, *_CONSTANT_STATEMENT.findall(code)])
    parameters, declared = [], ""
    for name, size in sizes.items():
        if re.search(rf"\b{name}\b", fixed):
            require_fixed(
                f"Outside {entry}, in shared memory's size or in a constexpr, {name}", size
            )
        dtype, spelling = (INT32, "int") if size < 2**31 else (INT64, "long long")
        parameters.append(SizeArgument(name, dtype, size))
        declared += f", const {spelling} {name}"
    return source[: head.start(1)] + declared + source[head.start(1) :], parameters


def _definition(name: str, value: float, double: bool) -> str:
    if type(value) is bool:
        return f"constexpr bool {name} = {str(value).lower()};"
    if type(value) is int:
        return f"constexpr {'int' if abs(value) < 2**31 else 'long long'} {name} = {value};"
    if math.isnan(value):
        raise OptionError(f"The attribute {name} is NaN, which CUDA has no literal for.")
    text = repr(value).replace("inf", "INFINITY")
    return f"constexpr {'double' if double else 'float'} {name} = {text};"
