"""Progress on standard error, and each finding as soon as it is known."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_SECONDS_BETWEEN_LINES = 5
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_HOLD = 1  # If the summary comes this soon after a finding, that is said only once.
_SLOW_SAMPLE_SECONDS = 5  # From then on, a later sample's stage is shown too.
_MOST_ANNOUNCED = 8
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
        self._found: set[str] = set()
        self._news: deque[tuple[float, str]] = deque()
        self.samples(0, None)

    def samples(self, done: int, total: int | None) -> None:
        self._done = self._resumed = done
        self._total = total
        self._start = self._advanced = time.monotonic()
        self._left = ""

    def advance(self) -> None:
        self._done += 1
        self._advanced = time.monotonic()
        each = (time.monotonic() - self._start) / (self._done - self._resumed)
        if self._total and self._done < self._total:
            self._left = f", about {_roughly(each * (self._total - self._done))} left"
            self("", 0, 0)
        elif not self._total:
            self._left = f", {each:.2g} s each"
            self("", 0, 0)

    def __call__(self, stage: str, done: int, total: int) -> None:
        text = f"{stage}: {done} of {total}" if total > 1 else stage
        if not self._done:
            self._show(text, done, total)
            return
        of = f" of {self._total}" if self._total and self._done < self._total else ""
        is_slow = stage and time.monotonic() > self._advanced + _SLOW_SAMPLE_SECONDS
        within = f"; {text}" if is_slow else ""
        self._show(f"sample {self._done + 1}{of}{self._left}{within}", self._done, self._total)

    def found(self, finding: str) -> None:
        if finding in self._found or len(self._found) > _MOST_ANNOUNCED:
            return
        self._found.add(finding)
        text = f"found: {finding}"
        if len(self._found) > _MOST_ANNOUNCED:
            text = "found: more, which the summary lists"
        self._news.append((time.monotonic() + _SECONDS_TO_HOLD, text))

    def news(self) -> Iterator[str]:
        """The findings that are due to be shown, each once."""
        while self._news and self._news[0][0] <= time.monotonic():
            yield self._news.popleft()[1]


class _Log:
    """The latest progress as a line every few seconds, even if it has not changed."""

    def __init__(self) -> None:
        self._text = "loading"
        self._last = time.monotonic()

    def show(self, text: str, *_: object) -> None:
        self._text = text
        self.refresh()

    def refresh(self) -> None:
        if time.monotonic() - self._last > _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            self.say(self._text)

    def say(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)


class _Bar:
    def __init__(self, stack: ExitStack) -> None:
        from rich.console import Console  # It is slow to import.
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        self._bar = Progress(
            "{task.description}",
            BarColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task = stack.enter_context(self._bar).add_task("loading", total=None)

    def show(self, text: str, done: int, total: int | None) -> None:
        self._bar.update(self._task, description=text, completed=done, total=total)

    def refresh(self) -> None:
        """Rich does that itself."""

    def say(self, line: str) -> None:
        self._bar.console.out(line, highlight=False)


@contextmanager
def show_progress(enabled: bool) -> Iterator[Meter]:
    """A bar on a terminal; in a log, a line every few seconds."""
    if not enabled:
        yield Meter()
        return
    with ExitStack() as stack:
        display = _Bar(stack) if sys.stderr.isatty() else _Log()
        meter, ended = Meter(display.show), threading.Event()

        def watch() -> None:
            while not ended.wait(_SECONDS_BETWEEN_LOOKS):
                for line in meter.news():
                    display.say(line)
                display.refresh()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        stack.callback(watcher.join)
        stack.callback(ended.set)
        yield meter
