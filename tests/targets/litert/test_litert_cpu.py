"""LiteRT's built-in kernels and XNNPACK."""

import numpy as np
import pytest

import layerdiff
from networks import cnn as onnx_cnn
from paths import DATA
from tflite_faults import running
from tflite_models import Net, quantised, run_reference_kernels, with_int8_weights
from tflite_networks import PICTURE, check, cnn, faults, variants, with_fault
from tflite_operators import alone

INPUTS = {"args_0": PICTURE}
FORMS = {
    "fp32": cnn,
    "dynamic": lambda: with_int8_weights(cnn()),
    "int8": lambda: quantised(cnn(), [[PICTURE]]),
    "int16": lambda: quantised(cnn(), [[PICTURE]], np.int16),
}
on_both = pytest.mark.parametrize("variant", ["", "xnnpack"])


@pytest.mark.parametrize(
    ("target", "profile"), [("litert", "litert"), ("litert:XNNPACK", "litert_xnnpack")]
)
def test_a_network_from_litert_torch(target, profile):
    folder = DATA / "field_litert/healthy-cpu"
    result = layerdiff.check(folder / "model.tflite", target, folder / "inputs.npz")
    assert result.verdict == "match"
    assert result.to_dict()["profile"]["name"] == profile


@on_both
@pytest.mark.parametrize("form", FORMS)
def test_healthy(form, variant):
    content = FORMS[form]()
    result = check(content, running(content, variant), INPUTS)
    assert result.verdict == "match", str(result)
    assert form != "dynamic" or variants(result) == {"dynamic_codes"}


@on_both
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("fault", "layer"),
    [("gain of 0.9", "stem"), ("window transposed", "depthwise"), ("average for maximum", "pool")],
)
def test_a_faulty_kernel(form, variant, fault, layer):
    content = FORMS[form]()
    result = check(content, running(with_fault(content, fault, layer), variant), INPUTS)
    assert faults(result) == [(layer, "defect")]
    assert "/#" not in str(result)


@on_both
@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("PRELU", "int8"),
        ("SOFTMAX", "int8"),
        ("LOGISTIC", "int16"),
        ("RSQRT", "int16"),
        ("MUL", "int8"),
    ],
)
def test_fixed_point_kernels_are_not_accused(kind, codes, variant):
    for seed in range(3, 7):
        content, inputs = alone(kind, seed)
        arrays = list(inputs.values())
        shapes = [y.shape for y in run_reference_kernels(content, arrays)]
        content = quantised(alone(kind, seed, shapes)[0], [arrays], np.dtype(codes))
        assert not faults(check(content, running(content, variant), inputs))


def test_what_xnnpack_leaves_is_named():
    net = Net()
    y = net.add("LOGISTIC", "a", [net.input("x", [4, 8])], [4, 8])
    content = net.finish(net.add("ABS", "y", [net.add("LOG_SOFTMAX", "b", [y], [4, 8])], [4, 8]))
    result = check(content, "litert:xnnpack")
    assert result.verdict == "match"
    assert (
        "XNNPACK left 1 LOG_SOFTMAX to the built-in kernels, which were checked in its place: b"
        in str(result)
    )


def test_xnnpack_in_fp16():
    result = check(cnn(), "litert:xnnpack", INPUTS, options={"precision": "fp16"})
    assert not faults(result) and result.to_dict()["precision"]["format"] == "fp16"
    assert 35 < result.to_dict()["outputs"][0]["total"]["sqnr_db"] < 80


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("litert:npu", {}, "LiteRT has no 'npu'"),
        ("litert", {"precision": "fp16"}, "the precision of litert is fp32, not 'fp16'"),
        ("litert:xnnpack", {"threads": 2}, "has no option 'threads'"),
        ("onnxruntime", {}, "the target litert runs it"),
    ],
)
def test_mistakes(target, options, message):
    with pytest.raises(layerdiff.InputError, match=message):
        check(cnn(), target, INPUTS, options=options)


def test_an_onnx_model_needs_a_tflite_beside_it():
    with pytest.raises(layerdiff.InputError, match=r"\.tflite|--target-model"):
        layerdiff.check(onnx_cnn()[0], "litert")


def test_no_driver_is_no_run_on_the_cpu(cli, tmp_path, monkeypatch):
    (tmp_path / "m.tflite").write_bytes(cnn())
    for variable in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        monkeypatch.setenv(variable, str(tmp_path / "absent.json"))
    done = cli("check m.tflite --target litert:gpu")
    assert done.returncode == 2 and "install the Vulkan loader" in " ".join(done.stderr.split())
