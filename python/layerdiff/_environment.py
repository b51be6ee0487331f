"""Facts about this machine and this call, for the report."""

from __future__ import annotations

import os
import platform
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from . import _core

COMMAND: ContextVar[str] = ContextVar("command")
"""The command line, while the CLI runs."""


def _cpu() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        return next(
            (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), ""
        )
    return platform.processor()


def environment() -> dict[str, Any]:
    from . import __version__

    return {
        "layerdiff": __version__,
        "command": COMMAND.get(None),
        "python": platform.python_version(),
        "system": f"{os.uname().sysname} {platform.machine()}",
        "cpu": _cpu(),
        "instruction_set": _core.instruction_set(),
        "threads": _core.thread_count(),
    }
