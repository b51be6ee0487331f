"""A framework's program as data, which can be stored, cut and read without running a stranger's code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .backend import Arrays

PROGRAM_FILE, WEIGHTS_FILE = "program.json", "program.npz"


@dataclass(frozen=True)
class Steps:
    """docs/formats.md gives the keys of `document`. Its tensors have the names of the graph's."""

    document: dict[str, Any]
    weights: Arrays
