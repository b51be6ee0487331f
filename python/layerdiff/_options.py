"""The user's keywords, as the core's options."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from . import _core
from ._files import PathLike, read_json


@dataclass(frozen=True)
class Comparator:
    """A metric of your own: `function(reference, target)` scores two arrays of one shape.

    Its name then works in thresholds, budgets and `Result.rank`. Over several samples the worst
    score stands.
    """

    name: str
    function: Callable[[NDArray[Any], NDArray[Any]], float]
    higher_is_better: bool = False


def core_options(
    threshold: str | Iterable[str],
    ignore: str | Iterable[str],
    names: PathLike | Mapping[str, str] | None,
    comparators: Iterable[Comparator],
) -> _core.Options:
    options = _core.Options()
    options.thresholds = [threshold] if isinstance(threshold, str) else list(threshold)
    options.ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    options.map = _name_map(names)
    for comparator in comparators:
        if comparator.name == "worst" or not comparator.name.isidentifier():
            raise _core.InputError(
                f"'{comparator.name}' cannot name a comparator; use another identifier"
            )
        options.add_comparator(comparator.name, comparator.higher_is_better, comparator.function)
    return options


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
