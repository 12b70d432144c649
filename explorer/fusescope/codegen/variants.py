"""Makes each group's launch. With run-time sizes that is up to three variants of one kernel.

The first is for sizes like the example's: as well aligned, with rows that are no longer, and with
offsets that fit an int. The second asks only for the last of those, and the third for nothing.
"""

import math
from collections import Counter
from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from fusescope.codegen.calls import library_call, written_call
from fusescope.codegen.launches import Draft, draft, generated_launch
from fusescope.codegen.vectors import COUNT
from fusescope.codegen.writer import Memory
from fusescope.errors import OptionError
from fusescope.fusion.dataflow import dataflow
from fusescope.fusion.group import Group
from fusescope.fusion.in_place import overwritten
from fusescope.fusion.online import with_online_sums
from fusescope.ir.graph import Graph
from fusescope.ir.index import with_sizes
from fusescope.ir.resizing import in_units, resized, size_of, strongest, substituted
from fusescope.ir.sizes import Guards, SizeGuard, bound_of, bounded, named, recording, symbols_in
from fusescope.ir.sizes.polynomials import Symbol
from fusescope.kernel.expressions import INT_MAX
from fusescope.kernel.statements import CopyAsync, Let, LoadVector, StoreVector
from fusescope.kernel.walk import statements
from fusescope.options import Options
from fusescope.plan.general import Variant
from fusescope.schedule import schedule
from fusescope.schedule.cpu_rows import CPU_WIDTH
from fusescope.schedule.settings import GPU_VECTORS

Units = Mapping[Symbol, int]
"""For some sizes, a number that each is taken to be a multiple of."""
NARROW = "its offsets fit an int"


@dataclass(frozen=True)
class Generator:
    """`late` is as `still_needed` gives it."""

    graph: Graph
    options: Options
    memory: Memory
    late: Container[str]
    _aligned_graphs: dict[Hashable, Graph] = field(default_factory=dict)
    _units: dict[Hashable, Units] = field(default_factory=dict)

    def variants(self, name: str, group: Group) -> list[Variant]:
        options = self.options
        if launch := library_call(name, group, options) or written_call(name, group, options):
            if options.schedule.get(name):
                raise OptionError(
                    f"{name} is a {launch.kind} kernel, which has no schedule to change."
                )
            return [Variant(launch)]
        self.memory.may_have_failed = bool(self.memory.lookups)
        if not self.graph.is_dynamic:
            return [Variant(generated_launch(name, self._draft(name, group), options))]
        return self._for_all_sizes(name, group)

    def _draft(
        self, name: str, group: Group, is_open: bool = False, is_wide: bool = False
    ) -> Draft:
        options, flow = self.options, dataflow(group)
        if is_open:  # the user's settings are for sizes like the example's
            options = replace(options, schedule={})
        chosen = schedule(flow, options, name, is_open)
        if chosen.rereads and (online := with_online_sums(group, options.fast)):
            flow, chosen = online, schedule(online, options, name, is_open)
        in_place = dict(overwritten(flow, self.late))
        return draft(flow, chosen, options, self.memory, in_place, is_wide)

    def _for_all_sizes(self, name: str, group: Group) -> list[Variant]:
        nodes = map(
            self.graph.__getitem__, sorted(group.demands, key=self.graph.position.__getitem__)
        )
        look = *((x.op, x.shape, x.dtype) for x in nodes), str(self.options.schedule.get(name))
        if look not in self._units:  # any units are right, and equal layers want the same
            self._units[look] = self._useful_units(name, group)
        units = self._units[look]
        aligned = self._aligned(group, units)
        multiples = [
            SizeGuard(named(x.name, 0) % (unit * x.unit), "==", 0, "its vectors are aligned")
            for x, unit in units.items()
        ]
        for is_wide in (False, True):
            with recording(Guards()) as guards:
                written = self._draft(name, aligned, is_wide=is_wide)
                launch = generated_launch(name, written, self.options)
                if is_wide or bounded(bound_of(written.reaches or []), INT_MAX, NARROW):
                    break
        found = [Variant(launch, strongest([*multiples, *guards]))]
        if is_wide or any(guard.place != NARROW for guard in found[0].guards):
            written = self._draft(name, group, is_open=True)
            launch = generated_launch(name, written, self.options)
            highest = bound_of(written.reaches or [])
            narrow = [SizeGuard(highest, "<=", INT_MAX, NARROW)] * bool(symbols_in(highest))
            found += [Variant(launch, tuple(narrow))] * bool(found[0].guards)
        if found[-1].guards:
            written = self._draft(name, group, is_open=True, is_wide=True)
            found.append(Variant(generated_launch(name, written, self.options)))
        return found

    def _useful_units(self, name: str, group: Group) -> Units:
        """The least of the example's alignment that gives the kernel all that it has to give."""
        widest = max(GPU_VECTORS) if self.options.target.is_gpu else CPU_WIDTH
        shapes = [self.graph[each].shape for each in (*group.demands, *group.stores)]
        units = {x: unit for x in symbols_in(shapes) if (unit := math.gcd(x.example, widest)) > 1}

        def merit(tried: Units) -> object:
            with recording(Guards()):
                try:
                    return self._merit(self._draft(name, self._aligned(group, tried)))
                except OptionError:  # a setting of the user's needs more alignment
                    return None

        aligned = self._aligned(group, units).graph
        if any(aligned[each].size == 0 for each in group.demands):  # no template reads those
            return {}
        if not units or merit({}) == (best := merit(units)):
            return {}
        for symbol, most in list(units.items()):
            smaller = (1 << k for k in range(most.bit_length() - 1))
            units[symbol] = next((k for k in smaller if merit(units | {symbol: k}) == best), most)
        return {symbol: unit for symbol, unit in units.items() if unit > 1}

    def _merit(self, written: Draft) -> object:
        """What alignment changes. A short last vector costs little, except in a CPU's sums."""
        every, chosen = list(statements(written.body)), written.schedule
        if self.options.target.is_gpu:
            kinds = Counter(
                type(x) for x in every if type(x) in (LoadVector, StoreVector, CopyAsync)
            )
            operands = [x.vector for x in getattr(chosen, "operands", {}).values()]
            return chosen.kind, chosen.vector, getattr(chosen, "peeled", False), kinds, operands
        is_ragged = any(type(each) is Let and each.name == COUNT for each in every)
        return chosen.kind == "row_reduction" and is_ragged

    def _aligned(self, group: Group, units: Units) -> Group:
        units = {symbol: unit for symbol, unit in units.items() if unit > 1}
        if not units:
            return group

        def substitution(symbol: Symbol) -> int:
            return in_units(symbol, units[symbol]) if symbol in units else size_of(symbol)

        if (key := frozenset(units.items())) not in self._aligned_graphs:
            self._aligned_graphs[key] = resized(self.graph, substitution)
        new, old = partial(substituted, substitution=substitution), group.domain
        rows, columns, batches, keys = new((old.rows, old.columns, old.batches, old.keys))
        return replace(
            group,
            graph=self._aligned_graphs[key],
            domain=replace(old, rows=rows, columns=columns, batches=batches, keys=keys),
            stores={name: with_sizes(offset, new) for name, offset in group.stores.items()},
            column_sums={
                name: point._replace(index=tuple(with_sizes(x, new) for x in point.index))
                for name, point in group.column_sums.items()
            },
        )
