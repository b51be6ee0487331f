"""Opening tensors that were recorded elsewhere, with the dump readers of the specs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from .._core import InputError
from ..common.files import readable
from ..contracts.backend import Arrays, Backend
from ..contracts.dump import Dump, recording_of
from ..contracts.live import Context
from ..tensor_files.numpy_files import as_array
from . import registry


def is_recorded(target: object) -> bool:
    """Whether the user means recorded tensors, and not something to run."""
    if isinstance(target, Backend):
        return False
    if isinstance(target, Dump | Mapping | os.PathLike):
        return True
    if registry.find(target):
        return False
    if isinstance(target, str):  # What does not look like a path is a misspelt name.
        return Path(target).exists() or bool(Path(target).suffix) or os.sep in target
    return True


def open_dump(source: object, stack: ExitStack, context: Context | None = None) -> Dump:
    """Open a dict of arrays, a file or a folder. `context` has the model, if there is one."""
    if isinstance(source, Dump):
        dump = source
    elif isinstance(source, Mapping):
        dump = _of_samples("recorded arrays", [source])
    elif not isinstance(source, str | os.PathLike):
        raise InputError(
            f"a target is a backend's name, a path, a Backend or a dict of arrays, not {type(source).__name__}"
        )
    elif Path(source).is_dir():
        dump = _open_folder(Path(source), context)
    else:
        dump = _open_file(readable(source, "recorded target"), context)
    if dump.close:
        stack.callback(dump.close)
    if context:
        context.allow_only("this recorded target", *dump.options)
    return dump


def _of_samples(name: str, samples: Dump | Sequence[Arrays]) -> Dump:
    if isinstance(samples, Dump):
        return samples
    recordings = []
    for sample in samples:
        arrays = {str(k): as_array(x, f"the recorded tensor '{k}'") for k, x in sample.items()}
        recordings.append(recording_of(arrays))
    return Dump.of(name, recordings)


def _open_folder(folder: Path, context: Context | None) -> Dump:
    kinds = []
    for spec in registry.specs():
        for kind, read in spec.dump_folders.items():
            if (found := read(folder, context)) is not None:
                return _of_samples(f"{folder.resolve().name}/", found)
            kinds.append(kind)
    raise InputError(f"the folder {folder} has neither {' nor '.join(kinds)}")


def _open_file(file: Path, context: Context | None) -> Dump:
    kinds = []
    for spec in registry.specs():
        for kind, read in spec.dump_files.items():
            if (found := read(file, context)) is not None:
                return _of_samples(file.name, found)
            kinds.append(kind)
    first, *others, last = kinds
    raise InputError(f"{file} is neither {first} nor {', '.join(others)} or {last} file")
