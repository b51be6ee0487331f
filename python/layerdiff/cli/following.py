"""The commands that follow a verdict."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..api import following as api
from ..driving.describing import with_runtimes
from ..reports import terminal, ticket
from .shared import (
    Budget,
    Csv,
    Dim,
    ExitCode,
    Failing,
    FailOn,
    Html,
    Inputs,
    Json,
    Junit,
    Markdown,
    Model,
    Options,
    Out,
    Outputs,
    Precision,
    Preprocess,
    Profile,
    Redact,
    Reports,
    Seed,
    Svg,
    TargetModel,
    Task,
    finish,
    pairs,
    sizes,
)

OtherTarget = Annotated[
    str | None, Option(metavar="TARGET", help="A backend in place of the one that it was made on.")
]


def repro(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder from --out.")],
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="A new folder.")],
    layer: Annotated[
        str | None, Option(metavar="NAME", help="Another finding than the first.")
    ] = None,
    target: OtherTarget = None,
    option: Options = None,
    shrink: Annotated[bool, Option(help="Make its shapes smaller.")] = True,
    random: Annotated[
        bool, Option("--random", help="Replace inputs and weights where the fault survives.")
    ] = False,
) -> None:
    """Cut the blamed layer out as a small model that still fails."""
    made = api.repro(
        run,
        output=output,
        layer=layer,
        target=target,
        options=pairs(option, "-O"),
        shrink=shrink,
        random=random,
        progress=True,
    )
    lines = [
        *ticket.reproducer(with_runtimes(made)),
        ("next", shlex.join(["layerdiff", "replay", str(output)])),
    ]
    print(terminal.listing(f"wrote {output}, a reproducer for {made['layer']}", lines))


def replay(
    source: Annotated[
        Path, Argument(metavar="DIR|TRACE", help="A reproducer, or a trace that holds its model.")
    ],
    target: OtherTarget = None,
    option: Options = None,
    precision: Precision = None,
    profile: Profile = None,
    budget: Budget = None,
    session: Annotated[
        int | None, Option(metavar="N", help="Only this session of a recording, from 0.")
    ] = None,
    fail_on: Failing = FailOn.finding,
    out: Out = None,
    json: Json = None,
    html: Html = None,
    csv: Csv = None,
    svg: Svg = None,
    markdown: Markdown = None,
    junit: Junit = None,
    redact: Redact = False,
) -> None:
    """Run a reproducer or a recording again, and diagnose it."""
    reports = Reports(json, html, csv, svg, markdown, junit, redact)
    reports.check(source, target, out=out)
    result = api.replay(
        source,
        target,
        options=pairs(option, "-O"),
        precision=precision,
        profile=profile,
        budget=budget,
        session=session,
        out=out,
        progress=True,
    )
    reports.write(result, out)
    finish(result, fail_on)


def tune(
    model: Model,
    target: Annotated[str, Option(metavar="TARGET", help="The backend to verify on.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="FIXED.onnx", help="The model to write.")
    ],
    inputs: Inputs = None,
    option: Options = None,
    target_model: TargetModel = None,
    precision: Annotated[
        str | None, Option(metavar="fp16|int16|int8|int4", help="What the other nodes use.")
    ] = None,
    budget: Budget = None,
    model_output: Outputs = None,
    task: Task = None,
    raise_bits: Annotated[
        bool, Option("--raise-bits", help="Give a node 8 or 16 bits where that is enough.")
    ] = False,
    svg: Annotated[Path | None, Option(metavar="FILE", help="Plot accuracy against size.")] = None,
    preprocess: Preprocess = None,
    dim: Dim = None,
    seed: Seed = 0,
) -> None:
    """Keep a few nodes in fp32, so that the outputs meet the budget."""
    found = api.tune(
        model,
        target,
        inputs or None,
        output=output,
        options=pairs(option, "-O"),
        target_model=target_model,
        precision=precision,
        budget=budget,
        model_output=model_output or (),
        task=task,
        raise_bits=raise_bits,
        svg=svg,
        preprocess=pairs(preprocess, "--preprocess"),
        dim=sizes(dim),
        seed=seed,
        progress=True,
    )
    print(terminal.listing(*ticket.tuning(with_runtimes(found))))
    raise typer.Exit(ExitCode.MATCH if found["files"] else ExitCode.DIVERGENT)
