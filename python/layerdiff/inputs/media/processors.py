"""The processors of transformers, which follow a preprocessor_config.json."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any

from ..._core import InputError
from ...common import extras
from ...common.files import scratch_folder, write_text
from .recipe import EXTRA, Recipe, read_object

FILES = ("preprocessor_config.json", "processor_config.json")
_NORMALISATION = ("image_mean", "image_std", "rescale_factor")


class Processor:
    def __init__(self, file: Path, recipe: Recipe, loader: str, **keywords: str) -> None:
        """`loader` names the class of transformers that picks the processor."""
        self.file = file
        own_name = file.name if file.name in FILES else FILES[0]
        documents = {own_name: read_object(file), "config.json": recipe.published("config.json")}
        with ExitStack() as stack, self._blamed_on_file():
            # It gets copies in plain UTF-8, which is all that it reads.
            folder = scratch_folder(stack)
            for name, document in documents.items():
                write_text(folder / name, json.dumps(document))
            self._processor = getattr(extras.load("transformers", EXTRA), loader).from_pretrained(
                folder, local_files_only=True, trust_remote_code=False, **keywords
            )
        self.settings: dict[str, Any] = self._processor.to_dict()
        self._require_numbers()

    def _require_numbers(self) -> None:
        """The library takes anything here, and a NaN would leave little of the model checked."""
        for key in _NORMALISATION:
            given = self.settings.get(key)
            values = given if isinstance(given, list | tuple) else [given]
            if given is not None and not all(isinstance(x, Real) and isfinite(x) for x in values):
                raise InputError(f"{key} in {self.file} must hold finite numbers, not {given}")

    def __str__(self) -> str:
        return f"{self.file.name} ({type(self._processor).__name__.removesuffix('Pil')})"

    def __call__(self, content: Any, **keywords: Any) -> dict[str, Any]:
        with self._blamed_on_file():
            return dict(self._processor(content, return_tensors="np", **keywords))

    @contextmanager
    def _blamed_on_file(self) -> Iterator[None]:
        """The library raises errors of any type, and warns of backends that are not used here."""
        level = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            reason = " ".join(str(error).split()).partition(". ")[0]
            if reason.startswith("Unrecognized"):
                reason = "neither it nor a config.json beside it names a processor for such files"
            raise InputError(
                f"transformers cannot follow {self.file}: {reason}; "
                "say what to do with --preprocess instead"
            ) from None
        finally:
            logging.disable(level)
