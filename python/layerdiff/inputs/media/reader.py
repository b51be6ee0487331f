"""Which files are pictures, sound or text, and the samples that they hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core import InputError
from ...common import extras
from ...contracts.backend import Arrays
from ...contracts.model import InputSpec, Model
from .. import input_list
from . import texts
from .fitting import fixed_extent
from .recipe import EXTRA, Recipe

if TYPE_CHECKING:
    from .pictures import Pictures
    from .sounds import Sounds

# HEIC and AVIF do not decode. They are listed so that a folder's are not passed over in silence.
_PICTURES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
    *(".heic", ".avif"),
)
_SOUNDS = (".wav", ".flac", ".ogg", ".mp3")
_DECODER_TOKENS = "decoder_input_ids"


@dataclass(frozen=True, slots=True)
class Item:
    """One picture, sound or line. It holds no tensor."""

    origin: str
    name: str
    """Without folders."""
    read: Callable[[], Arrays]
    show: Callable[[], dict[str, str]] = dict


def files_among(files: Sequence[Path], folder: Path) -> list[Path]:
    """The samples of a folder that has no tensors. Beside pictures or sound, text is a caption."""
    pictures, sounds, text = (
        [file for file in files if file.suffix.lower() in suffixes]
        for suffixes in (_PICTURES, _SOUNDS, (".txt",))
    )
    if pictures and sounds:
        raise InputError(
            f"the folder {folder} has both pictures and sound; "
            f"choose with a glob such as '{folder / '*'}{sounds[0].suffix}'"
        )
    return pictures or sounds or text


class Media:
    def __init__(self, model: Model, recipe: Recipe, is_stepped: bool) -> None:
        self._model = model
        self._recipe = recipe
        self._is_stepped = is_stepped
        self._specs = {spec.name: spec for spec in model.inputs}
        self._pictures: dict[str | None, Pictures] = {}
        self._sounds: dict[str | None, Sounds] = {}
        self._texts: dict[str | None, texts.Texts] = {}
        self.starts_decoder = False
        """Set it if no other file gives the first token of an encoder-decoder."""
        self.shared: set[str] = set()
        """The inputs that have one file of a tensor, which goes with every picture, sound or line."""
        self.items: dict[int, list[Item]] = {}
        """What each sample that has been read was made of."""

    def takes(self, file: Path) -> bool:
        if file.suffix.lower() == ".txt":
            return bool(texts.token_inputs(self._model.inputs)) and not input_list.is_one(file)
        return file.suffix.lower() in _PICTURES + _SOUNDS

    def count(self, file: Path) -> int:
        return len(texts.lines(file)) if file.suffix.lower() == ".txt" else 1

    def check(self, file: Path) -> None:
        """Raises if a picture or a sound does not decode."""
        with extras.needed(EXTRA):
            if file.suffix.lower() in _PICTURES:
                from . import picture_files

                picture_files.decode(file, roughly=True)
            elif file.suffix.lower() in _SOUNDS:
                from . import sounds

                sounds.decode(file)

    def items_in(self, file: Path, name: str | None) -> Iterator[Item]:
        """`name` is the input that the user gave the file for."""
        named = self._specs[name] if name else None
        if file.suffix.lower() in _PICTURES:
            yield self._picture(file, name, named)
        elif file.suffix.lower() in _SOUNDS:
            if name not in self._sounds:
                with extras.needed(EXTRA):
                    from .sounds import Sounds
                self._sounds[name] = Sounds(self._recipe, self._model.inputs, named)
            yield Item(str(file), file.name, partial(self._read, self._sounds[name].read, file))
        else:
            if name not in self._texts:
                self._texts[name] = texts.Texts(self._recipe, self._model, named, self._is_stepped)
            self._texts[name].check(file)
            for number, line in texts.lines(file):
                read = partial(self._read, self._texts[name].read, line)
                where = f"line {number} of {file}"
                yield Item(where, f"{file.name}:{number}", read, partial(dict, text=line))

    def _picture(self, file: Path, name: str | None, named: InputSpec | None) -> Item:
        with extras.needed(EXTRA):
            from .picture_files import data_uri
            from .pictures import Pictures
        if name not in self._pictures:
            self._pictures[name] = Pictures(self._recipe, self._model.inputs, named)
        pictures = self._pictures[name]
        read = partial(self._read, pictures.read, file)
        return Item(str(file), file.name, read, lambda: {"picture": data_uri(pictures.seen(file))})

    def _read(self, read: Callable[[Any], Arrays], source: object) -> Arrays:
        arrays = {**read(source), **self._decoder_start}
        for name, array in arrays.items():
            batch = fixed_extent(self._specs[name], 0)
            if batch and batch > 1 and array.ndim > 1 and len(array) == 1:
                self._recipe.say(f"each sample was repeated to fill the model's batch of {batch}")
                arrays[name] = np.repeat(array, batch, axis=0)
        return arrays

    @cached_property
    def _decoder_start(self) -> Arrays:
        spec = self._specs.get(_DECODER_TOKENS)
        if not spec or not self.starts_decoder or self._is_stepped:
            return {}
        token = self._recipe.published("config.json").get("decoder_start_token_id")
        if not isinstance(token, int):
            raise InputError(
                f"the model also takes {spec}, and no config.json beside it has a "
                f"decoder_start_token_id; add --inputs {spec.name}=FILE"
            )
        self._recipe.say(f"'{spec.name}' is the start token of config.json, {token}")
        shape = (1, fixed_extent(spec, -1) or 1)
        masks = self._specs.keys() & {"decoder_attention_mask"}
        return {spec.name: np.full(shape, token)} | {name: np.ones(shape) for name in masks}

    def shown(self, index: int) -> dict[str, Any] | None:
        items = self.items.get(index)
        if not items:
            return None
        shown: dict[str, Any] = {"name": ", ".join(item.name for item in items)}
        for item in reversed(items):
            with suppress(InputError):  # The file may have gone since the run.
                shown |= item.show()
        return shown

    @cached_property
    def _tokenizer(self) -> Any:
        with suppress(InputError):
            return texts.load_tokenizer(self._recipe)
        return None

    def words(self, ids: Sequence[int]) -> list[str] | None:
        tokenizer = self._tokenizer
        if tokenizer is None:
            return None
        known = range(tokenizer.get_vocab_size())
        return [
            tokenizer.decode([x], skip_special_tokens=False) if x in known else f"<{x}>"
            for x in map(int, ids)
        ]

    def labels(self) -> dict[int, str]:
        with suppress(InputError, AttributeError, ValueError):
            names = self._recipe.published("config.json").get("id2label", {})
            return {int(index): str(name) for index, name in names.items()}
        return {}
