"""Moves sums down columns into the kernel that already reads the same elements along rows.

A norm's gradient needs both. The threads of a row then take a chunk of rows in turn, and each
keeps the sums of its own columns. This comes last: no later merge knows of such sums.
"""

import math

from fusescope.fusion import rules
from fusescope.fusion.group import Domain, Group, is_free
from fusescope.ir.access import Point
from fusescope.ir.dtypes import is_half
from fusescope.ir.graph import REDUCTIONS, Graph, Node
from fusescope.ir.index import unflatten
from fusescope.ir.layout import reads_across_rows
from fusescope.ir.sizes import at_most, grown, is_dynamic, typical
from fusescope.passes.column_chunks import SHORTEST_ROW, fewest_sums
from fusescope.targets import Target

BLOCK_REGISTERS = 1 << 15
"""The half of a block's registers that can hold its row and its sums."""


def only_sums(group: Group, target: Target) -> bool:
    """Whether it stores sums and nothing else, and enough of them to keep a GPU busy."""
    reductions = {node.name for node in group.nodes if node.op in REDUCTIONS}
    sums = all(group.graph[name].op == "sum" for name in group.stores)
    return (
        sums
        and reductions == set(group.stores)
        and typical(group.domain.rows) >= fewest_sums(target)
    )


def beside_rows(host: Group, sums: Group) -> Group | None:
    """`sums` over the domain of `host`, if that saves reading a whole array again."""
    graph, domain, chunk = host.graph, host.domain, sums.domain.columns
    if is_dynamic(domain.columns, chunk):  # a thread keeps its columns' sums in registers
        return None
    if domain.kind != "reduction" or domain.columns < SHORTEST_ROW or sums.column_sums:
        return None
    if any(graph[graph[x].inputs[0]].size != graph[x].size * chunk for x in host.column_sums):
        return None
    moved = Group(graph, domain, {})
    for node in map(graph.__getitem__, sums.stores):
        terms = graph[node.inputs[0]]
        if not _sums_chunks_of_rows(graph, node, domain):
            return None
        term = Point(unflatten(domain.row * domain.columns + domain.column, terms.shape))
        moved.stores[node.name] = offset = domain.row // chunk * domain.columns + domain.column
        moved.column_sums[node.name] = term
        moved.demands |= {node.name: {Point(unflatten(offset, node.shape)): None}}
        moved.demands |= {terms.name: {term: None}}
        moved.members |= {node.name, *[terms.name] * is_free(terms)}
    for node in reversed(sums.nodes):
        if node.name in moved.demands and node.name not in sums.stores:
            moved.inline(node)
    return moved if _pays(host, moved) and _agree(host, moved) else None


def _sums_chunks_of_rows(graph: Graph, node: Node, domain: Domain) -> bool:
    terms, axes = graph[node.inputs[0]], node.attrs["axes"]
    if is_half(node.dtype) or not axes or axes != tuple(range(axes[0], axes[-1] + 1)):
        return False
    if math.prod(terms.shape[axes[-1] + 1 :]) != domain.columns:
        return False
    # Zeros may fill up the last chunk, and need no rows.
    pad = graph[terms.inputs[0]] if terms.op == "reshape" else terms
    if pad.op == "pad" and not any(pad.attrs["before"]) and terms.size != domain.size:
        rows, fill = graph.operands(pad)
        zeros = fill.is_literal and not fill.attrs["value"].any()
        in_last = at_most(terms.size - rows.size + 1, terms.size // node.size * domain.columns)
        return zeros and in_last and rows.shape[1:] == pad.shape[1:] and rows.size == domain.size
    return terms.size == domain.size


def _agree(host: Group, moved: Group) -> bool:
    """Each value that both need is computed or is loaded, and no thread needs another's."""
    for name in moved.demands.keys() & host.demands.keys():
        if name in moved.members and name not in host.members:
            return False
        from_host = name in host.members and name not in moved.members
        if from_host and not moved.demands[name].keys() <= host.demands[name].keys():
            return False
    return True


def _pays(host: Group, moved: Group) -> bool:
    graph, domain = host.graph, host.domain
    whole = {name for name in moved.loads if grown(graph[name].size) >= grown(domain.size)}
    shared = any(moved.demands[name].keys() & host.demands.get(name, {}).keys() for name in whole)
    held = {
        *(whole - host.members),
        *(name for name in host.loads if grown(graph[name].size) >= grown(domain.size)),
        *moved.stores,
    }
    held.update(host.column_sums)
    along = [n for n in host.nodes if n.op in REDUCTIONS and n.name not in host.column_sums]
    registers = domain.columns * sum(max(1, graph[name].dtype.itemsize // 4) for name in held)
    return (
        shared
        and registers <= BLOCK_REGISTERS
        and not any(reads_across_rows(graph, n) for n in along)
        and host.statements + moved.statements <= rules.MAX_STATEMENTS
        and host.parts + moved.parts <= rules.MAX_PARTS
        and host.buffers + moved.buffers <= rules.MAX_BUFFERS
    )
