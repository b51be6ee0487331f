"""Progress on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 5
_MOST_OF_A_UNIT = 100  # From this many seconds on, minutes are shown, and likewise hours.


def _roughly(seconds: float) -> str:
    minutes = seconds / 60
    if seconds < _MOST_OF_A_UNIT:
        return f"{seconds:.0f} s"
    if minutes < _MOST_OF_A_UNIT:
        return f"{minutes:.0f} min"
    return f"{minutes / 60:.1f} h"


class Meter:
    """Call it with a stage and its progress. After the first sample, it counts samples instead."""

    def __init__(self, show: Callable[[str, int, int | None], None] = lambda *_: None) -> None:
        self._show = show
        self.samples(0, None)

    def samples(self, done: int, total: int | None) -> None:
        self._done = self._resumed = done
        self._total = total
        self._start = time.monotonic()
        self._left = ""

    def advance(self) -> None:
        self._done += 1
        each = (time.monotonic() - self._start) / (self._done - self._resumed)
        if self._total and self._done < self._total:
            self._left = f", about {_roughly(each * (self._total - self._done))} left"
            self("", 0, 0)
        elif not self._total:
            self._left = f", {each:.2g} s each"
            self("", 0, 0)

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._done:
            of = f" of {self._total}" if self._total and self._done < self._total else ""
            self._show(f"sample {self._done + 1}{of}{self._left}", self._done, self._total)
        else:
            self._show(f"{stage}: {done} of {total}" if total > 1 else stage, done, total)


@contextmanager
def show_progress(enabled: bool) -> Iterator[Meter]:
    """A bar on a terminal; in a log, a line every few seconds."""
    if enabled and sys.stderr.isatty():
        from rich.console import Console  # It is slow to import.
        from rich.progress import BarColumn, Progress

        with Progress(
            "{task.description}",
            BarColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task("loading", total=None)
            yield Meter(
                lambda text, done, total: bar.update(
                    task, description=text, completed=done, total=total
                )
            )
        return

    last = time.monotonic()

    def log(text: str, *_: object) -> None:
        nonlocal last
        if enabled and time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(text, file=sys.stderr, flush=True)

    yield Meter(log)
