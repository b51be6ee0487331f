"""Faults that NumPy computes, with the cause and the remedy that they must get."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16

import layerdiff
from networks import build, noise, tapped, weights

RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 256, (2, 8, 5, 32)).astype(np.uint8)
WEIGHTS = RNG.integers(-127, 128, (2, 8, 32, 6)).astype(np.int8)


def cause_of(model, x, y):
    return layerdiff.check(model, {"y": y}, {"x": x}).first_divergent.cause


def paired(a, b):
    """A matrix product as PMADDUBSW takes it."""
    products = a.astype(int)[..., None] * b.astype(int)[..., None, :, :]
    return np.clip(products[..., ::2, :] + products[..., 1::2, :], -32768, 32767).sum(-2)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_integers_that_saturate(op, dtype):
    ends = np.iinfo(dtype)
    x, c = np.random.default_rng(1).integers(ends.min, ends.max, (2, 300))
    model = build(f"g ({dtype}[300] x) => ({dtype}[300] y) {{ y = {op}(x, c) }}", c=c.astype(dtype))
    y = {"Add": x + c, "Sub": x - c, "Mul": x * c}[op].clip(ends.min, ends.max)
    cause = cause_of(model, x.astype(dtype), y.astype(dtype))
    assert (cause.id, cause.confirmed) == ("saturation", True)


def test_pair_sums_in_a_batch_of_products():
    model = build(
        "g (uint8[2,8,5,32] x) => (int32[2,8,5,6] y) { y = MatMulInteger(x, w) }", w=WEIGHTS
    )
    cause = cause_of(model, CODES, paired(CODES, WEIGHTS).astype(np.int32))
    assert (cause.id, cause.confirmed, "reduce_range" in cause.remedy) == ("saturation", True, True)


@pytest.mark.parametrize("op", ["QLinearMatMul", "QLinearConv", "ConvInteger"])
def test_pair_sums_in_other_operators(op):
    x, w = CODES.reshape(80, 32), WEIGHTS[0, 0]
    y = paired(x, w).astype(np.int32)
    operands = "x, w"
    if op.startswith("QLinear"):
        operands = "x, one, zero, w, one, signed_zero, step, middle"
        y = (np.rint(y / 2048) + 128).clip(0, 255).astype(np.uint8)
    if "Conv" in op:
        x, w, y = x.T[None].copy(), w.T[..., None].copy(), y.T[None].copy()
    model = build(
        f"g (uint8{list(x.shape)} x) => ({y.dtype}{list(y.shape)} y) {{ y = {op}({operands}) }}",
        w=w,
        one=1.0,
        step=2048.0,
        zero=np.uint8(0),
        signed_zero=np.int8(0),
        middle=np.uint8(128),
    )
    cause = cause_of(model, x, y)
    assert (cause.id, cause.confirmed, "16 bits" in cause.text) == ("saturation", True, True)


@pytest.mark.parametrize(
    ("wanted", "narrow"),
    [
        ("wrap", lambda x: x.astype(np.int32)),
        ("saturation", lambda x: x.clip(-(2**31), 2**31 - 1)),
        ("low_precision", lambda x: x.astype(np.float32).astype(np.int64)),
    ],
)
def test_operands_that_are_narrowed(wanted, narrow):
    x = np.random.default_rng(1).integers(0, 2**33, 300)
    model = build("g (int64[300] x) => (int64[300] y) { y = Mod(x, n) }", n=[1009])
    cause = cause_of(model, x, (narrow(x) % 1009).astype(np.int64))
    assert (cause.id, cause.confirmed) == (wanted, True)


def test_a_maximum_that_skips_nan():
    x = noise(40, 8)
    x[::3, 2] = np.nan
    model = build("g (float[40,8] x) => (float[40,1] y) { y = ReduceMax<axes = [1]>(x) }")
    assert cause_of(model, x, np.nanmax(x, 1, keepdims=True)).id == "dropped_nan"


@pytest.mark.parametrize(
    ("node", "kernel", "named"),
    [
        ("Elu<alpha = 0.5>(x)", lambda x: np.where(x > 0, x, np.expm1(x)), "'alpha' of 0.5"),
        ("CumSum<reverse = 1>(x, one)", lambda x: x.cumsum(1), "'reverse' of 1"),
        ("Trilu(x, one)", np.triu, "'one'"),
        ("Clip(x, low, high)", lambda x: np.maximum(x, -1), "'high'"),
    ],
)
def test_what_is_ignored_is_named(node, kernel, named):
    model = build(
        f"g (float[20,20] x) => (float[20,20] y) {{ y = {node} }}", one=1, low=-1.0, high=0.5
    )
    cause = cause_of(model, noise(20, 20), kernel(noise(20, 20)))
    assert (cause.id, cause.confirmed, named in cause.text) == ("ignored_attribute", True, True)


@pytest.mark.parametrize("blank", [0, 3, 1e-30 * noise(20, 20, seed=1)], ids=["0", "3", "tiny"])
@pytest.mark.parametrize("node", ["MatMul(x, w)", "Mul(x, w)", "Tanh(x)"])
def test_a_blank_tensor_confirms_nothing(node, blank):
    model = build(f"g (float[20,20] x) => (float[20,20] y) {{ y = {node} }}", w=weights(20, 20))
    cause = cause_of(model, noise(20, 20), np.zeros((20, 20), np.float32) + blank)
    assert (cause.id, cause.confirmed) == ("unknown", False)


def test_a_bias_that_has_its_own_add_is_not_told_to_get_one():
    model = build("g (float[20,20] x) => (float[20,20] y) { y = Add(x, b) }", b=noise(20))
    cause = cause_of(model, noise(20, 20), noise(20, 20))
    assert (cause.id, "'b'" in cause.text, "Add" in cause.remedy) == ("missing_bias", True, False)


def test_the_constant_that_fp16_clamps_is_named():
    model = build(
        "g (float[2,4,8] x) => (float[2,4,8] y) { y = BatchNormalization(x, s, b, b, var) }",
        s=np.full(4, 1e3),
        b=np.zeros(4),
        var=[1e4, 9.8e7, 2e4, 3e4],
    )
    half = convert_float_to_float16(
        onnx.ModelProto.FromString(model.SerializeToString()), keep_io_types=True
    )
    finding = layerdiff.check(
        model, inputs={"x": noise(2, 4, 8)}, target_model=half
    ).first_divergent
    assert "the variance 'var' reaches 9.8e+07" in finding.cause.text
    assert finding.remedy_trial.cured


def test_a_mask_that_a_converter_clamps_is_no_fault():
    def masked(lowest):
        return build(
            """g (float16[8,8] x) => (float16[8,8] y) { a = Add(x, mask)\n y = Softmax(a) }""",
            mask=np.where(np.arange(8) > 5, lowest, 0).astype(np.float16),
        )

    model = build(
        "g (float[8,8] x) => (float[8,8] y) { a = Add(x, mask)\n y = Softmax(a) }",
        mask=np.where(np.arange(8) > 5, -1e9, 0),
    )
    assert (
        layerdiff.check(model, inputs={"x": noise(8, 8)}, target_model=masked(-1e4)).verdict
        == "match"
    )


@pytest.mark.parametrize(("outlier", "is_channel"), [(np.s_[:, 3], False), (np.s_[..., 3], True)])
def test_an_outlier_is_sought_among_the_channels_of_what_is_quantised(
    outlier, is_channel, tmp_path
):
    x = noise(1, 16, 32)
    x[outlier] *= 300
    w = np.sign(weights(32, 32)) / 8  # Its codes hold these exactly.
    w[3] = 0
    model = build(
        "g (float[1,16,32] x) => (float[1,16,32] y) { a = MatMul(x, w)\n y = Tanh(a) }", w=w
    )
    quantize_dynamic(
        onnx.ModelProto.FromString(model.SerializeToString()),
        tmp_path / "q.onnx",
        reduce_range=True,
    )
    finding = layerdiff.check(
        model, inputs={"x": x}, target_model=tmp_path / "q.onnx"
    ).first_divergent
    assert ("outlier channel 3 of axis 2" in finding.cause.text) == is_channel
    assert "axis 1" not in finding.cause.text
    assert f"{np.abs(x).max():.4g}" in finding.cause.text
    assert finding.remedy_trial.cured


@pytest.mark.parametrize("per_channel", [False, True])
def test_only_weights_with_one_scale_are_told_to_get_more(per_channel):
    w = weights(32, 8)
    w[0] = 30
    scale = (np.abs(w).max(0) if per_channel else np.abs(w).max()) / 127
    x = noise(16, 32)
    x[:, 0] = 0
    head = "g (float[16,32] x) => (float[16,8] y)"
    quantised = build(
        head + "{ w = DequantizeLinear(codes, scale)\n y = MatMul(x, w) }",
        codes=np.rint(w / scale).astype(np.int8),
        scale=scale,
    )
    model = build(head + "{ y = MatMul(x, w) }", w=w)
    result = layerdiff.check(model, tapped(quantised, {"x": x}), {"x": x}, target_model=quantised)
    cause = result.first_divergent.cause
    assert "weights 'w'" in cause.text
    assert ("for each channel" in cause.remedy) != per_channel


@pytest.mark.parametrize(
    ("middle", "gain_after", "places"),
    [
        (
            "b = Relu(a) y = Neg(b)",
            np.negative,
            "A; or, with the same result, a like fault in B or Y",
        ),
        (
            "b = Relu(a) c = Identity(b) d = Identity(c) y = Neg(d)",
            np.negative,
            "A; or, with the same result, a like fault in one of 4 other nodes, from B to Y",
        ),
        ("b = Relu(a) y = Tanh(b)", np.tanh, "A; or, with the same result, a like fault in B"),
    ],
)
def test_a_cause_names_each_untapped_node_that_it_fits(middle, gain_after, places):
    """A gain passes through Relu, Identity and Neg unchanged, but not through Tanh."""
    x, w = np.random.default_rng(2).normal(0, 0.3, (2, 32, 32)).astype(np.float32)
    model = build(f"g (float[32,32] x) => (float[32,32] y) {{ a = MatMul(x, w) {middle} }}", w=w)
    cause = cause_of(model, x, gain_after(np.float32(1.1) * np.maximum(x @ w, 0)))
    assert cause.text == f"the result is scaled by 1.1, in {places}"


def test_weights_that_never_arrive_are_not_a_gain():
    x, w = np.random.default_rng(2).normal(0, 0.3, (2, 32, 32)).astype(np.float32)
    model = build("g (float[32,32] x) => (float[32,32] y) { y = Gemm(x, w, b) }", w=w, b=w[0])
    cause = cause_of(model, x, np.tile(w[0], (32, 1)))
    assert (cause.id, cause.confirmed) == ("missing_operand", True)


def test_a_cause_that_fits_one_untapped_node_names_it_alone():
    x, w = np.random.default_rng(2).normal(0, 0.3, (2, 32, 32)).astype(np.float32)
    model = build("g (float[32,32] x) => (float[32,32] y) { a = MatMul(x, w) y = Tanh(a) }", w=w)
    cause = cause_of(model, x, np.float32(1.1) * np.tanh(x @ w))
    assert (cause.text, cause.confirmed) == ("the result is scaled by 1.1, in Y", True)
