"""What every frontend gives the rest of the compiler."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from fusescope.errors import OptionError, warn
from fusescope.ir.dtypes import Array, DType, Shape, describe
from fusescope.ir.graph import Graph

Kernels = Callable[[Sequence[Any]], Sequence[Any]]
"""Computes a graph's outputs from its inputs."""
Eager = Callable[[Sequence[Any]], object]
"""Runs the user's program on a graph's inputs, and may write to them. It can be pickled."""


@dataclass(frozen=True, repr=False)
class Spec:
    """An array's shape and dtype, without its data."""

    shape: Shape
    dtype: DType

    def __repr__(self) -> str:
        return describe(self.shape, self.dtype)


@dataclass(slots=True)
class Call:
    """The arguments of one call of the user's program. Freezing it would slow every call.

    An example stands for any array of its kind, so one array given twice as an example is two.
    `sizes` has, by the array's name and the axis, the run-time size that stands for its own.
    """

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    are_examples: bool = False
    sizes: Mapping[str, Mapping[int, int]] | None = None

    def shape_of(self, name: str, shape: Sequence[int]) -> Shape:
        named = self.sizes.get(name, {}) if self.sizes else {}
        return tuple(named.get(axis, size) for axis, size in enumerate(shape))


class Shaped(NamedTuple):
    """An array of a call. `name` is its argument's, with its place inside that if it is nested."""

    argument: str
    name: str
    shape: Shape


Axes = Mapping[str, Mapping[int, str]]
"""The names of the sizes that are given at run time, by argument and axis."""


def shape_at(shape: Sequence[int], names: Mapping[int, str], sizes: Mapping[str, int]) -> Shape:
    return tuple(sizes[names[axis]] if axis in names else size for axis, size in enumerate(shape))


@dataclass(frozen=True)
class Listing:
    """A stretch of the user's source. `Origin.file` and `Origin.line` point into it."""

    file: str
    first_line: int
    text: str


@dataclass(frozen=True)
class Effects:
    """What a call returns and changes, as positions among the graph's outputs and inputs."""

    returns: Sequence[int]  # in the outputs followed by the inputs, however the result nests them
    writes: Mapping[int, int] = field(default_factory=dict)  # each input's new value, an output
    counts: Mapping[int, int] = field(
        default_factory=dict
    )  # the output that bounds each one's rows
    state: Mapping[int, str] = field(default_factory=dict)  # inputs that are the model's, by path
    key: int | None = None  # the input that its random numbers follow from
    returns_sizes: bool = False  # among its results are numbers that follow from run-time sizes


class Capture(Protocol):
    """A program specialised to the shapes, dtypes and scalars of one call."""

    @property
    def graph(self) -> Graph: ...

    @property
    def effects(self) -> Effects: ...

    @property
    def listings(self) -> Sequence[Listing]: ...

    @property
    def notes(self) -> Sequence[str]:
        """What the user should know about this capture, such as that its weights are made up."""

    @property
    def signature(self) -> Hashable:
        """That of the call, as it was then."""

    def fits(self, call: Call) -> bool:
        """Whether a call with this signature is alike in all else that the capture relied on."""

    def again(self, call: Call) -> "Capture":
        """The capture of a call that does not fit. It has this very graph if that serves."""

    def inputs(self, call: Call) -> list[Any]:
        """A NumPy array, CuPy array or Spec for each of `graph.inputs`, without copying.

        It refuses arguments that the graph would be wrong for, and a model that has changed.
        """

    def run(self, kernels: Kernels, call: Call) -> Any:
        """What the user's program returns. Arguments that it writes to are written back."""

    def reference(self, inputs: Sequence[Array]) -> list[Array] | None:
        """The source framework's own value for each of `graph.outputs`; None if it cannot run.

        `inputs` are left unchanged.
        """

    def results_of(
        self, function: Callable[..., Any], call: Call, inputs: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """What another function of the same arguments gives for each of `graph.outputs`, and each
        input as it leaves it. It is given copies, whose floats may be wider than the graph's.
        """

    def rivals(self, compiled: bool) -> Mapping[str, Eager]:
        """The framework's own ways to run the program, by the name of their row in a benchmark.

        `compiled` asks for the framework's compiler too, if it has one.
        """


class Source(Protocol):
    """The user's function or model, before shapes are known."""

    @property
    def name(self) -> str: ...

    @property
    def framework(self) -> str:
        """Such as "numpy" or "onnx"."""

    def signature(self, call: Call) -> Hashable:
        """The call's shapes, dtypes and scalars. It runs on every call.

        It has `call.sizes` in the place of the axes that they stand for.
        """

    def shapes(self, call: Call) -> Sequence[Shaped]: ...

    def declared_axes(self) -> Axes | None:
        """Those that the model itself leaves open; None for a program that cannot say."""

    def call_at(self, call: Call, axes: Axes, sizes: Mapping[str, int]) -> Call:
        """The call at other sizes. An array that no longer fits gives way to one with no data."""

    def capture(self, call: Call) -> Capture: ...


class Warnings:
    """Gives each of a source's warnings once, however often the source is captured and called."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def give(self, message: str) -> None:
        if message not in self._given:
            warn(message)
            self._given.add(message)


def is_cupy(value: object) -> bool:
    """Another thread may be halfway through importing CuPy."""
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


def is_array(value: object) -> bool:
    """Other subclasses of ndarray change what operators mean. A memmap does not."""
    return type(value) in (np.ndarray, Spec, np.memmap) or is_cupy(value)


def with_data(inputs: list[Any]) -> list[Any]:
    if Spec in map(type, inputs):
        raise OptionError(
            "fs.spec and meta tensors have no data to run on. Pass real ones, or use check()."
        )
    return inputs
