"""LiteRT's real GPU accelerator, on whatever Vulkan driver is there.

A later LiteRT may mend a fault. So each test asks LiteRT's reference kernels what is right, and
then expects the verdict that goes with what the GPU gives.
"""

import json
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import layerdiff
from layerdiff.models.tflite.editing import Extract
from layerdiff.targets.litert.gpu_driver import find_gpu
from layerdiff.targets.litert.runners import GPU, load
from paths import DATA
from reproducing import fails_again
from tflite_faults import running
from tflite_models import Net, quantised, run_reference_kernels, with_int8_weights
from tflite_networks import PICTURE, check, cnn, faults, floats, variants, with_fault

ADD = schema.AddOptionsT()


@pytest.fixture(autouse=True)
def driver():
    try:
        find_gpu()
    except layerdiff.InputError:
        pytest.skip("LiteRT finds no Vulkan driver")


def on_gpu(content, inputs, precision="fp16"):
    return check(content, running(content, GPU, precision), inputs)


def gpu_is_right(content, inputs):
    found = load(content, None, GPU, "fp16")(inputs).values()
    expected = run_reference_kernels(content, list(inputs.values()))
    pairs = zip(found, expected, strict=True)
    return all(np.linalg.norm(a - b) < 0.01 * np.linalg.norm(b) for a, b in pairs)


@pytest.mark.parametrize("name", ["gpu-pad-rank-3", "gpu-sum-overflow"])
def test_field_case(name, tmp_path):
    folder = DATA / "field_litert" / name
    right = json.loads((folder / "case.json").read_text())["right"]
    model, inputs = folder / "model.tflite", dict(np.load(folder / "inputs.npz"))
    result = layerdiff.check(model, "litert:gpu", inputs, out=tmp_path / "run")
    if gpu_is_right(model.read_bytes(), inputs):
        assert result.verdict == "match"
        return
    first = result.first_divergent
    found = {"verdict": result.verdict, "kind": first.kind, "cause": first.cause.id}
    assert right.items() <= found.items()
    fails_again(tmp_path / "run", tmp_path / "repro")
    assert (tmp_path / "repro/model.tflite").stat().st_size < 2000
    assert layerdiff.replay(tmp_path / "repro").verdict == "divergent"


def test_the_device_is_named():
    device, is_software = find_gpu()
    result = check(cnn(), "litert:gpu", {"args_0": PICTURE}, options={"precision": "fp32"})
    assert result.verdict == "match" and result.to_dict()["precision"]["format"] == "fp32"
    assert device in result.to_dict()["environment"]["devices"]
    assert (f"the software driver {device}" in str(result)) == is_software
    listing = subprocess.check_output([sys.executable, "-m", "layerdiff", "backends"], text=True)
    assert "litert:gpu" in listing


@pytest.mark.parametrize(
    "make", [cnn, lambda: with_int8_weights(cnn()), lambda: quantised(cnn(), [[PICTURE]])]
)
def test_healthy_and_faulty(make):
    content, inputs = make(), {"args_0": PICTURE}
    result = on_gpu(content, inputs)
    assert result.verdict == "match", str(result)
    faulty = running(with_fault(content, "gain of 0.9", "wide"), GPU, "fp16")
    assert faults(check(content, faulty, inputs)) == [("wide", "defect")]


def sum_of_add(ships_add):
    """LiteRT's issue 8599: an ADD that is an output, and is read too, gives one of its operands."""
    net, shape = Net(), [1, 8, 8, 4]
    added = net.add("ADD", "add", [net.input("a", shape), net.input("b", shape)], shape, ADD)
    total = net.add("SUM", "sum", [added, [3]], [1, 8, 8, 1], schema.ReducerOptionsT(True))
    content = net.finish(added, total) if ships_add else net.finish(total)
    return content, {"a": floats(*shape), "b": floats(*shape, seed=1)}


def masked_scores():
    """Issue 8593: a mask that is broadcast over the result of a BATCH_MATMUL."""
    net, options = Net(), schema.BatchMatMulOptionsT()
    factors = [net.input("q", [8, 16, 4]), net.input("k", [8, 4, 16])]
    scores = net.add("BATCH_MATMUL", "scores", factors, [8, 16, 16], options)
    y = net.add("ADD", "add", [scores, floats(1, 1, 16, 16)], [1, 8, 16, 16], ADD)
    return net.finish(y), {"q": floats(8, 16, 4), "k": floats(8, 4, 16)}


def tokens_without_a_batch():
    """Issue 8619: positions that are added to tokens which have no batch axis."""
    net = Net()
    y = net.add("ADD", "add", [net.input("x", [40, 16]), floats(40, 16, seed=1)], [40, 16], ADD)
    return net.finish(net.add("TANH", "y", [y], [40, 16])), {"x": floats(40, 16)}


@pytest.mark.parametrize("make", [lambda: sum_of_add(True), masked_scores, tokens_without_a_batch])
def test_a_reported_fault(make):
    content, inputs = make()
    expected = [] if gpu_is_right(content, inputs) else [("add", "defect")]
    assert faults(on_gpu(content, inputs)) == expected


def test_our_taps_make_no_fault():
    result = on_gpu(*sum_of_add(ships_add=False))
    assert result.verdict == "match" and not variants(result)


def test_a_fault_that_taps_do_make_is_not_the_models(monkeypatch):
    monkeypatch.setattr(Extract, "add_copy", lambda *_: None)
    result = on_gpu(*sum_of_add(ships_add=False))
    assert result.verdict == "match"
    assert ("false_tap" in variants(result)) != gpu_is_right(*sum_of_add(ships_add=True))


def test_what_waits_for_weights_from_the_cpu_is_told_apart():
    net, shape = Net(), [1, 4, 4, 8]
    y = net.add("TANH", "first", [net.input("x", shape)], shape)
    halves = net.add("DEQUANTIZE", "w", [floats(8, 1, 1, 8).astype(np.float16)], [8, 1, 1, 8])
    y = net.add("CONV_2D", "conv", [y, halves, floats(8)], shape, schema.Conv2DOptionsT(0, 1, 1))
    y = net.add("LOG_SOFTMAX", "refused", [net.add("TANH", "b", [y], shape)], shape)
    left = on_gpu(net.finish(y), {"x": floats(*shape)}).to_dict()["coverage"]["fallen_back"]
    assert set(left) == {"first", "refused"}


def test_what_is_left_to_the_cpu_is_named():
    net, shape = Net(), [1, 4, 4, 8]
    y = net.input("x", shape)
    for name, kind, options in (
        ("first", "TANH", None),
        ("refused", "SOFTMAX", schema.SoftmaxOptionsT(2)),
        ("a", "SOFTMAX", schema.SoftmaxOptionsT(1)),
        ("b", "TANH", None),
    ):
        y = net.add(kind, name, [y], shape, options)
    result = on_gpu(net.finish(y), {"x": floats(*shape)})
    left = result.to_dict()["coverage"]["fallen_back"]
    assert result.verdict == "inconclusive" and set(left) == {"first", "refused"}
    assert "beta" in left["refused"] and left["first"].endswith("the GPU refuses: SOFTMAX")
