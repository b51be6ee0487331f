"""A list of raw files, as runners on devices read it: a line of `path` or `name:=path` per sample."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from .. import _core
from ..common.files import read_text, write_text
from ..contracts.backend import Arrays
from ..contracts.model import InputSpec
from ..contracts.raw_form import RawForm

FILE = "input_list.txt"


def read(file: Path, specs: list[InputSpec]) -> Iterator[dict[str, Path]]:
    """The file of each input, sample by sample."""
    lines = [
        (number, line.strip())
        for number, line in enumerate(read_text(file, "input list").splitlines(), 1)
        if line.strip() and not line.lstrip().startswith(("#", "%"))
    ]
    if not lines:
        raise _core.InputError(f"the input list {file} names no file")
    names = [spec.name for spec in specs]
    order = names
    for number, line in lines:
        where = f"line {number} of {file}"
        entries = _entries(line, len(specs))
        if len(entries) != len(specs):
            raise _core.InputError(
                f"{where} has {len(entries)} entries, but the model takes {', '.join(names)}"
            )
        labels = [label for label, _ in entries]
        if all(labels):
            found = {label: name for name, label in _core.match_names(names, labels, {}).items()}
            if len(found) != len(names):
                raise _core.InputError(
                    f"{where} names {', '.join(labels)}, but the model takes {', '.join(names)}"
                )
            order = [found[label] for label in labels]
        yield {
            name: _locate(path, file, where) for name, (_, path) in zip(order, entries, strict=True)
        }


def _entries(line: str, count: int) -> list[tuple[str, str]]:
    """Each entry's label and path. A path may hold spaces where that leaves no doubt."""
    parts = line.split()
    if len(parts) != count and (":=" in line or count == 1):
        parts = re.split(r"\s+(?=\S+:=)", line)
    return [(label, path) for label, _, path in (part.rpartition(":=") for part in parts)]


def _locate(text: str, file: Path, where: str) -> Path:
    path = Path(text.replace("\\", "/"))
    # A list that was used on a device has that device's folders in front.
    tails = [Path(*path.parts[i:]) for i in range(1, len(path.parts))] if path.is_absolute() else []
    for candidate in (file.parent / path, path, *(file.parent / tail for tail in tails)):
        if candidate.is_file():
            return candidate
    raise _core.InputError(
        f"{where} names {text}, which is neither beside the list nor in the working folder"
    )


def write(
    folder: Path, samples: Iterable[Arrays], forms: Mapping[str, RawForm], labels: Mapping[str, str]
) -> Path:
    """Write float32 files and their list. `labels` has the target's names for the inputs, if known."""
    lines = []
    for number, sample in enumerate(samples):
        entries = []
        named = {name: labels.get(name, name) for name in sample}
        plain = all(re.fullmatch(r"[A-Za-z_]\w*", label, re.ASCII) for label in named.values())
        for index, (name, array) in enumerate(sample.items()):
            values = array.astype(np.float32)
            if array.dtype.kind in "iu" and not np.array_equal(values, array):
                raise _core.InputError(f"the input '{name}' has integers too large for float32")
            order = forms.get(name, RawForm()).order
            raw = f"sample{number}_input{index}.raw"
            if order:
                values = values.transpose(np.argsort(order))
            with (folder / raw).open("xb") as stream:
                stream.write(values.tobytes())
            entries.append(f"{named[name]}:={raw}" if plain else raw)
        lines.append(" ".join(entries) + "\n")
    write_text(folder / FILE, "".join(lines))
    return folder / FILE
