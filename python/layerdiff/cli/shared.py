"""The flags and the endings that several commands have."""

import sys
from dataclasses import dataclass
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from .._core import InputError
from ..common.files import check_destination
from ..driving.describing import with_runtimes
from ..models.registry import formats
from ..reports import next_step, terminal, wording
from ..runs.folder import TRACE
from ..runs.result import Record, Result, as_json, view_of


class FailOn(str, Enum):
    remark = "remark"
    finding = "finding"
    output = "output"


class ExitCode(IntEnum):
    MATCH = 0
    DIVERGENT = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    INTERNAL_ERROR = 4


def _model_help() -> str:
    *others, last = (known.summary for known in formats())
    text = f"{', '.join(others)}, or {last}"
    return f"{text[0].upper()}{text[1:]}."


Model = Annotated[Path, Argument(metavar="MODEL", help=_model_help())]
Target = Annotated[
    str,
    Option(
        metavar="TARGET",
        help="What runs the model (see below), or tensors that were recorded on it: a trace or a dump.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]PATH",
        help="Pictures, WAV, text, .npz, .npy, .pb, .raw or an input list: a file, folder or glob.",
    ),
]
Options = Annotated[
    list[str] | None, Option("-O", "--option", metavar="KEY=VALUE", help="An option of the target.")
]
Accumulator = Annotated[
    str | None, Option(metavar="fp32|fp16", help="The format of the target's running sums.")
]
Dim = Annotated[
    list[str] | None, Option(metavar="NAME=SIZE", help="The size of a dynamic dimension.")
]
Seed = Annotated[
    int, Option(help="The seed of the random inputs that are made when none are given.")
]
Map = Annotated[
    Path | None,
    Option("--map", metavar="FILE", help="JSON from the target's names to the model's."),
]
Threshold = Annotated[
    list[str] | None,
    Option(
        metavar="CONDITION",
        help="A condition that each layer's total error must meet, such as 'cosine>=0.99'.",
    ),
]
Ignore = Annotated[
    list[str] | None, Option(metavar="GLOB", help="Layers, nodes or tensors not to blame.")
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="A folder for the result, reports and trace.")
]
Json = Annotated[str | None, Option("--json", metavar="FILE|-", help="Write the result as JSON.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write the HTML report.")]
Csv = Annotated[Path | None, Option(metavar="FILE", help="Write the layer table.")]
Svg = Annotated[Path | None, Option(metavar="FILE", help="Write the graph, coloured by status.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Write a summary for a ticket.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")]
ModelExplorer = Annotated[
    Path | None, Option(metavar="FILE", help="Write node data for Model Explorer.")
]
Netron = Annotated[Path | None, Option(metavar="FILE", help="Write an attachment for Netron.")]
Redact = Annotated[
    bool, Option("--redact", help="Keep only names, shapes and scores in these files.")
]


Precision = Annotated[
    str | None, Option(metavar="FORMAT", help="The target's format: fp32, fp16, bf16, int8, ...")
]
Profile = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The kind of target, which decides what extra rounding is accepted. A wrong name lists them.",
    ),
]
Budget = Annotated[
    list[str] | None,
    Option(
        metavar="[OUTPUT:]CONDITION",
        help="How accurate the outputs or the task must be, such as 'sqnr_db>=35'.",
    ),
]
Outputs = Annotated[
    list[str] | None, Option(metavar="NAME", help="An output that matters. By default all do.")
]
Task = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Score classification, embedding, detection, segmentation, generation or audio.",
    ),
]
Preprocess = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="For pictures, sound and text: normalize=imagenet, ..."),
]
TargetModel = Annotated[
    Path | None, Option(metavar="MODEL", help="The converted model that the target runs.")
]
Reference = Annotated[
    str | None,
    Option(
        metavar="TARGET",
        help="Measure the total error against this target, in place of layerdiff's own reference.",
    ),
]
Failing = Annotated[FailOn, Option(help="What makes the exit code 1.")]


