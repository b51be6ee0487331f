"""Diagnose a small network whose normalisation overflows in fp16.

    python examples/fp16_overflow.py [FOLDER]

As in many transformers, one channel of the hidden state is far larger than the rest. It fits fp16,
but its square does not, so the variance becomes infinite and the normalised values become zero.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import layerdiff

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
demo (float[8, 32] x) => (float[8, 10] logits) <float two = {2}, float epsilon = {1e-5}> {
    ["embed/MatMul"] embedded = MatMul(x, w1)
    ["embed/Relu"] active = Relu(embedded)
    ["block/MatMul"] hidden = MatMul(active, w2)
    ["norm/mean"] mean = ReduceMean<axes = [-1]>(hidden)
    ["norm/centre"] centred = Sub(hidden, mean)
    ["norm/square"] squares = Pow(centred, two)
    ["norm/variance"] variance = ReduceMean<axes = [-1]>(squares)
    ["norm/epsilon"] padded = Add(variance, epsilon)
    ["norm/root"] deviation = Sqrt(padded)
    ["norm/divide"] normalised = Div(centred, deviation)
    ["head/MatMul"] logits = MatMul(normalised, w3)
}
"""

random = np.random.default_rng(0)
shapes = {"w1": (32, 64), "w2": (64, 64), "w3": (64, 10)}
weights = {name: random.normal(0, shape[0] ** -0.5, shape) for name, shape in shapes.items()}
weights["w2"][:, 7] *= 400
model = onnx.parser.parse_model(GRAPH)
for name, values in weights.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))

out = Path(sys.argv[1] if len(sys.argv) > 1 else "layerdiff-out")
result = layerdiff.check(
    model, target="sim:fp16", inputs={"x": random.normal(size=(8, 32))}, out=out
)
print(result)
print(f"\nreport: {out / 'report.html'}")
