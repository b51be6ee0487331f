"""A model is a graph for the core, plus the original that a target runs."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .backend import Arrays
from .steps import Steps

MIXED_PRECISION = "layerdiff.mixed_precision"
"""The key in `Model.metadata` of a model that says itself which of its nodes are in fp16."""
COUNTED_NAMES = "layerdiff.counted_names"
"""The key of a model whose tensors are named by counting, which another export does otherwise."""
CHIP = "layerdiff.chip"
"""The key of the chip that a model was recorded for, which a target may take as its default."""


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """A dynamic dimension is its name. None if even the rank is unknown."""

    def __str__(self) -> str:
        shape = "" if self.shape is None else f"[{','.join(map(str, self.shape))}]"
        return f"'{self.name}' ({self.dtype.name}{shape})"

    def fits(self, shape: Sequence[int | str] | None) -> bool:
        """What is dynamic or unknown on either side fits anything."""
        if shape is None or self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            a == b or isinstance(a, str) or isinstance(b, str)
            for a, b in zip(shape, self.shape, strict=True)
        )


class Model(ABC):
    """A format's subclass sets `name`, `graph` and `inputs`. Most methods have a default."""

    name: str
    graph: _core.Graph
    """The model in the reference's operators, under its own names."""
    inputs: list[InputSpec]
    path: Path | None = None
    """The file that it was read from."""
    forms: tuple[str, ...] = ()
    """The forms in which a target can be given the original, such as "onnx"."""
    framework = "its framework"
    """What messages call the one that computes `run_in_framework`."""
    evaluator: str | None = None
    """The same for the nodes that the core cannot compute, unless that is `onnx.reference`."""
    notes: Sequence[str] = ()
    """What the user should know of how it was read."""
    samples: Sequence[Arrays] = ()
    """The inputs that its file holds, if any."""
    notes_on_samples: Sequence[str] = ()
    """What the user should know if those are used."""
    stands_for: Mapping[str, str] = MappingProxyType({})
    """In a target model: the model's name for each output that has another one here."""
    given_names: Set[str] = frozenset()
    """Those that its nodes have in the user's file, if the format lets a node have none."""

    @property
    @abstractmethod
    def sha256(self) -> str:
        """Of the original."""

    @abstractmethod
    def original(self, form: str, scratch: Path) -> Path:
        """The file of the original in one of `forms`. If there is none yet, it goes in `scratch`."""

    @cached_property
    def _document(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self.graph.document()[0])
        return document

    @property
    def outputs(self) -> list[str]:
        return list(self._document["outputs"])

    @property
    def computed(self) -> list[str]:
        """The result of every node, in order."""
        return [name for node in self._document["nodes"] for name in node["outputs"] if name]

    @property
    def unnamed_nodes(self) -> list[str]:
        """What the graph calls the nodes that the file leaves unnamed, in the file's order."""
        given = self.given_names
        places = {}
        for node in self._document["nodes"] if "" in given else ():
            name = node["name"].partition("/")[0]  # A function's nodes are named below its call.
            found = re.fullmatch(r"(.+)_(\d+)", name)
            if found and name not in given and node["name"] not in given and found[1] not in given:
                places[name] = int(found[2])
        return sorted(places, key=places.__getitem__)

    @property
    def input_order(self) -> list[str]:
        """The names of the inputs, as an exporter would list them."""
        return [spec.name for spec in self.inputs]

    @property
    def weights(self) -> set[str]:
        return set(self._document["constants"])

    @property
    def metadata(self) -> Mapping[str, str]:
        return {}

    @cached_property
    def sources(self) -> dict[str, dict[str, Any] | None]:
        """The module and the line that each node came from, by the node's name."""
        return {}

    def attributes(self) -> dict[str, dict[str, str]]:
        """The attributes of each node as short texts, by the node's name."""
        return {}

    def weight_files(self) -> list[Path]:
        """The files that the weights are read from, while the model is in use."""
        return []

    def table_rows(self, name: str) -> int | None:
        """The size of the smallest table in which the values of an input are looked up."""
        return None

    def worth_tapping(self, names: list[str]) -> list[str]:
        """Leaves out the tensors that only the graph has, and the original lacks."""
        return names

    def as_shipped(self, form: str) -> Model:
        """What the user would give a target that takes `form`, if that is not the original."""
        return self

    def steps(self) -> Steps | None:
        """The original as data, for the reproducers of a target that does not take ONNX."""
        return None

    def begin_sample(self, sample: Arrays) -> None:  # noqa: B027
        """Called before the graph is computed on a sample."""

    def run_in_framework(self, sample: Arrays, tapped: bool) -> dict[str, NDArray[Any]] | None:
        """What the framework that the model came from computes, if that is at hand."""
        return None

    def evaluate(
        self, interpreter: _core.Interpreter, sample: Arrays, names: list[str]
    ) -> dict[str, NDArray[Any]]:
        """The reference's values of those of `names` that it can compute."""
        found = _core.simulator(interpreter, "", "").record(self.graph, sample, names)
        return {name: found.read(name) for name in found.names()}
