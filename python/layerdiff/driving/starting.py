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
    spec = None if isinstance(target, Backend) else registry.find(target)
    if spec is None and not isinstance(target, Backend):
        raise _unknown(str(target))
    name, message = (spec.name, spec.wrong_form) if spec else (type(target).__name__, None)
    form = _common_form(name, forms_taken_by(target), context.model, message)
    given = context.model
    if spec and spec.convert:
        context.model = spec.convert(context)
    if form and context.as_shipped:
        context.model = context.model.as_shipped(form)

    if spec is None:
        context.allow_only(name)
        started = target
    elif spec.backend:
        started = child.start(str(target), spec, form, context)
    else:
        assert spec.start
        started = spec.start(target, context)
    if isinstance(started, Backend):
        started = in_process.start(name, started, form, context)
    assert isinstance(started, Live)
    if context.model is not given:
        started.model = context.model
    return started


def forms_taken_by(target: object) -> Sequence[str]:
    """Empty for a dump, and for a target that needs only the graph."""
    if isinstance(target, Backend):
        return model_forms_of(target)
    spec = registry.find(target)
    return spec.model_forms if spec else ()


def _common_form(
    target: str, taken: Sequence[str], model: Model, message: str | None = None
) -> str | None:
    """The form in which the target gets the model. None if it needs only the graph."""
    if not taken:
        return None
    for form in taken:
        if form in model.forms:
            return form
    takers = [s.name for s in registry.live_specs() if set(s.model_forms) & set(model.forms)]
    others = "`layerdiff backends` lists the other targets"
    if len(takers) == 1:
        message, others = None, f"the target {takers[0]} runs it"
    raise InputError(
        message
        or f"{target} takes a model as {_listing(taken)}, but {model.name} is "
        f"{_listing(model.forms)}; {others}"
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
