"""The folder that `--out` fills.

A run is written to a hidden folder, which one rename marks as whole. Its files are then moved up,
result.json last. Whoever finds that move unfinished finishes it.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._core import InputError
from ..common import system
from ..common.files import PathLike, check_destination, make_folder, read_json, write_text
from .result import VERDICTS, Result

SCHEMA = 1
TRACE = "target.h5"
_RESULT = "result.json"
_FILES = (TRACE, "report.html", "layers.csv", _RESULT)
_MANIFEST = ".layerdiff-run"
_STAMPED_BYTES = 1 << 24


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / ".layerdiff-work"
        """What an interrupted run leaves for the next."""
        self.stage = self.work / "stage"
        self.whole = self.work / "whole"

    def publish(self, result: Result) -> None:
        """Replaces an earlier run. A trace must be in `stage` by now."""
        result.save_html(self.stage / "report.html")
        result.save_csv(self.stage / "layers.csv")
        result.save_json(self.stage / _RESULT)
        self.require_ours()
        stamps = {
            name: [_stamp(at / name) for at in (self.path, self.stage) if (at / name).exists()]
            for name in _FILES
        }
        write_text(self.path / _MANIFEST, json.dumps({**stamps, "new": os.listdir(self.stage)}))
        self.stage.rename(self.whole)
        self.move_up()

    def move_up(self) -> None:
        if (self.whole / _RESULT).exists():
            self.require_ours()
            (self.path / _RESULT).unlink(missing_ok=True)
            for name in _FILES:
                if name not in self._manifest().get("new", _FILES):
                    (self.path / name).unlink(missing_ok=True)
                elif (self.whole / name).exists():
                    (self.whole / name).replace(self.path / name)
        if self.whole.exists():
            shutil.rmtree(self.work)

    def require_ours(self) -> None:
        stamps = self._manifest()
        for name in _FILES:
            file = self.path / name
            if file.is_symlink() or (file.exists() and _stamp(file) not in stamps.get(name, ())):
                raise InputError(
                    f"{file} exists and is not from layerdiff, or was changed; "
                    "move it, or pick another folder"
                )

    def _manifest(self) -> dict[str, list[str]]:
        try:
            found = dict(read_json(self.path / _MANIFEST, "manifest"))
            return {name: list(stamps) for name, stamps in found.items()}
        except (ValueError, TypeError):
            return {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = system.lock(self.path / ".layerdiff-lock")
        if lock is None:
            raise InputError(
                f"another run is writing to {self.path}; wait for it, or pick another folder"
            )
        with lock:
            yield


def _stamp(file: Path) -> str:
    """Tells our files from others, and survives a copy."""
    with file.open("rb") as stream:
        return f"{file.stat().st_size}:{hashlib.sha256(stream.read(_STAMPED_BYTES)).hexdigest()}"


@contextmanager
def claim(path: PathLike, sources: Iterable[object]) -> Iterator[RunFolder]:
    folder = RunFolder(make_folder(path))
    for name in _FILES:
        check_destination(folder.path / name, sources)
    folder.require_ours()
    with folder.locked():
        folder.move_up()
        shutil.rmtree(folder.stage, ignore_errors=True)
        folder.stage.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder.stage, ignore_errors=True)
            with suppress(OSError):
                folder.work.rmdir()


def files_of(run: object) -> list[object]:
    """What reading a saved run, a folder or a JSON file, depends on."""
    return [run, Path(run) / _RESULT] if isinstance(run, str | os.PathLike) else []


def load(path: PathLike) -> Result:
    file = Path(path)
    if file.is_dir():
        if (folder := RunFolder(file)).whole.exists():
            with folder.locked():
                folder.move_up()
        file /= _RESULT
    if not file.exists():
        raise InputError(f"{path} holds no finished run; make one with `layerdiff check --out`")
    data = read_json(file, "result")
    if not isinstance(data, dict) or not isinstance(data.get("schema"), int):
        raise InputError(f"{file} is not a layerdiff result")
    if data["schema"] > SCHEMA:
        raise InputError(
            f"{file} has schema {data['schema']} and this release reads up to {SCHEMA}; upgrade layerdiff"
        )
    if data.get("verdict") not in VERDICTS:
        raise InputError(f"the result {file} is damaged (it has no verdict); run the check again")
    result = Result(data, file)
    str(result)  # Most damage makes this raise, and it is better found now than later.
    return result
