"""The geometry of the chart of error by depth."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .wording import Json

WIDTH, HEIGHT = 960, 300
LEFT, RIGHT, TOP, BOTTOM = 56, 944, 26, 262
_LOWEST, _HIGHEST = -10, 2  # Powers of ten.
_LOWEST_IF_EMPTY = -8
_MOST_DEPTHS = 12  # Labels on the horizontal axis.


@dataclass
class Chart:
    total: str
    own: str
    allowance: str
    """Each is the data of one SVG path."""
    levels: list[tuple[float, str]]
    depths: list[tuple[float, int]]
    marks: list[tuple[float, float, int, Json]]


def _depth_step(layers: int) -> int:
    """The least of 1, 2, 5, 10, 20, ... that needs no more labels than fit."""
    scale = 1
    while True:
        for step in (scale, 2 * scale, 5 * scale):
            if step * _MOST_DEPTHS >= layers:
                return step
        scale *= 10


def draw(result: Json) -> Chart:
    """Relative L2 error on a logarithmic axis. An exact layer has no point; an infinite one is on top."""
    layers = result["layers"]
    series = {
        key: [float((layer[key] or {}).get("relative_l2", 0)) for layer in layers]
        for key in ("total", "own", "allowance")
    }
    powers = [math.log10(v) for values in series.values() for v in values if 0 < v < math.inf]
    least_high = 1 if math.inf in series["total"] else _LOWEST + 1
    high = math.ceil(max(powers, default=0))
    high = min(max(high, least_high), _HIGHEST)
    low = math.floor(min(powers, default=_LOWEST_IF_EMPTY))
    low = min(max(low, _LOWEST), high - 1)

    def x(index: int) -> float:
        return round(LEFT + (index + 0.5) * (RIGHT - LEFT) / max(len(layers), 1), 1)

    def y(value: float) -> float:
        power = min(max(math.log10(value), low), high) if value > 0 else low
        return round(BOTTOM - (power - low) * (BOTTOM - TOP) / (high - low), 1)

    def points(key: str) -> list[str]:
        return [f"{x(i)} {y(value)}" for i, value in enumerate(series[key]) if value > 0]

    blamed = {finding["tensor"] for finding in result["findings"]}
    step = _depth_step(len(layers))
    return Chart(
        total="M" + "L".join(points("total")) + "h0" if points("total") else "",
        own="".join(f"M{point}h0" for point in points("own")),
        allowance="".join(f"M{point}m-3 0h6" for point in points("allowance")),
        levels=[(y(10.0**power), f"1e{power}" if power else "1") for power in range(low, high + 1)],
        depths=[(x(depth - 1), depth) for depth in range(step, len(layers) + 1, step)],
        marks=[
            (x(i), y(series["own"][i] or series["total"][i]), i + 1, layer)
            for i, layer in enumerate(layers)
            if layer["tensor"] in blamed
        ],
    )
