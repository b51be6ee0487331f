"""The layers as columns: for a CSV file, and for a data frame."""

from __future__ import annotations

import csv
import io
import math
from typing import Any

from .wording import Json, source

_TEXTS = ("name", "op", "tensor", "status", "note")


def _text(value: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. CSV has no NUL."""
    value = value.replace("\0", r"\x00")
    risky = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r", "\n"))
    return "'" + value if risky else value


def _texts(result: Json) -> dict[str, list[str]]:
    layers = result["layers"]
    found = {key: [layer[key] for layer in layers] for key in _TEXTS}
    return {**found, "source": list(map(source, layers))}


def _scores(result: Json, absent: object) -> dict[str, list[Any]]:
    scores = [
        (error, metric) for error in ("total", "own", "kernel") for metric in result["metrics"]
    ]
    scores += [("allowance", "relative_l2"), ("allowance", "used")]
    return {
        f"{group}_{metric}": [(x[group] or {}).get(metric, absent) for x in result["layers"]]
        for group, metric in scores
    }


def columns(result: Json) -> dict[str, list[Any]]:
    """A score that was not measured is NaN."""
    scores = _scores(result, math.nan)
    return {**_texts(result), **{key: list(map(float, x)) for key, x in scores.items()}}


def render(result: Json) -> str:
    texts = {key: list(map(_text, column)) for key, column in _texts(result).items()}
    found = {**texts, **_scores(result, "")}
    out = io.StringIO()
    csv.writer(out).writerows([list(found), *zip(*found.values(), strict=True)])
    return out.getvalue()
