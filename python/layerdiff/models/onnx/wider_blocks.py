"""MatMulNBits and GatherBlockQuantized with 8-bit weights, made anew from the float ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ... import _core

PACKED = ("MatMulNBits", "GatherBlockQuantized")
WIDE_BITS = 8
_ZERO = 128  # The code for 0, where these operators are given no zero points.
_DEFAULTS = {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1}
_BIAS = 5  # Among the inputs of MatMulNBits, after the zero points and the order of the rows.


def _settings(node: onnx.NodeProto) -> dict[str, int]:
    return _DEFAULTS | {attribute.name: attribute.i for attribute in node.attribute}


def bits_of(node: onnx.NodeProto) -> int:
    return _settings(node)["bits"]


def in_blocks(weights: NDArray[Any], size: int, bits: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Signed codes as [..., blocks, size] and their scales, for blocks along the last axis."""
    padding = [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % size)]
    codes, scales = _core.quantised_rows(np.pad(weights, padding).reshape(-1, size), bits)
    return codes.reshape(*weights.shape[:-1], -1, size), scales.reshape(*weights.shape[:-1], -1)


def wider_weights_among(
    quantised: list[onnx.NodeProto],
    own: list[onnx.NodeProto],
    originals: Mapping[str, onnx.TensorProto],
) -> tuple[onnx.NodeProto, str] | None:
    """The one node of `quantised` that can have more bits, and its weights in the nodes `own`."""
    narrow = [node for node in quantised if node.op_type in PACKED and bits_of(node) < WIDE_BITS]
    if len(narrow) != 1:
        return None
    (node,) = narrow
    settings = _settings(node)
    if node.op_type == "MatMulNBits":
        names = [n.input[1] for n in own if n.op_type == "MatMul" and n.input[1] in originals]
        names = [x for x in names if originals[x].dims == [settings["K"], settings["N"]]]
    elif settings["gather_axis"] == 0 and settings["quantize_axis"] in (1, -1):
        names = [n.input[0] for n in own if n.op_type == "Gather" and n.input[0] in originals]
        names = [x for x in names if len(originals[x].dims) == 2]
    else:
        return None
    return (node, names[0]) if len(names) == 1 else None


def widened(
    node: onnx.NodeProto, weights: NDArray[Any], scale_type: int
) -> tuple[onnx.NodeProto, dict[str, NDArray[Any]]]:
    """The node with 8 bits and the same blocks, and its new constants."""
    is_product = node.op_type == "MatMulNBits"
    rows = weights.T if is_product else weights
    signed, scales = in_blocks(rows, _settings(node)["block_size"], WIDE_BITS)
    codes = signed.view(np.uint8) ^ np.uint8(_ZERO)
    codes_name, scales_name = (f"{node.output[0]}/{x}_{WIDE_BITS}" for x in ("codes", "scales"))
    wide = onnx.NodeProto()
    wide.CopyFrom(node)
    if is_product:
        bias = ["", "", node.input[_BIAS]] if len(node.input) > _BIAS else []
        wide.input[:] = [node.input[0], codes_name, scales_name, *bias]
    else:
        codes = codes.reshape(len(rows), -1)[:, : rows.shape[1]]
        wide.input[:] = [codes_name, node.input[1], scales_name]
    del wide.attribute[:]
    wide.attribute.extend(a for a in node.attribute if a.name != "bits")
    wide.attribute.append(onnx.helper.make_attribute("bits", WIDE_BITS))
    scales = scales.astype(onnx.helper.tensor_dtype_to_np_dtype(scale_type))
    return wide, {codes_name: codes, scales_name: scales}
