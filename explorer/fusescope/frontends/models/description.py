"""A model as an importer has read it: its declared inputs, and a listing of its ops."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from fusescope.errors import UnsupportedError, advice
from fusescope.frontends.base import Listing
from fusescope.ir.dtypes import Array, DType
from fusescope.ir.graph import Node

if TYPE_CHECKING:
    from fusescope.frontends.models.lowering import Lowering

MAX_NESTING = 64


@dataclass(frozen=True)
class Declared:
    """An input. A size is a number, the name of a dynamic size, or None; a shape may be None."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"{self.name}: {self.dtype.name}[{', '.join(map(str, sizes))}]"

    @property
    def flag_advice(self) -> str:
        """An `--input` that fits, with 1 for each open size."""
        shape = [None] if self.shape is None else self.shape
        sizes = ",".join(str(size) if isinstance(size, int) else "1" for size in shape)
        return f"Give it as in --input '{self.name}={self.dtype.name}[{sizes}]'."


@dataclass(frozen=True)
class ListedOp:
    """A line of the listing: the op's type, its name or layer path (or ""), and how it reads."""

    kind: str
    name: str
    text: str

    @property
    def module(self) -> str:
        """Exporters name an op after the modules around it, as in `/encoder/layer.2/Add`."""
        return ".".join(filter(None, self.name.split("/")[:-1]))


@dataclass(frozen=True)
class Bounded:
    """An output of which only the first `count` rows hold results. `count` has one element."""

    rows: Node
    count: Node


@dataclass(frozen=True, eq=False)
class Model:
    """`file` is what messages call it. `reference` runs it on arrays by name, if it can."""

    name: str
    framework: str
    file: str
    inputs: Sequence[Declared]
    ops: Sequence[ListedOp]
    lower: Callable[["Lowering"], Sequence[Node | Bounded]]
    reference: Callable[[Mapping[str, Array]], list[Array] | None] | None = None

    @cached_property
    def listing(self) -> Listing:
        return Listing(self.file, 1, "\n".join(" ".join(op.text.split()) for op in self.ops))

    def place(self, position: int) -> str:
        """Names `ops[position]` in a message."""
        op = self.ops[position]
        return f"{op.kind}{f' {op.name!r}' if op.name else ''} (op {position + 1} of {self.file})"


def refuse_missing(model: Model, missing: Iterable[tuple[str, int]]) -> None:
    """One error for all the ops without a lowering, each given with its position in `ops`."""
    found = list(missing)
    if not found:
        return
    first = dict(reversed(found))
    lines = [
        f"  {kind}: {count} use{'s' * (count > 1)}, first at {model.place(first[kind])}"
        for kind, count in Counter(kind for kind, _ in found).items()
    ]
    cure = advice(
        "Take them out of the model, or add them with fs.register_op or fs.register_kernel.",
        "Take them out of the model. Only the Python API can add ops.",
    )
    heading = f"{model.file} uses ops that are not supported:"
    raise UnsupportedError("\n".join([heading, *lines, cure]))
