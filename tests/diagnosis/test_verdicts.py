"""Defects, precision findings, budgets, and what cannot be checked."""

import math

import numpy as np
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import layerdiff
from networks import blamed, build, cnn, noise, planted, tapped, transformer, weights
from stepper import Stepper


@pytest.mark.parametrize("network", [cnn, transformer])
@pytest.mark.parametrize("target", ["onnxruntime", "sim:fp16", "sim:bf16", "reference"])
def test_healthy_targets_match(network, target):
    model, inputs = network()
    result = layerdiff.check(model, target, inputs)
    coverage = result.to_dict()["coverage"]
    assert (result.verdict, coverage["nodes_checked"], coverage["outside_evaluator"]) == (
        "match",
        len(model.graph.node),
        [],
    )
    assert ("simulated" in str(result)) == target.startswith("sim:")


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_precision_is_inferred_from_the_values(precision):
    model, inputs = cnn()
    result = layerdiff.check(model, Stepper(model, precision).run(inputs), inputs)
    assert (result.verdict, result.to_dict()["precision"]["format"]) == ("match", precision)


def test_fp16_widened_with_the_lowest_bit_set_is_still_fp16():
    model, inputs = cnn()
    dump = {
        k: (x.view(np.uint32) | 1).view(np.float32)
        for k, x in Stepper(model, "fp16").run(inputs).items()
    }
    assert layerdiff.check(model, dump, inputs).verdict == "match"


def test_simulated_fp16_rounds_as_numpy_does():
    model = build("g (float[4096] x) => (float[4096] y) { y = Mul(x, w) }", w=noise(4096, seed=1))
    x = (noise(4096) * np.logspace(-9, 3, 4096)).astype(np.float32)
    want = {"y": x.astype(np.float16) * noise(4096, seed=1).astype(np.float16)}
    assert (
        layerdiff.check(model, "sim:fp16", {"x": x}, reference=want).layers[0].total.different == 0
    )


def test_fp16_accumulation_is_a_variant_unless_ruled_out(tmp_path):
    w, x = weights(2048, 64), noise(8, 2048)
    model = build("g (float[8,2048] x) => (float[8,64] y) { y = MatMul(x, w) }", w=w)
    total = np.zeros((8, 64), np.float16)
    for a, b in zip(x.T.astype(np.float16), w.astype(np.float16), strict=True):
        total = (total + np.outer(a.astype(np.float32), b)).astype(np.float16)
    result = layerdiff.check(model, {"y": total}, {"x": x})
    assert (result.verdict, result.layers[0].note) == ("match", "fp16 accumulation")
    stated = layerdiff.check(model, {"y": total}, {"x": x}, accumulator="fp32").first_divergent
    assert (stated.kind, stated.cause.id, stated.cause.confirmed) == (
        "defect",
        "accumulation",
        True,
    )
    simulated = layerdiff.check(
        model, "sim:fp16", {"x": x}, accumulator="fp16", reference={"y": total}
    )
    assert simulated.layers[0].total.different == 0
    # A gain of the same size must not hide behind the variant.
    assert blamed(layerdiff.check(model, {"y": (x @ w * 1.01).astype(np.float16)}, {"x": x})) == [
        ("Y", "defect")
    ]


def test_a_naive_sum_of_equal_terms_is_no_defect():
    model = build(
        "g (float[2,8192] x) => (float[2,4] y) { y = MatMul(x, w) }", w=np.full((8192, 4), 0.1)
    )
    total = np.cumsum(np.full(8192, np.float32(0.7) * np.float32(0.1)), dtype=np.float32)[-1]
    assert (
        layerdiff.check(
            model, {"y": np.full((2, 4), total)}, {"x": np.full((2, 8192), 0.7)}
        ).verdict
        == "match"
    )


def test_two_faults_are_both_found_and_ranked_by_impact():
    model, inputs = cnn()
    dump = planted(model, inputs, "C2", lambda y: y * np.float32(1.001))
    dump["y"] = dump["y"] * 2
    result = layerdiff.check(model, dump, inputs)
    assert blamed(result) == [("C2", "defect"), ("Y", "defect")]
    assert result.findings[1].impact.sqnr_db == pytest.approx(0, abs=0.05)
    assert "most harmful: Y" in str(result)


