"""The public functions that lead to a verdict."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _core
from ..common.environment import environment
from ..common.files import PathLike, check_destination, empty_folder, require_room, write_text
from ..common.progress import show_progress
from ..contracts.dump import Dump
from ..contracts.raw_form import RawForm, channel_first
from ..contracts.target_spec import REFERENCE
from ..driving import launcher
from ..driving.recorded import open_dump
from ..driving.registry import DEFAULT_TARGET
from ..inputs import input_list
from ..runs import folder as run_folder
from ..runs.baseline import Baseline
from ..runs.result import Result
from ..runs.settings import Comparator, Settings, one_budget
from ..runs.spreading import Cluster
from ..runs.time_limit import Deadline
from ..tensor_files.trace import Recorder, Taken

if TYPE_CHECKING:
    from ..runs.setup import Inputs, Target


_MOST_WORKERS = 1024
PREPROCESSING_FILE = "preprocessing.txt"


def _cluster(workers: int | None, scheduler: str | None, client: Any) -> Cluster | None:
    ways = [way for way in (workers, scheduler, client) if way is not None]
    if len(ways) > 1 or (workers is not None and not 1 <= workers <= _MOST_WORKERS):
        raise _core.InputError(f"give 1 to {_MOST_WORKERS} workers, or a scheduler, or a client")
    return Cluster(workers, scheduler, client) if ways else None


def check(
    model: Any,
    target: Target = DEFAULT_TARGET,
    inputs: Inputs = None,
    *,
    options: Mapping[str, object] | None = None,
    target_model: Any = None,
    reference: Target | None = None,
    map: PathLike | Mapping[str, str] | None = None,
    precision: str | None = None,
    accumulator: str | None = None,
    profile: str | None = None,
    budget: str | Iterable[str] | None = None,
    output: str | Iterable[str] = (),
    task: str | None = None,
    threshold: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    baseline: PathLike | Result | None = None,
    comparators: Iterable[Comparator] = (),
    preprocess: Mapping[str, object] | None = None,
    dim: Mapping[str, int] | None = None,
    seed: int = 0,
    steps: int | None = None,
    screen: bool = False,
    time_limit: float | None = None,
    out: PathLike | None = None,
    keep_all: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    progress: bool = False,
) -> Result:
    """Find the layer at which `target` computes `model` wrongly.

    A target that fails gives an "inconclusive" result, and raises nothing.

    Args:
        model: The model that you trust: a path, an `onnx.ModelProto` or a framework's module.
        target: A target's name, as `layerdiff backends` lists them. Or the path of saved tensors,
            a dict of them by name, a `Backend`, or another module.
        inputs: A path, a dict of arrays by input name, or an iterable of those. By default they
            are the ones saved with the target's tensors, or else random.
        options: The target's options, as `-O` gives them.
        target_model: The converted or quantised model that the target runs.
        reference: Another target to measure the total error and the outputs against.
        map: The model's name for each of the target's tensors, as a dict or a JSON file.
        precision: The target's number format, such as "fp16". By default it is worked out.
        accumulator: The format of the target's running sums: "fp32" or "fp16".
        profile: The name of the extra rounding that the target is allowed.
        budget: What the outputs or the task must meet, such as "sqnr_db>=35".
        output: The outputs that matter. By default all do.
        task: What the model is used for, such as "classification". It is then scored.
        threshold: What each layer's total error must meet as well.
        ignore: Glob patterns of layers, nodes or tensors that are never blamed.
        baseline: An earlier result. `Result.baseline` then says what is new or worse.
        comparators: Metrics of your own.
        preprocess: How pictures, sound and text become tensors.
        dim: The size of each dynamic dimension, for random inputs and `.raw` files.
        seed: The seed of random inputs.
        steps: How many steps to run a decoder with a KV cache for.
        screen: Whether to judge layers only on the first samples and on unusual ones.
        time_limit: The seconds after which to stop, with the verdict so far.
        out: A folder for the result, the reports and the tensors that `repro` needs.
        keep_all: Whether `out` keeps the tensors of every sample.
        workers: The number of local Dask workers that share the samples.
        scheduler: The address of a Dask scheduler, in place of `workers`.
        client: A `distributed.Client`, in place of `workers`.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: If a file or an argument is bad.
    """
    formats = {"precision": precision, "accumulator": accumulator, "budget": one_budget(budget)}
    settings = Settings.of(
        threshold, ignore, map, comparators, output, profile=profile, task=task, **formats
    )
    settings = replace(settings, screen=bool(screen), deadline=Deadline.after(time_limit))
    cluster = _cluster(workers, scheduler, client)
    if keep_all and screen:
        raise _core.InputError(
            "--screen reads only the outputs of most samples, so --keep-all cannot keep their tensors"
        )
    if keep_all and not out:
        raise _core.InputError("--keep-all needs --out, where the tensors go")
    earlier = None if baseline is None else Baseline(baseline)
    with ExitStack() as stack:
        # The target's process imports its runtime while we import onnx.
        stack.enter_context(launcher.ahead(target))
        from ..runs.diagnose import diagnose
        from ..runs.setup import Setup

        meter = stack.enter_context(show_progress(progress))
        setup = Setup(
            stack,
            model,
            target,
            inputs,
            options=options,
            target_model=target_model,
            accumulator=accumulator,
            preprocess=preprocess,
            dim=dim,
            seed=seed,
            reference=reference,
            names=settings.map,
            steps=steps,
            as_shipped=True,
        )
        setup.protected += run_folder.files_of(baseline)
        return diagnose(stack, setup, settings, meter, out, keep_all, cluster, earlier)


def assert_match(
    model: Any, target: Target = DEFAULT_TARGET, inputs: Inputs = None, **keywords: Any
) -> Result:
    """Run `check` in a test. Raise `AssertionError` with the summary unless the verdict is "match".

    With a `baseline`, raise only if the comparison with it has not "passed".
    """
    __tracebackhide__ = True
    result = check(model, target, inputs, **keywords)
    if (result.baseline or result).verdict not in ("match", "passed"):
        raise AssertionError(str(result))
    return result


def capture(
    model: Any,
    target: Target = DEFAULT_TARGET,
    inputs: Inputs = None,
    *,
    output: PathLike,
    options: Mapping[str, object] | None = None,
    accumulator: str | None = None,
    preprocess: Mapping[str, object] | None = None,
    dim: Mapping[str, int] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Path:
    """Run `model` on `target`, and save its inputs and all its tensors in the trace file `output`.

    `check` takes that file as a target, and `compare` and `replay` take it too. Returns its path.
    Raises `TargetError` if the target fails. Nothing is then written.
    """
    from ..runs.sessions import store_session
    from ..runs.setup import Setup, as_list

    check_destination(output, [model, target, *as_list(inputs)])
    with ExitStack() as stack:
        meter = stack.enter_context(show_progress(progress))
        setup = Setup(
            stack,
            model,
            target,
            inputs,
            options=options,
            accumulator=accumulator,
            preprocess=preprocess,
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
        store_session(recorder, setup, Settings(accumulator=accumulator))
        seeded = {"seed": seed} if setup.samples.is_seeded else {}
        facts = {**environment(), **setup.environment(), **seeded}
        if setup.samples.preprocessing:
            facts["preprocessing"] = setup.samples.preprocessing
        recorder.commit(setup.model.graph, setup.converted, facts)
    return Path(output)


def _stated_format(dump: Dump) -> str:
    """Empty unless the dump says that its target narrows the model's own format."""
    if dump.graph:
        return _core.precision_of(dump.graph)
    return "" if dump.precision in (None, "model") else str(dump.precision)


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
    """Compare two sets of saved tensors, without a model. `a` is the one that you trust.

    Each is a path, or a dict of arrays by name. The first tensor that fails a threshold is
    reported, though it may have inherited its error. Use `check` if you have the model.
    """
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
        settings.precision = _stated_format(second) or _stated_format(first)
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
    preprocess: Mapping[str, object] | None = None,
    dim: Mapping[str, int] | None = None,
    seed: int = 0,
) -> Path:
    """Write the inputs into the new folder `output`, as raw files and a list that names them.

    This is the command `inputs`. Returns the list's path.
    """
    from ..runs.setup import Setup, listed_forms

    options = {"net_json": os.fspath(net_json)} if net_json else {}
    with ExitStack() as stack:
        setup = Setup(stack, model, REFERENCE, inputs, preprocess=preprocess, dim=dim, seed=seed)
        forms = listed_forms(setup.model, options)
        for spec in setup.model.inputs:
            form = forms.get(spec.name, RawForm())
            if channel_last and form.order is None:
                forms[spec.name] = replace(form, order=channel_first(len(spec.shape or ())))
        file = input_list.write(empty_folder(output), setup.samples, forms)
        if setup.samples.preprocessing:
            lines = (f"{note}\n" for note in setup.samples.preprocessing)
            write_text(file.with_name(PREPROCESSING_FILE), "".join(lines))
        return file


def load(run: PathLike) -> Result:
    """Read a result back from an `out` folder or a JSON file."""
    return run_folder.load(run)
