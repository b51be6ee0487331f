"""The folder that `--out` fills. Its result.json is written last, and marks it as finished."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ._core import InputError
from ._files import PathLike, check_destination, read_json, write_text
from ._result import Result

SCHEMA = 1
TRACE = "target.h5"
_RESULT = "result.json"
_FILES = (TRACE, "report.html", "layers.csv", _RESULT)
_MARK = ".layerdiff-run"


def prepare(path: PathLike, sources: Iterable[object]) -> Path:
    """Make the folder. An earlier run's files may be replaced; anyone else's may not."""
    folder = Path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    for name in _FILES:
        check_destination(folder / name, sources)
        if (folder / name).exists() and not (folder / _MARK).exists():
            raise InputError(
                f"{folder / name} exists and is not from layerdiff; pick another folder"
            )
    write_text(folder / _MARK, "layerdiff may replace: " + " ".join(_FILES) + "\n")
    return folder


def clear(folder: Path) -> None:
    """Remove an earlier run, once the new one is sure, so that the two never mix."""
    for name in reversed(_FILES):
        (folder / name).unlink(missing_ok=True)


def save(folder: Path, result: Result) -> None:
    result.save_html(folder / "report.html")
    result.save_csv(folder / "layers.csv")
    result.save_json(folder / _RESULT)


def load(path: PathLike) -> Result:
    file = Path(path) / _RESULT if Path(path).is_dir() else Path(path)
    if not file.exists():
        raise InputError(f"{path} holds no finished run; make one with `layerdiff check --out`")
    data = read_json(file, "result")
    if not isinstance(data, dict) or not isinstance(data.get("schema"), int):
        raise InputError(f"{file} is not a layerdiff result")
    if data["schema"] > SCHEMA:
        raise InputError(
            f"{file} has schema {data['schema']} and this release reads up to {SCHEMA}; upgrade layerdiff"
        )
    result = Result(data)
    try:
        str(result)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"the result {file} is damaged ({error!r}); run the check again") from None
    return result
