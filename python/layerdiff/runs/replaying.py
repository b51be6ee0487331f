"""Running a reproducer or a self-contained trace again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import _core
from ..common.files import readable, scratch_folder
from ..common.progress import Meter
from ..contracts.backend import ONNX, Arrays
from ..contracts.model_file import ModelFile
from ..contracts.model_format import OutsideEvaluator
from ..contracts.steps import PROGRAM_FILE
from ..driving import starting, trust
from ..models.onnx.compiled_code import require_no_code
from ..models.onnx.model import Held, OnnxModel
from ..tensor_files.trace import Trace
from . import folder as run_folder
from . import reproducer_folder as layout
from .diagnose import diagnose
from .result import VERDICTS, Result
from .sessions import Session, read_sessions
from .settings import Settings
from .setup import Setup


@dataclass
class Request:
    """The user's arguments. They override what the file says."""

    target: Any
    options: Mapping[str, str]
    precision: str | None
    budget: str | None
    session: int | None
    out: Path | None
    meter: Meter
    profile: str | None


@dataclass
class _Inputs:
    trace: Trace
    indices: list[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.trace.inputs, self.indices)


def replay(stack: ExitStack, source: Path, request: Request) -> Result:
    if source.is_dir() and not (source / run_folder.TRACE).exists():
        return _replay_folder(source, request)
    file = readable(source / run_folder.TRACE if source.is_dir() else source, "trace")
    trace = Trace(file)
    sessions = read_sessions(trace, scratch_folder(stack))
    chosen = range(len(sessions)) if request.session is None else [request.session]
    if chosen[0] not in range(len(sessions)):
        raise _core.InputError(f"{file} has the sessions 0 to {len(sessions) - 1}")
    if request.out and len(chosen) > 1:
        raise _core.InputError(
            f"--out holds one model's run; pick one of {len(chosen)} with --session"
        )
    results = {index: _replay_session(trace, sessions[index], request) for index in chosen}
    worst = min(results, key=lambda index: VERDICTS.index(results[index].verdict))
    data = results[worst].to_dict()
    if len(sessions) > 1:
        for index, result in results.items():
            which = "this is session" if index == worst else "session"
            data["notes"].append(f"{which} {index}, {sessions[index].model.name}: {result.verdict}")
    return Result(data)


def _held(file: Path) -> Held:
    return OnnxModel(file, "model", OutsideEvaluator()).held()


def _replay_folder(folder: Path, request: Request) -> Result:
    manifest, settings = layout.read_manifest(folder)
    model, converted = _held(folder / layout.MODEL), None
    if (folder / layout.TARGET_MODEL).exists():
        converted = _held(folder / layout.TARGET_MODEL)
    session = Session(model, converted, manifest["target"], manifest["options"], settings, [])
    translation = folder / (layout.TARGET_MODEL if converted else layout.MODEL)
    for form in starting.forms_taken_by(session.target) if session.target else ():
        if form != ONNX and (file := translation.with_suffix(f".{form}")).is_file():
            session.file = ModelFile(form, file.name, file.read_bytes())
    program = folder / PROGRAM_FILE if (folder / PROGRAM_FILE).exists() else None
    return _run(session, folder / layout.INPUTS, folder / layout.ACTUAL, [], request, program)


def _replay_session(trace: Trace, session: Session, request: Request) -> Result:
    notes = list(trace.environment.get("unrecorded", ()))
    inputs = _Inputs(trace, session.samples)
    return _run(session, inputs, trace.dump(session.samples), notes, request)


def _run(
    session: Session,
    inputs: Any,
    recorded: Any,
    notes: list[str],
    request: Request,
    program: Path | None = None,
) -> Result:
    require_no_code(session.model.proto)
    if session.target_model:
        require_no_code(session.target_model.proto)
    target, options, settings = request.target, request.options, session.settings
    has_own_form = bool(program or session.file)
    if target is None or (target == session.target and trust.is_admitted(target, has_own_form)):
        target, options = trust.admitted(
            session.target, session.options, options, notes, has_own_form
        )
    else:  # The stored precision and name map describe the file's target, not this one.
        names = settings.map if session.target_model else {}
        settings = Settings(
            threshold=settings.threshold,
            ignore=settings.ignore,
            map=names,
            output=settings.output,
            task=settings.task,
        )
    if target is None:
        notes.append("these are recorded tensors; nothing was run on a target")
    settings = replace(
        settings,
        precision=request.precision or settings.precision,
        profile=request.profile or settings.profile,
        budget=request.budget or settings.budget,
    )
    in_own_form = trust.needs_own_form(target)
    with ExitStack() as stack:
        setup = Setup(
            stack,
            program if program and in_own_form else session.source(in_own_form),
            recorded if target is None else target,
            inputs,
            options=options,
            target_model=session.converted(in_own_form),
            accumulator=settings.accumulator,
            names=settings.map,
        )
        setup.notes += notes
        if isinstance(inputs, _Inputs):
            setup.protected.append(inputs.trace.file)
            if target is not None and inputs.trace.environment.get("application"):
                _compare_recorded(setup, inputs)
        return diagnose(stack, setup, settings, request.meter, request.out)


def _compare_recorded(setup: Setup, inputs: _Inputs) -> None:
    for position, index in enumerate(inputs.indices):
        recording = inputs.trace.group(f"samples/{index}/taps")
        outputs = {name: recording.read(name) for name in recording.names()}
        if not _core.reproduces(
            setup.interpreter, setup.model.graph, inputs.trace.inputs(index), outputs
        ):
            setup.notes.append(
                f"the outputs that the application got miss the default budget, first on sample {position}"
            )
            return
