"""Each form of low-precision model, as its real quantiser makes it. The tuned model is measured with
ONNX Runtime alone, and so is what the quantiser makes of the printed arguments."""

import copy
import json
import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from layerdiff.reports import terminal, ticket
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel

import layerdiff
from networks import build, noise, weights

logging.getLogger("onnxruntime.quantization.matmul_nbits_quantizer").setLevel(logging.ERROR)


def run(model, sample):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source).run(["y"], sample)[0].astype(np.float64)


class Runtime(layerdiff.Backend):
    """ONNX Runtime without a child process for each variant."""

    def run(self, model, inputs, taps, sink):
        sink("y", run(model, inputs).astype(np.float32))


def worst_db(model, other, samples):
    pairs = [(run(model, x), run(other, x)) for x in samples]
    return min(10 * np.log10(np.sum(a**2) / (np.sum((a - b) ** 2) + 1e-30)) for a, b in pairs)


def printed(found):
    """The keywords of each call, from the terminal's text."""
    text = terminal.listing(*ticket.tuning({**found, "runtimes": {"versions": {}, "own": None}}))
    lines = [line.strip() for line in text.splitlines()]
    calls = [x.split(": ", 1) for x in lines if x.startswith(("for ", "then on its result, for "))]
    return [
        (label.split()[-1], eval(f"dict({arguments})", {"QuantType": QuantType}))
        for label, arguments in calls
    ]


def operators(file):
    return [node.op_type for node in onnx.load(file).graph.node]


@pytest.fixture
def dynamic(tmp_path):
    def quantise(model, **keywords):
        # Seven-bit weights keep the x86 kernels from saturating.
        file = tmp_path / "dynamic.onnx"
        quantization.quantize_dynamic(copy.deepcopy(model), file, reduce_range=True, **keywords)
        return onnx.load(file)

    return quantise


@pytest.fixture
def static(tmp_path):
    def quantise(model, samples, **keywords):
        remaining = iter(samples)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self):
                return next(remaining, None)

        onnx.save(model, tmp_path / "float.onnx")
        file = tmp_path / "static.onnx"
        quantization.quantize_static(
            tmp_path / "float.onnx",
            file,
            Reader(),
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            **keywords,
        )
        return onnx.load(file)

    return quantise


def four_bits(model, **keywords):
    quantiser = MatMulNBitsQuantizer(copy.deepcopy(model), block_size=16, **keywords)
    quantiser.process()
    return quantiser.model.model


def tune(model, quantised, samples, folder, decibels, **keywords):
    found = layerdiff.tune(
        model,
        Runtime(),
        samples,
        output=folder / "f.onnx",
        target_model=quantised,
        budget=f"sqnr_db>={decibels}",
        **keywords,
    )
    assert found["outcome"] == "fixed"
    assert worst_db(model, quantised, samples) < decibels
    assert worst_db(model, folder / "f.onnx", samples) >= decibels
    return found


def wide(size, gain):
    return np.where(np.arange(size) == 0, gain, 1)


def lookup(table_gain=1, gain=1, opset=17):
    """With a gain, column 0 of the table or of `w` is huge and unused, and leaves the rest few codes."""
    text = """g (int64[24] ids) => (float[24,32] y) {
        e = Gather(table, ids) a = MatMul(e, u) g = Gemm<transB = 1>(a, w, b) t = Tanh(g) y = MatMul(t, v) }"""
    used = (wide(32, 0) == 1)[:, None]
    model = build(
        text,
        opset,
        table=noise(40, 32, seed=7) * wide(32, table_gain),
        u=weights(32, 32) * used,
        w=weights(32, 32, seed=1) * wide(32, gain)[:, None],
        b=weights(32, seed=3),
        v=weights(32, 32, seed=2) * used,
    )
    return model, [{"ids": np.random.default_rng(i).integers(0, 40, 24)} for i in range(3)]


@pytest.mark.parametrize(
    ("gains", "node", "excluded"), [((1, 300), "G", ["G_MatMul"]), ((300, 1), "A", ["A", "E"])]
)
def test_a_dynamic_model(gains, node, excluded, dynamic, tmp_path):
    """The quantiser makes a MatMul and an Add of the Gemm, and transposes its weights in place.
    The first MatMul reads the codes of the table, so the two are promoted together."""
    model, samples = lookup(*gains)
    found = tune(model, dynamic(model), samples, tmp_path, 22)
    assert found["nodes"] == [node]
    assert "MatMulInteger" in operators(tmp_path / "f.onnx")
    assert found["files"] == [str(tmp_path / "f.onnx"), str(tmp_path / "f.nodes.json")]
    onnx.checker.check_model(tmp_path / "f.onnx", full_check=True)
    ((tool, keywords),) = printed(found)
    assert (tool, keywords["nodes_to_exclude"]) == ("quantize_dynamic", excluded)
    assert worst_db(model, dynamic(model, **keywords), samples) >= 22


