"""Runs a launch plan: on a GPU through CuPy, under the emulator, or as the CPU schedule."""

from fusescope.runtime.executable import Bound, Executable
from fusescope.runtime.faults import Finding
from fusescope.runtime.loading import load, present_target

__all__ = ["Bound", "Executable", "Finding", "load", "present_target"]
