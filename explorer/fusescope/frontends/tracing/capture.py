"""A traced function: runs a call through its graph, for as long as the graph is right for it.

The guards are quick, and err towards seeing a change. What settles whether a change matters is a
new trace: if that computes the same, the graph stays.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from fusescope.errors import OptionError, UnsupportedError
from fusescope.frontends.base import Call, Eager, Kernels, Spec, is_cupy, with_data
from fusescope.frontends.tracing import trees
from fusescope.frontends.tracing.comparison import compute_the_same
from fusescope.frontends.tracing.recording import Recording
from fusescope.frontends.tracing.source import TracedSource
from fusescope.frontends.tracing.surroundings import Change, Owner
from fusescope.frontends.tracing.trace import Trace
from fusescope.frontends.tracing.trees import Slot
from fusescope.ir.dtypes import Array

CHANGED = (
    "`{}` has changed since {} was compiled. Compile it again, or pass what changes as an argument."
)
READ_ONCE = (
    "`{}` has changed since {} was compiled, and the program goes on with the value that it had "
    "then. Compile it again, or pass what changes as an argument."
)


class TracedCapture(ABC):
    notes: Sequence[str] = ()
    state: Sequence[Any] = ()
    """The arrays that it writes to without being given them. They follow the arguments."""
    heeds_identity = True
    """Whether to trace again when one array is given twice."""

    def __init__(
        self,
        source: TracedSource[Any],
        trace: Trace,
        recording: Recording,
        call: Call,
        signature: Hashable,
    ) -> None:
        self.source, self.signature = source, signature
        graph, self.effects = recording.run.graph, recording.run.effects
        overwrites = {graph.outputs[o]: graph.inputs[k] for k, o in self.effects.writes.items()}
        self.graph = replace(graph, overwrites=overwrites, guards=tuple(trace.size_guards))
        self.listings = trace.listings()
        self._run, self._guards = recording.run, dict(recording.guards)
        self._readable, self._mentioned = trace.readable, trace.names_mentioned() | {""}
        self._has_caches = recording.has_caches
        self._harmless: list[Change] = []
        self._follows_source = True
        arrays = source.arrays(call)
        self._repeated = None if call.are_examples else _repeated(arrays)
        self._circumstances = self.circumstances(arrays)
        result = self._run.result
        self._is_simple = type(result) is Slot and not result.is_argument

    # Whether the graph is right for a call

    def fits(self, call: Call) -> bool:
        arrays = self.source.arrays(call)
        return (
            (_repeated(arrays) == self._repeated or not (self.heeds_identity or self._repeated))
            and self.circumstances(arrays) == self._circumstances
            and self._guards[Owner.ARGUMENT].holds()
        )

    def again(self, call: Call) -> "TracedCapture":
        other = self.source.capture(call)
        if self._computes_as(other):
            other.graph = self.graph
            other.rely_on(self)
        return other

    def _computes_as(self, other: "TracedCapture") -> bool:
        ours, theirs = self.graph, other.graph
        types = [[(g[name].shape, g[name].dtype) for name in g.inputs] for g in (ours, theirs)]
        if types[0] != types[1] or self.effects.writes != other.effects.writes:
            return False
        if not {*map(repr, theirs.guards)} <= {*map(repr, ours.guards)}:
            return False
        inputs = dict(zip(ours.inputs, theirs.inputs, strict=True))
        for position, first in enumerate(other._repeated or ()):
            inputs[ours.inputs[position]] = theirs.inputs[first]
        return self.constants_hold() and compute_the_same(ours, theirs, inputs, self._has_caches)

    def check_surroundings(self, call: Call) -> None:
        for owner, guard in self._guards.items():
            if not guard.holds():
                self._judge(owner, guard.changes(), call)
                return

    def _judge(self, owner: Owner, changes: Sequence[Change], call: Call) -> None:
        if other := self._traced_alike(call):
            self.rely_on(other)
            # An attribute that no code names, such as a step number, will not matter later either.
            self._harmless += [each for each in changes if each.attribute not in self._mentioned]
            for guard in other._guards.values():
                guard.ignore(self._harmless)
            self._guards = {each: other._guards[each] for each in self._guards}
            return
        culprits = [each for each in changes if each.attribute in self._mentioned] or changes
        path = self._readable(culprits[0].path) if culprits else "something that it reads"
        if owner != Owner.VARIABLE or not self.reads_once(changes):
            raise OptionError(CHANGED.format(path, self.source.name))
        self.source.warnings.give(READ_ONCE.format(path, self.source.name))
        self._guards = {each: guard for each, guard in self._guards.items() if each != owner}
        self._follows_source = False

    def _traced_alike(self, call: Call) -> "TracedCapture | None":
        try:
            with self.settings():
                other = self.source.capture(self._as_traced(call))
        except Exception:
            return None
        alike = self._computes_as(other) and self._run.outcome == other._run.outcome
        return other if alike else None

    def _as_traced(self, call: Call) -> Call:
        return replace(call, are_examples=self._repeated is None)

    # A call

    def inputs(self, call: Call) -> list[Any]:
        return self._inputs(self.source.arrays(call), call)

    def _inputs(self, arrays: list[Any], call: Call) -> list[Any]:
        self.check_surroundings(call)
        return self.imported(arrays)

    def run(self, kernels: Kernels, call: Call) -> Any:
        arrays = self.source.arrays(call)
        outputs = kernels(with_data(self._inputs(arrays, call)))
        arrays += self.state
        for position, output in self.effects.writes.items():
            self.write_back(arrays[position], outputs[output])
        if self._is_simple:
            return self.exported(outputs[0], self._run.result.form)
        made: dict[int, Any] = {}

        def fill(slot: Slot) -> Any:
            if slot.is_argument:
                return arrays[slot.position]
            if slot.position not in made:
                made[slot.position] = self.exported(outputs[slot.position], slot.form)
            return made[slot.position]

        return trees.filled(self._run.result, fill, trees.members)

    def refusal(self, position: int, problem: str) -> UnsupportedError:
        name = self.graph.inputs[position]
        return UnsupportedError(f"{self.source.place}: The argument {name} {problem}")

    def overlap_refusal(self, position: int, other: str) -> UnsupportedError:
        problem = f"is written to, and shares memory with {other}. They may not overlap: copy one."
        return self.refusal(position, problem)

    def reference(self, inputs: Sequence[Array]) -> list[Array] | None:
        if not self._follows_source or (ran := self.run_for_reference(inputs)) is None:
            return None
        returned, arguments = ran
        template = trees.leaves(self._run.result, trees.members)
        pairs = zip(template, trees.leaves(returned, trees.members), strict=True)
        slots = [(slot, value) for slot, value in pairs if type(slot) is Slot]
        found = {slot.position: value for slot, value in slots if not slot.is_argument}
        found |= {output: arguments[position] for position, output in self.effects.writes.items()}
        # With neither, the outputs are the arguments that it hands back.
        found = found or {slot.position: value for slot, value in slots}
        return [self.on_host(found[position]) for position in sorted(found)]

    def results_of(
        self, function: Callable[..., Any], call: Call, inputs: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """An argument that the program returns is held to what the function returns for it."""
        returned, arguments = self.run_other(function, inputs)
        after, found = list(arguments), {}
        for slot, value in _paired(self._run.result, returned):
            if slot.is_argument:
                after[slot.position] = value
            else:
                found[slot.position] = value
        found |= {output: after[position] for position, output in self.effects.writes.items()}
        handed_back = sorted({slot.position for slot, _ in _paired(self._run.result, returned)})
        outputs = [found[k] for k in sorted(found)] or [after[k] for k in handed_back]
        return list(map(self.on_host, outputs)), list(map(self.on_host, after))

    # What each framework says for itself

    def circumstances(self, arrays: Sequence[Any]) -> Hashable:
        """What else about a call the trace may have relied on, such as strides or autocast."""
        return None

    def settings(self) -> AbstractContextManager[object]:
        """Brings back the framework's settings as they were for the trace."""
        return nullcontext()

    def constants_hold(self) -> bool:
        """False if a constant shares memory that has changed, as a folded copy of it has not."""
        return True

    def rely_on(self, other: "TracedCapture") -> None:  # noqa: B027
        """From now on, the other capture's constants must not change either."""

    @abstractmethod
    def reads_once(self, changes: Sequence[Change]) -> bool:
        """Whether a call goes on with the old values of these captured variables."""

    @abstractmethod
    def imported(self, arrays: list[Any]) -> list[Any]:
        """The graph's inputs. It refuses arguments that the graph would be wrong for."""

    @abstractmethod
    def exported(self, output: Any, form: Hashable) -> Any: ...

    @abstractmethod
    def write_back(self, argument: Any, output: Any) -> None: ...

    @abstractmethod
    def run_for_reference(self, inputs: Sequence[Array]) -> tuple[Any, Sequence[Any]] | None:
        """The function's own result, and its arguments afterwards. `inputs` stay unchanged."""

    @abstractmethod
    def run_other(
        self, function: Callable[..., Any], inputs: Sequence[Array]
    ) -> tuple[Any, Sequence[Any]]:
        """The same of any function, on copies of the inputs."""

    @abstractmethod
    def on_host(self, value: Any) -> Array: ...

    @abstractmethod
    def rivals(self, compiled: bool) -> Mapping[str, Eager]: ...


