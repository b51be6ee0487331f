"""Disks, locks and mapped files."""

from __future__ import annotations

import mmap
import os
import shutil
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

from .machine import IS_WINDOWS


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def flush_to_disk(stream: IO[bytes]) -> None:
    stream.flush()
    os.fsync(stream.fileno())


def release_pages(memory: mmap.mmap, offset: int, size: int) -> None:
    """Of a mapped file. They stay in the system's cache, and come back when they are read."""
    if IS_WINDOWS:  # It has no such call, and takes the pages back when it needs them.
        return
    before = offset % mmap.PAGESIZE
    memory.madvise(mmap.MADV_DONTNEED, offset - before, size + before)


def lock(file: Path) -> AbstractContextManager[Any] | None:
    """Takes the lock until the end of a `with` block on the result. None if another has it."""
    import filelock  # It is slow to import.

    try:
        return filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout:
        return None


def remove_unless_held(file: Path) -> bool:
    """Whether the file is gone. Windows does not remove one that is still mapped."""
    try:
        file.unlink(missing_ok=True)
    except PermissionError:
        return False
    return True
