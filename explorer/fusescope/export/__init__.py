"""Writes a program as a folder that works where fusescope is not installed."""

from collections.abc import Callable, Iterable
from pathlib import Path

from fusescope.build import Build
from fusescope.errors import OptionError
from fusescope.export.contents import Contents, Files, contents_of
from fusescope.export.cuda import cuda_files
from fusescope.export.folder import refuse_sources, write_folder
from fusescope.export.python import cupy_files, torch_files

__all__ = ["FORMATS", "export"]

_WRITERS: dict[str, Callable[[Contents], Files]] = {
    "cuda": cuda_files,
    "cupy": cupy_files,
    "torch": torch_files,
}
FORMATS = tuple(_WRITERS)


def export(
    build: Build,
    folder: Path,
    format: str = "cuda",
    overwrite: bool = False,
    sources: Iterable[str] = (),
) -> list[Path]:
    """The paths written. The same build always gives the same bytes.

    `sources` are files that the program was read from, besides those that its ops name.
    """
    if format not in FORMATS:
        raise OptionError(f"There is no format {format!r}. Choose one of {', '.join(FORMATS)}.")
    contents, folder = contents_of(build), folder.expanduser()
    files = contents.files | _WRITERS[format](contents)
    if gradient := contents.gradient:
        inner = gradient.contents.files | _WRITERS[format](gradient.contents)
        files |= {f"backward/{path}": data for path, data in inner.items()}
    named = [node.origin.file for node in build.capture.graph.nodes if node.origin.file]
    refuse_sources(folder, files, [*named, *sources])
    return write_folder(folder, files, overwrite)
