"""Which of a recording's graphs are checked, and on which inputs.

An application may split a model into several graphs, and pass each one's outputs on. Saver computes
nothing, so what it records for the later graphs' inputs is then whatever lay in memory.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core import InputError
from ...reports.wording import some
from .recording import Graph
from .tensors import Tensor

# ONNX Runtime names the parts of one model by its hash, and then by two counters.
_PART_OF_MODEL = re.compile(r"(QNNExecutionProvider_.*)_\d+_\d+")
_DEVIATIONS_IN_RANGE = 8  # Of the seeded codes.


class Choice:
    """The graph of the given name, or else all that were executed, side by side."""

    def __init__(self, recorded: Sequence[Graph], name: str | None, file: Path) -> None:
        self.notes: list[str] = []
        self.graphs = self._choose(recorded, name, file)
        self.links = _links(self.graphs)
        """The output of an earlier graph that an input of a later one is read from."""
        dummies = _dummies([graph for graph in recorded if graph.executions])
        inputs = (t for graph in self.graphs for t in graph.inputs if t not in self.links)
        self._seeded = [tensor for tensor in inputs if tensor in dummies]
        if len(self.graphs) > 1:
            self.notes.append(
                f"{len(self.graphs)} graphs are checked side by side; "
                f"-O graph=NAME picks one of {_names(self.graphs)}"
            )

    def _choose(self, recorded: Sequence[Graph], name: str | None, file: Path) -> list[Graph]:
        if not recorded:
            raise InputError(f"{file} records no graph; record the run again, up to its end")
        named = [graph for graph in recorded if name in (None, graph.name)]
        if not named:
            known = ", ".join(graph.name for graph in recorded)
            raise InputError(f"{file} has no graph '{name}'; it has {known}")
        built = [graph for graph in named if graph.outputs and graph.is_finalised]
        if not built:
            raise InputError(
                f"{file} does not build the whole of {_names(named)}: the recording ends early, "
                "or loads a context binary. Record a run that builds the graph"
            )
        chosen = [graph for graph in built if graph.executions] or built
        if left := [graph for graph in named if graph not in chosen]:
            self.notes.append(
                f"not checked, since the recording does not both build and run them: "
                f"{_names(left)}; -O graph=NAME picks one"
            )
        return chosen

    def notes_on_samples(self) -> Iterator[str]:
        if self._seeded:
            yield (
                f"seeded values stand for {some([t.name for t in self._seeded])}: Saver computes "
                "nothing, so it cannot record what one graph passes to another; --inputs gives "
                "the real ones"
            )
        if padded := sorted(name for graph in self.graphs for name in graph.padded):
            yield f"Saver has dropped the last fp16 value of {some(padded)}, which is taken as 0"

    def samples(self) -> Iterator[dict[Tensor, NDArray[Any]]]:
        """A graph that ran less often than another repeats its last inputs."""
        random = np.random.default_rng(0)
        for index in range(max(len(graph.executions) for graph in self.graphs)):
            sample = {}
            for graph in self.graphs:
                sample.update(graph.executions[min(index, len(graph.executions) - 1)])
            yield sample | {tensor: _seeded(tensor, random) for tensor in self._seeded}


def _links(graphs: Sequence[Graph]) -> dict[Tensor, Tensor]:
    """A tensor that is passed on keeps its name, type, shape and encoding."""

    def key(tensor: Tensor) -> object:
        return tensor.name, tensor.dtype, tensor.shape, tensor.encoding

    links: dict[Tensor, Tensor] = {}
    earlier: dict[object, Tensor] = {}
    for graph in graphs:
        links |= {t: earlier[key(t)] for t in graph.inputs if key(t) in earlier}
        earlier |= {key(tensor): tensor for tensor in graph.outputs}
    return links


def _dummies(graphs: Sequence[Graph]) -> set[Tensor]:
    """The real-valued inputs of each later part of a split model, unless the first part has them."""
    links = _links(graphs)
    dummies = set()
    models: set[str] = set()
    real: set[str] = set()
    for graph in graphs:
        part = _PART_OF_MODEL.fullmatch(graph.name)
        if (part and part[1] in models) or any(tensor in links for tensor in graph.inputs):
            dummies |= {t for t in graph.inputs if t.is_real and t.name not in real}
        else:
            real |= {tensor.name for tensor in graph.inputs}
        if part:
            models.add(part[1])
    return dummies


def _seeded(tensor: Tensor, random: np.random.Generator) -> NDArray[Any]:
    noise = random.standard_normal(tensor.shape)
    if not tensor.encoding:
        return np.asarray(noise).astype(tensor.dtype)
    codes = np.iinfo(tensor.dtype)
    spread = (codes.max - codes.min) / _DEVIATIONS_IN_RANGE
    values = np.rint(tensor.encoding.zero_points[0] + spread * noise)
    return np.asarray(np.clip(values, codes.min, codes.max)).astype(tensor.dtype)


def _names(graphs: Sequence[Graph]) -> str:
    return some([graph.name for graph in graphs])
