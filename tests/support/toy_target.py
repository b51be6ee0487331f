"""Another package's target. Its Softmax is wrong by `gain`, and it leaves some operators to the CPU."""

from pathlib import Path

import numpy as np
import onnx

import layerdiff
from toy_script import KERNELS


class Toy(layerdiff.Backend, optimising=True):
    precision = "fp32"

    def __init__(self, variant, options):
        self._gain = float(options.get("gain", 1))
        self._on_cpu = options.get("on_cpu", "").split(",")
        if "log" in options:
            Path(options["log"]).touch()

    def prepare(self, model):
        self.fallen_back = {
            node.name: f"{node.op_type} fell back to the CPU"
            for node in model.graph.node
            if node.op_type in self._on_cpu
        }

    def describe(self):
        return {"toy_sdk": "4.2"}

    def run(self, model, inputs, taps, sink):
        values = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer} | inputs
        for node in model.graph.node:
            kernel = KERNELS[node.op_type]
            values[node.output[0]] = kernel(*(values[name] for name in node.input), self._gain)
        for name in taps:
            sink(name, values[name])


def read_dump(file, context):
    """A line for each tensor: its name, and then its values."""
    if file.suffix != ".toydump":
        return None
    lines = [line.split() for line in file.read_text().splitlines()]
    return [{name: np.array(values, np.float32) for name, *values in lines}]


SPEC = layerdiff.TargetSpec(
    name="toy",
    summary="a toy accelerator",
    backend="toy_target:Toy",
    version_key="toy_sdk",
    safe_options=["gain"],
    dump_files={".toydump": read_dump},
    script=[Path(__file__).with_name("toy_script.py")],
)
DISTRUSTED_SPEC = layerdiff.TargetSpec(name="toy", summary="says nothing", backend="toy_target:Toy")
MISNAMED = SPEC
