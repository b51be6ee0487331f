"""Opening the user's files with clear errors, and writing ours whole or not at all."""

from __future__ import annotations

import json
import math
import os
import re
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakSet

from .._core import InputError
from . import system

PathLike: TypeAlias = "str | os.PathLike[str]"

_SIGNATURE_BYTES = 64
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_LONGEST_NUMBER = 20  # Digits, in a file's name.

_scratch_folders: WeakSet[tempfile.TemporaryDirectory[str]] = WeakSet()


def first_bytes(file: Path) -> bytes:
    """Enough to tell the file's format."""
    with file.open("rb") as stream:
        return stream.read(_SIGNATURE_BYTES)


def readable(path: PathLike, what: str) -> Path:
    """Check that `path` is a file with something in it. `what` names its role in messages."""
    file = Path(path)
    try:
        head = first_bytes(file)
    except OSError as error:
        raise InputError(
            f"cannot read the {what} {file}: {error.strerror}; check the path"
        ) from None
    if not head:
        raise InputError(f"the {what} {file} is empty; copy or write it again")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"the {what} {file} is a Git LFS pointer; run `git lfs pull`")
    return file


def read_text(path: PathLike, what: str) -> str:
    data = readable(path, what).read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith(_UTF16_MARKS) else "utf-8-sig")
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    raise InputError(f"the {what} {path} is not UTF-8 text; save it as UTF-8")


def read_json(path: PathLike, what: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if isinstance(value, float) and math.isnan(value):
                raise ValueError(f"the key '{key}' is NaN")
            if found.setdefault(key, value) != value:
                raise ValueError(f"the key '{key}' has two values")
        return found

    file = readable(path, what)
    try:
        return json.loads(file.read_bytes(), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the {what} {file} is not valid JSON: {error}") from None


def json_number(number: float) -> float | str:
    """Strict JSON has no infinity or NaN, so those become strings that `float` reads."""
    return number if math.isfinite(number) else json.dumps(number)


def natural(path: Path) -> list[str]:
    """A key that sorts 9 before 10."""
    parts = re.split(r"(\d+)", str(path))
    return [part.zfill(_LONGEST_NUMBER) if part.isdigit() else part for part in parts]


def is_hidden(name: str) -> bool:
    """Such as .DS_Store, .ipynb_checkpoints, and the ._NAME that macOS puts beside a copy."""
    return name.startswith(".")


def visible_files(folder: Path) -> list[Path]:
    """At any depth, in natural order, without hidden files and whatever is in hidden folders."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_hidden(name)]
        files += [Path(parent, name) for name in names if not is_hidden(name)]
    return sorted(files, key=natural)


def check_destination(path: PathLike, sources: Iterable[object] = ()) -> None:
    """Fail now, not after the work, if `path` cannot be written or is one of the `sources`."""
    file = Path(path)
    if file.is_dir():
        raise InputError(f"cannot write {file}: it is a folder; give a file name")
    if not file.parent.is_dir():
        raise InputError(f"cannot write {file}: the folder {file.parent} does not exist")
    for source in sources:
        if isinstance(source, str | os.PathLike) and Path(source).resolve() == file.resolve():
            raise InputError(
                f"cannot write {file}: this run uses that file already; pick another name"
            )


def make_folder(path: PathLike) -> Path:
    folder = Path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    return folder


def empty_folder(path: PathLike) -> Path:
    """Make a folder to fill, without touching anything that the user has."""
    folder = make_folder(path)
    if not all(is_hidden(entry.name) for entry in folder.iterdir()):
        raise InputError(f"the folder {folder} is not empty; pick a new one")
    return folder


def require_room(folder: Path, needed: int, remedy: str = "use fewer samples") -> None:
    free = system.free_bytes(folder)
    if needed > free:
        raise InputError(
            f"the tensors need about {math.ceil(needed / 1e5) / 10:,} MB in {folder}, and "
            f"{free / 1e6:,.1f} MB are free; make room, or {remedy}"
        )


def scratch_folder(stack: ExitStack) -> Path:
    # On Windows, a file that a tensor still maps cannot be removed.
    folder = tempfile.TemporaryDirectory(prefix="layerdiff-", ignore_cleanup_errors=True)
    _scratch_folders.add(folder)
    return Path(stack.enter_context(folder))


def remove_scratch_folders() -> None:
    """For a process that must end without leaving its `with` blocks."""
    for folder in list(_scratch_folders):
        folder.cleanup()


def write_text(path: PathLike, content: str) -> None:
    write_bytes(path, content.encode("utf-8", "backslashreplace"))


def write_bytes(path: PathLike, data: bytes) -> None:
    file = Path(path)
    try:
        if file.exists() and not file.is_file():
            with suppress(BrokenPipeError):  # Its reader has had all that it wants.
                file.write_bytes(data)  # A pipe or a device cannot be replaced.
            return
        file = file.resolve()
        partial = file.with_name(f".layerdiff-{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as stream:
                stream.write(data)
                system.flush_to_disk(stream)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