def test_ignore_drops_the_finding_but_not_the_budget():
    model, inputs = cnn()
    slight = planted(model, inputs, "R1", lambda y: y * np.float32(1.00001))
    assert blamed(layerdiff.check(model, slight, inputs)) == [("R1", "defect")]
    assert layerdiff.check(model, slight, inputs, ignore="R?").verdict == "match"
    gross = layerdiff.check(
        model, planted(model, inputs, "R1", lambda y: y * 2), inputs, ignore="R?"
    )
    assert (gross.verdict, gross.findings) == ("divergent", [])


def test_a_threshold_names_where_the_total_error_first_fails():
    model, inputs = cnn()
    result = layerdiff.check(model, "sim:bf16", inputs, threshold="sqnr_db>=70")
    assert blamed(result)[0] == ("C1", "threshold")


def test_error_spread_over_many_layers_blames_none():
    chain = "\n".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(16))
    rotations = {f"w{i}": np.linalg.qr(noise(32, 32, seed=i))[0] for i in range(16)}
    model = build(f"g (float[16,32] t0) => (float[16,32] t16) {{ {chain} }}", **rotations)
    result = layerdiff.check(model, "sim:bf16", budget="sqnr_db>=60")
    assert (result.verdict, result.findings, result.to_dict()["spread"]) == ("divergent", [], True)


def test_an_overflow_that_does_no_harm_is_no_finding():
    model = build("g (float[8] x) => (float[8] y) { big = Mul(x, x)\n y = Tanh(big) }")
    result = layerdiff.check(model, "sim:fp16", {"x": noise(8) * 1000})
    assert (result.verdict, result.layers[0].status) == ("match", "overflow")


def test_a_flushed_epsilon_is_blamed_and_not_the_division():
    model = build(
        """g (float[2,8] x) => (float[2,8] y) { squares = ReduceSumSquare<axes = [1]>(x)
        padded = Add(squares, epsilon)\n norm = Sqrt(padded)\n y = Div(x, norm) }""",
        epsilon=1e-12,
    )
    result = layerdiff.check(model, "sim:fp16", {"x": noise(2, 8) * [[1], [0]]})
    assert blamed(result) == [("PADDED", "precision")]
    assert (result.first_divergent.cause.id, result.to_dict()["first_non_finite"]) == (
        "underflow",
        "Y",
    )


def test_an_overflow_inside_a_kernel():
    model = build(
        "g (float[4,16] x) => (float[4,16] y) { y = LayerNormalization(x, gain) }", gain=np.ones(16)
    )
    x = (noise(4, 16) * 400).astype(np.float16)
    with np.errstate(over="ignore"):
        centred = x - x.mean(1, keepdims=True)
        y = centred / np.sqrt((centred * centred).mean(1, keepdims=True))
    finding = layerdiff.check(model, {"y": y}, {"x": x}).first_divergent
    assert (finding.kind, finding.cause.id, finding.cause.confirmed) == (
        "precision",
        "overflow",
        True,
    )


def test_a_constant_that_overflows():
    model = build("g (float[8] x) => (float[8] y) { y = Mul(x, lowest) }", lowest=-1e30)
    x = np.arange(8, dtype=np.float16) % 2
    with np.errstate(invalid="ignore"):
        finding = layerdiff.check(model, {"y": x * np.float16("-inf")}, {"x": x}).first_divergent
    assert (finding.kind, finding.cause.id) == ("precision", "overflow")


def test_indices_are_judged_by_the_values_they_pick():
    model = build("g (float[64,512] x) => (int64[64,8] y) { values, y = TopK(x, k) }", k=[8])
    x = noise(64, 512) + 20
    order = np.argsort(-x.astype(np.float16), 1, kind="stable")
    assert (order[:, :8] != np.argsort(-x, 1)[:, :8]).any()
    assert (
        layerdiff.check(model, {"y": order[:, :8]}, {"x": x}, precision="fp16").verdict == "match"
    )
    assert blamed(layerdiff.check(model, {"y": order[:, 1:9]}, {"x": x}, precision="fp16")) == [
        ("VALUES", "defect")
    ]


