"""Gives each stored value a buffer, and lays temporaries over those that are dead."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fusescope.ir.derived import derived_array
from fusescope.ir.dtypes import INT32, Array
from fusescope.ir.graph import Graph
from fusescope.ir.sizes import typical
from fusescope.plan import Buffer, BufferArgument, Launch

WORKSPACE_ALIGNMENT = 256


def allocate(
    graph: Graph, launches: Sequence[Launch], status: str, successors: Mapping[str, str]
) -> tuple[list[Launch], dict[str, Buffer], int]:
    """The launches over their final buffers, the buffers by name, and the size of the workspace
    that holds the temporaries."""
    homes, starts = _updated_in_place(graph, successors)
    launches = [_moved(launch, homes) for launch in launches] if homes else list(launches)
    buffers = {
        name: Buffer(name, graph[name].shape, graph[name].dtype, "input") for name in graph.inputs
    }
    for node in map(graph.__getitem__, graph.outputs):
        links = starts.get(node.name), graph.overwrites.get(node.name)
        buffers[node.name] = Buffer(node.name, node.shape, node.dtype, "output", 0, None, *links)
    used = [launch.accesses for launch in launches]
    last_use = {name: index for index, names in enumerate(used) for name in names}
    workspace = _Workspace()
    for index, names in enumerate(used):
        for name in (name for name in names if name not in buffers):
            if name == status:
                buffers[name] = Buffer(name, (1,), INT32, "status")
            elif (node := graph[name]).op == "constant":
                value = _contiguous(node.attrs["value"])
                buffers[name] = Buffer(name, node.shape, node.dtype, "constant", value=value)
            else:
                offset = workspace.take(typical(node.nbytes))
                buffers[name] = Buffer(name, node.shape, node.dtype, "temporary", offset)
        # Only now, so that no kernel's output overlaps its own input.
        for buffer in (buffers[name] for name in names):
            if buffer.role == "temporary" and last_use[buffer.name] == index:
                workspace.give_back(buffer.offset, typical(buffer.nbytes))
    return launches, buffers, workspace.size


def shared_slots(buffers: Mapping[str, Buffer], launches: Sequence[Launch]) -> list[list[str]]:
    """The temporaries in sets that are never live together. Offsets cannot be fixed when sizes are
    not, so each takes the free slot that is nearest to its own size in the example."""
    used = [[x for x in each.accesses if buffers[x].role == "temporary"] for each in launches]
    last_use = {name: index for index, names in enumerate(used) for name in names}
    slots: list[list[str]] = []
    sizes: list[int] = []
    for index, names in enumerate(used):
        for name in (name for name in names if not any(slot[-1] == name for slot in slots)):
            nbytes = typical(buffers[name].nbytes)
            free = [
                (abs(sizes[k] - nbytes), k) for k, x in enumerate(slots) if last_use[x[-1]] < index
            ]
            if not free:
                free, slots, sizes = [(0, len(slots))], [*slots, []], [*sizes, 0]
            _, k = min(free)
            slots[k].append(name)
            sizes[k] = max(sizes[k], nbytes)
    return slots


def _updated_in_place(
    graph: Graph, successors: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """A value that kernels update lives in the buffer of its last version. This gives
    that buffer for each such value, and the input that a buffer starts as, if any."""
    homes: dict[str, str] = {}
    starts: dict[str, str] = {}
    versions = {new: graph[old] for old, new in successors.items()}
    for node in reversed(graph.nodes):
        update = graph.updated_by_call(node)
        if operand := update[1] if update else versions.get(node.name):
            home = homes.get(node.name, node.name)
            if operand.op == "input":
                starts[home] = operand.name
            else:
                homes[operand.name] = home
    return homes, starts


def _moved(launch: Launch, homes: Mapping[str, str]) -> Launch:
    arguments = tuple(
        replace(x, buffer=homes.get(x.buffer, x.buffer)) if isinstance(x, BufferArgument) else x
        for x in launch.arguments
    )
    if gemm := launch.gemm:
        a, b = (replace(x, buffer=homes.get(x.buffer, x.buffer)) for x in (gemm.a, gemm.b))
        gemm = replace(gemm, a=a, b=b, out=homes.get(gemm.out, gemm.out))
    return replace(launch, arguments=arguments, gemm=gemm)


def _contiguous(value: Array) -> Array:
    if value.flags.c_contiguous:
        return value
    return derived_array([value], "contiguous", lambda: np.array(value, order="C"))


def rounded(nbytes: int) -> int:
    return -(-nbytes // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT


class _Workspace:
    """First fit over a sorted list of free (start, end) ranges."""

    def __init__(self) -> None:
        self.size = 0
        self._free: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        nbytes = rounded(nbytes)
        for k, (start, end) in enumerate(self._free):
            if end - start >= nbytes or end == self.size:
                self._free[k : k + 1] = [(start + nbytes, end)] if end - start > nbytes else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + nbytes)
        return start

    def give_back(self, start: int, nbytes: int) -> None:
        end = start + rounded(nbytes)
        k = bisect.bisect(self._free, (start, end))
        if k < len(self._free) and self._free[k][0] == end:
            end = self._free.pop(k)[1]
        if k and self._free[k - 1][1] == start:
            k -= 1
            start = self._free.pop(k)[0]
        self._free.insert(k, (start, end))
