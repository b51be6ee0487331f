"""Whether a model breaks the rules of ONNX."""

from __future__ import annotations

import onnx

from ...contracts.model import Model
from ...contracts.model_file import FileModel
from ...models.onnx.functions import opsets_of
from ...models.onnx.model import OnnxModel
from ...models.onnx.subgraphs import subgraphs
from ...models.onnx.weights import is_external


def flaw_of(model: Model) -> str | None:
    """What ONNX's checker finds in the nodes, their types and their shapes.

    Its other complaints are left out, since runtimes accept such models: operators of their own,
    outputs without a shape, and nodes out of order.
    """
    if not isinstance(model, OnnxModel) or isinstance(model, FileModel):
        return None
    # Inference must be able to read the small tensors, such as a Reshape's shape.
    proto = model.files.portable(model.proto) if model.files else model.proto
    opsets = opsets_of(proto)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = min(proto.ir_version, onnx.IR_VERSION)
    context.opset_imports = opsets
    known = [
        node
        for node in proto.graph.node
        if onnx.defs.has(node.op_type, opsets.get(node.domain, 0), node.domain)
    ]
    try:
        for node in known:
            # A subgraph or a file cannot be checked apart from its model.
            if not any(subgraphs(node)) and not any(is_external(a.t) for a in node.attribute):
                onnx.checker.check_node(node, context)
        if len(known) == len(proto.graph.node) and _is_in_order(proto.graph):
            onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error).strip().splitlines()[0]
    return None


def _is_in_order(graph: onnx.GraphProto) -> bool:
    position = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    return all(
        position.get(name, -1) < i for i, node in enumerate(graph.node) for name in node.input
    )
