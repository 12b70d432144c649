"""Compiled code on disk: keyed on all that went into it, checked when read, bounded in size.

An entry is named after the digest of its contents, and each of its keys is a small file that holds
that name. So whatever is damaged or half written leads nowhere, and is made again.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import re
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from fusescope.errors import LimitError, warn
from fusescope.runtime.disk import is_full

MAX_BYTES = 512 * 1024**2
WRITES_BETWEEN_TRIMS = 256
POINTER_BYTES = 4096  # a whole block of the disk
DRAFT = "fusescope-draft-"
ABANDONED_SECONDS = 24 * 3600
CURE = "Free some space, or set FUSESCOPE_CACHE_DIR to a folder on another disk."

_KEPT = re.compile(r"fusescope-[0-9a-f]{32}\.")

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
    if path.is_dir() and os.access(path, os.W_OK):
        return path
    try:
        return Path(_temporary().name)
    except OSError:
        raise LimitError(
            f"Neither {path} nor a temporary folder can be written: the disk is full or "
            f"read-only. {CURE}"
        ) from None


@functools.cache
def _temporary() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="fusescope-")


def _name(contents: bytes, suffix: str) -> str:
    return f"fusescope-{hashlib.sha256(contents).hexdigest()[:32]}{suffix}"


def _pointer(key: Iterable[str]) -> Path:
    return folder() / _name("\0".join(key).encode(), ".pointer")


def cached(key: Sequence[str], suffix: str, make: Callable[[Path], object]) -> Path:
    """The file for `key`. If it is new, `make` writes it to a path in an empty scratch folder."""
    pointer = _pointer(key)
    with _guard:
        lock = _locks.setdefault(pointer, threading.Lock())
    with lock:  # a thread that wants the same file waits for it
        if entry := _follow(pointer, _is_whole):
            return entry
        if next(_writes) % WRITES_BETWEEN_TRIMS == 0:
            trim(MAX_BYTES)
        try:
            with tempfile.TemporaryDirectory(prefix=DRAFT, dir=pointer.parent) as scratch:
                draft = Path(scratch, f"draft{suffix}")
                make(draft)
                entry = draft.replace(pointer.with_name(_name(draft.read_bytes(), suffix)))
        except OSError as error:
            if not is_full(error):
                raise
            raise LimitError(
                f"The disk that holds the cache, {pointer.parent}, is full. {CURE}"
            ) from None
        point(key, entry)
    return entry


def cached_text(key: Sequence[str], suffix: str, make: Callable[[], str]) -> str:
    """The text for `key`. It needs no file, so a full disk costs only a warning."""
    if (text := kept_text(key)) is None:
        keep_text(key, suffix, text := make())
    return text


def kept_text(key: Sequence[str]) -> str | None:
    if (entry := _follow(_pointer(key), _is_whole)) is not None:
        with contextlib.suppress(FileNotFoundError):  # another process may be trimming
            return entry.read_text("utf-8")
    return None


def keep_text(key: Sequence[str], suffix: str, text: str) -> None:
    """Replaces what the key had."""
    _pointer(key).unlink(missing_ok=True)
    try:
        cached(key, suffix, lambda path: path.write_text(text, "utf-8"))
    except LimitError as error:
        warn(f"A result was not kept. {error}")


def point(key: Iterable[str], entry: Path) -> None:
    """Gives an entry a further key."""
    with contextlib.suppress(OSError):
        _pointer(key).write_text(entry.name)


def follower() -> Callable[[Iterable[str]], Path | None]:
    """Finds the entry that `point` gave a key. It checks an entry once, for all of its keys."""
    is_whole = functools.cache(_is_whole)
    return lambda key: _follow(_pointer(key), is_whole)


def _follow(pointer: Path, is_whole: Callable[[Path], bool]) -> Path | None:
    try:
        entry = pointer.with_name(pointer.read_text())
        if not is_whole(entry):
            return None
    except (OSError, ValueError):
        return None
    with contextlib.suppress(OSError):  # marks both as recently used
        os.utime(entry)
        os.utime(pointer)
    return entry


def _is_whole(entry: Path) -> bool:
    """Loading a shared object that is not would kill the process."""
    return entry.name == _name(entry.read_bytes(), entry.suffix)


def trim(limit: int) -> None:
    """Deletes the least recently used entries until the rest fit in `limit` bytes, and the drafts
    of processes that were killed."""
    entries, drafts = [], []
    with os.scandir(folder()) as listing:  # a glob's Paths take longer than reading the disk
        for file in listing:
            with contextlib.suppress(FileNotFoundError):  # another process may be trimming too
                if _KEPT.match(file.name):
                    status = file.stat()
                    size = POINTER_BYTES if file.name.endswith(".pointer") else status.st_size
                    entries.append((status.st_mtime, size, file.path))
                elif file.name.startswith(DRAFT):
                    drafts.append(file.path)
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            Path(path).unlink(missing_ok=True)
    for path in drafts:
        with contextlib.suppress(OSError):
            if time.time() - os.stat(path).st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(path)
