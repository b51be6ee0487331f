"""The graph as SVG: one layer to a row, in order, with the edges that skip rows in lanes on the left."""

from __future__ import annotations

import heapq
from html import escape

from . import wording
from .terminal import printable
from .wording import Json

_ROW, _BOX, _WIDTH, _LANE, _MOST_LANES = 40, 26, 640, 9, 24
# Fill and line. Each status is written out too, so that colour is never the only sign.
_GOOD, _DOUBTFUL, _BAD = ("#eef4fb", "#7d93ad"), ("#fff6d9", "#8a6100"), ("#ffdfd0", "#b8320a")


def _lanes(edges: list[tuple[int, int]]) -> list[int]:
    """Edges from one layer share a lane, and a lane is reused once it is free."""
    ends = dict(sorted(edges))
    busy: list[tuple[int, int]] = []  # A heap of the rows at which lanes end, each with its lane.
    free: list[int] = []  # A heap of lanes.
    lane_of = {}
    for start, end in ends.items():
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end, lane))
        lane_of[start] = lane % _MOST_LANES
    return [lane_of[start] for start, _ in edges]


def _colours(status: str) -> tuple[str, str]:
    if status in wording.KINDS:
        return _BAD
    return _GOOD if status == "ok" else _DOUBTFUL


def render(result: Json) -> str:
    layers = result["layers"]
    rows = {layer["tensor"]: row for row, layer in enumerate(layers)}
    edges = [
        (rows[name], row)
        for row, layer in enumerate(layers)
        for name in layer.get("inputs", ())
        if name in rows
    ]
    long = [(start, end) for start, end in edges if end > start + 1]
    lanes = _lanes(long)
    left = 20 + _LANE * (max(lanes, default=0) + 1)
    top = 44
    title = _text(f"{result['verdict'].upper()} {wording.headline(result)}", 90)
    parts = [f'<text x="{left}" y="24" font-weight="bold">{title}</text>']
    path = [
        f"M{left + 40} {top + start * _ROW + _BOX}v{_ROW - _BOX}"
        for start, end in edges
        if end == start + 1
    ]
    for (start, end), lane in zip(long, lanes, strict=True):
        path.append(
            f"M{left} {top + start * _ROW + 18}h{-_LANE * (lane + 1)}V{top + end * _ROW + 8}H{left}"
        )
    parts.append(f'<path d="{"".join(path)}" fill="none" stroke="#59636e"/>')
    for row, layer in enumerate(layers):
        status, y = layer["status"], top + row * _ROW
        fill, line = _colours(status)
        errors = layer["own"] or layer["total"]
        score = f", {wording.decibels(errors['sqnr_db'])}" if errors else ""
        parts.append(
            f"<g><title>{_text(layer['name'] + ' ' + wording.source(layer), 400)}</title>"
            f'<rect x="{left}" y="{y}" width="{_WIDTH}" height="{_BOX}" rx="4" fill="{fill}" stroke="{line}"'
            f' stroke-width="{3 if status in wording.KINDS else 1}"/>'
            f'<text x="{left + 8}" y="{y + 17}">{_text(layer["name"], 46)} ({_text(layer["op"], 18)})</text>'
            f'<text x="{left + _WIDTH - 8}" y="{y + 17}" text-anchor="end">{_text(status + score, 40)}</text></g>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + _WIDTH + 20}" height="{top + len(layers) * _ROW}"'
        ' font-family="sans-serif" font-size="12" fill="#1c2128" style="background:#fff">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _text(text: str, most: int) -> str:
    text = printable(text)
    if len(text) > most:
        text = "…" + text[1 - most :]
    return escape(text, quote=False)
