"""Starting other processes, and ending them with all that they have started."""

from __future__ import annotations

import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from .machine import IS_WINDOWS

# Long waits are made of short ones, since Ctrl-C does not interrupt a wait on Windows.
_POLL_SECONDS = 0.2


class Finished(NamedTuple):
    exit_code: int | None
    """None if the time ran out."""
    output: str


def run_command(command: Sequence[str], timeout: float, folder: Path | None = None) -> Finished:
    """If the time runs out or we are interrupted, the command is killed with all that it started."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        deadline = time.monotonic() + timeout
        exit_code = None
        try:
            while exit_code is None and time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    exit_code = process.wait(_POLL_SECONDS)
        finally:
            if exit_code is None:
                _end_tree(process)
        log.seek(0)
        return Finished(exit_code, log.read())


def _kill_descendants(pid: int) -> None:
    import psutil  # It is slow to import.

    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def _kill_group(leader: int) -> None:
    """Reaches a process whose parent has ended, and which is so no longer a descendant."""
    if not IS_WINDOWS:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def _end_tree(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        _kill_descendants(process.pid)
        process.kill()
    _kill_group(process.pid)
    process.wait()


class Helper:
    """A process that is spoken to in lines of text. Its standard error goes to a log."""

    def __init__(self, command: Sequence[str], defaults: Mapping[str, str]) -> None:
        """`defaults` are environment variables for it, unless ours has them too."""
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  # `end` closes it.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**defaults, **os.environ},
        )
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # Windows cannot wait for a pipe with a time limit, so a thread reads it.
        threading.Thread(target=self._read_lines, daemon=True).start()

    def _read_lines(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._lines.put(line)

    def send(self, line: str) -> None:
        assert self._process.stdin
        with suppress(OSError):  # If it has died, `receive` says so.
            self._process.stdin.write(f"{line}\n".encode())
            self._process.stdin.flush()

    def receive(self, timeout: float) -> str:
        """The next line. Raises `TimeoutError`, or `EOFError` with how the process ended."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            code = self._process.poll()  # Before the wait, so that its last line is not lost.
            with suppress(queue.Empty):
                return self._lines.get(timeout=_POLL_SECONDS).decode()
            if code is not None and code < 0:
                raise EOFError(f"was killed by signal {-code} ({signal.strsignal(-code)})")
            if code is not None:
                raise EOFError(f"exited with code {code}")
        raise TimeoutError

    def end_of_log(self, size: int) -> str:
        """Reads to the end, which is where the process goes on writing."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - size))
        return self._log.read().decode(errors="replace")

    def end(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin, self._log:
            _end_tree(self._process)


def process_id() -> int:
    return os.getpid()


def lead_a_group() -> None:
    """For a helper, so that whatever it starts can be ended with it."""
    if not IS_WINDOWS:
        os.setpgid(0, 0)


def wait_until_orphaned(parent: int) -> None:
    if IS_WINDOWS:  # There a process keeps the number of a parent that has ended.
        import psutil

        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        return
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)


def exit_with_descendants(code: int) -> NoReturn:
    """Ends this process from any thread, whatever the others are doing."""
    _kill_descendants(os.getpid())
    os._exit(code)


def end_own_tree() -> NoReturn:
    """For a helper: ends it from any thread, with all that it has started."""
    _kill_descendants(os.getpid())
    _kill_group(os.getpid())
    os._exit(1)
