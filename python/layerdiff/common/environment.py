"""Facts about this machine and this call, for the report."""

from __future__ import annotations

import platform
from contextvars import ContextVar
from typing import Any

from .. import _core
from . import system

VERSION = "0.1.0"

COMMAND: ContextVar[str] = ContextVar("command")
"""The command line, while the CLI runs."""
TUNE_COMMAND: ContextVar[str] = ContextVar("tune_command")
"""The `tune` command for the same model, target and inputs, while the CLI's `check` runs."""


def environment() -> dict[str, Any]:
    return {
        "layerdiff": VERSION,
        "command": COMMAND.get(None),
        "tune_command": TUNE_COMMAND.get(None),
        "python": platform.python_version(),
        "system": f"{system.name()} {system.architecture()}",
        "cpu": system.cpu_name(),
        "instruction_set": _core.instruction_set(),
        "threads": _core.thread_count(),
    }
