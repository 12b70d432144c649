"""What a framework records a function's ops into."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, NoReturn

from fusescope.errors import FusescopeError, UnsupportedError
from fusescope.frontends.base import Listing
from fusescope.frontends.tracing import frames
from fusescope.frontends.tracing.aliases import View
from fusescope.frontends.tracing.bytecode import Uses, uses_of
from fusescope.frontends.tracing.runs import Runs
from fusescope.frontends.tracing.surroundings import Root, Surroundings
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import Shape
from fusescope.ir.graph import Graph, Node
from fusescope.ir.sizes import Guards, recording

_running: "ContextVar[Trace | None]" = ContextVar("the trace that is running", default=None)


def running_trace() -> "Trace | None":
    return _running.get()


class Trace(ABC):
    """The state of one trace. Frames below `outermost` belong to the function."""

    variables_per_op = 64
    stand_ins_are_hashable = True
    """Then a cache may hold results that follow from the arguments, under those as its keys."""
    write_in_place: str
    """How the user would write into an argument."""

    def __init__(self, name: str, outermost: FrameType) -> None:
        self.builder = Builder(name)
        self.variables = frames.Variables(self.view_of, self.variables_per_op)
        self.codes: dict[int, CodeType] = {}  # the user's functions that ops came from
        self.runs = Runs()
        self.refusal: FusescopeError | None = None
        self.surroundings = Surroundings((), self.is_model)
        self.outermost: FrameType | None = outermost
        self.size_guards = Guards(is_tracing=True, place=self._place)

    def _place(self) -> str:
        frame, *_ = *frames.user_frames(self.outermost), None
        return frames.place(frame.f_code.co_filename, frame.f_lineno) if frame else ""

    def refuse(self, message: str) -> NoReturn:
        """The refusal is kept, because the framework or the user's code may swallow it."""
        self.refusal = self.refusal or UnsupportedError(message)
        raise self.refusal

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _running.set(self)
        try:
            with recording(self.size_guards), self.intercepting():
                yield
        finally:
            _running.reset(token)
            self.variables.observe([])
        if self.refusal is not None:
            raise self.refusal

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)

    def close(self) -> None:
        self.outermost = None

    def owns(self, view: View) -> bool:
        """False for a stand-in that was kept from another trace."""
        return self.builder.nodes.get(view.node.name) is view.node

    def uses(self, outside: tuple[str, ...] = ()) -> list[Uses]:
        """Of the user's functions, and of any others that ops came from, outside some folders."""
        codes = [code for code in self.codes.values() if not code.co_filename.startswith(outside)]
        return [*self.surroundings.uses, *map(uses_of, codes)]

    def names_mentioned(self) -> set[str]:
        return self.surroundings.names.union(*(each.names for each in self.uses()))

    def listings(self) -> Sequence[Listing]:
        return frames.listings(self.codes.values())

    # What each framework says for itself

    @abstractmethod
    def intercepting(self) -> AbstractContextManager[object]:
        """Inside it, the framework's ops on stand-ins come to this trace."""

    @abstractmethod
    def stand_in(self, name: str, example: Any, shape: Shape) -> Any:
        """A new input of the graph, as an array of the framework's. `shape` may name sizes."""

    @abstractmethod
    def view_of(self, value: object) -> View | None:
        """None unless it is a stand-in."""

    @abstractmethod
    def result(self, leaf: Any) -> tuple[Any, Hashable] | None:
        """The array behind a leaf of the result, and its `Slot.form`; None for a constant."""

    @abstractmethod
    def read(self, array: Any) -> Node:
        """The present value of a stand-in, or of a real array."""

    @abstractmethod
    def begin(self, op: str) -> None:
        """The nodes that follow belong to a new op of the user's, at the line that is running."""

    @abstractmethod
    def takes(self, array: object) -> bool:
        """Whether an op on this array is recorded, and not run."""

    @abstractmethod
    def memory_of(self, array: Any) -> tuple[View, Sequence[int]]:
        """With its strides in elements. That of a real array is read-only."""

    @abstractmethod
    def was_written(self, argument: Any) -> bool: ...

    @abstractmethod
    def explained(self, error: Exception, place: str) -> Exception:
        """The error as a refusal with the user's line, unless it is the user's own."""

    def state_stand_ins(self) -> Sequence[Any]:
        """A new input for each array that the function writes to without being given it."""
        return ()

    def random_keys(self) -> Sequence[str]:
        """The inputs that the random numbers of the latest run follow from."""
        return ()

    def added_inputs(self) -> Sequence[str]:
        """The inputs that the latest run made while it ran."""
        return self.random_keys()

    def added_outputs(self) -> Sequence[Node]:
        """What the graph gives after the results and the written arguments of the latest run."""
        return ()

    def kept(self, graph: Graph) -> Iterable[str]:
        """The nodes to show even if no output needs them."""
        return ()

    def is_model(self, value: object) -> bool:
        return False

    def global_state(self) -> Iterable[Root]:
        """What the framework itself reads while the function runs."""
        return ()

    @staticmethod
    def readable(path: str) -> str:
        """A path through attributes as the user would write it."""
        return path
