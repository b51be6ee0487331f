"""Converted and quantised models against their float source."""

import json

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import layerdiff
from networks import blamed, build, cnn, noise, tapped, transformer, weights
from trials import quantise


def edited(model, name, change):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    (tensor,) = [t for t in copy.graph.initializer if t.name == name]
    old = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(change(old), old.dtype), name))
    return copy


def optimised(model, inputs, folder):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "optimised.onnx")


def dynamic(model, inputs, folder):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_dynamic(
        folder / "float.onnx", folder / "q.onnx", weight_type=quantization.QuantType.QUInt8
    )
    return onnx.load(folder / "q.onnx")


def static(**options):
    def convert(model, inputs, folder):
        products = {"op_types_to_quantize": ["MatMul"]} if "ids" in inputs else {}
        return quantise(model, [inputs], **products, **options)

    return convert


U8, U16 = quantization.QuantType.QUInt8, quantization.QuantType.QUInt16
CONVERTERS = {
    "fp16": lambda model, *_: convert_float_to_float16(
        onnx.ModelProto.FromString(model.SerializeToString())
    ),
    "fp16-io": lambda model, *_: convert_float_to_float16(
        onnx.ModelProto.FromString(model.SerializeToString()), keep_io_types=True
    ),
    "optimised": optimised,
    "dynamic": dynamic,
    "qdq": static(),
    "qdq-16": static(activation_type=U16),
    "qoperator": static(quant_format=quantization.QuantFormat.QOperator, activation_type=U8),
}


@pytest.mark.parametrize("network", [cnn, transformer])
@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.slow
def test_faithful_conversions_match(network, converter, tmp_path):
    model, inputs = network()
    # By default ONNX Runtime may round 16-bit activations to 8 bits inside a MatMul, which is a defect.
    options = {"session.qdq_matmulnbits_accuracy_level": 1} if converter == "qdq-16" else {}
    result = layerdiff.check(
        model,
        "onnxruntime",
        inputs,
        options=options,
        target_model=CONVERTERS[converter](model, inputs, tmp_path),
    )
    assert result.verdict == "match", str(result)
    assert len(result.layers) >= len(model.graph.node) // 2


@pytest.mark.parametrize("converter", ["fp16", "optimised", "qdq", "qoperator"])
@pytest.mark.slow
def test_other_weights_are_a_conversion_finding(converter, tmp_path):
    model, inputs = cnn()
    converted = CONVERTERS[converter](
        edited(model, "w2", lambda w: w.swapaxes(2, 3)), inputs, tmp_path
    )
    (finding,) = layerdiff.check(model, "onnxruntime", inputs, target_model=converted).findings
    assert (finding.kind, finding.cause.id) == ("conversion", "transposed_operand")
    assert "C2" in finding.nodes


@pytest.mark.slow
def test_a_folded_batch_norm_may_keep_the_name_of_its_conv():
    w, gain, mean = weights(4, 3, 1, 1), noise(4) + 3, noise(4, seed=1)
    head = "g (float[1,3,5,5] x) => (float[1,4,5,5] y)"
    source = build(
        head
        + "{ c = Conv(x, w)\n n = BatchNormalization<epsilon = 0.0>(c, gain, zero, mean, one)\n y = Tanh(n) }",
        w=w,
        gain=gain,
        mean=mean,
        zero=np.zeros(4),
        one=np.ones(4),
    )
    folded = build(
        head + "{ c = Conv(x, w, b)\n y = Tanh(c) }",
        w=w * gain[:, None, None, None],
        b=-mean * gain,
    )
    result = layerdiff.check(source, "onnxruntime", target_model=folded)
    assert (result.verdict, [layer.nodes for layer in result.layers]) == (
        "match",
        [["C", "N"], ["Y"]],
    )
    (finding,) = layerdiff.check(
        source, "onnxruntime", target_model=edited(folded, "b", lambda b: -b)
    ).findings
    assert finding.kind == "conversion"
    assert "C" in finding.nodes


@pytest.mark.slow
def test_layers_rescaled_against_each_other_still_match():
    model, inputs = cnn()
    equalised = edited(
        edited(edited(model, "w4", lambda w: w * 3), "b4", lambda b: b * 3), "w5", lambda w: w / 3
    )
    assert layerdiff.check(model, "onnxruntime", inputs, target_model=equalised).verdict == "match"


