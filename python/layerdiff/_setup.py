"""From the user's arguments to a model, a target and samples."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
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
from .inputs.raw import Form, RawInputs, channel_first
from .inputs.samples import conform, read_samples
from .qnn.lowering import converted_forms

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
        names: Mapping[str, str] | None = None,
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

        self.names = dict(names or {})
        self._dump: Dump | None = None
        self._raw: RawInputs | None = None
        text_options = {key: str(value) for key, value in (options or {}).items()}
        self._net_json = text_options.get("net_json")
        self.target = self._start(target, self._executed, text_options, accumulator, self.names)
        if isinstance(self.target, Dump):
            self._dump = self.target
        self._reference = (
            None if reference is None else self._start(reference, self.model, {}, None, {})
        )
        self.converted = self.target.graph or (
            None if target_model is None else self._executed.graph
        )
        traced = self._dump.environment.get("model_sha256") if self._dump else None
        if traced and traced not in (self.model.sha256, self._executed.sha256):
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
            self.samples,
            self._stack,
            names,
            self.notes,
        )
        if _is_dump(target):
            return open_dump(target, self._stack, context)
        return backends.start(target, context)

    def _raw_inputs(self) -> RawInputs:
        dump = self._dump
        if self._raw is None and dump and dump.headerless:
            self._raw = RawInputs(self._dim, dump.input_forms)
            self._find_layouts(dump, self._raw)
        elif self._raw is None:
            self._raw = RawInputs(
                self._dim, {}, lambda: converted_forms(self._executed, self._net_json)
            )
        return self._raw

    def _find_layouts(self, dump: Dump, raw: RawInputs) -> None:
        """Where nothing states the layout of a headerless input, the dump's values do."""
        if not all(
            isinstance(x, str | os.PathLike)
            for x in (self._inputs if isinstance(self._inputs, list) else [self._inputs])
        ):
            return
        sample = next(read_samples(self._inputs, self.model, raw))
        for name in sorted(raw.seen):
            form, rank = raw.forms.get(name, Form()), sample[name].ndim
            if form.order is None and rank > 2:
                graph = self.converted or self.model.graph
                if _core.was_channel_last(self.interpreter, graph, sample, name, dump.tensors(0)):
                    form = raw.forms[name] = replace(form, shape=None, order=channel_first(rank))
            if rank > 2 and form.order == channel_first(rank):
                self.notes.append(
                    f"the file of the input '{name}' was read as channel-last, as the target read it"
                )

    def samples(self) -> Iterator[Arrays]:
        """The given inputs, else those that the dump holds, else seeded ones."""
        dump = self._dump
        if self._inputs is not None:
            count = 0
            for count, sample in enumerate(
                read_samples(self._inputs, self.model, self._raw_inputs()), 1
            ):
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
        if target.observe:
            return target.observe(sample)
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
