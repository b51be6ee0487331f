"""The commands that lead to a verdict."""

import shlex
import sys
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..api import diagnosing as api
from ..common.environment import TUNE_COMMAND
from ..driving import registry
from ..reports import terminal
from ..runs.folder import files_of
from ..runs.result import view_of
from ..tensor_files.trace import Trace
from .shared import (
    Accumulator,
    Budget,
    Csv,
    Dim,
    Failing,
    FailOn,
    Html,
    Ignore,
    Inputs,
    Json,
    Junit,
    Map,
    Markdown,
    Model,
    ModelExplorer,
    Netron,
    Options,
    Out,
    Outputs,
    Precision,
    Preprocess,
    Profile,
    Redact,
    Reference,
    Reports,
    Seed,
    Svg,
    Target,
    TargetModel,
    Task,
    Threshold,
    finish,
    pairs,
    sizes,
)


def _command(words: list[str], flags: Mapping[str, Any]) -> str:
    given = [(flag, str(value)) for flag, values in flags.items() for value in values if value]
    return shlex.join(["layerdiff", *words, *chain.from_iterable(given)])


def check(
    model: Model,
    target: Target,
    inputs: Inputs = None,
    preprocess: Preprocess = None,
    option: Options = None,
    target_model: TargetModel = None,
    reference: Reference = None,
    names: Map = None,
    precision: Precision = None,
    accumulator: Accumulator = None,
    profile: Profile = None,
    budget: Budget = None,
    output: Outputs = None,
    task: Task = None,
    threshold: Threshold = None,
    ignore: Ignore = None,
    fail_on: Failing = FailOn.finding,
    baseline: Annotated[
        Path | None,
        Option(metavar="RUN", help="An earlier --json or --out. Only what is new or worse fails."),
    ] = None,
    dim: Dim = None,
    seed: Seed = 0,
    steps: Annotated[
        int | None, Option(metavar="N", help="Run a decoder with a KV cache for N steps.")
    ] = None,
    screen: Annotated[
        bool, Option("--screen", help="Check layers only on the first samples and on unusual ones.")
    ] = False,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop then, and give the verdict so far.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Share the samples among N local Dask workers.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Share them among a Dask scheduler's workers.")
    ] = None,
    out: Out = None,
    keep_all: Annotated[
        bool, Option("--keep-all", help="Keep the tensors of every sample in --out.")
    ] = False,
    json: Json = None,
    html: Html = None,
    csv: Csv = None,
    svg: Svg = None,
    markdown: Markdown = None,
    junit: Junit = None,
    model_explorer: ModelExplorer = None,
    netron: Netron = None,
    redact: Redact = False,
) -> None:
    """Name the first layer at which a target parts from the reference."""
    reports = Reports(json, html, csv, svg, markdown, junit, redact, None, model_explorer, netron)
    options = pairs(option, "-O")
    keys = pairs(preprocess, "--preprocess")
    read = [*(inputs or ()), *options.values(), *keys.values(), *files_of(baseline)]
    reports.check(model, target, target_model, reference, names, *read, out=out)
    shared_with_tune = {
        "--target": [target],
        "--target-model": [target_model],
        "--inputs": inputs or [],
        "--preprocess": preprocess or [],
        "-O": option or [],
        "--dim": dim or [],
        "--seed": [seed],
        "--budget": budget or [],
        "--model-output": output or [],
        "--task": [task],
    }
    TUNE_COMMAND.set(_command(["tune", str(model), "-o", "tuned.onnx"], shared_with_tune))
    result = api.check(
        model,
        target,
        inputs or None,
        options=options,
        target_model=target_model,
        reference=reference,
        map=names,
        precision=precision,
        accumulator=accumulator,
        profile=profile,
        budget=budget,
        output=output or (),
        task=task,
        threshold=threshold or (),
        ignore=ignore or (),
        baseline=baseline,
        preprocess=keys,
        dim=sizes(dim),
        seed=seed,
        steps=steps,
        screen=screen,
        time_limit=time_limit,
        out=out,
        keep_all=keep_all,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    if commands := view_of(result)["environment"].get("commands"):  # The target made a dry run.
        print("\n".join(commands))
        print(terminal.printable(view_of(result)["target_output"]), file=sys.stderr)
        return
    reports.write(result, out)
    finish(result, fail_on)


def capture(
    model: Model,
    target: Target,
    output: Annotated[
        Path, Option("-o", "--output", metavar="TRACE.h5", help="The trace to write.")
    ],
    inputs: Inputs = None,
    preprocess: Preprocess = None,
    option: Options = None,
    accumulator: Accumulator = None,
    dim: Dim = None,
    seed: Seed = 0,
) -> None:
    """Run a target with every tensor tapped, and write a trace."""
    api.capture(
        model,
        target,
        inputs or None,
        output=output,
        options=pairs(option, "-O"),
        accumulator=accumulator,
        preprocess=pairs(preprocess, "--preprocess"),
        dim=sizes(dim),
        seed=seed,
        progress=True,
    )
    facts = Trace(output).environment
    seeded = f", on seeded random inputs (seed {seed})" if "seed" in facts else ""
    notes = [("note", note) for note in facts.get("preprocessing", ())]
    print(terminal.listing(f"wrote {output}{seeded}", notes))


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The trusted trace or .npz.")],
    b: Annotated[Path, Argument(metavar="B", help="The one under test.")],
    names: Map = None,
    threshold: Threshold = None,
    ignore: Ignore = None,
    out: Out = None,
    json: Json = None,
    html: Html = None,
    csv: Csv = None,
    svg: Svg = None,
    markdown: Markdown = None,
    junit: Junit = None,
    redact: Redact = False,
) -> None:
    """Compare two traces or dumps by thresholds, without a model."""
    reports = Reports(json, html, csv, svg, markdown, junit, redact)
    reports.check(a, b, names, out=out)
    result = api.compare(
        a, b, map=names, threshold=threshold or (), ignore=ignore or (), out=out, progress=True
    )
    reports.write(result, out)
    finish(result)


