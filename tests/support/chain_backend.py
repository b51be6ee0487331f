"""Runs the toy .chain format from its own file. Its Abs is wrong."""

import numpy as np

import layerdiff

KERNELS = {"Neg": np.negative, "Tanh": np.tanh, "Abs": np.positive}


class ChainRunner(layerdiff.Backend, model_forms=["chain"]):
    def __init__(self, variant="", options=None):
        self.precision = "fp32"

    def run(self, model, inputs, taps, sink):
        x = inputs["t0"]
        for number, op in enumerate(model.read_text().split(), 1):
            x = KERNELS[op](x)
            if f"t{number}" in taps:
                sink(f"t{number}", x)
