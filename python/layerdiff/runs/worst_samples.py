"""Gives a result's worst samples what only the user's files know: pictures, sentences and names."""

from __future__ import annotations

from typing import Any

from ..inputs.supply import Supply

_NUMBER_AT = {"classes": 0, "tokens": 0, "boxes": -1}
"""Where the rows of each kind of view have their class or token."""


def describe(worst_samples: list[dict[str, Any]], supply: Supply) -> None:
    for entry in worst_samples:
        entry["input"] = supply.shown(entry["sample"])
        for view in (entry["reference"], entry["target"]):
            if view and view["kind"] in _NUMBER_AT:
                numbers = [int(row[_NUMBER_AT[view["kind"]]]) for row in view["rows"]]
                view["names"] = _names(numbers, view["kind"], supply)


def _names(numbers: list[int], kind: str, supply: Supply) -> list[str]:
    """A negative token stands for none: the row had a NaN, or the other side's text is longer."""
    if kind != "tokens":
        labels = supply.labels()
        return [labels.get(number, f"class {number}") for number in numbers]
    words = supply.words([max(number, 0) for number in numbers]) or map(str, numbers)
    return [word if number >= 0 else "(none)" for number, word in zip(numbers, words, strict=True)]
