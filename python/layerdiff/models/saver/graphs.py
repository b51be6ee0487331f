"""Which of a recording's graphs are checked, and on which inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..._core import InputError
from .recording import Graph
from .tensors import Tensor


class Choice:
    """The graph of the given name, or else all that were executed, side by side."""

    def __init__(self, recorded: Sequence[Graph], name: str | None, file: Path) -> None:
        self.notes: list[str] = []
        self.graphs = self._choose(recorded, name, file)
        self.links = _links(self.graphs)
        """The output of an earlier graph that an input of a later one is read from."""
        if len(self.graphs) > 1:
            self.notes.append(
                f"{len(self.graphs)} graphs are checked side by side; -O graph=NAME picks one of "
                f"{_listing(self.graphs)}"
            )
        if sum(bool(graph.executions) for graph in recorded) > 1:
            self.notes.append(
                "Saver computes nothing, so a recorded input that the application made from "
                "another graph's results is not the real one; --inputs gives others"
            )

    def _choose(self, recorded: Sequence[Graph], name: str | None, file: Path) -> list[Graph]:
        if not recorded:
            raise InputError(f"{file} records no graph; record the run again, up to its end")
        named = [graph for graph in recorded if name in (None, graph.name)]
        if not named:
            raise InputError(f"{file} has no graph '{name}'; it has {_listing(recorded)}")
        built = [graph for graph in named if graph.outputs]
        if not built:
            raise InputError(
                f"{file} has no nodes with an output for {_listing(named)}: the recording ends "
                "early, or loads a context binary. Record a run that builds the graph"
            )
        executed = [graph for graph in built if graph.executions] or built
        if left := [graph for graph in named if graph not in executed]:
            self.notes.append(
                f"not checked, since the recording does not both build and run them: "
                f"{_listing(left)}; -O graph=NAME picks one"
            )
        return executed

    def samples(self) -> Iterator[dict[Tensor, NDArray[Any]]]:
        """A graph that ran less often than another repeats its last inputs."""
        for index in range(max(len(graph.executions) for graph in self.graphs)):
            sample = {}
            for graph in self.graphs:
                sample.update(graph.executions[min(index, len(graph.executions) - 1)])
            yield sample


def _links(graphs: Sequence[Graph]) -> dict[Tensor, Tensor]:
    """An application that splits a model passes each part's outputs on under their names. What
    Saver recorded for such an input is only the dummy that it had returned."""

    def key(tensor: Tensor) -> object:
        return tensor.name, tensor.dtype, tensor.shape, tensor.encoding

    links = {}
    earlier: dict[object, Tensor] = {}
    for graph in graphs:
        links |= {t: earlier[key(t)] for t in graph.inputs if key(t) in earlier}
        earlier |= {key(tensor): tensor for tensor in graph.outputs}
    return links


def _listing(graphs: Sequence[Graph]) -> str:
    return ", ".join(f"'{graph.name}'" for graph in graphs)
