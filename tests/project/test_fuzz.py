"""Seeded mutations of each kind of file that we read."""

import json
import random
import shutil
from contextlib import suppress

import numpy as np
import onnx
import pytest

import layerdiff
from fuzzing import ROUNDS, mutated_bytes
from networks import build, noise, tapped, weights

ODD = [None, True, -1, 0, 1e308, 2**70, "", "x", [], [[]], {}, {"x": 1}, [1, "x"]]
X = noise(1, 2, 4, 4)
MODEL = build(
    """g (float[1,2,4,4] x) => (float[2,4] y) { c = Conv<pads = [1,1,1,1]>(x, w)
    p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(c) r = Reshape(p, s) y = Softmax(r) }""",
    w=weights(2, 2, 3, 3),
    s=[2, 4],
)


def mutated_json(value, draw):
    if not isinstance(value, dict | list) or not value or draw.random() < 0.15:
        return draw.choice(ODD)
    copy = value.copy()
    key = draw.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if draw.random() < 0.15:
        del copy[key]
    else:
        copy[key] = mutated_json(copy[key], draw)
    return copy


def show(path):
    result = layerdiff.load(path)
    for kind in ("html", "csv", "svg", "markdown", "junit"):
        getattr(result, f"save_{kind}")("shown")
    return result.redacted()


READERS = {
    "model.onnx": lambda f: layerdiff.check(f, "sim:fp16", {"x": X}),
    "x.npy": lambda f: layerdiff.check(MODEL, "reference", f),
    "x.pb": lambda f: layerdiff.check(MODEL, "reference", f),
    "x.safetensors": lambda f: layerdiff.check(MODEL, "reference", f),
    "list.txt": lambda f: layerdiff.check(MODEL, "reference", f),
    "dump.npz": lambda f: layerdiff.check(MODEL, f, {"x": X}),
    "map.json": lambda f: layerdiff.check(MODEL, "dump.npz", {"x": X}, map=f),
    "encodings.json": lambda f: layerdiff.check(
        MODEL, "sim:int8", {"x": X}, options={"encodings": f}
    ),
    "run/result.json": show,
    "r/repro.json": lambda _: layerdiff.replay("r"),
}


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    tensors = tapped(MODEL, {"x": X})
    onnx.save(MODEL, folder / "model.onnx")
    np.save(folder / "x.npy", X)
    np.savez_compressed(folder / "dump.npz", **tensors)
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "x"), folder / "x.pb")
    header = json.dumps(
        {"x": {"dtype": "F32", "shape": X.shape, "data_offsets": [0, X.nbytes]}}
    ).encode()
    (folder / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + X.tobytes())
    X.tofile(folder / "x.raw")
    (folder / "list.txt").write_text("# y\nx:=x.raw\n")
    (folder / "map.json").write_text('{"c": "c", "p": "p"}')
    entry = {"bitwidth": 8, "dtype": "int", "scale": 0.05, "offset": -128}
    encodings = {"activation_encodings": {"c": [entry]}, "param_encodings": {"w": [entry, entry]}}
    (folder / "encodings.json").write_text(json.dumps(encodings))
    layerdiff.check(MODEL, {**tensors, "y": -tensors["y"]}, {"x": X}, out=folder / "run")
    layerdiff.repro(folder / "run", output=folder / "r")
    return folder


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_a_result_or_an_input_error(name, seeds, tmp_path, monkeypatch):
    shutil.copytree(seeds, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    content, draw = (seeds / name).read_bytes(), random.Random(name)
    assert READERS[name](name).verdict in ("match", "divergent")
    for _ in range(ROUNDS):
        structured = name.endswith(".json") and draw.random() < 0.8
        damaged = (
            json.dumps(mutated_json(json.loads(content), draw)).encode()
            if structured
            else mutated_bytes(content, draw)
        )
        (tmp_path / name).unlink()
        (tmp_path / name).write_bytes(damaged)
        with suppress(layerdiff.InputError):
            assert READERS[name](name).verdict in ("match", "divergent", "inconclusive")
