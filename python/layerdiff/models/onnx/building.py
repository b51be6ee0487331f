"""Making an ONNX graph node by node, for a format that is expressed in ONNX's operators."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 21
"""The first with quantisers of 4 and 16 bits."""
MOST_WEIGHT_BYTES = 2 * 10**9
"""One ONNX message holds little more."""

_IR_VERSION = 10
_LARGEST_SHAPE_DATA = 64  # Elements. Shape inference needs the values of small constants only.


class Inexpressible(Exception):
    """A node has no counterpart among ONNX's operators. The text says why."""


class Names:
    """Gives out each name once."""

    def __init__(self) -> None:
        self._last_numbers: dict[str, int] = {}

    def take(self, wish: str, scope: str = "") -> str:
        """A name that is taken gets the `scope` in front, or else a number."""
        taken = self._last_numbers
        if scope and (wish in taken or not wish):
            wish = f"{scope}/{wish}"
        name = wish
        while name in taken:
            taken[wish] += 1
            name = f"{wish}_{taken[wish]}"
        taken[name] = 1
        return name


def value_type(dtype: np.dtype[Any], shape: Sequence[int | str | None] | None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


class GraphBuilder:
    def __init__(self, opset: int = OPSET) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self.types: dict[str, onnx.TypeProto] = {}
        self.tensor_names, self.node_names = Names(), Names()
        self.real: dict[object, str] = {}
        """The name of the real numbers of each quantised tensor, once a node makes them."""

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
        """A name for a further ONNX node, by which the core knows the node that it serves."""
        return self.node_names.take(f"{node}/#{part}")

    def shape(self, name: str) -> tuple[int, ...]:
        """An extent that is not known is 0."""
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

    def scale_and_zero_point(
        self, scales: NDArray[Any], zero_points: NDArray[Any], dtype: np.dtype[Any], name: str
    ) -> list[str]:
        """The further inputs of a QuantizeLinear or a DequantizeLinear of the codes `name`."""
        if not np.array_equal(zero_points.astype(dtype).astype(np.int64), zero_points):
            raise Inexpressible(f"the zero point of '{name}' is not among its codes")
        return [
            self.constant(scales.astype(np.float32), f"{name}/scale"),
            self.constant(zero_points.astype(dtype), f"{name}/zero_point"),
        ]

    def model(self, name: str, inputs: Iterable[str], outputs: Iterable[str]) -> onnx.ModelProto:
        """Of the nodes as they are now."""
        read = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            name,
            [helper.make_value_info(name, self.types[name]) for name in inputs],
            [helper.make_value_info(name, self.types[name]) for name in outputs],
            [tensor for name, tensor in self.constants.items() if name in read],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        domains = {node.domain for node in self.nodes if node.domain}
        opsets += [helper.make_opsetid(domain, 1) for domain in sorted(domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
