"""Calls to the operating system: the machine, locks, processes, signals and file descriptors."""

from __future__ import annotations

import mmap
import os
import platform
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_SIGNAL_EXIT_BASE = 128  # A shell reports death by a signal as this plus its number.
_PARENT_POLL_SECONDS = 0.2


def name() -> str:
    return platform.system()


def architecture() -> str:
    return platform.machine()


def cpu_name() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
        return ""
    return platform.processor()


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def flush_to_disk(stream: IO[bytes]) -> None:
    stream.flush()
    os.fsync(stream.fileno())


def release_pages(memory: mmap.mmap, offset: int, size: int) -> None:
    """Of a mapped file. They stay in the system's cache, and come back when they are read."""
    before = offset % mmap.PAGESIZE
    memory.madvise(mmap.MADV_DONTNEED, offset - before, size + before)


def lock(file: Path) -> AbstractContextManager[Any] | None:
    """Takes the lock until the end of a `with` block on the result. None if another has it."""
    import filelock  # It is slow to import.

    try:
        return filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout:
        return None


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
        exit_code = None
        try:
            with suppress(subprocess.TimeoutExpired):
                exit_code = process.wait(timeout)
        finally:
            if process.poll() is None:
                _kill_tree(process.pid)
                process.wait()
        log.seek(0)
        return Finished(exit_code, log.read())


def _kill_tree(pid: int) -> None:
    import psutil  # It is slow to import.

    root = psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process.kill()


class Helper:
    """A process that is spoken to in lines of text. Its standard error goes to a log."""

    def __init__(self, command: Sequence[str], defaults: Mapping[str, str]) -> None:
        """`defaults` are environment variables for it, unless ours has them too."""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # `end` closes it.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env={**defaults, **os.environ},
        )

    def send(self, line: str) -> None:
        with suppress(BrokenPipeError):  # If it has died, `receive` says so.
            print(line, file=self._process.stdin, flush=True)

    def receive(self, timeout: float) -> str:
        """The next line. Raises `TimeoutError`, or `EOFError` with how the process ended."""
        assert self._process.stdout
        readable, _, _ = select.select([self._process.stdout], [], [], timeout)
        if not readable:
            raise TimeoutError
        line: str = self._process.stdout.readline()
        if line.endswith("\n"):
            return line
        code = self._process.wait()
        if code < 0:
            raise EOFError(f"was killed by signal {-code} ({signal.strsignal(-code)})")
        raise EOFError(f"exited with code {code}")

    def end_of_log(self, size: int) -> str:
        """Reads without seeking, since the process writes through the same descriptor."""
        end = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, max(0, end - size)).decode(errors="replace")

    def end(self) -> None:
        with suppress(BrokenPipeError), self._process, self._log:
            self._process.kill()


def process_id() -> int:
    return os.getpid()


def wait_until_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_SECONDS)


def exit_at_once() -> NoReturn:
    """Ends this process from any thread, whatever the others are doing."""
    os._exit(1)


def ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def unwind_when_terminated() -> None:
    """Makes SIGTERM raise `SystemExit`, so that `with` blocks clean up."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNAL_EXIT_BASE + number))


def take_standard_streams() -> tuple[IO[str], IO[str]]:
    """Returns standard input and output. From now on, other code reads nothing and prints to
    standard error."""
    given, printed = os.fdopen(os.dup(_STDIN)), os.fdopen(os.dup(_STDOUT), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    sys.stdout = sys.stderr
    return given, printed


def standard_error_of(function: Callable[[], object]) -> str:
    """Calls the function, and returns what it wrote to standard error, from native code too."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with _standard_error_to(log):
            function()
        log.seek(0)
        return log.read()


@contextmanager
def _standard_error_to(file: IO[str]) -> Iterator[None]:
    saved = os.dup(_STDERR)
    os.dup2(file.fileno(), _STDERR)
    try:
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
