"""A fused kernel beside the unfused kernels that do its work, and the traffic that it saves."""

from typing import Any

from fusescope.plan import Launch, Plan
from fusescope.views.code import kernel_view
from fusescope.views.wording import kind_of

MOST_SHOWN = 40

_Access = tuple[str, str | None]


def comparison(fused: Launch, unfused: Plan) -> dict[str, Any]:
    """`removed` lists the steps that load or store what the fused kernel does not, or not again."""
    own = set(fused.nodes)
    parts = [launch for launch in unfused.launches if own.intersection(launch.nodes[-1:])]
    remaining = _accesses(fused)
    kernels: list[dict[str, Any]] = []
    counts = {"load": 0, "store": 0}
    for launch in parts:
        accesses = _accesses(launch)
        gone, remaining = accesses - remaining, remaining - accesses
        for kind, _ in gone:
            counts[kind] += 1
        if len(kernels) < MOST_SHOWN:
            removed = [k for k, step in enumerate(launch.steps) if (step.kind, step.node) in gone]
            about = {"name": launch.name, "kind": kind_of(launch), "bytes": launch.bytes}
            kernels.append(kernel_view(launch) | about | {"removed": removed})
    return {
        "kernels": kernels,
        "count": len(parts),
        "bytes": sum(launch.bytes for launch in parts),
        "loads": counts["load"],
        "stores": counts["store"],
    }


def _accesses(launch: Launch) -> set[_Access]:
    """A main loop and a library call have no step for each access, so arguments count too."""
    found: set[_Access] = {("load", a.buffer) for a in launch.arguments if a.access == "read"}
    if launch.gemm is not None:
        found.add(("store", launch.gemm.out))
    return found | {(s.kind, s.node) for s in launch.steps if s.kind in ("load", "store")}
