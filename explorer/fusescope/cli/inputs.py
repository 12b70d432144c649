"""Reads `--input` values, each an array's dtype and shape or a constant, and `--dynamic` ones."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from fusescope.errors import OptionError, warn
from fusescope.frontends import spec
from fusescope.frontends.base import Axes, Call, Spec

_ARRAY = re.compile(r"(?:(?P<name>.*?)\s*[=:]\s*)?(?P<dtype>[\w.]+)\s*\[(?P<sizes>[^\[\]]*)\]")
_SIZE = re.compile(r"0|[1-9][\d_]*")  # 024 is the end of 1,024
_AXIS = re.compile(r"\s*(-?\d+)\s*=\s*(\w+)\s*")
_QUOTES = "'\"\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
_WORDS = {"true": True, "false": False, "none": None}
_SHORT_DTYPES = {
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{"bf16": "bfloat16", "half": "float16", "double": "float64", "i32": "int32", "i64": "int64"},
}
_AMBIGUOUS_DTYPES = {
    "float": "float32 or float64",
    "int": "int32 or int64",
    "i8": "int8 or int64",
    "u8": "uint8 or uint64",
    "f8": "float64, if you mean 8 bytes",
}
"""NumPy reads each of these in another way than CUDA, PyTorch or MLIR."""


def read_inputs(texts: Sequence[str]) -> Call:
    """Inputs without a name are the first arguments, in order."""
    inputs = [_input(text) for text in texts]
    names = [name for name, _ in inputs if name]
    if twice := [name for name in names if names.count(name) > 1]:
        raise OptionError(f"--input {twice[0]} is given twice.")
    unnamed = tuple(value for name, value in inputs if not name)
    return Call(unnamed, {name: value for name, value in inputs if name})


def read_dynamic(texts: Sequence[str]) -> Axes | bool:
    """The `dynamic` option. A model's input may have a colon in its own name."""
    if "declared" in texts:
        if set(texts) != {"declared"}:
            raise OptionError("--dynamic declared takes the model's own axes, so name no others.")
        return True
    found: dict[str, dict[int, str]] = {}
    for text in texts:
        array, _, axes = text.strip().strip(_QUOTES).rpartition(":")
        for axis in map(_AXIS.fullmatch, axes.split(",")):
            if not array or axis is None:
                raise OptionError(
                    f"Cannot read --dynamic {text!r}. Write the array, then each axis and the "
                    "name of its size, as in x:0=batch,1=length."
                )
            if found.setdefault(array.strip(), {}).setdefault(int(axis[1]), axis[2]) != axis[2]:
                raise OptionError(f"--dynamic gives axis {axis[1]} of {array} two names.")
    return found or False


def warn_if_no_array(call: Call) -> None:
    """For a function, to which `x=[64,128]` is a list of two numbers."""
    values = [*call.args, *call.kwargs.values()]
    if values and not any(isinstance(value, Spec) for value in values):
        warn("Every --input is a constant. Write an array with its dtype, as 'x=float32[64,128]'.")


def _input(text: str) -> tuple[str, Any]:
    bare = text.strip()
    if bare[:1] in _QUOTES:  # which the shell kept, as Windows' does
        bare = bare.strip(_QUOTES)
    try:
        if array := _ARRAY.fullmatch(bare):
            return array["name"] or "", spec(_shape(array["sizes"]), _dtype(array["dtype"]))
        name, _, value = (part.strip() for part in bare.rpartition("="))
        return name, _constant(value) if name else ast.literal_eval(value)
    except OptionError:
        raise
    except (ValueError, SyntaxError, TypeError):
        raise OptionError(
            f"Cannot read --input {text!r}. Write an array as 'x=float32[64,128]', with a whole "
            "number for each size, and a scalar as eps=1e-5."
        ) from None


def _shape(text: str) -> tuple[int, ...]:
    text = text.strip().removesuffix(",")
    sizes = re.split(r"\s*[,x\N{MULTIPLICATION SIGN}]\s*", text) if text else []
    if not all(map(_SIZE.fullmatch, sizes)):
        raise ValueError(text)
    return tuple(map(int, sizes))


def _dtype(text: str) -> str:
    name = re.sub(r"^(np|numpy|torch)\.", "", text).lower()
    if name in _AMBIGUOUS_DTYPES:
        raise OptionError(f"The dtype {text} is ambiguous. Write {_AMBIGUOUS_DTYPES[name]}.")
    return _SHORT_DTYPES.get(name, name)


def _constant(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if text.lower().lstrip("+-") in ("inf", "nan"):
        return float(text)
    if text.isidentifier():  # the shell took the quotes from mode="tanh"
        return text
    value = ast.literal_eval(text)
    if isinstance(value, tuple) and not text.startswith("("):  # 0,5 may be a half
        raise ValueError(text)
    return value
