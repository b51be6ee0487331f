"""The ONNX graph that stands for a .tflite network, while it is being made.

Each of the file's tensors is one of the graph's, in the file's own layout. A quantised one holds
codes, with a QuantizeLinear before it and a DequantizeLinear after it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..onnx.building import GraphBuilder, Inexpressible
from .tensors import Encoding, Tensor

Shape = tuple[int | None, ...]
"""An extent that depends on the inputs is None."""


class Builder(GraphBuilder):
    def __init__(self, keeps_halves: bool) -> None:
        super().__init__()
        self.keeps_halves = keeps_halves
        """Whether fp16 weights stay so, with a Cast after them. That tells what a conversion has
        rounded. In a model that is checked by itself, they are just its weights."""
        self.held: dict[Tensor, str] = {}
        """The name of each tensor that is no constant."""
        self.makers: dict[str, str] = {}
        """The operator that writes each of those, by their names."""

    def extents(self, name: str) -> Shape | None:
        """None if even the rank is unknown."""
        kind = self.types[name].tensor_type
        if not kind.HasField("shape"):
            return None
        return tuple(d.dim_value if d.HasField("dim_value") else None for d in kind.shape.dim)

    def _coding(
        self, encoding: Encoding, dtype: np.dtype[Any], name: str
    ) -> tuple[list[str], dict[str, Any]]:
        inputs = self.scale_and_zero_point(encoding.scales, encoding.zero_points, dtype, name)
        return inputs, {"axis": encoding.axis, "block_size": encoding.block}

    def quantise(
        self, node: str, real: str, encoding: Encoding, dtype: np.dtype[Any], codes: str
    ) -> None:
        inputs, attributes = self._coding(encoding, dtype, codes)
        name = self.part_of(node, "quantise")
        self.add(name, "QuantizeLinear", [real, *inputs], [codes], **attributes)

    def dequantise(self, node: str, codes: str, encoding: Encoding) -> str:
        real = self.tensor_names.take(f"{codes}/dequantised")
        inputs, attributes = self._coding(encoding, self.dtype(codes), codes)
        name = self.part_of(node, "dequantise")
        self.add(name, "DequantizeLinear", [codes, *inputs], [real], **attributes)
        return real

    def as_held(self, tensor: Tensor) -> str:
        if tensor.values is not None:
            return self.constant(tensor.values, f"{tensor.name}/values")
        if tensor not in self.held:
            raise Inexpressible(f"'{tensor.name}' is a variable")
        return self.held[tensor]

    def real_numbers(self, tensor: Tensor) -> str:
        """Of a tensor that is no constant."""
        held = self.as_held(tensor)
        if not tensor.encoding:
            return held
        if tensor not in self.real:
            self.real[tensor] = self.dequantise(self.makers.get(held, held), held, tensor.encoding)
        return self.real[tensor]

    def rename(self, name: str, new: str, first_node: int) -> bool:
        """Does nothing unless one of the nodes from `first_node` on makes `name`, and none reads it."""
        nodes = self.nodes[first_node:]
        maker = next((node for node in nodes if name in node.output), None)
        if maker is None or any(name in node.input for node in nodes):
            return False
        if maker.op_type == "DequantizeLinear":  # Later readers of the codes get another.
            self.real = {tensor: real for tensor, real in self.real.items() if real != name}
        maker.output[list(maker.output).index(name)] = new
        self.types[new] = self.types[name]
        return True
