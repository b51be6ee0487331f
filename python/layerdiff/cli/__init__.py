"""The `layerdiff` command."""

import gc
import os
import shlex
import sys
import traceback
from typing import Annotated, NoReturn

import typer
from typer import Option

from .._core import InputError, TargetError
from ..common import system
from ..common.environment import COMMAND, VERSION
from ..common.files import remove_scratch_folders
from ..driving import launcher
from ..reports import terminal
from . import diagnosing, following, self_test, side_by_side
from .helping import CheckCommand, InputsCommand, TargetCommand
from .shared import ExitCode

_INTERRUPTED = 130  # As a shell reports Ctrl-C.

app = typer.Typer(
    help="Find the layer that makes a neural network wrong on a target, and why.",
    epilog="Exit codes: 0 match, 1 divergent, 2 bad input, 3 inconclusive, 4 a bug in layerdiff.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


app.command(cls=CheckCommand)(diagnosing.check)
app.command(cls=TargetCommand)(side_by_side.matrix)
app.command(cls=TargetCommand)(diagnosing.capture)
app.command()(diagnosing.compare)
app.command()(diagnosing.report)
app.command(cls=TargetCommand)(following.repro)
app.command(cls=TargetCommand)(following.replay)
app.command(cls=TargetCommand)(following.tune)
app.command("inputs", cls=InputsCommand)(diagnosing.save_inputs)
app.command("backends")(diagnosing.list_backends)
app.command(cls=TargetCommand)(self_test.selftest)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"layerdiff {VERSION}")
        raise typer.Exit


def _fail(code: ExitCode, message: str) -> NoReturn:
    print("\n".join(map(terminal.printable, f"layerdiff: {message}".splitlines())), file=sys.stderr)
    sys.exit(code)


def _target_to_check(words: list[str]) -> str | None:
    """A guess, so that the target's process can start while the arguments are still being parsed."""
    if words[:1] != ["check"] or "--target" not in words[:-1]:
        return None
    return words[words.index("--target") + 1]


def main() -> None:
    system.unwind_when_terminated()  # So that child processes and scratch files are cleaned up.
    system.end_on_lost_signals(remove_scratch_folders)
    system.outlive_readers()
    COMMAND.set(shlex.join(["layerdiff", *sys.argv[1:]]))
    try:
        with (
            system.prompt_interrupts(remove_scratch_folders),
            launcher.ahead(_target_to_check(sys.argv[1:])),
        ):
            app(prog_name="layerdiff")
    except (InputError, OSError) as error:
        _fail(ExitCode.BAD_INPUT, str(error))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except MemoryError:
        _fail(ExitCode.BAD_INPUT, "out of memory; try smaller inputs")
    except TargetError as error:
        _fail(ExitCode.INCONCLUSIVE, f"the target failed. Its last output:\n{error}")
    except Exception as error:
        if os.environ.get("LAYERDIFF_DEBUG"):
            traceback.print_exc()
        _fail(
            ExitCode.INTERNAL_ERROR,
            f"internal error: {error!r}. Please report it; LAYERDIFF_DEBUG=1 shows where.",
        )
    finally:
        gc.freeze()  # Or Python spends a tenth of a second on garbage as it exits.
