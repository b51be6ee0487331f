"""Odd names, hidden files, stray folders, and files of other formats."""

import gzip
import os
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

import layerdiff
from networks import blamed, build, noise, weights

TANH = build("g (float[1,16] x) => (float[1,16] y) { y = Tanh(x) }")
SUB = build("g (float[4] a, float[4] b) => (float[4] y) { y = Sub(a, b) }")


def save(file, array):
    file.parent.mkdir(parents=True, exist_ok=True)
    np.save(file, array)


class Watching(layerdiff.Backend):
    def __init__(self):
        self.pairs = set()

    def run(self, model, inputs, taps, sink):
        self.pairs.add((inputs["a"][0], inputs["b"][0]))
        sink("y", inputs["a"] - inputs["b"])


def sample_folders(root, without=()):
    for index in range(4):
        for name in "ab":
            if f"{index}/{name}" not in without:
                save(root / f"{index}/{name}.npy", np.full(4, index, np.float32))


@pytest.mark.parametrize("without", [("0/b", "3/a"), ("0/a", "3/b"), ("1/a", "2/b")])
@pytest.mark.parametrize("given", [["."], ["*"], list("0123"), ["a=*/a.npy", "b=*/b.npy"]])
def test_a_sample_is_not_put_together_from_two_folders(given, without, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample_folders(tmp_path, without)
    target = Watching()
    with pytest.raises(layerdiff.InputError, match="are in different folders"):
        layerdiff.check(SUB, target, given)
    if len(given) == 1:
        assert all(a == b for a, b in target.pairs)


def test_each_input_may_have_a_folder_of_its_own(tmp_path):
    for index in range(3):
        for name in "ab":
            save(tmp_path / f"{name}/{index}.npy", np.full(4, index, np.float32))
    target = Watching()
    layerdiff.check(SUB, target, [f"{name}={tmp_path / name}" for name in "ab"])
    assert target.pairs == {(0, 0), (1, 1), (2, 2)}


def test_hidden_inputs_change_nothing(tmp_path):
    sample_folders(tmp_path)
    for hidden in (".ipynb_checkpoints/a.npy", "1/.old/b.npy", "__MACOSX/0/._a.npy", "2/._b.npy"):
        save(tmp_path / hidden, np.full(4, 9, np.float32))
    (tmp_path / "3/backup.npy").mkdir()
    target = Watching()
    assert layerdiff.check(SUB, target, tmp_path).to_dict()["coverage"]["samples"] == 4
    assert target.pairs == {(index, index) for index in range(4)}


@pytest.mark.parametrize(
    "stray", [".ipynb_checkpoints/y.npy", "0/.old/y.npy", "1/.y.npy", "plots/", "7/", "old/y.npy"]
)
def test_a_stray_does_not_stop_numbered_folders_from_being_samples(stray, tmp_path):
    given = [{"x": noise(1, 16, seed=index)} for index in range(2)]
    for index, sample in enumerate(given):
        save(tmp_path / f"{index}/y.npy", np.tanh(sample["x"]))
    if stray.endswith("/"):
        (tmp_path / stray).mkdir()
    else:
        save(tmp_path / stray, noise(1, 16, seed=9))
    result = layerdiff.check(TANH, tmp_path, given)
    assert (result.verdict, result.to_dict()["coverage"]["samples"]) == ("match", 2)
    assert ("left out" in str(result)) == (stray == "old/y.npy")


def test_a_tensor_may_be_named_like_a_hidden_file(tmp_path):
    model = onnx.ModelProto.FromString(TANH.SerializeToString())
    model.graph.node[0].output[0] = model.graph.output[0].name = ".y"
    save(tmp_path / ".y.npy", noise(1, 16))
    assert blamed(layerdiff.check(model, tmp_path, {"x": noise(1, 16)})) == [("Y", "defect")]


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), "-a 'b\" $(c);=[*]\n模型"], ids=ascii)
@pytest.mark.parametrize("stem", ["model", None])
def test_an_odd_path_works(name, stem, tmp_path):
    """The weights are large enough to be read from the file when they are needed."""
    model = build(
        "g (float[1,200] x) => (float[1,200] y) { y = MatMul(x, w) }", w=weights(200, 200)
    )
    (tmp_path / name).mkdir()
    base = tmp_path / name / (stem or name)
    base.with_suffix(".onnx").write_bytes(model.SerializeToString())
    result = layerdiff.check(base.with_suffix(".onnx"), "onnxruntime", out=base)
    assert result.verdict == layerdiff.load(base).verdict == "match"
    assert layerdiff.check(base.with_suffix(".onnx"), base / "target.h5").verdict == "match"


@pytest.mark.parametrize("name", ["a\0b", "L" * 70_000], ids=["NUL", "long"])
def test_a_name_that_no_reproducer_can_hold_is_refused(name, tmp_path):
    model = onnx.ModelProto.FromString(TANH.SerializeToString())
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    layerdiff.check(model, {name: noise(1, 16)}, {"x": noise(1, 16)}, out=tmp_path / "run")
    with pytest.raises(layerdiff.InputError, match=f"the tensor name '{name[0]}"):
        layerdiff.repro(tmp_path / "run", output=tmp_path / "repro")
    assert not list(tmp_path.glob("repro/*"))


def as_ort(file):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(file), 4
    onnxruntime.InferenceSession(TANH.SerializeToString(), options)


def holding(content):
    return lambda file: file.write_bytes(content)


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize(
    ("name", "write", "said"),
    [
        ("m.ort", as_ort, r"\.ort format"),
        ("m.textproto", lambda file: onnx.save(TANH, file), "protobuf's text format"),
        ("m.json", lambda file: onnx.save(TANH, file), "ONNX model as JSON"),
        ("m.onnxtxt", lambda file: onnx.save(TANH, file), "ONNX's text syntax"),
        ("m.onnx", holding(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        ("m.onnx", holding(b"\n<!DOCTYPE html>\n<html>"), "web page"),
        ("m.xml", holding(b'<?xml version="1.0"?>\n<net name="g">'), "OpenVINO IR"),
        ("m.onnx.gz", holding(gzip.compress(TANH.SerializeToString())), "gzip"),
        ("m.pkl", holding(pickle.dumps({})), "pickle"),
        ("m.npy", lambda file: np.save(file, noise(4)), "NumPy array"),
        ("m.safetensors", holding(safetensors.numpy.save({"w": noise(4)})), "safetensors file"),
        ("m.onnx", holding(b"Entry not found"), "text file"),
        ("m.onnx", holding(TANH.SerializeToString()[:30]), "cut short"),
    ],
)
def test_a_file_of_another_format_is_called_what_it_is(name, write, said, tmp_path):
    write(tmp_path / name)
    with pytest.raises(layerdiff.InputError, match=said) as refusal:
        layerdiff.check(tmp_path / name, "sim:fp16")
    assert ("cut short" in str(refusal.value)) == (said == "cut short")


def test_a_nan_in_a_json_file_is_called_a_nan(tmp_path):
    (tmp_path / "e.json").write_text('{"activation_encodings": {"y": [{"min": NaN}]}}')
    with pytest.raises(layerdiff.InputError, match="'min' is NaN"):
        layerdiff.check(TANH, "sim:int8", options={"encodings": tmp_path / "e.json"})
