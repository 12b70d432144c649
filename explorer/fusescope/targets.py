"""Each device's limits and peak rates, from NVIDIA's data sheets and programming guide."""

import math
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from fusescope.errors import OptionError

WARP = 32
MAX_THREADS = 1024
MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_PARAMETER_BYTES = 4096
MAX_STATIC_SHARED_BYTES = 48 * 1024

FIRST_TENSOR_CORES = 70
FIRST_MMA = 80  # with ldmatrix, cp.async and mma.sync of every dtype
HOPPER = 90  # the only architecture with wgmma
TENSOR_FLOPS_PER_CLOCK = {
    70: 1024,
    80: 2048,
    86: 1024,
    87: 2048,
    89: 1024,
    90: 4096,
    100: 8192,
    120: 1024,
}
"""Of one multiprocessor, from each architecture on: dense float16 with float32 accumulation."""

KIB = 1024
MIB = 1024 * KIB
SORTED_BYTES = 64 * KIB  # of the rows that a block sorts; every target has that much shared memory
LAUNCH_BYTES = 4_000_000
"""What memory could deliver in the 2 µs or so that one more launch takes."""


@dataclass(frozen=True, repr=False)
class Target:
    """What code is scheduled for. Rates are peaks per second, never measurements."""

    name: str
    architecture: int  # 90 for sm_90; 0 for the CPU
    multiprocessors: int
    bandwidth: float
    float32_flops: float
    float64_flops: float
    tensor_flops: float  # dense float16 with float32 accumulation
    l2_bytes: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    shared_bytes_per_multiprocessor: int
    changes: tuple[tuple[str, float], ...] = field(default=(), compare=False)  # of `fs.target`

    @property
    def is_gpu(self) -> bool:
        return self.architecture > 0

    @property
    def clock_hz(self) -> float:
        """The clock that gives its peak rates."""
        per_clock = flops_per_clock(self.name, self.architecture)[0]
        return self.float32_flops / (per_clock * self.multiprocessors)

    def __repr__(self) -> str:
        changes = "".join(f", {name}={value!r}" for name, value in self.changes)
        return f"fs.target({self.name!r}{changes})"


TARGETS = {
    target.name: target
    for target in (
        Target("t4", 75, 40, 320e9, 8.1e12, 0.25e12, 65e12, 4 * MIB, 1024, 16, 64 * KIB),
        Target("a100", 80, 108, 1555e9, 19.5e12, 9.7e12, 312e12, 40 * MIB, 2048, 32, 164 * KIB),
        Target("a10", 86, 72, 600e9, 31.2e12, 0.49e12, 125e12, 6 * MIB, 1536, 16, 100 * KIB),
        Target("a6000", 86, 84, 768e9, 38.7e12, 0.605e12, 155e12, 6 * MIB, 1536, 16, 100 * KIB),
        Target("rtx3090", 86, 82, 936e9, 35.6e12, 0.556e12, 71e12, 6 * MIB, 1536, 16, 100 * KIB),
        Target("l4", 89, 58, 300e9, 30.3e12, 0.47e12, 121e12, 48 * MIB, 1536, 24, 100 * KIB),
        Target("l40s", 89, 142, 864e9, 91.6e12, 1.43e12, 362e12, 96 * MIB, 1536, 24, 100 * KIB),
        Target("rtx4090", 89, 128, 1008e9, 82.6e12, 1.3e12, 165e12, 72 * MIB, 1536, 24, 100 * KIB),
        Target("h100", 90, 132, 3350e9, 67e12, 34e12, 989e12, 50 * MIB, 2048, 32, 228 * KIB),
        Target("h200", 90, 132, 4800e9, 67e12, 34e12, 989e12, 50 * MIB, 2048, 32, 228 * KIB),
        Target("b200", 100, 148, 7700e9, 75e12, 37e12, 2250e12, 126 * MIB, 2048, 32, 228 * KIB),
        Target("rtx5090", 120, 170, 1792e9, 105e12, 1.64e12, 210e12, 96 * MIB, 1536, 24, 100 * KIB),
        # A nominal processor, so that the same program gives the same text on every machine.
        Target("cpu", 0, 16, 40e9, 200e9, 100e9, 0.0, 1 * MIB, 1, 1, 0),
    )
}
DEFAULT_TARGET = TARGETS["h100"]


def flops_per_clock(name: str, architecture: int) -> tuple[int, int]:
    """One multiprocessor's float32 and tensor rates. Without tensor cores the two are the same."""
    float32 = 2 * (64 if architecture in (60, 70, 72, 75, 80) else 128)
    if architecture < FIRST_TENSOR_CORES or "GTX" in name:
        return float32, float32
    since = max(each for each in TENSOR_FLOPS_PER_CLOCK if each <= architecture)
    tensor = TENSOR_FLOPS_PER_CLOCK[since]
    return float32, tensor // 2 if "GeForce" in name else tensor  # with float32 accumulation


def reserved_shared_bytes(target: Target) -> int:
    """What the driver keeps of each block's shared memory."""
    return KIB if target.architecture >= 80 else 0


def most_shared_bytes(target: Target) -> int:
    """That one block may have, static and dynamic together."""
    return target.shared_bytes_per_multiprocessor - reserved_shared_bytes(target)


def named_target(name: object) -> Target:
    if not isinstance(name, str) or name.lower() not in TARGETS:
        raise OptionError(f"There is no target {name!r}. Choose one of {', '.join(TARGETS)}.")
    return TARGETS[name.lower()]


_RATES = ("float32_flops", "float64_flops", "tensor_flops")
_CHANGEABLE = {
    "multiprocessors": (Integral, 1, 4096, "a whole number"),
    "clock_hz": (Real, 1e7, 1e11, "hertz"),
    "bandwidth": (Real, 1e8, 1e15, "bytes a second"),
    "l2_bytes": (Integral, 64 * KIB, 4096 * MIB, "a whole number of bytes"),
    "float64_flops": (Real, 1e8, 1e18, "flops a second"),
    "tensor_flops": (Real, 1e8, 1e18, "flops a second"),
}


def target(name: str, **changes: Any) -> Target:
    """A target to pass as `target=`: the GPU of that name, with some of its figures changed.

    They are `multiprocessors`, `clock_hz`, `bandwidth` (bytes a second), `l2_bytes`,
    `float64_flops` and `tensor_flops`. The peak flops follow the first two, unless they are given.
    """
    base, given = named_target(name), dict[str, Any]()
    if changes and not base.is_gpu:
        raise OptionError("Only a GPU's figures can be changed.")
    for key, value in changes.items():
        if key not in _CHANGEABLE:
            raise OptionError(f"A target has no {key!r} to change. Use {', '.join(_CHANGEABLE)}.")
        kind, least, most, unit = _CHANGEABLE[key]
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not is_number or not least <= value <= most or (kind is Integral and value % 1):
            raise OptionError(f"{key} takes {unit} from {least:g} to {most:g}, not {value!r}.")
        given[key] = int(value) if kind is Integral else float(value)
    keys = [key for key in ("multiprocessors", "clock_hz") if key in given]
    scale = math.prod(given[key] / getattr(base, key) for key in keys)
    figures = {rate: getattr(base, rate) * scale for rate in _RATES} | given
    figures.pop("clock_hz", None)
    return replace(base, changes=tuple(given.items()), **figures)
