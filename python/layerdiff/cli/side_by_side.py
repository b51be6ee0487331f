"""The command that checks several variants at once."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .._core import InputError
from ..api import side_by_side as api
from ..common.files import check_destination
from ..reports import terminal
from ..runs.matrix import Variant
from .shared import (
    Budget,
    Dim,
    ExitCode,
    Html,
    Ignore,
    Inputs,
    Model,
    Outputs,
    Preprocess,
    Reference,
    Seed,
    Task,
    pairs,
    sizes,
)

_FROM_BEST_TO_WORST = (
    ExitCode.MATCH,
    ExitCode.INCONCLUSIVE,
    ExitCode.DIVERGENT,
    ExitCode.BAD_INPUT,
    ExitCode.INTERNAL_ERROR,
)


def _exit_code(variant: Variant) -> ExitCode:
    """That of `check` on this variant."""
    if variant.verdict != "error":
        return ExitCode[variant.verdict.upper()]
    is_users = isinstance(variant.error, InputError | OSError | MemoryError)
    return ExitCode.BAD_INPUT if is_users else ExitCode.INTERNAL_ERROR


def matrix(
    model: Model,
    target: Annotated[
        list[str], Option(metavar="TARGET", help="A backend, a trace or a dump. Give several.")
    ],
    inputs: Inputs = None,
    option: Annotated[
        list[str] | None,
        Option("-O", "--option", metavar="[TARGET:]KEY=VALUE", help="Of all targets, or of one."),
    ] = None,
    target_model: Annotated[
        list[Path] | None, Option(metavar="MODEL", help="Each runs on each target.")
    ] = None,
    reference: Reference = None,
    budget: Budget = None,
    output: Outputs = None,
    task: Task = None,
    ignore: Ignore = None,
    preprocess: Preprocess = None,
    dim: Dim = None,
    seed: Seed = 0,
    html: Html = None,
) -> None:
    """Check several targets or converted models, and show them side by side."""
    options = pairs(option, "-O")
    if html:
        given = [model, reference, *target, *(target_model or ()), *(inputs or ())]
        check_destination(html, [*given, *options.values()])
    found = api.matrix(
        model,
        target,
        inputs or None,
        options=options,
        target_model=target_model,
        reference=reference,
        budget=budget,
        output=output or (),
        task=task,
        ignore=ignore or (),
        preprocess=pairs(preprocess, "--preprocess"),
        dim=sizes(dim),
        seed=seed,
        progress=True,
    )
    print(found)
    if html:
        found.save_html(html)
        print("\n" + terminal.printable(f"report: {html}"))
    raise typer.Exit(max(map(_exit_code, found.variants), key=_FROM_BEST_TO_WORST.index))
