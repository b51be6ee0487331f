"""The --config_file that the user ships with, and how ours is merged into it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from ..._core import InputError
from ...common.files import read_json
from ...inputs import input_list
from .chips import chip_named

EXTENSIONS = "backend_extensions"
_LIBRARY, _SETTINGS = "shared_library_path", "config_file_path"
_SETTINGS_KEYS = {"devices", "graphs", "graph_names", "precision_mode", "lpai_backend"}
_FILE_KEY_ENDINGS = ("path", "paths", "file", "files")
# Our option for each key of the backend's settings that has one.
_OPTIONS = {
    "soc_model": "soc_model",
    "soc_id": "soc_model",
    "dsp_arch": "hexagon",
    "precision_mode": "precision_mode",
    "enable_hw_ver": "lpai_version",
    "target_env": "lpai_target_env",
}
_SUBFOLDER = "user"

Document = dict[str, Any]


class UserConfig:
    """Two documents: the tool's own, and the backend's settings, which that names."""

    def __init__(self, path: str | None) -> None:
        self.config: Document = {}
        self.settings: Document = {}
        self.files: dict[str, Path] = {}
        """Further files that they name, by their names in the working folder."""
        self._library = ""
        self._file = self._settings_file = Path(path or "")
        if not path:
            return
        self.config = _read(self._file)
        extensions = self.config.pop(EXTENSIONS, {})
        if _SETTINGS_KEYS & self.config.keys():
            raise InputError(
                f"{path} holds a backend's settings; config_file is the file that names it "
                f"under {EXTENSIONS}.{_SETTINGS}"
            )
        if not isinstance(extensions, dict) or not all(
            isinstance(extensions.get(key, ""), str) for key in (_LIBRARY, _SETTINGS)
        ):
            raise InputError(
                f"{EXTENSIONS} in {path} must have the paths {_LIBRARY} and {_SETTINGS}"
            )
        self._library = extensions.pop(_LIBRARY, "")
        if named := extensions.pop(_SETTINGS, ""):
            self._settings_file = input_list.locate(named, self._file, path)
            self.settings = _read(self._settings_file)
        self.config = self._with_files_taken(self.config, self._file)
        self.settings = self._with_files_taken(self.settings, self._settings_file)
        if extensions:
            self.config[EXTENSIONS] = extensions

    def completed(self, options: Mapping[str, str]) -> dict[str, str]:
        """The `options`, with those that the settings imply. The two must agree."""
        found = dict(options)
        for key, value in _entries(self.settings):
            if (option := _OPTIONS.get(key)) is None or (option == "soc_model" and not value):
                continue
            given = found.setdefault(option, str(value))
            if _meaning(option, given) != _meaning(option, str(value)):
                raise InputError(
                    f"{option} is {given}, but {self._settings_file} has {key} {value}; "
                    "make them agree, or leave one out"
                )
        return found

    def own_library(self, usual: str) -> Path | None:
        """The extensions library that it names, unless that is the SDK's `usual` one."""
        name = PureWindowsPath(self._library).name  # It splits at both kinds of slash.
        if name in ("", usual):
            return None
        if name.startswith("libQnn") and name.endswith("NetRunExtensions.so"):
            raise InputError(f"{self._file} is for {name}, but this backend takes {usual}")
        return input_list.locate(self._library, self._file, str(self._file))

    def graph_names(self) -> list[str]:
        """The graphs that the settings are for."""
        lists = [value for key, value in _entries(self.settings) if key == "graph_names"]
        return [str(name) for names in lists if isinstance(names, list) for name in names]

    def _with_files_taken(self, value: Any, origin: Path, key: str = "") -> Any:
        """Each path of a file on this host becomes that of its copy, as seen from a run's folder."""
        if isinstance(value, dict):
            return {k: self._with_files_taken(v, origin, k) for k, v in value.items()}
        if isinstance(value, list):
            return [self._with_files_taken(item, origin, key) for item in value]
        is_path = isinstance(value, str) and key.lower().endswith(_FILE_KEY_ENDINGS)
        if not is_path or not (file := input_list.find(value, origin)):
            return value
        name = f"{_SUBFOLDER}/{len(self.files)}/{file.name}"
        self.files[name] = file
        return f"../{name}"


def merged(theirs: Any, ours: Any, notes: list[str], key: str = "") -> Any:
    """The user's value wins, with a note. What we say of one device is said of each of theirs."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        both = {k: merged(theirs[k], ours[k], notes, k) for k in theirs if k in ours}
        return ours | theirs | both
    if isinstance(theirs, list) and isinstance(ours, list) and isinstance(ours[0], dict):
        return [merged(item, ours[0], notes, key) for item in theirs] or ours
    if theirs != ours:
        notes.append(f"your {key} of {theirs} was used, in place of our {ours}")
    return theirs


def _read(file: Path) -> Document:
    document = read_json(file, "configuration")
    if not isinstance(document, dict):
        raise InputError(f"the configuration {file} is not a JSON object")
    return document


def _entries(value: Any) -> Iterator[tuple[str, Any]]:
    """Every key with its value, at any depth."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _entries(item)


def _meaning(option: str, text: str) -> object:
    return chip_named(text).soc_model if option == "soc_model" else text.lower().removeprefix("v")
