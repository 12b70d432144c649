"""Captures a program with named sizes, and finds their values in each call."""

import difflib
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from fusescope.errors import OptionError, ShapeError, SizeNeededError
from fusescope.frontends.base import (
    Axes,
    Call,
    Capture,
    Eager,
    Effects,
    Kernels,
    Listing,
    Source,
    Spec,
)
from fusescope.frontends.gradients import Differentiable, Gradient, Split
from fusescope.frontends.tracing import trees
from fusescope.ir.dtypes import Array
from fusescope.ir.graph import Graph
from fusescope.ir.resizing import at_sizes, known_of, refined
from fusescope.ir.sizes import SizeGuard, evaluated, is_dynamic, named, symbols_in

STAND_IN = 2
"""Frameworks take short cuts for 0 and 1 that would become guards, so a trace tries this first."""


def axes_of(source: Source, call: Call, wanted: Axes | bool) -> Axes:
    """The `dynamic` option by the arrays' own names, with no negative axis."""
    asked = wanted if isinstance(wanted, Mapping) else source.declared_axes()
    if asked is None:
        raise OptionError(
            f"dynamic=True takes the sizes that a model file or an ExportedProgram declares, and "
            f"{source.name} declares none. Name them, as in dynamic={{'x': {{0: 'batch'}}}}."
        )
    arrays, found = source.shapes(call), dict[str, dict[int, str]]()
    for key, names in asked.items():
        chosen = [x for x in arrays if x.argument == key] or [x for x in arrays if x.name == key]
        if not chosen:
            known = list(dict.fromkeys(x.argument for x in arrays))
            nearest = difflib.get_close_matches(key, known, n=10, cutoff=0)
            raise OptionError(
                f"dynamic names {key!r}, but {source.name} is given no such array. Its arrays "
                f"are: {', '.join(nearest) or 'none'}."
            )
        for array, axis in ((array, axis) for array in chosen for axis in names):
            if not -(rank := len(array.shape)) <= axis < rank:
                raise OptionError(f"dynamic names axis {axis} of {array.name}, which has {rank}.")
            own = found.setdefault(array.name, {})
            if own.setdefault(axis % rank, names[axis]) != names[axis]:
                raise OptionError(f"dynamic gives axis {axis} of {array.name} two names.")
    return found


def sizes_in(source: Source, call: Call, axes: Axes) -> dict[str, int] | None:
    """None if the call lacks one of the axes."""
    shapes = {each.name: each.shape for each in source.shapes(call)}
    sizes: dict[str, int] = {}
    places: dict[str, str] = {}
    for array, names in axes.items():
        for axis, name in names.items():
            if axis >= len(shapes.get(array, ())):
                return None
            size, place = shapes[array][axis], f"axis {axis} of {array}"
            if sizes.setdefault(name, size) != size:
                raise ShapeError(
                    f"The size {name} is {sizes[name]:,} on {places[name]}, but {size:,} on "
                    f"{place}. Pass arrays that agree, or give those axes two names in dynamic=."
                )
            places.setdefault(name, place)
    return sizes


def capture_with_sizes(source: Source, call: Call, wanted: Axes | bool) -> Capture:
    if not wanted or not (axes := axes_of(source, call, wanted)):
        return source.capture(call)
    sizes = sizes_in(source, call, axes) or {}
    tried = {name: max(size, STAND_IN) for name, size in sizes.items()}
    fixed: dict[str, str] = {}  # the sizes that are traced as numbers, each with the cause
    while True:
        fixed |= {name: "the example" for name in tried if not tried[name] and name not in fixed}
        try:
            inner, symbols = _captured(source, call, axes, tried, fixed)
        except Exception as error:  # the real sizes will tell whether the fault is the program's
            if tried == sizes or isinstance(error, SizeNeededError):
                raise
            tried = sizes
            continue
        pins = (SizeGuard(named(x, tried[x]), "==", tried[x], why) for x, why in fixed.items())
        guards = (*pins, *inner.graph.guards)
        failed = [(guard.left, guard.right) for guard in guards if not guard.holds(sizes)]
        if failed and tried != sizes:  # only the sizes that those guards name lose their stand-ins
            real = {**tried, **{symbol.name: sizes[symbol.name] for symbol in symbols_in(failed)}}
            tried = sizes if real == tried else real
        elif found := _fixed_by(inner.graph.guards, tried):
            fixed |= found  # and the frontend's rules can then take their short cuts
        else:
            break
    least = {name: max(size, 1) for name, size in sizes.items()}
    graph = refined(replace(inner.graph, guards=guards), least if passes(guards, least) else tried)
    return SizedCapture(source, wanted, axes, symbols, inner, graph, sizes, source.signature(call))


