"""A decoder with the sizes of TinyLlama and random weights, which is written one weight at a time."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from layerdiff.models.onnx.weights import Pack

_WIDTH, _INNER, _VOCABULARY = 2048, 5632, 32000
_HEADS, _SHARED_HEADS, _HEAD = 32, 4, 64
_TOKENS = 64


class _Decoder:
    def __init__(self, folder: Path) -> None:
        self._random = np.random.default_rng(0)
        self._pack = Pack(folder)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def constant(self, array: Any) -> str:
        self.weights.append(self._pack.tensor(f"w{len(self.weights)}", np.asarray(array)))
        return str(self.weights[-1].name)

    def random(self, rows: int, columns: int) -> str:
        noise = self._random.standard_normal((rows, columns), np.float32)
        return self.constant(noise / np.float32(math.sqrt(rows)))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(kind, inputs, [name], **attributes))
        return name

    def normalised(self, x: str) -> str:
        square = self.op("ReduceMean", self.op("Mul", x, x), axes=[-1])
        root = self.op("Sqrt", self.op("Add", square, self.constant(np.float32(1e-5))))
        return self.op("Div", x, root)

    def heads(self, x: str, count: int, order: list[int]) -> str:
        """As [shared heads, heads that share each, ...], so that keys and values broadcast."""
        projected = self.op("MatMul", x, self.random(_WIDTH, count * _HEAD))
        shape = self.constant(np.array([_TOKENS, _SHARED_HEADS, -1, _HEAD], np.int64))
        return self.op("Transpose", self.op("Reshape", projected, shape), perm=order)

    def attention(self, x: str) -> str:
        queries, keys = (
            self.heads(x, _HEADS, [1, 2, 0, 3]),
            self.heads(x, _SHARED_HEADS, [1, 2, 3, 0]),
        )
        scores = self.op(
            "Mul", self.op("MatMul", queries, keys), self.constant(np.float32(_HEAD**-0.5))
        )
        mask = self.constant(np.triu(np.full((_TOKENS, _TOKENS), -1e9, np.float32), 1))
        weights = self.op("Softmax", self.op("Add", scores, mask))
        mixed = self.op("MatMul", weights, self.heads(x, _SHARED_HEADS, [1, 2, 0, 3]))
        by_token = self.op("Transpose", mixed, perm=[2, 0, 1, 3])
        return self.op("MatMul", self.op("Flatten", by_token), self.random(_WIDTH, _WIDTH))

    def feed_forward(self, x: str) -> str:
        gate, up = (self.op("MatMul", x, self.random(_WIDTH, _INNER)) for _ in range(2))
        gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return self.op("MatMul", gated, self.random(_INNER, _WIDTH))


def write_decoder(folder: Path, blocks: int) -> tuple[Path, Path, int]:
    """Returns the model, its inputs, and the number of its parameters. TinyLlama has 22 blocks."""
    folder.mkdir()
    net = _Decoder(folder)
    x = net.op("Gather", net.random(_VOCABULARY, _WIDTH), "ids")
    for _ in range(blocks):
        x = net.op("Add", x, net.attention(net.normalised(x)))
        x = net.op("Add", x, net.feed_forward(net.normalised(x)))
    logits = net.op("MatMul", net.normalised(x), net.random(_WIDTH, _VOCABULARY))

    described = onnx.helper.make_tensor_value_info
    ids = described("ids", onnx.TensorProto.INT64, [_TOKENS])
    output = described(logits, onnx.TensorProto.FLOAT, [_TOKENS, _VOCABULARY])
    graph = onnx.helper.make_graph(net.nodes, "decoder", [ids], [output], net.weights)
    opsets = [onnx.helper.make_opsetid("", 17)]
    model, inputs = folder / "model.onnx", folder / "inputs.npz"
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), model)
    np.savez(inputs, ids=np.random.default_rng(0).integers(_VOCABULARY, size=_TOKENS))
    return model, inputs, sum(math.prod(weight.dims) for weight in net.weights)