@dataclass
class Reports:
    json: str | None
    html: Path | None
    csv: Path | None
    svg: Path | None
    markdown: Path | None
    junit: Path | None
    redact: bool
    repro: Path | None = None
    model_explorer: Path | None = None
    netron: Path | None = None

    def check(self, *sources: object, out: Path | None = None) -> None:
        if self.redact and out:
            raise InputError(
                "--out keeps tensors, so it cannot be redacted; use `layerdiff report RUN --redact` on it"
            )
        if self.repro and not self.html:
            raise InputError("--repro needs --html, since it embeds the reproducer in that report")
        given = (self.json, self.html, self.csv, self.svg, self.markdown, self.junit)
        files = [
            file for file in (*given, self.model_explorer, self.netron) if file and file != "-"
        ]
        for index, file in enumerate(files):
            check_destination(file, [*sources, *files[:index]])

    def write(self, result: Result, out: Path | None = None) -> None:
        result = result.redacted() if self.redact else result
        if self.html:
            result.save_html(self.html, self.repro)
        for file, save in (
            (self.csv, result.save_csv),
            (self.svg, result.save_svg),
            (self.markdown, result.save_markdown),
            (self.junit, result.save_junit),
            (self.model_explorer, result.save_model_explorer),
            (self.netron, result.save_netron),
        ):
            if file:
                save(file)
        if self.json == "-":
            sys.stdout.write(as_json(result))
        elif self.json:
            result.save_json(self.json)
        page = self.html
        if not page and out and not self.redact:
            page = out / "report.html"
        closing = [f"report: {page}"] if page else []
        data = with_runtimes(view_of(result))
        lead = wording.leading(data)
        wants_ticket = lead and lead["kind"] != "input" and not next_step.offers_tune(data, lead)
        if out and lead and wants_ticket and (out / TRACE).exists() and not self.repro:
            closing.append(f"next: {next_step.repro_command(data, lead, str(out))}")
        terminal.show(data, sys.stderr if self.json == "-" else sys.stdout, closing)


def pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    for item in items or ():
        if "=" not in item:
            raise InputError(f"{flag} takes KEY=VALUE, not '{item}'")
    return dict(item.split("=", 1) for item in items or ())


def sizes(items: list[str] | None) -> dict[str, int]:
    try:
        return {name: int(size) for name, size in pairs(items, "--dim").items()}
    except ValueError:
        raise InputError(
            f"--dim takes NAME=SIZE with a whole number, not {' '.join(items or ())}"
        ) from None


def _code_by_outputs(result: Result) -> ExitCode:
    within = [output.within_budget for output in result.outputs]
    if False in within:
        return ExitCode.DIVERGENT
    if not within or None in within or view_of(result)["doubts"]:
        return ExitCode.INCONCLUSIVE
    return ExitCode.MATCH


def _code_by_baseline(baseline: Record, fail_on: FailOn) -> ExitCode:
    failing, doubts = baseline.worse, baseline.doubts
    if fail_on is FailOn.output:  # Layers do not count, as without a baseline.
        doubts = [doubt for doubt in doubts if doubt["tensor"] is None]
    else:
        failing += baseline.new
    if failing or (fail_on is FailOn.remark and baseline.new_remarks):
        return ExitCode.DIVERGENT
    return ExitCode.INCONCLUSIVE if doubts else ExitCode.MATCH


def finish(result: Result, fail_on: FailOn = FailOn.finding) -> NoReturn:
    if result.baseline:
        raise typer.Exit(_code_by_baseline(result.baseline, fail_on))
    if fail_on is FailOn.output:
        raise typer.Exit(_code_by_outputs(result))
    if fail_on is FailOn.remark and result.remarks:
        raise typer.Exit(ExitCode.DIVERGENT)
    raise typer.Exit(ExitCode[result.verdict.upper()])
