"""An option of a target that may cure a finding."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Switch:
    """It is tried on a finding that it suits, and advised only if the outputs then improve."""

    purpose: str
    """As an instruction, such as "compute in fp32"."""
    options: Mapping[str, str]
    suits: Collection[str]
    """Kinds of finding, ids of causes and operators. With "failure", it is tried when the model
    does not run."""

    def __str__(self) -> str:
        flags = " ".join(f"-O {key}={value}" for key, value in self.options.items())
        return f"{self.purpose} with {flags}"
