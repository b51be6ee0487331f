"""What is tried on the target once the samples have been through."""

from __future__ import annotations

import copy
import itertools
from typing import Any

from ... import _core
from ...common.progress import Meter
from ...contracts.backend import Arrays
from ...contracts.live import Live
from ...driving.child import NO_ANSWER
from ..checker import core_options
from ..settings import Settings
from ..setup import Setup
from .failures import way_to_run
from .reruns import Reruns
from .trials import Trials
from .validity import flaw_of

Json = dict[str, Any]

_TARGET_FAILED = "the target failed"


class FollowUp:
    def __init__(
        self, setup: Setup, settings: Settings, meter: Meter, done: int, tries_remedies: bool = True
    ) -> None:
        """`done` counts the samples of an interrupted run."""
        self._indices = itertools.count(done)
        self._setup = setup
        self._settings = settings
        self._meter = meter
        self._tries_remedies = tries_remedies
        self._samples: dict[int, Arrays] = {}
        self._last: Arrays | None = None
        # A decoder's later steps need the cache that the target had built.
        is_live = isinstance(setup.target, Live) and not setup.decoder
        self._backend: _core.Backend | None = (
            getattr(setup.target, "backend", None) if is_live else None
        )

    def keep(self, sample: Arrays, diagnosis: _core.Diagnosis) -> None:
        """Call it after each sample. Only those that show a finding stay in memory."""
        if self._backend:
            index = next(self._indices)
            notable = diagnosis.notable_samples()
            self._samples = {i: x for i, x in self._samples.items() if i in notable}
            if index in notable:  # An iterator may fill the same arrays again.
                self._samples[index] = {name: x.copy() for name, x in sample.items()}
            self._last = sample

    def complete(self, data: Json) -> None:
        """Adds to the result. Raises `InputError` if the target failed on an invalid model."""
        if _TARGET_FAILED in data["doubts"]:
            self._explain_failure(data)
        findings = data["findings"]
        is_accused = any(finding["kind"] == "defect" for finding in findings)
        if is_accused and (flaw := flaw_of(self._setup.executed)):
            data["notes"].insert(0, f"the model is not valid, so mend it first: {flaw}")
        if not findings:
            return
        copies = {key: findings.index(data[key]) for key in ("first_divergent", "most_harmful")}
        for finding in findings:
            finding["remedy_trial"] = None
        try:
            self._try_remedies(data, [data.get("leading") or 0, copies["most_harmful"]])
        except _core.OutOfTime as reason:
            data["notes"].insert(0, f"{reason} before the remedies were tried")
        for key, position in copies.items():
            data[key] = copy.deepcopy(findings[position])

    def _explain_failure(self, data: Json) -> None:
        setup = self._setup
        if flaw := flaw_of(setup.executed):
            role = "model" if setup.executed is setup.model else "target model"
            raise _core.InputError(f"the {role} {setup.executed.name} is not valid: {flaw}")
        # Another run of a target that hung would only take as long again.
        has_hung = NO_ANSWER in (data["target_output"] or "")
        if (
            self._backend
            and self._last is not None
            and not (has_hung or self._settings.is_out_of_time())
        ):
            self._meter("running the target unoptimised", 0, 1)
            if way := way_to_run(Reruns(setup, self._backend, self._last)):
                data["doubts"].insert(data["doubts"].index(_TARGET_FAILED) + 1, way)

    def _try_remedies(self, data: Json, positions: list[int]) -> None:
        if not (self._tries_remedies and self._backend and data["budget"]):
            return
        options = core_options(self._setup, self._settings)
        trials: dict[int, Trials] = {}
        for position in dict.fromkeys(positions):
            finding = data["findings"][position]
            index = finding["sample"]
            if index not in trials and (sample := self._sample(index)) is not None:
                trials[index] = Trials(
                    Reruns(self._setup, self._backend, sample),
                    options,
                    data,
                    index,
                    self._begin_trial,
                )
            if index in trials:
                trials[index].settle(finding)

    def _begin_trial(self) -> None:
        if self._settings.is_out_of_time():
            raise _core.OutOfTime("the time limit ran out")
        self._meter("trying remedies", 0, 1)

    def _sample(self, index: int) -> Arrays | None:
        """One from before an interruption is read again, if it can be."""
        if index in self._samples or self._setup.samples.reads_once:
            return self._samples.get(index)
        return next(itertools.islice(self._setup.samples, index, None), None)
