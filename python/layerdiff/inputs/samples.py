"""The user's inputs, in whatever form, as samples that fit the model."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from .._core import InputError
from ..common.files import natural, readable, visible_files
from ..contracts.backend import Arrays
from ..contracts.model import InputSpec, Model
from ..contracts.raw_form import CHANNEL_LAST_RANK
from ..tensor_files import polygraphy, safetensors_files
from ..tensor_files.numpy_files import Archive, as_array, read_npy
from . import input_list
from .folders import Folders, Place
from .media.reader import Item, Media, files_among
from .raw import RawInputs

Read = Callable[[], Arrays]

_SUFFIXES = (".npz", ".npy", ".pb", ".raw", ".safetensors")
_POLYGRAPHY_ITERATION = re.compile(r"\d{10}\.json")


class _Part(NamedTuple):
    origin: str
    read: Read
    is_whole: bool
    """Whether its arrays must be a whole sample."""
    item: Item | None = None
    place: Place | None = None


def read_samples(
    source: Any, model: Model, raw: RawInputs, media: Media, optional: Sequence[InputSpec] = ()
) -> Iterator[Arrays]:
    """Files of one tensor each are gathered, in order, until they make a sample."""
    specs = {spec.name: spec for spec in model.inputs}
    waiting: dict[str, deque[Callable[[], NDArray[Any]]]] = {name: deque() for name in specs}
    items: dict[str, deque[Item | None]] = {name: deque() for name in specs}
    folders = Folders(specs.keys() - media.shared)
    count = 0

    def tensor(origin: str, read: Read, name: str) -> NDArray[Any]:
        return conform(read()[name], specs[name], origin)

    for origin, read, whole, item, place in _parts(source, model, raw, media):
        arrays = read()
        unknown = [name for name in arrays if name not in specs]
        missing = [name for name in specs if name not in arrays]
        if unknown and (missing or not specs):
            raise InputError(
                f"{origin} holds '{unknown[0]}', which is no input of the model; it takes {_listing(model)}"
            )
        if whole and missing:
            raise InputError(f"{origin} lacks the input {specs[missing[0]]}")
        for name in specs.keys() & arrays.keys():
            # A file that must wait behind others is read again in its turn.
            held = read if waiting[name] else partial(dict, arrays)
            waiting[name].append(partial(tensor, origin, held, name))
            items[name].append(item)
            folders.add(name, place)
        while all(waiting.values()):
            folders.take_sample()
            for name in media.shared:
                waiting[name].append(waiting[name][0])
                items[name].append(None)
            made_of = [queue.popleft() for queue in items.values()]
            if any(made_of):
                media.items[count] = list(dict.fromkeys(filter(None, made_of)))
            count += 1
            extra = {
                s.name: conform(arrays[s.name], s, origin) for s in optional if s.name in arrays
            }
            yield {name: queue.popleft()() for name, queue in waiting.items()} | extra
            if waiting.keys() <= media.shared:
                break
    if any(queue for name, queue in waiting.items() if name not in media.shared):
        lacking = next(name for name, queue in waiting.items() if not queue)
        raise InputError(
            f"sample {count + 1} lacks the input {specs[lacking]}; add it with --inputs {lacking}=FILE"
        )
    if count == 0:
        raise InputError("the inputs hold no sample")


def check_media(source: Any, model: Model, media: Media) -> None:
    """Finds now what would stop the run at a late picture, sound or line."""
    parts = source if isinstance(source, list | tuple) else [source]
    named = [_split_name(os.fspath(x), model) for x in parts if isinstance(x, str | os.PathLike)]
    files = [(name, file) for name, path in named for file in _files(path)]
    taken = [(name, file) for name, file in files if media.takes(file)]
    media.starts_decoder = len(named) == len(parts) and len(taken) == len(files)
    if taken:
        given = Counter(name for name, _ in files)
        tensors = {name for name, file in files if file.suffix.lower() in _SUFFIXES}
        media.shared = {name for name in tensors if name and given[name] == 1}
    for _, file in taken:
        media.check(file)
    for name, file in taken:
        next(media.items_in(file, name))
    for _, file in files:
        if not os.path.exists(file):
            readable(file, "input list" if file.suffix.lower() == ".txt" else "input file")


def count_samples(source: Any, model: Model, raw: RawInputs, media: Media) -> int | None:
    """An estimate, from the number of files or items."""
    if isinstance(source, Mapping) or hasattr(source, "__array__"):
        return 1
    if isinstance(source, list | tuple):
        paths = [item for item in source if isinstance(item, str | os.PathLike)]
        if len(paths) < len(source):
            return len(source)
    elif isinstance(source, str | os.PathLike):
        paths = [source]
    else:
        return len(source) if isinstance(source, Sized) else None
    count = 0.0
    of_media: Counter[tuple[str | None, bool]] = Counter()
    named = (_split_name(os.fspath(path), model) for path in paths)
    for name, file in ((name, file) for name, path in named for file in _files(path)):
        suffix = file.suffix.lower()
        if suffix == ".json":
            return None
        if media.takes(file):
            of_media[name, suffix == ".txt"] += media.count(file)
        elif suffix == ".txt":
            count += len(list(raw.samples_in(file, model.inputs)))
        elif suffix in (".npz", ".safetensors"):
            count += 1
        elif name not in media.shared:  # A file of one tensor.
            count += 1 / max(len(model.inputs), 1)
    # A picture and a line, or files for two inputs, make one sample together.
    return round(count) + max(of_media.values(), default=0)


def conform(array: NDArray[Any], spec: InputSpec, origin: str) -> NDArray[Any]:
    """Give the array its input's type and, if it lacks one, a batch axis. No integer may change."""
    if not spec.fits(array.shape) and spec.fits((1, *array.shape)):
        array = array[None]
    if not spec.fits(array.shape):
        hint = "reshape or resize it"
        if array.ndim >= CHANNEL_LAST_RANK and spec.fits(np.moveaxis(array, -1, 1).shape):
            hint = "it looks channel-last, so transpose it"
        raise InputError(f"{origin} has shape {list(array.shape)} for the input {spec}; {hint}")
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype, copy=False)
    if "float" not in spec.dtype.name and not np.array_equal(converted, array):
        raise InputError(
            f"{origin} holds {array.dtype.name} values that do not fit the input {spec}"
        )
    return converted


