"""The `layerdiff` command."""

import os
import shlex
import signal
import sys
import traceback
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from . import __version__, _api, backends
from ._core import InputError, TargetError
from ._files import check_destination
from ._result import Result, as_json
from .reports import terminal

app = typer.Typer(
    help="Find the layer that makes a neural network wrong on a target, and why.",
    epilog="Exit codes: 0 match, 1 divergent, 2 bad input, 3 inconclusive, 4 an error of our own.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class FailOn(str, Enum):
    finding = "finding"
    output = "output"


Model = Annotated[Path, Argument(metavar="MODEL", help="An ONNX model or an ETRecord.")]
Target = Annotated[
    str, Option(metavar="TARGET", help="A backend (see `backends`), a trace or a dump.")
]
Inputs = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]PATH",
        help="A .npz, .npy, .pb or .raw file, a folder, a glob or an input_list.txt.",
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
Seed = Annotated[int, Option(help="For the inputs that are made when none are given.")]
Map = Annotated[
    Path | None,
    Option("--map", metavar="FILE", help="JSON from the target's names to the model's."),
]
Threshold = Annotated[
    list[str] | None,
    Option(metavar="CONDITION", help="On each layer's total error: 'cosine>=0.99'."),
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
Redact = Annotated[
    bool, Option("--redact", help="Leave tensor values and local paths out of these files.")
]


@dataclass
class Reports:
    json: str | None
    files: dict[str, Path | None]
    """By what follows `save_` in the method that writes each."""
    redact: bool

    def check(self, *sources: object, out: Path | None = None) -> None:
        if self.redact and out:
            raise InputError(
                "--out keeps tensors, so it cannot be redacted; use `layerdiff report RUN --redact` on it"
            )
        files = [file for file in (self.json, *self.files.values()) if file and file != "-"]
        for index, file in enumerate(files):
            check_destination(file, [*sources, *files[:index]])

    def write(self, result: Result, out: Path | None = None) -> None:
        result = result.redacted() if self.redact else result
        for kind, file in self.files.items():
            if file:
                getattr(result, f"save_{kind}")(file)
        if self.json == "-":
            sys.stdout.write(as_json(result))
        elif self.json:
            result.save_json(self.json)
        stream = sys.stderr if self.json == "-" else sys.stdout
        page = self.files["html"] or (out and not self.redact and out / "report.html")
        terminal.show(result.to_dict(), stream, page)


def _pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    for item in items or ():
        if "=" not in item:
            raise InputError(f"{flag} takes KEY=VALUE, not '{item}'")
    return dict(item.split("=", 1) for item in items or ())


def _sizes(items: list[str] | None) -> dict[str, int]:
    try:
        return {name: int(size) for name, size in _pairs(items, "--dim").items()}
    except ValueError:
        raise InputError(
            f"--dim takes NAME=SIZE with a whole number, not {' '.join(items or ())}"
        ) from None


def _finish(result: Result, fail_on: FailOn = FailOn.finding) -> NoReturn:
    code = {"match": 0, "divergent": 1, "inconclusive": 3}[result.verdict]
    if fail_on is FailOn.output:
        within = [output.within_budget for output in result.outputs]
        unknown = not within or None in within or result.to_dict()["doubts"]
        code = 1 if False in within else 3 if unknown else 0
    raise typer.Exit(code)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"layerdiff {__version__}")
        raise typer.Exit


@app.command()
def check(
    model: Model,
    target: Target,
    inputs: Inputs = None,
    option: Options = None,
    target_model: Annotated[
        Path | None, Option(metavar="MODEL", help="The converted model that the target runs.")
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="TARGET", help="What the total error is measured against.")
    ] = None,
    names: Map = None,
    precision: Annotated[
        str | None,
        Option(metavar="FORMAT", help="The target's format: fp32, fp16, bf16, int8, ..."),
    ] = None,
    accumulator: Accumulator = None,
    budget: Annotated[
        str | None, Option(metavar="CONDITION", help="On the outputs' error: 'sqnr_db>=35'.")
    ] = None,
    threshold: Threshold = None,
    ignore: Ignore = None,
    fail_on: Annotated[FailOn, Option(help="What makes the exit code 1.")] = FailOn.finding,
    dim: Dim = None,
    seed: Seed = 0,
    steps: Annotated[
        int | None, Option(metavar="N", help="Run a decoder with a KV cache for N steps.")
    ] = None,
    out: Out = None,
    json: Json = None,
    html: Html = None,
    csv: Csv = None,
    svg: Svg = None,
    markdown: Markdown = None,
    junit: Junit = None,
    redact: Redact = False,
) -> None:
    """Name the first layer at which a target parts from the reference."""
    reports = Reports(
        json, {"html": html, "csv": csv, "svg": svg, "markdown": markdown, "junit": junit}, redact
    )
    options = _pairs(option, "-O")
    reports.check(
        model, target, target_model, reference, names, *(inputs or ()), *options.values(), out=out
    )
    result = _api.check(
        model,
        target,
        inputs or None,
        options=options,
        target_model=target_model,
        reference=reference,
        map=names,
        precision=precision,
        accumulator=accumulator,
        budget=budget,
        threshold=threshold or (),
        ignore=ignore or (),
        dim=_sizes(dim),
        seed=seed,
        steps=steps,
        out=out,
        progress=True,
    )
    if commands := result.to_dict()["environment"].get("commands"):
        print("\n".join(commands))
        print(terminal.printable(result.to_dict()["target_output"]), file=sys.stderr)
        return
    reports.write(result, out)
    _finish(result, fail_on)


