"""The public functions. They import onnx and the runtimes only when called."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _core, _run_folder, backends
from ._files import PathLike, check_destination, empty_folder
from ._options import Comparator, core_options
from ._progress import show_progress
from ._result import Result
from .backends import launcher
from .dumps import open_dump
from .dumps.trace import Recorder

if TYPE_CHECKING:
    from ._setup import Inputs, Target


COMMAND: ContextVar[str] = ContextVar("command")
"""The command line, for the report, while the CLI runs."""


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
    progress: bool = False,
) -> Result:
    """Run `model` on the reference and on `target`, and find the layer at which they part.

    `model` is a path, an `onnx.ModelProto`, a `torch.nn.Module` or an `ExportedProgram`.
    The keywords mirror the flags of `layerdiff check`; docs/reference.md describes them. Raises
    `InputError` for a bad file or argument. A target that fails gives an "inconclusive" result.
    """
    settings = core_options(threshold, ignore, map, comparators)
    with ExitStack() as stack:
        stack.enter_context(launcher.ahead(backends.factory_of(target)))
        from ._checking import Checker
        from ._setup import Setup

        report = stack.enter_context(show_progress(progress))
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
        settings.map = setup.names
        settings.set_progress(report)
        settings.target_graph = setup.converted
        settings.precision = precision or setup.target.precision or ""
        settings.accumulator = accumulator or setup.target.accumulator or ""
        settings.quantises_blindly = setup.target.quantises_blindly
        settings.budget = budget or ""
        folder = _run_folder.prepare(out, [model, target, target_model, reference]) if out else None
        recorder = stack.enter_context(Recorder(folder / _run_folder.TRACE)) if folder else None
        checker = Checker(setup, settings, recorder)
        for index, sample in enumerate(setup.samples):
            if not checker.add(index, sample):
                break
        data = checker.result()
        data["environment"] = {**_environment(), **setup.environment()}
        result = Result(data)
        if folder and recorder:
            _run_folder.clear(folder)
            recorder.commit(setup.model.graph, setup.converted, data["environment"])
            _run_folder.save(folder, result)
        return result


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

    check_destination(output, [model, target, *(inputs if isinstance(inputs, list) else [inputs])])
    with ExitStack() as stack:
        report = stack.enter_context(show_progress(progress))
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
        for index, sample in enumerate(setup.samples):
            report(f"capturing sample {index + 1}", 0, 1)
            recorder.add(sample, setup.observe(setup.target, index, sample))
        recorder.commit(
            setup.model.graph, setup.converted, {**_environment(), **setup.environment()}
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
    settings = core_options(threshold, ignore, map, comparators)
    with ExitStack() as stack:
        settings.set_progress(stack.enter_context(show_progress(progress)))
        first, second = open_dump(a, stack), open_dump(b, stack)
        if first.count != second.count:
            raise _core.InputError(
                f"{first.name} has {first.count} samples and {second.name} has {second.count}; "
                "capture both on the same inputs"
            )
        folder = _run_folder.prepare(out, [a, b]) if out else None
        pairs = [(first.tensors(i), second.tensors(i)) for i in range(first.count)]
        data = json.loads(_core.compare(pairs, first.structure, settings))
    data["environment"] = {
        **_environment(),
        "target": second.name,
        "reference": first.name,
        "simulated": bool(second.environment.get("simulated")),
    }
    data["notes"].append("without a model, only thresholds on the total error were checked")
    result = Result(data)
    if folder:
        _run_folder.clear(folder)
        _run_folder.save(folder, result)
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
    return _run_folder.load(run)


def _cpu() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        return next(
            (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), ""
        )
    return platform.processor()


def _environment() -> dict[str, Any]:
    from . import __version__

    return {
        "layerdiff": __version__,
        "command": COMMAND.get(None),
        "python": platform.python_version(),
        "system": f"{os.uname().sysname} {platform.machine()}",
        "cpu": _cpu(),
        "instruction_set": _core.instruction_set(),
        "threads": _core.thread_count(),
    }
