"""The toy target's kernels, and its part of a reproducer's script."""

import numpy as np
import onnx

KERNELS = {
    "Neg": lambda x, gain: -x,
    "Tanh": lambda x, gain: np.tanh(x),
    "Softmax": lambda x, gain: np.float32(gain) * np.exp(x) / np.exp(x).sum(-1, keepdims=True),
}


def run(model, inputs, outputs, variant, options):
    print(f"the toy runs as {variant} with {options}")
    for node in onnx.load(model).graph.node:
        inputs[node.output[0]] = KERNELS[node.op_type](
            inputs[node.input[0]], float(options["gain"])
        )
    return [inputs[name] for name in outputs]
