"""The plot of accuracy against size, for the variants that `tune` has measured."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from . import wording
from .html import template
from .ticket import UNITS, file_size, size_unit
from .wording import Json

WIDTH, HEIGHT = 760, 440
LEFT, RIGHT, TOP, BOTTOM = 72, 730, 84, 380
_MOST_TICKS = 7
_MARGIN = 0.08  # Of an axis, at each end.
_NUMBER = r"[-+]?[\d.]+(?:e[-+]?\d+)?"


class Axis(NamedTuple):
    low: float
    high: float
    start: float
    end: float

    def at(self, value: float) -> float:
        """A value beyond the axis lies at its end, and NaN at its start."""
        share = 0 if math.isnan(value) else (value - self.low) / (self.high - self.low)
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        least = (self.high - self.low) / _MOST_TICKS
        power = 10 ** math.floor(math.log10(least))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self.at(i * step), f"{i * step:.8g}") for i in counts]


def _axis(values: list[float], start: float, end: float) -> Axis:
    finite = list(filter(math.isfinite, values)) or [0]
    low, high = min(finite), max(finite)
    margin = _MARGIN * ((high - low) or abs(high) or 1)
    return Axis(low - margin, high + margin, start, end)


class Mark(NamedTuple):
    x: float
    y: float
    point: Json
    title: str
    label: str
    """Empty for the points between the ends and the chosen one."""
    is_beyond: bool


def _name(point: Json, found: Json) -> str:
    if point["promoted"] == found["candidates"]:
        return "fp32"
    counts = {"in fp32": point["promoted"], "raised": point["raised"]}
    parts = [f"{count} {what}" for what, count in counts.items() if count]
    return " and ".join(parts) or found["precision"]


def render(found: Json) -> str:
    points = found["points"]
    task = points[0]["task"]
    metric = task["metric"] if task else "sqnr_db"
    scores = [float(point["task"]["score"] if task else point["sqnr_db"]) for point in points]
    stated = re.findall(rf"(?<![\w:]){re.escape(metric)}\s*[<>]=?\s*({_NUMBER})", found["budget"])
    limits = [float(number) for number in stated]
    # Float is so far above the others in decibels that it would leave them no room.
    shown = scores if task or points[-1]["chosen"] else scores[:-1]
    vertical = _axis([*shown, *limits], BOTTOM, TOP)
    unit = size_unit(max(point["bytes"] for point in points))
    sizes = [point["bytes"] / UNITS[unit] for point in points]
    horizontal = _axis(sizes, LEFT, RIGHT)

    marks = []
    for point, size, score in zip(points, sizes, scores, strict=True):
        accuracy = f"{metric} {score:.6g}" if task else wording.decibels(score)
        title = f"{_name(point, found)}: {accuracy}, {file_size(point['bytes'])}"
        label = title if point is points[0] or point is points[-1] else ""
        if point["chosen"]:
            label = f"chosen, {title}"
        is_beyond = not vertical.low <= score <= vertical.high
        if label and is_beyond and math.isfinite(score):
            label += ", off the scale"
        marks.append(Mark(horizontal.at(size), vertical.at(score), point, title, label, is_beyond))

    samples = found["search"]["samples"] + (found["held_out"] or {}).get("samples", 0)
    return template("trade_off.svg.j2").render(
        frame={
            "width": WIDTH,
            "height": HEIGHT,
            "left": LEFT,
            "right": RIGHT,
            "top": TOP,
            "bottom": BOTTOM,
        },
        marks=marks,
        limits=[vertical.at(limit) for limit in limits],
        levels=vertical.ticks(),
        sizes=horizontal.ticks(),
        unit=unit,
        accuracy=metric if task else "SQNR of the worst output, dB",
        budget=found["budget"],
        source=f"Measured on {wording.runtime(found)}, over {wording.counted(samples, 'sample')}",
    )
