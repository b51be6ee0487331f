"""The verdict first, then a short ranked table: one screen in all."""

from __future__ import annotations

from typing import IO

from . import baseline, overview, wording
from .wording import Json

_ROWS = 5
_NAME_WIDTH = 38
_OUTPUT_LINES = 12
TEXT_COLUMNS = 2  # The others hold numbers, and are aligned on the right.
_ELLIPSIS = "..."
_STYLES = {
    "bold green": "MATCH|BASELINE PASSED",
    "bold red": "DIVERGENT|BASELINE FAILED",
    "bold yellow": "INCONCLUSIVE|BASELINE INCONCLUSIVE",
}


def printable(text: str) -> str:
    """Names come from files, and must not reach the terminal as control sequences."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def render(result: Json) -> str:
    lines = []
    if held := result.get("baseline"):
        lines.append(f"BASELINE {held['verdict'].upper()}  {baseline.headline(held)}")
        lines += [*(f"  {label}: {text}" for label, text in baseline.lines(held)), ""]
    lines.append(f"{result['verdict'].upper()}  {wording.headline(result)}")
    lines += [f"  {label}: {text}" for label, text in overview.summary(result)]
    if result["target_output"]:
        lines += ["  its last output:", *(f"    {line}" for line in last_output(result))]
    if result["layers"]:
        lines += ["", *aligned(ranked_rows(result), TEXT_COLUMNS)]
    return "\n".join(map(printable, lines))


def last_output(result: Json) -> list[str]:
    return str(result["target_output"]).splitlines()[-_OUTPUT_LINES:]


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
    for style, verdicts in _STYLES.items():
        styled.highlight_regex(f"(?m)^(?:{verdicts})", style)
    Console(file=stream, soft_wrap=True).print(styled)


def ranked_rows(result: Json) -> list[list[str]]:
    """The titles, then the worst layers."""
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
    return rows


def aligned(rows: list[list[str]], text_columns: int) -> list[str]:
    """The columns after the first few hold numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        ]
        lines.append("  " + "  ".join(cells))
    return lines
