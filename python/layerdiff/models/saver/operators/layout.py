"""QNN's operators on images are channel-last, and ONNX's are channel-first."""

from __future__ import annotations

from typing import Any

from ....contracts.raw_form import channel_first
from ..step import Step


def inverse(order: tuple[int, ...]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def on_image(step: Step, op: str, *others: str, **attributes: Any) -> None:
    """Applies `op` to operand 0 between two transpositions, which a runtime's optimiser cancels."""
    there = channel_first(len(step.shape()))
    step.result(op, step.operand(0, there), *others, order=inverse(there), **attributes)
