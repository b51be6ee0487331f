"""Work that may crash or hang."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def apart(work: Callable[[], object], log: Path, limit: float) -> bool:
    """Does the work in a process of its own, for `limit` seconds. Returns whether it ended well."""

    def logged() -> None:
        os.setsid()
        with log.open("w") as stream:
            os.dup2(stream.fileno(), 1)
            os.dup2(stream.fileno(), 2)
        work()

    process = multiprocessing.get_context("fork").Process(target=logged)
    process.start()
    assert process.pid
    try:
        process.join(limit)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
    return process.exitcode == 0
