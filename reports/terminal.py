"""The verdict first, then a short ranked table: one screen in all."""

from __future__ import annotations

from typing import IO

from . import overview, wording
from .wording import Json

_ROWS = 5
_NAME_WIDTH = 38
_OUTPUT_LINES = 12
_TEXT_COLUMNS = 2  # The others hold numbers, and are aligned on the right.
_ELLIPSIS = "..."
_STYLES = {"match": "bold green", "divergent": "bold red", "inconclusive": "bold yellow"}


def printable(text: str) -> str:
    """Names come from files, and must not reach the terminal as control sequences."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def render(result: Json) -> str:
    lines = [f"{result['verdict'].upper()}  {wording.headline(result)}"]
    lines += [f"  {label}: {text}" for label, text in overview.summary(result)]
    if result["target_output"]:
        lines += [
            "  its last output:",
            *(f"    {line}" for line in result["target_output"].splitlines()[-_OUTPUT_LINES:]),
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
    from rich.console import Console  # It is slow to import.
    from rich.text import Text

    styled = Text(text)
    styled.stylize(_STYLES.get(result["verdict"], ""), 0, len(result["verdict"]))
    Console(file=stream, soft_wrap=True).print(styled)


def _table(result: Json) -> list[str]:
    with_model = bool(result["budget"])
    own_titles = ["own dB", "x allowed"] if with_model else ["max abs"]
    rows = [["layer", "status", *own_titles, "total dB", "cosine"]]
    for layer in wording.ranked(result)[:_ROWS]:
        name = printable(layer["name"])
        if len(name) > _NAME_WIDTH:
            name = _ELLIPSIS + name[len(_ELLIPSIS) - _NAME_WIDTH :]
        row = [name, "ignored" if layer["ignored"] else layer["status"]]
        if with_model:
            row += [wording.score(layer["own"], "sqnr_db"), wording.allowance_used(layer)]
        else:
            row.append(wording.score(layer["total"], "max_abs"))
        row += [wording.score(layer["total"], "sqnr_db"), wording.score(layer["total"], "cosine")]
        rows.append(row)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.ljust(widths[i]) if i < _TEXT_COLUMNS else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        ]
        lines.append("  " + "  ".join(cells))
    return lines
