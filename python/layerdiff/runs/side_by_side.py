"""Several variants of one model through the same samples, one sample at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from .. import _core
from ..common.progress import Meter
from ..contracts.backend import Arrays
from .checker import Checker
from .diagnose import conclude
from .matrix import Variant
from .remedies.following_up import FollowUp
from .result import Result
from .settings import Settings
from .setup import Setup
from .shared_reference import SharedReference


@dataclass
class Entrant:
    """A variant while it runs."""

    name: str
    start: Callable[[ExitStack], Setup]
    stack: ExitStack = field(default_factory=ExitStack)
    checker: Checker | None = None
    follow_up: FollowUp | None = None
    samples: Iterator[Arrays] | None = None
    """None once it takes no more."""
    failure: Exception | None = None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """What goes wrong in the block ends this variant, and no other."""
        try:
            yield
        except Exception as error:
            self.failure, self.samples = error, None
            self.stack.close()

    def open(self, settings: Settings, meter: Meter, shared: SharedReference) -> None:
        setup = self.start(self.stack)
        self.checker = Checker(setup, settings, meter, keeps_all=False, shared=shared)
        self.follow_up = FollowUp(setup, settings, meter, done=0, tries_remedies=False)
        self.samples = iter(setup.samples)

    def step(self, index: int) -> None:
        assert self.checker and self.follow_up and self.samples
        if (sample := next(self.samples, None)) is not None:
            self.checker.add(index, sample)
            self.follow_up.keep(sample, self.checker.diagnosis)
        if sample is None or self.checker.stopped:
            self.samples = None

    def finish(self, reference: str | None) -> Variant:
        with self.alone():
            if self.checker and self.follow_up and not self.failure:
                data = conclude(self.checker, self.follow_up)
                if reference:
                    data["environment"]["reference"] = reference
                return Variant(self.name, Result(data), None, _file_bytes(self.checker.setup))
        return Variant(self.name, None, self.failure, None)


def _file_bytes(setup: Setup) -> int | None:
    """Of the model that the user gave the target, with its external weights."""
    given = setup.sources.target_model
    model = setup.model if given is None else setup.executed
    file = setup.sources.model if given is None else given
    if not isinstance(file, str | os.PathLike):
        return None
    files = {path.resolve() for path in (Path(file), *model.weight_files())}
    return sum(path.stat().st_size for path in files if path.is_file())


def run_side_by_side(
    stack: ExitStack,
    entrants: list[Entrant],
    settings: Settings,
    meter: Meter,
    reference: Setup | None,
) -> tuple[list[Variant], list[str]]:
    """Returns the variants, and the model's tensors in order. `reference` has the user's own."""
    shared = SharedReference(reference)
    for entrant in entrants:
        stack.enter_context(entrant.stack)
        meter(f"starting {entrant.name}", 0, 1)
        with entrant.alone():
            entrant.open(settings, meter, shared)
    setups = [entrant.checker.setup for entrant in entrants if entrant.checker]
    meter.samples(0, setups[0].samples.expected() if setups else None)
    for index in count():
        for entrant in entrants:
            if entrant.samples:
                with entrant.alone():
                    entrant.step(index)
        if not any(entrant.samples for entrant in entrants):
            break
        meter.advance()

    name = reference.environment()["reference"] if reference else None
    variants = [entrant.finish(name) for entrant in entrants]
    _raise_common_failure(entrants)
    return variants, setups[0].model.computed if setups else []


def _raise_common_failure(entrants: list[Entrant]) -> None:
    """If all fail alike, the model, the inputs or a flag is wrong, and there is no table."""
    first = entrants[0].failure
    if isinstance(first, _core.InputError) and all(str(e.failure) == str(first) for e in entrants):
        raise first