@pytest.mark.slow
def test_a_dropped_relu_that_nothing_replaces():
    model, inputs = cnn()
    broken = edited(quantise(model, [inputs]), "r1_zero_point", lambda z: 0)
    broken = edited(broken, "r1_scale", lambda s: s * 2)
    first = layerdiff.check(model, "onnxruntime", inputs, target_model=broken).first_divergent
    assert (first.nodes, first.kind, first.cause.id) == (
        ["C1", "R1"],
        "conversion",
        "missing_activation",
    )


@pytest.mark.parametrize(
    ("factor", "cause", "part"), [(100, "coarse_scale", "rounding"), (0.2, "clipping", "clipping")]
)
def test_a_bad_scale_is_a_precision_finding(factor, cause, part):
    model, inputs = cnn()
    broken = edited(quantise(model, [inputs]), "c2_scale", lambda s: s * factor)
    result = layerdiff.check(
        model, "onnxruntime", inputs, target_model=broken, budget="sqnr_db>=30"
    )
    assert (blamed(result), result.first_divergent.cause.id) == ([("C2", "precision")], cause)
    assert next(layer for layer in result.layers if layer.name == "C2").loss[part] > 0.9


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("big = Mul(x, outlier)\n y = Div(big, outlier)", "outlier channel 3"),
        ("big = Add(x, mask)\n y = Softmax(big)", "mask constant"),
        (
            "far = Mul(x, thousand)\n big = Concat<axis = 1>(x, far)\n y = Slice(big, start, end, axis)",
            "Concat",
        ),
    ],
)
def test_what_makes_a_scale_coarse_is_named(body, reason):
    model = build(
        f"g (float[16,8] x) => (float[16,8] y) {{ {body} }}",
        outlier=np.where(np.arange(8) == 3, 500.0, 1),
        mask=np.where(np.arange(8) > 5, -1e4, 0),
        thousand=1e3,
        start=[0],
        end=[8],
        axis=[1],
    )
    result = layerdiff.check(model, "sim:int8")
    assert blamed(result) == [("BIG", "precision")]
    assert reason in result.first_divergent.cause.text


def test_simulated_formats_lose_about_six_decibels_a_bit():
    model = build("g (float[64,64] x) => (float[64,64] y) { y = MatMul(x, w) }", w=weights(64, 64))
    w8, w4 = (layerdiff.check(model, target).layers[0] for target in ("sim:w8a16", "sim:w4a16"))
    assert w8.total.sqnr_db - w4.total.sqnr_db == pytest.approx(20 * np.log10(127 / 7), abs=1)
    assert w4.loss.weights > 0.99


@pytest.mark.parametrize("version", ["0.6.1", "1.0.0"])
def test_encodings_files(version, tmp_path):
    w, x = weights(8, 2), noise(4, 8)
    model = build("g (float[4,8] x) => (float[4,2] y) { y = MatMul(x, w) }", w=w)
    if version == "1.0.0":
        scales = np.array([[0.125, 0.25], [0.0625, 0.5]])
        document = {
            "activation_encodings": [
                {
                    "name": "x",
                    "bw": 8,
                    "dtype": "INT",
                    "enc_type": "PER_TENSOR",
                    "scale": [0.03125],
                    "offset": [-100],
                }
            ],
            "param_encodings": [
                {
                    "name": "w",
                    "bw": 4,
                    "enc_type": "PER_BLOCK",
                    "block_size": 4,
                    "scale": scales.T.ravel().tolist(),  # By output channel.
                    "offset": [-8] * 4,
                }
            ],
        }
        step = np.repeat(scales, 4, 0)
    else:
        step = np.array([0.125, 0.25])
        document = {
            "activation_encodings": {"x": [{"bitwidth": 8, "min": -3.125, "max": 4.84375}]},
            "param_encodings": {"w": [{"bitwidth": 4, "scale": s, "offset": -8} for s in step]},
        }
    (tmp_path / "e.json").write_text(json.dumps({"version": version, **document}))
    want = (np.round(x * 32).clip(-100, 155) / 32) @ (np.round(w / step).clip(-8, 7) * step)
    result = layerdiff.check(
        model,
        "sim:int8",
        {"x": x},
        options={"encodings": tmp_path / "e.json"},
        reference={"y": want},
    )
    assert result.layers[0].total.max_abs == 0


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.int8, np.int16, ml_dtypes.float8_e4m3fn])
@pytest.mark.slow
def test_each_type_of_code_on_onnx_runtime(dtype):
    model = build(
        """g (float[4,8] x) => (float[4,8] y) { q = QuantizeLinear<block_size = 4>(x, scale, zero)
        d = DequantizeLinear<block_size = 4>(q, scale, zero)\n y = Tanh(d) }""",
        opset=21,
        scale=np.abs(noise(4, 2)) / 8 + 0.1,
        zero=np.zeros((4, 2), dtype),
    )
    result = layerdiff.check(model, "onnxruntime")
    assert (result.verdict, [layer.nodes for layer in result.layers]) == (
        "match",
        [["Q"], ["D", "Y"]],
    )


