"""The public functions. They import onnx and the runtimes only when called."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _core, backends
from ._environment import environment
from ._files import PathLike, check_destination, empty_folder, require_room
from ._options import Comparator, Settings
from ._progress import show_progress
from ._result import Result
from .backends import launcher
from .dumps import open_dump
from .dumps.trace import Recorder, Taken
from .runs import folder as run_folder

if TYPE_CHECKING:
    from ._setup import Inputs, Target


def check(
    model: Any,
    target: Target = "onnxruntime",
    inputs: Inputs = None,
    *,
    options: Mapping[str, object] | None = None,
    target_model: Any = None,
    reference: Target | None = None,
    map: PathLike | Mapping[str, str] | None = None,
    precision: str | None = None,
    accumulator: str | None = None,
    budget: str | None = None,
    threshold: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    comparators: Iterable[Comparator] = (),
    dim: Mapping[str, int] | None = None,
    seed: int = 0,
    steps: int | None = None,
    out: PathLike | None = None,
    keep_all: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    progress: bool = False,
) -> Result:
    """Run `model` on the reference and on `target`, and find the layer at which they part.

    `model` is a path, an `onnx.ModelProto`, a `torch.nn.Module` or an `ExportedProgram`.
    The keywords mirror the flags of `layerdiff check`; docs/reference.md describes them. Raises
    `InputError` for a bad file or argument. A target that fails gives an "inconclusive" result.
    """
    formats = {"precision": precision, "accumulator": accumulator, "budget": budget}
    settings = Settings.of(threshold, ignore, map, comparators, **formats)
    spreading = sum(way is not None for way in (workers, scheduler, client))
    if spreading > 1 or (workers is not None and not 1 <= workers <= 1024):
        raise _core.InputError("give 1 to 1024 workers, or a scheduler, or a client")
    if keep_all and not out:
        raise _core.InputError("--keep-all needs --out, where the tensors go")
    with ExitStack() as stack:
        stack.enter_context(launcher.ahead(backends.factory_of(target)))
        from ._setup import Setup
        from .runs.diagnose import Cluster, diagnose

        meter = stack.enter_context(show_progress(progress))
        setup = Setup(
            stack,
            model,
            target,
            inputs,
            options=options,
            target_model=target_model,
            accumulator=accumulator,
            dim=dim,
            seed=seed,
            reference=reference,
            names=settings.map,
            steps=steps,
        )
        cluster = Cluster(workers, scheduler, client) if spreading else None
        return diagnose(stack, setup, settings, meter, out, keep_all, cluster)


def assert_match(
    model: Any, target: Target = "onnxruntime", inputs: Inputs = None, **keywords: Any
) -> Result:
    """`check`, for a test: raises AssertionError with the summary unless the verdict is "match"."""
    __tracebackhide__ = True
    result = check(model, target, inputs, **keywords)
    if result.verdict != "match":
        raise AssertionError(str(result))
    return result


def capture(
    model: Any,
    target: Target = "onnxruntime",
    inputs: Inputs = None,
    *,
    output: PathLike,
    options: Mapping[str, object] | None = None,
    accumulator: str | None = None,
    dim: Mapping[str, int] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Path:
    """Run `model` on `target` with every tensor tapped, and write the trace to `output`.

    Raises `TargetError` if the target fails; then nothing is written.
    """
    from ._setup import Setup
    from .dumps.sessions import describe

    check_destination(output, [model, target, *(inputs if isinstance(inputs, list) else [inputs])])
    with ExitStack() as stack:
        meter = stack.enter_context(show_progress(progress))
        setup = Setup(
            stack,
            model,
            target,
            inputs,
            options=options,
            accumulator=accumulator,
            dim=dim,
            seed=seed,
        )
        recorder = stack.enter_context(Recorder(Path(output)))
        meter.samples(0, setup.samples.expected())
        for index, sample in enumerate(setup.samples):
            taken = Taken(sample, setup.observe(setup.target, index, sample), index)
            if index == 0:
                require_room(Path(output).parent, taken.size() * (setup.samples.expected() or 1))
            recorder.add(taken)
            del taken
            meter.advance()
        recorder.sessions.append(describe(recorder, setup, Settings(accumulator=accumulator)))
        recorder.commit(
            setup.model.graph, setup.converted, {**environment(), **setup.environment()}
        )
    return Path(output)


def compare(
    a: PathLike | Mapping[str, Any],
    b: PathLike | Mapping[str, Any],
    *,
    map: PathLike | Mapping[str, str] | None = None,
    threshold: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    comparators: Iterable[Comparator] = (),
    out: PathLike | None = None,
    progress: bool = False,
) -> Result:
    """Compare two traces or dumps by thresholds, without a model. `a` is the trusted one."""
    settings = Settings.of(threshold, ignore, map, comparators).core()
    with ExitStack() as stack:
        settings.set_progress(stack.enter_context(show_progress(progress)))
        first, second = open_dump(a, stack), open_dump(b, stack)
        if first.count != second.count:
            raise _core.InputError(
                f"{first.name} has {first.count} samples and {second.name} has {second.count}; "
                "capture both on the same inputs"
            )
        folder = stack.enter_context(run_folder.claim(out, [a, b])) if out else None
        pairs = [(first.tensors(i), second.tensors(i)) for i in range(first.count)]
        data = json.loads(_core.compare(pairs, first.structure, settings))
        data["environment"] = {
            **environment(),
            "target": second.name,
            "reference": first.name,
            "simulated": bool(second.environment.get("simulated")),
        }
        data["notes"].append("without a model, only thresholds on the total error were checked")
        result = Result(data)
        if folder:
            folder.publish(result)
        return result


def save_inputs(
    model: Any,
    inputs: Inputs = None,
    *,
    output: PathLike,
    channel_last: bool = False,
    net_json: PathLike | None = None,
    dim: Mapping[str, int] | None = None,
    seed: int = 0,
) -> Path:
    """Write samples into a new folder as qnn-net-run reads them, and return their list's path."""
    from ._setup import Setup
    from .inputs.raw import Form, channel_first
    from .qnn import input_list
    from .qnn.lowering import converted_forms

    with ExitStack() as stack:
        setup = Setup(stack, model, "reference", inputs, dim=dim, seed=seed)
        ranks = {spec.name: len(spec.shape or ()) for spec in setup.model.inputs}
        forms = {name: Form(order=channel_first(n)) for name, n in ranks.items() if channel_last}
        forms.update(converted_forms(setup.model, os.fspath(net_json) if net_json else None))
        return input_list.write(empty_folder(output), setup.samples, forms, {})


def load(run: PathLike) -> Result:
    """Read a result back from an `out` folder or a JSON file."""
    return run_folder.load(run)