def test_a_dynamic_model_that_the_optimiser_has_fused(dynamic, tmp_path):
    model, samples = lookup(gain=300)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(dynamic(model).SerializeToString(), options)
    assert "DynamicQuantizeMatMul" in operators(tmp_path / "fused.onnx")
    assert tune(model, tmp_path / "fused.onnx", samples, tmp_path, 22)["nodes"] == ["G"]


def convolutions():
    """Channel 0 of `c2` is huge and unused. The Relu nodes are dropped, and MaxPool moves codes."""
    text = """g (float[1,8,12,12] x) => (float[1,8] y) {
        c1 = Conv(x, w1) r1 = Relu(c1) s = Add(r1, x) c2 = Conv(s, w2) r2 = Relu(c2)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r2) c3 = Conv(p, w3)
        f = Flatten(c3) y = Gemm(f, w4) }"""
    model = build(
        text,
        w1=weights(8, 8, 1, 1),
        w2=weights(8, 8, 1, 1, seed=1) * wide(8, 0)[:, None, None, None]
        + 30.0 * (wide(8, 0) == 0)[:, None, None, None],
        w3=weights(8, 8, 1, 1, seed=2) * wide(8, 0)[:, None, None],
        w4=weights(288, 8, seed=3),
    )
    return model, [{"x": noise(1, 8, 12, 12, seed=i)} for i in range(3)]


@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_a_static_model(form, static, tmp_path):
    model, samples = convolutions()
    found = tune(model, static(model, samples, quant_format=form), samples, tmp_path, 20)
    assert "C2" in found["nodes"]
    assert "C1" not in found["nodes"]
    if form == QuantFormat.QOperator:
        assert {"QLinearConv", "QLinearAdd", "Conv", "Relu"} <= set(operators(tmp_path / "f.onnx"))
    ((tool, keywords),) = printed(found)
    assert tool == "quantize_static"
    assert worst_db(model, static(model, samples, quant_format=form, **keywords), samples) >= 20


def test_the_runtime_does_not_quantise_a_promoted_node_again(static, tmp_path):
    """It would do so to a Conv between DequantizeLinear and QuantizeLinear."""
    text = """g (float[1,8,6,6] x) => (float[1,8,6,6] y) {
        a = Conv(x, u) b = Conv(a, w) y = Conv(b, v) }"""
    model = build(
        text,
        u=np.diag(wide(8, 0.0))[..., None, None],
        w=weights(8, 8, 1, 1) * wide(8, 300)[:, None, None],
        v=np.eye(8)[..., None, None],
    )
    samples = [{"x": noise(1, 8, 6, 6, seed=i)} for i in range(3)]
    quantised = static(model, samples, quant_format=QuantFormat.QOperator)
    found = tune(model, quantised, samples, tmp_path, 20)
    assert found["nodes"] == ["B"]
    assert "WeightBiasQuantization" in found["notes"][0]


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_qdq_model_gets_16_bits_before_float(per_channel, static, tmp_path):
    model, samples = convolutions()
    quantised = static(model, samples, per_channel=per_channel)
    found = tune(model, quantised, samples, tmp_path, 20, raise_bits=True)
    assert (found["nodes"], found["formats"]["C2"]) == ([], "int16")
    overrides = json.loads((tmp_path / "f.overrides.json").read_text())
    assert overrides["activation_encodings"]["r2"][0]["bitwidth"] == 16
    assert overrides["param_encodings"]["w2"][0]["bitwidth"] == 16
    assert overrides["param_encodings"]["w1"][0]["bitwidth"] == 8
    ((_, keywords),) = printed(found)
    assert (
        worst_db(model, static(model, samples, per_channel=per_channel, **keywords), samples) >= 20
    )


def blocks(gain):
    """`w` has one huge and unused row in each block, and `u` and `v` are exact in 4 bits."""
    text = """g (float[8,32] x) => (float[8,32] y) {
        a = MatMul(x, u) m = MatMul(a, w) n = MatMul(m, k) y = MatMul(n, v) }"""
    rows = np.arange(32) % 16 == 0
    model = build(
        text,
        21,
        u=np.diag(~rows * 1.0),
        w=weights(32, 32) + gain * rows[:, None],
        k=weights(32, 32, seed=1),
        v=np.eye(32),
    )
    return model, [{"x": noise(8, 32, seed=i)} for i in range(3)]


