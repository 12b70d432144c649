"""Fusion's decisions as rows. In a model, an edge that each layer repeats is one row."""

from collections.abc import Hashable
from typing import Any

from fusescope.pipeline import Compilation
from fusescope.views import diagram, repeats


def edge_rows(compilation: Compilation) -> list[dict[str, Any]]:
    """Those between kernels come first, and in a model the costliest. `ends` has the launches of
    the producer and the consumer, for each time that the edge occurs."""
    graph, plan = compilation.graph, compilation.plan
    if not diagram.is_model(compilation):
        decisions = sorted(compilation.decisions, key=lambda each: each.fused)
        return [each._asdict() | {"count": 1} for each in decisions]
    places, firsts = repeats.places(graph, plan), {k: x[0] for x in repeats.alike(plan) for k in x}
    homes: dict[str, list[int]] = {}
    for k, launch in enumerate(plan.launches):
        for name in launch.nodes:
            homes.setdefault(name, []).append(k)
    rows: dict[Hashable, dict[str, Any]] = {}
    for each in compilation.decisions:
        if each.producer not in places or each.consumer not in places:  # never computed
            rows[each] = each._asdict() | {"ends": {}}
            continue
        writers, readers = homes[each.producer], homes[each.consumer]
        reader = next((k for k in readers if (k in writers) == each.fused), readers[0])
        # A kernel loads a value once, however many of its ops use it.
        key = places[each.producer], places[each.consumer] if each.fused else firsts[reader]
        row = rows.setdefault((*key, each.fused), each._asdict() | {"ends": {}})
        row["ends"][each.producer, reader] = writers[0], reader
    found = [
        row | {"ends": list(row["ends"].values()), "count": max(1, len(row["ends"]))}
        for row in rows.values()
    ]
    return sorted(found, key=lambda row: (row["fused"], -row["bytes"] * row["count"]))
