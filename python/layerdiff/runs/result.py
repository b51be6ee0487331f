"""The result of a diagnosis."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .. import _core
from ..common import extras
from ..common.files import PathLike, write_text
from ..driving.describing import is_known_target, version_keys, with_runtimes
from ..reports import graph, junit, markdown, notebook, redaction, table, terminal, viewers
from .reproducer_folder import zipped

VERDICTS = ("divergent", "inconclusive", "match")
"""The worst comes first."""

_T = TypeVar("_T")


class Record(Mapping[str, Any]):
    """A read-only part of the result's JSON. Its keys are attributes too, and scores are floats."""

    def __init__(self, data: Mapping[str, Any], scores: bool = False) -> None:
        self._data = data
        self._scores = scores

    def __getitem__(self, key: str) -> Any:
        value = self._data[key]
        if self._scores and isinstance(value, str):
            return float(value)
        scores = self._scores or key in ("total", "own", "kernel", "allowance", "impact", "loss")
        return Record(value, scores) if isinstance(value, dict) else copy.copy(value)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._data:
            raise AttributeError(key)
        return self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return repr(self._data)


class Result:
    """What `check`, `compare` or `load` returns. `str(result)` is the terminal's summary."""

    def __init__(self, data: dict[str, Any], _file: Path | None = None) -> None:
        self._data = data
        self._file = _file

    def _present(self, present: Callable[[dict[str, Any]], _T]) -> _T:
        """A result that was read from a file may be damaged anywhere, so any error is blamed on it."""
        try:
            return present(self._data)
        except Exception as error:
            if self._file is None:
                raise
            raise _core.InputError(
                f"the result {self._file} is damaged ({error!r}); run the check again"
            ) from None

    def _report(self, render: Callable[[dict[str, Any]], str]) -> str:
        return self._present(lambda data: render(with_runtimes(data)))

    @property
    def verdict(self) -> str:
        """One of "match", "divergent" and "inconclusive"."""
        return str(self._data["verdict"])

    @property
    def first_divergent(self) -> Record | None:
        """The first of `findings`, or None."""
        return next(iter(self.findings), None)

    @property
    def findings(self) -> list[Record]:
        """What is blamed, in graph order. Each has a `layer`, a `kind`, a `cause` and an `impact`."""
        return [Record(finding) for finding in self._data["findings"]]

    @property
    def remarks(self) -> list[Record]:
        """True deviations that are too small to matter. They are no part of the verdict."""
        return [Record(remark) for remark in self._data.get("remarks", ())]

    @property
    def layers(self) -> list[Record]:
        """Every layer in graph order, with its `status` and its `total`, `own` and `kernel` errors."""
        return [Record(layer) for layer in self._data["layers"]]

    @property
    def outputs(self) -> list[Record]:
        """Each output of the model, with its `total` error and whether it is `within_budget`."""
        return [Record(output) for output in self._data["outputs"]]

    @property
    def baseline(self) -> Record | None:
        """The comparison with a baseline, if one was given. Its `verdict` then decides a test."""
        held = self._data.get("baseline")
        return Record(held) if held else None

    @property
    def task(self) -> Record | None:
        """The task's score, if one was asked for and a sample was scored."""
        task = self._data.get("task")
        return task and Record({**task, "score": float(task["score"]), "mean": float(task["mean"])})

    def rank(self, metric: str = "sqnr_db", error: str = "total") -> list[Record]:
        """The layers, worst first, by a metric of their "total", "own" or "kernel" error."""
        metrics = self._data["metrics"]
        if metric not in metrics:
            raise _core.InputError(f"unknown metric '{metric}': use one of {', '.join(metrics)}")
        if error not in ("total", "own", "kernel"):
            raise _core.InputError(f"unknown error '{error}': use total, own or kernel")
        measured = [layer for layer in self.layers if metric in layer[error]]
        scores = [layer[error][metric] for layer in measured]
        return [measured[i] for i in _core.rank(scores, metrics[metric]["higher_is_better"])]

    def to_dict(self) -> dict[str, Any]:
        """A copy of the whole result, as `save_json` writes it."""
        return copy.deepcopy(self._data)

    def to_dataframe(self) -> Any:
        """The layers as a `pandas.DataFrame`, with the columns of the CSV."""
        return extras.load("pandas", "pandas").DataFrame(self._present(table.columns))

    def save_json(self, path: PathLike) -> None:
        """Write the whole result, which `load` reads back."""
        write_text(path, as_json(self))

    def save_html(self, path: PathLike, repro: PathLike | None = None) -> None:
        """Write the report as one file. `repro` is a reproducer's folder, to embed as a download."""
        from ..reports import html  # Jinja is slow to import.

        archive = None
        if repro is not None:
            archive = zipped(Path(repro), bool(self._data["environment"].get("redacted")))
        write_text(path, self._report(lambda data: html.render(data, archive)))

    def save_csv(self, path: PathLike) -> None:
        """Write a table with one row for each layer."""
        write_text(path, self._report(table.render))

    def save_svg(self, path: PathLike) -> None:
        """Draw the graph, coloured by status."""
        write_text(path, self._report(graph.render))

    def save_markdown(self, path: PathLike) -> None:
        """Write the summary, for a ticket."""
        write_text(path, self._report(markdown.render))

    def save_junit(self, path: PathLike) -> None:
        """Write a test report for CI, as JUnit XML."""
        write_text(path, self._report(junit.render))

    def save_model_explorer(self, path: PathLike) -> None:
        """Write node data, which colours the model's graph in Model Explorer."""
        write_text(path, self._report(viewers.model_explorer))

    def save_netron(self, path: PathLike) -> None:
        """Write an attachment, which Netron shows in the sidebar of each node."""
        write_text(path, self._report(viewers.netron))

    def redacted(self) -> Result:
        """A copy that is safe to pass on: it has names, shapes and scores, but no tensor value,
        weight, path or text of the target's."""
        data = self._present(lambda x: redaction.redacted(x, is_known_target, version_keys()))
        return Result(data, self._file)

    def __str__(self) -> str:
        return self._report(terminal.render)

    def _repr_html_(self) -> str:
        return self._report(notebook.render)

    def __repr__(self) -> str:
        first = self.first_divergent
        place = f" at {first.layer!r}" if first else ""
        return f"<layerdiff.Result {self.verdict}{place}>"


def view_of(result: Result) -> dict[str, Any]:
    """`to_dict` without the copy, for code that only reads."""
    return result._data


def as_json(result: Result) -> str:
    return json.dumps(view_of(result), indent=1, allow_nan=False) + "\n"
