"""Writes a program as a folder that works where fusescope is not installed."""

from collections.abc import Callable
from pathlib import Path

from fusescope.build import Build
from fusescope.errors import OptionError
from fusescope.export.contents import Contents, Files, contents_of
from fusescope.export.cuda import cuda_files
from fusescope.export.folder import write_folder
from fusescope.export.python import cupy_files, torch_files

__all__ = ["FORMATS", "export"]

_WRITERS: dict[str, Callable[[Contents], Files]] = {
    "cuda": cuda_files,
    "cupy": cupy_files,
    "torch": torch_files,
}
FORMATS = tuple(_WRITERS)


def export(build: Build, folder: Path, format: str = "cuda", overwrite: bool = False) -> list[Path]:
    """The paths written. The same build always gives the same bytes."""
    if format not in FORMATS:
        raise OptionError(f"There is no format {format!r}. Choose one of {', '.join(FORMATS)}.")
    contents = contents_of(build)
    return write_folder(folder.expanduser(), contents.files | _WRITERS[format](contents), overwrite)
