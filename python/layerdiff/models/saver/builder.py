"""The ONNX graph that stands for QNN's, while it is being made.

A fixed-point tensor T becomes the usual pair: `T/unrounded`, QuantizeLinear, `T`, DequantizeLinear,
`T/dequantised`. An output keeps its name for the real numbers, and its codes are `T/codes`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..onnx.building import GraphBuilder, value_type
from .tensors import Encoding, Tensor


class Builder(GraphBuilder):
    def __init__(self, opset: int) -> None:
        super().__init__(opset)
        self.held: dict[Tensor, str] = {}
        """The name of each of QNN's tensors as QNN holds it: its codes, if it has an encoding."""
        self.output_names: dict[Tensor, str] = {}
        self._makers: dict[str, str] = {}

    def declare(self, tensor: Tensor, scope: str, maker: str | None) -> None:
        """`maker` is the name of the node that writes it, unless it is an input."""
        name = self.tensor_names.take(tensor.name, scope)
        if maker and tensor.is_read_by_app:
            self.output_names[tensor] = name
            if tensor.encoding:
                name = self.tensor_names.take(f"{name}/codes")
        if maker:
            self._makers[name] = maker
        self.held[tensor] = name
        self.types[name] = value_type(tensor.dtype, tensor.shape)

    def quantiser(
        self, encoding: Encoding, dtype: np.dtype[Any], name: str
    ) -> tuple[list[str], dict[str, int]]:
        """The further inputs and the attributes of a QuantizeLinear or a DequantizeLinear."""
        shape = () if encoding.axis is None else (-1,)
        scales = np.array(encoding.scales).reshape(shape)
        zero_points = np.array(encoding.zero_points, np.int64).reshape(shape)
        inputs = self.scale_and_zero_point(scales, zero_points, dtype, name)
        return inputs, {} if encoding.axis is None else {"axis": encoding.axis}

    def dequantise(
        self, codes: str, encoding: Encoding, output: str | None = None, node: str | None = None
    ) -> str:
        output = output or self.tensor_names.take(f"{codes}/dequantised")
        node = node or self.part_of(self._makers.get(codes, codes), "dequantise")
        inputs, attributes = self.quantiser(encoding, self.dtype(codes), codes)
        self.add(node, "DequantizeLinear", [codes, *inputs], [output], **attributes)
        return output

    def real_numbers(self, tensor: Tensor) -> str:
        """Of a tensor that is not static."""
        if not tensor.encoding:
            return self.held[tensor]
        if tensor not in self.real:
            self.real[tensor] = self.dequantise(
                self.held[tensor], tensor.encoding, self.output_names.get(tensor)
            )
        return self.real[tensor]