def report(
    run: Annotated[
        Path, Argument(metavar="RUN", help="A folder from --out, or a file from --json.")
    ],
    json: Json = None,
    html: Html = None,
    csv: Csv = None,
    svg: Svg = None,
    markdown: Markdown = None,
    junit: Junit = None,
    model_explorer: ModelExplorer = None,
    netron: Netron = None,
    redact: Redact = False,
    repro: Annotated[
        Path | None, Option(metavar="DIR", help="A reproducer to embed in --html.")
    ] = None,
) -> None:
    """Show a saved result again, or write it in another form."""
    reports = Reports(json, html, csv, svg, markdown, junit, redact, repro, model_explorer, netron)
    reports.check(run)
    reports.write(api.load(run), run if (run / "report.html").is_file() else None)


def save_inputs(
    model: Model,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="A new folder.")],
    inputs: Inputs = None,
    preprocess: Preprocess = None,
    channel_last: Annotated[bool, Option("--channel-last", help="Write images as NHWC.")] = False,
    net_json: Annotated[
        Path | None,
        Option(metavar="FILE", help="The converter's JSON, or a DLC: for names and layouts."),
    ] = None,
    dim: Dim = None,
    seed: Seed = 0,
) -> None:
    """Write inputs for a device: .raw files and an input_list.txt."""
    file = api.save_inputs(
        model,
        inputs or None,
        output=output,
        channel_last=channel_last,
        net_json=net_json,
        preprocess=pairs(preprocess, "--preprocess"),
        dim=sizes(dim),
        seed=seed,
    )
    applied = file.with_name(api.PREPROCESSING_FILE)
    notes = applied.read_text("utf-8").splitlines() if applied.exists() else []
    print(terminal.listing(f"wrote {file}", [("note", note) for note in notes]))


def list_backends() -> None:
    """List the targets that can be named here."""
    from ..driving.child import variants  # It imports onnx, which is slow.

    rows = {}
    for spec in registry.live_specs():
        if spec.backend and ":" not in spec.name:
            rows.update(variants(spec))
        else:
            rows[spec.name] = spec.summary
    width = max(map(len, rows))
    for name, description in rows.items():
        print(terminal.printable(f"{name:{width}}  {description}"))
