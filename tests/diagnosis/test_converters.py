"""What ONNX Runtime's own quantisers, optimisers and converter write, as the target's model."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

import layerdiff
from networks import blamed, build, cnn, noise, tapped, transformer, weights
from zoo_forms import OneSample


def perceptron():
    model = build(
        """g (float[8,32] x) => (float[8,8] y) {
        a = MatMul(x, w1)
        b = Add(a, bias)
        r = Relu(b)
        c = MatMul(r, w2)
        t = Tanh(c)
        y = MatMul(t, w3) }""",
        w1=weights(32, 32),
        w2=weights(32, 32, seed=1),
        w3=weights(32, 8),
        bias=noise(32),
    )
    return model, {"x": noise(8, 32)}


def recurrent():
    model = build(
        """g (float[6,1,16] x) => (float[6,1,1,16] y) {
        h = LSTM<hidden_size = 16>(x, w, r)
        y = Tanh(h) }""",
        w=noise(1, 64, 16) / 4,
        r=noise(1, 64, 16, seed=1) / 4,
    )
    return model, {"x": noise(6, 1, 16)}


def residual():
    """Its 16 and 32 channels fill whole blocks, and its 20 do not."""
    model = build(
        """g (float[2,3,12,12] x) => (float[2,20,1,1] y) {
        c1 = Conv<pads = [1,1,1,1]>(x, w1, b1)
        r1 = Relu(c1)
        c2 = Conv<pads = [1,1,1,1]>(r1, w2)
        sum = Add(c2, r1)
        r2 = Relu(sum)
        pool = MaxPool<kernel_shape = [2,2], strides = [2,2]>(r2)
        c3 = Conv<pads = [1,1,1,1], group = 32>(pool, w3)
        up = Resize<mode = "linear">(c3, , scales)
        c4 = Conv(up, w4)
        mean = AveragePool<kernel_shape = [3,3], pads = [1,1,1,1]>(c4)
        c5 = Conv(mean, w5)
        y = GlobalAveragePool(c5) }""",
        w1=weights(32, 3, 3, 3),
        w2=weights(32, 32, 3, 3),
        w3=weights(32, 1, 3, 3),
        w4=weights(16, 32, 1, 1),
        w5=weights(20, 16, 1, 1),
        b1=noise(32),
        scales=[1.0, 1.0, 2.0, 2.0],
    )
    return model, {"x": noise(2, 3, 12, 12)}


def dynamically_quantised(model, folder):
    """With 7-bit weights, which saturate on no CPU."""
    onnx.save(model, folder / "float.onnx")
    quantize_dynamic(folder / "float.onnx", folder / "dynamic.onnx", reduce_range=True)
    return onnx.load(folder / "dynamic.onnx")


def optimised(model, folder):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    options.log_severity_level = 4
    ort.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "optimised.onnx")


def edit(model, name, change):
    tensor = next(t for t in model.graph.initializer if t.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))


def check(model, converted, inputs, **settings):
    result = layerdiff.check(model, "onnxruntime", inputs, target_model=converted, **settings)
    assert [layer.note for layer in result.layers if layer.status == "unchecked"] == []
    return result


@pytest.mark.parametrize("network", [perceptron, recurrent, cnn])
@pytest.mark.parametrize("fused", [False, True])
def test_dynamic_quantisation_matches(network, fused, tmp_path):
    model, inputs = network()
    converted = dynamically_quantised(model, tmp_path)
    result = check(model, optimised(converted, tmp_path) if fused else converted, inputs)
    assert result.verdict == "match", result


@pytest.mark.parametrize(
    ("network", "name", "culprit"), [(perceptron, "w2", "C"), (recurrent, "w", "H")]
)
def test_wrong_dynamic_weights_are_a_conversion(network, name, culprit, tmp_path):
    model, inputs = network()
    converted = dynamically_quantised(model, tmp_path)
    edit(converted, f"{name}_quantized", lambda codes: np.roll(codes, 1, -1))
    assert blamed(check(model, converted, inputs)) == [(culprit, "conversion")]


def test_an_optimised_model_is_paired_through_its_blocks(tmp_path):
    model, inputs = residual()
    result = check(model, optimised(model, tmp_path), inputs)
    assert result.verdict == "match", result
    assert {"r1", "r2", "pool", "c3", "up", "c4", "mean"} <= {x.tensor for x in result.layers}


def free_sized():
    """The optimiser cannot tell that the operands of the Add have one shape."""
    model = build(
        """g (float[1,3,rows,columns] x) => (float[1,4,?,?] y) {
        left = Conv<strides = [2,2], pads = [1,1,1,1]>(x, w1)
        right = Conv<strides = [2,2]>(x, w2)
        sum = Add(left, right)
        r = Relu(sum)
        y = Conv(r, w3) }""",
        w1=weights(12, 3, 3, 3),
        w2=weights(12, 3, 1, 1),
        w3=weights(4, 12, 1, 1),
    )
    return model, {"x": noise(1, 3, 12, 12)}


def test_blocks_are_followed_through_the_reshapes_around_a_sum(tmp_path):
    model, inputs = free_sized()
    converted = optimised(model, tmp_path)
    assert "Reshape" in {node.op_type for node in converted.graph.node}
    assert check(model, converted, inputs).verdict == "match"


def test_an_optimised_integer_model_is_paired_through_its_channel_last_tensors(tmp_path):
    model, inputs = residual()
    onnx.save(model, tmp_path / "float.onnx")
    settings = {"activation_type": QuantType.QUInt8, "reduce_range": True}
    quantize_static(tmp_path / "float.onnx", tmp_path / "qdq.onnx", OneSample(inputs), **settings)
    result = check(model, optimised(onnx.load(tmp_path / "qdq.onnx"), tmp_path), inputs)
    assert result.verdict == "match", result
    assert {"r1", "r2", "c3", "c4"} <= {layer.tensor for layer in result.layers}


def four_bit_lookup(form):
    model = build(
        "g (int64[8] ids) => (float[8,16] y) { rows = Gather(table, ids)  y = MatMul(rows, w) }",
        opset=21,
        table=noise(20, 64),
        w=weights(64, 16),
    )
    quantiser = MatMulNBitsQuantizer(
        onnx.ModelProto.FromString(model.SerializeToString()),
        block_size=32,
        quant_format=form,
        op_types_to_quantize=("MatMul", "Gather") if form == QuantFormat.QOperator else None,
    )
    quantiser.process()
    return model, quantiser.model.model, {"ids": np.arange(8) * 2}


@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_four_bit_weights_only_lose_precision(form):
    model, converted, inputs = four_bit_lookup(form)
    result = check(model, converted, inputs, budget="sqnr_db>=40")
    assert {finding.kind for finding in result.findings} == {"precision"}, result
    assert result.layers[-1].loss.weights > 0


def test_rounded_inputs_do_not_excuse_a_small_gain():
    _, converted, inputs = four_bit_lookup(QuantFormat.QDQ)
    taps = tapped(converted, inputs)
    dump = {"rows": taps["rows"], "y": taps["y"] * np.float32(1.003)}
    result = layerdiff.check(converted, dump, inputs, precision="fp32", profile="onnxruntime")
    assert [finding.kind for finding in result.findings] == ["defect"]


def test_renamed_tensors_are_paired_by_value_or_else_told_as_a_stretch():
    model, inputs = perceptron()
    converted = onnx.ModelProto.FromString(model.SerializeToString())
    for node in converted.graph.node:
        for names in (node.input, node.output):
            names[:] = [name + "_" if name in "abrct" else name for name in names]
    assert len(check(model, converted, inputs).layers) == 6
    edit(converted, "bias", lambda bias: bias * np.float32(1.01))
    assert [f.nodes for f in check(model, converted, inputs).findings] == [["B"]]
    edit(converted, "bias", np.flip)
    assert [f.nodes for f in check(model, converted, inputs).findings] == [["B"]]
    for tensor in converted.graph.initializer:  # No product below has the model's weights now.
        if len(tensor.dims) == 2 and tensor.name not in converted.graph.node[0].input:
            edit(converted, tensor.name, np.flip)
    result = check(model, converted, inputs)
    assert all(f.kind == "conversion" and "A" not in f.nodes for f in result.findings)
    assert "the 5 nodes from B to Y" in result.layers[-1].note


@pytest.mark.parametrize(("factor", "kind"), [(32767.0, "conversion"), (1e5, "precision")])
def test_a_clamped_constant_is_a_conversion_if_fp16_could_hold_it(factor, kind):
    model = build(
        """g (float[4,8] x) => (float[4,8] y) {
        t = Tanh(x)
        scaled = Mul(t, factor)
        y = Softsign(scaled) }""",
        factor=factor,
    )
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    converted = convert_float_to_float16(copy, max_finite_val=1e4, keep_io_types=True)
    result = check(model, converted, {"x": noise(4, 8) / 10000})
    assert blamed(result) == [("SCALED", kind)]
    notes = " ".join(layer.note or "" for layer in result.layers)
    assert ("10000 in place of 32767 in the constant 'factor'" in notes) == (kind == "conversion")


def test_a_clamped_mask_is_harmless():
    def network():
        return build(
            "g (float[4,8] x) => (float[4,8] y) { masked = Add(x, mask)  y = Softmax(masked) }",
            mask=np.triu(np.full((4, 8), -5e4), 3),
        )

    converted = convert_float_to_float16(network(), max_finite_val=1e4, keep_io_types=True)
    assert check(network(), converted, {"x": noise(4, 8)}).verdict == "match"


def test_a_layer_that_stays_in_fp32_is_held_to_fp32():
    model, inputs = perceptron()
    converted = convert_float_to_float16(perceptron()[0], keep_io_types=True)
    converted.graph.node.append(onnx.helper.make_node("Mul", ["y", "gain"], ["z"], "Z"))
    model.graph.node.append(converted.graph.node[-1])
    for one, gain in ((model, 1.0), (converted, 1.0005)):
        one.graph.initializer.append(numpy_helper.from_array(np.float32(gain), "gain"))
        one.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, [8, 8]))
    assert blamed(check(model, converted, inputs)) == [("Z", "conversion")]


FLOWS = {
    "If": """y = If(go) <
        then_branch = t () => (float[2,16] ty) { m = MatMul(h, w)  ty = Tanh(m) },
        else_branch = e () => (float[2,16] ey) { ey = Sigmoid(x) }>""",
    "Loop": """y = Loop(trips, go, x) <
        body = b (int64 i, bool on, float[2,16] s) => (bool more, float[2,16] next) {
            more = Identity(on)  m = MatMul(s, w)  a = Add(m, h)  next = Tanh(a) }>""",
}


@pytest.mark.parametrize("flow", FLOWS)
def test_the_inside_of_control_flow_is_judged_in_fp16(flow):
    def network():
        return build(
            f"g (float[2,16] x, bool go) => (float[2,16] y) {{ h = Relu(x)  {FLOWS[flow]} }}",
            w=weights(16, 16),
            trips=np.int64(2),
        )

    inputs = {"x": noise(2, 16), "go": np.array(True)}
    converted = convert_float_to_float16(network(), keep_io_types=True)
    healthy = check(network(), converted, inputs)
    assert healthy.verdict == "match" and "judged whole" not in str(healthy), healthy
    edit(converted, "w", np.transpose)
    first = check(network(), converted, inputs).first_divergent
    assert (first.kind, first.op) == ("conversion", "MatMul") and first.layer.startswith("Y[")


def test_a_quantiser_may_be_moved_up_to_a_node_with_several_results():
    """ONNX Runtime's optimiser then shows quantised values under the name of that result."""
    model = build(
        """g (float[5,1,8] x) => (float[1,1,5,8] y, float[1,1,8] last) {
        states, last = GRU<hidden_size = 8>(x, w, r)
        turned = Transpose<perm = [1,2,0,3]>(states)
        codes = QuantizeLinear(turned, step, zero)
        y = DequantizeLinear(codes, step, zero) }""",
        w=noise(1, 24, 8) / 3,
        r=noise(1, 24, 8, seed=1) / 3,
        step=np.float32(0.01),
        zero=np.int8(0),
    )
    assert layerdiff.check(model, "onnxruntime", {"x": noise(5, 1, 8)}).verdict == "match"


