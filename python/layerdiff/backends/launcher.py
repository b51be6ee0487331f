"""Starting helper processes. A runtime's imports take as long as ours, so it can be started ahead."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, TypeAlias

Started: TypeAlias = "tuple[subprocess.Popen[str], IO[bytes]]"
"""A process, and the file that takes what it prints."""

# With -c, the user's script is not run again. Its import path is passed on.
_CODE = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); import layerdiff.backends.launcher as x; x.main()"
_ahead: ContextVar[dict[str, Started]] = ContextVar("ahead")

orphaned: list[str] = []
"""In a child: its parent's scratch folders, to remove if that is killed."""


def start(module: str, *arguments: str) -> Started:
    """Calls `serve(*arguments)` of `module` in a process that does not outlive this one."""
    log = tempfile.TemporaryFile()  # noqa: SIM115
    path = json.dumps([os.path.abspath(entry) for entry in sys.path])
    command = [sys.executable, "-I", "-c", _CODE, path, str(os.getpid()), module, *arguments]
    environment = {"ORT_DISABLE_TELEMETRY": "1", **os.environ}
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        text=True,
        env=environment,
    ), log


def end(started: Started) -> None:
    process, log = started
    with suppress(BrokenPipeError), process, log:
        process.kill()


def take(factory: str) -> Started:
    return _ahead.get({}).pop(factory, None) or start("layerdiff.backends.worker", factory)


@contextmanager
def ahead(factory: str | None) -> Iterator[None]:
    waiting = {factory: take(factory)} if factory else {}
    token = _ahead.set(waiting)
    try:
        yield
    finally:
        _ahead.reset(token)
        for started in waiting.values():
            end(started)


def _leave() -> None:
    for folder in orphaned:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _end_with_parent(parent: int) -> None:
    """Even if the parent is killed while the runtime is busy."""
    while os.getppid() == parent:
        time.sleep(0.2)
    _leave()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends us.
    parent, module, *arguments = sys.argv[2:]
    watch = threading.Thread(target=_end_with_parent, args=[int(parent)], daemon=True)
    watch.start()
    with suppress(BrokenPipeError):
        importlib.import_module(module).serve(*arguments)
    watch.join(1)
