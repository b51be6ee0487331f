"""A result inside someone else's page."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from . import baseline, overview, terminal, wording
from .wording import Json

# Styles are inline, so that none reaches the page. Text keeps the colour of the page's theme.
_COLOURS = {"match": "#2e9e52", "divergent": "#e0502a", "passed": "#2e9e52", "failed": "#e0502a"}
_UNSURE = "#c98f00"
_CELL = "padding:1px 12px 1px 0;vertical-align:top;background:none;border:0"
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"  # Or notebooks typeset what lies between two $.


def _text(text: str) -> str:
    return escape(terminal.printable(text))


def _row(cells: Iterable[str], styles: Iterable[str]) -> str:
    pairs = zip(cells, styles, strict=False)
    tags = (f'<td style="{_CELL};{style}">{_text(cell)}</td>' for cell, style in pairs)
    return f'<tr style="background:none">{"".join(tags)}</tr>'


def _table(rows: Iterable[str]) -> str:
    style = "margin:6px 0;border-collapse:collapse;table-layout:auto;color:inherit"
    return f'<table style="{style}">{"".join(rows)}</table>'


def _block(title: str, verdict: str, headline: str, lines: list[tuple[str, str]]) -> str:
    styles = ("text-align:left;opacity:.7;white-space:nowrap", "text-align:left")
    return (
        f'<div style="border-left:4px solid {_COLOURS.get(verdict, _UNSURE)};padding-left:10px">'
        f"<b>{_text(title + verdict.upper())}</b> {_text(headline)}"
        f"{_table(_row(line, styles) for line in lines)}</div>"
    )


def render(result: Json) -> str:
    parts = []
    if held := result.get("baseline"):
        headline = baseline.headline(held)
        parts.append(_block("BASELINE ", held["verdict"], headline, baseline.lines(held)))
    parts.append(_block("", result["verdict"], wording.headline(result), overview.summary(result)))
    if result["target_output"]:
        parts.append(f"<pre>{'<br>'.join(map(_text, terminal.last_output(result)))}</pre>")
    if result["layers"]:
        titles, *rows = terminal.ranked_rows(result)
        styles = [
            f"text-align:{'left' if column < terminal.TEXT_COLUMNS else 'right'}"
            for column in range(len(titles))
        ]
        head = _row(titles, (f"{style};font-weight:bold" for style in styles))
        parts.append(_table([head, *(_row(row, styles) for row in rows)]))
    return f'<div class="{_NO_FORMULAS}">{"".join(parts)}</div>'