def test_a_quantised_mask_of_the_lowest_float_is_named(tmp_path):
    model, inputs = transformer()
    onnx.save(model, tmp_path / "model.onnx")
    quantize_static(
        tmp_path / "model.onnx",
        tmp_path / "qdq.onnx",
        OneSample(inputs),
        activation_type=QuantType.QUInt8,
        reduce_range=True,
    )
    quantised = onnx.load(tmp_path / "qdq.onnx")
    assert np.isneginf(tapped(quantised, inputs)["lowest_DequantizeLinear_Output"])
    result = layerdiff.check(model, "onnxruntime", inputs, target_model=quantised)
    causes = {finding.layer: finding.cause for finding in result.findings}
    assert causes["PENALTY"].id == "infinite_constant"
    assert "'lowest'" in causes["PENALTY"].text
    assert "mask constant" in causes["MASKED"].text


def test_a_model_that_is_quantised_only_inside_its_loop_has_the_budget_of_int8(tmp_path):
    model = build(
        """g (float[4,16] x) => (float[4,16] y) <int64 n = {3}, bool yes = {1}> {
        y = Loop(n, yes, x) <body = step (int64 i, bool go, float[4,16] h) => (bool on, float[4,16] next) {
            on = Identity(go)\n m = MatMul(h, w)\n next = Tanh(m) }> }""",
        w=weights(16, 16),
    )
    onnx.save(model, tmp_path / "model.onnx")
    quantised, inputs = tmp_path / "dynamic.onnx", {"x": noise(4, 16)}
    quantize_dynamic(
        tmp_path / "model.onnx",
        quantised,
        reduce_range=True,
        extra_options={"EnableSubgraph": True},
    )
    result = layerdiff.check(model, "onnxruntime", inputs, target_model=quantised)
    assert (result.verdict, result.to_dict()["precision"]["format"]) == ("match", "int8")
    # Nothing can be put back inside the Loop, so no remedy may be called tried.
    strict = layerdiff.check(
        model, "onnxruntime", inputs, target_model=quantised, budget="sqnr_db>=80"
    )
    assert {finding["remedy_trial"] for finding in strict.to_dict()["findings"]} == {None}


