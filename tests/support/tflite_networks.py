"""Small .tflite files, and the ways to check them."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import layerdiff
from layerdiff import _core
from layerdiff.contracts.model_file import ModelFile
from layerdiff.contracts.model_format import OutsideEvaluator
from layerdiff.models.tflite.model import TfliteModel
from networks import build
from tflite_faults import FAULTS
from tflite_models import Net, packed, unpacked

RELU = schema.ActivationFunctionType.RELU
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def floats(*shape, seed=0, size=1):
    return (size * np.random.default_rng([seed, *shape]).normal(size=shape)).astype(np.float32)


PICTURE = floats(1, 10, 12, 3)
WEIGHTS = {
    "w1": floats(8, 3, 3, 3, size=0.3),
    "b1": floats(8, size=0.5),
    "w2": floats(8, 1, 3, 3, size=0.3),
    "b2": floats(8, seed=1, size=0.5),
    "w3": floats(16, 8, 1, 1, size=0.3),
    "b3": floats(16, size=0.5),
    "w4": floats(10, 16, size=0.3),
    "b4": floats(10, size=0.5),
}
"""In PyTorch's layout."""


def cnn(signature="serving_default"):
    """It takes `PICTURE`, with the channels last."""
    net, w = Net(), WEIGHTS
    x = net.input("picture", PICTURE.shape)
    options = schema.Conv2DOptionsT(SAME, 1, 1, RELU)
    stem = net.add(
        "CONV_2D", "stem", [x, np.moveaxis(w["w1"], 1, -1), w["b1"]], [1, 10, 12, 8], options
    )
    options = schema.DepthwiseConv2DOptionsT(SAME, 1, 1, 1, RELU)
    operands = [stem, np.transpose(w["w2"], (1, 2, 3, 0)), w["b2"]]
    y = net.add("DEPTHWISE_CONV_2D", "depthwise", operands, [1, 10, 12, 8], options)
    y = net.add("ADD", "residual", [stem, y], [1, 10, 12, 8], schema.AddOptionsT())
    y = net.add("MAX_POOL_2D", "pool", [y], [1, 5, 6, 8], schema.Pool2DOptionsT(VALID, 2, 2, 2, 2))
    options = schema.Conv2DOptionsT(VALID, 1, 1, RELU)
    y = net.add(
        "CONV_2D", "wide", [y, np.moveaxis(w["w3"], 1, -1), w["b3"]], [1, 5, 6, 16], options
    )
    y = net.add("MEAN", "mean", [y, [1, 2]], [1, 16], schema.ReducerOptionsT())
    options = schema.FullyConnectedOptionsT()
    y = net.add("FULLY_CONNECTED", "logits", [y, w["w4"], w["b4"]], [1, 10], options)
    return net.finish(y, signature=signature)


def source_of_cnn():
    """As ONNX, with the channels first, and its inputs."""
    model = build(
        """g (float[1,3,10,12] x) => (float[1,10] y) {
        c1 = Conv<pads = [1,1,1,1]>(x, w1, b1) r1 = Relu(c1)
        c2 = Conv<pads = [1,1,1,1], group = 8>(r1, w2, b2) r2 = Relu(c2) sum = Add(r1, r2)
        p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(sum) c3 = Conv(p, w3, b3) r3 = Relu(c3)
        m = GlobalAveragePool(r3) f = Flatten(m) y = Gemm<transB = 1>(f, w4, b4) }""",
        **WEIGHTS,
    )
    return model, {"x": np.ascontiguousarray(np.moveaxis(PICTURE, -1, 1))}


def with_fault(content, fault, layer):
    model = unpacked(content)
    graph = model.subgraphs[0]
    names = [graph.tensors[operator.outputs[0]].name.decode() for operator in graph.operators]
    assert FAULTS[fault](model, graph.operators[names.index(layer)])
    return packed(model)


def in_memory(content, **options):
    return ModelFile("tflite", "model.tflite", content, options)


def by_reference(content, inputs, **options):
    """The outputs as layerdiff's reference computes them."""
    outside = OutsideEvaluator()
    model = TfliteModel(in_memory(content, **options), "model", outside)
    assert not model.notes
    found = model.evaluate(_core.Interpreter(outside), inputs, model.outputs)
    return [found[name] for name in model.outputs]


def check(content, target, inputs=None, **keywords):
    return layerdiff.check(in_memory(content), target, inputs, **keywords)


def faults(result):
    return [(x.layer, x.kind) for x in result.findings if x.kind != "precision"]


def variants(result):
    return {layer["variant"] for layer in result.to_dict()["layers"]} - {None, ""}
