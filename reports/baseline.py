"""The comparison with a baseline, in words."""

from __future__ import annotations

from .wording import Json, counted, some

_LABELS = {
    "new": "new",
    "worse": "worse",
    "doubts": "in doubt",
    "mended": "mended",
    "known": "known",
    "new_remarks": "new remark",
}
_MOST_LINES = 4


def headline(baseline: Json) -> str:
    """It follows the word "baseline" and its verdict."""
    counts = [f"{len(baseline[key])} {key}" for key in ("new", "worse") if baseline[key]]
    if baseline["doubts"]:
        counts.append(counted(len(baseline["doubts"]), "doubt"))
    others = [f"{len(baseline[key])} {key}" for key in ("mended", "known") if baseline[key]]
    return ", ".join([*(counts or ["nothing new or worse"]), *others])


def lines(baseline: Json) -> list[tuple[str, str]]:
    """Labelled lines. Entries that say the same share one."""
    found = []
    for key, label in _LABELS.items():
        names: dict[str, list[str]] = {}
        for entry in baseline[key]:
            names.setdefault(entry["text"], []).extend(filter(None, [entry["name"]]))
        texts = [f"{some(group, 5)}: {text}" if group else text for text, group in names.items()]
        if len(texts) > _MOST_LINES + 1:
            texts[_MOST_LINES:] = ["and more, which the JSON lists"]
        found += [(label, text) for text in texts]
    return found + [("note", note) for note in baseline["notes"]]
