"""What is shared by the code that makes new ONNX models from old ones."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import onnx
from onnx.version_converter import ConvertError, convert_version

from ... import _core
from ...contracts.model import CHIP
from .model import Held, OnnxModel
from .subgraphs import captures
from .weights import Files, Pack, is_external

QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
_LEAST_IR_VERSION = 4  # Before it, every initialiser had to be an input too.
# The opsets from which ONNX's quantisers take 8-bit codes per channel, and 4 and 16 bits.
_OPSET_FOR_8_BITS, _OPSET_FOR_OTHER_WIDTHS = 13, 21


def reads(node: onnx.NodeProto) -> list[str]:
    return [name for name in (*node.input, *captures(node)) if name]


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Initialisers, and the tensors of Constant nodes."""
    found = {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
    return found | {tensor.name: tensor for tensor in graph.initializer}


def named(tensor: onnx.TensorProto, name: str) -> onnx.TensorProto:
    copy = onnx.TensorProto()
    copy.CopyFrom(tensor)
    copy.name = name
    return copy


def packed(model: OnnxModel, tensor: onnx.TensorProto, pack: Pack) -> onnx.TensorProto:
    """One of the model's constants, for a model whose external data is in `pack`."""
    if model.files and is_external(tensor):
        return pack.copy(tensor, model.files)
    return pack.tensor(tensor.name, model.array(tensor))


def cast(name: str, result: str, dtype: np.dtype[Any]) -> onnx.NodeProto:
    to = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.helper.make_node("Cast", [name], [result], f"{result}/Cast", to=to)


def opset_of(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def in_opset(model: OnnxModel, opset: int, reason: str) -> OnnxModel:
    """`reason` says who needs that opset."""
    if opset_of(model.proto) == opset:
        return model
    try:
        return model.rewritten(convert_version(model.proto, opset))
    except (RuntimeError, ConvertError, onnx.shape_inference.InferenceError) as error:
        raise _core.InputError(
            f"{reason} opset {opset}, and {model.name} cannot be converted to it: {error}"
        ) from None


def import_domains(model: onnx.ModelProto) -> None:
    """Those of its nodes that it lacks."""
    domains = {node.domain for node in model.graph.node} - {o.domain for o in model.opset_import}
    model.opset_import.extend(onnx.helper.make_opsetid(x, 1) for x in sorted(domains - {""}))


def assemble(
    like: onnx.ModelProto,
    nodes: Iterable[onnx.NodeProto],
    weights: dict[str, onnx.TensorProto],
    inputs: Iterable[onnx.ValueInfoProto],
    outputs: Iterable[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """A model of just what the outputs need. `weights` take the place of nodes that make them."""
    model = onnx.ModelProto(
        ir_version=max(like.ir_version, _LEAST_IR_VERSION), opset_import=like.opset_import
    )
    model.metadata_props.extend(entry for entry in like.metadata_props if entry.key == CHIP)
    graph = model.graph
    graph.name = like.graph.name or "model"
    graph.input.extend(value for value in inputs if value.name not in weights)
    graph.output.extend(outputs)
    given = {value.name for value in graph.input} | weights.keys()
    listed = list(nodes)
    makers = {name: i for i, node in enumerate(listed) for name in node.output if name not in given}
    needed, kept = [value.name for value in graph.output], set()
    for name in needed:  # The list grows as the graph is walked upwards.
        if name in makers and makers[name] not in kept:
            kept.add(makers[name])
            needed += reads(listed[makers[name]])
    graph.node.extend(listed[i] for i in sorted(kept))
    for node in graph.node:
        node.output[:] = [f"{name}/unused" if name in given else name for name in node.output]
    graph.initializer.extend(named(weights[n], n) for n in dict.fromkeys(needed) if n in weights)
    return model


def fresh(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def from_core(graph: _core.Graph, source: OnnxModel, pack: Pack) -> Held:
    """`graph` is the model `source` with the quantisers that the core has added."""
    text, tensors = graph.document()
    document: dict[str, Any] = json.loads(text)
    arrays = {name: tensors[key] for name, key in document["constants"].items()}
    weights = {name: pack.tensor(name, x) for name, x in arrays.items() if x is not None}
    originals = {node.name: node for node in source.proto.graph.node}
    opset = opset_of(source.proto)
    nodes = []
    for entry in document["nodes"]:
        node = onnx.NodeProto()
        if (original := originals.get(entry["name"])) and original.op_type == entry["op"]:
            node.CopyFrom(original)
            if captures(node):
                raise _core.InputError(
                    "a model with control flow (If, Loop or Scan) cannot be written as quantised"
                )
            node.input[:], node.output[:] = entry["inputs"], entry["outputs"]
        else:
            attributes = {k: next(iter(v.values())) for k, v in entry["attributes"].items()}
            node = onnx.helper.make_node(
                entry["op"], entry["inputs"], entry["outputs"], entry["name"], **attributes
            )
            zero_point = arrays[entry["inputs"][2]] if entry["op"] in QUANTISERS else None
            if zero_point is not None:
                node.domain = quantiser_domain(zero_point.dtype, opset)
        nodes.append(node)
    graph_proto = source.proto.graph
    model = assemble(source.proto, nodes, weights, inputs_of(source), graph_proto.output)
    import_domains(model)
    return Held(model, Files(pack.file), source.name)


def quantiser_domain(codes: np.dtype[Any], opset: int) -> str:
    """ONNX's own, if its quantisers take codes of this type."""
    is_standard = opset >= (_OPSET_FOR_8_BITS if codes == np.uint8 else _OPSET_FOR_OTHER_WIDTHS)
    return "" if is_standard else "com.microsoft"


def inputs_of(model: OnnxModel) -> list[onnx.ValueInfoProto]:
    names = {spec.name for spec in model.inputs}
    return [value for value in model.proto.graph.input if value.name in names]
