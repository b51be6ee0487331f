"""A program as an ONNX model whose tensors have the program's names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import ir
from onnxscript import opset21 as op

from ..onnx import sources
from ..onnx.inlining import rename_within
from .program import Program, exporting

WRAPPED = "layerdiff_module"
"""The attribute under which the user's module is exported, and which its paths must not show."""


def to_onnx(program: Program, name: str) -> onnx.ModelProto:
    # With every tensor as an output, the exporter can neither merge nor lose one.
    names = list(program.nodes)
    with exporting("express the program in ONNX, which the reference computes"):
        translated = torch.onnx.export(
            program.returning(names),
            opset_version=21,
            optimize=False,
            verbose=False,
            custom_translation_table=_quantisers(),
        )
        model: onnx.ModelProto = translated.model_proto
    graph = model.graph
    graph.name = name
    owners = {value.name: own for value, own in zip(graph.output, names, strict=True)}
    renamed = dict(owners)
    for value, own in zip(graph.input, program.inputs, strict=True):
        renamed[value.name] = own
    for weight in graph.initializer:
        if weight.name not in owners:
            renamed[weight.name] = weight.name.removeprefix(f"{WRAPPED}.")
    # One operator of the program may become several nodes. They are named after its result.
    for index, node in reversed(list(enumerate(graph.node))):
        owner = next((owners[out] for out in node.output if out in owners), names[-1])
        for operand in node.input:
            owners.setdefault(operand, owner)
        is_last = any(out in renamed for out in node.output)
        for output in filter(None, node.output):
            renamed.setdefault(output, f"{owner}/{output}")
        path = _note_source(node, program.nodes[owner])
        node.name = f"{path}/{owner}".lstrip("/") + ("" if is_last else f"/{node.op_type}_{index}")
    rename_within(graph, renamed)
    outputs = {value.name: value for value in graph.output}
    del graph.output[:], graph.value_info[:]
    graph.output.extend(outputs[own] for own in program.outputs)
    return model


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


def _quantisers() -> dict[Any, Callable[..., Any]]:
    """PT2E's static quantisers, if they are registered, with constant parameters as ONNX has them."""
    library = torch.ops.quantized_decomposed
    if not hasattr(library, "quantize_per_tensor"):
        return {}

    def parameters(scale: float, zero: int, low: int, high: int) -> tuple[Any, Any]:
        fitting = (
            t
            for t in (np.uint8, np.int8, np.uint16, np.int16, np.int32)
            if np.iinfo(t).min <= low and high <= np.iinfo(t).max
        )
        return np.array(scale, np.float32), np.array(zero, next(fitting))

    def constant(array: Any) -> Any:
        return op.Constant(value=ir.tensor(array))

    def quantize(x: Any, scale: float, zero: int, low: int, high: int, dtype: int) -> Any:
        step, point = parameters(scale, zero, low, high)
        if (low, high) != (np.iinfo(point.dtype).min, np.iinfo(point.dtype).max):
            x = op.Clip(
                x, *(constant(np.array((end - zero) * scale, np.float32)) for end in (low, high))
            )
        return op.QuantizeLinear(x, constant(step), constant(point))

    def dequantize(
        x: Any, scale: float, zero: int, low: int, high: int, dtype: int, out_dtype: int = -1
    ) -> Any:
        step, point = parameters(scale, zero, low, high)
        if x.producer() is None:  # Weights keep the type in which they are stored.
            point = point.astype(x.dtype.numpy())
        return op.DequantizeLinear(x, constant(step), constant(point))

    def dequantize_channels(
        x: Any,
        scales: Any,
        zeros: Any,
        axis: int,
        low: int,
        high: int,
        dtype: int,
        out_dtype: int = -1,
    ) -> Any:
        points = None if zeros is None else op.Cast(zeros, to=x.dtype)
        return op.DequantizeLinear(x, op.Cast(scales, to=ir.DataType.FLOAT), points, axis=axis)

    return {
        library.quantize_per_tensor.default: quantize,
        library.dequantize_per_tensor.default: dequantize,
        library.dequantize_per_channel.default: dequantize_channels,
    }
