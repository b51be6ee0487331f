"""The ONNX graph that stands for QNN's, while it is being made.

A fixed-point tensor T becomes the usual pair: `T/unrounded`, QuantizeLinear, `T`, DequantizeLinear,
`T/dequantised`. An output keeps its name for the real numbers, and its codes are `T/codes`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from .tensors import Encoding, Tensor

_LARGEST_SHAPE_DATA = 64  # Elements. Shape inference needs the values of small constants only.


class Inexpressible(Exception):
    """A node has no counterpart among ONNX's operators. The text says why."""


class Names:
    """Gives out each name once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, wish: str, scope: str = "") -> str:
        """A name that is taken gets the `scope` in front, or else a number."""
        if scope and (wish in self._taken or not wish):
            wish = f"{scope}/{wish}"
        name, number = wish, 1
        while name in self._taken:
            number += 1
            name = f"{wish}_{number}"
        self._taken.add(name)
        return name


def value_type(dtype: np.dtype[Any], shape: Sequence[int]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


class Builder:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self.types: dict[str, onnx.TypeProto] = {}
        self.tensor_names, self.node_names = Names(), Names()
        self.held: dict[Tensor, str] = {}
        """The name of each of QNN's tensors as QNN holds it: its codes, if it has an encoding."""
        self.real: dict[Tensor, str] = {}
        """The name of its real numbers, once a node makes them."""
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

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block fails, what it added is taken out again."""
        nodes, constants, real = len(self.nodes), len(self.constants), len(self.real)
        try:
            yield
        except Exception:
            del self.nodes[nodes:]
            while len(self.constants) > constants:
                self.constants.popitem()
            while len(self.real) > real:
                self.real.popitem()
            raise

    def part_of(self, node: str, part: str) -> str:
        """A name for a further ONNX node, by which the core knows the QNN node that it serves."""
        return self.node_names.take(f"{node}/#{part}")

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(extent.dim_value for extent in self.types[name].tensor_type.shape.dim)

    def dtype(self, name: str) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.types[name].tensor_type.elem_type)

    def constant(self, array: NDArray[Any], wish: str) -> str:
        return self.set_constant(array, self.tensor_names.take(wish))

    def set_constant(self, array: NDArray[Any], name: str) -> str:
        self.constants[name] = numpy_helper.from_array(array, name)
        self.types[name] = value_type(array.dtype, array.shape)
        return name

    def add(
        self, name: str, op: str, inputs: Iterable[str], outputs: list[str], **attributes: Any
    ) -> None:
        """Raises onnx's own errors if the node is not valid."""
        node = helper.make_node(op, list(inputs), outputs, name, **attributes)
        small = {
            name: self.constants[name]
            for name in node.input
            if name in self.constants and np.prod(self.shape(name)) <= _LARGEST_SHAPE_DATA
        }
        self.types |= onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op, self.opset),
            node,
            {name: self.types[name] for name in node.input if name},
            small,
            opset_imports=[helper.make_opsetid("", self.opset)],
        )
        self.nodes.append(node)

    def quantiser(
        self, encoding: Encoding, dtype: np.dtype[Any], name: str
    ) -> tuple[list[str], dict[str, int]]:
        """The further inputs and the attributes of a QuantizeLinear or a DequantizeLinear."""
        shape = () if encoding.axis is None else (-1,)
        zero_points = np.array(encoding.zero_points, np.int64)
        if not np.array_equal(zero_points.astype(dtype).astype(np.int64), zero_points):
            raise Inexpressible(f"the zero point of '{name}' is not among its codes")
        scales = np.array(encoding.scales, np.float32)
        inputs = [
            self.constant(scales.reshape(shape), f"{name}/scale"),
            self.constant(zero_points.astype(dtype).reshape(shape), f"{name}/zero_point"),
        ]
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
