"""Compiled code on disk: keyed on all that went into it, written atomically, bounded in size."""

import contextlib
import functools
import hashlib
import itertools
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path

MAX_BYTES = 512 * 1024**2
WRITES_BETWEEN_TRIMS = 256
POINTER_BYTES = 4096  # a whole block of the disk

_writes = itertools.count()
_guard = threading.Lock()
_locks: "weakref.WeakValueDictionary[Path, threading.Lock]" = weakref.WeakValueDictionary()


def folder() -> Path:
    """The cache folder, or a temporary one if it cannot be written."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    wanted = os.environ.get("FUSESCOPE_CACHE_DIR") or f"{home}/fusescope"
    path = Path(os.path.expanduser(wanted)).absolute()
    with contextlib.suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    return path if path.is_dir() and os.access(path, os.W_OK) else Path(_temporary().name)


@functools.cache
def _temporary() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="fusescope-")


def _path_for(key: Iterable[str], suffix: str) -> Path:
    digest = hashlib.sha256("\0".join(key).encode()).hexdigest()
    return folder() / f"fusescope-{digest[:32]}{suffix}"


def cached(key: Iterable[str], suffix: str, make: Callable[[Path], object]) -> Path:
    """The file for `key`. If it is new, `make` writes it to a path in an empty scratch folder."""
    path = _path_for(key, suffix)
    with _guard:
        lock = _locks.setdefault(path, threading.Lock())
    with lock:  # a thread that wants the same file waits for it
        if path.exists():
            with contextlib.suppress(OSError):
                os.utime(path)  # marks it as recently used
            return path
        if next(_writes) % WRITES_BETWEEN_TRIMS == 0:
            trim(MAX_BYTES)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, f"draft{suffix}")
            make(draft)
            draft.replace(path)
    return path


def point(key: Iterable[str], entry: Path) -> None:
    """Gives an entry a further key. A pointer that is half written leads nowhere."""
    with contextlib.suppress(OSError):
        _path_for(key, ".pointer").write_text(entry.name)


def follow(key: Iterable[str]) -> Path | None:
    """The entry that `point` gave this key, unless it has been deleted."""
    pointer = _path_for(key, ".pointer")
    try:
        entry = pointer.with_name(pointer.read_text())
        os.utime(entry)
        os.utime(pointer)
    except (OSError, ValueError):
        return None
    return entry


def trim(limit: int) -> None:
    """Deletes the least recently used entries until the rest fit in `limit` bytes."""
    entries = []
    for path in folder().glob("fusescope-" + "[0-9a-f]" * 32 + ".*"):
        with contextlib.suppress(FileNotFoundError):  # another process may be trimming too
            status = path.stat()
            size = POINTER_BYTES if path.suffix == ".pointer" else status.st_size
            entries.append((status.st_mtime, size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
