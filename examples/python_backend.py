"""A third-party backend in Python: a toy runtime whose Softmax sums over the wrong axis.

To make it a named target, list a factory under the entry point group `layerdiff.backends`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.parser

import layerdiff

KERNELS: dict[str, Callable[..., Any]] = {
    "MatMul": np.matmul,
    "Tanh": np.tanh,
    "Softmax": lambda x: np.exp(x) / np.exp(x).sum(axis=0, keepdims=True),
}


class Toy(layerdiff.Backend):
    precision = "fp32"

    def run(
        self,
        model: onnx.ModelProto,
        inputs: Mapping[str, Any],
        taps: Sequence[str],
        sink: Callable[[str, Any], None],
    ) -> None:
        values = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
        values.update(inputs)
        for node in model.graph.node:
            values[node.output[0]] = KERNELS[node.op_type](*(values[name] for name in node.input))
        for name in taps:
            sink(name, values[name])


MODEL = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 17]>
toy (float[16, 32] x, float[32, 24] w) => (float[16, 24] y) {
    [product] scores = MatMul(x, w)
    [softmax] shares = Softmax(scores)
    [tanh] y = Tanh(shares)
}""")

print(layerdiff.check(MODEL, target=Toy()))
