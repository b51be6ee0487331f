import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import layerdiff
from networks import build, noise, weights


def saved(folder, **how):
    model = build(
        "g (float[2,256] x) => (float[2,256] y) { h = MatMul(x, w) \n y = Add(h, b) }",
        w=weights(256, 256),
        b=noise(256),
    )
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", **how)
    return folder / "model.onnx"


def external(folder):
    return saved(folder, save_as_external_data=True, location="model.data", size_threshold=0)


@pytest.mark.parametrize("padding", range(4))
@pytest.mark.slow
def test_weights_are_read_wherever_they_lie_in_the_file(tmp_path, padding):
    path = saved(tmp_path)
    model = onnx.load(path)
    model.producer_name = "p" * padding
    onnx.save(model, path)
    x = noise(2, 256)
    assert layerdiff.check(path, {"y": x @ weights(256, 256) + noise(256)}, x).verdict == "match"
    assert layerdiff.check(path, "onnxruntime", x).verdict == "match"


@pytest.mark.slow
def test_the_links_of_the_hugging_face_cache_are_followed(tmp_path):
    external(tmp_path / "blobs")
    (tmp_path / "snapshots/main").mkdir(parents=True)
    for name, blob in (("model.onnx", "1f3a"), ("model.data", "9c0d")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshots/main" / name).symlink_to(f"../../blobs/{blob}")
    assert layerdiff.check(tmp_path / "snapshots/main/model.onnx").verdict == "match"


@pytest.mark.parametrize("location", ["../secret", "ABSOLUTE", "link"])
def test_external_data_may_not_leave_the_folder(tmp_path, location):
    path = external(tmp_path / "model")
    (tmp_path / "model/model.data").rename(tmp_path / "secret")
    (tmp_path / "model/link").symlink_to("../secret")
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.replace("ABSOLUTE", str(tmp_path / "secret"))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(layerdiff.InputError, match="outside the model's folder"):
        layerdiff.check(path)


@pytest.mark.parametrize(
    ("harm", "message"),
    [(os.remove, "model.data is missing"), (lambda f: os.truncate(f, 999), "cut short")],
)
def test_missing_or_short_data_is_named(tmp_path, harm, message):
    path = external(tmp_path)
    harm(tmp_path / "model.data")
    with pytest.raises(layerdiff.InputError, match=message):
        layerdiff.check(path)


@pytest.mark.slow
def test_a_model_over_2_gb_is_mapped_and_not_copied(tmp_path):
    rows = 1_200_000
    model = build("g (int64[3] ids) => (float[3,512] y) { e = Gather(table, ids) \n y = Tanh(e) }")
    table = model.graph.initializer.add(
        name="table", data_type=1, dims=[rows, 512], data_location=1
    )
    table.external_data.add(key="location", value="table.data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "table.data").open("wb") as stream:  # Sparse, but for its last row.
        stream.seek((rows - 1) * 2048)
        stream.write(noise(512).tobytes())
    np.savez(tmp_path / "x.npz", ids=[0, 7, rows - 1])
    code = (
        "import layerdiff; r = layerdiff.check('model.onnx', 'onnxruntime', 'x.npz');"
        "print(r.verdict, r.outputs[0].total.cosine, open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    verdict, cosine, peak = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, text=True
    ).split()
    assert (verdict, round(float(cosine), 6)) == ("match", 1)
    assert int(peak) < 400_000
