"""Runs a function on stand-ins, makes a graph of what it did, and leaves its objects unharmed.

A function that changes its surroundings is run a second time, on what the first run left. If that
computes something else, the function keeps state, and is refused. If not, the change was a cache,
a log or a lazy start.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from numbers import Number
from typing import Any, NamedTuple

from fusescope.errors import UnsupportedError
from fusescope.frontends.base import Call, Effects
from fusescope.frontends.tracing import trees
from fusescope.frontends.tracing.comparison import compute_the_same
from fusescope.frontends.tracing.guards import Guard
from fusescope.frontends.tracing.randomness import MAKERS, Generators
from fusescope.frontends.tracing.surroundings import Change, Owner, Root, Surroundings
from fusescope.frontends.tracing.trace import Trace
from fusescope.frontends.tracing.trees import Slot
from fusescope.ir.builder import Builder
from fusescope.ir.graph import Graph, Origin
from fusescope.ir.liveness import ancestors, pruned
from fusescope.ir.naming import name_nodes
from fusescope.ir.sizes import is_dynamic

RANDOM = (
    "{} draws random numbers. They were drawn once, while tracing, and every call uses the same "
    "ones. Pass them as an argument."
)
NOT_KEPT = "{} changes `{}`, and a compiled program does not. Return the value if you need it."


@dataclass(frozen=True, eq=False)
class Run:
    """The graph's outputs are the new arrays of the result, then the arguments that are written to.

    A function that only hands its arguments back has those as outputs, as a graph needs one.
    """

    graph: Graph
    inputs: tuple[str, ...]  # of the arguments, the state and the keys; not of meta weights
    arguments: tuple[list[Any], dict[str, Any]]  # with a Slot for each array
    result: Any  # likewise
    effects: Effects

    @property
    def outcome(self) -> Hashable:
        """What it returns and writes, apart from the arrays' values."""
        return trees.outline(self.result), *self.effects.writes


@dataclass(frozen=True, eq=False)
class Recording:
    run: Run
    guards: dict[Owner, Guard]
    warnings: Sequence[str]
    has_caches: bool  # that were emptied again, and that the function's own next run will fill


class _Assignments(NamedTuple):
    """What follows from the values that a run assigned in its surroundings."""

    overwritten: Sequence[Change] = ()  # by every run, so no value there matters to the next
    warnings: Sequence[str] = ()
    has_caches: bool = False


