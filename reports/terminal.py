"""The verdict first, then a short ranked table: one screen in all."""

from __future__ import annotations

from typing import IO

from . import wording
from .wording import Json

_ROWS = 5
_NAME_WIDTH = 38
_STYLES = {"MATCH": "bold green", "DIVERGENT": "bold red", "INCONCLUSIVE": "bold yellow"}


def printable(text: str) -> str:
    """Names come from files, and must not reach the terminal as control sequences."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def render(result: Json) -> str:
    lines = [f"{result['verdict'].upper()}  {wording.headline(result)}"]
    labelled = wording.explanation(result["first_divergent"]) if result["first_divergent"] else []
    lines += [f"  {label}: {text}" for label, text in [*labelled, *wording.context(result)]]
    if result["target_output"]:
        lines += [
            "  its last output:",
            *(f"    {line}" for line in result["target_output"].splitlines()[-12:]),
        ]
    if result["layers"]:
        lines += ["", *_table(result)]
    return "\n".join(map(printable, lines))


def listing(headline: str, lines: list[tuple[str, str]]) -> str:
    return "\n".join(map(printable, [headline, *(f"  {label}: {text}" for label, text in lines)]))


def show(result: Json, stream: IO[str], closing: list[str]) -> None:
    text = "\n\n".join(filter(None, [render(result), "\n".join(map(printable, closing))]))
    if not stream.isatty():
        print(text, file=stream)
        return
    from rich.console import Console
    from rich.text import Text

    verdict, _, rest = text.partition(" ")
    Console(file=stream, soft_wrap=True).print(
        Text.assemble((verdict, _STYLES.get(verdict, "")), " ", rest)
    )


def _table(result: Json) -> list[str]:
    with_model = bool(result["budget"])
    rows = [
        [
            "layer",
            "status",
            *(["own dB", "x allowed"] if with_model else ["max abs"]),
            "total dB",
            "cosine",
        ]
    ]
    for layer in wording.ranked(result)[:_ROWS]:
        name = printable(layer["name"])
        own = [wording.score(layer["own"], "sqnr_db"), wording.allowance_used(layer)]
        rows.append(
            [
                name if len(name) <= _NAME_WIDTH else "..." + name[3 - _NAME_WIDTH :],
                "ignored" if layer["ignored"] else layer["status"],
                *(own if with_model else [wording.score(layer["total"], "max_abs")]),
                wording.score(layer["total"], "sqnr_db"),
                wording.score(layer["total"], "cosine"),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  "
        + "  ".join(
            cell.ljust(widths[i]) if i < 2 else cell.rjust(widths[i]) for i, cell in enumerate(row)
        )
        for row in rows
    ]
