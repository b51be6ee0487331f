"""An excuse belongs to a target, a format to a layer, and a harmless deviation is a remark."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

import layerdiff
from networks import blamed, build, cnn, noise, planted, tapped, weights


def quantised_norm():
    model = build(
        """g (int8[64,64] x) => (int8[64,64] y) { a = DequantizeLinear(x, scale)
        n = LayerNormalization(a, gain, bias)
        y = QuantizeLinear(n, step, zero) }""",
        21,
        gain=np.ones(64),
        bias=np.full(64, 0.016),
        scale=np.float32(0.02),
        step=np.float32(0.04),
        zero=np.int8(0),
    )
    x = (noise(64, 64) * 20).astype(np.int8)
    a = x * 0.02
    steps = (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5) / 0.04
    return model, {"x": x}, steps


def test_a_bias_in_whole_steps_is_excused_only_for_the_htp():
    model, inputs, steps = quantised_norm()
    dump = {"y": np.rint(steps).astype(np.int8)}  # The bias of 0.4 steps is rounded away.
    unknown = layerdiff.check(model, dump, inputs)
    assert unknown.verdict == "inconclusive"
    assert "--profile htp" in str(unknown)
    htp = layerdiff.check(model, dump, inputs, profile="htp")
    assert htp.verdict == "match"
    assert htp.to_dict()["profile"] == {"name": "htp", "excused": {"fixed_point_multiplier": 1}}
    assert "excuses 1 layer" in str(htp)
    assert blamed(layerdiff.check(model, dump, inputs, profile="openvino")) == [("N", "defect")]
    low = {"y": np.rint(steps - 1.5).astype(np.int8)}
    assert blamed(layerdiff.check(model, low, inputs, profile="htp")) == [("N", "defect")]


def test_an_fp16_without_infinity_is_the_htps_alone():
    model = build("g (float[64] x) => (float[64] y) { y = Mul(x, x) }")
    x = np.linspace(1, 500, 64).astype(np.float16).astype(np.float32)
    y = np.minimum((x * x / 4).astype(np.float16).astype(np.float32) * 4, 2 * 65504)

    def status(values, profile):
        result = layerdiff.check(model, {"y": values}, {"x": x}, precision="fp16", profile=profile)
        return result.layers[0].status, result.layers[0].note

    assert status(y, "htp") == ("precision", "its result is too large for the format")
    assert "--profile htp" in status(y, "unknown")[1]
    assert status(y, "onnxruntime")[0] == "defect"
    assert status(np.minimum(y, 1e5), "htp")[0] == "defect"


def test_a_target_supplies_its_profile_and_its_trace_keeps_it(tmp_path):
    model, inputs = cnn()

    class Npu(layerdiff.Backend, profile="htp"):
        def run(self, model, inputs, taps, sink):
            for name, array in tapped(model, inputs).items():
                sink(name, array)

    def profile(target, **keywords):
        return layerdiff.check(model, target, inputs, **keywords).to_dict()["profile"]["name"]

    trace = layerdiff.capture(model, Npu(), inputs, output=tmp_path / "trace.h5")
    assert [profile(x) for x in ("onnxruntime", "sim:fp16", Npu(), trace)] == [
        "onnxruntime",
        "plain",
        "htp",
        "htp",
    ]
    assert profile(tapped(model, inputs)) == "unknown"
    assert profile(trace, profile="plain") == "plain"
    with pytest.raises(layerdiff.InputError, match=r"no profile 'npu'.*htp"):
        profile(trace, profile="npu")


def softplus(tail=""):
    """The kernel loses what is below 2e-6, as OpenVINO's does."""
    last = f"y = {tail}(s)" if tail else "y = Neg(s)"
    model = build(f"g (float[2000] x) => (float[2000] y) {{ s = Softplus(x)\n{last} }}")
    inputs = {"x": np.linspace(-18, 18, 2000, dtype=np.float32)}
    lossy = planted(model, inputs, "S", lambda s: np.where(s < 4e-6, np.float32(4e-6), s))
    return model, inputs, lossy


