"""Traces, results and reports as files. tests/data/v1 must open in every later release."""

import csv
import json
import shutil
from html.parser import HTMLParser

import h5py
import ml_dtypes
import numpy as np
import pytest

import layerdiff
from networks import build
from paths import DATA

V1 = DATA / "v1"
ONE_RELU = build("g (float[4] x) => (float[4] y) { y = Relu(x) }")
X = np.array([-1, 0.1, 2, 3], np.float32)


def test_any_tensor_is_readable_with_plain_h5py(tmp_path):
    tensors = {
        "/a/b.0": np.arange(6, dtype=np.float16).reshape(2, 3),
        ".": np.array(7),
        "層 100%": np.zeros((0, 3), np.float32),
        "%2F": np.array([True, False]),
        "brain": np.array([1.5, -3e38], ml_dtypes.bfloat16),
    }
    layerdiff.capture(ONE_RELU, tensors, {"x": X}, output=tmp_path / "t.h5")
    with h5py.File(tmp_path / "t.h5") as trace:
        assert (trace.attrs["format"], trace.attrs["version"]) == ("layerdiff-trace", 1)
        stored = {
            dataset.attrs["name"]: dataset[()] for dataset in trace["samples/0/taps"].values()
        }
    assert list(stored) == list(tensors)
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(
            stored[name], tensor.astype(np.float32) if name == "brain" else tensor, strict=True
        )
    again = layerdiff.compare(tensors, tmp_path / "t.h5")
    assert [layer.total.different for layer in again.layers] == [0] * len(tensors)


def test_a_failed_capture_leaves_the_old_trace(tmp_path):
    (tmp_path / "t.h5").write_text("old")
    with pytest.raises(layerdiff.InputError):
        layerdiff.capture(ONE_RELU, "sim:fp16", [{"x": X}, {"x": X[:3]}], output=tmp_path / "t.h5")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("t.h5", "old")]


def test_version_1_opens():
    assert (
        layerdiff.compare({"y": np.maximum(X, 0).astype(np.float16)}, V1 / "target.h5")
        .layers[0]
        .total.different
        == 0
    )
    assert layerdiff.check(ONE_RELU, V1 / "target.h5").verdict == "match"
    saved = layerdiff.load(V1)
    assert (saved.verdict, saved.layers[0].name, saved.first_divergent.kind) == (
        "divergent",
        "Y",
        "threshold",
    )


def test_damaged_and_newer_traces_are_refused(tmp_path):
    content = (V1 / "target.h5").read_bytes()
    (tmp_path / "cut.h5").write_bytes(content[: len(content) // 2])
    (tmp_path / "flipped.h5").write_bytes(content.replace(X.tobytes(), (X + 1).tobytes()))
    with h5py.File(shutil.copy(V1 / "target.h5", tmp_path / "newer.h5"), "r+") as trace:
        trace.attrs["version"] = 2
    h5py.File(tmp_path / "other.h5", "w").close()
    for name, message in (
        ("cut", "not a whole"),
        ("flipped", "tensor 'x': it does not match its checksum"),
        ("newer", "upgrade"),
        ("other", "not a layerdiff"),
    ):
        with pytest.raises(layerdiff.InputError, match=message):
            layerdiff.check(ONE_RELU, tmp_path / f"{name}.h5")


def test_a_result_with_an_unknown_verdict_is_refused(tmp_path):
    data = layerdiff.check(ONE_RELU, {"y": -X}, {"x": X}).to_dict()
    (tmp_path / "result.json").write_text(json.dumps(data | {"verdict": ""}))
    with pytest.raises(layerdiff.InputError, match="has no verdict"):
        layerdiff.load(tmp_path)


def test_names_stay_text(tmp_path):
    name = '=1+1 <script src="//x"></script> [red]\x1b[2J'
    model = build("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    model.graph.node[0].name = name
    result = layerdiff.check(model, {"y": -X}, {"x": X}, out=tmp_path)
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert name in texts
    assert not tags & {"link", "img", "src"}
    with (tmp_path / "layers.csv").open(newline="") as table:
        assert next(csv.DictReader(table))["name"] == "'" + name
    assert "\x1b" not in str(result)
