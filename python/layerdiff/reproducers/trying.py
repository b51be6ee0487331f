"""Whether a case still shows a finding."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import onnx

from .. import _core
from ..common.files import scratch_folder
from ..common.progress import Meter
from ..contracts.backend import Arrays
from ..contracts.model_format import OutsideEvaluator
from ..driving import trust
from ..models.onnx.model import OnnxModel
from ..runs.checker import Checker
from ..runs.settings import Settings
from ..runs.setup import Setup
from .case import Case
from .cutting import value_info
from .writing import write_steps


def _typed(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    """Gives the outputs their types and shapes, and returns the reference's values."""
    outside = OutsideEvaluator()
    loaded = OnnxModel(model, "reproducer", outside)
    outputs = loaded.evaluate(_core.Interpreter(outside), inputs, loaded.outputs)
    if len(outputs) < len(loaded.outputs):
        raise _core.InputError(
            "the reference cannot compute the cut-out layer, so its right result is not known"
        )
    for value in model.graph.output:
        value.CopyFrom(value_info(value.name, outputs[value.name]))
    return outputs


def completed(case: Case) -> Case:
    """With its expected outputs. Raises `InputError` if it is no valid model."""
    outputs = _typed(case.model, case.inputs)
    if case.target_model:
        _typed(case.target_model, case.inputs)
    pairs = zip(case.model.graph.output, case.executed.graph.output, strict=True)
    return replace(case, expected={theirs.name: outputs[ours.name] for ours, theirs in pairs})


def is_valid(case: Case) -> bool:
    try:
        return all(array.size for array in completed(case).expected.values()) and conforms(case)
    except _core.InputError:
        return False


def conforms(case: Case) -> bool:
    """A runtime may do as it likes with a model that ONNX's own checker rejects."""
    if case.original:  # Its own format has checked it.
        return True
    try:
        onnx.checker.check_model(case.executed, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


@dataclass
class Trier:
    target: Any
    """None for the case's recorded tensors."""
    options: dict[str, str]
    settings: Settings
    kind: str
    nodes: Collection[str]
    meter: Meter
    cause: str | None = None
    """Once a cut has failed, the others must do so for the same cause."""
    finding: dict[str, Any] | None = None
    environment: dict[str, Any] | None = None
    runs: int = 0

    def __call__(self, case: Case) -> Case | None:
        self.runs += 1
        self.meter(f"trying cut {self.runs}", 0, 1)
        try:
            case = completed(case)
        except _core.InputError:
            return None
        with ExitStack() as stack:
            steps = case.steps if trust.needs_own_form(self.target) else None
            model: object = write_steps(steps, scratch_folder(stack)) if steps else case.model
            target_model: object = case.target_model
            if case.original and case.target_model:
                target_model = case.original.file
            elif case.original:
                model = case.original.file
            setup = Setup(
                stack,
                model,
                case.actual if self.target is None else self.target,
                case.inputs,
                options=self.options,
                target_model=target_model,
                accumulator=self.settings.accumulator,
            )
            checker = Checker(setup, self.settings, Meter(), keeps_all=False)
            try:
                taken = checker.add(0, case.inputs)
            except _core.InputError:
                return None
            findings = checker.result()["findings"]
            # The nodes of a program that was built from steps have new names.
            found = next((f for f in findings if self._is_the_same(f, by_name=not steps)), None)
            if not found or not taken:
                return None
            if outputs := taken[0].observation.untapped:
                case = replace(case, actual={name: outputs.read(name) for name in outputs.names()})
            if not case.expected.keys() <= case.actual.keys():
                return None
            if _core.all_meet(case.expected, case.actual, "different<=0"):
                return None
            self.finding, self.cause = found, found["cause"]["id"]
            self.environment = setup.environment()
            return case

    def _is_the_same(self, finding: dict[str, Any], by_name: bool) -> bool:
        return (
            finding["kind"] == self.kind
            and self.cause in (None, finding["cause"]["id"])
            and (not by_name or any(node in self.nodes for node in finding["nodes"]))
        )
