"""The graph that one signature of a .tflite file runs, with every index checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...reports.wording import some
from ..onnx.building import Names
from .flatbuffer import Unreadable, damaged, listed, names_of, text, unpack
from .names import SIGNATURE
from .tensors import Tensor, TensorReader, entry

DEFAULT_SIGNATURE = "serving_default"
CUSTOM, COMPOSITE = "CUSTOM", "STABLEHLO_COMPOSITE"

_OPERATOR_NAMES = names_of(schema.BuiltinOperator)
_ABSENT = -1
_MOST_OPERANDS = 1_000_000  # Of all operators together, with each composite spelt out.
_DEEPEST_COMPOSITE = 8
_PREPARE_WEIGHTS = ("DEQUANTIZE", "DENSIFY")
_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "TRANSPOSE_CONV")


@dataclass(eq=False)
class Operator:
    index: int
    name: str
    """The format names only tensors, so it goes by its first result."""
    kind: str
    """As the schema calls it, such as CONV_2D."""
    label: str
    """The same, but a custom operator and a composite have names of their own."""
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: Any
    body: list[Operator] | None = None
    """A composite's decomposition, which reads its inputs and writes its outputs."""

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]

    @property
    def is_hybrid(self) -> bool:
        """Whether it multiplies floats with codes, which is called dynamic-range quantisation."""
        if self.body:
            return any(operator.is_hybrid for operator in self.body)
        has_codes = any(tensor.encoding and not tensor.is_float for tensor in self.operands)
        return self.kind in _PRODUCTS and has_codes and any(t.is_float for t in self.outputs)


