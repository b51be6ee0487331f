"""QNN through ONNX Runtime: the HTP, its x86 emulator, or the GPU."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from ..._core import InputError
from ...common import extras, system
from ...contracts.backend import Arrays, Sink
from ...contracts.model import CHIP
from ..onnxruntime.backend import OnnxRuntime
from .chips import Chip, emulated_chip, stated_chip

_PROVIDER = "QNNExecutionProvider"
# A clamp is merged into the quantiser, and the optimiser carries quantisers across a move.
_PART_OF_UNIT = ("Relu", "Clip", "Transpose", "Reshape")


class Qnn(OnnxRuntime):
    """Takes the options of `OnnxRuntime` and of Qualcomm's provider, with `soc_model` by name."""

    reads_external_data = False

    def __init__(self, variant: str, options: dict[str, str]) -> None:
        variant = variant or "htp"
        if variant not in ("htp", "gpu"):
            raise InputError(
                f"unknown target 'qnn:{variant}': use qnn:htp or qnn:gpu, or qnn-net-run with the SDK"
            )
        package = extras.load("onnxruntime_qnn", "qnn")
        super().__init__(variant, options)
        ort.register_execution_provider_library(_PROVIDER, package.get_library_path())
        emulated = variant == "htp" and system.architecture() in ("x86_64", "AMD64")
        self._facts.update(variants="htp gpu", onnxruntime_qnn=package.__version__)
        self._chip: Chip | None = None
        stated = stated_chip(options.get("soc_model"))
        htp_arch = options.get("htp_arch", "0")  # 0 stands for none.
        self._is_chip_open = emulated and not stated and htp_arch == "0"
        if stated:
            self._run_as(stated, options["soc_model"])
        elif emulated:
            self._run_as(emulated_chip("" if htp_arch == "0" else htp_arch))
        if emulated:
            self._facts["simulated"] = True
        self._options.setdefault("backend_path", getattr(package, f"get_qnn_{variant}_path")())
        # Left on, this keeps the first and last quantisers, and so each tap's, on the CPU.
        self._options.setdefault("offload_graph_io_quantization", "0")
        self._is_htp = variant == "htp"
        self.precision = None
        self._trace: dict[str, Any] = {}
        self._folder = ""
        self._lack_of_fp16: str | None = None

    def _run_as(self, chip: Chip, name: str = "") -> None:
        self._chip = chip
        self._facts["soc_model"] = name or chip.name
        self._options["soc_model"] = str(chip.soc_model)

    @staticmethod
    def _provider_named(variant: str) -> str:
        return _PROVIDER

    def prepare(self, model: onnx.ModelProto) -> None:
        if not self._is_htp:
            return
        recorded = next((e.value for e in model.metadata_props if e.key == CHIP), None)
        if self._is_chip_open and (chip := stated_chip(recorded)):
            self._run_as(chip)
        if _is_all_quantised(model.graph):
            self.precision = "model"
        elif self._chip is None or self._chip.fp16:
            self.precision = "fp16"
        elif lack := self._chip.lack_of_fp16:
            self._lack_of_fp16 = self._facts["note"] = lack

    def run(self, model: onnx.ModelProto, inputs: Arrays, taps: Sequence[str], sink: Sink) -> None:
        if _fix_shapes(model, inputs):
            self._sessions.clear()
        super().run(model, inputs, taps, sink)
        outputs = {value.name for value in model.graph.output}
        if outputs.issuperset(taps) and not self.withheld:
            self.withheld = _inside_fusions(self._trace) - outputs

    def _session(self, model: onnx.ModelProto, taps: Sequence[str], verbose: bool) -> Any:
        with tempfile.TemporaryDirectory() as self._folder:
            try:
                return super()._session(model, taps, verbose)
            except Exception as error:
                if self._lack_of_fp16:  # The provider's own message speaks of layouts.
                    raise RuntimeError(f"{error}\n{self._lack_of_fp16}") from None
                raise

    def _providers(self, options: Any) -> None:
        devices = [device for device in ort.get_ep_devices() if device.ep_name == _PROVIDER]
        tracing = {"enable_framework_op_trace": "1", "framework_op_trace_dir": self._folder}
        options.add_provider_for_devices(devices, {**self._options, **tracing})

    def _check_placement(self, session: Any, model: onnx.ModelProto) -> None:
        file = Path(self._folder, "qnn_op_trace.json")
        self._trace = json.loads(file.read_bytes()) if file.exists() else {}
        super()._check_placement(session, model)

    def _refusals(self) -> dict[str, str]:
        return {
            node["node_name"]: _first_sentence(node["reason"])
            for node in self._trace.get("unsupported_nodes", ())
        }


def _first_sentence(text: str) -> str:
    """The provider joins its sentences without a space."""
    return re.split(r"\n|\.(?=[A-Z])", text.strip())[0].rstrip(". ")


def _is_all_quantised(graph: onnx.GraphProto) -> bool:
    """Whether each float that depends on the inputs stays between a dequantiser and a quantiser."""
    kinds = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    # How many float operators in a row lead to each tensor. One is the body of a quantised layer.
    depth = {name: 1 for name, kind in kinds.items() if kind == onnx.TensorProto.FLOAT}
    for node in graph.node:
        if node.op_type == "DequantizeLinear":
            depth[node.output[0]] = 0
        elif node.op_type not in ("QuantizeLinear", "Shape") and depth.keys() & set(node.input):
            deepest = max(depth.get(name, 0) for name in node.input)
            if node.op_type not in _PART_OF_UNIT:
                deepest += 1
            depth.update(dict.fromkeys(node.output, deepest))
    quantised = any(node.op_type == "QuantizeLinear" for node in graph.node)
    return quantised and max(depth.values(), default=0) <= 1


def _fix_shapes(model: onnx.ModelProto, inputs: Arrays) -> bool:
    """QNN compiles for static shapes. Returns whether they are new."""
    changed = False
    for value in model.graph.input:
        if value.name in inputs:
            kind = value.type.tensor_type.elem_type
            fixed = onnx.helper.make_tensor_type_proto(kind, inputs[value.name].shape)
            if fixed != value.type:
                value.type.CopyFrom(fixed)
                changed = True
    return changed


def _inside_fusions(trace: dict[str, Any]) -> set[str]:
    """The tensors that a tap would pull out of one of QNN's fused operators."""
    return {
        source["name"]
        for graph in trace.get("subgraph_traces", ())
        for mapping in graph["op_mappings"]
        if mapping["node_group_type"] != "OrtNodeUnit"
        for source in mapping["sources"]
        if source["type"] == "TENSOR"
    }
