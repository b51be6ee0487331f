"""A list of raw files, as runners on devices read it: a line of `path` or `name:=path` per sample."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from .. import _core
from ..common.files import read_text, write_text
from ..contracts.backend import Arrays
from ..contracts.raw_form import RawForm, in_target_order

FILE = "input_list.txt"

_Entry = tuple[str, str]
"""A label, which may be empty, and a path."""

_RAW_SUFFIXES = (".raw", ".bin", ".dat")


def _lines(file: Path, what: str) -> list[tuple[int, str]]:
    return [
        (number, line.strip())
        for number, line in enumerate(read_text(file, what).splitlines(), 1)
        if line.strip() and not line.lstrip().startswith(("#", "%"))
    ]


def _looks_like_files(line: str) -> bool:
    words = line.lower().split()
    if ":=" in words[0][1:-1] or words[-1].endswith(_RAW_SUFFIXES):
        return True
    return all(re.search(r"\.[a-z]\w*$", word) and "://" not in word for word in words)


def is_one(file: Path) -> bool:
    """Whether a .txt file is an input list, even one whose files are missing, or else prose."""
    lines = [line for _, line in _lines(file, "text file")]
    if file.name == FILE or all(map(_looks_like_files, lines)):
        return True
    ways = (_entries(lines[0], counts) for counts in ((1,), (len(lines[0].split()),)))
    return any(all(find(path, file) for _, path in entries) for entries in ways)


def read(
    file: Path, names: list[str], forms: Mapping[str, RawForm], notes: list[str]
) -> Iterator[dict[str, Path]]:
    """The file of each of the inputs `names`, line by line. One that the target drops may have none."""
    lines = _lines(file, "input list")
    if not lines:
        raise _core.InputError(f"the input list {file} names no file")
    taken = in_target_order(names, forms)
    slots: dict[str, int] = {}
    for number, line in lines:
        where = f"line {number} of {file}"
        entries = _entries(line, (len(names), len(taken)))
        if len(entries) not in (len(names), len(taken)):
            raise _core.InputError(
                f"{where} has {len(entries)} entries, but the model takes {', '.join(taken)}"
            )
        # Only a line with the target's own number of entries can be one that the target read.
        wanted = taken if len(entries) == len(taken) else names
        if all(label for label, _ in entries) or len(slots) != len(entries):
            by_name = _named_slots(entries, wanted, forms, where)
            is_first = not slots
            slots = {name: by_name.get(name, place) for place, name in enumerate(wanted)}
            if is_first and len(wanted) > max(len(by_name), 1):
                notes += _note_on_positions(file, entries, slots, names)
        yield {name: locate(entries[place][1], file, where) for name, place in slots.items()}


def _entries(line: str, counts: tuple[int, ...]) -> list[_Entry]:
    """A path may hold spaces where that leaves no doubt."""
    parts = line.split()
    half_named = ":=" in line and not all(":=" in part for part in parts)
    if half_named or (len(parts) not in counts and 1 in counts):
        joined = re.split(r"\s+(?=\S+:=)", line)
        if len(joined) in counts or len(parts) not in counts:
            parts = joined
    return [(label, path) for label, _, path in (part.rpartition(":=") for part in parts)]


def _named_slots(
    entries: list[_Entry], wanted: list[str], forms: Mapping[str, RawForm], where: str
) -> dict[str, int]:
    """The place on the line of each input that it names. Names count only if every entry has one.

    A runner gives any other input the entry at its own position. That can be followed only if the
    target's order is known.
    """
    labels = [label for label, _ in entries]
    if not all(labels):
        return {}
    known = {name: forms.get(name, RawForm()) for name in wanted}
    theirs = {f.label: name for name, f in known.items() if f.label and f.label in labels}
    found = _core.match_names(wanted, labels, theirs)
    if len(found) < len(wanted) and any(form.position is None for form in known.values()):
        raise _core.InputError(
            f"{where} names {', '.join(labels)}, but the model takes {', '.join(wanted)}"
        )
    return {name: labels.index(label) for name, label in found.items()}


def _note_on_positions(
    file: Path, entries: list[_Entry], slots: Mapping[str, int], names: list[str]
) -> list[str]:
    """For a line whose entries went by position: a note, if that may not be what the user meant."""
    if all(label for label, _ in entries):
        reason = "has names that the converted model lacks, so its files go by position"
    elif list(slots) != [name for name in names if name in slots]:
        reason = "has no names, and the converted model takes its inputs in another order"
    else:
        return []
    pairs = ", ".join(f"{entries[place][1]} as '{name}'" for name, place in slots.items())
    return [
        f"{file.name} {reason}: the target reads {pairs}, and so does this check. "
        "If you meant otherwise, write each entry as NAME:=FILE and run the target again"
    ]


def find(text: str, file: Path) -> Path | None:
    """The file that a path inside `file` means: beside that, or in the working folder."""
    path = Path(text.replace("\\", "/"))
    # A file that was used on a device has that device's folders in front.
    tails = [Path(*path.parts[i:]) for i in range(1, len(path.parts))] if path.is_absolute() else []
    candidates = (file.parent / path, path, *(file.parent / tail for tail in tails))
    return next((candidate for candidate in candidates if os.path.isfile(candidate)), None)


def locate(text: str, file: Path, where: str) -> Path:
    if found := find(text, file):
        return found
    raise _core.InputError(
        f"{where} names {text}, which is neither beside {file.name} nor in the working folder"
    )


def label_of(name: str, form: RawForm) -> str:
    """The target's name for an input, or else the identifier that a converter makes of it."""
    if form.label and not re.search(r"\s|:=|^[#%]", form.label):
        return form.label
    return re.sub(r"^(?=\d)", "_", re.sub(r"\W", "_", form.label or name, flags=re.ASCII))


def write(folder: Path, samples: Iterable[Arrays], forms: Mapping[str, RawForm]) -> Path:
    """Write float32 files of the inputs that the target takes, and a list that names each."""
    lines = []
    for number, sample in enumerate(samples):
        entries: dict[str, str] = {}
        for name in in_target_order(list(sample), forms):
            array, form = sample[name], forms.get(name, RawForm())
            values = array.astype(np.float32)
            if array.dtype.kind in "iu" and not np.array_equal(values, array):
                raise _core.InputError(f"the input '{name}' has integers too large for float32")
            if (label := label_of(name, form)) in entries:
                raise _core.InputError(
                    f"two inputs would both be called '{label}' in the input list; "
                    f"rename '{name}', or give the converter's JSON"
                )
            if form.order:
                values = values.transpose(np.argsort(form.order))
            entries[label] = f"sample{number}_input{list(sample).index(name)}.raw"
            with (folder / entries[label]).open("xb") as stream:
                stream.write(values.tobytes())
        lines.append(" ".join(f"{label}:={raw}" for label, raw in entries.items()) + "\n")
    write_text(folder / FILE, "".join(lines))
    return folder / FILE
