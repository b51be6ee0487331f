"""The known targets.

Each folder of targets/ has a spec.py, whose `SPECS` describe it. Other packages add theirs under
the entry point group `layerdiff.backends`. Where names clash, ours win.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NoReturn

from .._core import InputError
from ..common.discovery import modules_in_folders
from ..contracts.target_spec import TargetSpec

DEFAULT_TARGET = "onnxruntime"

SPEC_SUFFIX = "SPEC"
"""How the name of an entry point's object ends if it is a `TargetSpec`. Any other object is a
backend, whose module may load a runtime or crash, and so is imported only in the child process."""


def own_specs() -> list[TargetSpec]:
    modules = modules_in_folders("layerdiff.targets", "spec")
    found = [spec for module in modules for spec in module.SPECS]
    return sorted(found, key=lambda spec: spec.position)


def _entry_points() -> list[EntryPoint]:
    ours = {spec.name for spec in own_specs() if spec.is_live}
    points = {point.name: point for point in entry_points(group="layerdiff.backends")}
    return [point for name, point in points.items() if name not in ours]


def _refuse(message: str, *_: Any) -> NoReturn:
    raise InputError(message)


def _spec_of(point: EntryPoint) -> TargetSpec:
    """A broken package must not break the other targets, so it fails only when it is started."""
    if point.value.endswith(SPEC_SUFFIX):
        try:
            found = pkgutil.resolve_name(point.value)
        except Exception as error:
            summary = f"not usable: {type(error).__name__}: {error}"
            start = partial(_refuse, f"the target {point.name} is {summary}")
            return TargetSpec(name=point.name, summary=summary, start=start, model_forms=())
        if isinstance(found, TargetSpec):
            return replace(found, name=point.name)
    return TargetSpec(name=point.name, summary=f"from {point.value}", backend=point.value)


def specs() -> Iterator[TargetSpec]:
    """Ours first. The installed packages are searched, which is slow, only if the caller reads on."""
    yield from own_specs()
    yield from map(_spec_of, _entry_points())


def live_specs() -> list[TargetSpec]:
    """Those that can be named as a target, in the order in which they are listed."""
    return sorted((spec for spec in specs() if spec.is_live), key=lambda spec: spec.position)


def _answers_to(spec: TargetSpec, name: str) -> bool:
    """Only a backend has variants, which follow a colon. One may have a spec of its own, before it."""
    if spec.backend and name.partition(":")[0] == spec.name:
        return True
    return spec.is_live and name == spec.name


def find(target: object) -> TargetSpec | None:
    """The spec that starts a target's name, or an object such as a module."""
    if isinstance(target, str):
        return next((spec for spec in specs() if _answers_to(spec, target)), None)
    return next((spec for spec in specs() if spec.adopts and spec.adopts(target)), None)


def simulator_of(precision: str | None) -> TargetSpec | None:
    simulators = {spec.simulates: spec for spec in own_specs() if spec.simulates}
    return simulators.get(precision or "")


def attachments() -> dict[str, str]:
    """The further files that any target's reproducer may have, each with a description."""
    return {name: text for spec in specs() for name, text in spec.attachments.items()}
