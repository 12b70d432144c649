"""Groups a graph's nodes into kernels, in one walk from the outputs back to the inputs.

When the walk reaches a node, all its consumers have been placed, so it is known exactly which
elements of it each kernel needs. The node is then computed inside those kernels, or stored once
and loaded by them.
"""

from dataclasses import dataclass
from functools import cache

from fusescope.fusion import column_sums, cost, domains, rules, vector_norms
from fusescope.fusion.anchors import anchors_of, epilogues_of, finishing_matmuls
from fusescope.fusion.dataflow import emits_nothing
from fusescope.fusion.group import Domain, Group, is_free
from fusescope.fusion.order import Precedence, in_launch_order
from fusescope.ir.access import INNER, Point, reduced_length
from fusescope.ir.graph import CALLS, MATMULS, REDUCTIONS, SOURCES, VIEWS, Graph, Node
from fusescope.ir.index import ZERO
from fusescope.ir.layout import reads_across_rows
from fusescope.ir.sizes import grown, typical
from fusescope.options import Options
from fusescope.targets import LAUNCH_BYTES

MAX_SIBLING_BUFFERS = 32
SMALL_KERNEL = LAUNCH_BYTES // 8
"""In positions, each of which moves some eight bytes."""
SIBLINGS_TRIED = 4
"""A group is offered to only the latest few of its siblings, which keeps the walk linear."""


class Unproven(Exception):
    """With run-time sizes, the index algebra cannot show that even a lone op's kernel is right."""


@dataclass(frozen=True)
class Fusion:
    groups: list[Group]  # in launch order
    refusals: dict[tuple[str, Group], str]  # why a group loads a node and does not compute it
    recomputed: dict[str, str]  # why a node is computed more than once


def fuse(graph: Graph, options: Options) -> Fusion:
    walk = _Walk(graph, options)
    for node in reversed(graph.nodes):
        if (node.size or node.op == "result") and not is_free(node):
            walk.visit(node)
    return walk.finish()


