"""How the outputs of a variant do against the budget and the task."""

from __future__ import annotations

import math
from typing import Any

from .. import _core
from ..common.files import json_number
from ..contracts.backend import Arrays
from ..contracts.model import Model
from ..runs.settings import Settings


def decibels(error: float) -> float | str:
    """As JSON holds it. `error` is a ratio of energies."""
    if error == 0:
        return "Infinity"
    return -10 * math.log10(error) if math.isfinite(error) else "-Infinity"


class Judge:
    def __init__(
        self, model: Model, interpreter: _core.Interpreter, settings: Settings, precision: str
    ) -> None:
        """A bad budget fails now, before any run."""
        self._graph, self._precision = model.graph, precision
        self._interpreter = interpreter
        self._job = _core.Job(model.graph, self._interpreter, settings.core())
        self.budget = self._job.budget or _core.default_budget(precision)
        self.pools_samples = self._job.pools_samples
        """Whether good samples can make up for a bad one."""
        self._paddings: dict[int, _core.Padding] = {}

    def trial(self, sample: int, inputs: Arrays, expected: Arrays, actual: Arrays) -> _core.Trial:
        if sample not in self._paddings:
            self._paddings[sample] = _core.Padding(self._interpreter, self._graph, inputs)
        judge = _core.OutputJudge(
            self._job, self._precision, inputs, expected, self._paddings[sample]
        )
        return judge.trial(actual)

    def require_tested(self, trial: _core.Trial) -> None:
        """A budget on a task would pass any model on samples with nothing to score."""
        metric = self._job.task_metric
        if metric and self.budget.startswith(metric) and math.isnan(trial.task_score):
            raise _core.InputError(
                f"neither side found anything to score, so the budget {self.budget} "
                "cannot be tested; give other inputs"
            )

    def gain(self, samples: int, before: _core.Trial, after: _core.Trial) -> dict[str, Any]:
        found = {
            "samples": samples,
            "before_db": decibels(before.error),
            "after_db": decibels(after.error),
        }
        if metric := self._job.task_metric:
            scores = {
                "before": json_number(before.task_score),
                "after": json_number(after.task_score),
            }
            return {**found, "task": {"metric": metric, **scores}}
        return found