def _paired(template: Any, returned: Any) -> list[tuple[Slot, Any]]:
    """Each array of a result with another function's, by its key if the two have the same keys."""

    def by_path(result: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        trees.map_leaves(found.setdefault, result, opened=trees.members)
        return found

    ours, theirs = by_path(template), by_path(returned)
    if Slot not in map(type, ours.values()):
        return []
    if len(ours) != len(theirs) or returned is None:
        count = 0 if returned is None else len(theirs)
        raise OptionError(f"The program returns {len(ours)} values, and the reference {count}.")
    values = [theirs[path] for path in ours] if ours.keys() == theirs.keys() else theirs.values()
    return [pair for pair in zip(ours.values(), values, strict=True) if type(pair[0]) is Slot]


def _repeated(arrays: Sequence[Any]) -> tuple[int, ...] | None:
    """The first position of each array, if any comes twice: the function may ask `q is k`."""
    if len(arrays) < 2 or len({*map(id, arrays)}) == len(arrays):
        return None
    first: dict[int, int] = {}
    return tuple(map(first.setdefault, map(id, arrays), range(len(arrays))))


def overlap(a: Any, b: Any) -> bool:
    """Of two inputs. Bounds come first: CuPy's exact answer sorts every address, and waits."""
    if Spec in (type(a), type(b)) or is_cupy(a) != is_cupy(b):
        return False
    return bool(np.may_share_memory(a, b) and np.shares_memory(a, b))
