"""What `tune` needs of each form of low-precision model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Protocol

import onnx

from .quantiser_calls import Call


class Variants(Protocol):
    """A node is promoted to float, or raised to more bits. Both go by the float model's names."""

    @property
    def nodes(self) -> list[str]:
        """Those that can be promoted, in the graph's order."""

    @property
    def raisable(self) -> Mapping[str, int]:
        """Those that can be raised, each with the bits that it then has."""

    def build(self, promoted: Collection[str], raised: Collection[str] = ()) -> onnx.ModelProto: ...

    def calls(self, promoted: list[str], raised: list[str]) -> list[Call]:
        """How the tool that makes this form is told the same."""