def _listing(model: Model) -> str:
    return ", ".join(map(str, model.inputs)) or "none"


def _parts(source: Any, model: Model, raw: RawInputs, media: Media) -> Iterator[_Part]:
    if isinstance(source, Mapping):
        arrays = {name: as_array(x, f"the input '{name}'") for name, x in source.items()}
        yield _Part("the sample", arrays.copy, True)
    elif isinstance(source, str | os.PathLike):
        name, path = _split_name(os.fspath(source), model)
        for file in _files(path):
            if media.takes(file):
                for item in media.items_in(file, name):
                    yield _Part(item.origin, item.read, False, item)
            elif file.suffix.lower() == ".txt":
                yield from _listed(file, model, raw)
            elif file.suffix.lower() == ".json":
                for readers in polygraphy.read(file):
                    yield _Part(
                        str(file), {key: read() for key, read in readers.items()}.copy, True
                    )
            else:
                yield _Part(
                    str(file),
                    partial(_read, file, name, model, raw),
                    False,
                    None,
                    Place(file, path),
                )
    elif hasattr(source, "__array__"):
        yield from _parts({_input_for("the array", "", model).name: source}, model, raw, media)
    elif isinstance(source, Iterable):
        for part in source:
            yield from _parts(part, model, raw, media)
    else:
        raise InputError(
            f"inputs must be a dict of arrays, a path, or a list of those, not {type(source).__name__}"
        )


def _listed(file: Path, model: Model, raw: RawInputs) -> Iterator[_Part]:
    for files in raw.samples_in(file, model.inputs):
        arrays = {spec.name: raw.read_listed(files, spec) for spec in model.inputs}
        yield _Part(", ".join(str(parts[0]) for parts in files.values()), arrays.copy, True)


def _split_name(text: str, model: Model) -> tuple[str | None, str]:
    for spec in model.inputs:
        if text.startswith(f"{spec.name}=") and not os.path.exists(text):
            return spec.name, text.removeprefix(f"{spec.name}=")
    return None, text


def _files(text: str) -> list[Path]:
    path = Path(text)
    if (path / input_list.FILE).is_file():
        return [path / input_list.FILE]
    if path.is_dir():
        # ONNX's test data keeps the expected outputs beside the inputs.
        visible = visible_files(path)
        files = [
            file
            for file in visible
            if (file.suffix.lower() in _SUFFIXES or _POLYGRAPHY_ITERATION.fullmatch(file.name))
            and not re.fullmatch(r"output_\d+\.pb", file.name)
        ]
        files = files or files_among(visible, path)
        if not files:
            raise InputError(
                f"the folder {path} has no {', '.join(_SUFFIXES)} file, and no picture, sound or text"
            )
        return files
    if path.exists() or not any(c in text for c in "*?["):
        return [path]
    matches = sorted(map(Path, glob.glob(text, recursive=True)), key=natural)
    if not matches:
        raise InputError(f"no file matches {text}")
    return [file for match in matches for file in _files(str(match))]


def _input_for(origin: object, label: str, model: Model) -> InputSpec:
    for spec in model.inputs:
        if label in (spec.name, re.sub(r"\W", "_", spec.name)) or len(model.inputs) == 1:
            return spec
    numbered = re.fullmatch(r"input_(\d+)", label)
    if numbered and int(numbered[1]) < len(model.inputs):
        return model.inputs[int(numbered[1])]
    raise InputError(
        f"cannot tell which input {origin} is; give it as NAME=FILE. The model takes {_listing(model)}"
    )


def _read(path: Path, name: str | None, model: Model, raw: RawInputs) -> Arrays:
    file = readable(path, "input file")
    suffix = file.suffix.lower()
    if suffix == ".npz":
        with closing(Archive(file)) as archive:
            if archive.names == ["arr_0"] or (name and len(archive.names) == 1):
                name = name or _input_for(file, file.stem, model).name
                return {name: archive.read(archive.names[0])}
            return {key: archive.read(key) for key in archive.names}
    if suffix == ".safetensors":
        return {key: read() for key, read in safetensors_files.read(file).items()}
    if suffix == ".pb":
        try:
            tensor = onnx.TensorProto.FromString(file.read_bytes())
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                raise ValueError("its data is in another file")
            array = as_array(onnx.numpy_helper.to_array(tensor), str(file))
        except (DecodeError, ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{file} is not a whole ONNX tensor ({error}); write it again"
            ) from None
        if name:
            return {name: array}
        if any(spec.name == tensor.name for spec in model.inputs):
            return {tensor.name: array}
        return {_input_for(file, file.stem, model).name: array}
    if suffix not in _SUFFIXES:
        raise InputError(
            f"cannot read inputs from {file}: use {', '.join(_SUFFIXES)}, a picture, a .wav, "
            "a .txt of sentences or of raw files, or Polygraphy's .json"
        )
    spec = _input_for(file, name or file.stem, model)
    return {spec.name: read_npy(file) if suffix == ".npy" else raw.read([file], spec, listed=False)}
