"""The files of Qualcomm's Saver backend, which its support asks for with a ticket."""

from __future__ import annotations

import sys
from pathlib import Path

from ...common import system

FILES = {
    "saver_output.c": "QNN's API calls, from Qualcomm's Saver backend",
    "params.bin": "The data of those calls",
}
_SECONDS = 300


def attach(reproducer: Path) -> str | None:
    system.run_command([sys.executable, "run.py", "--saver"], _SECONDS, reproducer)
    written = [reproducer / "saver_output" / name for name in FILES]
    if not all(file.exists() for file in written):
        return "Qualcomm's Saver library wrote nothing here"
    for file in written:
        file.replace(reproducer / file.name)
    return None