def test_a_wrong_shape_is_a_defect():
    model, inputs = cnn()
    dump = tapped(model, inputs)
    dump["pool"] = dump["pool"][..., :3]
    assert blamed(layerdiff.check(model, dump, inputs))[0] == ("POOL", "defect")


def test_the_walk_goes_on_past_an_unknown_operator():
    model = build("g (float[8] x) => (float[8] y) { secret = x.Secret(x)\n y = Tanh(secret) }")
    dump = {"secret": noise(8, seed=1), "y": np.tanh(noise(8, seed=1))}
    inputs = {"x": noise(8)}
    result = layerdiff.check(model, dump, inputs)
    assert (result.verdict, [layer.status for layer in result.layers]) == (
        "inconclusive",
        ["unchecked", "ok"],
    )
    assert layerdiff.check(model, dump, inputs, ignore="SECRET").verdict == "match"
    assert blamed(layerdiff.check(model, {**dump, "y": -dump["y"]}, inputs)) == [("Y", "defect")]


def test_the_outside_evaluator_is_used_and_marked():
    model = build(
        "g (float[4,6] x) => (float[4,6] y) { y = x.Scaler<scale = [3.0], offset = [1.0]>(x) }"
    )
    model.graph.node[0].domain = model.opset_import[1].domain = "ai.onnx.ml"
    x = noise(4, 6)
    result = layerdiff.check(model, {"y": (x - 1) * 3}, {"x": x})
    assert (result.verdict, result.layers[0].outside_evaluator) == ("match", True)
    assert blamed(layerdiff.check(model, {"y": (x - 1) * 3.01}, {"x": x})) == [("Y", "defect")]


def test_a_fault_on_one_sample_of_many_is_found():
    class WrongWhenLarge(layerdiff.Backend):
        def run(self, model, inputs, taps, sink):
            sink("y", np.tanh(inputs["x"]) * (1 if np.abs(inputs["x"]).max() < 20 else 0.5))

    model = build("g (float[8] x) => (float[8] y) { y = Tanh(x) }")
    samples = ({"x": noise(8, seed=i) * (100 if i == 3 else 1)} for i in range(6))
    result = layerdiff.check(model, WrongWhenLarge(), samples)
    assert (result.first_divergent.sample, result.to_dict()["coverage"]["samples"]) == (3, 6)


@pytest.mark.parametrize("network", [cnn, transformer])
@pytest.mark.slow
def test_a_model_declared_in_fp16_matches_on_onnx_runtime(network):
    model, inputs = network()
    result = layerdiff.check(convert_float_to_float16(model), "onnxruntime", inputs)
    assert (result.verdict, result.to_dict()["precision"]["format"]) == ("match", "fp16")


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    model = build(
        "g (float[600,700] x) => (float[600,500] y) { y = MatMul(x, w) }", w=weights(700, 500)
    )
    results = []
    for threads in "13":
        monkeypatch.setenv("LAYERDIFF_THREADS", threads)
        results.append(layerdiff.check(model, "sim:fp16").to_dict()["layers"])
    assert results[0] == results[1]


def test_a_first_sample_of_zeros_does_not_settle_the_precision():
    class Half(layerdiff.Backend):
        def run(self, model, inputs, taps, sink):
            sink("y", np.tanh(inputs["x"]).astype(np.float16).astype(np.float32))

    model = build("g (float[64] x) => (float[64] y) { y = Tanh(x) }")
    assert (
        layerdiff.check(model, Half(), [{"x": np.zeros(64)}, {"x": noise(64)}]).verdict == "match"
    )


def test_a_dump_in_mixed_precision_is_not_a_defect():
    model, inputs = cnn()
    dump = tapped(model, inputs)
    dump["y"] = dump["y"].astype(np.float16)
    assert layerdiff.check(model, dump, inputs).verdict == "match"


