"""From what the user gives as a target to one that runs."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from .._core import InputError
from ..contracts.backend import ONNX, Backend, model_forms_of
from ..contracts.live import Context, Live
from ..contracts.model import Model
from . import child, in_process, registry


def start(target: object, context: Context) -> Live:
    """`target` is a name, a `Backend`, or an object that a spec adopts."""
    if isinstance(target, Backend):
        name = type(target).__name__
        context.allow_only(name)
        form = _common_form(name, model_forms_of(target), context.model)
        return in_process.start(name, target, form, context)
    spec = registry.find(target)
    if spec is None:
        raise _unknown(str(target))
    form = _common_form(spec.name, spec.model_forms, context.model, spec.wrong_form)
    if spec.backend:
        return child.start(str(target), spec, form, context)
    assert spec.start
    started = spec.start(target, context)
    if isinstance(started, Backend):
        return in_process.start(spec.name, started, form, context)
    return started


def _common_form(
    target: str, taken: Sequence[str], model: Model, message: str | None = None
) -> str | None:
    """The form in which the target gets the model. None if it needs only the graph."""
    if not taken:
        return None
    for form in taken:
        if form in model.forms:
            return form
    raise InputError(
        message
        or f"{target} takes a model as {_listing(taken)}, but {model.name} is "
        f"{_listing(model.forms)}; `layerdiff backends` lists the other targets"
    )


def _listing(forms: Sequence[str]) -> str:
    return " or ".join("ONNX" if form == ONNX else form for form in forms)


def _unknown(target: str) -> InputError:
    names = [spec.name for spec in registry.live_specs()]
    close = difflib.get_close_matches(target, names, 1)
    hint = f"did you mean {close[0]}? Otherwise use" if close else "use"
    return InputError(
        f"unknown target '{target}': {hint} {', '.join(names)}, or the path of a trace or dump"
    )
