"""A third party's backend, comparator and entry point, as they were written for 0.1.0."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import layerdiff

pytestmark = pytest.mark.usefixtures("released_files")


class Plain(layerdiff.Backend):
    def run(self, model, inputs, taps, sink):
        for name, array in zip(taps, ReferenceEvaluator(model).run(taps, inputs), strict=True):
            sink(name, array)


class Described(Plain):
    """It does not call the base's `__init__`, and uses names that the base has left free."""

    precision = "fp16"

    def __init__(self, gain):
        self.gain, self.calls = gain, []

    def run(self, model, inputs, taps, sink):
        self.calls.append((model, inputs, list(taps)))
        super().run(model, inputs, taps, lambda n, x: sink(n, x * self.gain if n == "y" else x))

    def describe(self):
        return {"firmware": "7.1"}


class Failing(layerdiff.Backend):
    def run(self, model, inputs, taps, sink):
        raise OSError("the board is off")


def test_a_backend_needs_only_run():
    assert (Plain().precision, Plain().describe()) == (None, {})
    data = layerdiff.check("model.onnx", Plain(), "samples").to_dict()
    assert (data["verdict"], data["environment"]["target"]) == ("match", "Plain")


def test_a_backend_states_its_precision_and_describes_itself():
    result = layerdiff.check("model.onnx", Described(gain=2), "samples/0.npz")
    assert [(finding.layer, finding.kind) for finding in result.findings] == [("divide", "defect")]
    assert result.to_dict()["precision"] == {"format": "fp16", "source": "stated"}
    assert result.to_dict()["environment"]["firmware"] == "7.1"


def test_a_backend_is_asked_for_the_outputs_and_then_for_everything():
    backend = Described(gain=1)
    layerdiff.check("model.onnx", backend, "samples/0.npz")
    (model, inputs, first), (_, _, second) = backend.calls[:2]
    assert isinstance(model, onnx.ModelProto)
    np.testing.assert_array_equal(inputs["x"], np.load("samples/0.npz")["x"], strict=True)
    assert (first, set(second)) == (["y"], {"h", "squares", "mean", "size", "y"})


def test_a_backend_that_raises_is_inconclusive_or_a_target_error():
    data = layerdiff.check("model.onnx", Failing()).to_dict()
    assert data["verdict"] == "inconclusive"
    assert "the board is off" in data["target_output"]
    with pytest.raises(layerdiff.TargetError, match="the board is off"):
        layerdiff.capture("model.onnx", Failing(), output="new.h5")


def test_a_comparator_serves_in_thresholds_budgets_and_ranks():
    ratio = layerdiff.Comparator("ratio", lambda r, t: float(np.abs(t).sum() / np.abs(r).sum()))
    result = layerdiff.check(
        "model.onnx",
        Described(gain=2),
        "samples/0.npz",
        comparators=[ratio],
        threshold="ratio<=1.5",
        budget="ratio<=3",
    )
    worst = result.rank("ratio")[0]
    assert (worst.name, worst.total.ratio) == ("divide", pytest.approx(2))
    assert result.outputs[0].within_budget
    assert result.to_dict()["thresholds"] == ["ratio<=1.5"]
    assert result.to_dict()["metrics"]["ratio"]["higher_is_better"] is False


PLUGIN = """
import os

import layerdiff
from onnx.reference import ReferenceEvaluator


class Board(layerdiff.Backend):
    precision = "fp32"

    def __init__(self, variant, options):
        self.given = {"given_variant": variant, "given_options": options, "pid": os.getpid()}

    def run(self, model, inputs, taps, sink):
        for name, array in zip(taps, ReferenceEvaluator(model).run(taps, inputs)):
            sink(name, -array if name == self.given["given_options"].get("negate") else array)

    def describe(self):
        return self.given


def make(variant, options):
    return Board(variant, options)
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed distribution with the targets `by-class` and `by-function`."""
    site = tmp_path / "site"
    info = site / "board_plugin-1.0.dist-info"
    info.mkdir(parents=True)
    (site / "board_plugin.py").write_text(PLUGIN)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: board-plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[layerdiff.backends]\nby-class = board_plugin:Board\nby-function = board_plugin:make\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.syspath_prepend(site)


@pytest.mark.usefixtures("plugin")
@pytest.mark.parametrize("name", ["by-class", "by-function"])
def test_an_entry_point_gets_its_variant_and_options(command, name):
    done = command(
        f"check model.onnx --target {name}:rev:2 -O negate=y -O speed=3 -O timeout=600 --json -"
    )
    assert done.returncode == 1, done.stderr
    data = json.loads(done.stdout)
    assert [finding["layer"] for finding in data["findings"]] == ["divide"]
    assert data["precision"] == {"format": "fp32", "source": "stated"}
    assert data["environment"]["given_variant"] == "rev:2"
    assert data["environment"]["given_options"] == {"negate": "y", "speed": "3"}


@pytest.mark.usefixtures("plugin")
def test_an_entry_point_runs_in_a_child_process():
    data = layerdiff.check("model.onnx", "by-class", options={"speed": 3}).to_dict()
    environment = data["environment"]
    assert data["verdict"] == "match"
    assert (environment["given_variant"], environment["given_options"]) == ("", {"speed": "3"})
    assert environment["pid"] != os.getpid()
