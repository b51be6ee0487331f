"""From the user's arguments to a model, a target and samples."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import onnx

from .. import _core
from ..common.files import PathLike
from ..contracts.backend import Arrays, Backend, profile_of
from ..contracts.dump import Dump
from ..contracts.live import Context, Live
from ..contracts.model import Model
from ..contracts.model_format import ModelRequest, OutsideEvaluator
from ..contracts.raw_form import RawForm
from ..driving import recorded, registry, starting, trust
from ..inputs.media.recipe import Recipe
from ..inputs.supply import Supply
from ..models import registry as model_formats
from .decoding import Decoder

Target: TypeAlias = "PathLike | Backend | Mapping[str, Any] | Any"
Inputs: TypeAlias = "PathLike | Mapping[str, Any] | Iterable[Any] | None"


class Sources(NamedTuple):
    """The arguments as the user gave them."""

    model: Any
    target: Any
    target_model: Any
    reference: Any


def as_list(inputs: Inputs) -> list[Any]:
    """Each part of the inputs that may be a path. An iterator is not read."""
    return inputs if isinstance(inputs, list) else [inputs]


def listed_forms(model: Model, options: Mapping[str, str]) -> dict[str, RawForm]:
    """How the files of an input list hold each input.

    Every spec is asked, since a list that was written for one target may be given to another.
    """
    forms: dict[str, RawForm] = {}
    for spec in registry.specs():
        if spec.input_forms:
            forms.update(spec.input_forms(model, options))
    return forms


def _stated_profile(target: object, started: Live | Dump) -> str | None:
    """By a backend's class or a target's spec. The first traces name only their target."""
    if isinstance(target, Backend):
        return profile_of(target)
    if isinstance(started, Dump):
        target = started.environment.get("recorded_on") or started.environment.get("target")
    spec = registry.find(target) if isinstance(target, str) else None
    return spec.profiles.get(str(target).partition(":")[2].lower()) if spec else None


class Setup:
    """Everything that one run needs. What must be closed goes on `stack`."""

    def __init__(
        self,
        stack: ExitStack,
        model: Any,
        target: Target,
        inputs: Inputs,
        *,
        options: Mapping[str, object] | None = None,
        target_model: Any = None,
        accumulator: str | None = None,
        dim: Mapping[str, int] | None = None,
        seed: int = 0,
        reference: Target | None = None,
        names: Mapping[str, str] | None = None,
        steps: int | None = None,
        as_shipped: bool = False,
        preprocess: Mapping[str, object] | None = None,
    ) -> None:
        """Without `as_shipped`, the target keeps to the model's own graph and names."""
        self._stack = stack
        self._accumulator = accumulator
        self.sources = Sources(model, target, target_model, reference)
        self.options = {key: str(value) for key, value in (options or {}).items()}
        self.names = dict(names or {})
        self.notes: list[str] = []
        self.protected: list[object] = [*self.sources, *as_list(inputs)]
        """What this run reads, and so must not replace."""
        self.facts: dict[str, Any] = {}
        """What workers have said of their target."""

        outside = OutsideEvaluator()
        self.interpreter = _core.Interpreter(outside)
        self.target_options = dict(self.options)
        """Those that the model's format has not taken."""
        if isinstance(inputs, Iterator) and model_formats.needs_example(target_model):
            inputs = list(inputs)  # Both the export and the run read them.
        request = ModelRequest(
            model,
            inputs,
            self.target_options,
            outside,
            target_forms=starting.forms_taken_by(target),
            decodes=bool(steps),
        )
        self.model, adapted = model_formats.load(request)
        self.executed = self.model
        """The model that the target runs."""
        if target_model is not None:
            self.executed, _ = model_formats.load(
                replace(request, source=target_model, like=self.model)
            )
            self.notes += self.executed.notes
            self.names = {**self.executed.stands_for, **self.names}
        self.notes += self.model.notes

        if steps is not None and (steps < 1 or reference is not None):
            raise _core.InputError(
                "steps must be 1 or more, and cannot be combined with --reference"
            )
        self.steps = steps or 0
        self.decoder = Decoder(self.model) if steps else None
        model_file = Path(model) if isinstance(model, str | os.PathLike) else None
        self.samples = Supply(
            self.model,
            adapted,
            dict(dim or {}),
            seed,
            self.notes,
            self.decoder.optional if self.decoder else (),
            lambda listed: listed_forms(listed, self.options),
            Recipe(preprocess or {}, model_file, self.notes),
        )

        self.target = self._start(
            target, self.executed, self.target_options, accumulator, self.names, as_shipped
        )
        if isinstance(self.target, Live) and self.target.model:
            self.executed = self.target.model
        self.profile = self.target.profile or _stated_profile(target, self.target)
        """That of the target, unless the user gives another."""
        self.reference = None
        if reference is not None:
            self.reference = self._start(reference, self.model, {}, None, {})
        self.converted = self.target.graph
        """The graph that the target runs, if that is not the model's."""
        if self.converted is None and self.executed.graph is not self.model.graph:
            self.converted = self.executed.graph
        if steps and not takes_any_taps(self.target):
            raise _core.InputError(
                f"steps need a target that can be run, such as {registry.DEFAULT_TARGET}"
            )
        if isinstance(self.target, Dump):
            self._follow(self.target)

    def _follow(self, dump: Dump) -> None:
        self.samples.follow(dump, self.interpreter, self.converted or self.model.graph)
        traced = dump.environment.get("model_sha256")
        if traced and traced not in (self.model.sha256, self.executed.sha256):
            self.notes.append("the trace was captured from another model file than this one")

    def _start(
        self,
        target: Any,
        model: Model,
        options: Mapping[str, str],
        accumulator: str | None,
        names: dict[str, str],
        as_shipped: bool = False,
    ) -> Live | Dump:
        context = Context(
            model=model,
            source=self.model,
            interpreter=self.interpreter,
            options=dict(options),
            accumulator=accumulator,
            samples=self._complete_samples,
            stack=self._stack,
            names=names,
            notes=self.notes,
            as_shipped=as_shipped,
        )
        if recorded.is_recorded(target):
            return recorded.open_dump(target, self._stack, context)
        return starting.start(target, context)

    def _complete_samples(self) -> Iterable[Arrays]:
        """With the inputs that a decoder's first step makes."""
        samples = self.samples.rereadable(self._stack)
        return map(self.decoder.first, samples) if self.decoder else samples

    def start_again(self, model: Model) -> Live:
        """The same target on another model."""
        target = self.sources.target
        started = self._start(target, model, self.target_options, self._accumulator, {})
        if not isinstance(started, Live) or not started.backend or started.graph:
            raise _core.InputError(f"{self.target.name} cannot run a changed model")
        return started

    def observe(self, target: Live | Dump, index: int, sample: Arrays) -> _core.Observation:
        if isinstance(target, Dump):
            return target.observation(index)
        if target.backend is None:
            assert target.observe
            return target.observe(sample)
        return _core.observe(target.backend, target.graph or self.executed.graph, sample)

    def reference_run(self, index: int, sample: Arrays) -> _core.Recording | None:
        reference = self.reference
        if reference is None:
            return None
        if isinstance(reference, Live) and reference.backend:
            graph = reference.graph or self.model.graph
            observation = _core.observe(reference.backend, graph, sample)
        else:
            observation = self.observe(reference, index, sample)
        return Dump.merged([batch.recording for batch in observation.tapped])

    def environment(self) -> dict[str, Any]:
        target = self.target
        found: dict[str, Any] = {
            "model": self.model.name,
            "model_sha256": self.model.sha256,
            "target": target.name,
            "reference": self.reference.name if self.reference else "layerdiff's interpreter",
            "onnx": onnx.__version__,
            "profile": self.profile,
        }
        if trust.needs_own_form(self.sources.target):
            found["takes_onnx"] = False
        if self.samples.sha256:
            found["inputs_sha256"] = self.samples.sha256
        if unnamed := self.model.unnamed_nodes:
            found["unnamed_nodes"] = unnamed
        if self.model.evaluator:
            found["evaluator"] = self.model.evaluator
        if self.executed is not self.model:
            found["target_model"] = self.executed.name
        if isinstance(target, Dump):
            return {
                **found,
                "simulated": bool(target.environment.get("simulated")),
                "recorded_on": target.environment.get("target"),
            }
        return {
            **found,
            "simulated": target.simulated,
            "precision": target.precision,
            "accumulator": target.accumulator,
            **target.describe(),
            **self.facts,
        }


def takes_any_taps(target: Live | Dump) -> bool:
    """Whether the core can run it as often as it likes, with the taps that it chooses."""
    return isinstance(target, Live) and target.backend is not None
