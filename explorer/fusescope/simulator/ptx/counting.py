"""Runs some blocks of a sliced kernel, and gives what its counters counted."""

import ctypes
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fusescope.errors import KernelError
from fusescope.ir.dtypes import Array
from fusescope.plan import Launch, Plan
from fusescope.runtime.arrays import BYTE
from fusescope.runtime.compilers.ptx import Ptx
from fusescope.runtime.cpu.device import aligned_array
from fusescope.runtime.worker import timeout_seconds
from fusescope.simulator.ptx.kernels import PtxKernel
from fusescope.simulator.ptx.layout import window_of
from fusescope.simulator.ptx.ops import LANES
from fusescope.simulator.ptx.printing import Console
from fusescope.simulator.ptx.running import run_launch
from fusescope.simulator.ptx.slicing import Slice
from fusescope.simulator.report import Conditions, regions_of
from fusescope.targets import KIB

COUNTS = (
    *("executed", "lanes"),  # of a basic block, by warps and by their active threads
    *("requests", "sectors", "ideal_sectors", "lines"),  # of global memory
    *("l2_requests", "l2_sectors", "dram_sectors"),  # what passed L1, and L2
    *("warm_sectors", "warm_dram_sectors"),  # in the blocks from `warm_from` on
    *("wavefronts", "ideal_wavefronts"),  # of shared memory
)
SITE = np.dtype(
    [
        ("counts", "u8", len(COUNTS)),
        ("width", "u4"),  # given: the bytes of the SASS instruction that makes this access
        ("is_aggregated", "u4"),  # given: ptxas makes one atomic of a warp's at one address
        ("addresses", "u8", LANES),  # of the most wasteful request
        *((name, "u4") for name in ("lanes", "size", "count", "ideal")),
    ]
)
HOT = np.dtype([(name, "u8") for name in ("line", "turns", "block", "op", "is_contested")])
HOT_LINES, WORK_KINDS = 1 << 12, 3
"""These are laid out as in native/counters.h."""

OVERRUN = KIB  # a warp's contiguous access goes on past the place where an offset wraps


class Blocks(NamedTuple):
    """Block k is `offset + (first + k) * stride % modulus`."""

    length: int
    modulus: int
    offset: int = 0
    first: int = 0
    stride: int = 1


class Setting(NamedTuple):
    """The part of a GPU that the blocks run on. Caches are in lines of 128 bytes."""

    resident: int  # blocks at once
    l1_lines: int
    l1_blocks: int  # L1 is emptied after so many
    l2_lines: int
    l2_lasting_lines: int  # the room for lines that the last two turns did not use
    warm_from: int = 0
    most_turns: int = 0  # after which a block is given up
    patience: float = 1  # in timeouts, while no block ends. They take turns, so each takes longer


class Counting(ctypes.Structure):
    """Laid out as in native/counters.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("sites", "hot")),
        *((name, ctypes.c_uint64) for name in ("offset", "first", "stride", "modulus", "length")),
        *((name, ctypes.c_uint64) for name in Setting._fields[1:-1]),
        *((name, ctypes.c_double * WORK_KINDS) for name in ("sums", "squares")),
        *((name, ctypes.c_double) for name in ("busiest_warps", "longest_warp", "turns")),
    )


@dataclass(eq=False)
class Tally:
    """What some blocks have counted. Further runs add to it."""

    sites: Array  # one for each op
    hot: Array
    totals: Counting
    blocks: int = 0

    def __getitem__(self, name: str) -> Array:
        return self.sites["counts"][:, COUNTS.index(name)].astype(float)


class Values(NamedTuple):
    """A buffer's contents. If they `repeat`, their size is a power of two."""

    array: Array
    repeat: bool = False


class Place(NamedTuple):
    """A buffer or a variable."""

    start: int  # its generic address
    space: Literal["global", "shared"]
    buffer: str
    variable: str


class CountingKernel(PtxKernel):
    """A buffer whose values the slice does not need has no memory, and the others are copied if
    the kernel writes them. `poll` is called now and then, and may raise to stop a run."""

    def __init__(
        self,
        plan: Plan,
        launch: Launch,
        ptx: Ptx,
        sliced: Slice,
        values: Mapping[str, Values],
        poll: Callable[[], object],
    ) -> None:
        super().__init__(plan, launch, {}, ptx, {}, sliced.assembly)
        self.plan, self.sliced, self._poll = plan, sliced, poll
        nothing = Values(np.zeros(KIB, BYTE), True)
        given = {name: values.get(name, nothing) for name in launch.accesses}
        self._arrays = {x: _placed(given[x], how != "read") for x, how in launch.accesses.items()}
        self._ignored_bits = {
            self._addresses[name]: -each.array.nbytes % 2**64
            for name, each in given.items()
            if each.repeat
        }

    def tally(self) -> Tally:
        sites, hot = np.zeros(len(self.sliced.ops), SITE), np.zeros(HOT_LINES, HOT)
        return Tally(sites, hot, Counting(sites.ctypes.data, hot.ctypes.data))

    def count(self, tally: Tally, blocks: Blocks, setting: Setting) -> Tally:
        regions = regions_of(self._plan, self.launch, lambda name: self._arrays[name].ctypes.data)
        limit = timeout_seconds() * min(setting.patience, blocks.length)
        job = self._job(regions, Conditions(limit), Console(), [])
        for mapping in job.mappings[: job.mapping_count]:
            mapping.ignored_bits = self._ignored_bits.get(mapping.base, 0)
        for name in (*Blocks._fields, *Setting._fields[1:-1]):
            setattr(
                tally.totals, name, getattr(blocks if name in Blocks._fields else setting, name)
            )
        job.counting, job.most_resident = ctypes.addressof(tally.totals), setting.resident
        report = run_launch(job, self.launch.name, 1, self._poll, math.inf)
        if report.fatal.message:
            raise KernelError(self.locate(report.fatal))
        tally.blocks += blocks.length
        return tally

    def place_of(self, address: int) -> Place:
        places = [Place(start, "global", name, "") for name, start in self._addresses.items()]
        for space in ("global", "shared"):
            areas = (area for area in self._assembly.layout.areas if area.space == space)
            places += [Place(window_of(space) + x.address, space, "", x.name) for x in areas]
        return max(place for place in places if place.start <= address)


def _placed(values: Values, is_written: bool) -> Array:
    array = np.asarray(values.array, values.array.dtype.newbyteorder("="), order="C")
    if not (is_written or values.repeat):
        return array
    copy = aligned_array((array.nbytes + OVERRUN,), BYTE)[0]
    copy[: array.nbytes] = array.reshape(-1).view(BYTE)
    copy[array.nbytes :] = np.resize(copy[: min(array.nbytes, OVERRUN)], OVERRUN)
    return copy
