"""Trying the remedies of the leading findings, and withdrawing those that do not help."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from ... import _core
from ...common.files import json_number
from ...contracts.model import MIXED_PRECISION, Model
from ...contracts.model_file import FileModel
from .in_float import is_non_finite, run_restored, with_readers
from .reruns import Reruns, switches_for, without_passes

Json = dict[str, Any]

_MOST_BYTES_TO_COPY = 1 << 30
"""A changed copy of a larger model would cost more time and disk than the check itself. Chosen."""
_NOT_FOR_WANT_OF_BITS = ("branch_cut", "length")
"""The causes that more precision in the layer does not mend."""
_WITH_OTHER_REMEDY = ("clipping", "approximation")
"""The causes whose remedy is something else than keeping the layer in float."""


@dataclass(frozen=True)
class Remedy:
    text: str
    run: Callable[[], _core.Recording]
    advised: bool
    """Whether the finding's own remedy says to do this."""


def _weight_bytes(model: Model) -> int:
    return sum(file.stat().st_size for file in model.weight_files())


def _last_resort(finding: Json) -> str:
    if finding["kind"] == "conversion":
        return "compare this layer's weights and attributes in the two models"
    if finding["cause"]["id"] == "overflow":
        return "scale this layer's input down, or run it on another backend"
    if finding["kind"] == "precision":
        return "this layer alone is not enough: look for a set of layers to keep in float"
    return "run this layer on another backend, and report the fault to the target's makers"


class Trials:
    """On one sample of a result."""

    def __init__(
        self,
        reruns: Reruns,
        options: _core.Options,
        data: Json,
        index: int,
        begin: Callable[[], None],
    ) -> None:
        """`begin` is called before each trial, and may raise."""
        self._begin = begin
        self._reruns = reruns
        self._options = options
        self._data = data
        self._index = index
        self._trials: dict[str, _core.RemedyTrial | None] = {}

    def settle(self, finding: Json) -> None:
        """Sets the finding's `remedy_trial`, and makes its remedy agree with that."""
        tried = []
        for remedy in self._remedies(finding):
            if trial := self._try(remedy):
                tried.append((remedy, trial))
                if trial.cured:
                    break
        helpful = [pair for pair in tried if pair[1].helped]
        advised = [pair for pair in tried if pair[0].advised]
        if helpful:
            remedy, trial = max(helpful, key=lambda pair: (pair[1].cured, pair[1].sqnr_db_after))
            if not remedy.advised:
                finding["cause"]["remedy"] = f"{remedy.text}; or else {finding['cause']['remedy']}"
            if advised and not any(pair[1].helped for pair in advised):
                finding["cause"]["remedy"] = remedy.text
        elif advised:
            remedy, trial = advised[-1]
            finding["cause"]["remedy"] = f"{_last_resort(finding)} (not tried)"
        else:
            return
        finding["remedy_trial"] = {
            "text": remedy.text,
            "sqnr_db_before": json_number(trial.sqnr_db_before),
            "sqnr_db_after": json_number(trial.sqnr_db_after),
            "cured": trial.cured,
        }

    def _remedies(self, finding: Json) -> Iterator[Remedy]:
        """The one that changes least comes first."""
        reruns, cause = self._reruns, finding["cause"]["id"]
        if cause in _NOT_FOR_WANT_OF_BITS:
            return
        if passes := finding["passes"]:
            yield Remedy(without_passes(passes), partial(reruns.without, passes), advised=True)
        if self._can_restore(finding):
            yield from self._restorations(finding)
        for switch in switches_for(reruns.setup, finding["kind"], cause, finding["op"]):
            yield Remedy(str(switch), partial(reruns.switched, switch), advised=False)

    def _restorations(self, finding: Json) -> Iterator[Remedy]:
        run = partial(run_restored, self._reruns, finding["nodes"])
        if finding["kind"] == "conversion":
            text = f"keep {finding['layer']} as your model has it"
            yield Remedy(text, partial(run, {}), advised=True)
            # The runtime's own optimiser may make the converter's mistake again.
            for switch in switches_for(self._reruns.setup, "failure"):
                yield Remedy(f"{text}, and {switch}", partial(run, switch.options), advised=False)
            return
        layers, cause = self._data["layers"], finding["cause"]["id"]
        nodes = with_readers(finding, layers) if cause == "overflow" else finding["nodes"]
        has_readers = len(nodes) > len(finding["nodes"])
        is_broken = any(is_non_finite(x) for x in layers if x["tensor"] == finding["tensor"])
        if not (has_readers and is_broken):
            text = f"keep {finding['layer']} in fp32"
            yield Remedy(text, partial(run, {}), advised=cause not in _WITH_OTHER_REMEDY)
        if has_readers:
            text = f"keep {finding['layer']} and the layers that read it in fp32"
            yield Remedy(text, partial(run_restored, self._reruns, nodes, {}), advised=True)

    def _can_restore(self, finding: Json) -> bool:
        setup = self._reruns.setup
        # A backend that is given as an object may be bound to the one model.
        if finding["kind"] not in ("precision", "conversion") or not isinstance(
            setup.sources.target, str
        ):
            return False
        if isinstance(setup.executed, FileModel):  # Only ONNX is edited.
            return False
        if max(map(_weight_bytes, (setup.model, setup.executed))) > _MOST_BYTES_TO_COPY:
            return False
        if setup.converted is not None:
            return True
        narrows_by_itself = getattr(setup.target, "precision", None) == "fp16"
        return narrows_by_itself and MIXED_PRECISION not in setup.model.metadata

    @cached_property
    def _judge(self) -> _core.RemedyJudge:
        setup, sample = self._reruns.setup, self._reruns.sample
        outputs = setup.model.outputs
        if trusted := setup.reference_run(self._index, sample):
            expected = {name: trusted.read(name) for name in outputs if name in trusted.names()}
        else:
            expected = setup.model.evaluate(setup.interpreter, sample, outputs)
        graph, precision = setup.model.graph, self._data["precision"]["format"]
        job = _core.Job(graph, setup.interpreter, self._options)
        padding = _core.Padding(setup.interpreter, graph, sample)
        return _core.RemedyJudge(_core.OutputJudge(job, precision, sample, expected, padding))

    @cached_property
    def _before(self) -> _core.Recording | None:
        """None unless the outputs miss the budget, since only then can a trial show a cure."""
        run = self._reruns.as_it_is()
        return run if self._judge.within_budget(run) is False else None

    def _try(self, remedy: Remedy) -> _core.RemedyTrial | None:
        """None if the target cannot be run that way. Then the remedy stays untried."""
        if remedy.text not in self._trials:
            self._begin()
            try:
                trial = self._judge.judge(self._before, remedy.run()) if self._before else None
            except (_core.TargetError, _core.InputError):
                trial = None
            self._trials[remedy.text] = trial
        return self._trials[remedy.text]
