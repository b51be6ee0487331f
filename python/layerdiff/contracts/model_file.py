"""A model whose original is one file in another form than ONNX."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .backend import Arrays
from .model import Model


@dataclass(frozen=True)
class ModelFile:
    """The file in memory, as it is stored or sent to workers. Its format takes it as a source."""

    form: str
    """Also the file's suffix."""
    name: str
    content: bytes = field(repr=False)
    options: Mapping[str, str] = field(default_factory=dict)
    """Those of its format with which it was read."""


class FileModel(Model):
    """With this, a format has workers, traces that can be run again, and reproducers."""

    file: ModelFile

    @abstractmethod
    def own_weights(self) -> Arrays:
        """As the file names and holds them, without settings such as shapes."""

    @abstractmethod
    def cut(
        self, inputs: Arrays, outputs: Sequence[str], weights: Arrays, names: Mapping[str, str]
    ) -> tuple[FileModel, Arrays]:
        """The part that leads from some tensors of the graph to others, and the inputs for it.

        `weights` replace those of `own_weights`. They and the inputs may have smaller shapes.
        `names` gives some inputs and outputs other names in the part. Raises `InputError` if
        that gives no valid model.
        """
