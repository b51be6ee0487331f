"""The commands, their flags, the exit codes and the environment variables."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import pytest

import layerdiff

pytestmark = pytest.mark.usefixtures("released_files")

# A flag that takes a value ends in "=", and one that must be given in "!".
REPORTS = "--json= --html= --csv= --svg= --markdown= --junit= --redact"
FLAGS = {
    "check MODEL": f"""--target=! --inputs= -O,--option= --target-model= --reference= --map=
        --precision= --accumulator= --budget= --threshold= --ignore= --fail-on= --dim= --seed=
        --steps= --workers= --scheduler= --out= --keep-all {REPORTS}""",
    "capture MODEL": """--target=! -o,--output=! --inputs= -O,--option= --accumulator= --dim=
        --seed=""",
    "compare A B": f"--map= --threshold= --ignore= --out= {REPORTS}",
    "report RUN": f"--repro= {REPORTS}",
    "repro RUN": "-o,--output=! --layer= --target= -O,--option= --shrink,--no-shrink --random",
    "replay DIR|TRACE": f"""--target= -O,--option= --precision= --budget= --session= --fail-on=
        --out= {REPORTS}""",
    "tune MODEL": """--target=! -o,--output=! --inputs= -O,--option= --target-model= --precision=
        --budget= --dim= --seed=""",
    "inputs MODEL": "-o,--output=! --inputs= --channel-last --net-json= --dim= --seed=",
    "backends": "",
}


def spellings(flag):
    """Of `-o,--output=!`, these are `-o=` and `--output=`."""
    return {name + ("=" if "=" in flag else "") for name in flag.rstrip("=!").split(",")}


def flags_in(help_text):
    """Each spelling of each flag, and whether it must be given."""
    found = {}
    for entry in re.split(r"\n  (?=-)", help_text)[1:]:
        words = re.split(r"  |\n", entry)[0].replace(",", " ").replace(" / ", " ").split()
        ending = "" if words[-1].startswith("-") else "="
        found |= {word + ending: "[required]" in entry for word in words if word.startswith("-")}
    return found


@pytest.mark.parametrize("usage", FLAGS)
def test_a_command_keeps_its_arguments_and_flags(command, usage):
    name, *arguments = usage.split()
    done = command(f"{name} --help")
    assert done.returncode == 0, done.stderr
    after_options = done.stdout.splitlines()[0].partition("[OPTIONS]")[2].split()
    assert len([word for word in after_options if not word.startswith("[")]) == len(arguments)

    now = flags_in(done.stdout)
    released = {form: "!" in flag for flag in FLAGS[usage].split() for form in spellings(flag)}
    assert released.keys() <= now.keys()
    assert [flag for flag in now if now[flag] and not released.get(flag)] == []


def test_the_command_is_installed_and_tells_its_version(command):
    assert "layerdiff" in entry_points(group="console_scripts").names
    assert command("--version").stdout == f"layerdiff {layerdiff.__version__}\n"


HEALTHY = "check model.onnx --target sim:fp16 --inputs samples/0.npz"
OVERFLOWING = "check model.onnx --target sim:fp16 --inputs samples/1.npz"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (HEALTHY, 0),
        (OVERFLOWING, 1),
        (f"{HEALTHY} --threshold sqnr_db>=100", 1),
        (f"{HEALTHY} --threshold sqnr_db>=100 --fail-on finding", 1),
        (f"{HEALTHY} --threshold sqnr_db>=100 --fail-on output", 0),
        (f"{OVERFLOWING} --fail-on output", 1),
        ("check absent.onnx --target sim:fp16", 2),
        (f"{HEALTHY} --no-such-flag", 2),
        ("check model.onnx --target short.npz --inputs samples/0.npz", 3),
        ("check model.onnx --target short.npz --inputs samples/0.npz --fail-on output", 3),
        ("compare fp16.h5 fp16.h5", 0),
        ("compare int8.h5 converted.h5", 1),
        ("replay run", 1),
        ("repro run -o cut --no-shrink", 0),
        ("tune model.onnx --target sim:fp16 --inputs samples -o new.onnx", 0),
        ("tune model.onnx --target sim:fp16 --inputs samples -o new.onnx --budget max_abs<0", 1),
    ],
)
def test_exit_codes(command, arguments, code):
    # A dump that is right, but stops after the first layer.
    np.savez("short.npz", **np.load("reproducer/expected.npz"))
    done = command(arguments)
    assert done.returncode == code, done.stdout + done.stderr


@pytest.mark.parametrize("debug", ["", "1"])
def test_an_error_of_our_own_exits_4_and_shows_where_on_request(debug):
    code = "import layerdiff, runpy; layerdiff.Result.save_csv = lambda *_: 1 / 0\n"
    code += "runpy.run_module('layerdiff', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", code, "report", "run", "--csv", "new.csv"],
        env={**os.environ, "LAYERDIFF_DEBUG": debug},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (4, bool(debug))


def test_flags_repeat_and_json_goes_alone_to_standard_output(command):
    done = command(
        f"{HEALTHY} --inputs samples/2.npz --threshold cosine>=0.9 --threshold mse<=1"
        " --ignore root --ignore div* --json -"
    )
    data = json.loads(done.stdout)
    assert (data["coverage"]["samples"], data["thresholds"]) == (2, ["cosine>=0.9", "mse<=1"])
    assert [layer["name"] for layer in data["layers"] if layer["ignored"]] == ["root", "divide"]
    assert done.stderr.startswith("MATCH")


def test_the_environment_sets_threads_and_the_instruction_set(command):
    done = command(f"{HEALTHY} --json -", LAYERDIFF_THREADS="3", LAYERDIFF_PORTABLE="1")
    environment = json.loads(done.stdout)["environment"]
    assert (environment["threads"], environment["instruction_set"]) == (3, "portable")
