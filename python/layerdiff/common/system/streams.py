"""Standard input, output and error."""

from __future__ import annotations

import errno
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TextIO

from .machine import IS_WINDOWS

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_READER_GONE = errno.EINVAL if IS_WINDOWS else errno.EPIPE


class _Pipe(io.FileIO):
    """Drops what is written after the reader has gone."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno != _READER_GONE:
                raise
            return len(data)


def _outliving(stream: TextIO | None) -> TextIO:
    if stream is None:  # We were started with it closed.
        return open(os.devnull, "w", errors="backslashreplace")
    is_original = stream is sys.__stdout__ or stream is sys.__stderr__
    if is_original and not stream.isatty():
        stream.flush()
        pipe = _Pipe(stream.fileno(), "w", closefd=False)
        stream = io.TextIOWrapper(pipe, stream.encoding, write_through=True)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return stream


def outlive_readers() -> None:
    """From now on, printing does not fail because nobody reads, as after `| head`, or because the
    terminal lacks a character."""
    sys.stdout, sys.stderr = _outliving(sys.stdout), _outliving(sys.stderr)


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
