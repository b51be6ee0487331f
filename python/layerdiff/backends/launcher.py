"""Starting a runtime's process. Its imports take as long as ours, so it can be started ahead."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, TypeAlias

Started: TypeAlias = "tuple[subprocess.Popen[str], IO[bytes]]"
"""A process, and the file that takes what it prints."""

# With -c, the user's script is not run again. Its import path is passed on.
_CODE = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); import layerdiff.backends.worker as w; w.serve()"
_ahead: ContextVar[dict[str, Started]] = ContextVar("ahead")


def take(factory: str) -> Started:
    if started := _ahead.get({}).pop(factory, None):
        return started
    log = tempfile.TemporaryFile()  # noqa: SIM115
    path = json.dumps([os.path.abspath(entry) for entry in sys.path])
    command = [sys.executable, "-I", "-c", _CODE, path, factory, str(os.getpid())]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
    ), log


@contextmanager
def ahead(factory: str | None) -> Iterator[None]:
    waiting = {factory: take(factory)} if factory else {}
    token = _ahead.set(waiting)
    try:
        yield
    finally:
        _ahead.reset(token)
        for process, log in waiting.values():
            with process, log:
                process.kill()
