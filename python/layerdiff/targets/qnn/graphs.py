"""Which of a run's graphs is the model, and where its results lie."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ... import _core
from ...common.files import is_hidden
from . import metadata
from .lowering import Lowering
from .metadata import Metadata

_RESULT = re.compile(r"Result_(\d+)")


@dataclass(frozen=True)
class GraphResults:
    folders: list[Path]
    """Its Result_N, in order."""
    metadata: Metadata | None
    is_counted: bool
    """Whether the metadata's count of inferences is that of these folders alone."""


def has_results(folder: Path) -> bool:
    return _is_result(folder) or bool(_numbers(folder) or _graph_folders(folder))


def find(folder: Path, wanted: str, lowering: Lowering | None, notes: list[str]) -> GraphResults:
    """`folder` is the tool's output, one graph's folder in that, or one Result_N.

    With several graphs, each that ran has a folder of its name, and the metadata lies above those.
    """
    if _is_result(folder):
        described = _description(folder.resolve().parent, wanted, lowering, notes)
        return GraphResults([folder], described, is_counted=False)
    if not _numbers(folder):
        ran = _graph_folders(folder)
        listed = _by_folder(metadata.graphs_in(folder), list(ran))
        folder, wanted = ran[choose({n: listed.get(n) for n in ran}, wanted, lowering, notes)], ""
    described = _description(folder, wanted, lowering, notes)
    is_alone = described is not None and len(_graph_folders(described.file.parent)) <= 1
    return GraphResults(_in_order(folder), described, is_alone)


def choose(
    graphs: dict[str, Metadata | None], wanted: str, lowering: Lowering | None, notes: list[str]
) -> str:
    """The graph that the user wants, else the only one, else the only one that fits the model."""
    listing = ", ".join(graphs)
    if wanted:
        if named := _core.match_names([wanted], list(graphs), {}):
            return named[wanted]
        raise _core.InputError(f"there is no graph '{wanted}' to check; there is {listing}")
    if len(graphs) == 1:
        return listing
    if lowering is None:
        raise _core.InputError(f"there are several graphs ({listing}); give the folder of one")
    fitting = [name for name, graph in graphs.items() if graph is None or lowering.fits(graph)]
    if len(fitting) != 1:
        raise _core.InputError(
            f"there are several graphs ({listing}); say which is the model with -O graph=NAME"
        )
    notes.append(f"of the graphs {listing}, only {fitting[0]} fits the model, and it was checked")
    return fitting[0]


def _description(
    folder: Path, wanted: str, lowering: Lowering | None, notes: list[str]
) -> Metadata | None:
    """The metadata of the graph whose Result_N lie in `folder`."""
    if graphs := {graph.graph_name: graph for graph in metadata.graphs_in(folder)}:
        return graphs[choose({**graphs}, wanted, lowering, notes)]
    name = folder.resolve().name
    found = _by_folder(metadata.graphs_in(folder.resolve().parent), [name]).get(name)
    if found:
        choose({found.graph_name: found}, wanted, lowering, notes)  # It refuses another name.
    return found


def _by_folder(graphs: Sequence[Metadata], folders: list[str]) -> dict[str, Metadata]:
    by_name = {graph.graph_name: graph for graph in graphs}
    pairs = _core.match_names(list(by_name), folders, {})
    return {folder: by_name[name] for name, folder in pairs.items()}


def _is_result(folder: Path) -> bool:
    return bool(_RESULT.fullmatch(folder.resolve().name))


def _numbers(folder: Path) -> set[int]:
    return {int(m[1]) for path in folder.glob("Result_*") if (m := _RESULT.fullmatch(path.name))}


def _graph_folders(folder: Path) -> dict[str, Path]:
    return {
        path.name: path
        for path in sorted(folder.iterdir())
        if _numbers(path) and not is_hidden(path.name)
    }


def _in_order(folder: Path) -> list[Path]:
    numbers = _numbers(folder)
    if missing := sorted(set(range(len(numbers))) - numbers):
        raise _core.InputError(
            f"{folder / f'Result_{missing[0]}'} is missing; pull the folder again"
        )
    return [folder / f"Result_{number}" for number in sorted(numbers)]
