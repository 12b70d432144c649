"""What every frontend gives the rest of the compiler."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from fusescope.ir.dtypes import Array, DType, Shape, describe
from fusescope.ir.graph import Graph


@dataclass(frozen=True, repr=False)
class Spec:
    """An array's shape and dtype, without its data."""

    shape: Shape
    dtype: DType

    def __repr__(self) -> str:
        return describe(self.shape, self.dtype)


@dataclass(slots=True)
class Call:
    """The arguments of one call of the user's program. Freezing it would slow every call."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Listing:
    """A stretch of the user's source. `Origin.file` and `Origin.line` point into it."""

    file: str
    first_line: int
    text: str


class Capture(Protocol):
    """A program specialised to the shapes, dtypes and scalars of one call."""

    @property
    def graph(self) -> Graph: ...

    @property
    def listings(self) -> Sequence[Listing]: ...

    @property
    def notes(self) -> Sequence[str]:
        """What the user should know about this capture, such as that its weights are made up."""

    def inputs(self, call: Call) -> list[Any]:
        """A NumPy array, CuPy array or Spec for each of `graph.inputs`, without copying."""

    def results(self, outputs: Sequence[Any], call: Call) -> Any:
        """What the user's program returns, from an array for each of `graph.outputs`.

        Arguments that the program writes to are written back here.
        """

    def reference(self, inputs: Sequence[Array]) -> list[Array] | None:
        """The source framework's own value for each of `graph.outputs`; None if it cannot run.

        `inputs` are left unchanged.
        """

    def run_eagerly(self, inputs: Sequence[Any]) -> object:
        """Runs the user's program as it stands, for timing. It may write to `inputs`."""


class Source(Protocol):
    """The user's function or model, before shapes are known."""

    @property
    def name(self) -> str: ...

    @property
    def framework(self) -> str:
        """The name of the eager row in a benchmark, such as "numpy"."""

    def signature(self, call: Call) -> Hashable:
        """Equal for two calls exactly when one Capture serves both. Runs on every call."""

    def capture(self, call: Call) -> Capture: ...