@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
@pytest.mark.parametrize(
    ("raise_bits", "formats"),
    [(False, {"M": "fp32", "N": "fp32"}), (True, {"M": "fp32", "N": "int8"})],
)
def test_a_model_in_4_bits(form, raise_bits, formats, tmp_path):
    model, samples = blocks(gain=100)
    quantised = four_bits(model, quant_format=form, is_symmetric=True)
    found = tune(model, quantised, samples, tmp_path, 30, raise_bits=raise_bits)
    assert (found["precision"], found["formats"]) == ("int4", formats)
    assert found["nodes"] == [name for name in formats if formats[name] == "fp32"]
    (tool, keywords), *others = printed(found)
    assert (tool, len(others)) == ("MatMulNBitsQuantizer", raise_bits)
    remade = four_bits(model, quant_format=form, is_symmetric=True, **keywords)
    for _, keywords in others:
        remade = four_bits(remade, **keywords)
    assert worst_db(model, remade, samples) >= 30
    in_float = {x.name for x in remade.graph.initializer} & {"u", "w", "k", "v"}
    assert in_float == ({"w"} if raise_bits else {"w", "k"})


def test_a_table_in_4_bits_gets_8(tmp_path):
    model, samples = lookup(table_gain=4, opset=21)
    quantised = four_bits(model, op_types_to_quantize=("Gather",), quant_axes=(("Gather", 1),))
    found = tune(model, quantised, samples, tmp_path, 25, raise_bits=True)
    assert found["formats"] == {"E": "int8"}
    assert "GatherBlockQuantized" in operators(tmp_path / "f.onnx")


def overflowing():
    text = """g (float[4,32] x) => (float[4,32] y) {
        gain = Constant<value = float {1000000}>() h = MatMul(x, w) big = Mul(h, gain)
        small = Div(big, loss) y = MatMul(small, w) }"""
    return build(text, w=weights(32, 32), loss=1e6), [{"x": noise(4, 32, seed=i)} for i in range(3)]


def test_the_list_for_fp16_has_names_as_they_are(tmp_path):
    model, samples = overflowing()
    names = ["gain\\", 'it\'s "big"\n', "ünï: \x1b[0m"]
    for position, name in zip((0, 2, 3), names, strict=True):
        model.graph.node[position].name = name
    found = layerdiff.tune(model, "sim:fp16", samples, output=tmp_path / "f.onnx")
    ((tool, keywords),) = printed(found)
    assert (tool, sorted(keywords["node_block_list"])) == (
        "convert_float_to_float16",
        sorted(names),
    )
    assert "OnnxModel.convert_float_to_float16" in found["notes"][0]
    remade = OnnxModel(copy.deepcopy(model))
    remade.convert_float_to_float16(use_symbolic_shape_infer=False, **keywords)
    assert worst_db(model, remade.model, samples) >= 35


def test_nodes_without_names_are_listed_with_the_line_that_names_them(tmp_path):
    model, samples = overflowing()
    model.graph.node[0].name = model.graph.node[2].name = ""
    found = layerdiff.tune(model, "sim:fp16", samples, output=tmp_path / "f.onnx")
    ((_, keywords),) = printed(found)
    remade = OnnxModel(copy.deepcopy(model))
    exec(found["notes"][0].partition("first run: ")[2], {"model": remade.model})
    remade.convert_float_to_float16(use_symbolic_shape_infer=False, **keywords)
    assert worst_db(model, remade.model, samples) >= 35


def test_no_list_is_printed_for_nodes_that_share_a_name(tmp_path):
    model, samples = overflowing()
    model.graph.node[2].name = model.graph.node[1].name
    found = layerdiff.tune(model, "sim:fp16", samples, output=tmp_path / "f.onnx")
    assert (found["outcome"], printed(found)) == ("fixed", [])
    assert "here has no name of its own" in found["notes"][0]


def test_a_target_model_without_quantised_nodes_is_refused(tmp_path):
    model, samples = lookup()
    with pytest.raises(layerdiff.InputError, match="has no quantised node"):
        layerdiff.tune(
            model, Runtime(), samples, output=tmp_path / "f.onnx", target_model=lookup(gain=2)[0]
        )
