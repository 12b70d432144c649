"""Compares a program's results with the function that the `reference` option gives."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fusescope.build import Build
from fusescope.errors import OptionError
from fusescope.ir.dtypes import FLOAT64, Array, describe, is_float
from fusescope.verify.comparison import first_wrong, largest_error
from fusescope.verify.noise import epsilon, smallest
from fusescope.verify.oracle import same
from fusescope.verify.report import Row
from fusescope.verify.tiles import largest, mask_of, widened

TIMES_ITS_OWN, ULPS = 16, 16
NO_REFERENCE = (
    "Only faults were looked for, and no result was compared: nothing says what a loaded kernel "
    "should compute. Pass reference=, a function of the same arguments."
)
NO_FLOAT64 = f"The reference does not run in float64, so results must be within {ULPS} ulps of it."


class Expected:
    """What the reference gives for each output: in the output's dtype, and from float64 inputs."""

    def __init__(self, build: Build, inputs: Sequence[Array]) -> None:
        assert build.options.reference is not None
        self.notes: list[str] = []
        self._graph = graph = build.compilation.graph
        reference, capture = build.options.reference, build.capture
        try:
            own, after = capture.results_of(reference, build.call, inputs)
        except OptionError:
            raise
        except Exception as error:
            raise OptionError(
                f"The reference fails on these arguments: {type(error).__name__}: {error}"
            ) from error
        wide_inputs = [*map(widened, inputs)]
        try:
            wide, _ = capture.results_of(reference, build.call, wide_inputs)
        except Exception:
            wide = []
        if [x.shape for x in wide] != [x.shape for x in own]:
            self.notes.append(NO_FLOAT64)
            wide = own
        self.outputs = graph.outputs[: len(build.own_outputs)]
        self._values = dict(zip(self.outputs, zip(own, wide, strict=True), strict=True))
        for value in own:
            if value.dtype.kind not in "iubfV":
                raise OptionError(f"The reference must give real numbers, not {value.dtype}.")
        # Arguments that only one of the two changes.
        self._missed: list[str] = []
        self._spared: dict[str, str] = {}
        for position, (name, *values) in enumerate(zip(graph.inputs, inputs, after, strict=True)):
            is_kept = values[0].shape == values[1].shape and same(*values).all()
            if (output := capture.effects.writes.get(position)) is None and not is_kept:
                self._missed.append(name)
            elif output is not None and is_kept:
                self._spared[graph.outputs[output]] = name

    def pair(self, name: str) -> tuple[Array, Array] | None:
        """None if the shape is another. A total may come with axes of one element or without."""
        node, (own, wide) = self._graph[name], self._values[name]
        if own.squeeze().shape != tuple(size for size in node.shape if size != 1):
            return None
        own, wide = own.reshape(node.shape), wide.reshape(node.shape)
        if not is_float(node.dtype):
            return own, wide
        with np.errstate(over="ignore"):
            return own.astype(node.dtype, copy=False), wide.astype(FLOAT64, copy=False)

    def rows(self, results: Mapping[str, Array]) -> dict[str, Row]:
        rows = {name: self._row(name, results[name]) for name in self.outputs}
        for name in self._missed:
            note = "The reference changes this argument, and the program never writes to it."
            node = self._graph[name]
            rows[name] = Row(name, describe(node.shape, node.dtype), False, note=note)
        return rows

    def _row(self, name: str, result: Array) -> Row:
        kind = describe(result.shape, result.dtype)
        if (pair := self.pair(name)) is None:
            own = self._values[name][0]
            return Row(
                name, kind, False, note=f"The reference gives {describe(own.shape, own.dtype)}."
            )
        own, wide = pair
        reach = reach_of(own, wide)
        with np.errstate(all="ignore"):
            wrong = ~(same(result, own) | same(result, wide))
            if is_float(result.dtype):
                wrong &= ~mask_of(lambda a, b: np.abs(a - b) <= reach, result, wide)
        note, count = "", int(np.count_nonzero(wrong))
        if count:
            note = f"{count:,} of {wrong.size:,} wrong: {first_wrong(wrong, result, wide)}."
            if name in self._spared:
                argument = self._spared[name]
                note += f" The program writes to its argument {argument}; the reference does not."
        elif result.size and (result != result).all():
            note = "Every element is NaN, as in the reference. Other data would check more."
        errors = largest_error(result, wide), largest_error(own, wide)
        return Row(name, kind, not count, count, *errors, largest(wide), note)

    def bounds(self, name: str) -> tuple[Array, Array, Array]:
        """The lowest and highest right value of each element, and a mask of the settled ones."""
        if (pair := self.pair(name)) is None:
            shapes = self._values[name][0].shape, self._graph[name].shape
            raise OptionError(
                f"For {name} the reference gives the shape {shapes[0]}, not {shapes[1]}."
            )
        own, wide = pair
        if not is_float(self._graph[name].dtype):
            return own, own, np.asarray(own == wide)
        reach = reach_of(own, wide)
        low, high = np.asarray(wide - reach), np.asarray(wide + reach)
        return low, high, np.asarray(np.isfinite(own) & np.isfinite(wide))


def reach_of(own: Array, wide: Array) -> float:
    """How far from float64 a result may lie."""
    if own.dtype.kind in "iub":
        return 0
    finite = np.isfinite(own) & np.isfinite(wide)
    scale = largest(wide[finite])
    ulp = max(
        epsilon(own.dtype) * 2.0 ** (math.frexp(scale)[1] - 1) * (scale > 0), smallest(own.dtype)
    )
    return max(TIMES_ITS_OWN * largest_error(own[finite], wide[finite]), ULPS * ulp)
