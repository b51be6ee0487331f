"""Inputs in each form that users have them."""

import h5py
import numpy as np
import onnx
import pytest

import layerdiff
from networks import build, cnn, noise, transformer


@pytest.fixture
def seen(tmp_path_factory):
    """The samples that a run gets from some inputs."""

    def capture(model, inputs, **keywords):
        path = tmp_path_factory.mktemp("trace") / "t.h5"
        layerdiff.capture(model, "reference", inputs, output=path, **keywords)
        with h5py.File(path) as trace:
            return [{k: x[()] for k, x in s["inputs"].items()} for s in trace["samples"].values()]

    return capture


def save_npy(change):
    def save(path, x):
        with path.open("wb") as stream:
            np.save(stream, change(x))

    return save


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npz", lambda path, x: np.savez(path, x)),
        ("é b.NPY", save_npy(lambda x: x.astype(">f8"))),
        ("fortran.npy", save_npy(np.asfortranarray)),
        ("unbatched.npy", save_npy(lambda x: x[0])),
        ("a.pb", lambda path, x: onnx.save_tensor(onnx.numpy_helper.from_array(x), path)),
        ("a.raw", lambda path, x: x.tofile(path)),
    ],
)
def test_each_format_gives_the_same_array(name, save, seen, tmp_path):
    model, inputs = cnn()
    save(tmp_path / name, inputs["x"])
    (sample,) = seen(model, tmp_path / name)
    np.testing.assert_array_equal(sample["x"], inputs["x"], strict=True)


def test_files_of_several_inputs_and_samples(seen, tmp_path):
    model = build("g (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
    for i in (1, 2, 10):
        (tmp_path / f"s{i}").mkdir()
        np.save(tmp_path / f"s{i}/a.npy", np.full(i, i))
        np.full(i, -i, np.float32).tofile(tmp_path / f"s{i}/b.raw")
    assert [(s["a"][0], s["b"][0]) for s in seen(model, tmp_path)] == [(1, -1), (2, -2), (10, -10)]
    swapped = seen(model, [f"b={tmp_path}/*/a.npy", f"a={tmp_path}/*/b.raw"])
    assert [s["a"][0] for s in swapped] == [-1, -2, -10]


def test_made_up_inputs_suit_the_graph_and_are_declared(seen):
    model, _ = transformer()
    (sample,) = seen(model, None, dim={"tokens": 400})
    assert (sample["ids"].shape, sample["ids"].min(), sample["ids"].max()) == ((1, 400), 0, 49)
    assert sample["attention_mask"].all()
    assert "seeded random ones were made (seed 0), with batch=1, tokens=16" in str(
        layerdiff.check(model, "sim:fp16")
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": np.full((2, 12), 50)}, "index 50 is out of range"),
        ({"ids": np.full((2, 12), 0.5)}, "do not fit"),
        ({"ids": np.zeros((2, 3, 4), int)}, r"has shape \[2, 3, 4\]"),
        ({"ids": "hello"}, "not real numbers"),
    ],
)
@pytest.mark.slow
def test_wrong_inputs_are_not_blamed_on_the_target(change, message):
    model, inputs = transformer()
    with pytest.raises(layerdiff.InputError, match=message):
        layerdiff.check(model, "onnxruntime", inputs | change)


def test_wrong_files(tmp_path):
    model, _ = cnn()
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "nhwc.npy", noise(1, 8, 8, 3))
    noise(100).tofile(tmp_path / "short.raw")
    for name, message in (
        ("objects.npy", "never loaded"),
        ("nhwc.npy", "channel-last"),
        ("short.raw", "400 bytes.*needs 768"),
    ):
        with pytest.raises(layerdiff.InputError, match=message):
            layerdiff.check(model, "sim:fp16", tmp_path / name)
