"""Encodings as the QuantizeLinear and DequantizeLinear nodes of an ONNX model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx

from .... import _core
from ..editing import constants, in_opset, opset_of
from ..model import OnnxModel
from .entries import encoding_of

_OPSET_FOR_BLOCKS = 21


def encodings_of_quantisers(
    quantised: OnnxModel, nodes: Mapping[str, onnx.NodeProto]
) -> dict[str, _core.TensorEncoding]:
    """Under the keys of `nodes`. One whose scale is computed, or that no file can hold, is left out."""
    weights = constants(quantised.proto.graph)
    encodings = {}
    for name, node in nodes.items():
        operands = [operand for operand in node.input[1:] if operand]
        if not weights.keys() >= set(operands):
            continue
        scales, *zero_points = (quantised.array(weights[operand]) for operand in operands)
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if zero_points:
            element_type = weights[operands[1]].data_type
        elif node.op_type == "DequantizeLinear":
            element_type = weights[node.input[0]].data_type
        else:
            element_type = attributes.get("output_dtype") or onnx.TensorProto.UINT8
        # Version 2 of the file has the node's own operands and attributes.
        entry = {
            "output_dtype": onnx.TensorProto.DataType.Name(element_type),
            "y_scale": scales.astype(np.float64),
            "y_zero_point": zero_points[0].astype(np.float64) if zero_points else None,
            "axis": attributes.get("axis", 1),
            "block_size": attributes.get("block_size"),
        }
        try:
            encodings[name] = encoding_of(entry, is_weight=True)
        except ValueError:
            continue
    return encodings


def able_to_hold(encodings: Mapping[str, _core.TensorEncoding], model: OnnxModel) -> OnnxModel:
    """The model, raised to a later opset if that of its own lacks these quantisers."""
    for name, encoding in encodings.items():
        if not all(zero.is_integer() for zero in encoding.zero_points):
            raise _core.InputError(f"no ONNX model can hold the fractional zero point of '{name}'")
    needs_later = any(e.block_size or e.float_type.startswith("float8") for e in encodings.values())
    if opset_of(model.proto) >= _OPSET_FOR_BLOCKS or not needs_later:
        return model
    return in_opset(model, _OPSET_FOR_BLOCKS, "blocks and float8 codes need")
