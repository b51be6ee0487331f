"""A match is earned, the findings account for the outputs' error, and the summary says so."""

import numpy as np
import onnx
import pytest

import layerdiff
from networks import Faulty, blamed, build, cnn, noise, planted, tapped, weights

TANH = "g (float[n,16] x) => (float[n,16] y) { y = Tanh(x) }"


def test_one_sample_of_real_numbers_earns_a_match():
    empty, real = {"x": np.zeros((0, 16), np.float32)}, {"x": noise(1, 16)}
    assert layerdiff.check(build(TANH), "reference", [empty]).verdict == "inconclusive"
    assert layerdiff.check(build(TANH), "reference", [empty, real]).verdict == "match"


def test_an_output_of_nan_is_not_carried_by_a_healthy_one():
    model = build("g (float[4] x) => (float[4] y, float[4] z) { y = Neg(x)\nz = Sqrt(y) }")
    result = layerdiff.check(model, "reference", {"x": np.ones(4, np.float32)})
    assert result.verdict == "inconclusive"
    assert "'z' is all NaN" in str(result)


def test_compare_holds_each_run_to_its_format():
    trusted = tapped(*cnn())
    drifted = {name: x * np.float32(1.002) for name, x in trusted.items()}
    half = {name: x.astype(np.float16).astype(np.float32) for name, x in drifted.items()}
    assert layerdiff.compare(trusted, drifted).verdict == "divergent"
    assert layerdiff.compare(trusted, half).verdict == "match"
    empty = {"y": np.full(4, np.nan, np.float32)}
    assert layerdiff.compare(empty, empty).verdict == "inconclusive"


def test_only_what_follows_a_random_node_is_taken_on_trust():
    model = build(
        """g (float[64] x) => (float[64] y, float[64] z) { r = RandomNormalLike(x)
        y = Add(x, r)
        z = Tanh(x) }"""
    )

    class Drawing(layerdiff.Backend):
        def __init__(self, sign, untapped_gain):
            self.sign, self.untapped_gain = sign, untapped_gain
            self.random = np.random.default_rng(0)

        def run(self, model, inputs, taps, sink):
            x, r = inputs["x"], self.random.standard_normal(64, np.float32)
            gain = np.float32(1 if "r" in taps else self.untapped_gain)
            values = {"r": r, "y": x + self.sign * r, "z": np.tanh(x) * gain}
            for name in taps:
                sink(name, values[name])

    healthy = layerdiff.check(model, Drawing(1, 1), {"x": noise(64)})
    assert healthy.verdict == "match"
    assert "random, first at R" in str(healthy)
    assert blamed(layerdiff.check(model, Drawing(-1, 1), {"x": noise(64)})) == [("Y", "defect")]
    assert layerdiff.check(model, Drawing(1, 1.1), {"x": noise(64)}).verdict == "divergent"


def test_a_dropout_that_was_exported_in_training_is_random_too():
    model = build(
        """g (float[64] x) => (float[64] y) <float half = {0.5}, bool training = {1}> {
        d = Dropout(x, half, training)\n y = Tanh(d) }"""
    )
    result = layerdiff.check(model, "onnxruntime", {"x": noise(64)})
    assert result.verdict == "match"
    assert "random, first at D" in str(result)


def test_a_harmless_defect_does_not_hide_the_loss_that_breaks_the_budget():
    model = build(
        """g (float[256] x) => (float[256] y) { t = Tanh(x)
        small = Mul(t, tiny)
        up = Add(x, big)
        down = Sub(up, big)
        y = Add(down, small) }""",
        big=np.float32(1024),
        tiny=np.float32(0.01),
    )
    inputs = {"x": noise(256)}
    dump = planted(model, inputs, "T", lambda t: t * np.float32(1.1), "fp16")
    result = layerdiff.check(model, dump, inputs)
    data = result.to_dict()
    assert blamed(result) == [("T", "defect"), ("UP", "precision")]
    assert (result.first_divergent.layer, data["leading"]) == ("T", 1)
    assert data["explained"] > 0.95
    assert str(result).startswith("DIVERGENT  first harm at UP")
    assert "(alone: backend defect 0%, precision 100%)" in str(result)


def test_the_layers_below_a_harmful_defect_are_not_blamed_for_its_values():
    model = build("g (float[256] x) => (float[256] y) { t = Tanh(x)\ny = Exp(t) }")
    inputs = {"x": noise(256)}
    dump = planted(model, inputs, "T", lambda t: t * np.float32(30), "fp16")
    assert blamed(layerdiff.check(model, dump, inputs)) == [("T", "defect")]


def test_many_findings_of_one_kind_fit_one_screen_and_the_harmful_one_leads():
    count = 60
    lines = [f"t{i} = Tanh(x)\nm{i} = Mul(t{i}, tiny)" for i in range(count)]
    total = ", ".join(f"m{i}" for i in range(count))
    model = build(
        f"g (float[300] x) => (float[300] y) {{ {chr(10).join(lines)}\n"
        f"last = Tanh(x)\ny = Sum({total}, last) }}",
        tiny=np.float32(1e-7),
    )
    result = layerdiff.check(model, Faulty("Tanh", lambda t: t * 1.1), {"x": noise(300)})
    summary = str(result).splitlines()
    assert len(result.findings) == count + 1
    assert summary[0].startswith("DIVERGENT  first harm at LAST")
    assert "cause (confirmed)" in summary[2]
    assert f"  {count} more like it: T0, T1 and {count - 2} more" in summary
    assert len(summary) <= 24