class Network:
    """An operator that only widens or unpacks a constant is left out, and its result is a constant.
    Delegates treat it so too."""

    def __init__(self, content: bytes, signature: str | None) -> None:
        self.model = model = unpack(content)
        self.signatures = [text(given.signatureKey) for given in model.signatureDefs or ()]
        self.signature = _chosen(self.signatures, signature)
        """None if the file has none."""
        self._reader = TensorReader(model)
        self._operands = 0
        self.tensors: dict[int, Tensor] = {}
        self.preparing: list[Operator] = []
        """The operators that were left out."""

        given = None
        if self.signature is not None:
            given = model.signatureDefs[self.signatures.index(self.signature)]
        self.graph_index = given.subgraphIndex if given else 0
        self.graph = entry(model.subgraphs, self.graph_index, "graph")
        self.inputs = self._ends(self.graph.inputs, given.inputs if given else None)
        """By the signature's keys. Without a signature, by the tensors' names."""
        self.outputs = self._ends(self.graph.outputs, given.outputs if given else None)
        if not self.outputs:
            raise damaged("it has no output")
        inputs, outputs = list(self.inputs.values()), list(self.outputs.values())
        if len(set(inputs)) < len(inputs):
            raise damaged("it lists an input twice")
        for tensor in inputs:
            tensor.values = None
        self.operators = self._operators(self.graph, self.tensors, inputs, outputs, 0)
        names = Names()
        for tensor in self.tensors.values():
            tensor.name = names.take(tensor.name)
        for operator in self.operators:
            operator.name = operator.outputs[0].name if operator.outputs else operator.name

    def _indices(self, vector: Any) -> list[int]:
        self._operands += 1 if vector is None else 1 + len(vector)
        if self._operands > _MOST_OPERANDS:
            raise Unreadable(f"has operators with over {_MOST_OPERANDS:,} operands in all")
        return listed(vector)

    def _tensor(self, graph: Any, known: dict[int, Tensor], index: int) -> Tensor:
        if index not in known:
            known[index] = self._reader.read(graph, index)
        return known[index]

    def _ends(self, indices: Any, keys: list[Any] | None) -> dict[str, Tensor]:
        """In the graph's order."""
        order = self._indices(indices)
        tensors = {index: self._tensor(self.graph, self.tensors, index) for index in order}
        if keys is None:
            names = Names()
            return {names.take(tensors[index].name): tensors[index] for index in order}
        position = {index: position for position, index in enumerate(order)}
        if any(key.tensorIndex not in position for key in keys):
            raise damaged(f"the signature '{self.signature}' does not fit its graph")
        in_order = sorted(keys, key=lambda key: position[key.tensorIndex])
        return {text(key.name): tensors[key.tensorIndex] for key in in_order}

    def _operators(
        self,
        graph: Any,
        known: dict[int, Tensor],
        inputs: list[Tensor],
        outputs: list[Tensor],
        depth: int,
    ) -> list[Operator]:
        written, results = set(inputs), set(outputs)
        operators = []
        for index in range(len(graph.operators or ())):
            operator = self._operator(graph, known, index)
            _require_written(operator.operands, written)
            for tensor in operator.outputs:
                if tensor in written or tensor.values is not None:
                    raise damaged(f"the tensor '{tensor.name}' is written twice")
                written.add(tensor)
            if operator.kind == COMPOSITE:
                operator.body = self._body(operator, depth + 1)
            if results.isdisjoint(operator.outputs) and _fold(operator):
                self._reader.charge(np.prod(operator.outputs[0].shape, dtype=int).item())
                self.preparing += [operator] if depth == 0 else []
            else:
                operators.append(operator)
        _require_written(outputs, written)
        return operators

    def _operator(self, graph: Any, known: dict[int, Tensor], index: int) -> Operator:
        raw = graph.operators[index]
        code = entry(self.model.operatorCodes, raw.opcodeIndex, "operator code")
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        kind = label = _OPERATOR_NAMES.get(number, f"BUILTIN_{number}")
        options = raw.builtinOptions or raw.builtinOptions2
        if kind == CUSTOM:
            label = text(code.customCode) or kind
        if kind == COMPOSITE:
            if not isinstance(options, schema.StableHLOCompositeOptionsT):
                raise damaged("a composite operator has no decomposition")
            label = text(options.name) or kind
        inputs = [
            None if i == _ABSENT else self._tensor(graph, known, i)
            for i in self._indices(raw.inputs)
        ]
        outputs = [self._tensor(graph, known, i) for i in self._indices(raw.outputs)]
        return Operator(index, f"{label}_{index}", kind, label, inputs, outputs, options)

    def _body(self, composite: Operator, depth: int) -> list[Operator] | None:
        """None if the decomposition only passes a tensor on."""
        if depth > _DEEPEST_COMPOSITE:
            raise damaged(f"its composite operators nest over {_DEEPEST_COMPOSITE} deep")
        graph = entry(self.model.subgraphs, composite.options.decompositionSubgraphIndex, "graph")
        inputs, outputs = self._indices(graph.inputs), self._indices(graph.outputs)
        if (len(inputs), len(outputs)) != (len(composite.operands), len(composite.outputs)):
            raise damaged(f"the composite {composite.label} does not fit its decomposition")
        ends = [*composite.operands, *composite.outputs]
        known = dict(zip([*inputs, *outputs], ends, strict=True))
        if len(known) < len(ends):
            return None
        return self._operators(graph, known, composite.operands, composite.outputs, depth)


def _chosen(signatures: list[str], wish: str | None) -> str | None:
    if wish is None and len(signatures) <= 1:
        return signatures[0] if signatures else None
    if (chosen := DEFAULT_SIGNATURE if wish is None else wish) in signatures:
        return chosen
    if not signatures:
        raise Unreadable(f"has no signatures, so leave out -O {SIGNATURE}")
    lacking = "several signatures" if wish is None else f"no signature '{wish}'"
    raise Unreadable(f"has {lacking}; choose one of {some(signatures)} with -O {SIGNATURE}=NAME")


def _require_written(tensors: list[Tensor], written: set[Tensor]) -> None:
    for tensor in tensors:
        if tensor in written or tensor.values is not None or tensor.is_variable or tensor.defect:
            continue
        if 0 not in tensor.shape:
            raise damaged(f"the tensor '{tensor.name}' is read before anything writes it")
        tensor.values = np.zeros(tensor.shape, tensor.dtype)


def _fold(operator: Operator) -> bool:
    """Gives the result the constant's values, if the operator only prepares those."""
    if (
        operator.kind not in _PREPARE_WEIGHTS
        or not len(operator.operands) == len(operator.outputs) == 1
    ):
        return False
    source, result = operator.operands[0], operator.outputs[0]
    if source.values is None or source.defect or result.defect:
        return False
    result.shape, result.values, result.encoding = source.shape, source.values, source.encoding
    return True
