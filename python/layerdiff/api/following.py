"""The public functions that follow a verdict."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _core
from ..common.files import PathLike, check_destination
from ..common.progress import show_progress
from ..contracts.backend import Backend
from ..contracts.model_file import FileModel
from ..contracts.target_spec import REFERENCE
from ..driving import registry
from ..runs.result import Record, Result
from ..runs.settings import Settings, one_budget

if TYPE_CHECKING:
    from ..runs.setup import Inputs, Target


def _texts(options: Mapping[str, object] | None) -> dict[str, str]:
    return {key: str(value) for key, value in (options or {}).items()}


def _require_live(target: object, command: str) -> None:
    if not (isinstance(target, Backend) or registry.find(str(target))):
        raise _core.InputError(
            f"{command} needs a target that can be run, and '{target!s:.60}' is not one; "
            "see `layerdiff backends`"
        )


def repro(
    run: PathLike,
    *,
    output: PathLike,
    layer: str | None = None,
    target: Target | None = None,
    options: Mapping[str, object] | None = None,
    shrink: bool = True,
    random: bool = False,
    progress: bool = False,
) -> Mapping[str, Any]:
    """Cut a faulty layer out as a small model that shows the fault, in the new folder `output`.

    `run` is the `out` folder of a check. Its first finding is taken, unless `layer` names another.
    `shrink` makes the shapes as small as the fault allows. `random` replaces your inputs and weights
    with random ones, wherever the fault survives that.

    Returns the content of repro.json. Raises `TargetError` if no cut shows the fault again.
    """
    from ..reproducers.making import make

    if target is not None:
        _require_live(target, "repro")
    with ExitStack() as stack:
        manifest = make(
            stack,
            Path(run),
            Path(output),
            layer=layer,
            target=target,
            options=_texts(options),
            shrink=shrink,
            random=random,
            meter=stack.enter_context(show_progress(progress)),
        )
        return Record(manifest)


def record(output: PathLike) -> AbstractContextManager[None]:
    """Within a `with` block, record your application's calls to a runtime in the trace `output`.

    The trace holds the models, their options, and each call's inputs and outputs. `replay` runs it.
    """
    from ..runs.recording import recording

    check_destination(output)
    return recording(Path(output).absolute())


def replay(
    source: PathLike,
    target: Target | None = None,
    *,
    options: Mapping[str, object] | None = None,
    precision: str | None = None,
    profile: str | None = None,
    budget: str | Iterable[str] | None = None,
    session: int | None = None,
    out: PathLike | None = None,
    progress: bool = False,
) -> Result:
    """Run `check` on a reproducer's folder or a trace, by default on the target that it was made on.

    If a trace has several sessions, the worst result is returned, unless `session` picks one.
    """
    from ..runs import replaying

    with ExitStack() as stack:
        meter = stack.enter_context(show_progress(progress))
        folder = Path(out) if out else None
        request = replaying.Request(
            target, _texts(options), precision, one_budget(budget), session, folder, meter, profile
        )
        return replaying.replay(stack, Path(source), request)


def tune(
    model: Any,
    target: Target,
    inputs: Inputs = None,
    *,
    output: PathLike,
    options: Mapping[str, object] | None = None,
    target_model: Any = None,
    precision: str | None = None,
    budget: str | Iterable[str] | None = None,
    model_output: str | Iterable[str] = (),
    task: str | None = None,
    raise_bits: bool = False,
    svg: PathLike | None = None,
    preprocess: Mapping[str, object] | None = None,
    dim: Mapping[str, int] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Mapping[str, Any]:
    """Write the low-precision model `output`, with as few nodes in fp32 as the budget needs.

    `model` is the float model, and `target` verifies each try. With `raise_bits`, a quantised node
    gets 8 or 16 bits where that is enough. `svg` is a file for a plot of accuracy against size.
    `model_output` is what `check` calls `output`.

    Returns the content of the .nodes.json file. Its `files` are those that were written, which are
    none if the budget could not be met.
    """
    from ..models.onnx.model import require_onnx
    from ..runs.setup import Setup, as_list
    from ..tuning.saving import Destination
    from ..tuning.tuner import Tuner, generated

    _require_live(target, "tune")
    sources = [model, target_model, *as_list(inputs), *(options or {}).values()]
    destination = Destination(Path(output), Path(svg) if svg else None, sources)
    with ExitStack() as stack:
        meter = stack.enter_context(show_progress(progress))
        setup = Setup(
            stack,
            model,
            REFERENCE,
            inputs,
            target_model=target_model,
            dim=dim,
            preprocess=preprocess,
        )
        if isinstance(setup.executed, FileModel):
            raise _core.InputError(
                f"tune changes ONNX models only, and {setup.executed.name} is not one; `layerdiff check` "
                "names the layers to leave in float when you convert it"
            )
        destination.protect({require_onnx(x, "tune") for x in (setup.model, setup.executed)})
        has_inputs = inputs is not None or setup.model.samples
        samples = setup.samples if has_inputs else generated(setup, dim or {}, seed)
        settings = Settings.of(
            (),
            (),
            None,
            (),
            model_output,
            precision=precision,
            budget=one_budget(budget),
            task=task,
        )
        tuner = Tuner(stack, setup, target, _texts(options), settings, samples, meter, raise_bits)
        return Record(tuner.run(destination))