@dataclass(frozen=True, eq=False)
class Recorder:
    """`names` has a name for each positional argument."""

    trace: Trace
    function: Callable[..., Any]
    call: Call
    names: Sequence[str]
    is_array: Callable[[object], bool]

    def record(self) -> Recording:
        trace = self.trace
        before = trace.surroundings = self._surroundings()
        generators = Generators(before)
        try:
            first = self._run()
            self._refuse_cached_state(first, before)
            labels, drew = dict(trace.variables.labels), generators.were_drawn_from()
            assigned = _Assignments()
            if changes := self._own(before):
                assigned = self._settle(first, changes, generators)
            elif before.mentions("seed") if drew else before.mentions(*MAKERS):
                drew = not self._repeats(first)
        except BaseException:
            before.undo(self._own(before))
            generators.rewind()  # the function may be traced again
            raise
        finally:
            for cache, kept in before.caches():
                if self._stand_ins(kept):
                    cache.cache_clear()
        graph = name_nodes(pruned(first.graph, trace.kept(first.graph)), labels)
        places = trace.surroundings.places
        return Recording(
            replace(first, graph=graph),
            {
                owner: Guard([x for x in places if x.owner == owner], assigned.overwritten)
                for owner in Owner
            },
            [*assigned.warnings, *[RANDOM.format(graph.name)] * drew],
            assigned.has_caches,
        )

    def _surroundings(self) -> Surroundings:
        named = [*zip(self.names, self.call.args, strict=True), *self.call.kwargs.items()]
        given = {id(leaf) for leaf in trees.leaves(named) if self.is_array(leaf)}
        roots = [
            Root(path, constant, Owner.ARGUMENT)
            for name, value in named
            for path, constant in trees.constants(value, name)
            if id(constant) not in given
        ]
        roots += [Root("", self.function, Owner.MODEL), *self.trace.global_state()]
        return Surroundings(roots, self.trace.is_model)

    # One run

    def _run(self) -> Run:
        trace, call = self.trace, self.call
        stand_ins: list[Any] = []
        inputs: list[str] = []
        first_for: dict[int, Any] = {}

        def stand_in(name: str, value: Any) -> Any:
            if not self.is_array(value):
                return value
            stand_ins.append(made := trace.stand_in(name, value, call.shape_of(name, value.shape)))
            inputs.append(trace.read(made).name)
            return made if call.are_examples else first_for.setdefault(id(value), made)

        trace.builder.origin = Origin("input")
        named = zip(self.names, call.args, strict=True)
        args = [trees.map_leaves(stand_in, value, name) for name, value in named]
        kwargs = {key: trees.map_leaves(stand_in, value, key) for key, value in call.kwargs.items()}
        stand_ins += (state := trace.state_stand_ins())
        inputs += [trace.read(each).name for each in state]
        slots = {id(each): Slot(position, True) for position, each in enumerate(stand_ins)}
        arguments = trees.map_leaves(lambda _, leaf: slots.get(id(leaf), leaf), (args, kwargs))
        held, views = trees.contents((args, kwargs)), list(map(trace.view_of, stand_ins))

        with trace.running():
            returned = trace.call(self.function, args, kwargs)

        if list(map(id, trees.contents((args, kwargs)))) != list(map(id, held)):
            trace.refuse(
                "The function changes a list, dict or object that it was given, and a compiled "
                f"program would not. Return the new value, or {trace.write_in_place}."
            )
        if list(map(trace.view_of, stand_ins)) != views:
            trace.refuse("The function reshapes an argument in place. Use the op without the _.")
        graph, result, effects = self._finish(stand_ins, slots, returned)
        return Run(graph, (*inputs, *trace.added_inputs()), arguments, result, effects)

    def _finish(
        self, stand_ins: Sequence[Any], slots: dict[int, Slot], returned: Any
    ) -> tuple[Graph, Any, Effects]:
        trace = self.trace
        outputs: list[Any] = []
        placed: list[Slot] = []

        def slot(_: str, leaf: Any) -> Any:
            if (found := trace.result(leaf)) is None:
                return leaf
            array, form = found
            if id(array) not in slots:
                slots[id(array)] = Slot(len(outputs), False, form)
                outputs.append(array)
            placed.append(slots[id(array)])
            return placed[-1]

        trees.leaves(returned, trees.members)  # refuses a result that contains itself
        result = trees.map_leaves(slot, returned, opened=trees.members)
        written = [k for k, argument in enumerate(stand_ins) if trace.was_written(argument)]
        writes = {position: output for output, position in enumerate(written, len(outputs))}
        outputs += [stand_ins[position] for position in written]
        outputs = outputs or [stand_ins[k] for k in sorted({each.position for each in placed})]
        if not outputs:
            trace.refuse(
                "The function returns no array and writes to no argument, so there is nothing to "
                "compile. Return its result."
            )
        returns = [each.position + len(outputs) * each.is_argument for each in placed]
        graph = trace.builder.finish([*map(trace.read, outputs), *trace.added_outputs()])
        has_sizes = is_dynamic(*trees.leaves(result, trees.members))
        return graph, result, Effects(returns, writes, returns_sizes=has_sizes)

    # What the run did to its surroundings

    def _repeats(self, first: Run) -> bool:
        """Whether a second run does the same. It may use the first's stand-ins, as a cache does."""
        builder = Builder(first.graph.name, first.graph.by_name)
        builder.nodes, builder.cuts = dict(first.graph.by_name), set(first.graph.cuts)
        self.trace.builder = builder
        try:
            second = self._run()
        except Exception:
            self.trace.refusal = None
            return False
        inputs = dict(zip_longest(first.inputs, second.inputs, fillvalue=""))
        same = compute_the_same(first.graph, second.graph, inputs)
        return same and first.outcome == second.outcome

    def _refuse_cached_state(self, run: Run, surroundings: Surroundings) -> None:
        for cache, kept in surroundings.caches():
            behind = ancestors(run.graph, self._stand_ins(kept))
            if not self.trace.stand_ins_are_hashable and not behind.isdisjoint(run.inputs):
                raise UnsupportedError(
                    f"The function writes into an array that {cache.__name__} caches, and a "
                    "compiled program would not keep it. Write into its .copy(), or pass it in."
                )
            if not behind.isdisjoint(self.trace.random_keys()):
                raise UnsupportedError(
                    f"{cache.__name__} caches random numbers, and a compiled program would draw "
                    "them at each call. Call it once before compiling."
                )

    def _own(self, surroundings: Surroundings) -> list[Change]:
        """The changes that the function may have made. Another thread has made the rest."""
        named = self.trace.names_mentioned() | {""}
        changes = surroundings.changes()
        return [
            each for each in changes if each.attribute in named or self._stand_ins([each.value])
        ]

    def _settle(self, first: Run, changes: list[Change], generators: Generators) -> "_Assignments":
        trace, before, after = self.trace, self.trace.surroundings, self._surroundings()
        stored = [(change, self._stand_ins([change.value])) for change in changes]
        inputs = set(first.inputs)
        results = [c for c, names in stored if ancestors(first.graph, names) & inputs]
        generators.rewind()
        repeats = self._repeats(first)
        again = self._own(after)
        counters = [change for change in again if isinstance(change.value, Number)]
        steering = [c for c in counters if any(c.key in uses.looked_at for uses in before.uses)]
        if steering or not repeats:
            path = trace.readable((steering or results or again or changes)[0].path)
            raise UnsupportedError(
                f"The function reads and then replaces `{path}`, and a compiled program keeps no "
                "state. Pass its arrays as arguments, and return their new values."
            )
        after.undo(again)
        counters = [change for change in counters if change.place.owner != Owner.VARIABLE]
        if not counters and not any(names for _, names in stored):
            trace.surroundings = after  # real values stay, as one call would have left them
            return _Assignments(again)
        before.undo(self._own(before))
        lost = [trace.readable(change.path) for change in (*results, *counters)]
        warnings = [NOT_KEPT.format(first.graph.name, path) for path in lost[:1]]
        has_caches = sum(bool(names) for _, names in stored) > len(results)
        return _Assignments(again, warnings, has_caches)

    def _stand_ins(self, values: Sequence[Any]) -> list[str]:
        """The nodes of the stand-ins that these values lead to."""
        roots = [Root("", value, Owner.VARIABLE) for value in values]
        found = Surroundings(roots, self.trace.is_model, everywhere=True).found.values()
        views = filter(None, map(self.trace.view_of, found))
        return [view.node.name for view in views if self.trace.owns(view)]
