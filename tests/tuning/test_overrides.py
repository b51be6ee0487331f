"""The overrides that `tune` writes, read back, against the tuned model in onnx.reference."""

import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantType

import layerdiff
from networks import build, noise, weights
from trials import quantise

WIDE = np.where(np.arange(16) == 0, 500, 1)
SAMPLES = [{"x": np.clip(noise(64, 16, seed=i), -2, 2)} for i in range(3)]
FLOAT32 = [{"bitwidth": 32, "dtype": "float"}]


def coarse(gain=1, opset=21):
    """One channel of `m` is huge and unused. Two layers share `u`."""
    text = """g (float[64,16] x) => (float[64,16] y) {
        a = MatMul(x, u) m = MatMul(a, w) n = MatMul(m, v) y = MatMul(n, u) }"""
    return build(
        text,
        opset,
        u=np.eye(16) + weights(16, 16) / 4,
        w=weights(16, 16, seed=1) * WIDE * gain,
        v=weights(16, 16, seed=2) * (WIDE == 1)[:, None] / gain,
    )


def tune(model, folder, target="sim:int8", **keywords):
    return layerdiff.tune(model, target, SAMPLES, output=folder / "f.onnx", **keywords)


def written(folder):
    return json.loads((folder / "f.overrides.json").read_text())


def agreement(model, folder):
    """In dB. Rounding the promoted tensors to fp16 would leave under 80."""
    (tuned,) = ReferenceEvaluator(str(folder / "f.onnx")).run(None, SAMPLES[0])
    options = {"encodings": folder / "f.overrides.json"}
    result = layerdiff.check(model, "sim:int8", SAMPLES[0], options=options, reference={"y": tuned})
    return result.outputs[0].total.sqnr_db


@pytest.mark.parametrize("budget", ["sqnr_db>=20", "sqnr_db>=36"])
def test_calibrated_overrides_are_the_tuned_model(budget, tmp_path):
    found = tune(coarse(), tmp_path, budget=budget)
    assert written(tmp_path)["activation_encodings"]["m"] == FLOAT32
    assert agreement(coarse(), tmp_path) > 100
    assert "in fp16, and simulated that way they meet the budget" in found["notes"][-1]


def test_weights_that_two_layers_share_have_one_format(tmp_path):
    """Promoting one of the two layers gives both their float weights."""
    text = """g (float[64,16] x) => (float[64,16] y) { a = MatMul(x, u) b = MatMul(x, u) y = Add(a, b) }"""
    model = build(text, u=weights(16, 16))
    entry = [{"bitwidth": 4, "min": -1, "max": 1}]
    (tmp_path / "e.json").write_text(json.dumps({"param_encodings": {"u": entry}}))
    found = tune(model, tmp_path, options={"encodings": tmp_path / "e.json"}, budget="sqnr_db>=60")
    assert len(found["nodes"]) == 1
    assert written(tmp_path)["param_encodings"] == {"u": FLOAT32}


def test_a_fix_that_overflows_in_fp16_says_so(tmp_path):
    found = tune(coarse(gain=1000), tmp_path)
    assert found["outcome"] == "fixed"
    assert "in fp16, and simulated that way they miss the budget" in found["notes"][-1]


@pytest.mark.parametrize("codes", [QuantType.QInt8, QuantType.QUInt16])
def test_the_encodings_of_a_qdq_model_are_written(codes, tmp_path):
    quantised = quantise(coarse(), SAMPLES, activation_type=codes)
    found = tune(coarse(), tmp_path, target_model=quantised)
    assert not any("lack" in note for note in found["notes"])
    overrides = written(tmp_path)
    assert overrides["activation_encodings"].keys() == {"x", "a", "m", "n", "y"}
    assert overrides["param_encodings"].keys() == {"u", "w", "v"}
    assert agreement(coarse(), tmp_path) > 100


def test_overrides_that_cannot_give_the_tuned_model_are_not_written(tmp_path):
    """The quantised model has other weights, with the same product."""
    text = "g (float[64,16] x) => (float[64,16] y) { a = MatMul(x, u) y = MatMul(a, v) }"
    u, v = weights(16, 16), weights(16, 16, seed=1)
    model = build(text, u=u, v=v)
    tune(model, tmp_path)
    found = tune(model, tmp_path, target_model=quantise(build(text, u=u / 8, v=v * 8), SAMPLES))
    assert found["notes"][-1].startswith("no overrides were written")
    assert found["files"] == [str(tmp_path / "f.onnx"), str(tmp_path / "f.nodes.json")]
    assert not (tmp_path / "f.overrides.json").exists()


def given(version):
    """`m` is too coarse, `v` has blocks, and in version 1.0 `n` is in fp16."""
    if version == "2.0.0":
        blocks = {"y_scale": [[0.01] * 16, [0.02] * 16], "axis": 0, "block_size": 8}
        entries = [
            {"name": "m", "output_dtype": "int8", "y_scale": 20},
            {"name": "v", "output_dtype": "int8", **blocks},
        ]
        return {"version": version, "encodings": entries}
    blocks = {"enc_type": "LPBQ", "block_size": 8, "compressed_bw": 8, "bw": 16}
    return {
        "version": version,
        "activation_encodings": [
            {"name": "m", "bw": 8, "scale": [20], "offset": [-128]},
            {"name": "n", "bw": 16, "dtype": "FLOAT"},
        ],
        "param_encodings": [
            {"name": "v", "scale": [0.01] * 16, "per_block_int_scale": [1, 2] * 16, **blocks}
        ],
    }


@pytest.mark.parametrize("version", ["1.0.0", "2.0.0"])
def test_given_encodings_keep_their_version_and_their_blocks(version, tmp_path):
    (tmp_path / "e.json").write_text(json.dumps(given(version)))
    found = tune(coarse(opset=17), tmp_path, options={"encodings": tmp_path / "e.json"})
    assert found["nodes"] == ["M"]
    section = "encodings" if version == "2.0.0" else "param_encodings"
    assert written(tmp_path)["version"] == version
    assert given(version)[section][-1] in written(tmp_path)[section]
    onnx.checker.check_model(tmp_path / "f.onnx", full_check=True)
    assert agreement(coarse(), tmp_path) > 100


def test_an_fp16_model_lists_just_its_fp32_tensors(tmp_path):
    found = tune(coarse(gain=1000), tmp_path, "sim:fp16")
    tuned = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "f.onnx")).graph
    types = {value.name: value.type.tensor_type.elem_type for value in tuned.value_info}
    assert types["m"] == onnx.TensorProto.FLOAT
    assert written(tmp_path)["activation_encodings"]["m"] == FLOAT32
    assert "miss the budget" in found["notes"][-1]


@pytest.mark.parametrize("version", [None, "1.0.0", "2.0.0"])
def test_overrides_have_the_encodings_of_raised_nodes(version, tmp_path):
    options = {}
    if version:
        (tmp_path / "e.json").write_text(json.dumps(given(version)))
        options = {"encodings": tmp_path / "e.json"}
    found = tune(coarse(), tmp_path, options=options, raise_bits=True)
    assert (found["nodes"], found["formats"]["M"]) == ([], "int16")
    assert written(tmp_path)["version"] == (version or "0.6.1")
    assert agreement(coarse(), tmp_path) > 100
