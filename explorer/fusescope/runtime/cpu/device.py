"""The machine that Python runs on, as a device."""

import ctypes
import functools
import math
import platform
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fusescope.ir.dtypes import Array, DType, Shape
from fusescope.plan import Plan
from fusescope.runtime.arrays import BYTE, to_numpy
from fusescope.runtime.compilers.toolchain import find_compiler
from fusescope.runtime.executable import Kernel
from fusescope.runtime.memory import free_memory

CACHE_LINE = 64
POISON = 0xFF  # a NaN in every floating-point dtype


def address_of(array: Array) -> int:
    """`array.ctypes.data` takes five times as long, and a call asks for each of its arrays."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):  # it is read-only, strided, empty or of bfloat16
        return array.ctypes.data


def aligned_array(shape: Shape, dtype: DType) -> tuple[Array, int]:
    """A new array that starts a cache line, and its address."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, BYTE)
    address = address_of(memory)
    start = -address % CACHE_LINE
    return np.ndarray(shape, dtype, memory, start), address + start


@functools.cache
def processor_name() -> str:
    report = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", report.read_text()) if report.exists() else None
    return found[1].strip() if found else platform.machine()


class Host:
    """`load` gives what runs each launch: the CPU schedule, the emulator or the simulator."""

    def __init__(self, load: Callable[[Plan], Sequence[Kernel]], poisons: bool) -> None:
        self._load, self._poisons = load, poisons
        self.identity = "host", poisons

    def compile(self, plan: Plan) -> Sequence[Kernel]:
        return self._load(plan)

    def free_memory(self) -> int:
        find_compiler()  # where there is none, as on Windows, that is the thing to say
        return free_memory()

    def is_capturing(self) -> bool:
        return False

    def allocate(self, shape: Shape, dtype: DType) -> tuple[Array, int]:
        array, address = aligned_array(shape, dtype)
        if self._poisons:
            ctypes.memset(address, POISON, array.nbytes)
        return array, address

    def adopt(self, array: Any) -> tuple[Array, int]:
        array = array if type(array) is np.ndarray else to_numpy(array)
        return array, address_of(array)

    def table(self, addresses: Sequence[int]) -> Any:
        return (ctypes.c_void_p * len(addresses))(*addresses)
