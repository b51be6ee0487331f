"""Lines of text as a model's inputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core import InputError
from ...common import extras
from ...common.files import read_text
from ...contracts.model import InputSpec, Model
from .fitting import choose_input, wanted_length
from .recipe import EXTRA, Recipe

_FILE = "tokenizer.json"
_COMPANIONS = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}
"""By a word in their names, the inputs that come with the tokens."""
_OF_OTHERS = ("pixel", "decoder_")
_USUAL_PADDING = ("[PAD]", "<pad>")
_LONGEST = 1 << 24  # A tokenizer without a limit gives 1e30 as its model_max_length.


def _role(spec: InputSpec) -> str | None:
    name = spec.name.lower()
    return next((role for word, role in _COMPANIONS.items() if word in name), None)


def token_inputs(inputs: Sequence[InputSpec]) -> list[InputSpec]:
    return [
        spec
        for spec in inputs
        if spec.dtype.kind in "iu"
        and (spec.shape is None or len(spec.shape) in (1, 2))
        and not _role(spec)
    ]


def lines(file: Path) -> list[tuple[int, str]]:
    """Those that are not empty, with their numbers."""
    every = enumerate(re.split(r"\r\n?|\n", read_text(file, "text file")), 1)
    found = [(number, line.strip()) for number, line in every if line.strip()]
    if not found:
        raise InputError(f"the text file {file} has only empty lines")
    return found


def load_tokenizer(recipe: Recipe) -> Any:
    file = recipe.find(_FILE)
    if file is None:
        raise InputError(
            f"text needs the model's {_FILE}, and there is none beside it; "
            "name one with --preprocess from=PATH"
        )
    library, text = extras.load("tokenizers", EXTRA), read_text(file, "tokenizer")
    try:
        return library.Tokenizer.from_str(text)
    except Exception as error:  # It has no narrower type.
        raise InputError(f"{file} is no {_FILE}: {error}") from None


class Texts:
    def __init__(
        self, recipe: Recipe, model: Model, named: InputSpec | None, is_prompt: bool
    ) -> None:
        """A prompt is not padded, since a decoder goes on from its last token."""
        self._recipe = recipe
        able = token_inputs([named] if named else model.inputs)
        self._spec = spec = choose_input("text", able, model.inputs)
        if not is_prompt and any(other.name.startswith("past") for other in model.inputs):
            raise InputError("the model takes a KV cache, so give --steps N to run it on text")
        self._companions = {
            other: role
            for other in model.inputs
            if (role := _role(other)) and not other.name.startswith(_OF_OTHERS)
        }
        self._rows = model.table_rows(spec.name)
        self._tokenizer = tokenizer = load_tokenizer(recipe)
        self._checked: set[Path] = set()

        length = wanted_length(recipe, spec, -1)
        own = tokenizer.truncation or {}
        self._most = length or own.get("max_length") or self._stated_limit()
        if self._most:
            if self._most <= tokenizer.num_special_tokens_to_add(False):
                raise InputError(f"a length of {self._most} leaves no room for a token of the text")
            tokenizer.enable_truncation(self._most, direction=own.get("direction", "right"))
        if is_prompt:
            tokenizer.no_padding()
        elif length:
            padding = tokenizer.padding or {"pad_id": self._pad_id()}
            tokenizer.enable_padding(**{**padding, "length": length, "pad_to_multiple_of": None})
        recipe.say(f"each line of text became '{spec.name}' by {_FILE}{self._padding_in_words()}")

    def _stated_limit(self) -> int | None:
        config = self._recipe.published("config.json")
        limits = [
            self._recipe.published("tokenizer_config.json").get("model_max_length"),
            config.get("max_position_embeddings"),
            config.get("n_positions"),
        ]
        return min((x for x in limits if isinstance(x, int) and 0 < x < _LONGEST), default=None)

    def _pad_id(self) -> int:
        token = self._recipe.published("tokenizer_config.json").get("pad_token")
        if isinstance(token, dict):
            token = token.get("content")
        config = self._recipe.published("config.json")
        ids = [
            self._tokenizer.token_to_id(token) if isinstance(token, str) else None,
            config.get("pad_token_id"),
            *map(self._tokenizer.token_to_id, _USUAL_PADDING),
            config.get("eos_token_id"),
        ]
        return next((x for x in ids if isinstance(x, int) and x >= 0), 0)

    def _padding_in_words(self) -> str:
        padding = self._tokenizer.padding
        if not padding or not padding["length"]:
            return ""
        words = f", padded to {padding['length']} tokens with id {padding['pad_id']}"
        if "mask" in self._companions.values():
            return f"{words} and masked"
        return f"{words}; the model takes no mask, so the padding counts as data"

    def check(self, file: Path) -> None:
        """Tokenises the whole file, which is quick, so that no fault shows late in the run."""
        if file in self._checked:
            return
        cut = []
        for number, line in lines(file):
            encoding = self._encoded(line)
            if not any(encoding.attention_mask):
                raise InputError(f"line {number} of {file} has no token")
            if self._rows and max(encoding.ids) >= self._rows:
                raise InputError(
                    f"line {number} of {file} has the token {max(encoding.ids)}, but the model "
                    f"knows only {self._rows}; the {_FILE} is another model's"
                )
            if encoding.overflowing:
                cut.append(number)
        if cut:
            others = f" and {len(cut) - 1} more were" if len(cut) > 1 else " was"
            self._recipe.say(f"line {cut[0]} of {file.name}{others} cut to {self._most} tokens")
        self._checked.add(file)

    def _encoded(self, line: str) -> Any:
        try:
            return self._tokenizer.encode(line)
        except Exception as error:
            raise InputError(f"the {_FILE} cannot encode '{line}': {error}") from None

    def read(self, line: str) -> dict[str, NDArray[Any]]:
        encoding = self._encoded(line)
        mask = np.array(encoding.attention_mask)
        made = {
            "mask": mask,
            "types": encoding.type_ids,
            "positions": (np.arange(len(mask)) - mask.argmax()).clip(0),
        }
        rows = {self._spec: encoding.ids} | {s: made[role] for s, role in self._companions.items()}
        return {
            spec.name: np.array(row if spec.shape and len(spec.shape) == 1 else [row], np.int64)
            for spec, row in rows.items()
        }
