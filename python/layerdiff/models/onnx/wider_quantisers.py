"""The quantisers of a QDQ model with twice the bits: 8 for 4, and 16 for 8."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from ... import _core
from .editing import constants, opset_of, quantiser_domain
from .model import OnnxModel
from .quantiser_calls import Override
from .weights import Pack
from .wider_blocks import in_blocks

_BITS = {"int4": 4, "uint4": 4, "int8": 8, "uint8": 8}


class Wider(NamedTuple):
    nodes: list[onnx.NodeProto]
    """Each takes the place of the one with the same output. The first states the encoding."""
    weights: dict[str, onnx.TensorProto]
    override: Override


class WiderQuantisers:
    def __init__(
        self,
        model: OnnxModel,
        quantised: OnnxModel,
        quantisers: Mapping[str, onnx.NodeProto],
        pack: Pack,
    ) -> None:
        """`quantisers` has the node that first states each tensor's encoding."""
        self._model, self._quantised, self._pack = model, quantised, pack
        self._quantisers = quantisers
        self._originals = constants(model.proto.graph)
        self._constants = constants(quantised.proto.graph)
        self._dequantisers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in quantised.proto.graph.node:
            if node.op_type == "DequantizeLinear":
                self._dequantisers[node.input[0]].append(node)
        self._made: dict[str, Wider] = {}
        types = {name: self._type_of_codes(node) for name, node in quantisers.items()}
        self._types = {name: kind for name, kind in types.items() if kind in _BITS}
        self.bits = {name: 2 * _BITS[kind] for name, kind in self._types.items()}
        """For each tensor that can have more, how many."""

    def _type_of_codes(self, node: onnx.NodeProto) -> str | None:
        """None if its parameters are computed."""
        parameters = [name for name in node.input[1:] if name]
        if not self._constants.keys() >= set(parameters):
            return None
        stated = next((a.i for a in node.attribute if a.name == "output_dtype"), 0)
        if node.op_type == "DequantizeLinear":
            stated = self._constants[node.input[0]].data_type
        elif len(parameters) > 1:
            stated = self._constants[parameters[1]].data_type
        return str(onnx.helper.tensor_dtype_to_np_dtype(stated or onnx.TensorProto.UINT8).name)

    def of(self, tensor: str) -> Wider:
        if tensor not in self._made:
            self._made[tensor] = self._widen(tensor)
        return self._made[tensor]

    def _widen(self, tensor: str) -> Wider:
        first, bits = self._quantisers[tensor], self.bits[tensor]
        kept = [a for a in first.attribute if a.name in ("axis", "block_size")]
        attributes = {a.name: a.i for a in kept}
        scales = self._quantised.array(self._constants[first.input[1]])
        is_weights = tensor in self._originals
        codes = first.output[0] if first.op_type == "QuantizeLinear" else first.input[0]
        old = self._dequantisers[codes]
        axis = attributes.get("axis", 1) if scales.size > 1 else None
        if is_weights:
            weights = self._model.array(self._originals[tensor])
            arrays = _requantised(weights, axis, attributes.get("block_size", 0), bits)
        else:
            old = [first, *old]
            arrays = self._same_range(tensor, scales)
        arrays["scale"] = arrays["scale"].astype(scales.dtype)
        names = {role: f"{tensor}/{role}_{bits}" for role in arrays}
        dtype = arrays["zero_point"].dtype
        domain = first.domain or quantiser_domain(dtype, opset_of(self._quantised.proto))
        nodes = []
        for node in old:
            operands = [names.get("codes", node.input[0]), names["scale"], names["zero_point"]]
            new = onnx.helper.make_node(
                node.op_type, operands, node.output, node.name, domain=domain
            )
            new.attribute.extend(kept)
            nodes.append(new)
        made = {names[role]: self._pack.tensor(names[role], x) for role, x in arrays.items()}
        return Wider(nodes, made, Override(bits, dtype.kind == "i", axis if is_weights else None))

    def _same_range(self, tensor: str, scales: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """The range stays, since it may do the work of a Relu or Clip. So does a zero in its middle."""
        kind, node = self._types[tensor], self._quantisers[tensor]
        count = 2 ** _BITS[kind]
        is_signed = kind.startswith("int")
        zeros = np.zeros(scales.shape, np.int64)
        if len(node.input) > 2 and node.input[2]:
            zeros = self._quantised.array(self._constants[node.input[2]]).astype(np.int64)
        zeros = zeros + is_signed * count // 2
        # 255 steps become 65535, or 255 * 257.
        factor = count if np.all(zeros == count // 2) else count + 1
        zeros = zeros * factor - is_signed * count**2 // 2
        dtype = f"{'' if is_signed else 'u'}int{self.bits[tensor]}"
        return {"scale": np.asarray(scales / factor), "zero_point": np.asarray(zeros, dtype)}


def _requantised(
    weights: NDArray[Any], axis: int | None, block_size: int, bits: int
) -> dict[str, NDArray[Any]]:
    """Symmetric, with a scale for the tensor, for each channel or for each block."""
    if axis is None:
        codes, scales = _core.quantised_rows(weights.reshape(1, -1), bits)
        codes, scales = codes.reshape(weights.shape), scales.reshape(())
    else:
        moved = np.moveaxis(weights, axis, -1 if block_size else 0)
        if block_size:
            codes, scales = in_blocks(moved, block_size, bits)
            codes = codes.reshape(*moved.shape[:-1], -1)[..., : moved.shape[-1]]
            codes, scales = np.moveaxis(codes, -1, axis), np.moveaxis(scales, -1, axis)
        else:
            rows = moved.reshape(len(moved), math.prod(moved.shape[1:]))
            codes, scales = _core.quantised_rows(rows, bits)
            codes, scales = np.moveaxis(codes.reshape(moved.shape), 0, axis), scales.ravel()
    return {"codes": codes, "scale": scales, "zero_point": np.zeros(scales.shape, codes.dtype)}
