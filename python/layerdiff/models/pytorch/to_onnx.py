"""A program as an ONNX model whose tensors have the program's names."""

from __future__ import annotations

from collections import Counter
from typing import Any

import onnx
import torch
from onnxscript import opset21

from ...contracts.model import COUNTED_NAMES
from ..onnx import sources
from ..onnx.inlining import rename_within
from .program import WRAPPED, Program, exporting
from .quantisers import translations

_OPSET = 21  # The first with 16-bit codes, and with scales by block.


def default_export(program: Program, name: str) -> onnx.ModelProto:
    """What `torch.onnx.export` makes by default. Only quantisers, which it lacks, are added."""
    keywords: dict[str, Any] = {}
    if program.is_quantised:
        keywords = {"opset_version": _OPSET, "custom_translation_table": translations(opset21)}
    with exporting("export the program with torch.onnx.export"):
        model: onnx.ModelProto = torch.onnx.export(
            program.returning(list(program.outputs)),
            input_names=list(program.inputs),
            output_names=list(program.outputs),
            verbose=False,
            **keywords,
        ).model_proto
    model.graph.name = name
    return model


def to_onnx(program: Program, name: str) -> onnx.ModelProto:
    # With every tensor as an output, the exporter can neither merge nor lose one.
    names = list(program.nodes)
    with exporting("express the program in ONNX, which the reference computes"):
        translated = torch.onnx.export(
            program.returning(names),
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
            custom_translation_table=translations(opset21),
        )
        model: onnx.ModelProto = translated.model_proto
    graph = model.graph
    graph.name = name
    model.metadata_props.add(key=COUNTED_NAMES, value="1")
    owners = {value.name: own for value, own in zip(graph.output, names, strict=True)}
    renamed = dict(owners)
    for value, own in zip(graph.input, program.inputs, strict=True):
        renamed[value.name] = own
    for weight in graph.initializer:
        if weight.name not in owners:
            renamed[weight.name] = weight.name.removeprefix(f"{WRAPPED}.")
    inner: Counter[str] = Counter()
    # One operator of the program may become several nodes. They are named after its result.
    for index, node in reversed(list(enumerate(graph.node))):
        owner = next((owners[out] for out in node.output if out in owners), names[-1])
        for operand in node.input:
            owners.setdefault(operand, owner)
        is_last = any(out in renamed for out in node.output)
        for output in filter(None, node.output):
            if output not in renamed:
                # Counted within the operator, so that other forms of the model count alike.
                inner[owner] += 1
                renamed[output] = f"{owner}/{node.op_type}_{inner[owner]}"
        path = _note_source(node, program.nodes[owner])
        node.name = f"{path}/{owner}".lstrip("/") + ("" if is_last else f"/{node.op_type}_{index}")
    rename_within(graph, renamed)
    _mark_codes(graph)
    outputs = {value.name: value for value in graph.output}
    del graph.output[:], graph.value_info[:]
    graph.output.extend(outputs[own] for own in program.outputs)
    return model


def _mark_codes(graph: onnx.GraphProto) -> None:
    """torchao casts int8 weights to floats, and scales the product. A dequantiser with a scale of 1
    does the same as that cast, and tells the core that they are codes."""
    codes = {x.name for x in graph.initializer if x.data_type == onnx.TensorProto.INT8 and x.dims}
    one = onnx.helper.make_tensor(f"{WRAPPED}.one", onnx.TensorProto.FLOAT, [], [1])
    zero = onnx.helper.make_tensor(f"{WRAPPED}.zero", onnx.TensorProto.INT8, [], [0])
    for node in graph.node:
        if codes.isdisjoint(node.input[:1]):
            continue
        if node.op_type == "Transpose":
            codes.update(node.output)
        elif (
            node.op_type == "Cast" and onnx.helper.get_node_attr_value(node, "to") == one.data_type
        ):
            node.op_type = "DequantizeLinear"
            node.input.extend([one.name, zero.name])
            del node.attribute[:]
    if any(one.name in node.input for node in graph.node):
        graph.initializer.extend([one, zero])


def _note_source(node: onnx.NodeProto, source: Any) -> str:
    """Returns the module's path."""
    modules = list((source.meta.get("nn_module_stack") or {}).values())
    path, kind = modules[-1] if modules else ("", "")
    path = path.removeprefix(WRAPPED).lstrip(".")
    del node.metadata_props[:]
    if kind:
        node.metadata_props.add(key=sources.SCOPES, value=repr([path, source.name]))
        node.metadata_props.add(key=sources.CLASSES, value=repr([str(kind), str(source.target)]))
        node.metadata_props.add(key=sources.STACK, value=source.meta.get("stack_trace") or "")
    return str(path)
