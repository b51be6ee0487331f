"""The forms of a PyTorch model, and telling its objects apart without importing PyTorch."""

from __future__ import annotations

import inspect
import sys
from pathlib import Path
from typing import Any

EXPORTED_PROGRAM = "exported_program"
"""A .pt2 file that returns every tap. A .json file beside it names its results and arguments."""
LOWERED_PROGRAM = "executorch_program"
"""The user's .pte file, with such a .json file beside it."""
MODULE = "module"
"""The user's own `torch.nn.Module`. It has no file, so only a target in this process can take it."""

STEPS_SCRIPT = Path(__file__).with_name("script_steps.py")
"""The part of a reproducer's script that builds its program."""


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    return torch is not None and isinstance(value, torch.nn.Module)


def owner_of(source: Any) -> Any:
    """The module of a method, compiled or not. Anything else is its own owner."""
    method = inspect.unwrap(source, stop=inspect.ismethod) if inspect.isroutine(source) else source
    return method.__self__ if inspect.ismethod(method) else source


def is_module_or_method(source: Any) -> bool:
    return is_module(owner_of(source))


def is_module_or_program(source: Any) -> bool:
    return type(source).__name__ == "ExportedProgram" or is_module_or_method(source)