def test_a_quantiser_may_be_moved_up_into_a_unit():
    """The optimiser puts it before the Transpose, and shows its values as the Tanh's."""
    model = build(
        """g (int8[6,8] x) => (float[8,6] y) {
        real = DequantizeLinear(x, step, zero)
        squashed = Tanh(real)
        turned = Transpose(squashed)
        codes = QuantizeLinear(turned, step, zero)
        y = DequantizeLinear(codes, step, zero) }""",
        step=np.float32(0.01),
        zero=np.int8(0),
    )
    result = layerdiff.check(model, "onnxruntime", {"x": (noise(6, 8) * 40).astype(np.int8)})
    assert result.verdict == "match"
    assert "squashed" not in {layer.tensor for layer in result.layers}


def test_a_loop_that_reads_quantised_weights_is_judged_inside():
    def network(prologue, weight):
        return build(
            f"""g (float[2,16] x, bool go) => (float[2,16] y) {{
            {prologue}  h = Relu(x)  {FLOWS["Loop"]} }}""",
            trips=np.int64(2),
            **weight,
        )

    step, w = np.float32(0.008), weights(16, 16)
    model = network("", {"w": w})
    codes = np.round(w / step).astype(np.int8)
    converted = network("w = DequantizeLinear(codes, step)", {"codes": codes, "step": step})
    inputs = {"x": noise(2, 16), "go": np.array(True)}
    healthy = check(model, converted, inputs)
    assert healthy.verdict == "match" and "judged whole" not in str(healthy), healthy
    edit(converted, "codes", np.transpose)
    assert blamed(check(model, converted, inputs)) == [("Y[iteration 0]/MatMul_1", "conversion")]


