"""What a trace or a reproducer, which may come from a stranger, is allowed to start.

Options can name libraries and files to write, so a file may set only a spec's `safe_options`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from ..contracts.backend import ONNX
from . import registry

_NAME = re.compile(r"[^:]+(:[\w.]+)?")
_VALUE = re.compile(r"[\w,.+-]*")


def _safe_options(target: str) -> Collection[str] | None:
    """None if a file may not start this target."""
    spec = registry.find(target)
    if spec is None or not _NAME.fullmatch(target):
        return None
    return spec.safe_options


def needs_own_form(target: object) -> bool:
    """Whether it runs what a file may hold beside its ONNX model: steps, or a model of its own format."""
    spec = registry.find(target)
    return spec is not None and bool(spec.model_forms) and ONNX not in spec.model_forms


def is_admitted(target: str, has_own_form: bool = False) -> bool:
    return _safe_options(target) is not None and (has_own_form or not needs_own_form(target))


def harmless(target: str, options: Mapping[str, str]) -> dict[str, str]:
    safe = _safe_options(target) or ()
    return {
        key: value
        for key, value in options.items()
        if key.lower() in safe and _VALUE.fullmatch(value)
    }


def admitted(
    target: str | None,
    stored: Mapping[str, str],
    given: Mapping[str, str],
    notes: list[str],
    has_own_form: bool,
) -> tuple[str | None, dict[str, str]]:
    """A file's target, or None for its recorded tensors, and its options with the user's."""
    if target is None or not is_admitted(target, has_own_form):
        if target:
            notes.append(f"{target} was not run; name it with --target to run it")
        return None, dict(given)
    options = harmless(target, stored) | dict(given)
    if dropped := stored.keys() - options.keys():
        notes.append(
            f"options that a file may not set were left out; give them with -O: {', '.join(sorted(dropped))}"
        )
    return target, options
