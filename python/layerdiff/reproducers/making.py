"""`layerdiff repro`: cut, verify, widen, shrink and write."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import _core
from ..common.environment import environment
from ..common.files import empty_folder
from ..common.progress import Meter
from ..contracts.target_spec import REFERENCE, TargetSpec
from ..driving import describing, registry, trust
from ..reports import ticket
from ..reports.wording import own_nodes
from ..runs import reproducer_folder
from . import reducing, trying, writing
from .case import Case
from .evidence import Evidence


def make(
    stack: ExitStack,
    run: Path,
    output: Path,
    *,
    layer: str | None,
    target: Any,
    options: Mapping[str, str],
    shrink: bool,
    random: bool,
    meter: Meter,
) -> dict[str, Any]:
    evidence = Evidence(stack, run, layer)
    if output.exists():
        empty_folder(output)
    notes: list[str] = []
    if target is None:
        target, options = _target_of_run(evidence, options, notes)

    case = None
    if target is not None:
        trier = _trier(evidence, target, options, meter)
        case = _narrowest_failing_cut(evidence, trier, notes)
        if case is None:
            notes.append(
                "no cut fails on the target here: the layer was right when it was cut out and run "
                "again, so the reproducer holds the recorded tensors"
            )
    verified = case is not None
    if case is None:
        trier = _trier(evidence, None, {}, meter)
        case = _narrowest_failing_cut(evidence, trier, notes)
    if case is None:
        raise _core.TargetError(
            f"no cut around {evidence.finding['layer']} shows the finding again, "
            "so no reproducer was written; send the run's folder instead"
        )

    before = _size(case)
    if not (verified and trust.needs_own_form(target)):
        case = replace(case, steps=None)
    # A file and the model that it was converted from would have to change together.
    can_edit = verified and case.steps is None and not (case.original and case.target_model)
    if can_edit and shrink and trying.conforms(case):
        case = reducing.shrink(case, trier, trying.is_valid)
    if can_edit and random:
        case = reducing.randomise(case, trier)
    elif random:
        notes.append(
            "random values need a target that can be run on one ONNX model, or on one file of its own"
        )

    assert trier.finding and trier.environment
    facts = {**environment(), **(trier.environment if verified else evidence.environment)}
    told = {*ticket.FACTS, *describing.version_keys()}
    named, spec, safe_options = None, None, {}
    if verified and isinstance(target, str) and trust.is_admitted(target, case.has_own_form):
        named, spec, safe_options = target, registry.find(target), trust.harmless(target, options)
    manifest = {
        "format": reproducer_folder.FORMAT,
        "version": reproducer_folder.VERSION,
        "layer": evidence.finding["layer"],
        "finding": trier.finding,
        "verified": verified,
        "target": named,
        "options": safe_options,
        "runtime": _runtime(spec, target, safe_options, facts) if spec else None,
        "settings": trier.settings.stored(),
        "nodes": _node_names(case),
        "values": {"before": before, "after": _size(case)},
        "private": reducing.private(case),
        "notes": notes,
        "environment": {key: value for key, value in facts.items() if key in told},
    }
    writing.write(stack, case, manifest, spec, output)
    return manifest


def _target_of_run(
    evidence: Evidence, given: Mapping[str, str], notes: list[str]
) -> tuple[str | None, dict[str, str]]:
    """What to verify the cut on, if the user names no target."""
    session = evidence.session
    spec = registry.find(session.target) if session.target else None
    if spec and spec.simulates and evidence.has_quantisers_of_ours:
        notes.append("the target was simulated: the reference runs the quantised model")
        return REFERENCE, {}
    return trust.admitted(session.target, session.options, given, notes, evidence.has_own_form)


def _trier(
    evidence: Evidence, target: Any, options: Mapping[str, str], meter: Meter
) -> trying.Trier:
    kind = evidence.finding["kind"]
    return trying.Trier(target, dict(options), evidence.settings(), kind, evidence.nodes, meter)


def _narrowest_failing_cut(
    evidence: Evidence, trier: trying.Trier, notes: list[str]
) -> Case | None:
    for widenings, cut in enumerate(evidence.cuts(trust.needs_own_form(trier.target))):
        if case := trier(cut):
            if widenings > 0:
                notes.append("the layer alone does not fail, so the cut has some of its neighbours")
            return case
    return None


def _node_names(case: Case) -> list[str]:
    names = [node.name for node in case.executed.graph.node]
    return own_nodes(names) if case.original else names


def _size(case: Case) -> int:
    weights = (math.prod(tensor.dims) for tensor in case.executed.graph.initializer)
    return sum(x.size for x in case.inputs.values()) + sum(weights)


def _runtime(
    spec: TargetSpec, target: str, options: dict[str, str], facts: dict[str, Any]
) -> dict[str, Any] | None:
    """The target in the runtime's own terms, for the script."""
    if not spec.script:
        return None
    options = {key: value for key, value in options.items() if key != "timeout"}  # It is ours.
    if spec.script_arguments:
        target, options = spec.script_arguments(target, options, facts)
    return {"target": target, "options": options}
