"""From the user's arguments to a model, a target and samples."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from . import _core, backends, importers
from ._files import PathLike
from .backends.base import Arrays, Backend
from .backends.live import Context, Live
from .decoding import Decoder
from .dumps import Dump, open_dump
from .importers.onnx_model import Model
from .importers.onnx_outside import OutsideEvaluator
from .inputs.supply import Supply

Target: TypeAlias = "PathLike | Backend | Mapping[str, Any] | Any"
Inputs: TypeAlias = "PathLike | Mapping[str, Any] | Iterable[Any] | None"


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
    ) -> None:
        outside = OutsideEvaluator()
        self.interpreter = _core.Interpreter(outside)
        self.notes: list[str] = []
        self.names = dict(names or {})
        self._stack = stack
        settings = {key: str(value) for key, value in (options or {}).items()}
        self.options = dict(settings)
        self.sources = (model, target, target_model, reference)
        self.protected: list[object] = [
            *self.sources,
            *(inputs if isinstance(inputs, list) else [inputs]),
        ]
        """What this run reads, and so must not replace."""
        self.facts: dict[str, Any] = {}
        """What workers have said of their target."""
        if importers.needs_example(target_model) and isinstance(inputs, Iterator):
            inputs = list(inputs)
        self.model, adapted = importers.load(model, inputs, settings, outside)
        self.executed = (
            self.model
            if target_model is None
            else importers.load(target_model, inputs, settings, outside, self.model)[0]
        )
        if steps is not None and (steps < 1 or reference is not None):
            raise _core.InputError(
                "steps must be 1 or more, and take the interpreter as the reference"
            )
        self.steps, self.decoder = steps or 0, Decoder(self.model) if steps else None
        self._again = (target, dict(settings), accumulator)
        self.samples = Supply(
            self.model,
            adapted,
            dict(dim or {}),
            seed,
            self.notes,
            self.decoder.optional if self.decoder else (),
        )
        self.samples.use_net_json(settings.get("net_json"))
        self.target = self._start(target, self.executed, settings, accumulator, self.names)
        self._reference = (
            None if reference is None else self._start(reference, self.model, {}, None, {})
        )
        self.started = (self.target, self._reference)
        self.encodings = self.target.encodings if isinstance(self.target, Live) else {}
        self.converted = self.target.graph or (
            None if target_model is None else self.executed.graph
        )
        if steps and not (isinstance(self.target, Live) and self.target.backend):
            raise _core.InputError("steps need a target that can be run, such as onnxruntime")
        if isinstance(self.target, Dump):
            self.samples.follow(self.target, self.interpreter)
            traced = self.target.environment.get("model_sha256")
            if traced and traced not in (self.model.sha256, self.executed.sha256):
                self.notes.append("the trace was captured from another model file than this one")

    def _start(
        self,
        target: Any,
        model: Model,
        options: dict[str, str],
        accumulator: str | None,
        names: dict[str, str],
    ) -> Live | Dump:
        context = Context(
            model,
            self.model,
            self.interpreter,
            options,
            accumulator,
            lambda: self.samples.rereadable(self._stack),
            self._stack,
            names,
            self.notes,
        )
        if _is_dump(target):
            return open_dump(target, self._stack, context)
        return backends.start(target, context)

    def start_again(self, model: Model) -> Live:
        """The same target on another model."""
        target, options, accumulator = self._again
        started = self._start(target, model, dict(options), accumulator, {})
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
        if self._reference is None:
            return None
        if isinstance(self._reference, Live) and self._reference.backend:
            observation = _core.observe(
                self._reference.backend, self._reference.graph or self.model.graph, sample
            )
        else:
            observation = self.observe(self._reference, index, sample)
        return Dump.merged([batch.recording for batch in observation.tapped])

    def environment(self) -> dict[str, Any]:
        target = self.target
        found = {
            "model": self.model.name,
            "model_sha256": self.model.sha256,
            "target": target.name,
            "reference": self._reference.name if self._reference else "layerdiff's interpreter",
            "onnx": onnx.__version__,
        }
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
            "simulated": target.name.startswith("sim:"),
            "precision": target.precision,
            "accumulator": target.accumulator,
            **target.describe(),
            **self.facts,
        }


def _is_dump(target: object) -> bool:
    if isinstance(target, str):
        return not backends.is_known(target) and (
            Path(target).exists() or bool(Path(target).suffix) or os.sep in target
        )
    return not isinstance(target, Backend) and not importers.is_module(target)
