"""The user's keywords, as the core's options."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from .. import _core
from ..common.files import PathLike, read_json
from .time_limit import Deadline


@dataclass(frozen=True)
class Comparator:
    """A metric of your own: `function(reference, target)` scores two arrays of one shape.

    Its name then works in thresholds, budgets and `Result.rank`. Over several samples the worst
    score is kept.
    """

    name: str
    function: Callable[[NDArray[Any], NDArray[Any]], float]
    higher_is_better: bool = False


@dataclass
class Settings:
    """How a target is judged."""

    precision: str | None = None
    accumulator: str | None = None
    budget: str | None = None
    threshold: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    map: dict[str, str] = field(default_factory=dict)
    comparators: list[Comparator] = field(default_factory=list)
    profile: str | None = None
    output: list[str] = field(default_factory=list)
    task: str | None = None
    screen: bool = False
    deadline: Deadline | None = None
    """These two say how much of one run is judged, and so are not stored."""

    def is_out_of_time(self) -> bool:
        return self.deadline is not None and self.deadline.seconds_left() <= 0

    @staticmethod
    def of(
        threshold: str | Iterable[str],
        ignore: str | Iterable[str],
        names: PathLike | Mapping[str, str] | None,
        comparators: Iterable[Comparator],
        output: str | Iterable[str] = (),
        **formats: str | None,
    ) -> Settings:
        return Settings(
            **formats,
            screen=False,
            deadline=None,
            threshold=_texts(threshold),
            ignore=_texts(ignore),
            output=_texts(output),
            map=_name_map(names),
            comparators=list(comparators),
        )

    def stored(self) -> dict[str, Any]:
        """As JSON. The user's own comparators cannot be stored, so conditions on them are left out."""
        own = {comparator.name for comparator in self.comparators}

        def usable(condition: str) -> bool:
            return own.isdisjoint(re.findall(r"(\w+) *[<>]", condition))

        return {
            "precision": self.precision,
            "accumulator": self.accumulator,
            "profile": self.profile,
            "budget": self.budget if usable(self.budget or "") else None,
            "threshold": list(filter(usable, self.threshold)),
            "ignore": self.ignore,
            "map": self.map,
            "output": self.output,
            "task": self.task,
        }

    @staticmethod
    def from_stored(stored: Any) -> Settings:
        """Raises TypeError, AttributeError or KeyError if it is damaged."""
        formats = {
            key: stored.get(key)
            for key in ("precision", "accumulator", "profile", "budget", "task")
        }
        lists = stored.get("threshold", ()), stored.get("ignore", ())
        settings = Settings.of(
            *lists, {**stored.get("map", {})}, (), stored.get("output", ()), **formats
        )
        settings.core()
        return settings

    def for_any_tensor(self) -> Settings:
        """For a cut of the model, which has other outputs and no task."""
        return replace(self, budget=self.core().general_budget() or None, output=[], task=None)

    def core(self) -> _core.Options:
        options = _core.Options()
        options.precision = self.precision or ""
        options.accumulator = self.accumulator or ""
        options.profile = self.profile or ""
        options.budget = self.budget or ""
        options.outputs, options.task = self.output, self.task or ""
        options.thresholds, options.ignore, options.map = self.threshold, self.ignore, self.map
        options.screen = self.screen
        if self.deadline:
            options.set_time_left(self.deadline.seconds_left())
        for comparator in self.comparators:
            if comparator.name == "worst" or not comparator.name.isidentifier():
                raise _core.InputError(
                    f"'{comparator.name}' cannot name a comparator; use another identifier"
                )
            options.add_comparator(
                comparator.name, comparator.higher_is_better, comparator.function
            )
        return options


def _texts(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def one_budget(conditions: str | Iterable[str] | None) -> str | None:
    """The core takes all the conditions as one text."""
    return ", ".join(_texts(conditions or ())) or None


def _name_map(source: PathLike | Mapping[str, str] | None) -> dict[str, str]:
    if source is None:
        return {}
    pairs = source if isinstance(source, Mapping) else read_json(source, "name map")
    if not isinstance(pairs, Mapping) or not all(isinstance(name, str) for name in pairs.values()):
        where = "" if isinstance(source, Mapping) else f" {source}"
        raise _core.InputError(
            f'the name map{where} must be like {{"name on the target": "name in the model"}}'
        )
    return dict(pairs)