@pytest.mark.parametrize(
    ("dtype", "name", "op"),
    [
        (np.float16, "float16", "LpPool<kernel_shape = [2]>"),
        (np.float64, "double", 'Gelu<approximate = "tanh">'),
    ],
)
def test_a_kernel_with_float32_inside_is_no_defect(dtype, name, op):
    model = build(f"g ({name}[1,2,9] x) => ({name}[1,2,n] y) {{ y = {op}(x) }}", opset=20)
    result = layerdiff.check(model, "onnxruntime", {"x": (noise(1, 2, 9) * 1e-4).astype(dtype)})
    assert result.layers[0].status == "ok"


def test_a_budget_finer_than_the_reference_blames_no_layer():
    model, inputs = transformer()
    result = layerdiff.check(model, "onnxruntime", inputs, budget="sqnr_db>=200")
    assert (result.verdict, result.findings) == ("divergent", [])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("fill", [np.nan, 0])
def test_tensors_without_digits_do_not_vote_on_the_precision(precision, fill):
    model, inputs = transformer()
    dump = planted(model, inputs, "N1", lambda y: np.full_like(y, fill), precision)
    result = layerdiff.check(model, dump, inputs)
    assert (blamed(result), result.to_dict()["precision"]["format"]) == (
        [("N1", "defect")],
        precision,
    )


def test_tensors_that_a_fault_saturates_do_not_vote_on_the_precision():
    text = "g (float[64] x) => (float[64] y) { a = Exp(x)\n b = Sin(a)\n c = Tanh(b)\n y = Neg(c) }"
    model, inputs = build(text), {"x": noise(64)}
    dump = planted(model, inputs, "B", lambda y: np.full_like(y, 64))
    result = layerdiff.check(model, dump, inputs)
    assert (blamed(result), result.to_dict()["precision"]["format"]) == ([("B", "defect")], "fp32")


def test_a_cube_near_zero_magnifies_an_error_that_is_within_its_limit():
    model = build(
        "g (float[64] x) => (float[64] y) { d = Sub(x, one)\n y = Pow(d, three) }",
        one=1.0,
        three=3.0,
    )
    x = np.where(np.arange(64) == 0, 1 + 2.0**-13, noise(64) + 4).astype(np.float32)
    d = x.astype(np.float64) - 1
    d[0] += 5 * 2.0**-8  # Five allowances in bf16; an element may be eight off.
    assert (
        layerdiff.check(model, {"y": (d**3).astype(np.float32)}, {"x": x}, precision="bf16").verdict
        == "match"
    )


@pytest.mark.parametrize(("gain", "culprits"), [(1, []), (1.0001, [("Y", "defect")])])
def test_a_fused_gelu_need_not_agree_with_its_tapped_parts(gain, culprits):
    model = build(
        """g (float[400] x) => (float[400] y) {
        d = Div(x, root) e = Erf(d) g = Add(e, one) p = Mul(x, g) y = Mul(p, half) }""",
        root=2**0.5,
        one=1.0,
        half=0.5,
    )
    x = np.linspace(-5, 3, 400, dtype=np.float32)
    exact = np.array([0.5 * v * math.erfc(-v / 2**0.5) for v in x.tolist()])
    dump = tapped(model, {"x": x}) | {"y": (gain * exact).astype(np.float32)}
    assert blamed(layerdiff.check(model, dump, {"x": x})) == culprits


def test_the_first_harmful_overflow_is_named_before_a_larger_one():
    model = build(
        """g (float[64] x, float[64] big) => (float[64] y) {
        a = Mul(x, x) r = Div(x, a) s = Add(r, small) b = Mul(big, big) q = Div(big, b) y = Add(s, q) }""",
        small=1e-4,
    )
    x = np.where(np.arange(64) < 2, 300, 200).astype(np.float32)
    result = layerdiff.check(model, "sim:fp16", {"x": x, "big": np.full(64, 300, np.float32)})
    assert blamed(result) == [("A", "precision"), ("B", "precision")]
    assert result.to_dict()["most_harmful"]["layer"] == "B"
