"""Each fused kernel beside the unfused kernels that do its work, and the traffic that it saves."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from fusescope.build import Build
from fusescope.frontends.dynamic import SizedCapture
from fusescope.pipeline import Compilation, compile_for_sizes, compile_graph
from fusescope.plan import Launch
from fusescope.views.code import kernel_view
from fusescope.views.wording import kind_of, written_ops

MOST_SHOWN = 40


class _Access(NamedTuple):
    """One load or store in a kernel's text, and the line that makes it."""

    kind: str
    node: str
    line: int


def unfused(build: Build) -> Compilation:
    """The program with `fuse=False`, under a name that tells its kernels from the fused ones."""
    graph = build.capture.graph
    cuts = tuple(name for name in build.options.cuts if name in graph.by_name)
    options = replace(build.options, fuse=False, cuts=cuts, schedule={})
    name = f"{graph.name}_unfused"
    if isinstance(capture := build.capture, SizedCapture):
        return compile_for_sizes(replace(capture.named_graph, name=name), options, capture.sizes)
    return compile_graph(replace(graph, name=name), options)


class Comparison:
    """Deals each unfused kernel to one fused kernel, so that the counts add up to both plans."""

    def __init__(self, fused: Compilation, unfused: Compilation) -> None:
        self._fused, self._graph = fused.plan.launches, unfused.graph
        self._parts: dict[int, list[Launch]] = defaultdict(list)
        self._repeats: dict[int, list[tuple[Launch, int]]] = defaultdict(list)
        homes: dict[str, list[int]] = defaultdict(list)
        for k, launch in enumerate(self._fused):
            for name in launch.nodes:
                homes[name].append(k)
        readers: dict[str, int] = {}
        for launch in reversed(unfused.plan.launches):
            ops = [name for name in launch.nodes if self._graph[name].computes]
            sharers = Counter(k for name in ops or launch.nodes[-1:] for k in homes[name])
            stored = _buffers(launch, written=True)
            ranks = {k: (bool(stored & _buffers(self._fused[k], True)), -k) for k in sharers}
            # Ops that a pass rewrote for fusion go with the first kernel that reads them.
            reader = min((readers[name] for name in stored if name in readers), default=0)
            owner = max(sharers, key=lambda k: (sharers[k], ranks[k]), default=reader)
            readers |= dict.fromkeys(_buffers(launch, written=False), owner)
            self._parts[owner].append(launch)
            for k in sharers.keys() - {owner}:
                self._repeats[k].append((launch, owner))

    def view(self, index: int) -> dict[str, Any]:
        """`loads` and `stores` are removed, and `added` are those that only fusion makes."""
        parts = self._parts[index][::-1]
        left = Counter((kind, node) for kind, node, _ in _accesses(self._fused[index]))
        kernels: list[dict[str, Any]] = []
        counts: Counter[str] = Counter()
        for launch in parts:
            removed = []
            for access in _accesses(launch):
                if left[access.kind, access.node]:
                    left[access.kind, access.node] -= 1
                else:
                    removed.append(access._asdict())
                    counts[access.kind] += 1
            if len(kernels) < MOST_SHOWN:
                kernels.append(kernel_view(launch) | self._about(launch) | {"removed": removed})
        return {
            "kernels": kernels,
            "count": len(parts),
            "bytes": sum(launch.bytes for launch in parts),
            "loads": counts["load"],
            "stores": counts["store"],
            "added": [{"kind": kind, "node": node} for kind, node in left.elements()],
            "repeated": [
                self._about(launch) | {"under": self._fused[owner].name}
                for launch, owner in reversed(self._repeats[index])
            ],
        }

    def _about(self, launch: Launch) -> dict[str, Any]:
        ops = written_ops(self._graph[name] for name in launch.nodes)
        return {"name": launch.name, "ops": ops, "kind": kind_of(launch), "bytes": launch.bytes}


def _buffers(launch: Launch, written: bool) -> set[str]:
    return {each.buffer for each in launch.pointers if (each.access != "read") == written}


def _accesses(launch: Launch) -> list[_Access]:
    """A main loop loads each parameter that it brings in. Of a kernel that no template wrote,
    only the parameters are known."""
    if launch.kind in ("library", "registered", "loaded"):
        return [
            _Access("load" if each.access == "read" else "store", each.buffer, 1)
            for each in launch.pointers
        ]
    text, found = str(launch.source).split("\n"), []
    reads = {each.name: each.buffer for each in launch.pointers if each.access == "read"}
    for step in launch.steps:
        if step.kind in ("load", "store"):
            found.append(_Access(step.kind, str(step.node), step.lines[-1]))
        elif step.kind == "main_loop":
            for name in (name for name in step.arguments if name in reads):
                uses = (k for k in step.lines if re.search(rf"\b{name}[\[,]", text[k - 1]))
                found.append(_Access("load", reads[name], next(uses, step.lines[0])))
    return found
