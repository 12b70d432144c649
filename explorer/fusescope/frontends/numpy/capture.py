"""A traced NumPy function: how a call's arguments and results map to its graph's."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from fusescope.errors import UnsupportedError
from fusescope.frontends.base import Call, Listing, Spec
from fusescope.frontends.numpy.arguments import children, collect_arrays, is_cupy, map_leaves
from fusescope.ir.dtypes import Array
from fusescope.ir.graph import Graph


class Argument:
    """The place of one of the graph's inputs, among the arguments or in the result."""

    def __init__(self, position: int) -> None:
        self.position = position


class Output:
    """The place of one of the graph's outputs in the result."""

    def __init__(self, position: int, is_scalar: bool) -> None:
        self.position = position
        self.is_scalar = is_scalar


@dataclass(frozen=True, eq=False, repr=False)
class NumpyCapture:
    """The graph's outputs are the new arrays in the result, then `written`, then `unchanged`."""

    graph: Graph
    listings: Sequence[Listing]
    function: Callable[..., Any]
    arguments: tuple[list[Any], dict[str, Any]]  # with an Argument for each array
    result: Any  # with an Argument or an Output for each array
    written: tuple[int, ...]
    unchanged: tuple[int, ...]
    contiguous: tuple[int, ...]  # the inputs whose layout decided whether a reshape copies
    captured: tuple[Array, ...]
    place: str
    notes: Sequence[str] = ()

    def inputs(self, call: Call) -> list[Any]:
        arrays = _arrays(call)
        for position in self.contiguous:
            if type(arrays[position]) is not Spec and not arrays[position].flags.c_contiguous:
                raise self._refusal(
                    position,
                    "is not C-contiguous, and its layout decides whether a write reaches across "
                    "a reshape. Pass np.ascontiguousarray(...) of it, or reshape after the write.",
                )
        for position in self.written:
            if type(arrays[position]) is not Spec:
                self._check_writable(position, arrays)
        return arrays

    def results(self, outputs: Sequence[Any], call: Call) -> Any:
        if self._pick is not None:
            return self._pick(outputs)
        values, arrays = list(outputs), _arrays(call)
        for k, position in enumerate(self.written + self.unchanged, self._returned):
            if type(arrays[position]) is Spec:
                arrays[position] = values[k]
            elif position in self.written:
                _copy_into(arrays[position], values[k])

        def fill(name: str, leaf: Any) -> Any:
            if type(leaf) is Output:
                if leaf.is_scalar and type(values[leaf.position]) is np.ndarray:
                    values[leaf.position] = values[leaf.position][()]
                return values[leaf.position]
            return arrays[leaf.position] if type(leaf) is Argument else leaf

        return map_leaves(fill, self.result)

    def reference(self, inputs: Sequence[Array]) -> list[Array]:
        arrays = [
            array.copy() if position in self.written else array
            for position, array in enumerate(inputs)
        ]
        with np.errstate(all="ignore"):
            found = dict(_paired(self.result, self.run_eagerly(arrays)))
        values = [found[position] for position in range(self._returned)]
        values += [arrays[position] for position in self.written + self.unchanged]
        return [np.asarray(value) for value in values]

    def run_eagerly(self, inputs: Sequence[Any]) -> object:
        def fill(name: str, leaf: Any) -> Any:
            return inputs[leaf.position] if type(leaf) is Argument else leaf

        args, kwargs = map_leaves(fill, self.arguments)
        return self.function(*args, **kwargs)

    @cached_property
    def _pick(self) -> Callable[[Sequence[Any]], Any] | None:
        """A short way to the usual result: one new array, or a tuple of several."""
        several = type(self.result) is tuple and len(self.result) > 1
        leaves = self.result if several else [self.result]
        if self.written or any(type(leaf) is not Output or leaf.is_scalar for leaf in leaves):
            return None
        return itemgetter(*[leaf.position for leaf in leaves])

    @property
    def _returned(self) -> int:
        return len(self.graph.outputs) - len(self.written) - len(self.unchanged)

    def _check_writable(self, position: int, arrays: Sequence[Any]) -> None:
        array = arrays[position]
        if not getattr(array.flags, "writeable", True):
            raise self._refusal(position, "is written to, but is read-only. Pass a copy of it.")
        for k, other in enumerate([*arrays, *self.captured]):
            if k != position and _overlap(array, other):
                what = self.graph.inputs[k] if k < len(arrays) else "an array that it captured"
                raise self._refusal(
                    position, f"is written to, and shares memory with {what}. Pass a copy of one."
                )

    def _refusal(self, position: int, problem: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.place}: The argument {self.graph.inputs[position]} {problem}"
        )


def _arrays(call: Call) -> list[Any]:
    return collect_arrays((*call.args, *call.kwargs.values()), [])


def _overlap(a: Any, b: Any) -> bool:
    if type(b) is Spec or is_cupy(a) != is_cupy(b):
        return False
    return bool(np.may_share_memory(a, b) and np.shares_memory(a, b))


def _copy_into(array: Any, value: Any) -> None:
    if is_cupy(array) and not is_cupy(value):
        value = sys.modules["cupy"].asarray(value)
    elif is_cupy(value) and not is_cupy(array):
        value = value.get()
    array[...] = value


def _paired(template: Any, result: Any) -> list[tuple[int, Any]]:
    """The position of each Output in `template`, with what `result` has in its place."""
    if type(template) is Output:
        return [(template.position, result)]
    items = dict(children(result) or ())
    return [pair for key, item in children(template) or () for pair in _paired(item, items[key])]
