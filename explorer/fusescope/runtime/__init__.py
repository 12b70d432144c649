"""Runs a launch plan: on a GPU through CuPy, under the emulator, or as the CPU schedule.

Each part is imported on first use, so that a first result does not wait for the others.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "executable": ("Bound", "Executable"),
    "faults": ("Finding",),
    "gpu": ("present_target",),
    "host": ("precompile",),
    "inspection": ("Inspection", "inspect"),
    "loading": ("load",),
    "sanitizer": ("sanitize",),
    "timing": ("Timing", "time_call"),
    "tools": ("Tool", "survey"),
}

if TYPE_CHECKING:
    from fusescope.runtime.executable import Bound, Executable
    from fusescope.runtime.faults import Finding
    from fusescope.runtime.gpu import present_target
    from fusescope.runtime.host import precompile
    from fusescope.runtime.inspection import Inspection, inspect
    from fusescope.runtime.loading import load
    from fusescope.runtime.sanitizer import sanitize
    from fusescope.runtime.timing import Timing, time_call
    from fusescope.runtime.tools import Tool, survey
else:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(name)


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
