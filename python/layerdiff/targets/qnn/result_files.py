"""The .raw files in one graph's Result_N folders, sample by sample, without the stale ones."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._core import InputError
from ...common.files import visible_files
from ...contracts.raw_form import RawForm
from .graphs import GraphResults

_NATIVE = "_native"
_ONE_RUN_SECONDS = 600
_MOST_PATHS_SHOWN = 3


def type_in(file: Path, name: str, form: RawForm) -> np.dtype[Any]:
    """The type of the values in a file of the tensor `name`."""
    native = file.stem.endswith(_NATIVE) and not name.endswith(_NATIVE)
    return form.dtype if native and form.dtype else np.dtype(np.float32)


class ResultFiles:
    def __init__(self, found: GraphResults, notes: list[str]) -> None:
        self._found = found
        self._notes = notes
        self.first = self._list(found.folders[0])
        """The file of each tensor in Result_0."""

    def count_parts(self, forms: Mapping[str, RawForm], batches: Sequence[int]) -> int:
        """The number of folders that one inference fills.

        If each line of the input list held part of a batch, the tool cuts every result likewise.
        `forms` has the whole tensors, and `batches` the first extent of each input.
        """
        ratios = [
            math.prod(form.shape) * type_in(file, name, form).itemsize / size
            for name, file in self.first.items()
            if (form := forms.get(name)) and form.shape and (size := file.stat().st_size)
        ]
        ratio = statistics.mode(ratios) if ratios else 1
        divides_a_batch = ratio > 1 and any(batch % ratio == 0 for batch in batches)
        return int(ratio) if divides_a_batch and ratio == int(ratio) else 1

    def samples(self, parts: int, takes_short_batch: bool) -> list[dict[str, list[Path]]]:
        """The files of each tensor, for each inference. The last may have fewer than `parts`."""
        folders = self._counted(parts)
        listings = [self.first, *map(self._list, folders[1:])]
        described = self._found.metadata
        names = described.outputs if described else max(listings, key=len)
        for folder, files in zip(folders, listings, strict=True):
            missing = [name for name in names if name not in files]
            if missing or not files:
                raise InputError(
                    f"{folder / (missing or ['*'])[0]}.raw is missing; pull the folder again"
                )
            self._refuse_old(files)
        if (rest := len(folders) % parts) and not takes_short_batch:
            shortfall = f"the last batch has only {rest} of its {parts} Result folders"
            if len(folders) < parts:
                raise InputError(
                    f"in {folders[0].parent}, {shortfall}, or the files are cut short; "
                    "run a whole batch, and pull the folder again"
                )
            self._notes.append(f"{shortfall}, so {_listing(folders[-rest:])} was not checked")
            del listings[-rest:]
        return [
            {name: [files[name] for files in listings[i : i + parts]] for name in sorted(names)}
            for i in range(0, len(listings), parts)
        ]

    def _counted(self, parts: int) -> list[Path]:
        folders, described = self._found.folders, self._found.metadata
        if not described or not self._found.is_counted:
            return folders
        if not described.inferences:
            raise InputError(f"{described.file} counts no inference, so {folders[0]} is stale")
        if math.ceil(len(folders) / parts) < described.inferences:
            missing = folders[0].with_name(f"Result_{len(folders)}")
            raise InputError(f"{missing} is missing; pull the folder again")
        count = described.inferences * parts
        reason = f"{described.file.name} counts {described.inferences} inferences"
        self._leave_out(folders[count:], reason)
        return folders[:count]

    def _list(self, result: Path) -> dict[str, Path]:
        """SNPE leaves a name as it is, so a slash in it makes a folder."""
        described = self._found.metadata
        listed = described.outputs if described else {}
        raws = [file for file in visible_files(result) if file.suffix.lower() == ".raw"]
        files: dict[str, Path] = {}
        # If a tensor has both a float and a native file, the newer is used.
        for file in sorted(raws, key=lambda file: (file.stat().st_mtime, file)):
            name = file.relative_to(result).with_suffix("").as_posix()
            name = name if name in listed else name.removesuffix(_NATIVE)
            if name in listed or not described:
                files[name] = file
        self._leave_out(sorted(set(raws) - set(files.values())), "an earlier run wrote them")
        return files

    def _leave_out(self, paths: list[Path], reason: str) -> None:
        if paths:
            self._notes.append(f"left out as stale, since {reason}: {_listing(paths)}")

    def _refuse_old(self, files: dict[str, Path]) -> None:
        others = [self._found.metadata.file] if self._found.metadata else []
        usual = statistics.median_low(file.stat().st_mtime for file in (*files.values(), *others))
        for file in files.values():
            if file.stat().st_mtime < usual - _ONE_RUN_SECONDS:
                raise InputError(
                    f"{file} is stale: it is much older than the files beside it; empty the folder and run again"
                )


def _listing(paths: list[Path]) -> str:
    listing = ", ".join(map(str, paths[:_MOST_PATHS_SHOWN]))
    if len(paths) > _MOST_PATHS_SHOWN:
        listing += f" and {len(paths) - _MOST_PATHS_SHOWN} more"
    return listing