@app.command()
def capture(
    model: Model,
    target: Target,
    output: Annotated[
        Path, Option("-o", "--output", metavar="TRACE.h5", help="The trace to write.")
    ],
    inputs: Inputs = None,
    option: Options = None,
    accumulator: Accumulator = None,
    dim: Dim = None,
    seed: Seed = 0,
) -> None:
    """Run a target with every tensor tapped, and write a trace."""
    _api.capture(
        model,
        target,
        inputs or None,
        output=output,
        options=_pairs(option, "-O"),
        accumulator=accumulator,
        dim=_sizes(dim),
        seed=seed,
        progress=True,
    )
    print(
        terminal.printable(
            f"wrote {output}" + ("" if inputs else f", on seeded random inputs (seed {seed})")
        )
    )


@app.command()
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
    reports = Reports(
        json, {"html": html, "csv": csv, "svg": svg, "markdown": markdown, "junit": junit}, redact
    )
    reports.check(a, b, names, out=out)
    result = _api.compare(
        a, b, map=names, threshold=threshold or (), ignore=ignore or (), out=out, progress=True
    )
    reports.write(result, out)
    _finish(result)


@app.command()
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
    redact: Redact = False,
) -> None:
    """Show a saved result again, or write it in another form."""
    reports = Reports(
        json, {"html": html, "csv": csv, "svg": svg, "markdown": markdown, "junit": junit}, redact
    )
    reports.check(run)
    reports.write(_api.load(run), run if (run / "report.html").is_file() else None)


@app.command("inputs")
def save_inputs(
    model: Model,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="A new folder.")],
    inputs: Inputs = None,
    channel_last: Annotated[bool, Option("--channel-last", help="Write images as NHWC.")] = False,
    net_json: Annotated[
        Path | None, Option(metavar="FILE", help="The converter's, for the layouts.")
    ] = None,
    dim: Dim = None,
    seed: Seed = 0,
) -> None:
    """Write inputs as qnn-net-run reads them: .raw files and an input_list.txt."""
    file = _api.save_inputs(
        model,
        inputs or None,
        output=output,
        channel_last=channel_last,
        net_json=net_json,
        dim=_sizes(dim),
        seed=seed,
    )
    print(terminal.printable(f"wrote {file}"))


@app.command("backends")
def list_backends() -> None:
    """List the targets that can be named here."""
    from .backends.child import variants

    rows = {}
    for name, factory in backends.runtimes().items():
        rows.update(variants(name, factory))
    rows.update(backends.DRIVEN)
    rows.update(backends.SIMULATED)
    for name, description in rows.items():
        print(terminal.printable(f"{name:{max(map(len, rows))}}  {description}"))


def _fail(code: int, message: str) -> NoReturn:
    print("\n".join(map(terminal.printable, f"layerdiff: {message}".splitlines())), file=sys.stderr)
    sys.exit(code)


def main() -> None:
    # As an exception, so that child processes and scratch files are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    _api.COMMAND.set(shlex.join(["layerdiff", *sys.argv[1:]]))
    try:
        app(prog_name="layerdiff")
    except (InputError, OSError) as error:
        _fail(2, str(error))
    except MemoryError:
        _fail(2, "out of memory; try smaller inputs")
    except TargetError as error:
        _fail(3, f"the target failed. Its last output:\n{error}")
    except Exception as error:
        if os.environ.get("LAYERDIFF_DEBUG"):
            traceback.print_exc()
        _fail(4, f"internal error: {error!r}. Please report it; LAYERDIFF_DEBUG=1 shows where.")
