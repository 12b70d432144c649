"""Checks what a user passes to `register_op` and `register_kernel`, and makes it a declaration."""

import inspect
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fusescope.errors import OptionError, ShapeError
from fusescope.extensions.constants import COMMENT
from fusescope.extensions.declarations import (
    ATTRIBUTE_TYPES,
    BACKEND,
    Attributes,
    DeclaredKernel,
    DeclaredOp,
    Key,
)
from fusescope.ir.dtypes import DType, accumulator_of, as_dtype
from fusescope.ir.ops import ELEMENTWISE, Elementwise
from fusescope.ir.structural import STRUCTURAL
from fusescope.plan import normalised

Arrays = Sequence[str] | Mapping[str, Any]
"""Names, or each name with its dtype. None, or no dtype, stands for the kernel's own."""

BUILT_IN = frozenset({*ELEMENTWISE, *STRUCTURAL, "convolution"})
CLASSES = ("float", "double", "signed", "unsigned", "bool")
TYPICAL_FLOPS = 16
_TYPE_WORDS = "bool char double false float int long short signed true unsigned"
_VARIABLE = re.compile(r"(?<![\w.])[A-Za-z_]\w*\b(?!\s*(?:<[\w ]+>\s*)?\()")
_ENTRY = re.compile(
    r'\bextern\s*"C"\s*\{?\s*__global__\s+(?:__launch_bounds__\s*\([^)]*\)\s*)?void\s+'
    r"(?:__launch_bounds__\s*\([^)]*\)\s*)?(\w+)\s*\(([^{]*)\)\s*\{"
)


def declare_op(
    name: str, cuda: str | Mapping[str, str], reference: Callable[..., Any], attributes: Attributes
) -> DeclaredOp:
    _check_name(name)
    _check_attributes(name, attributes, (bool, int, float))
    given = cuda if isinstance(cuda, Mapping) else {"float": cuda}
    if not given or given.keys() - CLASSES:
        raise OptionError(
            f"The expressions of {name} are keyed by {', '.join(CLASSES)}, not {list(given)}."
        )
    used = [number for text in given.values() for number in _operands_in(name, text, attributes)]
    if not used:
        raise OptionError(f"The CUDA expression of {name} uses no operand. Write {{0}} for it.")
    arity = max(used) + 1
    _check_takes(f"The reference of {name}", reference, arity, attributes)
    places = {attribute: f"{{{k}}}" for k, attribute in enumerate(attributes, arity)}
    numbers = [f"{{{k}}}" for k in range(arity)]
    spellings = {
        kind: " ".join(text.split()).format(*numbers, **places) for kind, text in given.items()
    }
    numpy = _rounding_once(name, reference, arity, list(attributes))
    row = Elementwise(name, numpy, spellings, arity + len(attributes), TYPICAL_FLOPS)
    return DeclaredOp(name, row, dict(attributes))


def _operands_in(name: str, text: Any, attributes: Attributes) -> list[int]:
    """The expression is pasted among a kernel's statements, so it must keep to itself."""

    def refusal(problem: str) -> OptionError:
        return OptionError(
            f"The CUDA expression of {name}, {text!r}, {problem}. Write one expression over {{0}}, "
            '{1}... and the attributes in braces, such as "{0} / (1.0f + expf(-{0}))".'
        )

    try:
        parts = list(string.Formatter().parse(text))
    except (TypeError, ValueError):
        raise refusal("is not text with matching braces") from None
    fields = [(field, spec or how) for _, field, spec, how in parts if field is not None]
    for field, more in fields:
        if more or not (re.fullmatch(r"[0-9]{1,2}", field) or field in attributes):
            raise refusal(f"has {{{field}}}, which is neither an operand nor an attribute")
    code = " 0 ".join(literal for literal, *_ in parts)
    if found := re.search(r"//|/\*|\+\+|--|[;#{}\"'\\]|(?<![=!<>])=(?!=)|[^\x00-\x7f]", code):
        raise refusal(f"has {found[0]!r} in it")
    if words := [word for word in _VARIABLE.findall(code) if word not in _TYPE_WORDS.split()]:
        raise refusal(f"uses {words[0]}, which is not defined there")
    depth = 0
    for letter in code:
        depth += (letter == "(") - (letter == ")")
        if letter == "," and not depth:
            raise refusal("has a comma outside parentheses")
        if depth < 0:
            break
    if depth:
        raise refusal("has parentheses that do not match")
    return [int(field) for field, _ in fields if field not in attributes]


