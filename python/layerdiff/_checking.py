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
from .flow.inside import Inside, has_control_flow


class Checker:
    def __init__(self, setup: Setup, settings: _core.Options, recorder: Recorder | None) -> None:
        self._setup = setup
        self._settings = settings
        self._recorder = recorder
        self._inside: Inside | None = None
        self._looks_inside = has_control_flow(setup.executed) and isinstance(setup.target, Live)
        self.diagnosis = _core.Diagnosis(setup.model.graph, setup.interpreter, settings)

    def add(self, index: int, sample: Arrays) -> bool:
        """Returns whether it is worth going on."""
        if faulty_export := self._check_export(sample):
            self.diagnosis = faulty_export
            return False
        try:
            trusted = self._setup.reference_run(index, sample)
        except _core.TargetError as failure:
            self.diagnosis.doubt("the reference target failed", str(failure))
            return False
        try:
            if self._setup.decoder:
                return self._decode(sample)
            return bool(self._examine(index, sample, trusted).tapped)
        except _core.TargetError as failure:
            self.diagnosis.doubt("the target failed", str(failure))
            return False

    def _examine(
        self, index: int, sample: Arrays, trusted: _core.Recording | None
    ) -> _core.Observation:
        target = self._setup.target
        if isinstance(target, Live) and target.backend:
            observation = self.diagnosis.add_live(sample, target.backend, trusted)
            if self._looks_inside and observation.tapped:
                self._look_inside(sample)
        else:
            observation = self._setup.observe(target, index, sample)
            self.diagnosis.add_recorded(sample, observation, trusted)
        if self._recorder and observation.tapped:
            self._recorder.add(sample, observation)
        return observation

    def _look_inside(self, sample: Arrays) -> None:
        setup = self._setup
        try:
            self._inside = self._inside or Inside(setup.model, setup.executed, setup.start_again)
            self._inside.add(self.diagnosis, sample)
        except (_core.TargetError, _core.InputError) as error:
            self._looks_inside = False
            setup.notes.append(
                f"If, Loop and Scan are judged whole, since tapping inside failed: {str(error).splitlines()[-1]}"
            )

    def _decode(self, sample: Arrays) -> bool:
        """Both sides read the reference's tokens, and each carries its own cache."""
        setup, decoder = self._setup, self._setup.decoder
        assert decoder
        reference = _core.simulator(setup.interpreter, "", "")
        ours = theirs = decoder.first(sample)
        for step in range(setup.steps):
            self.diagnosis.set_step(step)
            trusted = reference.record(setup.model.graph, ours, setup.model.computed)
            observation = self._examine(0, theirs, trusted)
            if not observation.untapped:
                return False
            following = decoder.following(ours, trusted)
            ours = following | decoder.cache(ours, trusted)
            theirs = following | decoder.cache(theirs, observation.untapped)
        return True

    def _check_export(self, sample: Arrays) -> _core.Diagnosis | None:
        """The diagnosis of the export against the framework's own run, if that has a finding."""
        setup, model = self._setup, self._setup.model
        outputs = model.eager(sample, tapped=False)
        if outputs is None or _core.reproduces(setup.interpreter, model.graph, sample, outputs):
            return None
        diagnosis = _core.Diagnosis(model.graph, setup.interpreter, self._settings.for_source())
        eager = Dump.of_arrays("", model.eager(sample, tapped=True) or {})
        diagnosis.add_recorded(sample, eager.observation(0), None)
        if json.loads(diagnosis.json())["findings"]:
            setup.notes.append(
                "the target was not run, since the export differs from eager PyTorch"
            )
            return diagnosis
        setup.notes.append(
            "eager PyTorch and the export differ more than usual, though no layer is wrong"
        )
        return None

    def result(self) -> dict[str, Any]:
        """The JSON, without its environment."""
        data: dict[str, Any] = json.loads(self.diagnosis.json())
        data["notes"] = list(dict.fromkeys(self._setup.notes + data["notes"]))
        sources, attributes = self._setup.model.sources, self._setup.model.attributes()
        for layer in data["layers"]:
            layer["source"] = sources.get(layer["name"])
            layer["attributes"] = attributes.get(layer["name"], {})
        for finding in filter(
            None, [*data["findings"], data["first_divergent"], data["most_harmful"]]
        ):
            finding["source"] = sources.get(finding["layer"])
        return data