def with_quantised_bias(bias, gain=1.0):
    """A layer with a dead channel, whose tiny weights leave its bias a tiny scale."""
    w = weights(32, 8) * np.float32([1e-9, *[1] * 7])
    text = "g (float[8,32] x) => (float[8,8] y) {{ {} a = Gemm({}, w, bias) y = Tanh(a) }}"
    source = build(text.format("", "x"), w=w, bias=bias)
    step, steps = np.float32(4 / 127), np.abs(w).max(0) / 127
    limits = np.iinfo(np.int32)
    codes = np.clip(np.round(np.float64(bias) * gain / (step * steps)), limits.min, limits.max)
    quantisers = """codes = QuantizeLinear(x, step, zero)
        real = DequantizeLinear(codes, step, zero)
        w = DequantizeLinear<axis = 1>(w_codes, steps)
        bias = DequantizeLinear<axis = 0>(bias_codes, bias_steps)"""
    target = build(
        text.format(quantisers, "real"),
        step=step,
        zero=np.int8(0),
        w_codes=np.round(w / steps).astype(np.int8),
        steps=steps,
        bias_codes=codes.astype(np.int32),
        bias_steps=step * steps,
    )
    return layerdiff.check(source, "onnxruntime", {"x": noise(8, 32)}, target_model=target)


def test_a_bias_that_does_not_fit_int32_loses_precision():
    assert with_quantised_bias(np.float32([0.05, *[0.5] * 7])).verdict == "match"
    (finding,) = with_quantised_bias(np.float32([2, *[0.5] * 7])).findings
    assert (finding.kind, finding.cause.id) == ("precision", "clipping")
    assert "bias does not fit int32" in finding.cause.text


def test_a_clipped_bias_does_not_excuse_the_other_channels():
    result = with_quantised_bias(np.float32([0.05, *[0.5] * 7]), gain=2)
    assert result.first_divergent.kind == "conversion"
