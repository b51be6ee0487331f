"""A target that owes nothing to layerdiff: ONNX Runtime, one node at a time.

Between nodes NumPy can round to a 16-bit format, and one node can be replaced by a faulty one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

Array = NDArray[Any]
Kernel = Callable[[onnx.NodeProto, list[Any]], Array]
STORAGE: dict[str, Any] = {
    "fp32": np.float32,
    "int8": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
}

_sessions: dict[bytes, Any] = {}


def run_node(node: onnx.NodeProto, inputs: list[Any], opset: int, **changes: Any) -> list[Array]:
    """Run one node, with some attributes changed."""
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
    outputs = [f"y{i}" for i in range(len(node.output))]
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} | changes
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(node.op_type, names, outputs, **attributes)],
        "step",
        [
            onnx.helper.make_tensor_value_info(
                n, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), None
            )
            for n, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
    )
    model = onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", opset)]
    )
    key = model.SerializeToString()
    if key not in _sessions:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4
        _sessions[key] = ort.InferenceSession(key, options, providers=["CPUExecutionProvider"])
    return list(_sessions[key].run(None, feeds))


class Stepper:
    def __init__(self, model: onnx.ModelProto, precision: str = "fp32") -> None:
        self.opset = next(entry.version for entry in model.opset_import if not entry.domain)
        self.nodes = [node for node in model.graph.node if node.op_type != "Constant"]
        self._storage = STORAGE[precision]
        tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        tensors.update(
            {n.output[0]: n.attribute[0].t for n in model.graph.node if n.op_type == "Constant"}
        )
        # Converters clamp the constants that do not fit.
        limit = float(np.nextafter(self._storage(np.inf), self._storage(0)))
        self.constants = {
            name: self._stored(onnx.numpy_helper.to_array(t), limit) for name, t in tensors.items()
        }

    def _stored(self, x: Array, limit: float = np.inf) -> Array:
        if x.dtype != np.float32 or self._storage is np.float32:
            return x
        with np.errstate(over="ignore"):
            return np.asarray(np.clip(x, -limit, limit).astype(self._storage).astype(np.float32))

    def run(
        self, inputs: dict[str, Array], culprit: str = "", kernel: Kernel | None = None
    ) -> dict[str, Array]:
        """Every tensor that a node computes. The node named `culprit` is computed by `kernel`."""
        known = self.constants | {name: self._stored(x) for name, x in inputs.items()}
        computed = {}
        for node in self.nodes:
            operands = [known[name] if name else None for name in node.input]
            faulty = kernel is not None and node.name == culprit
            results = (
                [kernel(node, operands)]
                if kernel and faulty
                else run_node(node, operands, self.opset)
            )
            for name, y in zip(node.output, results, strict=True):
                known[name] = computed[name] = self._stored(np.asarray(y))
        return computed
