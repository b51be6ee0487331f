"""All that decides a result, other than the samples. A run is resumed only if none of it changed."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from ..common.environment import environment
from ..common.files import visible_files
from ..contracts.backend import Backend
from ..contracts.dump import Dump
from ..contracts.live import Live
from .settings import Settings
from .setup import Setup

Identity = dict[str, str | None]
"""A hash for each part, by its name in a message. None for a part whose changes cannot be seen."""


def identity(setup: Setup, settings: Settings, keep_all: bool) -> Identity:
    machine = environment()
    chosen = {field.name: getattr(settings, field.name) for field in fields(settings)}
    chosen["deadline"] = None  # It says only when to stop.
    chosen["comparators"] = [(c.name, c.higher_is_better, c.function) for c in settings.comparators]
    parts = {
        "the model": _models(setup),
        "the target": _target(setup.sources.target, setup.target, setup.options),
        "the reference": _target(setup.sources.reference, setup.reference, {}),
        "a setting": [chosen, keep_all, setup.steps, setup.profile],
        "layerdiff": [machine["layerdiff"], _stamp(_core.__file__)],
        "the machine": [machine["cpu"], machine["instruction_set"]],
    }
    return {
        name: None if part is None else hashlib.sha256(repr(_plain(part)).encode()).hexdigest()
        for name, part in parts.items()
    }


def _models(setup: Setup) -> list[object] | None:
    sources = (setup.sources.model, setup.sources.target_model)
    if not (setup.model.sha256 or _stamp(sources[0])):
        return None
    if not (sources[1] is None or setup.executed.sha256 or _stamp(sources[1])):
        return None
    models = (setup.model, setup.executed)
    weights = [file for model in models for file in model.weight_files()]
    return [*(model.sha256 for model in models), *map(_stamp, (*sources, *weights))]


def _target(
    given: object, started: Live | Dump | None, options: Mapping[str, str]
) -> list[object] | None:
    if started is None:
        return []
    if not isinstance(given, str | os.PathLike | Backend):
        return None  # Such as a module, which does not describe itself.
    found: list[object] = [started.name, options, *map(_stamp, (given, *options.values()))]
    if isinstance(given, Backend):
        found += type(given).__mro__
    if isinstance(started, Live):
        described = started.describe()
        paths = [x for x in described.values() if isinstance(x, str | os.PathLike)]
        found += [described, started.precision, started.accumulator]
        found += [_stamp(path) for path in paths if os.path.isfile(path)]
        found += [(name, e.scales, e.zero_points) for name, e in started.encodings.items()]
    return found


def _stamp(source: object) -> list[tuple[str, int, int]]:
    """The size and time of the file, or of each in the folder. Empty if `source` is no path."""
    if not isinstance(source, str | os.PathLike) or not os.path.exists(source):
        return []
    if str(source) == os.sep:  # An option may be "/", and the whole disk is not to be searched.
        return []
    root = Path(source)
    files = [file for file in (root, *visible_files(root)) if file.is_file()]
    return [(str(x.relative_to(root)), x.stat().st_size, x.stat().st_mtime_ns) for x in files]


def _plain(value: Any) -> object:
    """A form whose `repr` holds all of the value. That of any other object has its address, so in
    doubt it differs."""
    if isinstance(value, Mapping):
        return sorted((repr(key), repr(_plain(x))) for key, x in value.items())
    if isinstance(value, list | tuple):
        return [_plain(x) for x in value]
    if isinstance(value, np.ndarray):  # The repr of a long one leaves out its middle.
        return value.dtype.name, value.shape, value.tobytes()
    if isinstance(value, partial):
        return _plain([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        return _function(value)
    return _code(value) if inspect.isclass(value) else value


def _function(function: Callable[..., Any]) -> object:
    """Its code, and the values that it reads from outside."""
    outside = inspect.getclosurevars(function)
    read = {**outside.globals, **outside.nonlocals}
    values = {name: _code(x) if inspect.isfunction(x) else x for name, x in read.items()}
    return _code(function), _plain([values, function.__defaults__, function.__kwdefaults__])


def _code(thing: Any) -> object:
    """Of a class or a function. One that was typed at a prompt has no source, only bytecode."""
    with suppress(OSError, TypeError):
        return inspect.getsource(thing)
    functions = [x for _, x in inspect.getmembers(thing, inspect.isfunction)]
    codes = [x.__code__ for x in (functions if inspect.isclass(thing) else [thing])]
    return thing.__qualname__, [(x.co_code, x.co_names, x.co_consts) for x in codes]
