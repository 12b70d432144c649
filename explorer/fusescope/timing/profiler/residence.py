"""How a launch's blocks fill a GPU."""

import math
from dataclasses import dataclass

from fusescope.runtime.compilers.inspection import room_for_blocks
from fusescope.targets import KIB, WARP, Target, reserved_shared_bytes
from fusescope.timing.profiler.hardware import multiprocessor_of

SMALLEST_L1 = 16 * KIB


@dataclass(frozen=True)
class Residence:
    target: Target
    blocks: int
    threads: int  # of a block
    registers: int
    shared_bytes: int
    local_bytes: int

    @property
    def room(self) -> dict[str, int]:
        return room_for_blocks(self.target, self.threads, self.registers, self.shared_bytes)

    @property
    def fitting(self) -> int:
        """The blocks that one multiprocessor has room for."""
        return min(self.room.values())

    @property
    def warps(self) -> int:
        return math.ceil(self.threads / WARP)

    @property
    def occupancy(self) -> float:
        return self.fitting * self.warps * WARP / self.target.threads_per_multiprocessor

    @property
    def busy(self) -> int:
        """The multiprocessors that get a block."""
        return min(self.blocks, self.target.multiprocessors)

    @property
    def most_blocks(self) -> int:
        """That any one of them gets."""
        return math.ceil(self.blocks / self.busy)

    @property
    def at_once(self) -> int:
        return min(self.fitting, self.most_blocks)

    @property
    def wave(self) -> int:
        return self.at_once * self.busy

    @property
    def l1_bytes(self) -> int:
        shared = self.fitting * (self.shared_bytes + reserved_shared_bytes(self.target))
        return max(multiprocessor_of(self.target).l1_bytes - shared, SMALLEST_L1)