class _Walk:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self.outputs = set(graph.outputs)
        self.anchors, self.epilogues = anchors_of(graph), epilogues_of(graph)
        self.finishing = finishing_matmuls(graph, self.anchors)
        # On the CPU a launch is too cheap to be worth any repeated work.
        self.norms = vector_norms.norms_of(graph) if options.target.is_gpu else {}
        self.order = Precedence()
        self.groups: list[Group] = []
        self.readers: dict[str, list[Group]] = {}
        self.refusals: list[tuple[str, Group, str]] = []
        self.recomputed: dict[str, str] = {}
        self.calls: dict[str, Group] = {}

    def visit(self, node: Node) -> None:
        listed = dict.fromkeys(map(self.order.current, self.readers.pop(node.name, ())))
        readers = [group for group in listed if node.name in group.demands]
        if node.op not in VIEWS and node.op != "call":
            for group in readers:
                self._prepare_rows(group, node)
            readers = self._merge_siblings(readers, node)
        if node.op in CALLS:
            self._place_call(node, readers)
        elif node.op not in SOURCES:
            self._place(node, readers)

    def finish(self) -> Fusion:
        groups = [group for group in self.groups if self.order.current(group) is group]
        for group in groups:
            reduces = any(self.graph[name].op in REDUCTIONS for name in group.members)
            if group.domain.kind == "reduction" and not reduces:
                group.become(domains.as_elementwise(group) or group)
        groups = self._merge_small(groups)
        if self.options.fuse and self.options.target.is_gpu:
            groups = self._merge_column_sums(groups)
        refusals = {(name, self.order.current(group)): why for name, group, why in self.refusals}
        refusals = {
            (name, group): why
            for (name, group), why in refusals.items()
            if not (group.column_sums and name in group.members)
        }
        return Fusion(in_launch_order(groups), refusals, self.recomputed)

    def _prepare_rows(self, group: Group, node: Node) -> None:
        """Turns an elementwise group into rows, if it broadcasts a reduction back over its row."""
        anchor = self.anchors.get(node.name)
        if anchor is None or anchor.op not in REDUCTIONS or group.domain.kind != "elementwise":
            return
        if rules.refusal(group, node, self.options):
            return
        rows = domains.as_rows(group, node, reduced_length(self.graph, anchor))
        if rows and not rules.crosses_memory_order(rows, anchor, self.finishing):
            group.become(rows)

    def _merge_siblings(self, readers: list[Group], node: Node) -> list[Group]:
        """Joins groups that need the same elements of `node`, so that they are fetched once."""
        kept: list[Group] = []
        for group in sorted(readers, key=lambda group: group.domain.kind != "reduction"):
            if not any(self._merge(host, group, node) for host in kept[-SIBLINGS_TRIED:]):
                kept.append(group)
        return kept

    def _merge_small(self, groups: list[Group]) -> list[Group]:
        """Joins independent groups of one shape that would each take less time than a launch."""

        @cache
        def directions(group: Group) -> set[bool]:
            return {reads_across_rows(self.graph, n) for n in group.nodes if n.op in REDUCTIONS}

        def joins(host: Group, group: Group) -> bool:
            agree = self.order.independent(host, group) and directions(host) == directions(group)
            return agree and self._merge(host, group, None)

        alike: dict[Domain, list[Group]] = {}
        for group in groups:
            if self.options.fuse and typical(group.domain.size) <= SMALL_KERNEL:
                hosts = alike.setdefault(group.domain, [])
                if not any(joins(host, group) for host in hosts[-SIBLINGS_TRIED:]):
                    hosts.append(group)
        return [group for group in groups if self.order.current(group) is group]

    def _merge_column_sums(self, groups: list[Group]) -> list[Group]:
        order, graph = self.order, self.graph
        for sums in [g for g in groups if column_sums.only_sums(g, self.options.target)]:
            for host in groups:
                sibling = host is not sums and not host.demands.keys().isdisjoint(sums.loads)
                if not sibling or order.precedes(sums, host) or graph.cuts & host.stores.keys():
                    continue
                others = [group for group in groups if group not in (host, sums)]
                waits = any(order.precedes(host, g) and order.precedes(g, sums) for g in others)
                if not waits and (moved := column_sums.beside_rows(host, sums)):
                    host.absorb(moved)
                    host.column_sums |= moved.column_sums
                    order.merge(host, sums)
                    read = self.outputs.union(*(group.loads for group in others))
                    host.stores = {name: at for name, at in host.stores.items() if name in read}
                    groups = [group for group in groups if group is not sums]
                    break
        return groups

    def _merge(self, host: Group, other: Group, shared: Node | None) -> bool:
        both_assign = not shared and host.assigns_beside(other) and other.assigns_beside(host)
        both_sort = host.domain.kind == "sort" and host.domain == other.domain
        if (
            not (host.domain.kind in ("elementwise", "reduction") or both_assign or both_sort)
            or host.is_provisional
            or other.is_provisional
            or not (self.options.fuse or host.call == other.call)
            or host.statements + other.statements > rules.MAX_STATEMENTS
            or host.parts + other.parts > rules.MAX_PARTS
            or not self.order.independent(host, other)
        ):
            return False
        both = [name for name in other.demands if name in host.demands]
        if any((name in host.members) != (name in other.members) for name in both):
            return False
        shared_loads = sum(name not in host.members for name in both)
        if host.buffers + other.buffers - shared_loads > MAX_SIBLING_BUFFERS:
            return False
        moved: Group | None = other
        if shared:
            # The outputs of one epilogue belong together, whichever way each is laid out.
            anchor = self.anchors.get(shared.name)
            moved = domains.beside(host, other, shared, bool(anchor and anchor.op in MATMULS))
        if moved is None:
            return False
        host.absorb(moved)
        self.order.merge(host, other)
        return True

    def _place_call(self, node: Node, readers: list[Group]) -> None:
        """A hand-written kernel and all its results are one group, which takes in nothing."""
        call = node.name if node.op == "call" else node.inputs[0]
        if call not in self.calls:
            self.calls[call] = self._new_group(Group(self.graph, Domain("call", 1), {}))
        group = self.calls[call]
        if node.op == "result":
            group.stores[node.name], group.demands[node.name] = ZERO, {Point(()): None}
            reason = node.record.why_stored.format(node.name)
            self._link(node, group, dict.fromkeys(readers, reason))
        self._inline(group, group, node)

    def _new_group(self, group: Group) -> Group:
        self.groups.append(group)
        self.order.add(group)
        return group

    def _place(self, node: Node, readers: list[Group]) -> None:
        fits: dict[Group, Group] = {}
        refused: dict[Group, str] = {}
        norm = self.norms.get(node.name)
        repeated = norm and vector_norms.why_repeated(node, norm, readers)
        for group in readers:
            fit = (
                rules.refusal(group, node, self.options)
                or self._ends_an_epilogue(group, node)
                or (group if repeated else rules.fitted(group, node))
            )
            if isinstance(fit, str):
                refused[group] = fit
            else:
                fits[group] = fit
        why_stored = None
        if node.name in self.outputs:
            why_stored = f"{node.name} is an output and is stored anyway, so it is read back."
        elif refused:
            why_stored = f"{node.name} is stored for another kernel anyway, so it is read back."
        elif repeated:
            self.recomputed[node.name] = repeated
        elif node.op not in VIEWS and not self._only_widens(node):
            why_stored = self._why_not_repeated(node, fits)
        if why_stored is None or node.op in VIEWS:
            for group, fit in fits.items():
                self._inline(group, fit, node)
            fits = {}
        if why_stored is not None:
            self._store(node, fits, dict.fromkeys(fits, why_stored) | refused)

    def _only_widens(self, node: Node) -> bool:
        """Then its operand is the one to store, if any: it is smaller, and may have other uses."""
        return node.op == "cast" and emits_nothing(self.graph, node)

    def _ends_an_epilogue(self, group: Group, node: Node) -> str | None:
        if node.name not in self.epilogues or group.domain.kind not in (
            "reduction",
            "scan",
            "sort",
        ):
            return None
        return (
            f"A matmul and a {group.domain.kind} map threads to elements differently, so they are "
            f"separate kernels. {node.name} ends the matmul's epilogue, and is stored there."
        )

    def _why_not_repeated(self, node: Node, fits: dict[Group, Group]) -> str | None:
        """Why `node` is stored although each of its readers could compute it, if it is."""
        if all(rules.is_loadable(group, node) for group in fits):
            return None
        if node.name in self.epilogues and not any(f.needs_once(node) for f in fits.values()):
            return (
                f"A matmul's epilogue sees each element once, but what follows reads {node.name} "
                "in parts or more than once. So the epilogue ends here and stores it."
            )
        if grown(sum(fit.evaluations(node) for fit in fits.values())) <= grown(node.size) and (
            len(fits) == 1 or node.record.pointwise
        ):
            return None
        if anchor := self.anchors.get(node.name):
            return (
                f"{node.name} is needed more than once, and the {anchor.op} behind it is too "
                "costly to repeat. So that kernel stores it."
            )
        if all(group.domain.is_attention for group in fits) and cost.is_cheap_mask(
            self.graph, node
        ):
            self.recomputed[node.name] = (
                f"{node.name} is cheaper to compute than to read. So attention does, and can "
                "then skip the tiles that its indices rule out."
            )
            return None
        hosted = self._host(node, fits, list(fits)) is not None
        choice = cost.choose(self.graph, node, list(fits), hosted, self.anchors)
        if choice.recompute:
            self.recomputed[node.name] = choice.reason
        return None if choice.recompute else choice.reason

    def _host(self, node: Node, fits: dict[Group, Group], readers: list[Group]) -> Group | None:
        """A reader that computes all of `node` anyway, and can run before the other readers."""
        anchor = self.anchors.get(node.name)
        for group, fit in list(fits.items())[: -SIBLINGS_TRIED - 1 : -1]:
            # A matmul's epilogue belongs in the matmul's kernel.
            steals = anchor and anchor.op in MATMULS and group.domain.kind != "elementwise"
            if (
                not steals
                and not group.domain.in_place
                and not node.attrs.get("library")
                and group.buffers < rules.MAX_BUFFERS
                and (offset := fit.covering_offset(node)) is not None
                and INNER not in offset.variables
                and not rules.would_uncoalesce_stores(fit, node)
                and not any(self.order.precedes(reader, group) for reader in readers)
            ):
                return group
        return None

    def _store(self, node: Node, fits: dict[Group, Group], reasons: dict[Group, str]) -> None:
        host = self._host(node, fits, list(reasons))
        if host is None:
            host = self._new_group(Group.storing(self.graph, node))
            fit = rules.fitted(host, node)
            if isinstance(fit, str):
                raise Unproven(node.name)
        else:
            fit = fits[host]
            offset = fit.covering_offset(node)
            assert offset is not None
            fit.stores[node.name] = offset
        self._inline(host, fit, node)
        self._link(node, host, reasons)

    def _link(self, node: Node, host: Group, reasons: dict[Group, str]) -> None:
        for reader, reason in reasons.items():
            if reader is not host:
                self.order.link(host, reader)
                self.refusals.append((node.name, reader, reason))

    def _inline(self, group: Group, fit: Group, node: Node) -> None:
        group.become(fit)
        group.inline(node)
        for name in node.inputs:
            self.readers.setdefault(name, []).append(group)
