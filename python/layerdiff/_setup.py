"""From the user's arguments to a model, a target and samples."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from . import _core, backends
from ._files import PathLike
from .backends.base import Arrays, Backend
from .backends.live import Context, Live
from .dumps import Dump, open_dump
from .importers.onnx_model import Model
from .importers.onnx_outside import OutsideEvaluator
from .inputs.generated import generate
from .inputs.samples import conform, read_samples

Target: TypeAlias = "PathLike | Backend | Mapping[str, Any]"
Inputs: TypeAlias = "PathLike | Mapping[str, Any] | Iterable[Any] | None"


class Setup:
    """Everything that one run needs. What must be closed goes on `stack`."""

    def __init__(
        self,
        stack: ExitStack,
        model: PathLike | onnx.ModelProto,
        target: Target,
        inputs: Inputs,
        options: Mapping[str, object] | None,
        target_model: PathLike | onnx.ModelProto | None,
        accumulator: str | None,
        dim: Mapping[str, int] | None,
        seed: int,
        reference: Target | None,
    ) -> None:
        outside = OutsideEvaluator()
        self.interpreter = _core.Interpreter(outside)
        self.model = Model(model, "model", outside)
        self._executed = (
            self.model if target_model is None else Model(target_model, "target model", outside)
        )
        self.notes: list[str] = []
        self._stack = stack
        self._inputs = (
            list(inputs) if isinstance(inputs, Iterator) and _calibrates(target) else inputs
        )
        self._dim = dict(dim or {})
        self._seed = seed
        self.model.check_dimensions(self._dim)

        self._dump = open_dump(target, stack) if _is_dump(target) else None
        text_options = {key: str(value) for key, value in (options or {}).items()}
        if self._dump and text_options:
            raise _core.InputError(
                f"a recorded target takes no options, but got {', '.join(text_options)}"
            )
        self.target: Live | Dump = self._dump or self._start(
            target, self._executed, text_options, accumulator
        )
        self._reference: Live | Dump | None = None
        if reference is not None:
            self._reference = (
                open_dump(reference, stack)
                if _is_dump(reference)
                else self._start(reference, self.model, {}, None)
            )
        self.converted = self.target.graph or (
            None if target_model is None else self._executed.graph
        )
        traced = self._dump.environment.get("model_sha256") if self._dump else None
        if traced and traced not in (self.model.sha256, self._executed.sha256):
            self.notes.append("the trace was captured from another model file than this one")

    def _start(
        self, target: Any, model: Model, options: dict[str, str], accumulator: str | None
    ) -> Live:
        context = Context(model, self.interpreter, options, accumulator, self.samples, self._stack)
        return backends.start(target, context)

    def samples(self) -> Iterator[Arrays]:
        """The given inputs, else those that the dump holds, else seeded ones."""
        dump = self._dump
        if self._inputs is not None:
            count = 0
            for count, sample in enumerate(read_samples(self._inputs, self.model, self._dim), 1):
                if dump and count > dump.count:
                    raise _core.InputError(
                        f"there are more input samples than the {dump.count} in {dump.name}"
                    )
                yield sample
            if dump and count < dump.count:
                raise _core.InputError(
                    f"{dump.name} has {dump.count} samples, but inputs were given for {count}"
                )
        elif dump:
            for index in range(dump.count):
                yield self._recorded_inputs(dump, index)
        else:
            sample, note = generate(self.model, self._dim, self._seed)
            if sample and note not in self.notes:
                self.notes.append(note)
            yield sample

    def _recorded_inputs(self, dump: Dump, index: int) -> Arrays:
        tensors = dump.tensors(index)
        names = set(tensors.names())
        for spec in self.model.inputs:
            if spec.name not in names:
                raise _core.InputError(
                    f"{dump.name} does not hold the input '{spec.name}'; "
                    "give the inputs that it was recorded on with --inputs"
                )
        return {
            spec.name: conform(tensors.read(spec.name), spec, dump.name)
            for spec in self.model.inputs
        }

    def observe(self, target: Live | Dump, index: int, sample: Arrays) -> _core.Observation:
        if isinstance(target, Dump):
            return target.observation(index)
        return _core.observe(target.backend, target.graph or self.model.graph, sample)

    def reference_run(self, index: int, sample: Arrays) -> _core.Recording | None:
        if self._reference is None:
            return None
        return Dump.merged(
            [batch.recording for batch in self.observe(self._reference, index, sample).tapped]
        )

    def environment(self) -> dict[str, Any]:
        target = self.target
        found = {
            "model": self.model.name,
            "model_sha256": self.model.sha256,
            "target": target.name,
            "reference": self._reference.name if self._reference else "layerdiff's interpreter",
            "onnx": onnx.__version__,
        }
        if self._executed is not self.model:
            found["target_model"] = self._executed.name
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
        }


def _calibrates(target: object) -> bool:
    """Whether the target may read the samples before the run does."""
    return isinstance(target, str) and target.startswith("sim:")


def _is_dump(target: object) -> bool:
    if isinstance(target, str):
        return not backends.is_known(target) and (
            Path(target).exists() or bool(Path(target).suffix) or os.sep in target
        )
    return not isinstance(target, Backend)
