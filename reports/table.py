"""The layers as CSV."""

from __future__ import annotations

import csv
import io

from .wording import Json, source

_TEXTS = ("name", "op", "tensor", "status", "note")


def _text(value: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    risky = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r", "\n"))
    return "'" + value if risky else value


def render(result: Json) -> str:
    scores = [
        (error, metric) for error in ("total", "own", "kernel") for metric in result["metrics"]
    ]
    scores += [("allowance", "relative_l2"), ("allowance", "used")]
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow([*_TEXTS, "source", *(f"{group}_{metric}" for group, metric in scores)])
    for layer in result["layers"]:
        writer.writerow(
            [
                *(_text(layer[key]) for key in _TEXTS),
                _text(source(layer)),
                *((layer[group] or {}).get(metric, "") for group, metric in scores),
            ]
        )
    return out.getvalue()
