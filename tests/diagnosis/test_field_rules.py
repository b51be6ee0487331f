"""Failures from the field that are about how a check is set up, and not about one model."""

import copy
import json

import numpy as np
import pytest

import layerdiff
from networks import build, noise, weights

TANH = "g (float[n,16] x) => (float[n,16] y) { y = Tanh(x) }"
RELU_TANH = "g (float[1,16] x) => (float[1,16] y) { a = Relu(x)\n y = Tanh(a) }"


def test_compare_sees_a_regression_between_two_fp32_runs(tmp_path):
    traces = []
    for epsilon in (1e-5, 0.1):
        model = build(
            f"""g (float[4,16] x) => (float[4,16] y) {{
            y = LayerNormalization<epsilon = {epsilon}>(x, gain) }}""",
            gain=np.ones(16),
        )
        output = tmp_path / f"{epsilon}.h5"
        traces.append(layerdiff.capture(model, "onnxruntime", {"x": noise(4, 16)}, output=output))
    assert layerdiff.compare(*traces).verdict == "divergent"


def test_two_dumps_that_share_only_their_input_do_not_match(cli, tmp_path):
    x = noise(1, 16)
    np.savez(tmp_path / "a.npz", x=x, hidden=x * 2, logits=x * 3)
    np.savez(tmp_path / "b.npz", x=x, fc1=-x, output=x * 0)
    assert cli("compare a.npz b.npz").returncode != 0


def test_a_right_dump_without_its_batch_axis_is_no_defect():
    model = build("g (float[1,3,4,5] x) => (float[1,60] y) { a = Relu(x)\n y = Flatten(a) }")
    x = noise(1, 3, 4, 5)
    a = np.maximum(x, 0)
    assert layerdiff.check(model, {"a": a[0], "y": a.reshape(60)}, {"x": x}).verdict == "match"


def test_encodings_that_list_no_tensor_are_no_plain_match(tmp_path):
    file = tmp_path / "encodings.json"
    file.write_text(
        json.dumps({"version": "0.6.1", "activation_encodings": {}, "param_encodings": {}})
    )
    try:
        result = layerdiff.check(
            build(TANH), "sim:int8", {"x": noise(1, 16)}, options={"encodings": file}
        )
    except layerdiff.InputError as error:
        message = str(error)
    else:
        message = " ".join(result.to_dict()["notes"])
    assert "encodings" in message


@pytest.mark.parametrize("x", [np.full((1, 16), np.nan), np.zeros((0, 16))], ids=["NaN", "empty"])
def test_inputs_without_a_number_earn_no_match(x):
    result = layerdiff.check(build(TANH), "sim:fp16", {"x": x.astype(np.float32)})
    assert result.verdict == "inconclusive"


def test_one_fp16_tap_does_not_loosen_the_fp32_layers_above_it():
    w, x = weights(32, 32), noise(8, 32)
    model = build(
        """g (float[8,32] x) => (float[8,32] y) {
        a = MatMul(x, w)\n b = Tanh(a)\n c = MatMul(b, w)\n y = Relu(c) }""",
        w=w,
    )
    dump = {"a": x @ w}
    dump["b"] = np.tanh(dump["a"]) * np.float32(1.001)
    dump["c"] = dump["b"] @ w
    dump["y"] = np.maximum(dump["c"], 0).astype(np.float16)
    assert layerdiff.check(model, dump, {"x": x}).first_divergent.layer == "B"


@pytest.mark.slow
def test_an_lstm_that_is_far_worse_than_real_fp16_is_no_loss_of_precision():
    pytest.importorskip("onnxruntime_qnn")
    torch = pytest.importorskip("torch")

    class Tagger(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(16, 32, 2, batch_first=True)
            self.fc = torch.nn.Linear(32, 5)

        def forward(self, x):
            return self.fc(self.lstm(x)[0][:, -1])

    torch.manual_seed(0)
    module, x = Tagger().eval(), torch.randn(1, 6, 16)
    with torch.no_grad():
        exact, half = module(x), copy.deepcopy(module).half()(x.half()).float()
    assert 20 * torch.log10(exact.norm() / (exact - half).norm()) > 55
    result = layerdiff.check(module, "qnn:htp", (x,))
    assert "precision" not in [finding.kind for finding in result.findings]


def test_samples_in_the_order_of_a_shell_glob_are_no_defect(tmp_path):
    samples = [{"x": noise(1, 16, seed=seed)} for seed in range(12)]
    for number, index in enumerate(sorted(range(12), key=str)):
        (tmp_path / str(number)).mkdir()
        np.save(tmp_path / str(number) / "y.npy", np.tanh(samples[index]["x"]))
    result = layerdiff.check(build(TANH), tmp_path, samples)
    assert result.verdict != "match"
    assert "defect" not in [finding.kind for finding in result.findings]


def test_a_target_that_goes_wrong_on_its_second_run_does_not_match():
    class Tiring(layerdiff.Backend):
        def __init__(self):
            self.sessions = set()

        def run(self, model, inputs, taps, sink):
            gain = np.float32(1.1 if tuple(taps) in self.sessions else 1)
            self.sessions.add(tuple(taps))
            a = np.maximum(inputs["x"], 0)
            values = {"a": a, "y": gain * np.tanh(a)}
            for name in taps:
                sink(name, values[name])

    assert layerdiff.check(build(RELU_TANH), Tiring(), {"x": noise(1, 16)}).verdict != "match"


def test_an_untapped_run_that_gives_nothing_earns_no_match():
    class OnlyTapped(layerdiff.Backend):
        def run(self, model, inputs, taps, sink):
            if "a" in taps:
                a = np.maximum(inputs["x"], 0)
                sink("a", a)
                sink("y", np.tanh(a))

    assert layerdiff.check(build(RELU_TANH), OnlyTapped(), {"x": noise(1, 16)}).verdict != "match"


def test_a_fault_of_three_times_the_stated_size_is_seen():
    model = build(
        """g (int16[64,64] x) => (int16[64,64] y) {
        a = DequantizeLinear(x, scale)\n n = Sigmoid(a)\n y = QuantizeLinear(n, step, zero) }""",
        opset=21,
        scale=0.0002,
        step=1 / 32000,
        zero=np.int16(0),
    )
    x = (noise(64, 64) * 5000).astype(np.int16)

    def check(gain):
        codes = np.rint(gain * 32000 / (1 + np.exp(-x * 0.0002))).astype(np.int16)
        return layerdiff.check(model, {"y": codes}, {"x": x})

    healthy = check(1)
    stated = healthy.to_dict()["coverage"]["smallest_visible_fault"]["worst"]
    assert healthy.verdict == "match"
    assert check(1 - 3 * stated).verdict != "match"


def test_a_truncating_layer_norm_of_an_unknown_target_does_not_match():
    model = build(
        """g (int8[64,64] x) => (int8[64,64] y) { a = DequantizeLinear(x, scale)
        n = LayerNormalization(a, gain)\n y = QuantizeLinear(n, step, zero) }""",
        opset=21,
        gain=np.ones(64),
        scale=0.02,
        step=0.04,
        zero=np.int8(0),
    )
    x = (noise(64, 64) * 20).astype(np.int8)
    a = x * 0.02
    exact = (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5) / 0.04
    result = layerdiff.check(model, {"y": np.floor(exact).astype(np.int8)}, {"x": x})
    assert result.verdict != "match"
