"""Runs a launch plan: on a GPU through CuPy, under the emulator, or as the CPU schedule."""

from fusescope.runtime.executable import Bound, Executable
from fusescope.runtime.faults import Finding
from fusescope.runtime.gpu import present_target
from fusescope.runtime.host import precompile
from fusescope.runtime.inspection import Inspection, inspect
from fusescope.runtime.loading import load
from fusescope.runtime.sanitizer import sanitize
from fusescope.runtime.timing import Timing, time_call
from fusescope.runtime.tools import Tool, survey

__all__ = [
    "Bound",
    "Executable",
    "Finding",
    "Inspection",
    "Timing",
    "Tool",
    "inspect",
    "load",
    "precompile",
    "present_target",
    "sanitize",
    "survey",
    "time_call",
]
