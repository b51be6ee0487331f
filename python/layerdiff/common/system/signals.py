"""Ctrl-C and SIGTERM."""

from __future__ import annotations

import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .processes import exit_with_descendants

_SIGNAL_EXIT_BASE = 128  # A shell reports death by a signal as this plus its number.
_SECONDS_TO_NOTICE = 1  # Half of the two seconds in which Ctrl-C must end a command.
_SIGNAL_THAT_RAISES = {KeyboardInterrupt: signal.SIGINT, SystemExit: signal.SIGTERM}


def ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def unwind_when_terminated() -> None:
    """Makes SIGTERM raise `SystemExit`, so that `with` blocks clean up."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNAL_EXIT_BASE + number))


def end_on_lost_signals(clean_up: Callable[[], None]) -> None:
    """A signal raises its exception wherever Python is. In a finaliser, Python would print it and
    go on. From now on, that calls `clean_up` and ends the process."""
    print_and_go_on = sys.unraisablehook

    def hook(lost: sys.UnraisableHookArgs) -> None:
        number = _SIGNAL_THAT_RAISES.get(lost.exc_type)
        if number is None:
            print_and_go_on(lost)
        else:
            clean_up()
            exit_with_descendants(_SIGNAL_EXIT_BASE + number)

    sys.unraisablehook = hook


@contextmanager
def prompt_interrupts(clean_up: Callable[[], None]) -> Iterator[None]:
    """Makes Ctrl-C work even while the main thread is in a library's native code.

    Python raises `KeyboardInterrupt` only when such a call returns. If that takes too long, another
    thread calls `clean_up` and ends the process.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # It is ignored, as in a background job, or the caller handles it.
        return
    noticed = threading.Event()
    reader, writer = socket.socketpair()

    def interrupt(*_: object) -> None:
        noticed.set()
        raise KeyboardInterrupt

    def watch() -> None:
        with reader:
            while number := reader.recv(1):
                if number[0] == signal.SIGINT and not noticed.wait(_SECONDS_TO_NOTICE):
                    clean_up()
                    exit_with_descendants(_SIGNAL_EXIT_BASE + signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
    with writer:
        writer.setblocking(False)
        earlier = signal.set_wakeup_fd(writer.fileno())
        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.set_wakeup_fd(earlier)
