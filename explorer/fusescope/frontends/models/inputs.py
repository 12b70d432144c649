"""Matches a call's arrays, and the sizes that are given at run time, with a model's inputs."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from fusescope.errors import OptionError, ShapeError, advice
from fusescope.frontends.base import Axes, Call, Spec, is_array, is_cupy
from fusescope.frontends.models.description import Declared, Model
from fusescope.ir.dtypes import Array, DType, describe, is_float
from fusescope.ir.naming import Names

MISFITS = (ValueError, TypeError, LookupError, ArithmeticError)

_NO_NAME = re.compile(r"\W*(None|-\d+)?")
"""Converters write these for any open size, so two that are spelt alike need not be equal."""
_SIGNS = str.maketrans({"+": " plus ", "*": " times "})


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
    except MISFITS:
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


def copied(example: Any) -> Array:
    if isinstance(example, Spec):
        return np.zeros(example.shape, example.dtype)
    return np.array(example.get() if is_cupy(example) else example)


def contents(example: Any) -> Hashable:
    if isinstance(example, Spec) and 0 not in example.shape:
        return "unknown"
    return copied(example).astype(example.dtype.newbyteorder("=")).tobytes()


def declared_axes(model: Model) -> Axes:
    """Each of the model's names gives one identifier, and each unnamed axis has its own.

    A name such as "past + 1" is only a name: a guard ties it to others if the ops need that.
    """
    sizes = {
        (each.name, axis): (each.name, axis) if _NO_NAME.fullmatch(size or "") else size
        for each in model.inputs
        for axis, size in enumerate(each.shape or ())
        if not isinstance(size, int)
    }
    names = {size: size for size in sizes.values() if isinstance(size, str) and _is_word(size)}
    fresh, axes = Names(names).fresh, dict[str, dict[int, str]]()
    given: dict[object, str] = {**names}  # type: ignore[dict-item]
    for (array, axis), size in sizes.items():
        if size not in given:
            given[size] = fresh(_word(size if isinstance(size, str) else f"{array}_{axis}"))
        axes.setdefault(array, {})[axis] = given[size]
    return axes


def _is_word(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def _word(name: str) -> str:
    word = "_".join(re.findall("[A-Za-z0-9]+", name.translate(_SIGNS)))
    return word if word.isidentifier() else f"size_{word}".rstrip("_")


def refuse_fixed_axes(model: Model, call: Call) -> None:
    for each in model.inputs:
        for axis in (call.sizes or {}).get(each.name, ()):
            if each.shape is not None and isinstance(size := each.shape[axis], int):
                raise OptionError(
                    f"dynamic names axis {axis} of {each.name}, but {model.file} fixes it at "
                    f"{size:,}: it takes {each}. Leave it out, or export the model with that "
                    "axis open."
                )
