import itertools
import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import layerdiff
from layerdiff import _core
from layerdiff.models.onnx.halving import Halving
from layerdiff.tuning.bench import Bench
from networks import Faulty, build, cnn, noise, tapped, transformer, weights
from paths import DATA
from trials import quantise


def sqnr(model, fixed, sample, run):
    right = tapped(model, sample)["y"].astype(np.float64)
    return 10 * np.log10(np.sum(right**2) / np.sum((run(fixed, sample) - right) ** 2))


def in_numpy(file, sample):
    """onnx.reference computes fp16 nodes in fp16."""
    return ReferenceEvaluator(str(file)).run(["y"], sample)[0]


def rms_norm():
    text = """g (float[4,32] x) => (float[4,32] y) { h = MatMul(x, w) square = Mul(h, h)
        mean = ReduceMean<axes = [1]>(square) root = Sqrt(mean) unit = Div(h, root) t = Tanh(unit) y = MatMul(t, v) }"""
    model = build(text, w=weights(32, 32) * 900, v=weights(32, 32, seed=1))
    return model, [{"x": noise(4, 32, seed=i)} for i in range(6)]


def test_an_overflow_is_cured_by_just_the_nodes_that_hold_it(tmp_path):
    model, samples = rms_norm()
    found = layerdiff.tune(model, "sim:fp16", samples, output=tmp_path / "f.onnx")
    assert (found["outcome"], found["nodes"]) == ("fixed", ["SQUARE", "MEAN", "ROOT"])
    assert (found["search"]["samples"], found["held_out"]["samples"]) == (4, 2)
    onnx.checker.check_model(tmp_path / "f.onnx", full_check=True)
    unseen = {"x": noise(4, 32, seed=99)}
    assert 35 < sqnr(model, tmp_path / "f.onnx", unseen, in_numpy) < 80
    assert (
        layerdiff.check(model, "sim:fp16", unseen, target_model=tmp_path / "f.onnx").verdict
        == "match"
    )
    listing = json.loads((tmp_path / "f.nodes.json").read_text())
    assert listing["nodes"] == found["nodes"]
    assert listing.keys() >= json.loads((DATA / "v1/fixed.nodes.json").read_text()).keys()
    overrides = json.loads((tmp_path / "f.overrides.json").read_text())
    assert overrides["activation_encodings"]["square"] == [{"bitwidth": 32, "dtype": "float"}]


@pytest.mark.parametrize("network", [cnn, transformer])
def test_a_model_that_needs_nothing_is_converted_whole(network, tmp_path):
    model, inputs = network()
    found = layerdiff.tune(model, "onnxruntime", inputs, output=tmp_path / "f.onnx")
    assert (found["outcome"], found["held_out"]) == ("unneeded", None)
    onnx.checker.check_model(tmp_path / "f.onnx", full_check=True)
    assert 35 < sqnr(model, tmp_path / "f.onnx", inputs, in_numpy) < 80


@pytest.mark.parametrize("way", ["given", "calibrated", "simulated"])
@pytest.mark.slow
def test_a_coarse_scale_in_int8_is_cured(way, tmp_path):
    """One channel of `r` is huge and unused, so the others fall below one step."""
    wide = np.where(np.arange(16) == 0, 500, 1)
    text = """g (float[64,16] x) => (float[64,16] y) {
        a = MatMul(x, u) m = MatMul(a, w) r = Relu(m) n = MatMul(r, v) y = MatMul(n, u) }"""
    model = build(
        text,
        u=np.eye(16) + weights(16, 16) / 4,
        w=weights(16, 16, seed=1) * wide,
        v=weights(16, 16, seed=2) * (wide == 1)[:, None],
    )
    samples = [{"x": np.clip(noise(64, 16, seed=i), -2, 2)} for i in range(7)]
    keywords = {
        "given": {"target_model": quantise(model, [{"x": samples[6]["x"] * 1.3}])},
        "calibrated": {"precision": "int8"},
        "simulated": {},
    }[way]
    target, options = (
        ("sim:int8", {})
        if way == "simulated"
        else ("onnxruntime", {"session.x64quantprecision": 1})
    )
    found = layerdiff.tune(
        model, target, samples[:6], output=tmp_path / "f.onnx", options=options, **keywords
    )
    assert found["nodes"] == (["M"] if way == "given" else ["R"])
    assert found["held_out"]["before_db"] < 10
    assert (
        20
        < sqnr(model, tmp_path / "f.onnx", samples[6], lambda f, x: tapped(onnx.load(f), x)["y"])
        < 60
    )


def test_a_fault_that_only_the_target_has_is_found_on_it(tmp_path):
    model, inputs = cnn()
    target = Faulty("Resize", lambda y: y * 1.5 if y.dtype == np.float16 else y)
    assert layerdiff.tune(model, target, inputs, output=tmp_path / "f.onnx")["nodes"] == ["UP"]


def test_nothing_is_written_unless_the_budget_is_met(tmp_path):
    model, samples = rms_norm()
    found = layerdiff.tune(model, Faulty("Tanh", np.negative), samples, output=tmp_path / "f.onnx")
    assert (found["outcome"], found["files"]) == ("unreachable", [])
    small_then_large = [{"x": samples[0]["x"] / 100}, samples[1]]
    assert (
        layerdiff.tune(model, "sim:fp16", small_then_large, output=tmp_path / "f.onnx")["outcome"]
        == "overfitted"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_command(cli, tmp_path):
    onnx.save(rms_norm()[0], tmp_path / "norm.onnx")
    (tmp_path / "mine.nodes.json").write_text("mine")
    for _ in range(2):
        done = cli("tune norm.onnx --target sim:fp16 -o fixed.onnx")
        assert (done.returncode, done.stdout[:19]) == (0, "FIXED  3 of 7 nodes")
    assert "(simulated)" in done.stdout
    assert cli("tune norm.onnx --target sim:fp16 -o b.onnx --budget max_abs<0").returncode == 1
    for wrong, cause in (
        ("sim:fp16 -o mine.onnx", "not from layerdiff"),
        ("sim:fp16 -o norm.onnx", "uses that file"),
        ("good.npz -o b.onnx", "can be run"),
    ):
        done = cli(f"tune norm.onnx --target {wrong}")
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_no_question_is_answered_twice(tmp_path, monkeypatch):
    """The core's search is made to ask each of its questions twice."""
    model, samples = rms_norm()
    choose, build_variant, try_variant = _core.choose_promoted, Halving.build, Bench._try
    built, tried = [], []

    def tuned():
        built.clear()
        tried.clear()
        found = layerdiff.tune(model, "sim:fp16", samples, output=tmp_path / "f.onnx")
        return found["nodes"], found["variants"], found["target_runs"], len(built), len(tried)

    def twice(runner):
        def ask(promoted, sample):
            runner(promoted, sample)
            return runner(promoted, sample)

        return ask

    def building(self, promoted, raised):
        built.append(promoted)
        return build_variant(self, promoted)

    def trying(self, *arguments):
        tried.append(arguments)
        return try_variant(self, *arguments)

    monkeypatch.setattr(Halving, "build", building)
    monkeypatch.setattr(Bench, "_try", trying)
    once = tuned()
    monkeypatch.setattr(
        _core, "choose_promoted", lambda n, k, p, m: choose(n, k, twice(p), twice(m))
    )
    assert tuned() == once
    assert once[:3] == (["SQUARE", "MEAN", "ROOT"], 4, 14)
    # Going from one sample to the next builds nothing.
    assert all(before != after for before, after in itertools.pairwise(built))
    assert len(built) < len(tried)
