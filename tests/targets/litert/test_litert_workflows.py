"""What follows a check, and what repeats one, with a .tflite file."""

import numpy as np
import pytest

import layerdiff
from layerdiff.contracts.model_format import OutsideEvaluator
from layerdiff.models.tflite.model import TfliteModel
from reproducing import fails_again
from tflite_models import Net, quantised, unpacked, values_of, with_int8_weights
from tflite_networks import PICTURE, WEIGHTS, cnn, floats, in_memory, source_of_cnn, with_fault

SAMPLES = [{"args_0": floats(*PICTURE.shape, seed=seed)} for seed in range(3)]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "float.tflite").write_bytes(cnn())
    (tmp_path / "dynamic.tflite").write_bytes(with_int8_weights(cnn()))
    (tmp_path / "faulty.tflite").write_bytes(with_fault(cnn(), "window flipped", "depthwise"))
    return tmp_path


def test_matrix(files):
    variants = ["float.tflite", "dynamic.tflite", "faulty.tflite"]
    table = layerdiff.matrix("float.tflite", "litert:xnnpack", SAMPLES, target_model=variants)
    assert [x.verdict for x in table.variants] == ["match", "match", "divergent"]


def test_workers_and_a_task(files):
    keywords = {"target_model": "dynamic.tflite", "task": "classification"}
    alone, shared = (
        layerdiff.check("float.tflite", "litert", SAMPLES, workers=workers, **keywords).to_dict()
        for workers in (None, 2)
    )
    assert alone["task"] and alone["verdict"] == "match"
    assert all(shared[key] == alone[key] for key in ("verdict", "task", "layers", "outputs"))


def test_a_reproducer_of_a_conversion(files):
    model, inputs = source_of_cnn()
    layerdiff.check(model, "litert", inputs, target_model="faulty.tflite", out="run")
    fails_again("run", files / "repro")
    assert (
        len(unpacked((files / "repro/target_model.tflite").read_bytes()).subgraphs[0].operators)
        == 1
    )
    for folder in ("run", "repro"):
        assert layerdiff.replay(folder).first_divergent.kind == "conversion"


def test_a_reproducer_of_a_quantised_kernel(files):
    """LiteRT's int8 SQRT truncates where it should round. A later one may not."""
    net, x = Net(), np.abs(floats(40, 50))
    y = net.add("MUL", "scaled", [net.input("x", x.shape), np.abs(floats(50))], x.shape)
    (files / "m.tflite").write_bytes(
        quantised(net.finish(net.add("SQRT", "y", [y], x.shape)), [[x]])
    )
    result = layerdiff.check("m.tflite", "litert", {"x": x}, out="run")
    if result.verdict == "match":
        pytest.skip("LiteRT has mended its SQRT")
    assert result.first_divergent.op == "SQRT"
    manifest = fails_again("run", files / "repro")
    assert manifest["values"]["after"] < manifest["values"]["before"]
    assert not layerdiff.repro("run", output="random", random=True)["private"]


def test_a_cut_with_other_weights_holds_none_of_the_old(files):
    whole = TfliteModel(in_memory(cnn()), "model", OutsideEvaluator())
    cut, inputs = whole.cut({"pool": floats(1, 5, 6, 8)}, ["wide"], {}, {})
    zeros = {name: np.zeros_like(x) for name, x in cut.own_weights().items()}
    blank, _ = cut.cut({"pool": inputs["pool"][:, :2]}, cut.outputs, zeros, {})
    model = unpacked(blank.file.content)
    assert WEIGHTS["b3"].tobytes() in cut.file.content
    assert not any(weights.tobytes() in blank.file.content for weights in WEIGHTS.values())
    assert [list(t.shape) for t in model.subgraphs[0].tensors if values_of(model, t) is None] == [
        [1, 2, 6, 8],
        [1, 2, 6, 16],
    ]


def test_tune_is_for_onnx(files):
    with pytest.raises(layerdiff.InputError, match="tune changes ONNX models"):
        layerdiff.tune("float.tflite", "litert", SAMPLES, output="tuned.onnx")


def test_a_pytorch_module_is_named_at_its_line(files):
    torch = pytest.importorskip("torch")
    w, functions = {k: torch.from_numpy(x) for k, x in WEIGHTS.items()}, torch.nn.functional

    class Cnn(torch.nn.Module):
        def forward(self, x):
            stem = functions.conv2d(x, w["w1"], w["b1"], padding=1).relu()
            y = functions.conv2d(stem, w["w2"], w["b2"], padding=1, groups=8).relu()
            y = functions.conv2d(functions.max_pool2d(stem + y, 2), w["w3"], w["b3"]).relu()
            return functions.linear(y.mean((2, 3)), w["w4"], w["b4"])

    x = torch.from_numpy(source_of_cnn()[1]["x"])
    result = layerdiff.check(Cnn().eval(), "litert", (x,), target_model="faulty.tflite")
    (finding,) = result.to_dict()["findings"]
    assert finding["kind"] == "conversion"
    assert finding["source"]["line"] == Cnn.forward.__code__.co_firstlineno + 2
