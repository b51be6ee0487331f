"""The graph of a quantised copy of a module: the model's own, with the copy's quantisers in it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import ir

from ..._core import Unsupported
from ..onnx.model import Held, OnnxModel
from .borders import is_folded
from .hooks import modules_by_path
from .module_model import ModuleModel
from .program import exporting
from .quantised_modules import DynamicInput, QuantisedLayer
from .quantisers import WHOLE_ROW, constant, fitted_to
from .tensors import to_array

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_CODES = {torch.quint8: np.uint8, torch.qint8: np.int8}


class _Builder:
    """An attribute such as `Relu` appends a node, and returns the name of its result."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.scope = ""
        self._numbers = itertools.count()

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return partial(self._add, operator)

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        if "value" in attributes:
            attributes["value"] = ir.serde.serialize_tensor(attributes["value"])
        name = f"{self.scope}/{operator}_{next(self._numbers)}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name


def quantised_graph(
    model: ModuleModel,
    module: Any,
    layers: Mapping[str, QuantisedLayer],
    moved: Callable[[Sequence[Any]], list[Any]],
) -> OnnxModel:
    """`moved` brings inputs to where `module` computes. Raises `Unsupported` if one of its `layers`
    has no place in the graph."""
    borders = model.borders
    ours, theirs = modules_by_path(borders.module), modules_by_path(borders.counterpart(module))
    folded = {path for path in ours if is_folded(ours[path], theirs[path])}
    encoded = _encoded_tensors(model, module, moved, folded)

    proto = onnx.ModelProto.FromString(model.proto.SerializeToString())
    graph, op = proto.graph, _Builder()
    weights = {tensor.name: tensor for tensor in graph.initializer}
    op.scope = "inputs"
    inputs = encoded.keys() & model.orders.keys()
    renamed = {name: _rounded(op, name, encoded[name]) for name in inputs}
    dequantised: dict[str, str] = {}
    for node in graph.node:
        path = (model.sources.get(node.name) or {}).get("module", "")
        op.scope = node.name
        node.input[:] = [renamed.get(name, name) for name in node.input]
        if layer := layers.get(path):
            for position, name in enumerate(node.input):
                if name in weights and tuple(weights[name].dims) == layer.codes.shape:
                    dequantised[path] = dequantised.get(path) or _weights(
                        op, layer, weights[name].data_type
                    )
                    node.input[position] = dequantised[path]
            if layer.input and node.op_type in _PRODUCTS:
                node.input[0] = _rounded_dynamically(op, node.input[0], layer.input)
            if node.op_type == "Conv" and callable(theirs[path].bias):
                # A normalisation may have been folded into it.
                bias = theirs[path].bias()
                node.input[2:] = [] if bias is None else [constant(op, to_array(bias))]
        if path in folded and node.op_type == "BatchNormalization":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output, node.name))
        op.nodes.append(node)
        if (name := node.output[0]) in encoded:
            node.output[0] = f"{name}/real"
            _rounded(op, node.output[0], encoded[name])
            op.nodes[-1].output[0] = name
    if unplaced := layers.keys() - dequantised.keys():
        raise Unsupported(f"the weights of {min(unplaced)} are read outside that module")

    read = {name for node in op.nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in read]
    graph.CopyFrom(onnx.helper.make_graph(op.nodes, graph.name, graph.input, graph.output, kept))
    return model.sibling(Held(proto, None, f"{model.name}, quantised"))


def _encoded_tensors(
    model: ModuleModel,
    module: Any,
    moved: Callable[[Sequence[Any]], list[Any]],
    folded: Iterable[str],
) -> dict[str, Any]:
    """In static quantisation, codes pass between the submodules. Returns one such tensor by name."""
    borders = model.borders
    with exporting("run the quantised module"):
        tensors = moved([x.clone() for x in borders.call.example.values()])
        _, crossed = borders.run(module, tensors, set(borders.names.values()))
    encoded: dict[str, Any] = {}
    for crossing, name, tensor in crossed:
        if crossing.module in folded and not crossing.is_result:
            encoded.pop(name, None)
        elif tensor.is_quantized:
            encoded[name] = tensor
    return encoded


def _rounded(op: _Builder, x: str, like: Any) -> str:
    scale, point = (
        constant(op, like.q_scale()),
        constant(op, like.q_zero_point(), _CODES[like.dtype]),
    )
    return op.DequantizeLinear(op.QuantizeLinear(x, scale, point), scale, point)


def _rounded_dynamically(op: _Builder, x: str, how: DynamicInput) -> str:
    parameters = fitted_to(
        op, x, how.low, how.high, how.least_scale, by_row=how.by_row, symmetric=how.symmetric
    )
    attributes = WHOLE_ROW if how.by_row else {}
    codes = op.QuantizeLinear(x, *parameters, **attributes)
    return op.DequantizeLinear(codes, *parameters, **attributes)


def _weights(op: _Builder, layer: QuantisedLayer, float_type: int) -> str:
    codes = layer.codes
    attributes = {"axis": 0}
    if layer.scales.ndim > 1:
        attributes = {"axis": 1, "block_size": -(-codes.shape[1] // layer.scales.shape[1])}
    real = op.DequantizeLinear(
        constant(op, codes, codes.dtype),
        constant(op, layer.scales),
        constant(op, layer.zero_points, codes.dtype),
        **attributes,
    )
    if layer.offsets is not None:
        real = op.Add(real, constant(op, layer.offsets))
    return real if float_type == onnx.TensorProto.FLOAT else op.Cast(real, to=float_type)
