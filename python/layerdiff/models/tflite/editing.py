"""A part of a .tflite network as a file of its own: a tapped copy, or a reproducer."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from copy import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from .flatbuffer import listed, pack, text
from .network import DEFAULT_SIGNATURE, Network, Operator
from .tensors import Tensor, bytes_of, entry

_KEPT_METADATA = ("reduced_precision_support",)  # It lets XNNPACK compute in fp16.
_GRAPH_FIELD = "subgraphindex"  # How the options that name another graph end.


def operators_between(
    network: Network, inputs: Collection[Tensor], outputs: Collection[Tensor]
) -> list[Operator]:
    """Those that are needed to compute the outputs, in the file's order."""
    needed, found = set(outputs).difference(inputs), []
    for operator in sorted([*network.operators, *network.preparing], key=lambda x: -x.index):
        if not needed.isdisjoint(operator.outputs):
            found.append(operator)
            needed.update(tensor for tensor in operator.operands if tensor not in inputs)
    return found[::-1]


class Extract:
    """It has one signature, and only the tensors, weights and graphs that its operators use."""

    def __init__(self, network: Network, operators: Collection[Operator]) -> None:
        self._source = network.model
        self._model = schema.ModelT(network.model.version, [], [], None, [schema.BufferT()])
        self._codes: dict[int, int] = {}
        self._buffers = {0: 0}
        self._graphs: dict[int, int] = {}
        self._copies: dict[Tensor, int] = {}
        self._main = _GraphCopy(self, network.graph)
        self._model.subgraphs.append(self._main.graph)
        for operator in operators:
            self._main.add(network.graph.operators[operator.index])
        self._model.metadata = [
            schema.MetadataT(note.name, self.buffer(note.buffer))
            for note in network.model.metadata or ()
            if text(note.name) in _KEPT_METADATA
        ]

    # Each of these three copies an entry of the source, and returns its new index.

    def code(self, index: int) -> int:
        if index not in self._codes:
            self._codes[index] = len(self._model.operatorCodes)
            self._model.operatorCodes.append(entry(self._source.operatorCodes, index, "operator"))
        return self._codes[index]

    def buffer(self, index: int) -> int:
        if index not in self._buffers:
            self._buffers[index] = len(self._model.buffers)
            self._model.buffers.append(entry(self._source.buffers, index, "buffer"))
        return self._buffers[index]

    def graph(self, index: int) -> int:
        if index not in self._graphs:
            self._graphs[index] = len(self._model.subgraphs)
            source = entry(self._source.subgraphs, index, "graph")
            inner = _GraphCopy(self, source)
            self._model.subgraphs.append(inner.graph)
            inner.graph.inputs = inner.tensors(source.inputs)
            for operator in source.operators or ():
                inner.add(operator)
            inner.graph.outputs = inner.tensors(source.outputs)
        return self._graphs[index]

    def index_of(self, tensor: Tensor) -> int:
        return self._main.tensor(tensor.index)

    def _own(self, tensor: Tensor) -> Any:
        return self._main.graph.tensors[self.index_of(tensor)]

    def _add_constant(self, values: NDArray[Any], type_name: str) -> int:
        self._model.buffers.append(schema.BufferT(bytes_of(values, type_name)))
        return len(self._model.buffers) - 1

    def add_copy(self, tensor: Tensor) -> None:
        """Appends a RESHAPE that changes nothing."""
        graph, codes, own = self._main.graph, self._model.operatorCodes, self._own(tensor)
        reshape = schema.BuiltinOperator.RESHAPE
        if not codes or codes[-1].deprecatedBuiltinCode != reshape:
            codes.append(schema.OperatorCodeT(reshape, builtinCode=reshape))
        data = self._add_constant(np.array(tensor.shape, np.int32), "INT32")
        shape = schema.TensorT([len(tensor.shape)], schema.TensorType.INT32, data, "tap/shape")
        result = schema.TensorT(own.shape, own.type, 0, f"{tensor.name}/tap", own.quantization)
        graph.tensors += [shape, result]
        last = self._copies[tensor] = len(graph.tensors) - 1
        inputs = [self.index_of(tensor), last - 1]
        graph.operators.append(schema.OperatorT(len(codes) - 1, inputs, [last]))

    def set_shape(self, tensor: Tensor, shape: tuple[int, ...]) -> None:
        own = self._own(tensor)
        own.name, own.shape, own.shapeSignature = tensor.name, list(shape), None

    def set_values(self, tensor: Tensor, values: NDArray[Any]) -> None:
        """If there are now fewer channels, they keep the first of the scales."""
        own = self._own(tensor)
        self.set_shape(tensor, values.shape)
        own.buffer, own.sparsity = self._add_constant(values, tensor.type_name), None
        if tensor.encoding and tensor.encoding.axis is not None and not tensor.encoding.block:
            own.quantization = codes = copy(own.quantization)
            kept = slice(values.shape[tensor.encoding.axis])
            codes.scale = tensor.encoding.scales[kept].copy()
            codes.zeroPoint = tensor.encoding.zero_points[kept].copy()

    def content(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> bytes:
        """The arguments give the signature's keys. An output that has a copy is read from that."""
        model, graph = self._model, self._main.graph
        starts = {key: self.index_of(tensor) for key, tensor in inputs.items()}
        ends = {key: self._copies.get(t, self.index_of(t)) for key, t in outputs.items()}
        graph.inputs, graph.outputs = list(starts.values()), list(dict.fromkeys(ends.values()))
        maps = ([schema.TensorMapT(*item) for item in side.items()] for side in (starts, ends))
        model.signatureDefs = [schema.SignatureDefT(*maps, signatureKey=DEFAULT_SIGNATURE)]
        # Weights that were replaced must not stay behind in the file.
        used = {tensor.buffer for each in model.subgraphs for tensor in each.tensors}
        used.update(note.buffer for note in model.metadata)
        model.buffers = [b if i in used else schema.BufferT() for i, b in enumerate(model.buffers)]
        return pack(model)


class _GraphCopy:
    def __init__(self, extract: Extract, source: Any) -> None:
        self._extract, self._source = extract, source
        self._indices = {-1: -1}  # That stands for an absent operand.
        self.graph = schema.SubGraphT([], [], [], [], source.name)

    def tensor(self, index: int) -> int:
        if index not in self._indices:
            tensor = copy(entry(self._source.tensors, index, "tensor"))
            tensor.buffer = self._extract.buffer(tensor.buffer)
            self._indices[index] = len(self.graph.tensors)
            self.graph.tensors.append(tensor)
            blocks = tensor.quantization and tensor.quantization.details
            if hasattr(blocks, "scales"):
                tensor.quantization = copy(tensor.quantization)
                tensor.quantization.details = blocks = copy(blocks)
                blocks.scales, blocks.zeroPoints = self.tensors([blocks.scales, blocks.zeroPoints])
        return self._indices[index]

    def tensors(self, indices: Any) -> list[int]:
        return [self.tensor(index) for index in listed(indices)]

    def add(self, source: Any) -> None:
        operator = copy(source)
        operator.opcodeIndex = self._extract.code(source.opcodeIndex)
        operator.debugMetadataIndex = -1
        for field in ("inputs", "outputs", "intermediates"):
            setattr(operator, field, self.tensors(getattr(source, field)))
        operator.builtinOptions = self._with_own_graphs(source.builtinOptions)
        operator.builtinOptions2 = self._with_own_graphs(source.builtinOptions2)
        self.graph.operators.append(operator)

    def _with_own_graphs(self, source: Any) -> Any:
        options = copy(source)
        for field, value in vars(source).items() if source else ():
            if field.lower().endswith(_GRAPH_FIELD):
                setattr(options, field, self._extract.graph(value))
            elif field == "branchSubgraphIndices":
                setattr(options, field, list(map(self._extract.graph, listed(value))))
        return options
