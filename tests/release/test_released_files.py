"""The files that 0.1.0 wrote open, and give the answers that they gave then."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import layerdiff

pytestmark = pytest.mark.usefixtures("released_files")

OVERFLOW = [("square", "precision", "overflow")]
TRANSPOSED = [("project", "conversion", "transposed_operand")]


def blamed(result):
    return [(finding.layer, finding.kind, finding.cause.id) for finding in result.findings]


def samples_in(result):
    return result.to_dict()["coverage"]["samples"]


def test_a_trace_of_several_samples_is_a_target():
    result = layerdiff.check("model.onnx", "fp16.h5")
    assert (blamed(result), samples_in(result)) == (OVERFLOW, 3)
    assert result.first_divergent.sample == 1
    assert result.outputs[0].total.sqnr_db == pytest.approx(4.77, abs=0.01)


def test_a_trace_replays_without_its_model():
    Path("model.onnx").unlink()
    result = layerdiff.replay("fp16.h5")
    assert (blamed(result), samples_in(result)) == (OVERFLOW, 3)
    assert layerdiff.replay("fp16.h5", "reference").verdict == "match"


def test_a_trace_compares_with_a_new_one():
    layerdiff.capture("model.onnx", "reference", "samples", output="new.h5")
    result = layerdiff.compare("new.h5", "fp16.h5")
    assert (result.first_divergent.layer, result.first_divergent.kind) == ("square", "threshold")


def test_a_trace_keeps_its_quantised_graph():
    result = layerdiff.check("model.onnx", "int8.h5")
    assert (result.verdict, result.to_dict()["precision"]["format"]) == ("match", "int8")
    assert result.outputs[0].total.sqnr_db == pytest.approx(43.63, abs=0.1)


def test_a_trace_keeps_its_target_model():
    Path("converted.onnx").unlink()
    assert blamed(layerdiff.check("model.onnx", "converted.h5")) == TRANSPOSED
    assert blamed(layerdiff.replay("converted.h5")) == TRANSPOSED


def test_a_recording_replays_on_its_own_target_and_on_another():
    result = layerdiff.replay("recording.h5")
    assert (result.verdict, samples_in(result)) == ("match", 3)
    assert result.to_dict()["environment"]["target"].startswith("onnxruntime")
    assert blamed(layerdiff.replay("recording.h5", "sim:fp16")) == OVERFLOW


def test_a_run_loads_with_all_that_it_held():
    result = layerdiff.load("run")
    assert (result.verdict, blamed(result)) == ("divergent", OVERFLOW)
    assert result.to_dict().items() >= json.loads(Path("run/result.json").read_text()).items()
    assert result.rank("sqnr_db", "own")[0].name == "square"


@pytest.mark.parametrize("flags", ["", "--redact"])
def test_a_run_is_reported_in_each_form(command, flags):
    forms = ("json", "html", "csv", "svg", "markdown", "junit")
    done = command(f"report run {flags} " + " ".join(f"--{form} new.{form}" for form in forms))
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("DIVERGENT  first at square")
    for form in forms:
        assert "square" in Path(f"new.{form}").read_text(), form


def test_a_run_replays():
    assert blamed(layerdiff.replay("run")) == OVERFLOW


def test_a_reproducer_is_cut_from_a_run():
    made = layerdiff.repro("run", output="cut")
    assert (made["layer"], made["verified"], made["target"]) == ("square", True, "sim:fp16")
    assert blamed(layerdiff.replay("cut")) == OVERFLOW


def test_a_new_run_replaces_the_old_one():
    layerdiff.check("model.onnx", "reference", "samples", out="run")
    assert layerdiff.load("run").verdict == "match"
    assert layerdiff.check("model.onnx", "run/target.h5").verdict == "match"


def test_a_changed_file_of_an_old_run_is_kept():
    Path("run/layers.csv").write_text("mine")
    with pytest.raises(layerdiff.InputError, match=r"layers\.csv"):
        layerdiff.check("model.onnx", "reference", "samples", out="run")
    assert Path("run/layers.csv").read_text() == "mine"


def test_an_interrupted_run_ends_as_an_unbroken_one():
    """Another version of layerdiff or ONNX may start over, but none may misread the checkpoint."""
    model = onnx.load("model.onnx")
    samples = [dict(np.load(f"samples/{index}.npz")) for index in (1, 2)]
    resumed = layerdiff.check(model, "sim:fp16", samples, out="interrupted")
    unbroken = layerdiff.check(model, "sim:fp16", samples)
    assert (blamed(resumed), samples_in(resumed)) == (OVERFLOW, 2)
    assert [x.status for x in resumed.layers] == [x.status for x in unbroken.layers]
    assert blamed(layerdiff.replay("interrupted")) == OVERFLOW


def test_a_reproducer_replays():
    result = layerdiff.replay("reproducer")
    assert blamed(result) == TRANSPOSED
    assert result.to_dict()["environment"]["options"] == {"optimization": "none"}


def test_a_reproducer_goes_into_a_report():
    result = layerdiff.load("run")
    result.save_html("without.html")
    result.save_html("with.html", "reproducer")
    assert "application/zip" in Path("with.html").read_text()
    assert "application/zip" not in Path("without.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "word"), [([], 1, "FAIL"), (["reproducer/expected.npz"], 0, "PASS")]
)
def test_a_reproducers_script_runs(arguments, code, word):
    script = [sys.executable, "reproducer/run.py", *arguments]
    done = subprocess.run(script, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout[:4]) == (code, word), done.stderr


def test_a_tuned_model_meets_its_budget():
    budget = json.loads(Path("fixed.nodes.json").read_text())["budget"]
    result = layerdiff.check(
        "model.onnx", "sim:fp16", "samples", target_model="fixed.onnx", budget=budget
    )
    assert result.verdict == "match"


def test_tuning_again_replaces_the_old_result_with_the_same_nodes():
    old = json.loads(Path("fixed.nodes.json").read_text())
    new = layerdiff.tune("model.onnx", "sim:fp16", "samples", output="fixed.onnx")
    assert new["outcome"] == old["outcome"] == "fixed"
    assert new["nodes"] == old["nodes"] == ["square", "average", "root"]
