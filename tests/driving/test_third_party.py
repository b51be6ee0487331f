"""A target from another package, which says all about itself in one `TargetSpec`."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import layerdiff
from networks import blamed, build, noise, tapped
from paths import ROOT

MODEL = build("g (float[16] x) => (float[16] y) { n = Neg(x) s = Softmax(n) y = Tanh(s) }")
INPUTS = {"x": noise(16)}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Registers an entry point, for this process and for the command."""
    site = tmp_path / "site"
    (site / "toy-1.dist-info").mkdir(parents=True)
    (site / "toy-1.dist-info/METADATA").write_text("Name: toy\nVersion: 1\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), str(ROOT / "tests/support")]))

    def register(value="toy_target:SPEC", name="toy"):
        text = f"[layerdiff.backends]\n{name} = {value}\n"
        (site / "toy-1.dist-info/entry_points.txt").write_text(text)
        return site

    return register


@pytest.mark.slow
def test_it_is_listed(install, cli):
    install()
    rows = dict(line.split(maxsplit=1) for line in cli("backends").stdout.splitlines())
    assert rows["toy"] == "toy_sdk 4.2"


def test_the_help_has_it_beside_ours(install, cli):
    install()
    rows = [line.split(maxsplit=1) for line in cli("check --help").stdout.splitlines()]
    assert ["toy", "a toy accelerator"] in rows
    assert ["sim:bf16", "simulated: bf16 storage, sums in fp32"] in rows


@pytest.mark.slow
def test_its_options_reach_it_and_its_version_is_reported(install):
    install()
    result = layerdiff.check(MODEL, "toy:v2", INPUTS, options={"gain": 2})
    assert blamed(result) == [("S", "defect")]
    assert "target: toy:v2 4.2, judged as fp32" in str(result)


def test_what_it_leaves_to_the_cpu_is_not_called_a_match(install):
    install()
    result = layerdiff.check(MODEL, "toy", INPUTS, options={"on_cpu": "Softmax"})
    assert result.verdict == "inconclusive"
    assert result.to_dict()["coverage"]["fallen_back"] == {"S": "Softmax fell back to the CPU"}
    assert [layer.status for layer in result.layers] == ["ok", "unchecked", "ok"]


def test_a_trace_may_set_only_its_safe_options(install, tmp_path):
    install()
    log, trace = tmp_path / "log", tmp_path / "t.h5"
    layerdiff.capture(MODEL, "toy", INPUTS, options={"gain": 2, "log": log}, output=trace)
    log.unlink()
    data = layerdiff.replay(trace).to_dict()
    assert (data["environment"]["target"], data["environment"]["options"]) == ("toy", {"gain": "2"})
    assert data["notes"] == [
        "options that a file may not set were left out; give them with -O: log"
    ]
    assert not log.exists()


@pytest.mark.parametrize("value", ["toy_target:DISTRUSTED_SPEC", "toy_target:Toy"])
@pytest.mark.slow
def test_a_trace_cannot_start_it_unless_its_spec_says_so(value, install, tmp_path):
    install(value)
    layerdiff.capture(MODEL, "toy", INPUTS, output=tmp_path / "t.h5")
    data = layerdiff.replay(tmp_path / "t.h5").to_dict()
    assert data["environment"]["target"] == "t.h5"
    assert "toy was not run; name it with --target to run it" in data["notes"]


@pytest.mark.slow
def test_its_reproducer_has_its_script(install, tmp_path, monkeypatch):
    install()
    layerdiff.check(MODEL, "toy:v2", INPUTS, options={"gain": 2}, out=tmp_path / "run")
    made = layerdiff.repro(tmp_path / "run", output=tmp_path / "r", shrink=False)
    assert (made["verified"], made["environment"]["toy_sdk"]) == (True, "4.2")
    monkeypatch.delenv("PYTHONPATH")  # The script needs nothing of the package.

    def script():
        command = [sys.executable, tmp_path / "r/run.py"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout.splitlines()[0]

    assert script() == (1, "the toy runs as v2 with {'gain': '2'}")
    manifest = json.loads((tmp_path / "r/repro.json").read_text())
    manifest["runtime"]["options"]["gain"] = "1"
    (tmp_path / "r/repro.json").write_text(json.dumps(manifest))
    assert script() == (0, "the toy runs as v2 with {'gain': '1'}")


def test_its_dumps_are_read(install, tmp_path):
    install()
    tensors = tapped(MODEL, INPUTS)
    tensors["y"] = -tensors["y"]
    lines = [" ".join([name, *map(str, values)]) for name, values in tensors.items()]
    (tmp_path / "run.toydump").write_text("\n".join(lines))
    assert blamed(layerdiff.check(MODEL, tmp_path / "run.toydump", INPUTS)) == [("Y", "defect")]
    (tmp_path / "run.other").write_text("unknown")
    with pytest.raises(layerdiff.InputError, match=r"Polygraphy, ETDump or \.toydump file"):
        layerdiff.check(MODEL, tmp_path / "run.other", INPUTS)


@pytest.mark.slow
def test_a_backends_module_is_imported_only_in_the_child(install, cli, tmp_path):
    site = install("aborting:Backend")
    (site / "aborting.py").write_text("import os\nos.abort()\n")
    onnx.save(MODEL, tmp_path / "m.onnx")
    np.savez(tmp_path / "m.npz", **INPUTS)
    assert cli("check --help").returncode == 0
    assert cli("check m.onnx --inputs m.npz --target toy").returncode == 3


def test_a_broken_spec_spoils_only_its_own_target(install):
    install("no_such_module:SPEC")
    assert str(layerdiff.check(MODEL, "reference", INPUTS)).startswith("MATCH")
    with pytest.raises(layerdiff.InputError, match=r"toy is not usable.*no_such_module"):
        layerdiff.check(MODEL, "toy", INPUTS)


@pytest.mark.slow
def test_a_spec_under_another_name_is_explained(install):
    install("toy_target:MISNAMED")
    with pytest.raises(layerdiff.InputError, match="its name must end in SPEC"):
        layerdiff.check(MODEL, "toy", INPUTS)


def test_it_cannot_take_the_name_of_one_of_ours(install):
    install(name="reference")
    assert "toy_sdk" not in layerdiff.check(MODEL, "reference", INPUTS).to_dict()["environment"]
