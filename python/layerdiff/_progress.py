"""Progress on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[str, int, int], None]

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def show_progress(enabled: bool) -> Iterator[Report]:
    """A bar on a terminal; in a log, a line every few seconds."""
    if enabled and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("loading", total=None)
            yield lambda stage, done, total: bar.update(
                task, description=stage, completed=done, total=total
            )
        return

    last = time.monotonic()

    def log(stage: str, done: int, total: int) -> None:
        nonlocal last
        if enabled and time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(
                f"{stage}: {done} of {total}" if total > 1 else stage, file=sys.stderr, flush=True
            )

    yield log
