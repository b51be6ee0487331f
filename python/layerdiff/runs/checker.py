"""Taking the samples of a `Setup` through the core's diagnosis."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from .. import _core
from ..common.progress import Meter
from ..contracts.backend import Arrays
from ..contracts.live import Live
from ..contracts.model import COUNTED_NAMES
from ..models.framework import diagnose_export
from ..reports.terminal import printable
from ..reports.wording import KINDS
from ..tensor_files.trace import Taken
from .control_flow import Inside, has_control_flow
from .settings import Settings
from .setup import Setup, takes_any_taps
from .shared_reference import SharedReference


def core_options(setup: Setup, settings: Settings) -> _core.Options:
    options = settings.core()
    options.map = setup.names
    options.target_graph = setup.converted
    options.precision = settings.precision or setup.target.precision or ""
    options.accumulator = settings.accumulator or setup.target.accumulator or ""
    options.profile = settings.profile or setup.profile or ""
    options.quantises_blindly = setup.target.quantises_blindly
    options.names_are_counters = COUNTED_NAMES in setup.model.metadata
    return options


def _announce(meter: Meter, layer: str, op: str, kind: str) -> None:
    meter.found(printable(f"{KINDS[kind]} at {layer} ({op})"))


class Checker:
    def __init__(
        self,
        setup: Setup,
        settings: Settings,
        meter: Meter,
        keeps_all: bool,
        shared: SharedReference | None = None,
    ) -> None:
        if settings.screen and (setup.decoder or not takes_any_taps(setup.target)):
            raise _core.InputError(
                "--screen needs a target that it can run with and without taps, and no --steps; "
                f"check {setup.target.name} without it"
            )
        self._shared = shared
        self._meter = meter
        self.setup = setup
        self.settings = settings
        self.keeps_all = keeps_all
        self.stopped = False
        """Whether further samples would be in vain."""
        self._options = core_options(setup, settings)
        self._options.set_progress(meter)
        self._options.set_announce(partial(_announce, meter))
        self._inside: Inside | None = None
        self._looks_inside = has_control_flow(setup.executed) and isinstance(setup.target, Live)
        self.diagnosis = _core.Diagnosis(setup.model.graph, setup.interpreter, self._options)

    def add(self, index: int, sample: Arrays) -> list[Taken]:
        """Returns what the target gave: for a decoder, in the steps that matter."""
        self.stopped = True
        if self.settings.is_out_of_time():
            self.diagnosis.doubt(_core.NOT_ALL_JUDGED, "")
            return []
        decoder = self.setup.decoder
        self.setup.model.begin_sample(sample)
        if faulty_export := self._check_export(decoder.first(sample) if decoder else sample):
            self.diagnosis = faulty_export
            return []
        try:
            trusted = self._reference(index, sample)
        except _core.TargetError as failure:
            self.diagnosis.doubt("the reference target failed", str(failure))
            return []
        try:
            if decoder:
                return self._decode(index, sample)
            observation = self._examine(index, sample, trusted)
        except _core.TargetError as failure:
            self.diagnosis.doubt("the target failed", str(failure))
            return []
        # A screened sample has only its untapped run.
        self.stopped = not (observation.tapped or observation.untapped)
        return [Taken(sample, observation, index)] if observation.tapped else []

    def _reference(self, index: int, sample: Arrays) -> _core.Recording | None:
        """The run of the user's own reference, if there is one."""
        if not self._shared:
            return self.setup.reference_run(index, sample)
        run, trusted = self._shared.of(self.setup, index, sample)
        self.diagnosis.share(run)
        return trusted

    def _examine(
        self, index: int, sample: Arrays, trusted: _core.Recording | None
    ) -> _core.Observation:
        target = self.setup.target
        if isinstance(target, Live) and target.backend:
            observation = self.diagnosis.add_live(sample, target.backend, trusted)
            if self._looks_inside and observation.tapped:
                self._look_inside(sample)
        else:
            observation = self.setup.observe(target, index, sample)
            self.diagnosis.add_recorded(sample, observation, trusted)
        return observation

    def _look_inside(self, sample: Arrays) -> None:
        setup = self.setup
        try:
            self._inside = self._inside or Inside(setup.model, setup.executed, setup.start_again)
            self._inside.add(self.diagnosis, sample, setup.notes)
        except (_core.TargetError, _core.InputError) as error:
            self._looks_inside = False
            setup.notes.append(
                f"If, Loop and Scan are judged whole, since tapping inside failed: {str(error).splitlines()[-1]}"
            )

    def _decode(self, index: int, sample: Arrays) -> list[Taken]:
        """Both sides read the reference's tokens, and each carries its own cache."""
        setup, decoder = self.setup, self.setup.decoder
        assert decoder
        reference = _core.simulator(setup.interpreter, "", "")
        ours = theirs = decoder.first(sample)
        kept: list[Taken] = []
        for step in range(setup.steps):
            known = self.diagnosis.briefing()
            self.diagnosis.set_step(step)
            trusted = reference.record(setup.model.graph, ours, setup.model.computed)
            observation = self._examine(0, theirs, trusted)
            if not observation.untapped:
                return kept
            if self.keeps_all or step == 0 or known != self.diagnosis.briefing():
                kept.append(Taken(theirs, observation, index, step))
            following = decoder.following(ours, trusted)
            ours = following | decoder.cache(ours, trusted)
            theirs = following | decoder.cache(theirs, observation.untapped)
        self.stopped = False
        return kept

    def _check_export(self, sample: Arrays) -> _core.Diagnosis | None:
        """The diagnosis of the export against the framework's own run, if that has a finding."""
        setup, model = self.setup, self.setup.model
        diagnosis = diagnose_export(
            model.graph, model.run_in_framework, sample, setup.interpreter, self._options
        )
        if diagnosis is None:
            return None
        if json.loads(diagnosis.json())["findings"]:
            setup.notes.append(
                f"the target was not run, since the export differs from {model.framework}"
            )
            return diagnosis
        setup.notes.append(
            f"{model.framework} and the export differ more than usual, though no layer is wrong"
        )
        return None

    def announce_findings(self) -> None:
        """For those that were made elsewhere."""
        for finding in json.loads(self.diagnosis.json())["findings"]:
            _announce(self._meter, finding["layer"], finding["op"], finding["kind"])

    def result(self) -> dict[str, Any]:
        """The JSON, without its environment."""
        data: dict[str, Any] = json.loads(self.diagnosis.json())
        data["notes"] = list(dict.fromkeys(self.setup.notes + data["notes"]))
        sources, attributes = self.setup.model.sources, self.setup.model.attributes()
        for layer in data["layers"]:
            layer["source"] = sources.get(layer["name"])
            layer["attributes"] = attributes.get(layer["name"], {})
        for finding in (*data["findings"], data["first_divergent"], data["most_harmful"]):
            if finding:
                finding["source"] = sources.get(finding["layer"])
        return data
