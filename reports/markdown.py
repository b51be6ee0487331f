"""The verdict as Markdown, for a ticket."""

from __future__ import annotations

import re

from . import baseline, overview, wording
from .terminal import printable
from .wording import Json

_ROWS = 5


def escaped(value: object) -> str:
    return re.sub(r"([\\`*_{}\[\]<>|~&#@$!])", r"\\\1", printable(str(value)))


def render(result: Json) -> str:
    facts = overview.summary(result)
    lines = []
    if held := result.get("baseline"):
        verdict = escaped(held["verdict"].upper())
        lines += [f"### layerdiff: BASELINE {verdict}, {baseline.headline(held)}", ""]
        lines += [*(f"- **{label}:** {escaped(text)}" for label, text in baseline.lines(held)), ""]
    lines += [
        f"### layerdiff: {result['verdict'].upper()}, {escaped(wording.headline(result))}",
        "",
    ]
    lines += [f"- **{label}:** {escaped(text)}" for label, text in facts]
    lines += [f"- **{label}:** {escaped(text)}" for label, text in wording.provenance(result)]
    if result["layers"]:
        lines += ["", "| Layer | Status | Own dB | Total dB | Cosine |", "|---|---|--:|--:|--:|"]
    for layer in wording.ranked(result)[:_ROWS]:
        scores = [
            wording.score(layer[error], metric)
            for error, metric in (("own", "sqnr_db"), ("total", "sqnr_db"), ("total", "cosine"))
        ]
        lines.append(
            "| " + " | ".join([escaped(layer["name"]), escaped(layer["status"]), *scores]) + " |"
        )
    return "\n".join(lines) + "\n"