def test_with_an_unchecked_layer_the_error_is_never_called_spread():
    model, inputs = cnn()
    assert layerdiff.check(model, "sim:fp16", inputs, budget="sqnr_db>=100").verdict == "divergent"
    chain = "\n".join(f"t{i + 1} = Sin(t{i})" for i in range(20))
    results = []
    for first in ("Neg", "x.Mystery"):
        model = build(f"g (float[300] x) => (float[300] t20) {{ t0 = {first}(x)\n{chain} }}")
        dump = {"t0": -noise(300).astype(np.float16)}
        for i in range(20):
            dump[f"t{i + 1}"] = np.sin(dump[f"t{i}"].astype(np.float64)).astype(np.float16)
        results.append(layerdiff.check(model, dump, {"x": noise(300)}, budget="sqnr_db>=90"))
    assert ["spread" in str(result) for result in results] == [True, False]


def test_a_dump_of_other_inputs_blames_the_set_up():
    model, inputs = cnn()
    other = {"x": noise(1, 3, 8, 8, seed=5)}
    result = layerdiff.check(model, tapped(model, other), inputs)
    assert blamed(result) == [("x", "input")]
    assert result.first_divergent.cause.id == "other_inputs"
    # With its input in the dump, the same tensors can only be the first layer's fault.
    assert blamed(layerdiff.check(model, tapped(model, other) | inputs, inputs)) == [
        ("C1", "defect")
    ]


def test_a_known_fault_of_the_first_layer_is_no_matter_of_the_set_up():
    model, inputs = cnn()
    dump = planted(model, inputs, "C1", lambda y: 2 * y)
    assert blamed(layerdiff.check(model, dump, inputs)) == [("C1", "defect")]


def test_an_output_of_another_length_names_the_layer_that_decided_it():
    model = build(
        """g (float[4] x) => (float[n] y) <float zero = {0}, float one = {1}> {
        durations = Mul(x, speed)
        frames = Ceil(durations)
        count = ReduceSum<keepdims = 0>(frames)
        time = Range(zero, count, one)
        y = Sin(time) }""",
        speed=np.float32(1.0001),
    )
    result = layerdiff.check(model, "sim:fp16", {"x": np.array([3, 2.5, 1.5, 2.5], np.float32)})
    assert blamed(result) == [("FRAMES", "precision")]
    assert result.outputs[0].shapes == {"reference": [12], "target": [11]}
    assert "another length, [11] for [12]" in str(result)
    assert "NaN" not in str(result)


@pytest.mark.parametrize("out", ["", " --out run"])
def test_the_summary_gives_the_next_command(cli, tmp_path, out):
    model = build(
        """g (float[8,32] x) => (float[8,32] y) { big = MatMul(x, w)
        y = Div(big, scale) }""",
        w=weights(32, 32) * 5e4,
        scale=np.float32(1e3),
    )
    onnx.save(model, tmp_path / "big.onnx")
    np.savez(tmp_path / "in.npz", x=noise(8, 32))

    def follow(command):
        line = next(x for x in cli(command + out).stdout.splitlines() if "next: " in x)
        steps = line.partition("next: ")[2].split("; ")
        return [(x.split()[1], cli(x.removeprefix("layerdiff ")).returncode) for x in steps][-1]

    assert follow("check big.onnx --target sim:fp16 --inputs in.npz") == ("tune", 0)
    assert follow("check model.onnx --target bad.npz --inputs x.npz") == ("repro", 0)


def test_an_overflow_that_ruins_a_faulty_layers_input_comes_first():
    """In an exact run the Tanh would hide what the overflow does."""
    model = build(
        """g (float[64] x) => (float[64] y) { square = Mul(x, x)
        inverse = Div(x, square)
        large = Mul(inverse, gain)
        y = Tanh(large) }""",
        gain=np.float32(8192),
    )
    x = np.full(64, 1024, np.float32)
    dump = {"square": np.full(64, 65504, np.float32)}
    dump["inverse"] = (x / dump["square"]).astype(np.float16).astype(np.float32)
    dump["large"] = dump["inverse"] * 8192
    dump["y"] = np.ones(64, np.float32)
    assert layerdiff.check(model, dump, {"x": x}, precision="fp16").verdict == "match"
    dump["y"] = np.zeros(64, np.float32)
    result = layerdiff.check(model, dump, {"x": x}, precision="fp16")
    assert blamed(result) == [("SQUARE", "precision"), ("Y", "defect")]


@pytest.mark.parametrize(("code", "verdict"), [(0, "match"), (1, "match"), (4, "divergent")])
def test_a_code_that_the_references_own_rounding_decides_may_go_either_way(code, verdict):
    """Exactly, 0.52 comes back and rounds up. In fp32 a half comes back, and rounds to even."""
    model = build(
        """g (float[64] x) => (float[64] y) { sum = Add(x, large)
        back = Sub(sum, large)
        codes = QuantizeLinear(back, step)
        y = DequantizeLinear(codes, step) }""",
        large=np.float32(2**19),
        step=np.float32(1),
    )
    x, y = np.full(64, 0.52, np.float32), np.full(64, code, np.float32)
    assert layerdiff.check(model, {"y": y}, {"x": x}).verdict == verdict
