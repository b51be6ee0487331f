"""Qualcomm's own HTP emulator, from the wheel onnxruntime-qnn."""

import importlib.util
import platform
import re
import subprocess
import sys

import numpy as np
import pytest

import layerdiff
import networks
from emulator import for_qnn, scaled
from layerdiff.targets.qnn.chips import CHIPS
from networks import blamed, build, noise, weights
from paths import ROOT

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime_qnn") or platform.machine() != "x86_64",
    reason="the emulator is not installed",
)
BITS = pytest.mark.parametrize("activations", ["QUInt8", "QUInt16"])


@pytest.mark.parametrize("network", [networks.cnn, networks.transformer])
def test_float_models_match_in_fp16(network):
    model, inputs = network()
    result = layerdiff.check(model, "qnn:htp", inputs, options={"soc_model": "SM8750"})
    assert result.verdict == "match"
    assert result.to_dict()["precision"]["format"] == "fp16"
    assert "simulated" in str(result)
    assert "ERF" not in [layer.name for layer in result.layers], "a tap broke the fused Gelu"


@BITS
def test_quantised_models_match(activations):
    model, inputs = networks.cnn()
    quantised = for_qnn(model, inputs, activations)
    assert layerdiff.check(model, "qnn:htp", inputs, target_model=quantised).verdict == "match"


@BITS
def test_the_liberties_of_fixed_point_kernels_are_no_defects(activations):
    model = build(
        """g (float[1,24,64] x) => (float[1,24,64] y) {
        n = LayerNormalization(x, g, b)
        p = MatMul(n, w)
        scaled = Mul(p, g)
        shifted = Add(scaled, b)
        y = Sigmoid(shifted) }""",
        g=1 + noise(64) / 8,
        b=noise(64, seed=1) / 4,
        w=weights(64, 64) + 0.1,
    )
    inputs = {"x": noise(1, 24, 64)}
    quantised = for_qnn(model, inputs, activations)
    assert layerdiff.check(model, "qnn:htp", inputs, target_model=quantised).verdict == "match"


def test_a_bad_scale_is_named():
    model, inputs = networks.cnn()
    quantised = for_qnn(model, inputs, "QUInt8")
    result = layerdiff.check(
        model, "qnn:htp", inputs, target_model=scaled(quantised, "c2_scale", 1 / 8)
    )
    assert blamed(result) == [("C2", "precision")]
    assert result.first_divergent.cause.id == "clipping"


def test_a_layer_norm_that_overflows_is_named():
    model = build(
        """g (float[1,8,64] x) => (float[1,8,64] y) <float two = {2}> {
        p = MatMul(x, w)
        mean = ReduceMean<axes = [-1]>(p)
        centred = Sub(p, mean)
        squares = Pow(centred, two)
        variance = ReduceMean<axes = [-1]>(squares)
        root = Sqrt(variance)
        y = Div(centred, root) }""",
        w=weights(64, 64) * 300,
    )
    result = layerdiff.check(model, "qnn:htp", {"x": noise(1, 8, 64)})
    assert blamed(result) == [("SQUARES", "precision")]
    assert result.first_divergent.cause.id == "overflow"


@pytest.mark.parametrize("first", ["Relu", "Identity"])
def test_a_node_on_the_cpu_is_never_a_match(first):
    model = build(f"g (float[2,3,3] x) => (float[2] y) {{ r = {first}(x) \n y = Det(r) }}")
    result = layerdiff.check(model, "qnn:htp", {"x": noise(2, 3, 3)})
    assert result.verdict == "inconclusive"
    assert "Det" in str(result) and "fell back to the CPU" in str(result)


def test_a_trace_remembers_what_fell_back(tmp_path):
    model = build("g (float[2,3,3] x) => (float[2] y) { r = Relu(x) \n y = Det(r) }")
    trace = layerdiff.capture(model, "qnn:htp", output=tmp_path / "run.h5")
    result = layerdiff.check(model, trace)
    assert result.verdict == "inconclusive"
    assert list(result.to_dict()["coverage"]["fallen_back"]) == ["Y"]
    assert layerdiff.check(model, trace, ignore="Y").verdict == "match"


def test_a_missing_gpu_is_never_a_match():
    model, inputs = networks.cnn()
    assert layerdiff.check(model, "qnn:gpu", inputs).verdict == "inconclusive"


def test_a_product_is_not_blamed_for_the_overflow_that_it_reads():
    model = build(
        "g (float[1,8,64] x) => (float[1,8,64] y) { n = LayerNormalization(x, g, b) y = MatMul(n, w) }",
        g=np.full(64, 60000, np.float32),
        b=np.zeros(64, np.float32),
        w=weights(64, 64) / 100,
    )
    result = layerdiff.check(model, "qnn:htp", {"x": noise(1, 8, 64)})
    assert blamed(result)[0] == ("N", "precision")
    assert {finding.kind for finding in result.findings} == {"precision"}


def test_the_table_of_chips_says_which_the_emulator_runs_in_fp16():
    numbers = sorted({str(chip.soc_model) for chip in CHIPS.values()})
    command = [sys.executable, ROOT / "benchmarks/emulator_chips.py", *numbers]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    measured = dict(re.findall(r"soc_model (\d+) (\w+)", printed))
    # With 11 bits, fp16 gives about 70 dB. With 24, fp32 gives about 140.
    in_fp16 = {number: db != "refused" and int(db) < 100 for number, db in measured.items()}
    assert in_fp16 == {str(chip.soc_model): chip.fp16 for chip in CHIPS.values()}


def test_a_chip_that_is_emulated_in_fp32_is_judged_so():
    model, inputs = networks.cnn()
    result = layerdiff.check(model, "qnn:htp", inputs, options={"soc_model": "SM8350"})
    assert (result.verdict, result.to_dict()["precision"]["format"]) == ("match", "fp32")
    assert "SM8350 has no fp16" in str(result)


def test_a_chip_without_fp16_says_so_and_takes_a_quantised_model():
    model, inputs = networks.cnn()
    options = {"soc_model": "QCM6490"}
    result = layerdiff.check(model, "qnn:htp", inputs, options=options)
    assert result.verdict == "inconclusive"
    assert "QCM6490 has no fp16" in result.to_dict()["target_output"].splitlines()[-1]
    quantised = for_qnn(model, inputs, "QUInt8")
    result = layerdiff.check(model, "qnn:htp", inputs, options=options, target_model=quantised)
    assert result.verdict == "match"
    assert "no fp16" not in str(result)
