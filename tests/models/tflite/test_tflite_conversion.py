"""A .tflite file as the target model of what it was converted from."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import layerdiff
from networks import build
from tflite_faults import running
from tflite_models import Net, packed, quantised, set_values, unpacked, values_of, with_int8_weights
from tflite_networks import PICTURE, cnn, faults, floats, in_memory, source_of_cnn, with_fault

SOURCES = {"onnx": source_of_cnn, "tflite": lambda: (in_memory(cnn()), {"args_0": PICTURE})}
FORMS = {
    "float": cnn,
    "dynamic": lambda: with_int8_weights(cnn()),
    "int8": lambda: quantised(cnn(), [[PICTURE]]),
    "int8 at both ends": lambda: quantised(cnn(), [[PICTURE]], ends=np.int8),
    "int16": lambda: quantised(cnn(), [[PICTURE]], np.int16),
}


def converted(source, content, inputs):
    return layerdiff.check(source, running(content), inputs, target_model=in_memory(content))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("form", FORMS)
def test_a_healthy_conversion_matches(source, form):
    model, inputs = SOURCES[source]()
    result = converted(model, FORMS[form](), inputs)
    assert result.verdict == "match", str(result)
    assert len(result.to_dict()["layers"]) >= 7


@pytest.mark.parametrize("form", ["float", "int8"])
@pytest.mark.parametrize(
    ("fault", "layer", "node"),
    [("window flipped", "depthwise", "c2"), ("bias dropped", "wide", "c3")],
)
def test_a_fault_of_the_converter_is_named_in_the_source(form, fault, layer, node):
    model, inputs = source_of_cnn()
    content = with_fault(cnn(), fault, layer)
    result = converted(
        model, content if form == "float" else quantised(content, [[PICTURE]]), inputs
    )
    (finding,) = [x for x in result.to_dict()["findings"] if x["kind"] == "conversion"]
    makers = {x.output[0]: x.name for x in model.graph.node}
    assert makers[node] in finding["nodes"] and len(finding["nodes"]) <= 2


def test_a_range_that_clips_is_a_loss_of_precision():
    model = unpacked(quantised(cnn(), [[PICTURE]]))
    graph = model.subgraphs[0]
    next(t for t in graph.tensors if t.name == b"mean").quantization.scale /= 4
    bias = graph.tensors[graph.operators[-2].inputs[2]]
    bias.quantization.scale /= 4
    set_values(model, bias, 4 * values_of(model, bias))
    first = converted(in_memory(cnn()), packed(model), {"args_0": PICTURE}).first_divergent
    assert (first.layer, first.kind, first.cause.id) == ("mean", "precision", "clipping")


def test_numbered_inputs_and_outputs_are_paired_by_their_numbers():
    net = Net()
    second, first = net.input("b", [16]), net.input("a", [16])
    difference = net.add("SUB", "difference", [first, second], [16], schema.SubOptionsT())
    model = unpacked(
        net.finish(net.add("TANH", "t", [difference], [16]), difference, signature="s")
    )
    signature = model.signatureDefs[0]
    for keys in (signature.inputs, signature.outputs):
        keys[0].name, keys[1].name = keys[1].name, keys[0].name
    source = build(
        "g (float[16] p, float[16] q) => (float[16] d, float[16] y) { d = Sub(p, q) y = Tanh(d) }"
    )
    result = converted(source, packed(model), {"p": floats(16), "q": floats(16, seed=1)})
    assert result.verdict == "match" and not faults(result)
    assert "'args_0' is p" in str(result)


def test_an_output_with_the_channels_last():
    net = Net()
    content = net.finish(net.add("TANH", "t", [net.input("in", [1, 5, 6, 3])], [1, 5, 6, 3]))
    source = build("g (float[1,3,5,6] x) => (float[1,3,5,6] y) { y = Tanh(x) }")
    result = converted(source, content, {"x": floats(1, 3, 5, 6)})
    assert result.verdict == "match" and "the channels of x, y last" in str(result)


def test_inputs_that_do_not_fit_are_refused():
    source = build("g (float[1,3,9,9] x) => (float[1,3,9,9] y) { y = Tanh(x) }")
    with pytest.raises(layerdiff.InputError, match=r"takes 'args_0' \(float32\[1,10,12,3\]\), but"):
        converted(source, cnn(), None)
