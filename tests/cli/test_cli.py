"""The commands, as a user runs them."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from networks import cnn, planted
from paths import ROOT

CHECK = "check model.onnx --inputs x.npz --target"


@pytest.mark.slow
def test_a_match_on_onnx_runtime(cli, tmp_path):
    done = cli(f"{CHECK} onnxruntime:cpu -O threads=1 --html report.html --csv layers.csv")
    assert (done.returncode, done.stdout.split()[0]) == (0, "MATCH")
    assert len((tmp_path / "layers.csv").read_text().splitlines()) == 14
    assert "MATCH" in (tmp_path / "report.html").read_text()


def test_the_verdict_comes_first_and_fits_a_screen(cli):
    done = cli(f"{CHECK} bad.npz")
    assert done.returncode == 1
    assert done.stdout.splitlines()[0] == "DIVERGENT  first at C2 (Conv), layer 3 of 13"
    assert len(done.stdout.splitlines()) <= 24


@pytest.mark.slow
def test_standard_output_holds_only_strict_json(cli, tmp_path):
    np.savez(tmp_path / "nan.npz", **planted(*cnn(), "C2", lambda y: y * np.nan))
    result = json.loads(cli(f"{CHECK} nan.npz --json -").stdout, parse_constant=pytest.fail)
    assert (result["schema"], result["first_divergent"]) == (1, result["findings"][0])
    assert [finding["layer"] for finding in result["findings"]] == ["C2"]
    assert result["layers"][2]["total"]["max_abs"] == "Infinity"


@pytest.mark.slow
def test_fail_on_output_minds_only_the_budget(cli, tmp_path):
    np.savez(tmp_path / "slight.npz", **planted(*cnn(), "R1", lambda y: y * np.float32(1.00001)))
    runs = ["slight.npz", "slight.npz --fail-on output", "bad.npz --fail-on output"]
    assert [cli(f"{CHECK} {run}").returncode for run in runs] == [1, 0, 1]


@pytest.mark.slow
def test_capture_then_compare_or_check(cli):
    for target, trace in (("reference", "a.h5"), ("sim:fp16", "b.h5"), ("sim:int8", "c.h5")):
        assert (
            cli(f"capture model.onnx --inputs x.npz --target {target} -o {trace}").returncode == 0
        )
    assert cli("compare a.h5 b.h5").returncode == 0
    assert cli("compare a.h5 b.h5 --threshold sqnr_db>=90").returncode == 1
    assert "first at C2" in cli("compare a.h5 bad.npz").stdout
    for trace, precision in (("b.h5", "fp16"), ("c.h5", "int8")):
        done = cli(f"check model.onnx --target {trace}")
        assert done.returncode == 0
        assert f"(simulated), judged as {precision}" in done.stdout


@pytest.mark.slow
def test_report_shows_a_saved_run_again(cli, tmp_path):
    first = cli(f"{CHECK} bad.npz --out run")
    again = cli("report run")
    assert (again.returncode, again.stdout) == (0, first.stdout)
    cli("report run --html again.html")
    assert (tmp_path / "again.html").read_text() == (tmp_path / "run/report.html").read_text()


@pytest.mark.slow
def test_backends_are_listed(cli):
    names = [line.split()[0] for line in cli("backends").stdout.splitlines()]
    assert {"onnxruntime", "onnxruntime:CPUExecutionProvider", "sim:fp16", "sim:int8"} <= set(names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check none.onnx --target sim:fp16", "none.onnx: No such file"),
        ("check cut.onnx --target sim:fp16", "cut.onnx is not an ONNX model"),
        ("check x.npz --target sim:fp16", "x.npz is a zip archive"),
        ("check model.onnx --target sim:fp61", "did you mean sim:fp16"),
        ("check model.onnx --target good.npz", "does not hold the input 'x'"),
        ("check model.onnx --target sim:fp16 --inputs cut.npz", "cut.npz is not a whole"),
        ("check model.onnx --target sim:fp16 --inputs good.npz", "no input of the model"),
        (f"{CHECK} onnxruntime:Nowhere", "no provider 'Nowhere'"),
        (f"{CHECK} onnxruntime -O speed=9", "no option 'speed'"),
        (f"{CHECK} none.h5", "none.h5: No such file"),
        (f"{CHECK} x.npz", "--map"),
        (f"{CHECK} good.npz --threshold cosine", "cannot read the condition"),
        (f"{CHECK} good.npz --budget cosine<=0.9", "use >="),
        (f"{CHECK} good.npz --precision fp12", "unknown precision"),
        (f"{CHECK} good.npz --html nowhere/r.html", "nowhere does not exist"),
        (f"{CHECK} good.npz --json model.onnx", "uses that file already"),
        (f"{CHECK} good.npz --out .", "not from layerdiff"),
        ("report .", "no finished run"),
    ],
)
@pytest.mark.slow
def test_bad_input_gets_one_message(cli, tmp_path, arguments, message):
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "model.onnx").read_bytes()[:900])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "x.npz").read_bytes()[:300])
    (tmp_path / "report.html").write_text("mine")
    done = cli(arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.slow
def test_a_backend_from_another_package_that_crashes(cli, tmp_path):
    (tmp_path / "fragile.py").write_text(
        "import os, layerdiff\n"
        "class Fragile(layerdiff.Backend):\n"
        "    def __init__(self, variant, options): pass\n"
        "    def run(self, model, inputs, taps, sink):\n"
        "        print('out of tensor memory', flush=True)\n"
        "        os.abort()\n"
    )
    package = tmp_path / "fragile-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: fragile\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[layerdiff.backends]\nfragile = fragile:Fragile\n")
    done = cli(f"{CHECK} fragile --json -")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (3, "inconclusive")
    assert "out of tensor memory" in done.stderr
    assert cli("capture model.onnx --target fragile -o t.h5").returncode == 3
    assert not [name for name in os.listdir(tmp_path) if name.endswith((".h5", ".partial"))]


def test_importing_loads_no_runtime():
    code = "import sys, layerdiff.cli; print({'onnx', 'onnxruntime', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
def test_the_demo(tmp_path):
    demo = ROOT / "examples/fp16_overflow.py"
    output = subprocess.check_output([sys.executable, demo, tmp_path], text=True)
    assert output.startswith("DIVERGENT  first at norm/square")
    assert "fp16 ends at 65504" in (tmp_path / "report.html").read_text()


def test_help_loads_no_runtime_and_no_onnx():
    command = [sys.executable, "-X", "importtime", "-m", "layerdiff", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.search(r"\| +(onnx|onnxruntime|torch|openvino)\b", imported)


@pytest.mark.slow
def test_the_verdict_depends_on_neither_threads_nor_instruction_set(cli, monkeypatch):
    def verdict(**environment):
        with monkeypatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            data = json.loads(
                cli("check model.onnx --target bad.npz --inputs x.npz --json -").stdout
            )
        return [(layer["name"], layer["status"]) for layer in data["layers"]], data[
            "first_divergent"
        ]["cause"]

    assert (
        verdict(LAYERDIFF_THREADS="1")
        == verdict(LAYERDIFF_THREADS="7")
        == verdict(LAYERDIFF_PORTABLE="1")
    )
