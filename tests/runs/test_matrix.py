"""Several variants side by side."""

import re

import numpy as np
import onnx
import pytest

import layerdiff
from networks import Faulty, blamed, cnn, noise, planted, tapped

MODEL, INPUTS = cnn()
SAMPLES = [{"x": noise(1, 3, 8, 8, seed=seed)} for seed in range(2)]


class Crashing(layerdiff.Backend):
    def run(self, model, inputs, taps, sink):
        raise RuntimeError("the <b>driver</b> is gone")


def test_each_variant_gets_what_check_gives_it():
    targets = ["sim:fp16", Crashing(), "sim:int8", "no-such", Faulty("MaxPool", lambda y: -y)]
    found = layerdiff.matrix(MODEL, targets, iter(SAMPLES), task="classification")
    verdicts = [variant.verdict for variant in found.variants]
    assert verdicts == ["match", "inconclusive", "match", "error", "divergent"]
    for index in (0, 2, 4):
        alone = layerdiff.check(MODEL, targets[index], SAMPLES, task="classification").to_dict()
        shared = found.variants[index].result.to_dict()
        for key in ("layers", "outputs", "task", "worst_samples"):
            assert shared[key] == alone[key]
    table = str(found)
    assert re.search(r"Faulty +divergent +POOL \(backend defect\) +[-\d.]+ dB", table)
    assert "sim:int8 (simulated)" in table
    assert "over 2 samples" in table
    assert "the <b>driver</b> is gone" in table


def test_the_reference_runs_once(monkeypatch):
    runs, made = [], layerdiff._core.ReferenceRun
    monkeypatch.setattr(layerdiff._core, "ReferenceRun", lambda *x: runs.append(1) or made(*x))
    with_one, with_three = Faulty("", None), Faulty("", None)
    layerdiff.matrix(MODEL, ["sim:fp16", "sim:bf16", "sim:int8"], SAMPLES, reference=with_three)
    assert len(runs) == len(SAMPLES)
    layerdiff.matrix(MODEL, "sim:fp16", SAMPLES, reference=with_one)
    assert 0 < with_one.runs == with_three.runs


def test_a_dump_of_other_inputs_is_held_against_its_own():
    dumps = [{**sample, **tapped(MODEL, sample)} for sample in SAMPLES]
    dumps.append({**INPUTS, **planted(MODEL, INPUTS, "C2", lambda y: -y)})
    found = layerdiff.matrix(MODEL, dumps)
    assert [blamed(v.result) for v in found.variants] == [[], [], [("C2", "defect")]]
    assert [v.name for v in found.variants] == ["dict #1", "dict #2", "dict #3"]


def test_an_option_may_be_for_one_target():
    options = {"sim:fp16:accumulator": "fp16"}
    half, brain = layerdiff.matrix(
        MODEL, ["sim:fp16", "sim:bf16"], INPUTS, options=options
    ).variants
    assert half.result.to_dict()["environment"]["accumulator"] == "fp16"
    assert brain.verdict == "match"
    with pytest.raises(layerdiff.InputError, match="none of the targets"):
        layerdiff.matrix(MODEL, ["sim:bf16"], INPUTS, options=options)


def test_what_is_wrong_for_all_is_one_error():
    with pytest.raises(layerdiff.InputError, match="does not fit"):
        layerdiff.matrix(MODEL, ["sim:fp16", "sim:int8"], INPUTS, task="detection")


def test_the_command_ends_with_the_worst_code(cli, tmp_path):
    wrong = onnx.ModelProto.FromString(MODEL.SerializeToString())
    weights = next(tensor for tensor in wrong.graph.initializer if tensor.name == "w2")
    weights.raw_data = np.ones((8, 8, 3, 3), np.float32).tobytes()
    onnx.save(wrong, tmp_path / "<i>.onnx")
    (tmp_path / "cut.onnx").write_bytes(wrong.SerializeToString()[:100])
    command = "matrix model.onnx --inputs x.npz --target sim:fp16 --target-model model.onnx"
    assert cli(command).returncode == 0
    done = cli(f"{command} --target-model <i>.onnx --html page.html")
    assert done.returncode == 1
    megabytes = (tmp_path / "<i>.onnx").stat().st_size / 1e6
    assert re.search(
        rf"<i>.onnx on .* divergent +C2 \(conversion\).* {megabytes:.3f} MB", done.stdout
    )
    page = (tmp_path / "page.html").read_text()
    assert "<i>" not in page
    assert page.count('class="finding"') == 1
    done = cli(f"{command} --target-model cut.onnx")
    assert (done.returncode, done.stdout.count(" match ")) == (2, 1)