@pytest.mark.parametrize(
    ("down", "up", "verdict"),
    [(0.012, 0.012, "match"), (0, 0.024, "divergent"), (0.15, 0.15, "divergent")],
)
def test_rare_even_steps_are_healthy(down, up, verdict):
    model = build(
        """g (int8[64,64] x) => (int8[64,64] y) { a = DequantizeLinear(x, scale)\n b = DequantizeLinear(w, scale)
        product = MatMul(a, b)\n y = QuantizeLinear(product, step, zero) }""",
        w=(noise(64, 64, seed=1) * 20).astype(np.int8),
        scale=0.02,
        step=0.07,
        zero=np.int8(0),
    )
    inputs = {"x": (noise(64, 64) * 20).astype(np.int8)}
    dump = tapped(model, inputs)
    dump["y"] += (
        np.random.default_rng(0)
        .choice([-1, 0, 1], (64, 64), p=[down, 1 - down - up, up])
        .astype(np.int8)
    )
    result = layerdiff.check(model, dump, inputs)
    assert (result.verdict, [layer.nodes for layer in result.layers]) == (
        verdict,
        [["A", "B", "PRODUCT", "Y"]],
    )


@pytest.mark.slow
def test_onnx_runtimes_fused_encoder_operators():
    model = build(
        """g (int32[2,6] ids, int32[2,6] mask) => (float[2,6,8] y) {
        e, lengths = com.microsoft.EmbedLayerNormalization(ids, mask, words, places, kinds, gain, shift, mask)
        a = com.microsoft.Attention<num_heads = 2>(e, w, b, lengths)
        again = com.microsoft.Attention<num_heads = 4>(a, w, b, mask)
        y = com.microsoft.SkipLayerNormalization(again, e, gain, shift) }""",
        words=noise(9, 8),
        places=noise(7, 8),
        kinds=noise(2, 8),
        gain=noise(8),
        shift=noise(8, seed=1),
        w=weights(8, 24),
        b=noise(24),
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    inputs = {"ids": np.arange(12).reshape(2, 6) % 9, "mask": np.arange(6) < np.array([[6], [4]])}
    assert layerdiff.check(model, "onnxruntime", inputs).verdict == "match"


def test_any_code_is_right_for_zero_over_zero():
    model = build(
        """g (uint8[2,64] a, uint8[2,1] b) => (uint8[2,64] y) <uint8 mid = {128}> {
        x = DequantizeLinear(a, s, mid) d = DequantizeLinear(b, s) r = Div(x, d)
        q = QuantizeLinear(r, s, mid) f = DequantizeLinear(q, s, mid) m = Mul(f, g)
        y = QuantizeLinear(m, s, mid) }""",
        s=0.05,
        g=1 + noise(64) / 4,
    )
    a = np.stack([np.arange(96, 160), np.full(64, 128)]).astype(np.uint8)
    inputs = {"a": a, "b": np.array([[17], [0]], np.uint8)}
    y = tapped(model, inputs)["y"]
    y[1] = 255
    assert not layerdiff.check(model, {"y": y}, inputs).findings


def test_a_change_that_bf16_could_hide_is_not_blamed_on_the_kernel():
    """Tanh for Erf is within what bf16 allows an approximation, and far worse than its rounding."""
    text = "g (float[8,64] x) => (float[8,64] y) { e = Erf(x)\n y = Neg(e) }"
    model, changed, inputs = build(text), build(text.replace("Erf", "Tanh")), {"x": noise(8, 64)}
    result = layerdiff.check(model, "sim:bf16", inputs, target_model=changed)
    assert [(f.op, f.kind) for f in result.findings] == [("Erf", "conversion")]

    # The same tensors from the user's own model are the runtime's fault.
    result = layerdiff.check(model, tapped(changed, inputs), inputs, precision="bf16")
    assert [(f.op, f.kind) for f in result.findings] == [("Erf", "defect")]
