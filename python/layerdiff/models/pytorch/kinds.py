"""The forms of a PyTorch model, and telling its objects apart without importing PyTorch."""

from __future__ import annotations

import inspect
import sys
from typing import Any

EXPORTED_PROGRAM = "exported_program"
"""A .pt2 file that returns every tap. A .json file beside it names its results and arguments."""
MODULE = "module"
"""The user's own `torch.nn.Module`. It has no file, so only a target in this process can take it."""


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    return torch is not None and isinstance(value, torch.nn.Module)


def is_module_or_program(source: Any) -> bool:
    """A module's method counts as the module."""
    owner = source.__self__ if inspect.ismethod(source) else source
    return type(source).__name__ == "ExportedProgram" or is_module(owner)
