"""What a trace holds so that it can be run again: models, with their targets, options and samples."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from .. import _core
from ..contracts.live import Live
from ..contracts.model_file import FileModel, ModelFile
from ..contracts.steps import Steps
from ..driving import trust
from ..models.onnx.model import Held, OnnxModel
from ..models.onnx.weights import Files, Pack, is_external, tensors_of
from ..tensor_files.trace import Recorder, Trace
from .settings import Settings
from .setup import Setup

_WEIGHTS = "models/program"
_FILES = "models/file"


@dataclass
class Session:
    model: Held
    target_model: Held | None
    target: str | None
    """None if it was recorded tensors, or an object."""
    options: dict[str, str]
    settings: Settings
    samples: list[int]
    steps: Steps | None = None
    """What the target ran, if that was no ONNX model."""
    file: ModelFile | None = None
    """The original of the model that the target ran, if that has a format of its own."""

    def source(self, in_own_form: bool) -> Held | ModelFile:
        return self.file if self.file and in_own_form and not self.target_model else self.model

    def converted(self, in_own_form: bool) -> Held | ModelFile | None:
        return self.file if self.file and in_own_form and self.target_model else self.target_model


def store_model(recorder: Recorder, model: Held) -> dict[str, Any]:
    """Large weights are stored one by one, so that a model may exceed 2 GB."""
    group = f"models/{recorder.models}"
    recorder.models += 1
    content = np.frombuffer(model.proto.SerializeToString(), np.uint8)
    recorder.writer.write(group, "onnx", content)
    for position, tensor in enumerate(filter(is_external, tensors_of(model.proto.graph))):
        assert model.files
        recorder.writer.write(group, str(position), model.files.content(tensor))
    return {"group": group, "name": model.name, "sha256": model.sha256}


def store_session(recorder: Recorder, setup: Setup, settings: Settings) -> None:
    """Makes all the samples in `recorder` one session.

    A trace holds its models as ONNX. For a model that is not expressed so, it has only tensors.
    """
    model = setup.model
    executed = model if setup.executed.graph is model.graph else setup.executed
    if not (isinstance(model, OnnxModel) and isinstance(executed, OnnxModel)):
        return
    named = None
    if isinstance(setup.target, Live):
        is_name = isinstance(setup.sources.target, str)
        named = (setup.target.name, setup.options) if is_name else setup.target.named
    target, options = named or (None, {})
    precision = settings.precision or None
    profile = settings.profile
    if not named:  # It cannot be started again to say these itself.
        precision = precision or setup.target.precision
        profile = profile or setup.profile
    recorder.sessions.append(
        {
            "model": store_model(recorder, model.held()),
            "target_model": None if executed is model else store_model(recorder, executed.held()),
            "target": target,
            "options": options,
            "settings": {
                **settings.stored(),
                "map": setup.names,
                "precision": precision,
                "profile": profile,
            },
            "samples": list(range(len(recorder))),
        }
    )
    if isinstance(executed, FileModel):
        file = executed.file
        recorder.writer.write(_FILES, file.form, np.frombuffer(file.content, np.uint8))
        stored = {"form": file.form, "name": file.name, "options": dict(file.options)}
        recorder.sessions[-1]["file"] = stored
    runs_steps = (
        target and trust.needs_own_form(target) and trust.is_admitted(target, has_own_form=True)
    )
    if runs_steps and (steps := setup.executed.steps()):
        recorder.sessions[-1]["program"] = steps.document
        for name, weight in steps.weights.items():
            recorder.writer.write(_WEIGHTS, name, weight)


def _restore_steps(trace: Trace, document: dict[str, Any]) -> Steps:
    names = [entry["name"] for entry in document["weights"]]
    return Steps(document, {name: trace.group(_WEIGHTS).read(name) for name in names})


def _restore_file(trace: Trace, entry: dict[str, Any]) -> ModelFile:
    form, options = str(entry["form"]), {key: str(x) for key, x in entry["options"].items()}
    return ModelFile(form, str(entry["name"]), trace.group(_FILES).read(form).tobytes(), options)


def _restore(trace: Trace, entry: dict[str, Any], pack: Pack) -> Held:
    group = trace.group(entry["group"])
    proto = onnx.ModelProto.FromString(group.read("onnx").tobytes())
    for position, tensor in enumerate(filter(is_external, tensors_of(proto.graph))):
        pack.place(tensor, group.read(str(position)))
    return Held(proto, Files(pack.file), str(entry["name"]), str(entry["sha256"]))


def read_sessions(trace: Trace, scratch: Path) -> list[Session]:
    pack = Pack(scratch)
    models: dict[str, Held] = {}
    samples = range(trace.count)  # Looking an index up in it fails for one that the trace lacks.

    def model(entry: dict[str, Any]) -> Held:
        if entry["group"] not in models:
            models[entry["group"]] = _restore(trace, entry, pack)
        return models[entry["group"]]

    try:
        sessions = [
            Session(
                model(entry["model"]),
                model(entry["target_model"]) if entry["target_model"] else None,
                str(entry["target"]) if entry["target"] else None,
                {key: str(value) for key, value in entry["options"].items()},
                Settings.from_stored(entry["settings"]),
                [samples[index] for index in entry["samples"]],
                _restore_steps(trace, entry["program"]) if "program" in entry else None,
                _restore_file(trace, entry["file"]) if "file" in entry else None,
            )
            for entry in trace.document("sessions") or ()
        ]
    except (ValueError, TypeError, LookupError, AttributeError, DecodeError) as error:
        raise trace.damaged(error) from None
    if not sessions:
        raise _core.InputError(
            f"the trace {trace.file} holds no model; give it to `layerdiff check MODEL` as the target"
        )
    return sessions
