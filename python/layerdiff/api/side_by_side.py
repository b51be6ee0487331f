"""The public function that checks several variants at once."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._core import InputError
from ..common.progress import show_progress
from ..contracts.target_spec import REFERENCE
from ..runs.matrix import Matrix
from ..runs.settings import Settings, one_budget

if TYPE_CHECKING:
    from ..runs.setup import Inputs, Target


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _labels(things: list[Any]) -> list[str]:
    """A file goes by its name where that tells it from the others. Namesakes are numbered."""

    def short(thing: Any) -> str:
        return Path(thing).name if isinstance(thing, str | os.PathLike) else type(thing).__name__

    shorts = Counter(map(short, things))
    labels = [
        os.fspath(x) if shorts[short(x)] > 1 and isinstance(x, str | os.PathLike) else short(x)
        for x in things
    ]
    return [x if labels.count(x) == 1 else f"{x} #{i}" for i, x in enumerate(labels, 1)]


def _options_for(
    target: Any, targets: list[Any], options: Mapping[str, object]
) -> dict[str, object]:
    """A key that starts with a target's name and a colon is for that target alone."""
    own = {}
    for key, value in options.items():
        owner, colon, name = key.rpartition(":")
        if colon and owner not in targets:
            raise InputError(
                f"the option '{key}' is for '{owner}', which is none of the targets given with --target"
            )
        if not colon or owner == target:
            own[name] = value
    return own


def _is_same_file(a: Any, b: Any) -> bool:
    are_paths = isinstance(a, str | os.PathLike) and isinstance(b, str | os.PathLike)
    return are_paths and Path(a).resolve() == Path(b).resolve()


def matrix(
    model: Any,
    target: Target | list[Target],
    inputs: Inputs = None,
    *,
    options: Mapping[str, object] | None = None,
    target_model: Any = None,
    reference: Target | None = None,
    budget: str | Iterable[str] | None = None,
    output: str | Iterable[str] = (),
    task: str | None = None,
    ignore: str | Iterable[str] = (),
    preprocess: Mapping[str, object] | None = None,
    dim: Mapping[str, int] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Matrix:
    """Run `check` on several targets, and return the results side by side.

    `target` and `target_model` may be lists. Each target model runs on each target, and each such
    pair is a variant. One that fails does not stop the others. Raises `InputError` if all fail
    in the same way.
    """
    from ..runs.setup import Setup
    from ..runs.side_by_side import Entrant, run_side_by_side

    settings = Settings.of((), ignore, None, (), output, budget=one_budget(budget), task=task)
    targets, models = _several(target), _several(target_model) or [None]
    if not targets:
        raise InputError("matrix needs at least one target")
    if isinstance(inputs, Iterator):
        # Each variant reads them, and an iterator may fill the same arrays again.
        inputs = [copy.deepcopy(sample) for sample in inputs]
    setup_of = partial(Setup, model=model, inputs=inputs, preprocess=preprocess, dim=dim, seed=seed)
    entrants = []
    for (file, of_file), (where, of_target) in product(
        zip(models, _labels(models), strict=True), zip(targets, _labels(targets), strict=True)
    ):
        start = partial(
            setup_of,
            target=where,
            options=_options_for(where, targets, options or {}),
            target_model=None if _is_same_file(file, model) else file,
            as_shipped=True,
        )
        entrants.append(Entrant(of_target if file is None else f"{of_file} on {of_target}", start))
    with ExitStack() as stack:
        meter = stack.enter_context(show_progress(progress))
        chosen = None
        if reference is not None:
            chosen = setup_of(stack, target=REFERENCE, reference=reference)
        return Matrix(*run_side_by_side(stack, entrants, settings, meter, chosen))
