"""Whether a blamed kernel is really wrong, found without layerdiff.

A fault can be real although the outputs hide it. So the blamed nodes are cut out, and run alone on
the target. They read what an unoptimised run of the whole model gives them.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from direct import Feeds, Outputs, on_onnxruntime, on_target, showing, sqnr

LEAST_DB = 35
"""One kernel loses less than this in every float format that the zoo's targets use. Chosen."""
SUBGRAPH_OPS = ("If", "Loop", "Scan")
"""These can read more than their inputs."""


def nodes_named(graph: onnx.GraphProto, names: list[str]) -> list[onnx.NodeProto]:
    """With the nodes that make their constants, such as a weight's DequantizeLinear. A node without
    a name is called by its operator and its position."""
    nodes = [n for i, n in enumerate(graph.node) if (n.name or f"{n.op_type}_{i}") in names]
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    makers = []
    for node in graph.node:
        if node.op_type not in SUBGRAPH_OPS and constants.issuperset(node.input):
            constants.update(node.output)
            makers.append(node)
    for maker in reversed(makers):
        if maker not in nodes and any(x in node.input for x in maker.output for node in nodes):
            nodes.insert(0, maker)
    return nodes


def cut_out(
    model: onnx.ModelProto, names: list[str], feeds: Feeds
) -> tuple[onnx.ModelProto, Feeds]:
    nodes = nodes_named(model.graph, names)
    read = {x for node in nodes for x in node.input if x}
    weights = [tensor for tensor in model.graph.initializer if tensor.name in read]
    read -= {tensor.name for tensor in weights} | {x for node in nodes for x in node.output}
    result = nodes[-1].output[0]
    whole = showing(model, (read | {result}) - set(feeds))
    outputs = on_onnxruntime(whole.SerializeToString(), feeds, optimise=False)
    values = dict(zip((value.name for value in whole.graph.output), outputs, strict=True))
    values.update(feeds)

    def declared(tensor: str) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(values[tensor].dtype)
        return helper.make_tensor_value_info(tensor, kind, values[tensor].shape)

    inputs = [declared(tensor) for tensor in sorted(read)]
    graph = helper.make_graph(nodes, "kernel", inputs, [declared(result)], weights)
    cut = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return cut, {tensor: values[tensor] for tensor in read}


def exact(cut: onnx.ModelProto, feeds: Feeds) -> Outputs:
    """Unoptimised, ONNX Runtime computes in floats, but its integer products can saturate."""
    if any(node.op_type.endswith("Integer") for node in cut.graph.node):
        return [np.asarray(y) for y in ReferenceEvaluator(cut).run(None, dict(feeds))]
    return on_onnxruntime(cut.SerializeToString(), feeds, optimise=False)


def is_wrong_alone(file: Path, names: list[str], target: str, feeds: Feeds) -> bool:
    """Codes are wrong if one is over a step off, and booleans if one differs."""
    cut, given = cut_out(onnx.load(file), names, feeds)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(cut, Path(folder) / "kernel.onnx")
        (actual,), _ = on_target(target, Path(folder) / "kernel.onnx", given)
    (expected,) = exact(cut, given)
    if expected.dtype.kind == "f" or expected.shape != actual.shape:
        return sqnr([expected], [actual]) < LEAST_DB
    if expected.dtype == bool:
        return not np.array_equal(expected, actual)
    return bool(np.abs(expected.astype(np.int64) - actual).max() > 1)
