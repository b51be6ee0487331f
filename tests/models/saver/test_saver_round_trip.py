"""A model, Qualcomm's own Saver library, our reader, and the model's outputs again."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import layerdiff
import networks
import saver_operators
from emulator import for_qnn
from networks import blamed, build, noise, tapped, weights
from saver_files import needs_saver
from saver_recording import outputs_of, record

pytestmark = [needs_saver, pytest.mark.slow]


def test_each_operator_that_the_provider_records_gives_the_same_values(tmp_path):
    model = saver_operators.model_of(saver_operators.CASES)
    found = outputs_of(record(tmp_path, model, saver_operators.INPUTS))
    expected = tapped(model, saver_operators.INPUTS)
    for case, output in zip(saver_operators.CASES, model.graph.output, strict=True):
        name = output.name
        np.testing.assert_allclose(
            found[name], expected[name], atol=1e-5, err_msg=case, strict=True
        )


def test_a_transformer_gives_the_same_outputs_for_each_execution(tmp_path):
    model, first = networks.transformer()
    samples = [first, {name: x[:, ::-1].copy() for name, x in first.items()}]
    file, output = record(tmp_path, model, *samples), model.graph.output[0].name
    for index, sample in enumerate(samples):
        found = outputs_of(file, sample=index)[output]
        np.testing.assert_allclose(found, tapped(model, sample)[output], atol=1e-4)
    assert layerdiff.check(file, "qnn:htp").verdict == "match"


@pytest.mark.parametrize(("activations", "precision"), [("QUInt8", "int8"), ("QUInt16", "int16")])
def test_a_quantised_network_gives_the_same_outputs(activations, precision, tmp_path):
    model, inputs = networks.cnn()
    quantised = for_qnn(model, inputs, activations)
    file = record(tmp_path, quantised, inputs)
    step = next(t for t in quantised.graph.initializer if t.name == "y_scale")
    error = np.abs(outputs_of(file)["y"] - tapped(quantised, inputs)["y"])
    assert error.max() <= 1.01 * onnx.numpy_helper.to_array(step)
    result = layerdiff.check(file, "qnn:htp")
    assert (result.verdict, result.to_dict()["precision"]["format"]) == ("match", precision)


def test_an_odd_fp16_value_that_saver_drops_is_not_made_up(tmp_path):
    text = "g (float16[1,5] x) => (float16[1,4] y) { a = Mul(x, scalar) y = MatMul(a, w) }"
    model = build(text, scalar=np.float16(3), w=weights(5, 4).astype(np.float16))
    result = layerdiff.check(record(tmp_path, model, {"x": np.float16(noise(1, 5))}), "onnxruntime")
    assert [layer.status for layer in result.layers] == ["unchecked", "ok"]
    assert "dropped the last fp16 value of 'scalar'" in str(result)
    assert "x, which is taken as 0" in str(result)


def test_savers_files_can_be_the_target_model(tmp_path):
    model, inputs = networks.cnn()
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    next(n for n in changed.graph.node if n.name == "C2").attribute[0].ints[:] = [2, 2, 0, 0]
    file = record(tmp_path, changed, inputs)
    assert layerdiff.check(changed, "reference", inputs, target_model=file).verdict == "match"
    result = layerdiff.check(model, "reference", inputs, target_model=file)
    assert blamed(result) == [("C2", "conversion")]


def test_a_layer_before_an_output_of_codes_is_computed_as_it_was_recorded(tmp_path):
    """With a dequantiser behind it, the emulator is up to two steps off on this Add."""
    model = build(
        "g (float[2,12,384] x) => (float[2,12,384] y) { m = Mul(x, g) y = Add(m, b) }",
        g=1 + noise(384) / 4,
        b=noise(384, seed=1) / 4,
    )
    inputs = {"x": noise(2, 12, 384) * 4}
    quantised = for_qnn(model, inputs, "QUInt8")
    last = quantised.graph.node.pop()
    assert last.op_type == "DequantizeLinear"
    quantised.graph.output[0].CopyFrom(onnx.ValueInfoProto(name=last.input[0]))
    assert layerdiff.check(record(tmp_path, quantised, inputs), "qnn:htp").verdict == "match"


def test_a_fault_is_found_again_from_a_reproducers_two_files(tmp_path):
    text = "g (float[4,32] x) => (float[4,8] y) { a = MatMul(x, w) b = Mul(a, a) y = Sqrt(b) }"
    model, inputs = build(text, w=weights(32, 8)), {"x": noise(4, 32) * 900}
    options = {"soc_model": "SM8750"}
    layerdiff.check(model, "qnn:htp", inputs, options=options, out=tmp_path / "run")
    assert layerdiff.repro(tmp_path / "run", output=tmp_path / "r", shrink=False)["verified"]
    assert subprocess.run([sys.executable, tmp_path / "r/run.py"], check=False).returncode == 1

    (alone := tmp_path / "alone").mkdir()
    for name in ("saver_output.c", "params.bin"):
        (tmp_path / "r" / name).replace(alone / name)
    source = (alone / "saver_output.c").read_text()
    assert "QNN_HTP_DEVICE_CONFIG_OPTION_SOC, .socModel = 69" in source
    assert "VALIDATE(error, write_outputs(" in source
    result = layerdiff.check(alone / "saver_output.c", "qnn:htp", out=tmp_path / "again")
    assert (blamed(result), result.first_divergent.cause.id) == ([("B", "precision")], "overflow")
    assert "as SM8750" in str(result)
    made = layerdiff.repro(tmp_path / "again", output=tmp_path / "r2", shrink=False)
    assert made["runtime"]["options"]["soc_model"] == "69"