def _rounding_once(
    name: str, reference: Callable[..., Any], arity: int, attributes: Sequence[str]
) -> Callable[..., Any]:
    """Like the kernel, it computes halves in float32 and rounds only the result."""

    def numpy(*operands: Any) -> Any:
        dtype = operands[0].dtype
        wide = [x.astype(accumulator_of(dtype)) for x in operands]  # copies, which it may change
        values = [x if x.ndim else x.item() for x in wide[arity:]]
        result = reference(*wide[:arity], **dict(zip(attributes, values, strict=True)))
        result = result if hasattr(result, "astype") else np.asarray(result)
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        if result.shape != shape:
            raise ShapeError(
                f"The reference of {name} returns the shape {result.shape} for operands that "
                f"broadcast to {shape}. Use register_kernel for an op that is not elementwise."
            )
        return result.astype(dtype, copy=False)

    return numpy


def declare_kernel(
    name: str,
    key: Key,
    source: str,
    inputs: Arrays,
    outputs: Arrays,
    attributes: Attributes,
    **rules: Callable[..., Any],
) -> DeclaredKernel:
    _check_name(name)
    _check_attributes(name, attributes, tuple(ATTRIBUTE_TYPES))
    if key.backend != BACKEND:
        raise OptionError(
            f"There is no backend {key.backend!r}. Use {BACKEND!r}: without a GPU, and on the CPU "
            "target, such a kernel runs under the emulator."
        )
    takes, gives = _arrays(name, inputs, key.dtype), _arrays(name, outputs, key.dtype)
    names = [*takes, *gives, *attributes]
    if len(set(names)) < len(inputs) + len(outputs) + len(attributes):
        raise OptionError(f"The inputs, outputs and attributes of {name} need different names.")
    if key.dtype not in takes.values():
        raise OptionError(f"No input of {name} is {key.dtype.name}. Pass dtype= of one that is.")
    for rule, function in rules.items():
        _check_takes(f"The `{rule}` of {name}", function, len(takes), attributes)
    text = normalised(source) if isinstance(source, str) else ""
    entry = _entry_of(name, text, [*takes, *gives])
    return DeclaredKernel(name, key, entry, text, takes, gives, dict(attributes), **rules)


def _entry_of(name: str, source: str, arrays: Sequence[str]) -> str:
    code = COMMENT.sub(" ", source)
    found = _ENTRY.search(code)
    if not found or code.count("__global__") != 1:
        raise OptionError(
            f'The source of {name} must be text that defines one `extern "C" __global__ void` '
            "function."
        )
    if found[2].count(",") + 1 != len(arrays):
        raise OptionError(
            f"{found[1]} must take exactly these pointers: {', '.join(arrays)}. Sizes and "
            f"attributes are constants: write {arrays[0]}_size or the attribute's name in its body."
        )
    return found[1]


def _arrays(name: str, declared: Arrays, dtype: DType) -> dict[str, DType]:
    listed = isinstance(declared, Mapping | list | tuple)
    if not listed or not declared or not all(map(_is_identifier, declared)):
        raise OptionError(
            f'The inputs and outputs of {name} are each a list of names, such as ["x"], or a dict '
            f"of their dtypes, not {declared!r}."
        )
    given = declared if isinstance(declared, Mapping) else dict.fromkeys(declared)
    return {array: dtype if own is None else as_dtype(own) for array, own in given.items()}


def _is_identifier(name: Any) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier()


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w.:]*", name, re.ASCII):
        raise OptionError(
            f"An op's name has ASCII letters, digits and underscores, with . or :: after a prefix, "
            f"not {name!r}."
        )
    if name in BUILT_IN:
        raise OptionError(f"{name} is built in and cannot be replaced. Choose another name.")


def _check_attributes(name: str, attributes: Any, types: Sequence[type]) -> None:
    if not isinstance(attributes, Mapping) or not all(
        _is_identifier(attribute) and (value if isinstance(value, type) else type(value)) in types
        for attribute, value in attributes.items()
    ):
        raise OptionError(
            f"The attributes of {name} map each name to a default or a type, among "
            f"{', '.join(kind.__name__ for kind in types)}; not {attributes!r}."
        )


def _check_takes(what: str, function: Any, count: int, attributes: Attributes) -> None:
    wanted = f"{count} array{'s' * (count != 1)}" + "".join(f", {each}=" for each in attributes)
    try:
        if isinstance(function, np.ufunc) and (function.nin != count or attributes):
            raise TypeError(f"it takes {function.nin}")
        inspect.signature(function).bind(*range(count), **attributes)
    except ValueError:
        return  # a built-in function that does not say what it takes
    except TypeError as error:
        raise OptionError(f"{what} must be a function of {wanted}, but {error}.") from None