def _fixed_by(guards: Sequence[SizeGuard], examples: Mapping[str, int]) -> dict[str, str]:
    """The sizes that can have only one value, each with the first line that compares it."""
    known = known_of(guards, symbols_in([(x.left, x.right) for x in guards]), examples)
    return {
        symbol.name: next(x.place for x in guards if symbol in symbols_in((x.left, x.right)))
        for symbol, size in known.items()
        if not is_dynamic(size)
    }


def passes(guards: Sequence[SizeGuard], sizes: Mapping[str, int]) -> bool:
    return all(guard.holds(sizes) for guard in guards)


Symbols = Mapping[str, Mapping[int, int]]


def _captured(
    source: Source, call: Call, axes: Axes, examples: Mapping[str, int], fixed: Container[str]
) -> tuple[Capture, Symbols]:
    sizes = {name: size if name in fixed else named(name, size) for name, size in examples.items()}
    symbols = {array: {k: sizes[name] for k, name in own.items()} for array, own in axes.items()}
    return source.capture(replace(call, sizes=symbols)), symbols


@dataclass(frozen=True, eq=False)
class SizedCapture:
    """A capture with named sizes, seen at one call's. Its `graph` holds only numbers."""

    source: Source
    wanted: Axes | bool
    axes: Axes
    symbols: Symbols  # as `inner` was traced with them
    inner: Capture
    named_graph: Graph
    sizes: Mapping[str, int]
    signature: Hashable

    @cached_property
    def graph(self) -> Graph:
        return at_sizes(self.named_graph, self.sizes)

    @property
    def effects(self) -> Effects:
        return self.inner.effects

    @property
    def listings(self) -> Sequence[Listing]:
        return self.inner.listings

    @property
    def notes(self) -> Sequence[str]:
        return self.inner.notes

    def _open(self, call: Call) -> Call:
        return Call(call.args, call.kwargs, call.are_examples, self.symbols)

    def resized(self, call: Call) -> "SizedCapture | None":
        """For a call that differs only in the named sizes. The caller tests the guards."""
        if self.source.signature(self._open(call)) != self.inner.signature or not self.fits(call):
            return None
        sizes = sizes_in(self.source, call, self.axes) or {}
        return replace(self, sizes=sizes, signature=self.source.signature(call))

    def fits(self, call: Call) -> bool:
        return self.inner.fits(self._open(call))

    def again(self, call: Call) -> Capture:
        if self.source.signature(call) == self.signature:
            inner = self.inner.again(self._open(call))
            if inner.graph is self.inner.graph:
                other = replace(self, inner=inner)
                vars(other)["graph"] = self.graph
                return other
        return capture_with_sizes(self.source, call, self.wanted)

    def inputs(self, call: Call) -> list[Any]:
        return self.inner.inputs(self._open(call))

    def run(self, kernels: Kernels, call: Call) -> Any:
        return self._with_numbers(self.inner.run(kernels, self._open(call)))

    def _with_numbers(self, result: Any) -> Any:
        if not self.effects.returns_sizes:
            return result
        return trees.map_leaves(lambda _, x: evaluated(x, self.sizes), result, "", trees.members)

    def reference(self, inputs: Sequence[Array]) -> list[Array] | None:
        return self.inner.reference(inputs)

    def results_of(
        self, function: Callable[..., Any], call: Call, inputs: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        return self.inner.results_of(function, call, inputs)

    def rivals(self, compiled: bool) -> Mapping[str, Eager]:
        return self.inner.rivals(compiled)

    # Under backward=True

    @cached_property
    def split(self) -> Split | None:
        split = cast(Differentiable, self.inner).split
        return split and split.at(self.sizes)

    def run_recorded(self, kernels: Kernels, call: Call, backward: Callable[..., Any]) -> Any:
        inner = cast(Differentiable, self.inner)
        return self._with_numbers(inner.run_recorded(kernels, self._open(call), backward))

    def gradient(self, call: Call) -> tuple[Source, Call]:
        source, named = cast(Differentiable, self.inner).gradient(self._open(call))
        specs = (Spec(evaluated(x.shape, self.sizes), x.dtype) for x in named.args)
        return source, replace(named, args=tuple(specs))

    def whole(self, call: Call) -> Capture | None:
        inner = cast(Gradient, self.inner).whole(call)
        return inner and replace(self, inner=inner, named_graph=inner.graph)
