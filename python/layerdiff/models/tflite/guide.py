"""What a backend must know beside the .tflite file: how the graph's names relate to it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .ports import Port


@dataclass(frozen=True)
class Guide:
    name: str
    """What the user calls the file."""
    signature: str | None
    inputs: list[Port]
    outputs: list[Port]
    taps: dict[str, int]
    """The index of each tensor that can be tapped."""

    def write_beside(self, model: Path) -> None:
        model.with_suffix(".json").write_text(json.dumps(asdict(self)), "utf-8")

    @staticmethod
    def beside(model: Path) -> Guide:
        fields = json.loads(model.with_suffix(".json").read_bytes())
        for side in ("inputs", "outputs"):
            fields[side] = [Port(**port) for port in fields[side]]
        return Guide(**fields)
