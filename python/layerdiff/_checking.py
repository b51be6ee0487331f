"""Taking the samples of a `Setup` through the core's diagnosis."""

from __future__ import annotations

import json
from typing import Any

from . import _core
from ._setup import Setup
from .backends.base import Arrays
from .backends.live import Live
from .dumps import Dump
from .dumps.trace import Recorder


def diagnose(setup: Setup, settings: _core.Options, recorder: Recorder | None) -> dict[str, Any]:
    """The result's JSON, without its environment."""
    diagnosis = _core.Diagnosis(setup.model.graph, setup.interpreter, settings)
    for index, sample in enumerate(setup.samples):
        if faulty_export := _check_export(setup, settings, sample):
            return _finished(faulty_export, setup)
        stage = "reference target"
        try:
            trusted = setup.reference_run(index, sample)
            stage = "target"
            if isinstance(setup.target, Live) and setup.target.backend:
                observation = diagnosis.add_live(sample, setup.target.backend, trusted)
            else:
                observation = setup.observe(setup.target, index, sample)
                diagnosis.add_recorded(sample, observation, trusted)
        except _core.TargetError as failure:
            diagnosis.doubt(f"the {stage} failed", str(failure))
            break
        if not observation.tapped:
            break
        if recorder:
            recorder.add(sample, observation)
    return _finished(diagnosis, setup)


def _check_export(setup: Setup, settings: _core.Options, sample: Arrays) -> _core.Diagnosis | None:
    """The diagnosis of the export against the framework's own run, if that has a finding."""
    model = setup.model
    outputs = model.eager(sample, tapped=False)
    if outputs is None or _core.reproduces(setup.interpreter, model.graph, sample, outputs):
        return None
    diagnosis = _core.Diagnosis(model.graph, setup.interpreter, settings.for_source())
    diagnosis.add_recorded(
        sample, Dump.of_arrays("", model.eager(sample, tapped=True) or {}).observation(0), None
    )
    if json.loads(diagnosis.json())["findings"]:
        setup.notes.append("the target was not run, since the export differs from eager PyTorch")
        return diagnosis
    setup.notes.append(
        "eager PyTorch and the export differ more than usual, though no layer is wrong"
    )
    return None


def _finished(diagnosis: _core.Diagnosis, setup: Setup) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(diagnosis.json())
    data["notes"] = list(dict.fromkeys(setup.notes + data["notes"]))
    sources = setup.model.sources
    for layer in data["layers"]:
        layer["source"] = sources.get(layer["name"])
    for finding in filter(None, [*data["findings"], data["first_divergent"], data["most_harmful"]]):
        finding["source"] = sources.get(finding["layer"])
    return data
