"""Many samples: merged statistics, flat memory, the tensors that are kept, and resuming."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import onnx
import pytest

import layerdiff
from layerdiff.common.progress import Meter
from many_samples import MODEL, samples, wrong_when_large
from networks import Faulty, blamed, build, noise, weights


def test_one_bad_sample_in_a_thousand_is_found_kept_and_reproduced(tmp_path):
    given = samples(1000, odd=731)

    def in_one_buffer():
        buffer = np.empty((3, 8), np.float32)
        for sample in given:
            buffer[: len(sample["x"])] = sample["x"]
            yield {"x": buffer[: len(sample["x"])]}

    result = layerdiff.check(MODEL, wrong_when_large(), in_one_buffer(), out=tmp_path / "run")
    assert blamed(result) == [("M", "defect")]
    assert result.first_divergent.sample == result.layers[0].worst_sample == 731
    assert result.outputs[0].worst_sample == 731
    assert "on at least one sample; worst on sample 731" in str(result)
    with h5py.File(tmp_path / "run/target.h5") as trace:
        assert len(trace["samples"]) == 1
        np.testing.assert_array_equal(trace["samples/0/inputs/x"], given[731]["x"])
    assert layerdiff.repro(tmp_path / "run", output=tmp_path / "r", target=wrong_when_large())[
        "verified"
    ]


def test_a_target_that_is_unsteady_on_one_later_sample_is_not_passed():
    random = np.random.default_rng(0)

    class Unsteady(Faulty):
        def run(self, model, inputs, taps, sink):
            shakes = len(taps) == 1 and np.abs(inputs["x"]).max() > 30
            self.change = lambda y: y + shakes * random.standard_normal(y.shape)
            super().run(model, inputs, taps, sink)

    result = layerdiff.check(MODEL, Unsteady("Tanh", None), samples(9, odd=6))
    assert not result.findings
    assert "not deterministic" in result.to_dict()["doubts"][0]


def test_statistics_are_those_of_all_samples_end_to_end():
    given, target = samples(30), Faulty("MatMul", lambda y: y + np.arange(6) / 4)
    output = layerdiff.check(MODEL, target, given).outputs[0]
    m = np.concatenate([s["x"] for s in given]).astype(np.float64) @ weights(8, 6)
    right, wrong = np.tanh(m), np.tanh(m + np.arange(6) / 4)
    assert output.total.mse == pytest.approx(np.mean((right - wrong) ** 2), rel=1e-5)
    places = (wrong > wrong[np.arange(60), right.argmax(1), None]).sum(1)
    assert (output.agreement.top1, output.agreement.top5) == (
        np.mean(places < 1),
        np.mean(places < 5),
    )


@pytest.mark.parametrize(("keep_all", "kept"), [(False, 1), (True, 5)])
def test_the_tensors_that_are_kept(keep_all, kept, tmp_path):
    layerdiff.check(MODEL, "sim:fp16", samples(5), out=tmp_path, keep_all=keep_all)
    assert layerdiff.check(MODEL, tmp_path / "target.h5").to_dict()["coverage"]["samples"] == kept
    assert not (tmp_path / ".layerdiff-work").exists()


def test_too_little_disk_is_noticed_after_one_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5000))
    target = wrong_when_large()
    with pytest.raises(layerdiff.InputError, match="leave out --keep-all"):
        layerdiff.check(MODEL, target, samples(200), out=tmp_path, keep_all=True)
    assert target.runs == 3
    assert layerdiff.check(MODEL, target, samples(200), out=tmp_path).verdict == "match"


PEAK = """
import resource, sys, layerdiff, numpy as np
way, count = sys.argv[1], int(sys.argv[2])
made = ({name: np.load(f"{name}/{i}.npy") for name in "ab"} for i in range(count))
files = [f"{name}={name}/{i}.npy" for name in "ab" for i in range(count)]
layerdiff.check("model.onnx", way, made if way == "sim:int8" else files,
                out=f"run{count}", keep_all=way == "onnxruntime")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.parametrize("target", ["sim:fp16", "sim:int8", "onnxruntime"])
@pytest.mark.slow
def test_memory_is_flat(target, tmp_path):
    onnx.save(
        build("g (float[n] a, float[n] b) => (float[n] y) { s = Add(a, b) y = Neg(s) }"),
        tmp_path / "model.onnx",
    )
    for name in "ab":
        (tmp_path / name).mkdir()
        for i in range(40):
            np.save(tmp_path / name / f"{i}.npy", noise(300_000, seed=i))
    few, many = (
        int(subprocess.check_output([sys.executable, "-c", PEAK, target, n], cwd=tmp_path))
        for n in ("4", "40")
    )
    assert many <= 1.2 * few


def test_progress_tells_the_time_left(monkeypatch):
    lines, clock = [], [0]
    monkeypatch.setattr(
        "layerdiff.common.progress.time", SimpleNamespace(monotonic=lambda: clock[0])
    )
    meter = Meter(lambda text, *_: lines.append(text))
    meter.samples(10, 101)
    clock[0] = 4
    meter.advance()
    assert lines == ["sample 12 of 101, about 6 min left"]