def test_a_slight_deviation_is_a_remark(cli, tmp_path):
    model, inputs, dump = softplus()
    onnx.save(model, tmp_path / "soft.onnx")
    np.savez(tmp_path / "in.npz", **inputs)
    np.savez(tmp_path / "dump.npz", **dump)
    command = "check soft.onnx --inputs in.npz --target dump.npz"
    done = cli(f"{command} --json r.json --html r.html")
    assert (done.returncode, cli(f"{command} --fail-on remark").returncode) == (0, 1)
    assert "1 remark" in done.stdout.splitlines()[0]
    result = json.loads((tmp_path / "r.json").read_text())
    assert ([r["layer"] for r in result["remarks"]], result["findings"]) == (["S"], [])
    assert "<h2>Remarks</h2>" in (tmp_path / "r.html").read_text()
    assert cli("check model.onnx --inputs x.npz --target good.npz --fail-on remark").returncode == 0


def test_a_slight_deviation_that_the_outputs_feel_is_a_defect():
    model, inputs, dump = softplus("Log")
    result = layerdiff.check(model, dump, inputs)
    assert (blamed(result), result.remarks) == ([("S", "defect")], [])


@pytest.mark.parametrize("wrong", [-3.0, -np.inf])
def test_a_large_error_is_no_remark_though_it_reaches_no_output(wrong):
    model = build("g (float[64] x) => (float[64] y) { n = Neg(x)\ny = Relu(n) }")
    inputs = {"x": np.linspace(-1, 1, 64, dtype=np.float32)}
    dump = planted(model, inputs, "N", lambda n: np.where(n == -1, np.float32(wrong), n))
    assert blamed(layerdiff.check(model, dump, inputs)) == [("N", "defect")]


@pytest.mark.parametrize(("low", "verdict"), [(30, "match"), (300, "divergent")])
def test_one_step_is_a_remark_only_on_few_codes(low, verdict):
    model = build(
        "g (float[4000] x) => (int8[4000] y) { y = QuantizeLinear(x, step, zero) }",
        step=np.float32(1),
        zero=np.int8(0),
    )
    x = np.rint(noise(4000) * 25)
    y = x.astype(np.int8)
    y[:low] -= 1
    result = layerdiff.check(model, {"y": y}, {"x": x})
    assert (result.verdict, len(result.remarks)) == (verdict, int(verdict == "match"))


def bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


@pytest.mark.parametrize("precision", [None, "bf16"])
@pytest.mark.parametrize(
    "fault", [None, lambda t: t * np.float32(1.005), lambda t: t + noise(*t.shape) / 400]
)
def test_an_fp32_layer_of_a_bf16_run_is_held_to_fp32(fault, precision):
    """The products round their operands, and hand back fp32, as OpenVINO's do."""
    w = weights(32, 32)
    model = build(
        """g (float[8,32] x) => (float[8,32] y) { a = MatMul(x, w)
        t = Tanh(a)
        b = MatMul(t, w)
        y = Relu(b) }""",
        w=w,
    )
    x = noise(8, 32)
    dump = {"a": bf16(x) @ bf16(w)}
    dump["t"] = (fault or np.copy)(np.tanh(dump["a"]))
    dump["b"] = bf16(dump["t"]) @ bf16(w)
    dump["y"] = np.maximum(dump["b"], 0).astype(ml_dtypes.bfloat16)
    result = layerdiff.check(model, dump, {"x": x}, precision=precision)
    assert blamed(result) == ([("T", "defect")] if fault else [])


@pytest.mark.parametrize("gain", [1, 1.0002])
def test_a_fused_kernel_need_not_read_its_tapped_parts(gain):
    """No runtime's pattern: the parts' sum cancels, and the kernel works in float64."""
    model = build(
        """g (float[500] x) => (float[500] y) { up = Add(x, big)
        down = Sub(up, big)
        y = Mul(down, x) }""",
        big=np.float32(1000),
    )
    inputs = {"x": noise(500)}
    dump = tapped(model, inputs)
    dump["y"] = (np.square(inputs["x"]) if gain == 1 else dump["y"]) * np.float32(gain)
    result = layerdiff.check(model, dump, inputs, budget="sqnr_db>=60")
    assert blamed(result) == ([] if gain == 1 else [("Y", "defect")])
    assert result.layers[-1].variant == ("second_copy" if gain == 1 else None)
