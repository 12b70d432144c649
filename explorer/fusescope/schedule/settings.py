"""What every schedule has, and the user's overrides of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from fusescope.errors import LimitError, OptionError
from fusescope.ir.sizes import bounded, is_dynamic, typical
from fusescope.targets import MAX_GRID, MAX_THREADS, WARP, Target

GPU_VECTORS = (1, 2, 4, 8, 16)
MAX_CPU_WIDTH = 1 << 16
CPU_STACK_BYTES = 256 * 1024
"""What a CPU kernel may keep in arrays. It fits the smallest thread stack and the L2 cache."""


@dataclass(frozen=True)
class Schedule:
    """On the CPU a block is one thread, and `vector` is the length of its innermost loop."""

    kind: str
    threads: int
    vector: int
    blocks: int
    shared_bytes: int = field(default=0, kw_only=True)  # dynamic shared memory
    rereads: bool = field(default=False, kw_only=True)  # each sweep reads the row from memory

    @property
    def settings(self) -> dict[str, Any]:
        """What a user may override. Passing these back gives the same kernel."""
        return {"threads": self.threads, "vector": self.vector}


@dataclass(frozen=True)
class Request:
    kernel: str
    target: Target
    overrides: Mapping[str, Any]
    any_length: bool = False  # it may set no bound on a row whose length is given at run time

    def bounds(self, length: int, most: int) -> bool:
        """Whether a loop along the row may be unrolled to `most`, which holds the example."""
        if self.any_length and is_dynamic(length):
            return False
        return bounded(length, most, "a row fits in registers")

    def refuse(self, setting: str, reason: str) -> OptionError:
        value = self.overrides[setting]
        return OptionError(f"{self.kernel} cannot run with {setting}={value!r}: {reason}.")

    def integer(self, setting: str) -> int | None:
        if setting not in self.overrides:
            return None
        value = self.overrides[setting]
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
            raise self.refuse(setting, "it must be a positive whole number")
        return int(value)

    def choice(self, setting: str, default: int, allowed: Sequence[int]) -> int:
        value = self.integer(setting)
        if value is not None and value not in allowed:
            raise self.refuse(setting, f"it must be one of {', '.join(map(str, allowed))}")
        return value or default

    def flag(self, setting: str) -> bool:
        if (value := self.overrides.get(setting, False)) not in (False, True):
            raise self.refuse(setting, "it must be True or False")
        return bool(value)

    def threads(self, default: int) -> int:
        threads = self.integer("threads")
        if not self.target.is_gpu:
            if threads not in (None, 1):
                raise self.refuse("threads", "on the CPU target a block is one thread")
            return 1
        if threads and threads > MAX_THREADS:
            raise self.refuse("threads", f"a block holds at most {MAX_THREADS} threads")
        if threads and threads % WARP:
            raise self.refuse("threads", f"a block is made of whole warps of {WARP} threads")
        return threads or default

    def vector(self, default: int, dividing: Sequence[int] = (), most: int = MAX_CPU_WIDTH) -> int:
        vector = self.integer("vector")
        if vector is None:
            return default
        if self.target.is_gpu and vector not in GPU_VECTORS:
            raise self.refuse("vector", "a vector holds 1, 2, 4, 8 or 16 elements")
        if vector > most and vector != default:
            raise self.refuse("vector", f"this kernel takes at most {most} elements at a time")
        for length in dividing:
            if length % vector:
                raise self.refuse("vector", f"it does not divide a run of {length:,} elements")
        return vector

    def check_all_used(self, schedule: Schedule) -> None:
        for setting, value in self.overrides.items():
            is_off = setting == "wgmma" and value is False  # so an h100's defaults suit any GPU
            if setting not in schedule.settings and not is_off:
                raise self.refuse(setting, f"its settings are {', '.join(schedule.settings)}")
        if typical(schedule.blocks) > MAX_GRID[0]:
            raise LimitError(
                f"{self.kernel} needs {typical(schedule.blocks):,} blocks and a grid holds at most "
                f"{MAX_GRID[0]:,}. Work on the array in parts."
            )


def ceil_div(numerator: int, denominator: int) -> int:
    return (numerator + denominator - 1) // denominator


def next_power_of_two(number: int) -> int:
    return 1 << (typical(number) - 1).bit_length()
