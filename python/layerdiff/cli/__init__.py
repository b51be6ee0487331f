"""The `layerdiff` command."""

import os
import shlex
import signal
import sys
import traceback
from typing import Annotated, NoReturn

import typer
from typer import Option

from .. import __version__
from .._core import InputError, TargetError
from .._environment import COMMAND
from ..reports import terminal
from . import diagnosing, following

app = typer.Typer(
    help="Find the layer that makes a neural network wrong on a target, and why.",
    epilog="Exit codes: 0 match, 1 divergent, 2 bad input, 3 inconclusive, 4 an error of our own.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


for command in (
    diagnosing.check,
    diagnosing.capture,
    diagnosing.compare,
    diagnosing.report,
    following.repro,
    following.replay,
    following.tune,
):
    app.command()(command)
app.command("inputs")(diagnosing.save_inputs)
app.command("backends")(diagnosing.list_backends)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"layerdiff {__version__}")
        raise typer.Exit


def _fail(code: int, message: str) -> NoReturn:
    print("\n".join(map(terminal.printable, f"layerdiff: {message}".splitlines())), file=sys.stderr)
    sys.exit(code)


def main() -> None:
    # As an exception, so that child processes and scratch files are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    COMMAND.set(shlex.join(["layerdiff", *sys.argv[1:]]))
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
