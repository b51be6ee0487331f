"""What says how to preprocess: the user's keys, and the files that were published with the model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._core import InputError
from ...common.files import read_json

EXTRA = "media"
_KEYS = {
    "normalize": "pictures and sound",
    "size": "pictures",
    "channels": "pictures in colour",
    "rate": "sound",
    "length": "text and sound",
    "from": "pictures, sound and text, unless other keys replace all that its files say",
}


class Recipe:
    def __init__(
        self, keys: Mapping[str, object], model_file: Path | None, notes: list[str]
    ) -> None:
        for key in keys:
            if key not in _KEYS:
                raise InputError(f"--preprocess has no key '{key}'; it has {', '.join(_KEYS)}")
        self._keys = {key: str(value) for key, value in keys.items()}
        self._unused = set(keys)
        self._notes = notes
        self.said: list[str] = []
        """Those of the notes that are about preprocessing."""
        self._folders: list[Path] = []
        self._named: Path | None = None
        if model_file:
            # Links are not followed: in the Hugging Face cache they lead away from the other files.
            folder = Path(os.path.abspath(model_file)).parent
            self._folders = [folder, folder.parent] if folder.name == "onnx" else [folder]
        if "from" in self._keys:
            self._named = Path(self._keys["from"]).expanduser()
            if not os.path.exists(self._named):
                raise InputError(
                    f"--preprocess from={self._named} is no file or folder; check the path"
                )
            self._folders.insert(0, self._named if self._named.is_dir() else self._named.parent)

    def take(self, key: str) -> str | None:
        self._unused.discard(key)
        return self._keys.get(key)

    def count(self, key: str) -> int | None:
        text = self.take(key)
        if text is not None and not (text.isdecimal() and 0 < float(text) < 2**31):
            raise InputError(
                f"--preprocess {key} takes a whole number above 0 and below 2^31, not '{text}'"
            )
        return None if text is None else int(text)

    def require_all_used(self) -> None:
        for key in sorted(self._unused):
            raise InputError(
                f"--preprocess {key} has no effect on these inputs; it is for {_KEYS[key]}"
            )

    def say(self, note: str) -> None:
        if note not in self.said:
            self.said.append(note)
            self._notes.append(note)

    def find(self, *names: str) -> Path | None:
        """The file that preprocessing follows. What `from` names is never passed over."""
        self.take("from")
        if self._named is None:
            return _first(self._folders, names)
        found = _first([self._named], names) if self._named.is_dir() else self._named
        if found is None:
            raise InputError(f"--preprocess from={self._named} has no {names[0]}")
        return found

    def published(self, name: str) -> dict[str, Any]:
        """The content of a JSON file such as config.json. Empty if there is none."""
        file = _first(self._folders, (name,))
        return read_object(file) if file else {}


def _first(folders: list[Path], names: tuple[str, ...]) -> Path | None:
    files = (folder / name for folder in folders for name in names)
    return next((file for file in files if os.path.lexists(file)), None)


def read_object(file: Path) -> dict[str, Any]:
    content = read_json(file, "configuration")
    if not isinstance(content, dict):
        raise InputError(f"the configuration {file} is not a JSON object")
    return content
