"""Several variants side by side: a table for the terminal, and a page."""

from __future__ import annotations

import math
from typing import NamedTuple

from . import overview, task, wording
from .terminal import aligned, printable
from .wording import Json

_MEGABYTE = 1e6
_MOST_LAYERS = 25
# A cell of the map is blank from the first own error on, and darkest from the second.
_FAINTEST_DB, _DARKEST_DB = 80, 10


class Cell(NamedTuple):
    layer: Json
    own_db: float
    is_finding: bool

    @property
    def shade(self) -> float:
        """From 0 to 1."""
        share = (_FAINTEST_DB - self.own_db) / (_FAINTEST_DB - _DARKEST_DB)
        return round(min(max(share, 0), 1), 2)

    @property
    def text(self) -> str:
        status = "" if self.layer["status"] == "ok" else f"{self.layer['status']}, "
        return status + wording.score(self.layer["own"], "sqnr_db")


def _first_finding(variant: Json) -> str:
    result = variant["result"]
    if not result:
        return "could not be checked"
    if lead := wording.leading(result):
        return f"{lead['layer']} ({wording.KINDS.get(lead['kind'], lead['kind'])})"
    return "spread over many layers" if result["spread"] else "-"


def _results(matrix: Json) -> list[Json]:
    return [variant["result"] for variant in matrix["variants"] if variant["result"]]


def _name(variant: Json) -> str:
    is_simulated = variant["result"] and variant["result"]["environment"].get("simulated")
    return f"{variant['name']} (simulated)" if is_simulated else str(variant["name"])


def rows(matrix: Json) -> list[list[str]]:
    """The titles, and then a row for each variant."""
    metric = next((r["task"]["metric"] for r in _results(matrix) if r["task"]), None)
    found = [["variant", "verdict", "first finding", "output", *filter(None, [metric]), "file"]]
    for variant in matrix["variants"]:
        result, size = variant["result"] or {}, variant["file_bytes"]
        output = overview.worst_output(result) if result else None
        row = [_name(variant), variant["verdict"], _first_finding(variant)]
        row.append(wording.decibels(output["total"]["sqnr_db"]) if output else "-")
        if metric:
            row.append(task.score(metric, result["task"]["score"]) if result.get("task") else "-")
        found.append([*row, "-" if size is None else f"{size / _MEGABYTE:,.{_decimals(size)}f} MB"])
    return found


def _decimals(size: int) -> int:
    return 1 if size >= _MEGABYTE else 3


def headline(matrix: Json) -> str:
    matching = sum(variant["verdict"] == "match" for variant in matrix["variants"])
    samples = max((result["coverage"]["samples"] for result in _results(matrix)), default=0)
    variants = wording.counted(len(matrix["variants"]), "variant")
    return f"{matching} of {variants} match, over {wording.counted(samples, 'sample')}"


def reason(variant: Json) -> str:
    """Why it is no match, in one line."""
    result = variant["result"]
    if not result:
        return str(variant["error"]).strip().rpartition("\n")[2]
    if lead := wording.leading(result):
        return str(lead["cause"]["text"] or lead["summary"])
    last_output = (result["target_output"] or "").strip().rpartition("\n")[2]
    return ": ".join(filter(None, [wording.headline(result), last_output]))


def _shared_notes(matrix: Json) -> list[str]:
    results = _results(matrix)
    notes = results[0]["notes"] if results else []
    return [note for note in notes if all(note in result["notes"] for result in results)]


def table(matrix: Json) -> str:
    cells = [[printable(cell) for cell in row] for row in rows(matrix)]
    lines = [f"{matrix['verdict'].upper()}  {headline(matrix)}", ""]
    lines += aligned(cells, text_columns=cells[0].index("output"))
    remarks = [f"  {v['name']}: {reason(v)}" for v in matrix["variants"] if v["verdict"] != "match"]
    remarks += [f"  note: {note}" for note in _shared_notes(matrix)]
    return "\n".join([*lines, *([""] if remarks else []), *map(printable, remarks)])


def _cells(variant: Json) -> dict[str, Cell]:
    """By the layer's tensor."""
    result = variant["result"] or {"layers": [], "findings": []}
    blamed = {finding["tensor"] for finding in result["findings"]}
    return {
        layer["tensor"]: Cell(
            layer, float(layer["own"].get("sqnr_db", math.inf)), layer["tensor"] in blamed
        )
        for layer in result["layers"]
    }


def page(matrix: Json) -> str:
    from .html import template  # Jinja is slow to import.

    columns = [_cells(variant) for variant in matrix["variants"]]
    across = [[column.get(tensor) for column in columns] for tensor in matrix["tensors"]]
    layers = [cells for cells in across if any(cells)]

    def harm(position: int) -> tuple[bool, float]:
        cells = list(filter(None, layers[position]))
        return not any(cell.is_finding for cell in cells), min(cell.own_db for cell in cells)

    worst = sorted(sorted(range(len(layers)), key=harm)[:_MOST_LAYERS])
    return template("matrix.html.j2").render(
        matrix=matrix,
        headline=headline(matrix),
        rows=rows(matrix),
        layers=layers,
        worst=[(position + 1, layers[position]) for position in worst],
        overview=overview,
        wording=wording,
    )
